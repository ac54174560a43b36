//! CIDEr-D, as a score and as the reward of self-critical training.

use rustc_hash::{FxHashMap, FxHashSet};

use super::grams::{MAX_ORDER, NGrams, collapse_whitespace, iter_ngrams};
use crate::data::store::DescribedObject;

/// Twice the variance of the Gaussian length penalty.
const LENGTH_PENALTY_SCALE: f64 = 72.0;

/// The document frequencies of n-grams, for TF-IDF weights.
pub struct Cider {
    /// The number of documents that contain each n-gram.
    frequency: FxHashMap<Box<str>, u32>,
    documents: usize,
}

impl Cider {
    /// A document is the references of one item.
    pub fn new<'a>(documents: impl Iterator<Item = &'a [String]>) -> Self {
        let mut cider = Self { frequency: FxHashMap::default(), documents: 0 };
        for references in documents {
            let references: Vec<String> = references.iter().map(|reference| collapse_whitespace(reference)).collect();
            let distinct: FxHashSet<&str> = references
                .iter()
                .flat_map(|reference| iter_ngrams(reference, MAX_ORDER))
                .map(|ngram| ngram.1)
                .collect();
            distinct.into_iter().for_each(|ngram| *cider.frequency.entry(ngram.into()).or_default() += 1);
            cider.documents += 1;
        }
        cider
    }

    fn compute_idf(&self, ngram: &str) -> f64 {
        (self.documents as f64 / f64::from(self.frequency.get(ngram).copied().unwrap_or(1))).ln()
    }

    pub fn compute_score(&self, candidate: &NGrams, references: &[NGrams]) -> f64 {
        let bigrams = |grams: &NGrams| grams.words.saturating_sub(1) as f64;
        let mut sum = 0.0;
        for order in 0..MAX_ORDER {
            let candidate_part = candidate.counts[order]
                .iter()
                .map(|(ngram, &count)| (f64::from(count) * self.compute_idf(ngram)).powi(2));
            let own_square: f64 = candidate_part.sum();
            for reference in references {
                let (mut shared, mut square) = (0.0, 0.0);
                for (ngram, &count) in &reference.counts[order] {
                    let weight = f64::from(count) * self.compute_idf(ngram).powi(2);
                    shared += weight * f64::from(count.min(candidate.count(order, ngram)));
                    square += weight * f64::from(count);
                }
                if shared > 0.0 {
                    let penalty = (-(bigrams(candidate) - bigrams(reference)).powi(2) / LENGTH_PENALTY_SCALE).exp();
                    sum += penalty * shared / (own_square * square).sqrt();
                }
            }
        }
        10.0 * sum / (MAX_ORDER * references.len()) as f64
    }
}

/// CIDEr-D against an object's untruncated descriptions, with document frequencies from all given objects.
pub struct CiderReward {
    cider: Cider,
    references: Vec<Vec<String>>,
}

/// The end token counts as a word, so that truncating a caption does not increase its reward.
fn append_end_token(sentence: &str) -> String {
    collapse_whitespace(&format!("{sentence} eos"))
}

impl CiderReward {
    pub fn new(objects: &[DescribedObject]) -> Self {
        let references: Vec<Vec<String>> = objects
            .iter()
            .map(|object| object.references.iter().map(|reference| append_end_token(reference)).collect())
            .collect();
        Self { cider: Cider::new(references.iter().map(Vec::as_slice)), references }
    }

    /// `described` is an index into the objects. `caption` has no special tokens.
    pub fn compute_reward(&self, described: usize, caption: &str) -> f64 {
        let references: Vec<NGrams> =
            self.references[described].iter().map(|reference| NGrams::from_sentence(reference)).collect();
        self.cider.compute_score(&NGrams::from_sentence(&append_end_token(caption)), &references)
    }
}
