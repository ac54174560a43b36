//! Taught names and the names of rooms. The parser treats each as one token, such as `annas+desk`.

use rustc_hash::FxHashSet;

use super::nouns::list_singular_forms;
use super::transcript::Transcript;
use super::words::{COLOURS, NEGATIONS, PRONOUNS, RESERVATIONS, WordList};
use super::{Content, NounPhrase, Utterance, Verb, has_only_determiners};
use crate::NameError;
use crate::limits::{MAX_COMMAND_CHARACTERS, MAX_NAME_CHARACTERS, MAX_NAME_WORDS};

/// Joins the words of a name. No word of a transcript contains it.
pub const JOINER: char = '+';

/// Each type of room, and its tokens.
const ROOM_TYPES: [(&str, &str); 14] = [
    ("kitchen", "kitchen kitchenette kitchen+area"),
    ("bathroom", "bathroom bath+room restroom rest+room washroom"),
    ("bedroom", "bedroom bed+room sleeping+area"),
    ("living room", "living+room livingroom lounge sitting+room family+room living+area"),
    ("office", "office study office+area"),
    ("dining room", "dining+room dining+area"),
    ("laundry room", "laundry+room utility+room"),
    ("hallway", "hallway hall corridor"),
    ("meeting room", "meeting+room conference+room"),
    ("storage room", "storage+room store+room storeroom"),
    ("garage", "garage"),
    ("lobby", "lobby foyer"),
    ("basement", "basement cellar"),
    ("lab", "lab laboratory"),
];
/// Room words that, before a noun, denote a furniture type instead of a location: "the office chair".
pub const FURNITURE_KINDS: WordList = WordList::new("office study lounge lab");

/// Returns the room type that a token or a type name denotes.
pub fn find_room_type(noun: &str) -> Option<&'static str> {
    let is_type = |(name, tokens): &&(&str, &str)| *name == noun || tokens.split(' ').any(|token| token == noun);
    ROOM_TYPES.iter().find(is_type).map(|(name, _)| *name)
}

pub fn list_room_nouns() -> impl Iterator<Item = String> {
    ROOM_TYPES.iter().flat_map(|(_, tokens)| tokens.split(' ')).map(String::from)
}

/// Returns whether a token ends with a word for a room: "kitchen", "annas+room".
pub fn is_room_noun(token: &str) -> bool {
    let last_word = token.rsplit(JOINER).next().unwrap_or_default();
    last_word == "room" || find_room_type(token).or(find_room_type(last_word)).is_some()
}

pub fn to_plain_text(token: &str) -> String {
    token.replace(JOINER, " ")
}

/// Splits a command into the parser's normalised words.
pub fn split_command(text: &str) -> Vec<String> {
    Transcript::new(&text.chars().take(MAX_COMMAND_CHARACTERS).collect::<String>()).words
}

/// Returns every form under which a noun may occur in `words`.
pub fn list_word_forms(words: &[String]) -> FxHashSet<String> {
    let parts = words.iter().flat_map(|word| word.split(JOINER)).map(|word| word.replace('\'', ""));
    parts.flat_map(|word| list_singular_forms(&word).collect::<Vec<_>>()).collect()
}

/// Returns the longest of the joined names in `nouns` that `words` start with, and its length in words.
fn match_name<'a>(words: &[String], nouns: &'a [String]) -> Option<(&'a str, usize)> {
    let initial = words.first()?.chars().next();
    let matches = nouns.iter().filter(|noun| noun.chars().next() == initial).filter_map(|noun| {
        let length = noun.split(JOINER).count();
        let spoken =
            words.get(..length).filter(|words| length > 1 || words[0].contains('\''))?.join("+").replace('\'', "");
        // "Living rooms" is a plural, but "Bob's" is not.
        list_singular_forms(&spoken).take(length.min(2)).any(|form| form == *noun).then_some((noun.as_str(), length))
    });
    matches.max_by_key(|(_, length)| *length)
}

/// Returns the tokens of `words`, each with the index of its first word.
pub fn list_tokens(words: &[String], nouns: &[String]) -> Vec<(usize, String)> {
    let (mut tokens, mut index) = (Vec::new(), 0);
    while let Some(word) = words.get(index) {
        let (token, length) = match_name(&words[index..], nouns).unwrap_or((word, 1));
        tokens.push((index, token.into()));
        index += length;
    }
    tokens
}

pub fn join_names(words: &[String], nouns: &[String]) -> Vec<String> {
    list_tokens(words, nouns).into_iter().map(|(_, token)| token).collect()
}

/// Returns the token of a name, which ignores case, punctuation and a leading article.
pub fn make_key(text: &str) -> String {
    let words = Transcript::new(text).words;
    words[WordList::new("the a an").match_prefix(&words).unwrap_or(0)..].join("+").replace('\'', "")
}

/// Returns the token of the new name `text`, provided that a motion command with that destination parses.
pub fn validate_name(text: &str, wake_words: &[String]) -> Result<String, NameError> {
    if text.chars().nth(MAX_NAME_CHARACTERS).is_some() {
        return Err(NameError::TooLong);
    }
    let key = make_key(text);
    let words: Vec<String> = key.split(JOINER).map(String::from).collect();
    if words.len() > MAX_NAME_WORDS {
        return Err(NameError::TooLong);
    }
    // A name must not mask a word that blocks a motion command, or turn a function word into a noun.
    let is_reserved = NEGATIONS.find(&words).or(RESERVATIONS.find(&words)).is_some()
        || [PRONOUNS, COLOURS].iter().any(|list| list.covers(&words))
        || has_only_determiners(&words);
    let nouns = [key.clone()];
    let is_destination =
        |prefix: &str| match Utterance::parse(&format!("{prefix} {text}"), wake_words, false, &nouns).content {
            Content::Reference(reference) => {
                reference.request.verb == Verb::Go
                    && reference.request.objection.is_none()
                    && NounPhrase::parse(&reference.words, false, &nouns).head.as_ref() == Some(&key)
            }
            _ => false,
        };
    if ["go to", "go to the"].into_iter().any(is_destination) && !is_reserved && !text.contains(char::is_control) {
        Ok(key)
    } else {
        Err(NameError::Unusable)
    }
}
