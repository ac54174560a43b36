//! Errors from loading or running a model.

use std::path::PathBuf;

use crate::text::TextError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not a model directory: cannot read {file}: {cause}", directory.display())]
    Unreadable { directory: PathBuf, file: &'static str, cause: std::io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: std::io::Error },
    #[error("{} already exists: choose a new or empty directory", .0.display())]
    Occupied(PathBuf),
    #[error("the model's {file} is not valid: {cause}")]
    Malformed { file: &'static str, cause: String },
    #[error("the model has format version {found}, but this groundcap reads up to {newest}: update groundcap")]
    TooNew { found: u32, newest: u32 },
    #[error("tensor {0} is missing from the model's weights")]
    MissingTensor(String),
    #[error("unexpected tensor {0} in the model's weights: config.json does not define it")]
    UnknownTensor(String),
    #[error("tensor {name} has shape {found:?}, but config.json requires {expected:?}")]
    WrongShape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("tensor {0} contains non-finite values")]
    NotFinite(String),
    #[error("text encoder {name} has hidden size {found}, but the model's text_width is {expected}")]
    WrongTextEncoder { name: String, found: usize, expected: usize },
    #[error("bad parameter {name}: {cause}")]
    BadSetting { name: &'static str, cause: String },
    #[error("the GPU is out of memory: free GPU memory, reduce the input point count, or use the device cpu")]
    OutOfGpuMemory,
    #[error("expected a {0} model, got a different architecture")]
    OtherNetwork(&'static str),
    #[error(
        "the model needs {0} multiview features for each point, which come from a scan's camera images and are not \
         in a plain cloud: use a model trained on colour and normals, or a store prepared with --multiview"
    )]
    NoMultiview(usize),
    #[error("the model has no listener, so it cannot ground a text: train its listener stage")]
    NoListener,
    #[error("the cloud's extent exceeds the model's limit of {0:.0} m")]
    CloudTooWide(f32),
    #[error("cannot read {} as GloVe vectors: {cause}", path.display())]
    Glove { path: PathBuf, cause: String },
    #[error("the cloud has no points")]
    EmptyCloud,
    #[error(transparent)]
    Text(TextError),
    #[error(transparent)]
    Tensor(candle_core::Error),
}

impl From<candle_core::Error> for Error {
    fn from(cause: candle_core::Error) -> Self {
        if groundcap_kernels::is_out_of_gpu_memory(&cause) { Self::OutOfGpuMemory } else { Self::Tensor(cause) }
    }
}

impl From<TextError> for Error {
    fn from(cause: TextError) -> Self {
        match cause {
            TextError::Tensor(cause) => cause.into(),
            cause => Self::Text(cause),
        }
    }
}

impl Error {
    pub(crate) fn malformed(file: &'static str, cause: impl ToString) -> Self {
        Self::Malformed { file, cause: cause.to_string() }
    }
}
