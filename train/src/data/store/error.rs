//! Errors in raw data, in a store, or in captions to score.

use std::path::PathBuf;

use super::{Dataset, FORMAT_VERSION, Split};

#[derive(Debug, thiserror::Error)]
pub enum DataError {
    #[error("the raw data cannot be prepared:\n  {}", .0.join("\n  "))]
    Raw(Vec<String>),
    #[error("{} exists and may be real data: choose another --out", .0.display())]
    NotGenerated(PathBuf),
    #[error("{} is not a prepared store: make one with `groundcap-train prepare`", .0.display())]
    NoStore(PathBuf),
    #[error("{} is missing, damaged or out of date: run `groundcap-train prepare` again", .0.display())]
    Damaged(PathBuf),
    #[error("{} has format version {found}, and this program reads up to {FORMAT_VERSION}", path.display())]
    TooNew { path: PathBuf, found: u32 },
    #[error("{} was prepared without --{dataset}", path.display())]
    NoDataset { path: PathBuf, dataset: Dataset },
    #[error("the store has no {dataset} sentences in its {split} split")]
    NoSentences { dataset: Dataset, split: Split },
    #[error("{scan}: {cause}")]
    Scan { scan: String, cause: String },
    #[error("cannot score the captions: {0}")]
    Captions(String),
    #[error("{}: {cause}. Run scripts/fetch-meteor again", path.display())]
    MeteorTable { path: PathBuf, cause: std::io::Error },
}
