//! Cached embeddings of words and labels, and the similarity of a word to a label.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, PoisonError, RwLock};

use super::thesaurus::{NameRelation, Thesaurus};
use super::words::{
    Embedding, MAX_NAME_WORDS, ParsedText, Word, compute_dot_product, iter_suffix_keys, split_words, to_singular,
};
use crate::text::{TextEncoder, TextError};
use crate::{Error, Result};

const MAX_TEXT_WORDS: usize = 256;
/// The maximum number of tokens in the embedding of a word or a label.
const MAX_PHRASE_TOKENS: usize = 24;
/// The entry count at which a cache is cleared, equivalent to 50 MB of embeddings.
const MAX_CACHE_LENGTH: usize = 32_768;
const EMBEDDING_BATCH_SIZE: usize = 64;

pub(super) const MATCH_FEATURE_COUNT: usize = 12;

/// The similarity between a label and the name that ends at a given word.
#[derive(Clone, Copy, Default)]
pub(super) struct LabelMatch {
    pub features: [f32; MATCH_FEATURE_COUNT],
    /// The relevance in [0, 1], as defined by [`Grounder::score_labels`](groundcap_scene::Grounder::score_labels).
    pub relevance: f32,
}

pub(super) struct Label {
    pub key: String,
    singulars: Vec<String>,
    /// The thesaurus entry of the label's longest known suffix.
    entry: Option<usize>,
    /// Whether that suffix is the whole label.
    is_known: bool,
    embedding: Embedding,
    last_word_embedding: Embedding,
}

type Cache<T> = RwLock<HashMap<String, T>>;

pub struct Lexicon {
    thesaurus: Thesaurus,
    embeddings: Cache<Embedding>,
    labels: Cache<Arc<Label>>,
}

/// Returns the value of each of `keys`. `compute` is called once, with the distinct keys that are missing from `cache`.
fn get_or_compute_values<T: Clone>(
    cache: &Cache<T>,
    keys: &[&str],
    compute: impl FnOnce(&[&str]) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let cached: Vec<Option<T>> = {
        let cache = cache.read().unwrap_or_else(PoisonError::into_inner);
        keys.iter().map(|&key| cache.get(key).cloned()).collect()
    };
    let missing = keys.iter().zip(&cached).filter(|(_, value)| value.is_none()).map(|(&key, _)| key);
    let missing = Vec::from_iter(missing.collect::<BTreeSet<_>>());
    let mut computed = Vec::new();
    if !missing.is_empty() {
        computed = compute(&missing)?;
        let mut cache = cache.write().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= MAX_CACHE_LENGTH {
            cache.clear();
        }
        cache.extend(missing.iter().map(|&key| key.to_owned()).zip(computed.iter().cloned()));
    }
    let get_computed = |key: &str| computed[missing.partition_point(|&other| other < key)].clone();
    Ok(keys.iter().zip(cached).map(|(key, value)| value.unwrap_or_else(|| get_computed(key))).collect())
}

/// Returns the normalised mean of the token features of each of `phrases`.
fn embed_phrases(encoder: &TextEncoder, phrases: &[&str]) -> Result<Vec<Embedding>> {
    let tokenize = |phrase: &&str| {
        let mut ids = encoder.tokenize(&phrase.chars().take(4 * MAX_PHRASE_TOKENS).collect::<String>())?.ids;
        ids.truncate(MAX_PHRASE_TOKENS);
        Ok(ids)
    };
    let mut embeddings = Vec::new();
    for batch in phrases.iter().map(tokenize).collect::<Result<Vec<_>>>()?.chunks(EMBEDDING_BATCH_SIZE) {
        let features = encoder.encode(&batch.iter().map(Vec::as_slice).collect::<Vec<_>>())?.to_vec3::<f32>()?;
        for (ids, tokens) in batch.iter().zip(features) {
            let sum_channel = |channel: usize| tokens[..ids.len()].iter().map(|token| token[channel]).sum();
            let sum: Vec<f32> = (0..encoder.width()).map(sum_channel).collect();
            let norm = compute_dot_product(&sum, &sum).sqrt().max(1e-12);
            embeddings.push(sum.iter().map(|value| value / norm).collect());
        }
    }
    Ok(embeddings)
}

impl Lexicon {
    pub fn new(thesaurus: &[String]) -> Result<Self> {
        let thesaurus =
            Thesaurus::parse(thesaurus).map_err(|cause| Error::malformed(crate::gctr::config::FILE, cause))?;
        Ok(Self { thesaurus, embeddings: Cache::default(), labels: Cache::default() })
    }

    fn get_embeddings(&self, encoder: &TextEncoder, phrases: &[&str]) -> Result<Vec<Embedding>> {
        get_or_compute_values(&self.embeddings, phrases, |missing| embed_phrases(encoder, missing))
    }

    pub(super) fn clear_word_cache(&self) {
        self.embeddings.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Embeds `labels` and the words of `texts` in batches, which is faster than embedding each on first use.
    pub fn prefetch(&self, encoder: &TextEncoder, texts: &[&str], labels: &[&str]) -> Result<()> {
        let words: Vec<String> = texts.iter().flat_map(|text| split_words(text)).collect();
        self.get_embeddings(encoder, &words.iter().map(String::as_str).collect::<Vec<_>>())?;
        self.get_labels(encoder, labels).map(drop)
    }

    pub(super) fn get_labels(&self, encoder: &TextEncoder, labels: &[&str]) -> Result<Vec<Arc<Label>>> {
        get_or_compute_values(&self.labels, labels, |missing| {
            let label_words: Vec<Vec<String>> = missing.iter().map(|label| split_words(label)).collect();
            let get_phrases = |words: &Vec<String>| [words.join(" "), words.last().cloned().unwrap_or_default()];
            let phrases: Vec<String> = label_words.iter().flat_map(get_phrases).collect();
            let embeddings = self.get_embeddings(encoder, &phrases.iter().map(String::as_str).collect::<Vec<_>>())?;
            let build_label = |(words, embeddings): (&Vec<String>, &[Embedding; 2])| {
                let singulars: Vec<String> = words.iter().map(|word| to_singular(word)).collect();
                let find_entry =
                    |(length, key): (usize, String)| Some((length, *self.thesaurus.find_entries(&key).first()?));
                let (length, entry) = iter_suffix_keys(&singulars).find_map(find_entry).unzip();
                let [embedding, last_word_embedding] = embeddings.clone();
                let key = singulars[singulars.len().saturating_sub(MAX_NAME_WORDS)..].concat();
                Arc::new(Label {
                    key,
                    is_known: length == Some(words.len()),
                    singulars,
                    entry,
                    embedding,
                    last_word_embedding,
                })
            };
            Ok(label_words.iter().zip(embeddings.as_chunks().0).map(build_label).collect())
        })
    }

    /// Parses `text`, and also matches its words against `labels`. Training randomly sets `uses_thesaurus` to false to
    /// simulate out-of-vocabulary names.
    pub(super) fn parse_text(
        &self,
        encoder: &TextEncoder,
        text: &str,
        labels: &[Arc<Label>],
        uses_thesaurus: bool,
    ) -> Result<ParsedText> {
        let spellings = split_words(text);
        if spellings.len() > MAX_TEXT_WORDS {
            return Err(TextError::TooLong { tokens: spellings.len(), limit: MAX_TEXT_WORDS }.into());
        }
        let singulars: Vec<String> = spellings.iter().map(|word| to_singular(word)).collect();
        let embeddings = self.get_embeddings(encoder, &spellings.iter().map(String::as_str).collect::<Vec<_>>())?;
        let mut words: Vec<Word> = Vec::new();
        for (index, embedding) in embeddings.into_iter().enumerate() {
            let (mut suffix_keys, mut entries, mut name_length) = (Vec::new(), Vec::new(), 0);
            for (length, key) in iter_suffix_keys(&singulars[..=index]) {
                let found = if uses_thesaurus { self.thesaurus.find_entries(&key) } else { &[] };
                if !found.is_empty() || labels.iter().any(|label| label.key == key) {
                    name_length = name_length.max(length);
                }
                entries.extend(found);
                suffix_keys.push(key);
            }
            words[index + 1 - name_length.max(1)..].iter_mut().for_each(|word| word.is_modifier = true);
            let is_plural = spellings[index].len() != singulars[index].len();
            words.push(Word { embedding, is_plural, suffix_keys, entries, name_length, is_modifier: false });
        }
        Ok(ParsedText { words, singulars })
    }

    /// Compares the name that ends at `word_index` of `text` with each of `labels`.
    pub(super) fn match_labels(&self, text: &ParsedText, word_index: usize, labels: &[Arc<Label>]) -> Vec<LabelMatch> {
        let (word, singular) = (&text.words[word_index], &text.singulars[word_index]);
        let previous = word_index.checked_sub(1).map(|index| (&text.words[index].embedding, &text.singulars[index]));
        let bigram_norm =
            previous.map_or(1.0, |(embedding, _)| (2.0 + 2.0 * compute_dot_product(embedding, &word.embedding)).sqrt());
        let match_label = |label: &Arc<Label>| {
            let mut relations =
                word.entries.iter().map(|&entry| self.thesaurus.classify_name_relation(entry, label.entry));
            let NameRelation { coverage, is_loose, is_doubtful } = relations.next().unwrap_or_default();
            let other_coverage = relations.map(|relation| relation.coverage).fold(0.0, f32::max);
            let is_exact = word.suffix_keys.contains(&label.key);
            let is_whole_name = is_exact && word.name_length <= label.singulars.len().max(1) && word.name_length > 0;
            let are_known = label.is_known && !word.entries.is_empty();
            let has_same_last_word = label.singulars.last() == Some(singular);
            let word_cosine = compute_dot_product(&word.embedding, &label.embedding);
            let previous_cosine =
                previous.map_or(0.0, |(embedding, _)| compute_dot_product(embedding, &label.embedding));
            let cosine = word_cosine.max((word_cosine + previous_cosine) / bigram_norm.max(1.0));
            let rescale = |cosine: f32| ((cosine - 0.35) / 0.55).clamp(0.0, 1.0);
            let features = [
                f32::from(is_exact),
                coverage,
                f32::from(coverage > 0.0),
                f32::from(is_loose),
                f32::from(is_doubtful),
                other_coverage,
                f32::from(are_known),
                f32::from(has_same_last_word),
                f32::from(!has_same_last_word && label.singulars.contains(singular)),
                f32::from(previous.is_some_and(|(_, singular)| label.singulars.contains(singular))),
                rescale(cosine),
                rescale(compute_dot_product(&word.embedding, &label.last_word_embedding)),
            ];
            let tiers = [
                (is_whole_name, 1.0),
                (coverage == 1.0, 0.95),
                (coverage > 0.0, 0.8),
                (is_exact || has_same_last_word || other_coverage > 0.0, 0.7),
                (is_loose, 0.6),
                (is_doubtful, 0.5),
            ];
            let lexical = tiers.iter().find(|(holds, _)| *holds).map_or(0.0, |&(_, relevance)| relevance);
            LabelMatch { features, relevance: f32::max(lexical, rescale(cosine) * if are_known { 0.28 } else { 0.75 }) }
        };
        labels.iter().map(match_label).collect()
    }

    /// Returns the highest relevance of each of `labels` to any name in `text`.
    pub(super) fn score_labels(&self, encoder: &TextEncoder, text: &str, labels: &[&str]) -> Result<Vec<f32>> {
        let labels = self.get_labels(encoder, labels)?;
        let text = self.parse_text(encoder, text, &labels, true)?;
        let mut relevances = vec![0f32; labels.len()];
        for (index, word) in text.words.iter().enumerate() {
            let weight = if word.is_modifier { 0.5 } else { 1.0 };
            for (relevance, found) in relevances.iter_mut().zip(self.match_labels(&text, index, &labels)) {
                *relevance = relevance.max(weight * found.relevance);
            }
        }
        Ok(relevances)
    }
}
