//! A buffered input file that is read as text lines, as binary records, or as a text header followed by either.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use groundcap_scene::Scan;
use groundcap_scene::records::{Decoder, Field, LayoutError, MAX_POINTS, Scalar};

use crate::ErrorKind;

const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_HEADER_BYTES: usize = 1 << 20;
/// The size limit of [`Source::read_text`].
const MAX_TEXT_BYTES: u64 = 64 << 20;
/// Records are decoded in batches that fit in the CPU cache.
const BATCH_BYTES: usize = 1 << 17;

pub struct Source {
    reader: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    file: File,
    /// An upper bound on the bytes after the lines read so far. `None` for a pipe.
    remaining_bytes: Option<u64>,
    line_terminator: u8,
    line: Vec<u8>,
    line_number: usize,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, ErrorKind> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file.try_clone()?);
        let mut prefix = [0; 256];
        let has_cr_line_ends =
            file.read_at(&mut prefix, 0).is_ok() && prefix[..128].contains(&b'\r') && !prefix.contains(&b'\n');
        Ok(Self {
            reader: BufReader::new(decoded),
            file,
            remaining_bytes: metadata.is_file().then_some(metadata.len()),
            line_terminator: if has_cr_line_ends { b'\r' } else { b'\n' },
            line: Vec::new(),
            line_number: 0,
        })
    }

    /// Reads the rest of the file as text.
    pub fn read_text(&mut self) -> Result<String, ErrorKind> {
        let mut bytes = Vec::new();
        if self.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_TEXT_BYTES {
            return Err(ErrorKind::TooLarge(MAX_TEXT_BYTES));
        }
        String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(ErrorKind::NotText)
    }

    /// Reads exactly `count` bytes. The buffer grows as data arrives, so a wrong `count` allocates nothing.
    pub fn read_bytes(&mut self, count: usize) -> Result<Vec<u8>, ErrorKind> {
        self.check_point_count(1, count)?;
        let mut bytes = Vec::new();
        if self.take(count as u64).read_to_end(&mut bytes)? < count { Err(ErrorKind::Truncated) } else { Ok(bytes) }
    }

    pub fn check_not_empty(&mut self) -> Result<(), ErrorKind> {
        if self.reader.fill_buf()?.is_empty() { Err(ErrorKind::Empty) } else { Ok(()) }
    }

    /// Compares the next bytes with `prefix`, without consuming them.
    pub fn starts_with(&mut self, prefix: &[u8]) -> Result<bool, ErrorKind> {
        Ok(self.reader.fill_buf()?.starts_with(prefix))
    }

    /// Returns the trimmed, non-blank lines up to and including the one whose first word is `last_keyword`.
    pub fn read_header_lines(&mut self, last_keyword: &str) -> Result<Vec<String>, ErrorKind> {
        let (mut lines, mut size) = (Vec::new(), 0);
        while size < MAX_HEADER_BYTES && self.advance_line()? {
            size += self.line.len();
            lines.push(self.current_line().trim_ascii().to_owned());
            if self.current_line().split_ascii_whitespace().next() == Some(last_keyword) {
                return Ok(lines);
            }
        }
        Err(ErrorKind::Header(format!("no {last_keyword} line; the file is truncated or has another format")))
    }

    /// Moves to the next non-blank line. Returns `false` at the end of the file.
    pub fn advance_line(&mut self) -> Result<bool, ErrorKind> {
        loop {
            self.line.clear();
            self.line_number += 1;
            let mut reader = self.reader.by_ref().take(MAX_LINE_BYTES);
            let length = reader.read_until(self.line_terminator, &mut self.line)? as u64;
            self.remaining_bytes = self.remaining_bytes.map(|remaining| remaining.saturating_sub(length));
            match length {
                0 => return Ok(false),
                MAX_LINE_BYTES => return Err(self.create_line_error(format!("longer than {MAX_LINE_BYTES} bytes"))),
                _ if self.line.trim_ascii().is_empty() => {}
                _ => return Ok(true),
            }
        }
    }

    /// Returns the line that [`Self::advance_line`] moved to, without its terminator.
    pub fn current_line(&self) -> Cow<'_, str> {
        let mut line = &self.line[..];
        while let [start @ .., b'\r' | b'\n'] = line {
            line = start;
        }
        String::from_utf8_lossy(line)
    }

    /// Replaces the content of `numbers` with the numbers on the next non-blank line.
    pub fn read_numbers(&mut self, numbers: &mut Vec<f64>) -> Result<(), ErrorKind> {
        if !self.advance_line()? {
            return Err(ErrorKind::Truncated);
        }
        numbers.clear();
        for word in self.current_line().split_ascii_whitespace() {
            numbers.push(word.parse().map_err(|_| self.create_number_error(word))?);
        }
        Ok(())
    }

    pub fn create_line_error(&self, reason: String) -> ErrorKind {
        ErrorKind::Line { line_number: self.line_number, reason }
    }

    pub fn create_number_error(&self, word: &str) -> ErrorKind {
        self.create_line_error(format!("\"{word:.40}\" is not a number"))
    }

    /// Returns the error for a line whose `value_count` does not match the header.
    pub fn create_count_error(&self, value_count: usize) -> ErrorKind {
        if self.line.ends_with(&[self.line_terminator]) {
            self.create_line_error(format!("{value_count} values, which does not match the header"))
        } else {
            ErrorKind::Truncated
        }
    }

    /// Rejects a `point_count` that exceeds the limit, or that cannot fit in the rest of the file.
    pub fn check_point_count(&self, point_count: usize, min_point_bytes: usize) -> Result<(), ErrorKind> {
        check_point_limit(point_count as u64)?;
        let min_bytes = (point_count as u64).saturating_mul(min_point_bytes as u64);
        if self.remaining_bytes.is_some_and(|remaining| remaining < min_bytes) {
            Err(ErrorKind::Truncated)
        } else {
            Ok(())
        }
    }

    /// Rejects a text file with fewer than `row_count` remaining lines. Counting lines is much faster than parsing them.
    pub fn check_row_count(&self, row_count: usize) -> Result<(), ErrorKind> {
        let (mut batch, mut offset, mut line_count) = (vec![0; BATCH_BYTES], 0, 1);
        while self.remaining_bytes.is_some() && line_count < row_count.saturating_add(self.line_number) {
            let length = self.file.read_at(&mut batch, offset)?;
            if length == 0 {
                return Err(ErrorKind::Truncated);
            }
            let count_terminators = |bytes: &[u8]| {
                usize::from(bytes.iter().map(|&byte| u8::from(byte == self.line_terminator)).sum::<u8>())
            };
            line_count += batch[..length].chunks(128).map(count_terminators).sum::<usize>();
            offset += length as u64;
        }
        Ok(())
    }

    /// Reads `count` binary records of `stride` bytes.
    pub fn read_records(
        &mut self,
        fields: &[Field],
        stride: usize,
        count: usize,
        big_endian: bool,
    ) -> Result<Scan, ErrorKind> {
        let mut decoder = Decoder::new(fields, stride, big_endian)?;
        self.check_point_count(count, stride)?;
        decoder.reserve(if self.remaining_bytes.is_some() { count } else { 0 });
        let batch_size = (BATCH_BYTES / stride + 1).min(count.max(1));
        let mut batch = vec![0; batch_size * stride];
        for start in (0..count).step_by(batch_size) {
            let batch = &mut batch[..batch_size.min(count - start) * stride];
            self.read_exact(batch)?;
            decoder.decode(batch);
        }
        Ok(decoder.finish())
    }

    /// Reads `count` points by calling `read_row`, which must yield one number per column.
    pub fn read_rows(
        &mut self,
        columns: &[(&str, Scalar)],
        count: usize,
        mut read_row: impl FnMut(&mut Self, &mut Vec<f64>) -> Result<(), ErrorKind>,
    ) -> Result<Scan, ErrorKind> {
        // Text may hold more digits than its declared type, which matters for georeferenced coordinates.
        let widen_position =
            |&(name, scalar)| (name, if matches!(name, "x" | "y" | "z") { Scalar::F64 } else { scalar });
        let (fields, stride) = pack_fields(columns.iter().map(widen_position));
        let mut decoder = Decoder::new(&fields, stride, false)?;
        let (mut numbers, mut record) = (Vec::new(), Vec::new());
        for _ in 0..count {
            read_row(self, &mut numbers)?;
            if numbers.len() != fields.len() {
                return Err(self.create_count_error(numbers.len()));
            }
            record.clear();
            fields.iter().zip(&numbers).for_each(|(field, &number)| field.scalar.write(number, &mut record));
            decoder.decode(&record);
        }
        Ok(decoder.finish())
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

/// Lays out `columns` without padding. Returns their fields and the record size.
pub fn pack_fields<'a>(columns: impl IntoIterator<Item = (&'a str, Scalar)>) -> (Vec<Field>, usize) {
    let mut stride = 0;
    let create_field = |(name, scalar): (&str, Scalar)| {
        stride += scalar.size();
        Field { name: name.into(), offset: stride - scalar.size(), scalar }
    };
    (columns.into_iter().map(create_field).collect(), stride)
}

/// Returns the scalar type for a PCD or NumPy type letter (`i`, `u` or `f`, in either case) and a size in bytes.
pub fn find_scalar(letter: &str, size: usize) -> Option<Scalar> {
    let scalars: &[Scalar] = match letter {
        "i" | "I" => &[Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64],
        "u" | "U" => &[Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64],
        "f" | "F" => &[Scalar::F32, Scalar::F64],
        _ => &[],
    };
    scalars.iter().copied().find(|scalar| scalar.size() == size)
}

pub fn check_point_limit(point_count: u64) -> Result<(), ErrorKind> {
    if point_count > MAX_POINTS as u64 { Err(LayoutError::TooManyPoints(point_count).into()) } else { Ok(()) }
}

/// Converts column-major data, whose fields have `field_sizes` bytes, to row-major records.
pub fn interleave_fields(mut column_major: &[u8], field_sizes: &[usize]) -> Vec<u8> {
    let (mut records, stride) = (vec![0; column_major.len()], field_sizes.iter().sum::<usize>());
    let (point_count, mut offset) = (column_major.len() / stride, 0);
    for &size in field_sizes {
        for (record, value) in records.chunks_exact_mut(stride).zip(column_major.chunks_exact(size)) {
            record[offset..offset + size].copy_from_slice(value);
        }
        column_major = &column_major[point_count * size..];
        offset += size;
    }
    records
}
