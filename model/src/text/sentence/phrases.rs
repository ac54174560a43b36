//! Finds the noun phrases that name objects.

use std::ops::Range;

use super::lexicon::{Tag, is_in_list};

/// A noun phrase. The words in `start..name.start` modify the name, as "dark brown" modifies "office chair".
pub(super) struct Phrase {
    pub start: usize,
    pub name: Range<usize>,
}

pub(super) fn find_object_phrases(words: &[String], tags: &[Tag]) -> Vec<Phrase> {
    let continues = |index: usize| match tags[index] {
        Tag::Noun | Tag::Adjective | Tag::Spatial | Tag::Region => true,
        // Coordinated adjectives: "a black and white picture", "a small , round table".
        Tag::Pause => index > 0 && tags[index - 1] == Tag::Adjective && tags.get(index + 1) == Some(&Tag::Adjective),
        _ => false,
    };
    let (mut phrases, mut start) = (Vec::new(), 0);
    while start < words.len() {
        let end = (start..words.len()).find(|&index| !continues(index)).unwrap_or(words.len());
        phrases.extend(parse_object_phrase(words, tags, start..end));
        start = end + 1;
    }
    phrases
}

fn parse_object_phrase(words: &[String], tags: &[Tag], run: Range<usize>) -> Option<Phrase> {
    let last = run.clone().rfind(|&index| tags[index] == Tag::Noun)?;
    // A predicate such as "it is light brown" names no object, but "there are chairs" and "these are chairs" do.
    if matches!(tags[..run.start], [.., Tag::Noun | Tag::Pronoun | Tag::Relative, Tag::Copula])
        && !(words[run.start - 1] == "are" && words[last].ends_with('s') && !words[last].ends_with("ss"))
        && !matches!(tags[run.start], Tag::Adjective if last + 1 == run.end)
    {
        return None;
    }
    let end = last + 1 + usize::from(last + 1 < run.end && is_in_list(&words[last + 1], "top"));
    let first = (run.start..=last).rev().take_while(|&index| matches!(tags[index], Tag::Noun | Tag::Region)).last()?;
    Some(Phrase { start: run.start, name: first..end })
}
