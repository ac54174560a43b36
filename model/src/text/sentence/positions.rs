//! Classifies each word's syntactic position, which separates candidate targets from anchors.

use super::lexicon::{Tag, is_in_list};

/// Verbs that may specify only a viewpoint: "face the sofa and pick the lamp on the left".
const VIEW_COMMANDS: &str = "face stand look turn enter";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    /// A noun here is a subject or a predicate.
    Free,
    /// Between an imperative verb and its object, where a preposition is not a relation: "go over to the".
    Commanded,
    /// Like `Commanded`, after a viewpoint verb. A noun here is the target only if there is no other candidate.
    Viewed,
    /// After a preposition, where a noun is an anchor.
    Linked,
}

/// Returns the syntactic position of each word.
pub(super) fn classify_positions(words: &[String], tags: &[Tag]) -> Vec<Position> {
    let (mut positions, mut position) = (Vec::new(), Position::Free);
    // Anchors before the subject form a preamble: "facing the door , the lamp on the left".
    let mut has_subject = false;
    for (index, &tag) in tags.iter().enumerate() {
        let (rest, next_word) = (&tags[index + 1..], words.get(index + 1).map_or("", String::as_str));
        let is_nominal = matches!(tag, Tag::Noun | Tag::Pronoun);
        has_subject = tag != Tag::Stop && (has_subject || (is_nominal && position != Position::Linked));
        let ends_preamble = !has_subject && rest.first() == Some(&Tag::Determiner);
        let next_position = match (tag, position) {
            (Tag::Command, _) if is_in_list(&words[index], VIEW_COMMANDS) && !is_in_list(next_word, "for on off") => {
                Position::Viewed
            }
            (Tag::Command, _) => Position::Commanded,
            (Tag::Stop | Tag::Copula | Tag::There, _) => Position::Free,
            // "by the bed , the lamp is on" starts a clause, while "by the bed and the lamp" does not.
            (Tag::Pause, _) if starts_clause(rest) || (ends_preamble && words[index] == ",") => Position::Free,
            (Tag::Noun | Tag::Region, Position::Linked) if ends_preamble => Position::Free,
            (_, Position::Commanded | Position::Viewed) if is_nominal => Position::Free,
            (Tag::Link, Position::Free) => Position::Linked,
            _ => position,
        };
        positions.push(if tag == Tag::Command { next_position } else { position });
        position = next_position;
    }
    positions
}

fn starts_clause(tags: &[Tag]) -> bool {
    const MAX_SUBJECT_LENGTH: usize = 8;
    let in_subject = |tag: &&Tag| matches!(tag, Tag::Determiner | Tag::Adjective | Tag::Noun | Tag::Pronoun);
    tags.iter().take(MAX_SUBJECT_LENGTH).find(|tag| !in_subject(tag)) == Some(&Tag::Copula)
}
