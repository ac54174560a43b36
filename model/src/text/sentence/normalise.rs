//! Tokenises free text in the style of ScanRefer: lower case, separate punctuation tokens, and a final full stop.

/// Suffixes that become separate tokens.
const CLITICS: [&str; 7] = ["'s", "'m", "n't", "'re", "'ll", "'ve", "'d"];

pub(super) fn split_words(raw: &str) -> Vec<String> {
    let text: Vec<char> = raw.to_lowercase().replace('’', "'").chars().collect();
    let mut spaced = String::new();
    for (index, &character) in text.iter().enumerate() {
        let matches_at =
            |offset, test: fn(char) -> bool| text.get(index.wrapping_add_signed(offset)).is_some_and(|&c| test(c));
        let is_word_internal = match character {
            '\'' => {
                matches_at(1, char::is_alphabetic)
                    && (matches_at(-1, char::is_alphabetic) || starts_clitic(&text[index..]))
            }
            '-' => matches_at(-1, char::is_alphabetic) && matches_at(1, char::is_alphanumeric),
            '.' => {
                let is_initial =
                    |side: isize| matches_at(side, char::is_alphabetic) && !matches_at(2 * side, char::is_alphabetic);
                (matches_at(-1, char::is_numeric) && matches_at(1, char::is_numeric))
                    || (is_initial(-1) && is_initial(1))
            }
            _ => character.is_alphanumeric(),
        };
        match character {
            _ if is_word_internal => spaced.push(character),
            _ if character.is_control() => spaced.push(' '),
            _ => spaced.extend([' ', character, ' ']),
        }
    }
    let mut words: Vec<&str> = spaced.split_whitespace().flat_map(split_clitic).filter(|w| !w.is_empty()).collect();
    while words.pop_if(|word| [".", "!", "?"].contains(word)).is_some() {}
    words.into_iter().chain(["."]).map(|word| if word == "theses" { "these" } else { word }.to_owned()).collect()
}

/// Expands a contraction to the word that the model receives. A possessive "'s" also becomes "is".
pub(super) fn expand_contraction(word: &str) -> &str {
    match word {
        "'s" => "is",
        "'m" => "am",
        _ => word,
    }
}

fn starts_clitic(text: &[char]) -> bool {
    let letters = text.iter().skip(1).take_while(|character| character.is_alphanumeric());
    CLITICS.iter().any(|clitic| clitic.chars().eq(text.iter().take(1).chain(letters.clone()).copied()))
}

fn split_clitic(word: &str) -> [&str; 2] {
    CLITICS.iter().find_map(|&clitic| Some([word.strip_suffix(clitic)?, clitic])).unwrap_or([word, ""])
}
