//! Sentences that teach or remove a name: "this is Anna's desk", "forget the charging corner".

use super::names::{is_room_noun, make_key};
use super::nouns::{is_noun, match_name_suffix};
use super::transcript::Transcript;
use super::words::*;

/// Prefixes that always teach the following name, each with its referent kind.
const EXPLICIT_PREFIXES: [(Option<ReferentKind>, WordList); 3] = [
    (
        Some(ReferentKind::Room),
        WordList::new("this_room_is this_room_is_called call_this_room name_this_room remember_this_room_as"),
    ),
    (
        Some(ReferentKind::Place),
        WordList::new(
            "this_place_is this_spot_is this_place_is_called this_spot_is_called call_this_place call_this_spot \
             name_this_place name_this_spot remember_this_place_as remember_this_spot_as remember_this_position_as \
             save_this_place_as save_this_spot_as save_this_position_as save_this_location_as mark_this_spot_as \
             remember_this_location_as mark_this_place_as",
        ),
    ),
    (
        None,
        WordList::new(
            "this_is_called that_is_called thats_called it_is_called its_called call_this call_that call_it name_this \
             name_that name_it remember_this_as remember_that_as remember_it_as call_this_one call_that_one",
        ),
    ),
];
/// Prefixes that also start descriptions and small talk, so the following words must pass `is_name`.
const STATEMENT_PREFIXES: WordList = WordList::new(
    "this_is that_is thats this_one_is that_one_is this_here_is here_is remember_this_is remember_that_this_is",
);
/// Prefixes that teach only room names.
const PRESENCE_PREFIXES: WordList = WordList::new("you_are_in youre_in we_are_in were_in you_are_now_in we_are_now_in");
const FORGET_PREFIXES: WordList = WordList::new("forget forget_about forget_the_name remove_the_name delete_the_name");
const PLACE_NOUNS: WordList =
    WordList::new("corner spot place area zone point position location home base dock nook start waypoint bay");
/// Words that, after "this is the", evaluate an answer instead of teaching a name.
const JUDGEMENTS: WordList =
    WordList::new("right wrong correct best worst same other only last one way end life thing spirit idea plan case");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferentKind {
    Object,
    Place,
    Room,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Teaching {
    /// With `is_kind`, the name had an indefinite article.
    Name { text: String, kind: ReferentKind, is_kind: bool },
    /// Removes the name with this key.
    Forget(String),
}

impl Teaching {
    /// `text` is the original utterance, which determines the capitalisation of a name.
    pub fn parse(transcript: &Transcript, text: &str, nouns: &[String]) -> Option<Self> {
        let words = transcript.words.as_slice();
        if let Some(length) = FORGET_PREFIXES.match_prefix(words).filter(|&length| length < words.len()) {
            return Some(Self::Forget(make_key(&words[length..].join(" "))));
        }
        let explicit = EXPLICIT_PREFIXES.iter().filter_map(|(kind, list)| Some((*kind, list.match_prefix(words)?)));
        let explicit = explicit.max_by_key(|(_, length)| *length);
        let presence = PRESENCE_PREFIXES.match_prefix(words);
        let start = explicit.map(|(_, length)| length).or(STATEMENT_PREFIXES.match_prefix(words)).or(presence)?;
        let (name, key) = (&words[start..], make_key(&words[start..].join(" ")));
        let last_word = name.last().filter(|_| transcript.get_clause_from(start).len() == name.len())?;
        let is_room = is_room_noun(&key) || (name[0] == "room" && name.len() == 2);
        let is_kind = WordList::new("a an").contains(&name[0]);
        // "This room is dirty" has an explicit prefix too.
        let is_statement = explicit.is_none() || COPULAS.contains(&words[start - 1]);
        if (is_statement && !(is_room || is_name(name, nouns)))
            || (presence.is_some() && !is_room)
            || (is_kind && ABSTRACT_NOUNS.contains(last_word))
        {
            return None;
        }
        if is_statement && (COPULAS.find(name).or(NEGATIONS.find(name)).or(RELATIONS.find(name)).is_some()) {
            return None;
        }
        let implied_kind = match () {
            _ if is_room => ReferentKind::Room,
            _ if PLACE_NOUNS.contains(last_word) => ReferentKind::Place,
            _ => ReferentKind::Object,
        };
        let kind = explicit.and_then(|(kind, _)| kind).unwrap_or(implied_kind);
        Some(Self::Name { text: restore_capitals(name, text), kind, is_kind: is_kind && kind == ReferentKind::Object })
    }
}

/// Returns whether the words after "this is" are a name, and neither a description nor a remark.
fn is_name(words: &[String], nouns: &[String]) -> bool {
    let has_owner = WordList::new("my your our his her their").contains(&words[0])
        || words[..words.len() - 1].iter().any(|word| word.ends_with("'s"));
    let is_remark = ABSTRACT_NOUNS.match_suffix(words).or(JUDGEMENTS.match_suffix(words)).is_some()
        || JUDGEMENTS.find(&words[..words.len().min(2)]).is_some();
    let is_place = PLACE_NOUNS.match_suffix(words).is_some();
    let head = match_name_suffix(words, nouns);
    // "This is a brown chair" is the form of target descriptions in data sets.
    let is_description = head.as_ref().is_some_and(|(head, length)| {
        let is_indefinite_class = words[0] != "the" && nouns.contains(head) && DETERMINERS.contains(&words[0]);
        is_indefinite_class || words[..words.len() - length].iter().any(|word| is_adjective(word))
    });
    // A recogniser may omit the apostrophe of "Annas desk".
    let has_plain_owner = words.len() > 1 && words[0].ends_with('s') && head.is_some() && !is_noun(&words[0], nouns);
    let has_article = words.len() > 1 && (words[0] == "the" || (INDEFINITES.contains(&words[0]) && head.is_some()));
    (is_place && (has_owner || has_article))
        || (!is_remark && (has_owner || has_plain_owner || (has_article && !is_description)))
}

/// Returns `words` as they are written in `text`. A leading determiner stays in lower case.
fn restore_capitals(words: &[String], text: &str) -> String {
    let text = text.replace('’', "'");
    let restore_word = |word: &String| {
        let mut written = text.rsplit(|character| !is_word_character(character));
        let written = written.find(|written| written.to_lowercase() == *word && !DETERMINERS.contains(word));
        written.unwrap_or(word).to_string()
    };
    words.iter().map(restore_word).collect::<Vec<_>>().join(" ")
}
