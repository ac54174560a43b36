//! Reads the sentences of ScanRefer and Nr3D, and resolves each one's scan and object.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use groundcap_formats::{read_json, read_text};
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use super::labels::{LabelTable, parse_table};
use super::{ErrorList, InputError, Sources};
use crate::data::store::{Dataset, Object, ScanRecord, Sentence, Split};
use crate::eval::metrics::collapse_whitespace;

/// The network accepts 255 tokens, and the tokenizer splits some words into several.
const MAX_WORDS: usize = 200;
/// The maximum number of invalid sentences reported per file.
const MAX_REPORTED_ERRORS: usize = 20;

pub struct SentenceFile {
    pub dataset: Dataset,
    path: PathBuf,
    /// The split that all its scans must belong to, if the file is for one split.
    split: Option<Split>,
    pub records: Vec<Record>,
}

pub struct Record {
    /// The line or record number, for error messages.
    location: String,
    scan_id: String,
    /// `scan`, `object` and `named_nyu40` are not resolved yet.
    pub sentence: Sentence,
}

/// ScanRefer writes ids as strings. Other data sets in its format often use numbers.
#[derive(Deserialize)]
#[serde(untagged, expecting = "an id must be a string or an integer")]
enum Id {
    Text(String),
    Number(u64),
}

#[derive(Deserialize)]
struct ScanReferRecord {
    scene_id: String,
    object_id: Id,
    object_name: String,
    ann_id: Id,
    token: Vec<String>,
}

#[derive(Deserialize)]
struct Nr3dRow {
    scan_id: String,
    target_id: u32,
    instance_type: String,
    utterance: String,
    correct_guess: String,
}

pub fn read(sources: &Sources, has_test_scans: bool, errors: &mut ErrorList) -> Vec<SentenceFile> {
    let mut files = Vec::new();
    if let Some(directory) = &sources.scanrefer {
        for split in [Split::Train, Split::Val, Split::Test] {
            let path = directory.join(format!("ScanRefer_filtered_{split}.json"));
            if split != Split::Test || (has_test_scans && path.exists()) {
                files.extend(errors.record_error(read_scanrefer(&path, split)));
            }
        }
    }
    files.extend(sources.nr3d.as_ref().and_then(|path| errors.record_error(read_nr3d(path))));
    files
}

pub fn read_scanrefer(path: &Path, split: Split) -> Result<SentenceFile, InputError> {
    let record = |(index, raw): (usize, ScanReferRecord)| {
        let text = normalise_text(&raw.token.join(" "));
        let sentence = Sentence {
            tokens: text.to_lowercase(),
            ..make_unresolved_sentence(raw.object_id.into(), raw.ann_id.into(), &raw.object_name, text)
        };
        Record { location: format!("record {}", index + 1), scan_id: raw.scene_id, sentence }
    };
    let records = read_json::<Vec<ScanReferRecord>>(path)?.into_iter().enumerate().map(record).collect();
    Ok(SentenceFile { dataset: Dataset::ScanRefer, path: path.into(), split: Some(split), records })
}

pub fn read_nr3d(path: &Path) -> Result<SentenceFile, InputError> {
    let columns = ["scan_id", "target_id", "instance_type", "utterance", "correct_guess"];
    let record = |(index, (line, row)): (usize, (u64, Nr3dRow))| {
        let correct_guess = match row.correct_guess.to_lowercase().as_str() {
            "true" | "1" => true,
            "false" | "0" => false,
            other => {
                return Err(InputError::new(path, format!("line {line}: \"{other:.20}\" is neither True nor False")));
            }
        };
        let text = normalise_text(&row.utterance);
        let sentence = Sentence {
            tokens: tokenize_nr3d(&text),
            correct_guess,
            ..make_unresolved_sentence(row.target_id.to_string(), index.to_string(), &row.instance_type, text)
        };
        Ok(Record { location: format!("line {line}"), scan_id: row.scan_id, sentence })
    };
    let rows = parse_table(path, &read_text(path)?, b',', &columns)?;
    let records = rows.into_iter().enumerate().map(record).collect::<Result<_, _>>()?;
    Ok(SentenceFile { dataset: Dataset::Nr3d, path: path.into(), split: None, records })
}

fn make_unresolved_sentence(object_id: String, ann_id: String, object_name: &str, text: String) -> Sentence {
    Sentence {
        scan: 0,
        object: None,
        object_id,
        ann_id,
        object_name: normalise_text(&object_name.replace('_', " ")).to_lowercase(),
        named_nyu40: None,
        text,
        tokens: String::new(),
        correct_guess: true,
    }
}

/// Lower-cases `utterance`, and makes every character outside a-z and 0-9 a separate token.
fn tokenize_nr3d(utterance: &str) -> String {
    let mut spaced = String::new();
    for letter in utterance.to_lowercase().chars() {
        if letter.is_ascii_alphanumeric() { spaced.push(letter) } else { spaced.extend([' ', letter, ' ']) }
    }
    collapse_whitespace(&spaced)
}

fn normalise_text(text: &str) -> String {
    collapse_whitespace(text).nfc().collect()
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        match id {
            Id::Text(text) => text,
            Id::Number(number) => number.to_string(),
        }
    }
}

pub struct SentenceResolver<'a> {
    pub splits: &'a BTreeMap<String, Split>,
    /// The scans that were read successfully, sorted by id.
    pub scans: &'a [ScanRecord],
    pub table: &'a LabelTable,
}

impl SentenceResolver<'_> {
    pub fn resolve_file(&self, file: SentenceFile, errors: &mut ErrorList) -> Vec<Sentence> {
        let (mut sentences, mut problems) = (Vec::new(), Vec::new());
        if file.records.is_empty() {
            problems.push("the file has no sentences".into());
        }
        for Record { location, scan_id, sentence } in file.records {
            match self.resolve_sentence(&scan_id, sentence, file.split) {
                Ok(sentence) => sentences.extend(sentence),
                Err(problem) => problems.push(format!("{location}: {problem}")),
            }
        }
        if let Some(more) = problems.len().checked_sub(MAX_REPORTED_ERRORS).filter(|&more| more > 1) {
            problems.truncate(MAX_REPORTED_ERRORS);
            problems.push(format!("{more} more sentences are invalid"));
        }
        errors.0.extend(problems.iter().map(|problem| InputError::new(&file.path, problem)));
        sentences
    }

    /// Returns `None` if the sentence's scan could not be read, which has already been reported.
    fn resolve_sentence(
        &self,
        scan_id: &str,
        sentence: Sentence,
        expected_split: Option<Split>,
    ) -> Result<Option<Sentence>, String> {
        let split = *self.splits.get(scan_id).ok_or_else(|| format!("\"{scan_id:.60}\" is in none of the splits"))?;
        if expected_split.is_some_and(|expected_split| expected_split != split) {
            return Err(format!("{scan_id} is in ScanNet's {split} split"));
        }
        match sentence.tokens.split_whitespace().count() {
            0 => return Err("the sentence is empty".into()),
            1..=MAX_WORDS => {}
            words => return Err(format!("the sentence has {words} words, and the limit is {MAX_WORDS}")),
        }
        let Ok(scan) = self.scans.binary_search_by(|scan| scan.id.as_str().cmp(scan_id)) else { return Ok(None) };
        let id = sentence.object_id.trim().parse().ok();
        let is_meant = |object: &Object| id.is_some_and(|id| object.id == id || object.repeated_as.contains(&id));
        let object = self.scans[scan].objects.iter().position(is_meant);
        if object.is_none() && split != Split::Test {
            return Err(format!("{scan_id} has no object \"{:.20}\"", sentence.object_id));
        }
        let named_nyu40 = self.table.get(&sentence.object_name).map(|row| row.nyu40id);
        Ok(Some(Sentence { scan, object, named_nyu40, ..sentence }))
    }
}
