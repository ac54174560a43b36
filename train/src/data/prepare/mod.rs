//! Validates the raw downloads of ScanNet, ScanRefer and Nr3D, and converts them to a store.

mod extras;
mod labels;
mod scan;
mod sentences;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use groundcap_formats::read_commands;
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde::Serialize;

use crate::data::store::{
    Content, DataError, Dataset, Header, Points, ScanRecord, Split, get_pending_path, get_scan_path,
};
use crate::{Error, Result};
pub use extras::ExtraSources;
use labels::LabelTable;
use scan::RawScan;
use sentences::SentenceResolver;

#[derive(Clone, Debug, clap::Args)]
pub struct Sources {
    /// ScanNet's directory, with scans/, scannetv2-labels.combined.tsv and scannetv2_{train,val}.txt
    #[arg(long, value_name = "DIR")]
    pub scannet: PathBuf,
    /// The directory with ScanRefer_filtered_{train,val}.json
    #[arg(long, value_name = "DIR")]
    pub scanrefer: Option<PathBuf>,
    /// nr3d.csv
    #[arg(long, value_name = "FILE")]
    pub nr3d: Option<PathBuf>,
    #[command(flatten)]
    pub extras: ExtraSources,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub scans: usize,
    /// The number of scans that were reused from an earlier run.
    pub kept: usize,
    pub points: usize,
    pub objects: usize,
    pub sentences: BTreeMap<Dataset, usize>,
    pub hash: String,
}

/// An error in the raw data. The message starts with the file's path.
#[derive(Debug)]
struct InputError(String);

impl InputError {
    fn new(path: &Path, problem: impl Display) -> Self {
        Self(format!("{}: {problem}", path.display()))
    }
}

impl From<groundcap_formats::Error> for InputError {
    fn from(error: groundcap_formats::Error) -> Self {
        Self(error.to_string())
    }
}

/// Collects errors, so that one run reports all of them.
#[derive(Default)]
struct ErrorList(Vec<InputError>);

impl ErrorList {
    fn record_error<T>(&mut self, result: Result<T, impl Into<InputError>>) -> Option<T> {
        result.map_err(|error| self.0.push(error.into())).ok()
    }

    fn into_error(self) -> Error {
        DataError::Raw(self.0.into_iter().map(|error| error.0).collect()).into()
    }
}

/// Commits the store only if all inputs are valid. After an error, new scan files are kept for the next run.
pub fn run(sources: &Sources, out: &Path) -> Result<Summary> {
    let mut errors = ErrorList::default();
    let table = errors.record_error(LabelTable::read(&sources.scannet));
    let splits = read_splits(&sources.scannet, &mut errors);
    let can_read_scans = errors.0.is_empty();
    let files = sentences::read(sources, splits.values().any(|&split| split == Split::Test), &mut errors);
    let Some(table) = table.filter(|_| can_read_scans) else { return Err(errors.into_error()) };

    let scan_directory = get_scan_path(out, "any").with_file_name("");
    std::fs::create_dir_all(&scan_directory).map_err(Error::with_path(scan_directory))?;
    let progress = ProgressBar::new(splits.len() as u64);
    let store = |(id, &split): (&String, &Split)| {
        progress.inc(1);
        store_scan(&RawScan::new(sources, id, split), &table, out, id)
    };
    let outcomes: Vec<ScanOutcome> = splits.par_iter().map(store).collect::<Result<_>>()?;
    progress.finish_and_clear();

    let (mut scans, mut kept, mut pending) = (Vec::new(), 0, Vec::new());
    for outcome in outcomes {
        match outcome {
            ScanOutcome::Stored { record, path, is_reused } => {
                let destination = get_scan_path(out, &record.id);
                pending.extend((path != destination).then_some((path, destination)));
                kept += usize::from(is_reused);
                scans.push(record);
            }
            ScanOutcome::Invalid(more) => errors.0.extend(more.0),
        }
    }
    if let Some(directory) = &sources.extras.scan2cad {
        errors.record_error(extras::add_rotations(directory, &mut scans));
    }
    let mut sentences = BTreeMap::<_, Vec<_>>::new();
    let resolver = SentenceResolver { splits: &splits, scans: &scans, table: &table };
    for file in files {
        sentences.entry(file.dataset).or_default().extend(resolver.resolve_file(file, &mut errors));
    }
    if !errors.0.is_empty() {
        return Err(errors.into_error());
    }
    let content = Content { scans, sentences };
    Ok(Summary::new(&content, content.commit(out, &pending)?, kept))
}

/// Returns the split of each scan id. The test split is included only if it has been downloaded.
fn read_splits(scannet: &Path, errors: &mut ErrorList) -> BTreeMap<String, Split> {
    let list = |split| scannet.join(format!("scannetv2_{split}.txt"));
    let has_tests = list(Split::Test).exists() && scan::get_split_directory(scannet, Split::Test).exists();
    let mut splits = BTreeMap::new();
    for split in [Split::Train, Split::Val].into_iter().chain(has_tests.then_some(Split::Test)) {
        let path = list(split);
        if !path.exists() {
            errors
                .0
                .push(InputError::new(&path, "file not found; copy it from Tasks/Benchmark in ScanNet's repository"));
            continue;
        }
        for id in errors.record_error(read_commands(&path)).unwrap_or_default() {
            if !id.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter)) {
                errors.0.push(InputError::new(&path, format!("\"{id:.60}\" is not the id of a scan")));
                break;
            }
            if let Some(other) = splits.insert(id.clone(), split).filter(|&other| other != split) {
                errors.0.push(InputError::new(&path, format!("{id} is also in the {other} split")));
            }
        }
    }
    if splits.is_empty() && errors.0.is_empty() {
        errors.0.push(InputError::new(&list(Split::Train), "the split file lists no scans"));
    }
    splits
}

enum ScanOutcome {
    Stored { record: ScanRecord, path: PathBuf, is_reused: bool },
    Invalid(ErrorList),
}

/// Returns `Err` only for a write error, which aborts the run.
fn store_scan(raw: &RawScan, table: &LabelTable, out: &Path, id: &str) -> Result<ScanOutcome> {
    let (final_path, pending_path) = (get_scan_path(out, id), get_pending_path(&get_scan_path(out, id)));
    let source = match raw.compute_fingerprint(table) {
        Ok(source) => source,
        Err(errors) => return Ok(ScanOutcome::Invalid(errors)),
    };
    let current = |points: Points| {
        points.header().filter(|header| header.source == source && points.matches_record(&header.record))
    };
    for path in [&final_path, &pending_path] {
        if let Some(Header { record, .. }) = Points::open(path).ok().and_then(current) {
            return Ok(ScanOutcome::Stored { record, path: path.clone(), is_reused: true });
        }
    }
    let (record, arrays) = match raw.read(table) {
        Ok(scan) => scan,
        Err(errors) => return Ok(ScanOutcome::Invalid(errors)),
    };
    let header = Header { source, record };
    // An earlier index may reference the existing file, so that file is not replaced until the commit.
    let path = if final_path.exists() { pending_path } else { final_path };
    groundcap_fs::write_file(&path, &arrays.serialize(&header).map_err(candle_core::Error::from)?)?;
    Ok(ScanOutcome::Stored { record: header.record, path, is_reused: false })
}

impl Summary {
    fn new(content: &Content, hash: String, kept: usize) -> Self {
        Self {
            scans: content.scans.len(),
            kept,
            points: content.scans.iter().map(|scan| scan.points).sum(),
            objects: content.scans.iter().map(|scan| scan.objects.len()).sum(),
            sentences: content.sentences.iter().map(|(&dataset, sentences)| (dataset, sentences.len())).collect(),
            hash,
        }
    }
}

impl Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { scans, kept, points, objects, sentences, hash } = self;
        writeln!(out, "{:10} {scans} ({kept} already there), with {points} points and {objects} objects", "scans")?;
        sentences.iter().try_for_each(|(dataset, count)| writeln!(out, "{dataset:10} {count} sentences"))?;
        write!(out, "{:10} {hash}", "hash")
    }
}
