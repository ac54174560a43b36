//! Validates the sizes in a LAS or LAZ header against the file size, because `las` and `laz` allocate them unchecked.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use las::{Header, raw};
use laz::laszip::ChunkTable;
use laz::{LazItem, LazItemRecordBuilder, LazItemType, LazVlr};

use crate::ErrorKind;
use crate::source::check_point_limit;

/// Either bit of the point format marks compression.
const COMPRESSION_FLAGS: u8 = 0xc0;
/// The header size of a variable-length record (VLR).
const VLR_HEADER_BYTES: u64 = 54;
/// The offsets of the length field and of the data within an extended VLR.
const EVLR_LENGTH_OFFSET: u64 = 20;
const EVLR_DATA_OFFSET: u64 = 60;
/// The compressed point data starts with the file offset of the chunk table.
const TABLE_OFFSET_BYTES: u64 = 8;

pub fn check_sizes(mut file: &File) -> Result<(), ErrorKind> {
    let header = raw::Header::read_from(BufReader::new(file))?;
    let point_count = header.large_file.map_or(0, |large| large.number_of_point_records);
    let point_count = point_count.max(header.number_of_point_records.into());
    check_point_limit(point_count)?;

    let (length, data_offset) = (file.metadata()?.len(), u64::from(header.offset_to_point_data));
    let is_compressed = header.point_data_record_format & COMPRESSION_FLAGS != 0;
    let point_bytes = u64::from(header.point_data_record_length);
    let mut end = data_offset + if is_compressed { 0 } else { point_count * point_bytes };
    end = end.max(u64::from(header.number_of_variable_length_records) * VLR_HEADER_BYTES);
    if let Some(record) = header.evlr.map(|records| records.start_of_first_evlr.min(length)) {
        end = end.max(read_u64_at(file, record + EVLR_LENGTH_OFFSET)?.saturating_add(record + EVLR_DATA_OFFSET));
    }
    if end > length {
        return Err(ErrorKind::Truncated);
    }
    if is_compressed {
        file.rewind()?;
        let format = Header::new(BufReader::new(file))?.laz_vlr()?;
        check_items(&format, point_bytes)?;
        check_chunks(file, &format, data_offset, point_count)?;
    }
    Ok(file.rewind()?)
}

/// Each LAZ item must have its standard size, and the sizes must sum to `point_bytes`.
fn check_items(format: &LazVlr, point_bytes: u64) -> Result<(), ErrorKind> {
    let is_standard =
        |item: &LazItem| LazItemRecordBuilder::new().add_item(item.item_type()).build()[0].size() == item.size();
    let total: u64 = format.items().iter().map(|item| u64::from(item.size())).sum();
    if total == point_bytes && format.items().iter().all(is_standard) { Ok(()) } else { Err(ErrorKind::Compression) }
}

fn check_chunks(mut file: &File, format: &LazVlr, data_offset: u64, mut point_count: u64) -> Result<(), ErrorKind> {
    // A writer that cannot seek stores the chunk table offset at the end of the file.
    let length = file.metadata()?.len();
    let table_offset = match read_u64_at(file, data_offset)? {
        position if position as i64 > data_offset as i64 => position,
        _ => read_u64_at(file, length - TABLE_OFFSET_BYTES)?,
    };
    // The table starts with its version and the number of chunks, each of which starts with an uncompressed point.
    let (mut start, chunk_count) =
        (data_offset + TABLE_OFFSET_BYTES, read_u64_at(file, table_offset.min(length))? >> 32);
    if table_offset < start || chunk_count > (table_offset - start) / format.items_size() + 1 {
        return Err(ErrorKind::Compression);
    }
    file.seek(SeekFrom::Start(data_offset))?;
    let table = ChunkTable::read_from(BufReader::new(file), format).map_err(|_| ErrorKind::Compression)?;

    // From LAS 1.4 on, the uncompressed point is followed by the point count, the size of each layer, and the layers.
    let mut sizes = vec![[0; 4]; format.items().iter().map(count_layers).sum()];
    for chunk in table.as_ref() {
        if point_count == 0 {
            break;
        }
        let sizes_offset = start + format.items_size() + 4;
        file.read_exact_at(sizes.as_flattened_mut(), sizes_offset)?;
        let layers_end = sizes.iter().fold(sizes_offset, |end, &size| end + 4 + u64::from(u32::from_le_bytes(size)));
        start = start.saturating_add(chunk.byte_count);
        if start > table_offset || chunk.point_count == 0 || (!sizes.is_empty() && layers_end != start) {
            return Err(ErrorKind::Compression);
        }
        point_count = point_count.saturating_sub(chunk.point_count);
    }
    if point_count > 0 { Err(ErrorKind::Truncated) } else { Ok(()) }
}

fn count_layers(item: &LazItem) -> usize {
    match item.item_type() {
        LazItemType::Point14 => 9,
        LazItemType::RGB14 | LazItemType::WavePacket14 => 1,
        LazItemType::RGBNIR14 => 2,
        LazItemType::Byte14(count) => count.into(),
        _ => 0,
    }
}

fn read_u64_at(file: &File, offset: u64) -> Result<u64, ErrorKind> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(u64::from_le_bytes(bytes))
}
