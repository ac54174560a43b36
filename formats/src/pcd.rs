//! PCD files of the Point Cloud Library: ASCII, binary or compressed.

use std::collections::HashMap;
use std::io::Read;

use groundcap_scene::Scan;
use groundcap_scene::records::{Decoder, Scalar};

use crate::ErrorKind;
use crate::source::{Source, find_scalar, interleave_fields, pack_fields};

const MAX_COLUMN_COUNT: usize = 1 << 16;
/// LZF expands 3 bytes to at most 264.
const MAX_COMPRESSION_RATIO: usize = 88;
const PADDING_NAME: &str = "_";

/// The values of each header line, by keyword.
struct Header<'a>(HashMap<&'a str, Vec<&'a str>>);

struct FieldDefinition<'a> {
    name: &'a str,
    scalar: Scalar,
    count: usize,
}

pub fn read_pcd(source: &mut Source) -> Result<Scan, ErrorKind> {
    source.check_not_empty()?;
    let lines = source.read_header_lines("DATA")?;
    let header = Header::parse(&lines);
    let (definitions, point_count) = (header.parse_fields()?, header.parse_point_count()?);
    let columns = definitions.iter().flat_map(|field| std::iter::repeat_n((field.name, field.scalar), field.count));
    let columns: Vec<_> = columns.collect();
    let (fields, stride) = pack_fields(columns.iter().copied());
    match header.get_values("DATA") {
        ["ascii"] => {
            source.check_point_count(point_count, columns.len())?;
            source.check_row_count(point_count)?;
            source.read_rows(&columns, point_count, Source::read_numbers)
        }
        ["binary"] => source.read_records(&fields, stride, point_count, false),
        ["binary_compressed"] => {
            let mut decoder = Decoder::new(&fields, stride, false)?;
            source.check_point_count(point_count, 0)?;
            if point_count > 0 {
                let sizes: Vec<_> = definitions.iter().map(|field| field.scalar.size() * field.count).collect();
                decoder.decode(&interleave_fields(&decompress_data(source, point_count * stride)?, &sizes));
            }
            Ok(decoder.finish())
        }
        other => Err(ErrorKind::Header(format!(
            "DATA is \"{:.40}\", expected ascii, binary or binary_compressed",
            other.join(" ")
        ))),
    }
}

impl<'a> Header<'a> {
    fn parse(lines: &'a [String]) -> Self {
        let parse_line = |line: &'a String| {
            let mut words = line.split_ascii_whitespace().take_while(|word| !word.starts_with('#'));
            Some((words.next()?, words.collect()))
        };
        Self(lines.iter().filter_map(parse_line).collect())
    }

    fn get_values(&self, keyword: &str) -> &[&'a str] {
        self.0.get(keyword).map_or(&[], Vec::as_slice)
    }

    fn parse_integers(&self, keyword: &str) -> Result<Vec<usize>, ErrorKind> {
        let parse_value = |value: &&str| {
            let create_error = |_| format!("{keyword} has the value \"{value:.40}\", expected a non-negative integer");
            value.parse().map_err(create_error).map_err(ErrorKind::Header)
        };
        self.get_values(keyword).iter().map(parse_value).collect()
    }

    /// Returns `POINTS` or, if that is missing or zero, `WIDTH * HEIGHT`.
    fn parse_point_count(&self) -> Result<usize, ErrorKind> {
        let parse_first = |keyword| self.parse_integers(keyword).map(|values| values.first().copied());
        match (parse_first("POINTS")?, parse_first("WIDTH")?) {
            (Some(count @ 1..), _) | (Some(count), None) => Ok(count),
            (_, Some(width)) => Ok(width.saturating_mul(parse_first("HEIGHT")?.unwrap_or(1))),
            (None, None) => Err(ErrorKind::Header("no POINTS or WIDTH line".into())),
        }
    }

    /// Returns the fields that occupy at least one byte.
    fn parse_fields(&self) -> Result<Vec<FieldDefinition<'a>>, ErrorKind> {
        let (names, types, sizes) = (self.get_values("FIELDS"), self.get_values("TYPE"), self.parse_integers("SIZE")?);
        let counts = if self.0.contains_key("COUNT") { self.parse_integers("COUNT")? } else { vec![1; names.len()] };
        for (keyword, length) in [("SIZE", sizes.len()), ("TYPE", types.len()), ("COUNT", counts.len())] {
            if length != names.len() {
                return Err(ErrorKind::Header(format!(
                    "{keyword} has {length} values, but FIELDS has {}",
                    names.len()
                )));
            }
        }
        if counts.iter().fold(0, |total, count| count.saturating_add(total)) > MAX_COLUMN_COUNT {
            return Err(ErrorKind::Header(format!("the sum of COUNT exceeds {MAX_COLUMN_COUNT}")));
        }
        // PCL writes COUNT 0 for empty padding. A named field with COUNT 0 comes from a PointField whose count is unset.
        let indices = (0..names.len()).filter(|&index| counts[index] > 0 || names[index] != PADDING_NAME);
        let parse_field = |index: usize| {
            let (name, letter, size) = (names[index], types[index], sizes[index]);
            let scalar = find_scalar(letter, size).ok_or_else(|| {
                ErrorKind::Header(format!("field {name:.40} has the unsupported TYPE {letter:.10} and SIZE {size}"))
            })?;
            Ok(FieldDefinition { name, scalar, count: counts[index].max(1) })
        };
        indices.map(parse_field).collect()
    }
}

fn decompress_data(source: &mut Source, expected_size: usize) -> Result<Vec<u8>, ErrorKind> {
    let mut sizes = [[0; 4]; 2];
    source.read_exact(sizes.as_flattened_mut())?;
    let [compressed_size, size] = sizes.map(|bytes| u32::from_le_bytes(bytes) as usize);
    if size != expected_size || size > compressed_size * MAX_COMPRESSION_RATIO {
        return Err(ErrorKind::Compression);
    }
    let data = lzf::decompress(&source.read_bytes(compressed_size)?, size);
    data.ok().filter(|data| data.len() == size).ok_or(ErrorKind::Compression)
}
