//! Normalisation of a sentence to 3DGCTR's input format, and semantic role labelling of its words.
//!
//! The roles are not network inputs. They weight the tokens in the losses and in the referring score.

mod lexicon;
mod normalise;
mod phrases;
mod positions;
mod roles;
mod tags;
#[cfg(test)]
mod tests;

use std::ops::Range;

use super::{TextError, Tokens};
use roles::Role;

/// Length of a word map: one slot per token position, and a final slot for "no object".
pub const WORD_SLOTS: usize = 256;

const PREFIX: [&str; 5] = ["This", "is", "an", "object", "."];
const SUFFIX: &str = ". not mentioned";

/// A sentence in the format that 3DGCTR was trained on.
#[derive(Clone, Debug, PartialEq)]
pub struct PaperSentence {
    pub text: String,
    roles: Vec<(Range<usize>, Role)>,
}

/// For each role, the weight of each token position. The tokens of one word sum to 1.
#[derive(Clone, Debug, PartialEq)]
pub struct WordMaps {
    /// The target object's name.
    pub main: Vec<f32>,
    /// The target's attributes.
    pub attribute: Vec<f32>,
    /// Coreferences to the target.
    pub pronoun: Vec<f32>,
    /// The target's spatial relations to other objects.
    pub relation: Vec<f32>,
    /// The names of those other objects.
    pub other: Vec<f32>,
}

/// Normalises `raw` to the style of ScanRefer, and assigns a role to each word.
pub fn parse_paper_sentence(raw: &str) -> PaperSentence {
    let mut words = normalise::split_words(raw);
    let mut roles = roles::assign_roles(&words);
    if !roles.contains(&Some(Role::Main)) {
        words.splice(..0, PREFIX.map(String::from));
        roles = roles::assign_roles(&words);
    }
    let mut sentence = PaperSentence { text: String::new(), roles: Vec::new() };
    for (word, role) in words.iter().zip(roles) {
        let (start, word) = (sentence.text.len(), normalise::expand_contraction(word));
        sentence.roles.extend(role.map(|role| (start..start + word.len(), role)));
        sentence.text.extend([word, " "]);
    }
    sentence.text.push_str(SUFFIX);
    sentence
}

impl PaperSentence {
    /// `tokens` must be the tokenisation of `self.text`. Each word adds a weight of 1, divided evenly among its tokens.
    pub fn compute_word_maps(&self, tokens: &Tokens) -> Result<WordMaps, TextError> {
        if tokens.spans.len() >= WORD_SLOTS {
            return Err(TextError::TooLong { tokens: tokens.spans.len(), limit: WORD_SLOTS - 1 });
        }
        let mut maps = [(); 5].map(|()| vec![0.0; WORD_SLOTS]);
        for (word, role) in &self.roles {
            let spans = tokens.spans.iter().enumerate();
            let slots: Vec<_> = spans.filter(|(_, span)| span.start < word.end && word.start < span.end).collect();
            for &(slot, _) in &slots {
                maps[*role as usize][slot] += 1.0 / slots.len() as f32;
            }
        }
        Ok(maps.into())
    }
}

impl From<[Vec<f32>; 5]> for WordMaps {
    fn from([main, attribute, pronoun, relation, other]: [Vec<f32>; 5]) -> Self {
        Self { main, attribute, pronoun, relation, other }
    }
}

impl WordMaps {
    /// Returns the weight of each token position in a query's referring score.
    pub fn compute_referring_weights(&self) -> Vec<f32> {
        let weight = |slot: usize| {
            f32::from(self.main[slot] > 0.0) + self.attribute[slot] + self.pronoun[slot] + self.relation[slot]
                - self.other[slot]
        };
        (0..self.main.len()).map(weight).collect()
    }
}
