//! Strips the greetings, wake words and politeness phrases around a command.

use std::ops::Range;

use super::words::{CLOSERS, DETERMINERS, OPENERS, WordList, is_adjective, split_words};

/// The maximum number of extra words into which a recogniser splits an unknown name: "ground cap".
const MAX_EXTRA_WORD_COUNT: usize = 2;

pub struct Trimmed {
    /// The range of words that remains after stripping greetings, wake words and politeness phrases from both ends.
    pub range: Range<usize>,
    pub has_wake_word: bool,
}

pub fn trim_address(all_words: &[String], wake_words: &[String]) -> Trimmed {
    let names: Vec<Vec<String>> = wake_words.iter().map(|name| split_words(name)).collect();
    let max_length = names.iter().map(Vec::len).max().unwrap_or(0) + MAX_EXTRA_WORD_COUNT;
    let is_name = |words: &[String]| names.iter().any(|name| name.concat() == words.concat());
    let (mut words, mut has_wake_word) = (all_words, false);
    loop {
        let name = (1..=max_length.min(words.len())).rfind(|&length| is_name(&words[..length]));
        let opener = OPENERS.match_prefix(words).filter(|_| WordList::new("next_to").match_prefix(words).is_none());
        let Some(length) = name.or(opener) else { break };
        (words, has_wake_word) = (&words[length..], has_wake_word || name.is_some());
    }
    let start = all_words.len() - words.len();
    loop {
        // "The robot" is a noun phrase, not a wake word.
        let name = (1..=max_length.min(words.len())).rfind(|&length| {
            let (before, name) = words.split_at(words.len() - length);
            let unmodified =
                before.iter().rposition(|word| !is_adjective(word)).map_or(before, |index| &before[..=index]);
            is_name(name) && DETERMINERS.match_suffix(unmodified).is_none()
        });
        let Some(length) = name.or(CLOSERS.match_suffix(words)) else { break };
        (words, has_wake_word) = (&words[..words.len() - length], has_wake_word || name.is_some());
    }
    Trimmed { range: start..start + words.len(), has_wake_word }
}
