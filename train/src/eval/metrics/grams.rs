//! The 1-grams to 4-grams of a sentence.

use rustc_hash::FxHashMap;

pub const MAX_ORDER: usize = 4;

pub struct NGrams<'a> {
    pub words: usize,
    /// For each order, the count of each n-gram.
    pub counts: [FxHashMap<&'a str, u32>; MAX_ORDER],
}

pub fn collapse_whitespace(sentence: &str) -> String {
    sentence.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Yields every n-gram of up to `max_length` words of a single-spaced sentence, sorted by start and then by length.
pub fn iter_ngrams(sentence: &str, max_length: usize) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    let ends = sentence.match_indices(' ').map(|(end, _)| end).chain([sentence.len()]);
    let ends: Vec<usize> = ends.filter(|_| !sentence.is_empty()).collect();
    let count = ends.len();
    let spans = (0..count).flat_map(move |first| (first..count.min(first + max_length)).map(move |last| (first, last)));
    spans.map(move |(first, last)| {
        let start = first.checked_sub(1).map_or(0, |before| ends[before] + 1);
        (first..last + 1, &sentence[start..ends[last]])
    })
}

impl<'a> NGrams<'a> {
    /// `sentence` is single-spaced.
    pub fn from_sentence(sentence: &'a str) -> Self {
        let mut grams = Self { words: 0, counts: Default::default() };
        for (words, ngram) in iter_ngrams(sentence, MAX_ORDER) {
            *grams.counts[words.len() - 1].entry(ngram).or_default() += 1;
            grams.words = words.end;
        }
        grams
    }

    pub fn count(&self, order: usize, ngram: &str) -> u32 {
        self.counts[order].get(ngram).copied().unwrap_or(0)
    }
}
