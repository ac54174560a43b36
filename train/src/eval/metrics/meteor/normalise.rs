//! METEOR's tokenisation and lower-casing.

use rustc_hash::FxHashMap;

use super::MeteorTables;
use crate::data::store::DataError;

/// The placeholder for a full stop in an ellipsis. Occurrences in the input are replaced, so it is unambiguous.
const ELLIPSIS_PLACEHOLDER: char = '\u{e000}';

pub struct Normaliser {
    /// Words that keep their full stop, each with whether that holds only before a number.
    abbreviations: FxHashMap<String, bool>,
}

/// Whether `letter` is a Latin or Cyrillic letter.
fn is_letter(letter: char) -> bool {
    letter.is_ascii_alphabetic()
        || matches!(letter, 'À'..='Ö' | 'Ø'..='ö' | 'ø'..='ž' | '\u{400}'..='\u{527}' | '\u{1d00}'..='\u{1d7f}')
        || matches!(letter, '\u{a640}'..='\u{a66e}' | '\u{a67e}'..='\u{a697}')
}

fn is_digit(letter: char) -> bool {
    letter.is_ascii_digit()
}

fn is_letter_or_digit(letter: char) -> bool {
    is_letter(letter) || is_digit(letter)
}

/// Replaces a punctuation character if the characters before and after it satisfy the two predicates.
struct Rule(fn(char) -> bool, char, fn(char) -> bool, &'static str);

const COMMAS: [Rule; 3] = [
    Rule(|c| !is_digit(c), ',', |c| !is_digit(c), " , "),
    Rule(is_digit, ',', |c| !is_digit(c), " , "),
    Rule(|c| !is_digit(c), ',', is_digit, " , "),
];
const HYPHENS_AND_APOSTROPHES: [Rule; 6] = [
    Rule(|c| is_letter_or_digit(c) || c == '.', '-', is_letter_or_digit, " "),
    Rule(|c| !is_letter(c), '\'', |c| !is_letter(c), " ' "),
    Rule(|c| !is_letter_or_digit(c), '\'', is_letter, " ' "),
    Rule(is_letter, '\'', |c| !is_letter(c), " ' "),
    Rule(is_letter, '\'', is_letter, " '"),
    Rule(is_digit, '\'', |c| c == 's', " '"),
];

/// Applies a rule in one pass from left to right, with non-overlapping matches.
fn apply_rule(text: String, &Rule(before, mark, after, replacement): &Rule) -> String {
    if !text.contains(mark) {
        return text;
    }
    let (letters, mut changed) = (text.chars().collect::<Vec<_>>(), String::new());
    let mut rest = letters.as_slice();
    loop {
        rest = match rest {
            [first, middle, last, rest @ ..] if *middle == mark && before(*first) && after(*last) => {
                changed.extend([*first].into_iter().chain(replacement.chars()).chain([*last]));
                rest
            }
            [first, rest @ ..] => {
                changed.push(*first);
                rest
            }
            [] => return changed,
        };
    }
}

/// Inserts spaces around symbols and sequences of full stops.
fn separate_symbols(sentence: &str) -> String {
    let (letters, mut spaced) = (sentence.chars().collect::<Vec<_>>(), String::from(" "));
    for ngram in letters.chunk_by(|&a, &b| a == '.' && b == '.') {
        match *ngram {
            [letter] if is_letter_or_digit(letter) || " .,-'`‘’".contains(letter) => spaced.push(letter),
            [ELLIPSIS_PLACEHOLDER] => spaced.push_str(" \u{fffd} "),
            [symbol] => spaced.extend([' ', symbol, ' ']),
            _ => spaced.extend([' '].into_iter().chain(ngram.iter().map(|_| ELLIPSIS_PLACEHOLDER)).chain([' '])),
        }
    }
    spaced + " "
}

impl Normaliser {
    pub fn new(tables: &MeteorTables) -> Result<Self, DataError> {
        let entry = |line: &str| Some((line.split_whitespace().next()?.into(), line.contains("#NUMERIC_ONLY#")));
        let list = tables.read_text("english.prefixes")?;
        Ok(Self { abbreviations: list.lines().filter(|line| !line.starts_with('#')).filter_map(entry).collect() })
    }

    /// Returns the tokens, joined by single spaces.
    pub fn normalise(&self, sentence: &str) -> String {
        let text = COMMAS.iter().fold(separate_symbols(sentence), apply_rule);
        let text = text.replace(['`', '‘', '’'], "'").replace("''", " \" ").replace(['“', '”'], " \" ");
        let text = HYPHENS_AND_APOSTROPHES.iter().fold(text.replace('–', "-").replace("--", "-"), apply_rule);
        let words: Vec<&str> = text.split_whitespace().collect();
        let word = |(index, word): (usize, &&str)| {
            self.split_trailing_period(word, words.get(index + 1).and_then(|next| next.chars().next()).unwrap_or(' '))
        };
        words
            .iter()
            .enumerate()
            .map(word)
            .collect::<Vec<_>>()
            .join(" ")
            .replace(ELLIPSIS_PLACEHOLDER, ".")
            .to_lowercase()
    }

    /// Splits off a word's last full stop if it ends a sentence. `next` is the first character of the following word.
    fn split_trailing_period(&self, word: &str, next: char) -> String {
        let Some(stem) = word.strip_suffix('.').filter(|stem| !stem.is_empty()) else { return word.into() };
        let is_abbreviation = self.abbreviations.get(stem).is_some_and(|&needs_number| !needs_number || is_digit(next));
        if stem.contains('.') && stem.contains(is_letter) {
            stem.replace('.', "")
        } else if is_abbreviation || next.is_ascii_lowercase() {
            word.into()
        } else {
            format!("{stem} .")
        }
    }
}
