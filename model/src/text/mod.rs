//! Text processing: frozen text encoders, their download, and the sentence parser of 3DGCTR.

mod bert;
mod embedding;
mod encoder;
mod hub;
mod sentence;
mod weights;

use std::path::PathBuf;

pub use encoder::{TextEncoder, Tokens};
pub use sentence::{PaperSentence, WORD_SLOTS, WordMaps, parse_paper_sentence};

/// Hugging Face repository id of the paper's text encoder.
pub const ROBERTA_BASE: &str = "FacebookAI/roberta-base";

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(
        "the text encoder {0:?} is neither a directory nor a Hugging Face name such as \"FacebookAI/roberta-base\""
    )]
    UnknownSource(String),
    #[error("text_encoder_revision is {0:.80?}, expected a commit hash, a branch or a tag")]
    InvalidRevision(String),
    #[error(
        "cannot get the text encoder {name}: {cause}. Try again with a network, which fills {}, or run \
         \"groundcap pack --out DIR\" on a connected machine and use that directory as the model",
        cache.display()
    )]
    Download { name: String, cache: PathBuf, cause: String },
    #[error("cannot load the text encoder's file {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("cannot tokenise the text: {0}")]
    Tokenize(String),
    #[error("the text is too long: it has {tokens} tokens and the limit is {limit}")]
    TooLong { tokens: usize, limit: usize },
    #[error("token {id} is not in the text encoder's vocabulary of {size}")]
    UnknownToken { id: u32, size: usize },
    #[error("the text encoder requires at least 1 input token, got 0")]
    Empty,
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}

impl TextError {
    fn from_file(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }
}
