//! Word lists, split into training and held-out entries.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::Split;
use crate::rng::SharedRng;

const PLAIN_CHOICES: usize = 4;

/// Alternative wordings of one meaning.
#[derive(Default)]
pub struct Choices {
    pub trained: Vec<&'static str>,
    pub held_out: Vec<&'static str>,
}

impl Choices {
    /// Parses alternatives separated by `|`. A `*` marks a held-out alternative.
    pub fn parse(list: &'static str) -> Self {
        let words = || list.split('|').map(str::trim);
        Self {
            trained: words().filter(|word| !word.starts_with('*')).collect(),
            held_out: words().filter_map(|word| word.strip_prefix('*')).collect(),
        }
    }

    /// Samples an alternative. `Split::HeldOut` selects a held-out alternative, if any, with probability `novelty`. If
    /// `plain` is true, other alternatives come from the first `PLAIN_CHOICES`.
    pub fn sample(&self, rng: &SharedRng, split: Split, novelty: f32, plain: bool) -> &'static str {
        let novel = rng.choose_optional(&self.held_out).filter(|_| split == Split::HeldOut && rng.bernoulli(novelty));
        let usual = &self.trained[..if plain { self.trained.len().min(PLAIN_CHOICES) } else { self.trained.len() }];
        novel.unwrap_or_else(|| rng.choose_between(if plain { 0.3 } else { 0.05 }, usual[0], rng.choose(usual)))
    }
}

/// Returns the lines of a word list that are not comments.
pub fn iter_entries(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.lines().filter(|line| !line.starts_with('#'))
}

pub static WORDING: LazyLock<FxHashMap<&str, Choices>> = LazyLock::new(|| {
    let pairs = iter_entries(include_str!("../../data/wording.txt")).filter_map(|line| line.split_once(" = "));
    pairs.map(|(key, list)| (key, Choices::parse(list))).collect()
});

/// Names of items outside the classes, by topic.
pub static UNKNOWN: LazyLock<Vec<Choices>> =
    LazyLock::new(|| iter_entries(include_str!("../../data/unknown.txt")).map(Choices::parse).collect());
