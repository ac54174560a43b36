//! The prepared data that training and the benchmark read: an index, and one memory-mapped file per scan.
//!
//! Readers ignore unknown fields and arrays, so either can be added within a format version.

mod error;
mod points;
mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use groundcap_model::Vocabulary;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};
pub use error::DataError;
pub(crate) use points::{Arrays, Header, compute_bounding_box, get_scan_path};
pub use points::{NO_OBJECT, Points, SampledPoints};
pub use records::{CLASSES, Dataset, DescribedObject, OTHERS, Object, ScanRecord, Sentence, Split, map_nyu40_to_class};

pub const FORMAT_VERSION: u32 = 1;
/// Two lines of JSON: an [`IndexHeader`] and the [`Content`].
const INDEX_FILE: &str = "groundcap-store.jsonl";
/// Descriptions are truncated to this many words for training and scoring captions.
pub const MAX_CAPTION_WORDS: usize = 30;

#[derive(Serialize, Deserialize)]
struct IndexHeader {
    format_version: u32,
    /// The hash of the content line.
    hash: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Content {
    pub scans: Vec<ScanRecord>,
    pub sentences: BTreeMap<Dataset, Vec<Sentence>>,
}

pub struct Store {
    directory: PathBuf,
    hash: String,
    content: Content,
    /// For each scan, whether its file has been verified against its hash.
    is_verified: Vec<AtomicBool>,
}

pub fn is_store(directory: &Path) -> bool {
    directory.join(INDEX_FILE).exists()
}

impl Content {
    /// Commits the store and returns its hash. `pending` has the source and destination of each scan file to replace.
    /// They are renamed only once the new index is on disk, so an error in writing leaves the earlier store intact.
    pub fn commit(&self, directory: &Path, pending: &[(PathBuf, PathBuf)]) -> Result<String> {
        let content = serde_json::to_string(self)?;
        let header = IndexHeader { format_version: FORMAT_VERSION, hash: blake3::hash(content.as_bytes()).to_string() };
        let lines = format!("{}\n{content}\n", serde_json::to_string(&header)?);
        let (index, pending_index) = (directory.join(INDEX_FILE), get_pending_path(&directory.join(INDEX_FILE)));
        groundcap_fs::write_file(&pending_index, lines.as_bytes())?;
        for (source, destination) in pending.iter().chain([&(pending_index, index)]) {
            groundcap_fs::rename(source, destination)?;
        }
        Ok(header.hash)
    }
}

/// Returns the temporary path at which the replacement for `path` is stored until the commit.
pub(crate) fn get_pending_path(path: &Path) -> PathBuf {
    path.with_added_extension("pending")
}

impl Store {
    pub fn open(directory: &Path) -> Result<Self> {
        if !is_store(directory) {
            return Err(DataError::NoStore(directory.into()).into());
        }
        let path = directory.join(INDEX_FILE);
        let bytes = std::fs::read(&path).map_err(Error::with_path(&path))?;
        let damaged = || DataError::Damaged(path.clone());
        let (header, content) =
            str::from_utf8(&bytes).ok().and_then(|text| text.split_once('\n')).ok_or_else(damaged)?;
        let IndexHeader { format_version, hash } = serde_json::from_str(header).map_err(|_| damaged())?;
        if format_version > FORMAT_VERSION {
            return Err(DataError::TooNew { path, found: format_version }.into());
        }
        if blake3::hash(content.trim_end().as_bytes()).to_string() != hash {
            return Err(damaged().into());
        }
        let content: Content = serde_json::from_str(content).map_err(|_| damaged())?;
        if let Some(missing) =
            content.scans.iter().map(|scan| get_scan_path(directory, &scan.id)).find(|path| !path.is_file())
        {
            return Err(DataError::Damaged(missing).into());
        }
        let is_verified = content.scans.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { directory: directory.into(), hash, content, is_verified })
    }

    /// Returns the hash of all points, objects and sentences. It does not depend on where or when the store was
    /// prepared.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// Sorted by id. A `scan` argument is an index into this slice.
    pub fn scans(&self) -> &[ScanRecord] {
        &self.content.scans
    }

    pub fn list_scans(&self, split: Split) -> Vec<usize> {
        (0..self.scans().len()).filter(|&scan| self.scans()[scan].split == split).collect()
    }

    /// Returns the sorted fine-grained categories of the objects in the training scans.
    pub fn list_categories(&self) -> Vec<&str> {
        let objects = self.scans().iter().filter(|scan| scan.split == Split::Train).flat_map(|scan| &scan.objects);
        objects.map(|object| object.category.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Memory-maps a scan's file, and verifies its hash on first use.
    pub fn load_points(&self, scan: usize) -> Result<Points> {
        let (record, is_verified) = (&self.scans()[scan], &self.is_verified[scan]);
        let path = get_scan_path(&self.directory, &record.id);
        let points = Points::open(&path)?;
        if !is_verified.load(Ordering::Relaxed) && !points.matches_record(record) {
            return Err(DataError::Damaged(path).into());
        }
        is_verified.store(true, Ordering::Relaxed);
        Ok(points)
    }

    pub fn datasets(&self) -> impl Iterator<Item = Dataset> {
        self.content.sentences.keys().copied()
    }

    fn iter_all_sentences(&self, dataset: Dataset, split: Split) -> Result<impl Iterator<Item = &Sentence>> {
        let missing = || DataError::NoDataset { path: self.directory.clone(), dataset };
        let sentences = self.content.sentences.get(&dataset).ok_or_else(missing)?;
        Ok(sentences.iter().filter(move |sentence| self.scans()[sentence.scan].split == split))
    }

    /// Returns the sentences to ground. Those that Nr3D's listener answered incorrectly are used only in the training
    /// split.
    pub fn list_sentences(&self, dataset: Dataset, split: Split) -> Result<Vec<&Sentence>> {
        Ok(self
            .iter_all_sentences(dataset, split)?
            .filter(|sentence| split == Split::Train || sentence.correct_guess)
            .collect())
    }

    /// Returns the objects that have descriptions, sorted by scan and object.
    pub fn list_described_objects(&self, dataset: Dataset, split: Split) -> Result<Vec<DescribedObject>> {
        let mut references = BTreeMap::<_, Vec<String>>::new();
        for sentence in self.iter_all_sentences(dataset, split)? {
            if let Some(object) = sentence.object {
                references.entry((sentence.scan, object)).or_default().push(sentence.tokens.clone());
            }
        }
        Ok(references
            .into_iter()
            .map(|((scan, object), references)| DescribedObject { scan, object, references })
            .collect())
    }

    /// Returns the special tokens, then the words of the training captions by descending frequency.
    pub fn build_vocabulary(&self, dataset: Dataset) -> Result<Vocabulary> {
        let mut counts = FxHashMap::<&str, usize>::default();
        for sentence in self.iter_all_sentences(dataset, Split::Train)? {
            sentence.tokens.split(' ').take(MAX_CAPTION_WORDS).for_each(|word| *counts.entry(word).or_default() += 1);
        }
        let mut words: Vec<_> = counts.into_iter().collect();
        words.sort_unstable_by_key(|&(word, count)| (std::cmp::Reverse(count), word));
        let mut vocabulary = Vocabulary::default();
        words.into_iter().for_each(|(word, _)| vocabulary.add_sentences(std::iter::once(word)));
        Ok(vocabulary)
    }
}
