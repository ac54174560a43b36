//! Corpus-level BLEU, from n-gram counts summed over all items.

use std::array::from_fn;

use super::grams::{MAX_ORDER, NGrams};

#[derive(Default)]
pub struct Counts {
    hits: [usize; MAX_ORDER],
    ngrams: [usize; MAX_ORDER],
    words: usize,
    reference_words: usize,
}

impl Counts {
    pub fn new(candidate: &NGrams, references: &[NGrams]) -> Self {
        let hits = |order: usize| {
            let max_count = |ngram| references.iter().map(|reference| reference.count(order, ngram)).max().unwrap_or(0);
            candidate.counts[order].iter().map(|(ngram, &count)| count.min(max_count(ngram)) as usize).sum()
        };
        let lengths = references.iter().map(|reference| reference.words);
        Self {
            hits: from_fn(hits),
            ngrams: from_fn(|order| candidate.words.saturating_sub(order)),
            words: candidate.words,
            reference_words: lengths.min_by_key(|&words| (words.abs_diff(candidate.words), words)).unwrap_or(0),
        }
    }

    pub fn merge(self, other: &Self) -> Self {
        Self {
            hits: from_fn(|order| self.hits[order] + other.hits[order]),
            ngrams: from_fn(|order| self.ngrams[order] + other.ngrams[order]),
            words: self.words + other.words,
            reference_words: self.reference_words + other.reference_words,
        }
    }

    pub fn compute_scores(&self) -> [f64; MAX_ORDER] {
        let ratio = |part: usize, whole: usize| (part as f64 + 1e-15) / (whole as f64 + 1e-9);
        let brevity = (1.0 - 1.0 / ratio(self.words, self.reference_words)).exp().min(1.0);
        from_fn(|highest| {
            let product: f64 = (0..=highest).map(|order| ratio(self.hits[order], self.ngrams[order])).product();
            product.powf(1.0 / (highest + 1) as f64) * brevity
        })
    }
}
