//! The captioner's word-level vocabulary.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

pub const PADDING: u32 = 0;
pub const UNKNOWN: u32 = 1;
pub const START: u32 = 2;
pub const END: u32 = 3;
const SPECIAL_TOKENS: [&str; 4] = ["pad_", "unk", "sos", "eos"];

/// Serialised as a JSON list in id order. Ids 0 to 3 are the special tokens: padding, unknown, start and end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Vocabulary {
    words: Vec<String>,
    ids: HashMap<String, u32>,
}

impl Vocabulary {
    /// Appends the special tokens and the new words of `sentences`, in alphabetical order. Existing words keep their
    /// ids.
    pub fn add_sentences<'a>(&mut self, sentences: impl Iterator<Item = &'a str>) {
        let words: BTreeSet<&str> = sentences.flat_map(str::split_whitespace).collect();
        for word in SPECIAL_TOKENS.into_iter().chain(words) {
            if !self.ids.contains_key(word) {
                self.ids.insert(word.into(), self.words.len() as u32);
                self.words.push(word.into());
            }
        }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn get_id(&self, word: &str) -> Option<u32> {
        self.ids.get(word).copied()
    }

    /// Returns the word ids followed by the end token, truncated or padded to `length`.
    pub fn encode(&self, sentence: &str, length: usize) -> Vec<u32> {
        let ids = sentence.split_whitespace().map(|word| self.get_id(word).unwrap_or(UNKNOWN));
        ids.chain([END]).chain(std::iter::repeat(PADDING)).take(length).collect()
    }

    /// Joins the words that precede the first end token.
    pub fn decode(&self, ids: &[u32]) -> String {
        let words = ids.iter().take_while(|&&id| id != END).filter_map(|&id| self.words.get(id as usize));
        words.map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

impl From<Vec<String>> for Vocabulary {
    fn from(words: Vec<String>) -> Self {
        Self { ids: words.iter().cloned().zip(0..).collect(), words }
    }
}

impl From<Vocabulary> for Vec<String> {
    fn from(vocabulary: Vocabulary) -> Self {
        vocabulary.words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encode_appends_end_token_then_pads_or_truncates() {
        let mut vocabulary = Vocabulary::default();
        vocabulary.add_sentences(["a red chair", "a table"].into_iter());
        assert_eq!(vocabulary.encode("a blue chair", 5), [4, UNKNOWN, 5, END, PADDING]);
        assert_eq!(vocabulary.encode("a red chair", 2), [4, 6]);
        assert_eq!(vocabulary.decode(&[4, 7, END, 5]), "a table");
    }
}
