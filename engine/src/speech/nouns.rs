//! The noun lexicon, and the matching of nouns against object labels.
//!
//! A model's classes are nouns too, so a class that `nouns.txt` lacks agrees with its own name.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::words::is_adjective;

/// The longest name, in words, that is looked up.
const MAX_NAME_WORD_COUNT: usize = 3;

/// Maps each name of `nouns.txt` to the classes that list it.
static CLASSES_BY_NAME: LazyLock<FxHashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let mut classes_by_name = FxHashMap::<_, Vec<_>>::default();
    let lines = include_str!("nouns.txt").lines().filter(|line| !line.starts_with('#'));
    for (class, names) in lines.filter_map(|line| line.split_once(": ")) {
        let class = (class != "-").then_some(class);
        names.split(", ").chain(class).for_each(|name| classes_by_name.entry(name).or_default().extend(class));
    }
    classes_by_name
});

/// Returns `name` and each singular that it may be the plural of.
pub fn list_singular_forms(name: &str) -> impl Iterator<Item = String> {
    let endings = [("", ""), ("s", ""), ("es", ""), ("ves", "f"), ("ies", "y"), ("ice", "ouse")];
    endings.into_iter().filter_map(move |(plural, singular)| Some(format!("{}{singular}", name.strip_suffix(plural)?)))
}

/// Returns a label as lower-case words: `Trash_Can` gives `trash can`.
pub fn normalise_label(label: &str) -> String {
    label.to_lowercase().replace(['_', '-'], " ")
}

fn is_class(name: &str, classes: &[String]) -> bool {
    let is_same =
        |(label, name): (u8, u8)| label.to_ascii_lowercase() == name || (name == b' ' && b"_-".contains(&label));
    classes.iter().any(|class| class.len() == name.len() && class.bytes().zip(name.bytes()).all(is_same))
}

/// Returns whether `word`, in the singular or the plural, is a known noun or ends the name of a class.
pub fn is_noun(word: &str, classes: &[String]) -> bool {
    let ends_class = |form: &str| classes.iter().any(|class| class.rsplit([' ', '_']).next() == Some(form));
    !is_adjective(word)
        && list_singular_forms(word).any(|form| CLASSES_BY_NAME.contains_key(&*form) || ends_class(&form))
}

/// Returns the longest known name that `words` end with, in the singular, and its length in words.
pub fn match_name_suffix(words: &[String], classes: &[String]) -> Option<(String, usize)> {
    (1..=words.len().min(MAX_NAME_WORD_COUNT)).rev().find_map(|length| {
        let name = words[words.len() - length..].join(" ");
        let known =
            list_singular_forms(&name).find(|form| CLASSES_BY_NAME.contains_key(&**form) || is_class(form, classes));
        Some((known?, length))
    })
}

/// Returns whether an object with `label` may be called `name`, which comes from [`match_name_suffix`].
///
/// A label agrees with its own name and with a more general one. It agrees with a synonym or a more specific name only
/// if the model has no class of that name: "wardrobe" matches a `cabinet` unless `wardrobe` is among `classes`.
pub fn matches_label(name: &str, label: &str, classes: &[String]) -> bool {
    let label = normalise_label(label);
    let label_words: Vec<String> = label.split(' ').map(String::from).collect();
    // The last word of an unknown label is its noun: "the truck" matches a `toy truck`.
    let Some((label_name, _)) = match_name_suffix(&label_words, &[]) else {
        return label == name
            || label_words.last().is_some_and(|noun| list_singular_forms(noun).any(|form| form == name));
    };
    let get_classes = |name: &str| CLASSES_BY_NAME.get(name).map_or(&[][..], Vec::as_slice);
    let label_classes = get_classes(&label_name);
    label == name
        || label_name == name
        || label_classes.contains(&name)
        || (!is_class(name, classes) && get_classes(name).iter().any(|class| label_classes.contains(class)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::speech::words::split_words;

    fn phrase_matches_label(phrase: &str, label: &str, classes: &[&str]) -> bool {
        let classes: Vec<String> = classes.iter().chain([&label]).map(|&class| class.into()).collect();
        match_name_suffix(&split_words(phrase), &classes).is_some_and(|(name, _)| matches_label(&name, label, &classes))
    }

    #[test]
    fn synonyms_plurals_and_kinds_agree_with_a_label() {
        for (phrase, label) in [
            ("couches", "sofa"),
            ("settee", "couch"),
            ("the kitchen shelves", "bookshelf"),
            ("tv stand", "cabinet"),
            ("table", "desk"),
            ("chair", "Office_Chair"),
            ("pallet jacks", "pallet_jack"),
        ] {
            assert!(phrase_matches_label(phrase, label, &[]), "{phrase}");
        }
    }

    #[test]
    fn other_classes_and_modifiers_do_not_agree() {
        for (phrase, label) in
            [("stove", "refrigerator"), ("table lamp", "table"), ("tv stand", "tv"), ("ironing board", "whiteboard")]
        {
            assert!(!phrase_matches_label(phrase, label, &[]), "{phrase}");
        }
        assert!(
            phrase_matches_label("wardrobe", "cabinet", &[])
                && !phrase_matches_label("wardrobe", "cabinet", &["wardrobe"])
        );
    }
}
