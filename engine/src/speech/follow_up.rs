//! Parses the follow-ups to a disambiguation question ("which one do you mean?").

use super::names::JOINER;
use super::nouns::is_noun;
use super::words::*;
use super::{Reference, Verb, has_only_determiners};

/// The maximum word count of a follow-up, which is enough to repeat an offered option.
pub const MAX_FOLLOW_UP_WORD_COUNT: usize = 14;
const ORDINALS: [WordList; 3] =
    [WordList::new("first 1st former"), WordList::new("second 2nd latter"), WordList::new("third 3rd")];

impl Reference {
    /// Returns whether this reference may select an option. A selection can move the robot, so the phrase must be
    /// complete and plain.
    pub fn is_follow_up(&self, classes: &[String]) -> bool {
        let is_selector = |word: &String| word == "one" || COLOURS.contains(word);
        let is_first_word = |word: &String| {
            is_selector(word)
                || DETERMINERS.contains(word)
                || LOCATIVES.contains(word)
                || word.contains(JOINER)
                || get_ordinal_index(word).is_some()
        };
        let is_last_word =
            |word: &String| is_selector(word) || word == "the" || SIDES.contains(word) || is_noun(word, classes);
        let is_complete = self.words.first().is_none_or(is_first_word) && self.words.last().is_none_or(is_last_word);
        let has_plain_verb = self.request.verb == Verb::None
            || (self.is_elliptical && matches!(self.request.verb, Verb::Go | Verb::Find));
        self.request.topic.is_none()
            && (is_complete || self.get_option_index().is_some())
            && has_plain_verb
            && self.request.objection.is_none()
            && self.words.len() <= MAX_FOLLOW_UP_WORD_COUNT
            && self.is_discriminative(classes)
    }

    /// Returns whether the phrase can distinguish two objects. "That one" and "the other chair" cannot.
    fn is_discriminative(&self, classes: &[String]) -> bool {
        let is_comparison = |word: &str| word.ends_with("est") || (word.ends_with("er") && !word.ends_with("ther"));
        let is_side =
            |word: &str| (SIDES.contains(word) && word != "room") || WordList::new("top bottom").contains(word);
        let is_informative =
            |word: &&String| is_adjective(word) || is_comparison(word) || is_side(word) || is_noun(word, classes);
        let is_deictic = WordList::new("this that these those other another same").find(&self.words).is_some();
        let informative_count = self.words.iter().filter(is_informative).count();
        informative_count > usize::from(is_deictic && !self.is_elliptical)
            || self.bearing.is_some()
            || self.get_option_index().is_some()
    }

    /// Returns the zero-based index that an ordinal names: 1 for "the second one".
    pub fn get_option_index(&self) -> Option<usize> {
        parse_ordinal(&self.words)
    }

    /// Returns the phrase with `noun` inserted where it was omitted.
    pub fn complete_phrase(&self, noun: &str) -> Vec<String> {
        let restore_noun = |word: &String| if word == "one" { noun.to_string() } else { word.clone() };
        split_words(&match self.words.iter().map(restore_noun).collect::<Vec<_>>().join(" ") {
            _ if has_only_determiners(&self.words) => format!("the {noun}"),
            text if LOCATIVES.match_prefix(&self.words).is_some() => format!("the {noun} {text}"),
            text => text,
        })
    }
}

/// Returns the index that a phrase of the form `[the] ORDINAL [one]` names.
fn parse_ordinal(words: &[String]) -> Option<usize> {
    let words = &words[WordList::new("the").match_prefix(words).unwrap_or(0)..];
    let [word] = &words[..words.len() - WordList::new("one").match_suffix(words).unwrap_or(0)] else { return None };
    get_ordinal_index(word)
}

fn get_ordinal_index(word: &str) -> Option<usize> {
    ORDINALS.iter().position(|list| list.contains(word))
}

/// Returns whether "one" or an ordinal replaces the noun. `noun_index` is the index of the first noun.
pub(super) fn omits_noun(words: &[String], noun_index: Option<usize>, classes: &[String]) -> bool {
    let is_pronoun = |index: usize| {
        let is_head =
            index < noun_index.unwrap_or(usize::MAX).min(4) && DETERMINERS.find(&words[index.min(1)..index]).is_none();
        let is_numeral =
            |next: &String| next == "of" || is_noun(next, classes) || (index == 0 && !LOCATIVES.contains(next));
        is_head && !words.get(index + 1).is_some_and(is_numeral)
    };
    words.iter().position(|word| word == "one").is_some_and(is_pronoun) || parse_ordinal(words).is_some()
}
