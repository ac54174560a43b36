//! Assigns a semantic role to each word, in one left-to-right pass.

use super::lexicon::{Tag, is_in_list};
use super::phrases::{Phrase, find_object_phrases};
use super::positions::{Position, classify_positions};
use super::tags::tag_words;

/// The variants are in the order of the fields of `WordMaps`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Main,
    Attribute,
    Pronoun,
    Relation,
    Other,
}

/// Nouns that are the target only if there is no other candidate.
const SURFACES: &str = "wall walls floor ground ceiling";
/// Generic nouns whose predicate becomes the target: "the object is a chair".
const GENERIC_NOUNS: &str = "object item thing target";

pub(super) fn assign_roles(words: &[String]) -> Vec<Option<Role>> {
    let tags = tag_words(words);
    let phrases = find_object_phrases(words, &tags);
    let positions = classify_positions(words, &tags);
    let noun = |phrase: &Phrase| words[phrase.name.end - 1].as_str();
    let is_weak = |phrase: &Phrase| {
        let is_defined = matches!(tags[phrase.name.end..], [Tag::Copula, Tag::Determiner, ..]);
        is_in_list(noun(phrase), SURFACES)
            || (is_in_list(noun(phrase), GENERIC_NOUNS) && is_defined)
            || positions[phrase.start] == Position::Viewed
    };
    let free = phrases.iter().filter(|phrase| positions[phrase.start] != Position::Linked);
    let Some(main) = free.min_by_key(|phrase| is_weak(phrase)) else {
        return vec![None; words.len()];
    };

    let mut assigner =
        RoleAssigner { tags: &tags, roles: vec![None; words.len()], pending: Vec::new(), about_main: true };
    let (mut phrases, mut index) = (phrases.iter().peekable(), 0);
    // Whether the most recent noun phrase was the target, and so is the antecedent of "which".
    let mut after_main = false;
    while index < words.len() {
        if let Some(phrase) = phrases.next_if(|phrase| phrase.start == index) {
            let is_free = positions[index] != Position::Linked;
            let is_definite = index > 0 && is_in_list(&words[index - 1], "the this these that");
            let is_repeated = is_definite && noun(phrase).trim_end_matches('s') == noun(main).trim_end_matches('s');
            let is_predicate = after_main && matches!(tags[..index], [.., Tag::Copula, Tag::Determiner]);
            let role = match index {
                _ if index == main.start => Role::Main,
                _ if index > main.start && is_free && (is_repeated || is_predicate) => Role::Pronoun,
                _ if index < main.start && is_free && is_in_list(noun(phrase), GENERIC_NOUNS) => Role::Pronoun,
                _ => Role::Other,
            };
            assigner.add_phrase(phrase, role, is_free && (role == Role::Main || positions[index] != Position::Viewed));
            (index, after_main) = (phrase.name.end, role != Role::Other);
            continue;
        }
        match tags[index] {
            Tag::Pronoun if index > main.start && !is_in_list(&words[index], "one ones") => {
                assigner.add_pronoun(index, positions[index] != Position::Linked);
                after_main = true;
            }
            Tag::Relative if after_main => assigner.add_pronoun(index, true),
            Tag::Relative => assigner.end_clause(false),
            Tag::Stop => assigner.end_clause(true),
            Tag::There => after_main = false,
            _ if matches!(positions[index], Position::Free | Position::Linked) => assigner.pending.push(index),
            _ => {}
        }
        index += 1;
    }
    assigner.roles
}

struct RoleAssigner<'a> {
    tags: &'a [Tag],
    roles: Vec<Option<Role>>,
    /// Indices of the words since the last object, whose role depends on whether another object follows.
    pending: Vec<usize>,
    /// Whether the current clause describes the target.
    about_main: bool,
}

impl RoleAssigner<'_> {
    fn add_phrase(&mut self, phrase: &Phrase, role: Role, is_free: bool) {
        self.flush_pending_words(if is_free { Role::Attribute } else { Role::Relation });
        self.roles[phrase.name.clone()].fill(Some(role));
        if is_free {
            self.about_main = role != Role::Other;
        }
        if role != Role::Other {
            self.pending.extend(phrase.start..phrase.name.start);
            self.flush_pending_words(Role::Attribute);
        }
    }

    fn add_pronoun(&mut self, index: usize, is_subject: bool) {
        self.about_main |= !is_subject;
        self.flush_pending_words(if is_subject { Role::Attribute } else { Role::Relation });
        self.roles[index] = Some(Role::Pronoun);
        self.about_main = true;
    }

    fn end_clause(&mut self, next_is_about_main: bool) {
        self.flush_pending_words(Role::Attribute);
        self.about_main = next_is_about_main;
    }

    /// Assigns `Attribute` to the pending adjectives and nouns, and `role` to the pending spatial words.
    fn flush_pending_words(&mut self, role: Role) {
        for index in self.pending.drain(..).filter(|_| self.about_main) {
            self.roles[index] = match self.tags[index] {
                Tag::Adjective | Tag::Noun => Some(Role::Attribute),
                Tag::Link | Tag::Spatial | Tag::Region => Some(role),
                _ => None,
            };
        }
    }
}
