//! The errors of training and evaluation.

use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot train on the batch: {0}")]
    Batch(&'static str),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("{} holds no labelled scans: each is a NAME.ply with a NAME.json beside it", .0.display())]
    NoScans(PathBuf),
    #[error("{}: {problem}", path.display())]
    Labels { path: PathBuf, problem: String },
    #[error("invalid recipe: {0}")]
    Recipe(String),
    #[error("{} cannot be resumed: {problem}", path.display())]
    Checkpoint { path: PathBuf, problem: String },
    #[error("{} is from an earlier run whose checkpoint is missing: use another --out", .0.display())]
    EarlierRun(PathBuf),
    #[error("another process is training in {}; multiple ranks require a build with the feature mpi", .0.display())]
    Busy(PathBuf),
    #[error("{0}")]
    Distributed(String),
    #[error("the network's outputs or the targets are not finite")]
    NotFinite,
    #[error("the loss or its gradient was not finite for {0} steps in a row: lower learning_rate")]
    Diverged(usize),
    #[error("{}: {cause}", path.display())]
    Map { path: PathBuf, cause: groundcap_engine::MapError },
    #[error(transparent)]
    Data(#[from] crate::data::store::DataError),
    #[error(transparent)]
    Format(#[from] groundcap_formats::Error),
    #[error(transparent)]
    Model(#[from] groundcap_model::Error),
    #[error(transparent)]
    Text(#[from] groundcap_model::text::TextError),
    #[error(transparent)]
    Catalogue(#[from] groundcap_synth::CatalogueError),
    #[error(transparent)]
    ThreadPool(#[from] rayon::ThreadPoolBuildError),
    #[error(transparent)]
    Write(#[from] groundcap_fs::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Toml(#[from] toml::ser::Error),
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}

impl Error {
    /// Returns a closure for `map_err` that adds `path` to an I/O error.
    pub fn with_path(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }
}
