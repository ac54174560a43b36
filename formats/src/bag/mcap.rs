//! Reads MCAP files by their summary section or, if a truncated file lacks it, by a linear scan of their records.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::path::Path;

pub use mcap::MAGIC;
use mcap::records::{ChunkIndex, Record, op};
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};
use mcap::{McapError, McapResult, parse_record};

use super::compression::MAX_BYTES;
use super::{MessageVisitor, Summary, Topic};
use crate::ErrorKind;

/// The channel metadata key under which rosbag2 stores QoS profiles.
pub const QOS_KEY: &str = "offered_qos_profiles";
/// A linear scan groups records into blocks of at least this many bytes.
const BLOCK_BYTES: u64 = 1 << 19;
/// The maximum compression ratio of zstd. That of lz4 is lower.
const MAX_COMPRESSION_RATIO: u64 = 1 << 15;
/// The size of a record's opcode and length prefix, and the size of the footer record.
const PREFIX_BYTES: u64 = 9;
const FOOTER_BYTES: u64 = PREFIX_BYTES + 20;
/// The size of an empty message index, and the size of one entry.
const INDEX_BYTES: u64 = PREFIX_BYTES + 6;
const ENTRY_BYTES: u64 = 16;

/// The blocks of an MCAP file, sorted by the log time of their first message.
pub struct Index(Vec<Block>);

/// A range of MCAP records that is read as one unit.
#[derive(Default)]
struct Block {
    byte_range: Range<u64>,
    /// Whether the block's last record is incomplete.
    is_truncated: bool,
    start_time: u64,
    channels: BTreeSet<u16>,
}

/// Collects the blocks, schemas and channels of a file.
#[derive(Default)]
struct IndexBuilder {
    blocks: Vec<Block>,
    schemas: BTreeMap<u16, String>,
    summary: Summary,
}

pub fn read_index(path: &Path) -> Result<(Summary, Index), ErrorKind> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let IndexBuilder { mut blocks, summary, .. } = match IndexBuilder::from_summary(&file, length) {
        Some(builder) => builder,
        None => IndexBuilder::from_linear_scan(&file, length)?,
    };
    blocks.sort_by_key(|block| (block.start_time, block.byte_range.start));
    Ok((summary, Index(blocks)))
}

impl Index {
    pub fn read_messages(
        &self,
        path: &Path,
        channels: &[i64],
        visit: MessageVisitor,
    ) -> Result<ControlFlow<()>, ErrorKind> {
        let (file, is_requested) = (File::open(path)?, |channel: &u16| channels.contains(&i64::from(*channel)));
        let mut blocks = self.0.iter().filter(|block| block.channels.iter().any(is_requested)).peekable();
        // Blocks may overlap in time, so a message is queued until no later block can hold an earlier one.
        let mut queue = BTreeMap::new();
        while let Some(block) = blocks.next() {
            let mut sequence = 0_u64;
            block.visit_records(&file, |record| {
                if let Record::Message { header, data } = record
                    && is_requested(&header.channel_id)
                {
                    sequence += 1;
                    queue.insert(
                        (header.log_time, block.byte_range.start, sequence),
                        (header.channel_id, data.to_vec()),
                    );
                }
            })?;
            let next_block_key = blocks.peek().map(|next| (next.start_time, next.byte_range.start, 0));
            while let Some(first) =
                queue.first_entry().filter(|first| next_block_key.is_none_or(|end| *first.key() < end))
            {
                let ((time, ..), (channel, data)) = first.remove_entry();
                if visit(channel.into(), time, data)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl IndexBuilder {
    /// Builds the index from the summary section. Returns `None` if that is missing or does not cover every message.
    fn from_summary(file: &File, length: u64) -> Option<Self> {
        let end = length.checked_sub(FOOTER_BYTES + MAGIC.len() as u64)?;
        let mut start = None;
        let footer = Block::new(end..end + FOOTER_BYTES).visit_records(file, |record| {
            if let Record::Footer(footer) = record {
                start = Some(footer.summary_start).filter(|start| (1..end).contains(start));
            }
        });
        let (mut builder, mut chunks, mut statistics) = (Self::default(), Vec::new(), None);
        let summary_result = Block::new(start?..end).visit_records(file, |record| match record {
            Record::ChunkIndex(chunk) => chunks.push(chunk),
            Record::Statistics(record) => statistics = Some(record),
            other => builder.register_record(other),
        });
        let (statistics, mut message_count) = (footer.and(summary_result).ok().and(statistics)?, 0_u64);
        for (&channel, &messages) in statistics.channel_message_counts.iter().filter(|(_, messages)| **messages > 0) {
            builder.summary.channels.get(&channel.into()).filter(|topic| !topic.type_name.is_empty())?;
            builder.summary.add_messages(channel.into(), messages, statistics.message_start_time);
            message_count = message_count.checked_add(messages).filter(|&message_count| message_count <= length)?;
        }
        for chunk in &chunks {
            message_count = message_count.checked_sub(count_indexed_messages(chunk)?)?;
            let chunk_end = chunk.chunk_start_offset.checked_add(chunk.chunk_length).filter(|&last| last <= end)?;
            builder.blocks.push(Block {
                start_time: chunk.message_start_time,
                channels: chunk.message_index_offsets.keys().copied().collect(),
                ..Block::new(chunk.chunk_start_offset..chunk_end)
            });
        }
        (message_count == 0 && !statistics.channel_message_counts.is_empty()).then_some(builder)
    }

    fn from_linear_scan(file: &File, length: u64) -> Result<Self, ErrorKind> {
        let mut bounds = vec![MAGIC.len() as u64];
        let (mut end, mut has_footer) = (bounds[0], false);
        let scan_result = visit_raw_records(
            file,
            end..length,
            LinearReaderOptions::default().with_emit_chunks(true),
            |opcode, bytes| {
                has_footer = opcode == op::FOOTER;
                end += PREFIX_BYTES + bytes.len() as u64;
                if bounds.last().is_some_and(|start| end - start >= BLOCK_BYTES) {
                    bounds.push(end);
                }
                Ok(())
            },
        );
        // Any other error marks the offset at which the file is truncated.
        if let Err(McapError::Io(error)) = scan_result {
            return Err(error.into());
        }
        bounds.push(end);
        let truncated_block = (!has_footer).then(|| Block { is_truncated: true, ..Block::new(end..length) });

        let mut builder = Self::default();
        builder.summary.is_truncated = !has_footer;
        for block in bounds.array_windows().map(|&[start, end]| Block::new(start..end)).chain(truncated_block) {
            let (mut start_time, mut channels) = (u64::MAX, BTreeSet::new());
            block.visit_records(file, |record| match record {
                Record::Message { header, .. } => {
                    builder.summary.add_messages(header.channel_id.into(), 1, header.log_time);
                    start_time = start_time.min(header.log_time);
                    channels.insert(header.channel_id);
                }
                other => builder.register_record(other),
            })?;
            builder.blocks.push(Block { start_time, channels, ..block });
        }
        Ok(builder)
    }

    /// Registers a schema or a channel record, and ignores other records.
    fn register_record(&mut self, record: Record) {
        match record {
            Record::Schema { header, .. } => drop(self.schemas.insert(header.id, header.name)),
            Record::Channel(channel) => {
                let name = self.schemas.get(&channel.schema_id).cloned().unwrap_or_default();
                let encoding = channel.message_encoding;
                let type_name = if encoding == "cdr" { name } else { format!("{name} (in {encoding})") };
                let qos_profiles = channel.metadata.get(QOS_KEY).map_or("", String::as_str);
                let topic = Topic::new(channel.topic, type_name, qos_profiles);
                self.summary.channels.entry(channel.id.into()).or_insert(topic);
            }
            _ => {}
        }
    }
}

impl Block {
    fn new(byte_range: Range<u64>) -> Self {
        Self { byte_range, ..Self::default() }
    }

    /// Visits the block's relevant records, including those in chunks. A truncated block ends at its first parse error.
    fn visit_records(&self, file: &File, mut visit: impl FnMut(Record)) -> Result<(), ErrorKind> {
        let options = LinearReaderOptions::default().with_prevalidate_chunk_crcs(!self.is_truncated);
        let result = visit_raw_records(file, self.byte_range.clone(), options, |opcode, bytes| {
            if [op::SCHEMA, op::CHANNEL, op::MESSAGE, op::CHUNK_INDEX, op::STATISTICS, op::FOOTER].contains(&opcode) {
                visit(parse_record(opcode, bytes)?);
            }
            Ok(())
        });
        match result {
            Err(error) if !self.is_truncated || matches!(error, McapError::Io(_)) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Calls `visit` with the opcode and the data of each record in `byte_range`.
fn visit_raw_records(
    mut file: &File,
    byte_range: Range<u64>,
    options: LinearReaderOptions,
    mut visit: impl FnMut(u8, &[u8]) -> McapResult<()>,
) -> McapResult<()> {
    let size = byte_range.end - byte_range.start;
    let limit = size.saturating_mul(MAX_COMPRESSION_RATIO).min(MAX_BYTES) as usize;
    let options = options.with_skip_start_magic(true).with_skip_end_magic(true).with_record_length_limit(limit);
    file.seek(SeekFrom::Start(byte_range.start))?;
    let (mut reader, mut bytes) = (LinearReader::new_with_options(options), BufReader::new(file).take(size));
    while let Some(event) = reader.next_event() {
        match event? {
            LinearReadEvent::ReadRequest(requested) => {
                let count = requested.min(bytes.limit() as usize);
                bytes.read_exact(reader.insert(count))?;
                reader.notify_read(count);
            }
            // After a power failure, a file may end in zeros.
            LinearReadEvent::Record { opcode: 0, .. } => return Err(McapError::UnexpectedEof),
            LinearReadEvent::Record { opcode, data } => visit(opcode, data)?,
        }
    }
    Ok(())
}

/// Computes a chunk's message count from the size of its message indexes.
fn count_indexed_messages(chunk: &ChunkIndex) -> Option<u64> {
    let indexes = chunk.message_index_offsets.len() as u64;
    Some(chunk.message_index_length.checked_sub(indexes * INDEX_BYTES)? / ENTRY_BYTES)
}

impl From<McapError> for ErrorKind {
    fn from(error: McapError) -> Self {
        match error {
            McapError::Io(error) if error.raw_os_error().is_some() => error.into(),
            McapError::UnsupportedCompression(name) => Self::UnknownCompression(name),
            other => Self::Record(other.to_string()),
        }
    }
}
