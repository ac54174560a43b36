//! Words with the pauses between them, which punctuation marks.

use std::ops::Range;

use super::guard::may_defer_command;
use super::names::list_tokens;
use super::words::{
    COLOURS, DETERMINERS, HESITATIONS, STOPS, WordList, is_word_character, normalise_text, split_words,
};

/// Words that mark bracketed text as a recogniser's non-speech annotation.
const SOUNDS: WordList = WordList::new(
    "audio speech sound sounds noise noises silence music applause laughter inaudible unintelligible static beep cough",
);

/// An utterance without hesitations and a recogniser's non-speech annotations.
#[derive(Default)]
pub struct Transcript {
    pub words: Vec<String>,
    /// For each word, whether a pause comes before it.
    pauses: Vec<bool>,
}

impl Transcript {
    pub fn new(text: &str) -> Self {
        let text = normalise_text(&strip_sound_annotations(&strip_terminal_codes(text)));
        let (mut transcript, mut has_paused, mut rest) = (Self::default(), false, text.as_str());
        while !rest.is_empty() {
            let (word, after) =
                rest.split_at(rest.find(|character| !is_word_character(character)).unwrap_or(rest.len()));
            let (gap, after) = after.split_at(after.find(is_word_character).unwrap_or(after.len()));
            let word = word.trim_matches('\'');
            if !word.is_empty() && !HESITATIONS.contains(word) {
                transcript.words.push(word.into());
                transcript.pauses.push(std::mem::take(&mut has_paused));
            }
            // Punctuation inside "off-white" and "t.v." is not a pause.
            let joins = gap == "-" || (word.len() == 1 && gap.trim_end() == ".");
            has_paused |= !joins && gap.contains(|mark| !" \t\"“”_&/".contains(mark));
            rest = after;
        }
        transcript
    }

    /// Returns a transcript without pauses.
    pub fn from_words(words: Vec<String>) -> Self {
        Self { pauses: vec![false; words.len()], words }
    }

    /// Joins each multi-word name in `nouns` into one token.
    pub fn join_names(&self, nouns: &[String]) -> Self {
        let tokens = list_tokens(&self.words, nouns).into_iter();
        let (words, pauses) = tokens.map(|(index, token)| (token, self.pauses[index])).unzip();
        Self { words, pauses }
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { words: self.words[range.clone()].to_vec(), pauses: self.pauses[range].to_vec() }
    }

    /// Whether the word at `index` is the first, follows a pause, or is past the end.
    pub fn is_break(&self, index: usize) -> bool {
        index == 0 || self.pauses.get(index).is_none_or(|&pause| pause)
    }

    /// Returns the words from `index` to the next pause.
    pub fn get_clause_from(&self, index: usize) -> &[String] {
        let end = (index + 1..self.words.len()).find(|&end| self.is_break(end));
        &self.words[index..end.unwrap_or(self.words.len())]
    }

    /// Returns the words from the last pause up to `index`.
    pub fn get_clause_before(&self, index: usize) -> &[String] {
        &self.words[(0..=index).rfind(|&start| self.is_break(start)).unwrap_or(0)..index]
    }

    pub fn iter_clauses(&self) -> impl Iterator<Item = &[String]> {
        (0..self.words.len()).filter(|&index| self.is_break(index)).map(|index| self.get_clause_from(index))
    }
}

/// Writes the words with a comma for each pause.
impl std::fmt::Display for Transcript {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.iter_clauses().map(|clause| clause.join(" ")).collect::<Vec<_>>().join(", "))
    }
}

/// Removes ECMA-48 control sequences. whisper.cpp colours each token, so a sequence can occur inside a word.
fn strip_terminal_codes(text: &str) -> String {
    let mut segments = text.split('\u{1b}');
    let mut stripped = String::from(segments.next().unwrap_or_default());
    for segment in segments {
        // Parameters and intermediate bytes are below `@`, and one final byte ends the sequence.
        match segment.strip_prefix('[') {
            Some(sequence) => stripped.extend(sequence.chars().skip_while(|byte| (' '..'@').contains(byte)).skip(1)),
            None => stripped.extend([" ", segment]),
        }
    }
    stripped
}

/// Removes the annotations that recognisers add, such as `[BLANK_AUDIO]`, `(door closes)` and `*sighs*`, and replaces
/// each with a pause. Bracketed text that describes the object or qualifies the command is kept.
fn strip_sound_annotations(text: &str) -> String {
    let (mut kept, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(['[', '(', '*', '<']) {
        let closing_bracket = match &rest[start..=start] {
            "[" => ']',
            "(" => ')',
            "<" => '>',
            _ => '*',
        };
        let Some((note, after)) = rest[start + 1..].split_once(closing_bracket) else { break };
        let words = split_words(note);
        let contains = |list: WordList| list.find(&words).is_some();
        let is_sound = words.iter().any(|word| word.ends_with("ing") || word.ends_with('s'));
        let is_remark = closing_bracket == ')'
            && !is_sound
            && [&kept, &rest[..start]].iter().any(|text| text.contains(is_word_character));
        let describes = contains(COLOURS) || (closing_bracket != ']' && contains(DETERMINERS));
        let is_speech = contains(STOPS) || (!contains(SOUNDS) && (describes || is_remark || may_defer_command(&words)));
        kept.extend([&rest[..start], ", ", if is_speech { note } else { "" }, ", "]);
        rest = after;
    }
    kept + rest
}
