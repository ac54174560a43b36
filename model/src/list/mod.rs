//! The open-vocabulary decoder, which grounds a text in a list of labelled boxes.
//!
//! 1. A transformer over the text's word embeddings tags its nouns: one head, and any anchors. Each is a *mention*.
//! 2. A mention and an object whose label may match it make a *row*. The network sees how well they match, by a
//!    thesaurus and by embedding similarity, but never the label itself, so that any label works.
//! 3. Each layer scores every row. The next layer receives each row's geometry relative to the likely objects of the
//!    other mentions, and its rank among the rows of its own.

mod decoder;
mod descriptions;
mod geometry;
mod lexicon;
mod network;
mod rows;
mod thesaurus;
mod words;

pub use decoder::{ListDecoder, MAX_LIST_LENGTH};
pub use descriptions::describe_objects;
pub use lexicon::Lexicon;
pub use network::{EncodedTexts, ListNetwork, RowOutput, WordTag};
pub use rows::{ListIndex, Query};
pub(crate) use thesaurus::Thesaurus;
pub use words::{ParsedText, split_words, to_singular};

/// The detector's label for an object outside its other classes.
const CATCH_ALL_LABEL: &str = "object";
