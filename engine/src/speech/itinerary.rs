//! Motion commands with several destinations, and anaphoric references to a destination.

use std::collections::VecDeque;

use super::address::trim_address;
use super::nouns::is_noun;
use super::route::match_motion_verb;
use super::transcript::Transcript;
use super::words::WordList;
use super::{Content, Utterance, Verb};
use crate::limits::MAX_DESTINATIONS;

/// Words that unconditionally start the next step.
const SEQUENCE_MARKERS: WordList = WordList::new(
    "then and_then after_that and_after_that and_afterwards and_finally and_from_there then_finally and_then_finally \
     afterwards",
);
const RETURN_VERBS: WordList = WordList::new("go_back come_back come_right_back drive_back head_back return");
const RETURN_COMPLEMENTS: WordList = WordList::new(
    "again here to_where_you_were to_where_you_started to_where_you_came_from where_you_were where_you_came_from \
     to_where_you_were_before to_where_you_started_from to_start to_the_start to_the_starting_point \
     to_your_starting_point to_your_starting_position",
);
const GO_PREFIXES: WordList =
    WordList::new("go_to go_over_to drive_to move_to navigate_to head_to walk_to approach take_me_to");
const GO_THERE: WordList = WordList::new("go_there go_here go_over_there drive_there move_there take_me_there");
const FIND_PREFIXES: WordList = WordList::new("describe what_is whats where_is wheres find show_me");
const DEMONSTRATIVES: WordList = WordList::new("this that");
const GENERIC_NOUNS: WordList = WordList::new("one object thing");

/// One destination of a motion command, or any other command.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// The map's labels and names may change before the step is answered, so it is parsed again then.
    pub text: String,
    pub utterance: Utterance,
    pub anaphor: Option<Anaphor>,
}

/// A phrase whose referent depends on the dialogue history.
#[derive(Clone, Debug, PartialEq)]
pub enum Anaphor {
    /// A return to the starting pose: "go back".
    Return,
    /// "Go to this", "what is that?", "go to this chair": the clicked object, if there is one and `noun` is its label.
    Demonstrative { verb: Verb, noun: Option<String> },
}

impl Step {
    /// Returns the first step of `text`, and the later ones. `parse` is the parser for a single step.
    ///
    /// With `allows_sequence`, `text` is split only if each part is an unconditional motion command, so a condition or
    /// a correction in any part applies to the whole command.
    pub fn parse_all(
        text: &str,
        wake_words: &[String],
        allows_sequence: bool,
        parse: impl Fn(&str) -> Utterance,
    ) -> (Self, VecDeque<Self>) {
        let utterance = parse(text);
        if matches!(utterance.content, Content::Stop | Content::TooLong) {
            return (Self { text: String::new(), utterance, anaphor: None }, VecDeque::new());
        }
        let transcript = Transcript::new(text);
        let core = transcript.slice(trim_address(&transcript.words, wake_words).range);
        let is_addressed = utterance.is_addressed;
        let whole = Self { text: text.into(), utterance, anaphor: Anaphor::parse(&core.words) };
        if !allows_sequence {
            return (whole, VecDeque::new());
        }
        let parse_part = |text: &String| Self {
            text: text.clone(),
            utterance: Utterance { is_addressed, ..parse(text) },
            anaphor: Anaphor::parse(&Transcript::new(text).words),
        };
        let parts = split_parts(&core);
        let is_sequence = (2..=MAX_DESTINATIONS).contains(&parts.len());
        let mut steps: VecDeque<Self> = parts.iter().filter(|_| is_sequence).map(parse_part).collect();
        let is_valid = |(index, step): (usize, &Self)| match step.anaphor {
            Some(Anaphor::Return) => true,
            Some(Anaphor::Demonstrative { verb, .. }) if index == 0 => verb == Verb::Go,
            _ => step.is_plain_motion_command(index + 1 == steps.len()),
        };
        // A route skips the steps before its destination, but must not skip a return.
        let starts_with_return = steps.front().is_some_and(|step| step.anaphor == Some(Anaphor::Return));
        if (whole.is_plain_motion_command(false) && !starts_with_return) || !steps.iter().enumerate().all(is_valid) {
            steps.clear();
        }
        (steps.pop_front().unwrap_or(whole), steps)
    }

    fn is_plain_motion_command(&self, allows_later_steps: bool) -> bool {
        let Content::Reference(reference) = &self.utterance.content else { return false };
        let request = reference.request;
        request.verb == Verb::Go
            && request.objection.is_none()
            && !request.has_other_destinations
            && !reference.is_elliptical
            && (allows_later_steps || !request.has_later_steps)
    }
}

impl Anaphor {
    fn parse(words: &[String]) -> Option<Self> {
        if let Some(length) = RETURN_VERBS.match_prefix(words)
            && (length == words.len() || RETURN_COMPLEMENTS.covers(&words[length..]))
        {
            return Some(Self::Return);
        }
        if GO_THERE.covers(words) {
            return Some(Self::Demonstrative { verb: Verb::Go, noun: None });
        }
        let (verb, start) = match GO_PREFIXES.match_prefix(words) {
            Some(length) => (Verb::Go, length),
            None => (Verb::Find, FIND_PREFIXES.match_prefix(words).unwrap_or(0)),
        };
        let noun = &words[start + DEMONSTRATIVES.match_prefix(&words[start..])?..];
        let is_generic = noun.is_empty() || GENERIC_NOUNS.covers(noun);
        Some(Self::Demonstrative { verb, noun: (!is_generic).then(|| noun.join(" ")) })
    }
}

/// Splits `transcript` at "then", and at an "and" before a verb of motion. An omitted verb is restored in later parts.
fn split_parts(transcript: &Transcript) -> Vec<String> {
    let words = transcript.words.as_slice();
    let match_separator = |index: usize| {
        let rest = &words[index + 1..];
        let starts_step = match_motion_verb(rest).is_some() || rest == ["back"];
        SEQUENCE_MARKERS.match_prefix(&words[index..]).or((words[index] == "and" && starts_step).then_some(1))
    };
    let (mut parts, mut start) = (Vec::new(), 0);
    while start < words.len() {
        let separator = (start + 1..words.len()).find_map(|index| Some((index, match_separator(index)?)));
        let (end, separator_length) = separator.unwrap_or((words.len(), 0));
        let verb = match words[start].as_str() {
            "to" | "back" | "over" | "on" if start > 0 => "go ",
            "the" | "a" | "an" | "my" | "our" if start > 0 => "go to ",
            owner if start > 0 && owner.ends_with("'s") => "go to ",
            noun if start > 0 && end == start + 1 && is_noun(noun, &[]) => "go to the ",
            _ => "",
        };
        // "Then go to the fridge first" contradicts the order of the parts.
        if start > 0 && words[end - 1] == "first" {
            return Vec::new();
        }
        parts.push(format!("{verb}{}", transcript.slice(start..end)));
        start = end + separator_length;
    }
    parts
}
