//! BLEU, CIDEr-D, ROUGE-L and METEOR 1.5, as the COCO caption tools compute them.
//!
//! Sentences are scored as given: no tokeniser runs first.

mod bleu;
mod cider;
mod grams;
mod meteor;
mod rouge;
#[cfg(test)]
mod tests;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::data::store::DataError;
use cider::Cider;
pub use cider::CiderReward;
use grams::NGrams;
pub(crate) use grams::collapse_whitespace;
pub use meteor::MeteorTables;

/// The maximum sentence length. METEOR counts words after splitting off punctuation.
const MAX_WORDS: usize = 256;

/// A candidate caption with its references.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Item {
    pub candidate: String,
    pub references: Vec<String>,
}

/// Corpus-level scores. Papers print them multiplied by 100.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Scores {
    /// BLEU-1 to BLEU-4.
    pub bleu: [f64; 4],
    pub cider: f64,
    pub rouge_l: f64,
    /// None without METEOR's tables.
    pub meteor: Option<f64>,
}

impl Item {
    /// Returns the candidate, then the references.
    fn iter_sentences(&self) -> impl Iterator<Item = &str> {
        [&self.candidate].into_iter().chain(&self.references).map(String::as_str)
    }

    /// Returns the item's BLEU counts, CIDEr and ROUGE-L.
    fn compute_metrics(&self, cider: &Cider) -> (bleu::Counts, f64, f64) {
        let words: Vec<String> = self.iter_sentences().map(collapse_whitespace).collect();
        let grams: Vec<NGrams> = words.iter().map(|sentence| NGrams::from_sentence(sentence)).collect();
        (
            bleu::Counts::new(&grams[0], &grams[1..]),
            cider.compute_score(&grams[0], &grams[1..]),
            rouge::compute_score(self),
        )
    }
}

impl Scores {
    pub fn compute(items: &[Item], tables: Option<&MeteorTables>) -> Result<Self> {
        validate_items(items)?;
        let cider = Cider::new(items.iter().map(|item| &item.references[..]));
        let each: Vec<_> = items.par_iter().map(|item| item.compute_metrics(&cider)).collect();
        Ok(Self {
            bleu: each.iter().fold(bleu::Counts::default(), |sum, item| sum.merge(&item.0)).compute_scores(),
            cider: each.iter().map(|item| item.1).sum::<f64>() / items.len() as f64,
            rouge_l: each.iter().map(|item| item.2).sum::<f64>() / items.len() as f64,
            meteor: tables.map(|tables| meteor::compute_score(items, tables)).transpose()?,
        })
    }
}

fn validate_items(items: &[Item]) -> Result<(), DataError> {
    if items.is_empty() {
        return Err(DataError::Captions("there are no items".into()));
    }
    if let Some(index) = items.iter().position(|item| item.references.is_empty()) {
        return Err(DataError::Captions(format!("item {} has no references", index + 1)));
    }
    let is_long = |sentence: &str| sentence.split(char::is_whitespace).count() > MAX_WORDS;
    items
        .iter()
        .position(|item| item.iter_sentences().any(is_long))
        .map_or(Ok(()), |index| Err(make_length_error(index)))
}

fn make_length_error(item: usize) -> DataError {
    DataError::Captions(format!("item {} has a sentence of more than {MAX_WORDS} words", item + 1))
}
