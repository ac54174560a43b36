//! Word splitting and lookup keys for commands and labels.

use std::sync::Arc;

/// An L2-normalised embedding from the text encoder.
pub(super) type Embedding = Arc<[f32]>;

/// The length in words of the longest name that is looked up.
pub(super) const MAX_NAME_WORDS: usize = 7;

/// Splits `text` into lower-case words, also at camel-case boundaries and underscores.
pub fn split_words(text: &str) -> Vec<String> {
    let (mut words, mut previous) = (vec![String::new()], ' ');
    for character in text.chars().filter(|character| !"'’".contains(*character)) {
        if !character.is_alphanumeric() || (character.is_uppercase() && previous.is_lowercase()) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| character.is_alphanumeric()) {
            word.extend(character.to_lowercase());
        }
        previous = character;
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Removes a plural ending. The result is a look-up key, and need not be a word.
pub fn to_singular(word: &str) -> String {
    #[rustfmt::skip]
    const ENDINGS: [(&str, &str); 12] = [
        ("people", "person"), ("mice", "mouse"), ("knives", "knife"), ("lves", "lf"), ("ies", "y"), ("ie", "y"),
        ("xes", "x"), ("ches", "ch"), ("shes", "sh"), ("sses", "ss"), ("ss", "ss"), ("s", ""),
    ];
    let replace = |(ending, singular): &(&str, &str)| Some(format!("{}{singular}", word.strip_suffix(ending)?));
    ENDINGS.iter().find_map(replace).filter(|_| word.len() > 2).unwrap_or_else(|| word.into())
}

/// Returns a key that is equal for "night stands" and "Nightstand".
pub(super) fn to_name_key(name: &str) -> String {
    split_words(name).iter().map(|word| to_singular(word)).collect()
}

/// Yields the length and the key of each suffix of `singulars`, longest first.
pub(super) fn iter_suffix_keys(singulars: &[String]) -> impl Iterator<Item = (usize, String)> {
    (1..=singulars.len().min(MAX_NAME_WORDS))
        .rev()
        .map(|length| (length, singulars[singulars.len() - length..].concat()))
}

pub(super) fn compute_dot_product(a: &[f32], b: &[f32]) -> f32 {
    // Independent sums let the compiler vectorise the loop.
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// A text with the lookup results of its words.
pub struct ParsedText {
    pub(super) words: Vec<Word>,
    pub singulars: Vec<String>,
}

pub(super) struct Word {
    pub embedding: Embedding,
    pub is_plural: bool,
    /// The keys of the word sequences that end with this word.
    pub suffix_keys: Vec<String>,
    /// The thesaurus entries of those sequences, longest first.
    pub entries: Vec<usize>,
    /// The length in words of the longest name or label that ends with this word, or 0.
    pub name_length: usize,
    /// Whether a name that ends later includes this word, as "table lamp" includes "table".
    pub is_modifier: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_have_one_key() {
        for spellings in [
            ["DiningTable", "dining_table", "Dining-tables"],
            ["book shelves", "bookshelf", "BOOKSHELF"],
            ["Anna's boxes", "annas box", "anna’s  box"],
            ["cookie", "cookies", "Cookies!"],
        ] {
            assert_eq!(spellings.map(to_name_key), [(); 3].map(|()| to_name_key(spellings[0])));
        }
        assert_ne!(to_name_key("glass"), to_name_key("gla"));
    }
}
