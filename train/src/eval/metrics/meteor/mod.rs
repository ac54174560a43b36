//! METEOR 1.5 for English, with normalisation and all four matchers.

mod align;
mod matches;
mod normalise;
mod tables;

use rayon::prelude::*;

use super::{Item, MAX_WORDS, make_length_error};
use crate::data::store::DataError;
use align::{Alignment, align};
use matches::Lexicon;
pub(super) use normalise::Normaliser;
pub use tables::MeteorTables;

/// The weight of precision against recall.
const ALPHA: f64 = 0.85;
/// The exponent and the maximum of the fragmentation penalty.
const BETA: f64 = 0.2;
const GAMMA: f64 = 0.6;

/// The sufficient statistics of a score. Each pair is `[candidate, reference]`.
#[derive(Clone, Copy, Default)]
struct Counts {
    weight: [u64; 2],
    matched_weight: [u64; 2],
    matched_words: u64,
    chunks: u64,
}

impl Counts {
    fn new(alignment: &Alignment, pair: [&matches::Sentence; 2]) -> Self {
        let is_whole = alignment.chunks == 1 && alignment.words as usize == pair[0].len() + pair[1].len();
        Self {
            weight: pair.map(|sentence| sentence.compute_total_weight().into()),
            matched_weight: alignment.weight.map(u64::from),
            matched_words: alignment.words.into(),
            chunks: if is_whole { 0 } else { alignment.chunks.into() },
        }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            weight: [0, 1].map(|side| self.weight[side] + other.weight[side]),
            matched_weight: [0, 1].map(|side| self.matched_weight[side] + other.matched_weight[side]),
            matched_words: self.matched_words + other.matched_words,
            chunks: self.chunks + other.chunks,
        }
    }

    fn compute_score(&self) -> f64 {
        if self.matched_words == 0 {
            return 0.0;
        }
        let [precision, recall] = [0, 1].map(|side| self.matched_weight[side] as f64 / self.weight[side] as f64);
        let fragments = 2.0 * self.chunks as f64 / self.matched_words as f64;
        precision * recall / (ALPHA * precision + (1.0 - ALPHA) * recall) * (1.0 - GAMMA * fragments.powf(BETA))
    }
}

pub fn compute_score(items: &[Item], tables: &MeteorTables) -> Result<f64, DataError> {
    Ok(compute_best_counts(items, tables)?.into_iter().fold(Counts::default(), Counts::merge).compute_score())
}

#[cfg(test)]
pub fn compute_item_scores(items: &[Item], tables: &MeteorTables) -> Result<Vec<f64>, DataError> {
    Ok(compute_best_counts(items, tables)?.iter().map(Counts::compute_score).collect())
}

/// Returns each item's counts against its best reference. Ties go to the first.
fn compute_best_counts(items: &[Item], tables: &MeteorTables) -> Result<Vec<Counts>, DataError> {
    let normaliser = Normaliser::new(tables)?;
    let normalise = |item: &Item| item.iter_sentences().map(|sentence| normaliser.normalise(sentence)).collect();
    let items: Vec<Vec<String>> = items.par_iter().map(normalise).collect();
    if let Some(index) =
        items.iter().position(|item| item.iter().any(|sentence| sentence.split(' ').count() > MAX_WORDS))
    {
        return Err(make_length_error(index));
    }
    let lexicon = Lexicon::new(items.iter().flatten().map(String::as_str), tables)?;
    let best = |item: &Vec<String>| {
        let candidate = lexicon.analyse_sentence(&item[0]);
        let counts = item[1..].iter().map(|reference| {
            let pair = [&candidate, &lexicon.analyse_sentence(reference)];
            Counts::new(&align(&matches::find_matches(pair), pair[1].len()), pair)
        });
        counts
            .reduce(|best, next| if next.compute_score() > best.compute_score() { next } else { best })
            .unwrap_or_default()
    };
    Ok(items.par_iter().map(best).collect())
}
