//! Finds all matches between the words of two sentences: exact, by stem, by synonym and by paraphrase.

use std::ops::Range;

use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::{FxHashMap, FxHashSet};

use super::tables::{MeteorTables, iter_line_pairs};
use crate::data::store::DataError;
use crate::eval::metrics::grams::iter_ngrams;

const MAX_PHRASE_LENGTH: usize = 7;
/// Weights are integers, so that sums are exact: a matcher's in fifths, and a word's in quarters.
const EXACT: u32 = 5;
const STEM: u32 = 3;
const SYNONYM: u32 = 4;
const PARAPHRASE: u32 = 3;
const FUNCTION_WORD: u32 = 1;
const CONTENT_WORD: u32 = 3;
/// The suffix substitutions that may give a word's base form, in the order tried.
#[rustfmt::skip]
const SUFFIX_RULES: [(&str, &str); 18] = [
    ("s", ""), ("ses", "s"), ("xes", "x"), ("zes", "z"), ("ches", "ch"), ("shes", "sh"), ("men", "man"), ("ies", "y"),
    ("es", "e"), ("es", ""), ("ed", "e"), ("ed", ""), ("ing", "e"), ("ing", ""), ("er", ""), ("est", ""), ("er", "e"),
    ("est", "e"),
];

/// The table entries for the words and phrases of the sentences being scored.
pub struct Lexicon<'a> {
    words: FxHashMap<&'a str, Word>,
    paraphrases: FxHashMap<&'a str, Vec<&'a str>>,
}

struct Word {
    stem: String,
    synsets: Vec<u32>,
    weight: u32,
}

pub struct Sentence<'a> {
    text: &'a str,
    words: Vec<&'a Word>,
    /// The word ranges at which each n-gram occurs.
    positions: FxHashMap<&'a str, Vec<Range<usize>>>,
    /// The n-grams that are in the paraphrase table, each with its paraphrases.
    phrases: Vec<(Range<usize>, &'a [&'a str])>,
}

/// Each pair is `[candidate, reference]`.
pub struct Match {
    pub words: [Range<usize>; 2],
    pub weight: [u32; 2],
    pub is_exact: bool,
}

impl<'a> Lexicon<'a> {
    /// `sentences` are normalised.
    pub fn new(sentences: impl Iterator<Item = &'a str>, tables: &MeteorTables) -> Result<Self, DataError> {
        let phrases: FxHashSet<&str> =
            sentences.flat_map(|sentence| iter_ngrams(sentence, MAX_PHRASE_LENGTH)).map(|ngram| ngram.1).collect();
        let (words, paraphrases) =
            rayon::join(|| look_up_words(&phrases, tables), || tables.read_paraphrases(&phrases));
        Ok(Self { words: words?, paraphrases: paraphrases? })
    }

    /// `text` is one of the lexicon's sentences.
    pub fn analyse_sentence(&'a self, text: &'a str) -> Sentence<'a> {
        let words = text.split(' ').filter_map(|word| self.words.get(word)).collect();
        let mut sentence = Sentence { text, words, positions: FxHashMap::default(), phrases: Vec::new() };
        for (index, ngram) in iter_ngrams(text, MAX_PHRASE_LENGTH) {
            sentence.phrases.extend(self.paraphrases.get(ngram).map(|others| (index.clone(), others.as_slice())));
            sentence.positions.entry(ngram).or_default().push(index);
        }
        sentence
    }
}

fn look_up_words<'a>(
    phrases: &FxHashSet<&'a str>,
    tables: &MeteorTables,
) -> Result<FxHashMap<&'a str, Word>, DataError> {
    let [function_words, synsets, exceptions] =
        ["english.words", "english.synsets", "english.exceptions"].map(|file| tables.read_text(file));
    let (function_words, synsets, exceptions) = (function_words?, synsets?, exceptions?);
    let synsets: FxHashMap<&str, &str> = iter_line_pairs(&synsets).collect();
    let mut irregular = FxHashMap::<&str, Vec<&str>>::default();
    for (base, forms) in iter_line_pairs(&exceptions) {
        forms.split_whitespace().for_each(|form| irregular.entry(form).or_default().push(base));
    }
    let regular_base = |word: &str| {
        let bases =
            SUFFIX_RULES.iter().filter_map(|(ending, base)| Some(format!("{}{base}", word.strip_suffix(ending)?)));
        let mut bases = bases.filter(|_| word.chars().count() > 2 && !word.ends_with("ss"));
        bases.find_map(|base| synsets.get_key_value(base.as_str())).map(|(&base, _)| base)
    };
    let stemmer = Stemmer::create(Algorithm::English);
    let look_up = |&word: &&'a str| {
        let bases = irregular.get(word).cloned().unwrap_or_else(|| Vec::from_iter(regular_base(word)));
        let numbers = bases.into_iter().chain([word]).filter_map(|form| synsets.get(form));
        let synsets = numbers.flat_map(|numbers| numbers.split_whitespace().flat_map(str::parse)).collect();
        let weight = if function_words.lines().any(|listed| listed == word) { FUNCTION_WORD } else { CONTENT_WORD };
        (word, Word { stem: stemmer.stem(word).into(), synsets, weight })
    };
    Ok(phrases.iter().filter(|phrase| !phrase.contains(' ')).map(look_up).collect())
}

impl Sentence<'_> {
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Returns the weight of an exact match of all words of the sentence.
    pub fn compute_total_weight(&self) -> u32 {
        EXACT * self.sum_weights(0..self.len())
    }

    fn sum_weights(&self, words: Range<usize>) -> u32 {
        self.words[words].iter().map(|word| word.weight).sum()
    }

    /// Yields the range of each phrase of this sentence with each range where `other` paraphrases it.
    fn find_paraphrase_spans(&self, other: &Self) -> impl Iterator<Item = [Range<usize>; 2]> {
        self.phrases.iter().flat_map(|(candidate_part, paraphrases)| {
            let positions = paraphrases.iter().filter_map(|paraphrase| other.positions.get(paraphrase)).flatten();
            positions.map(|index| [candidate_part.clone(), index.clone()])
        })
    }
}

/// Returns the matches of a candidate and a reference, sorted by start in the reference and then in tie-breaking order.
pub fn find_matches(pair @ [candidate, reference]: [&Sentence; 2]) -> Vec<Match> {
    let mut matches = Vec::new();
    let mut add = |matcher: u32, words: [Range<usize>; 2]| {
        let weight = [0, 1].map(|side| matcher * pair[side].sum_weights(words[side].clone()));
        matches.push(Match { words, weight, is_exact: matcher == EXACT });
    };
    let mut match_words = |matcher: u32, fits: fn(&Word, &Word) -> bool| {
        for (start, &reference_part) in reference.words.iter().enumerate() {
            let fitting = |(_, candidate_part): &(usize, &&Word)| {
                std::ptr::eq(**candidate_part, reference_part) == (matcher == EXACT)
                    && fits(candidate_part, reference_part)
            };
            let positions = candidate.words.iter().enumerate().filter(fitting);
            positions.for_each(|(index, _)| add(matcher, [index..index + 1, start..start + 1]));
        }
    };
    match_words(EXACT, |_, _| true);
    if candidate.text != reference.text {
        match_words(STEM, |a, b| a.stem == b.stem);
        match_words(SYNONYM, |a, b| a.synsets.iter().any(|synset| b.synsets.contains(synset)));
        reference
            .find_paraphrase_spans(candidate)
            .for_each(|[reference_part, candidate_part]| add(PARAPHRASE, [candidate_part, reference_part]));
        candidate.find_paraphrase_spans(reference).for_each(|words| add(PARAPHRASE, words));
    }
    matches.sort_by_key(|word_match| word_match.words[1].start);
    matches
}
