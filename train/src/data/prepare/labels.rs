//! ScanNet's table that maps raw labels to categories and NYU40 ids.

use std::path::Path;

use groundcap_formats::read_text;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::InputError;

pub const FILE: &str = "scannetv2-labels.combined.tsv";

pub struct LabelTable {
    rows: FxHashMap<String, Row>,
    pub hash: blake3::Hash,
}

#[derive(Deserialize)]
pub struct Row {
    raw_category: String,
    pub category: String,
    pub nyu40id: u8,
}

impl LabelTable {
    pub fn read(scannet: &Path) -> Result<Self, InputError> {
        let path = scannet.join(FILE);
        let text = read_text(&path)?;
        let rows: Vec<(u64, Row)> = parse_table(&path, &text, b'\t', &["raw_category", "category", "nyu40id"])?;
        let rows = rows.into_iter().map(|(_, row)| (row.raw_category.clone(), row)).collect();
        Ok(Self { rows, hash: blake3::hash(text.as_bytes()) })
    }

    pub fn get(&self, label: &str) -> Option<&Row> {
        self.rows.get(label.trim())
    }
}

/// Parses a CSV table whose header must have `columns`. Returns each non-empty row with its line number.
pub fn parse_table<T: DeserializeOwned>(
    path: &Path,
    text: &str,
    delimiter: u8,
    columns: &[&str],
) -> Result<Vec<(u64, T)>, InputError> {
    let make_error = |error: csv::Error| InputError::new(path, error);
    // The parser counts only line feeds, and ends a record at the carriage return before one.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).trim(csv::Trim::All).flexible(true).from_reader(text.as_bytes());
    let header: csv::StringRecord = reader.headers().map_err(make_error)?.iter().map(str::to_lowercase).collect();
    if let Some(column) = columns.iter().find(|&column| !header.iter().any(|name| name == *column)) {
        let separator = char::from(delimiter);
        return Err(InputError::new(
            path,
            format!("the header line, split at {separator:?}, has no column \"{column}\""),
        ));
    }
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record.map_err(make_error)?;
        // A record's position is that of the blank lines before it.
        let line = record.position().map_or(0, |position| {
            position.line() + text[position.byte() as usize..].bytes().take_while(|&byte| byte == b'\n').count() as u64
        });
        if record.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            return Err(InputError::new(path, format!("line {line} has more columns than the header")));
        }
        if record.iter().any(|cell| !cell.is_empty()) {
            let bad_cell = |error: csv::Error| match error.kind() {
                csv::ErrorKind::Deserialize { err, .. } => {
                    let column = err.field().and_then(|field| header.get(field as usize));
                    let column = column.map_or(String::new(), |name| format!(", column {name}"));
                    InputError::new(path, format!("line {line}{column}: {}", err.kind()))
                }
                _ => make_error(error),
            };
            rows.push((line, record.deserialize(Some(&header)).map_err(bad_cell)?));
        }
    }
    Ok(rows)
}
