//! Part-of-speech lexicon. An unlisted word is a noun unless it has a modifier suffix, so any object name is accepted.

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tag {
    Noun,
    Adjective,
    /// A spatial term, used alone or before a noun: "left", "closest".
    Spatial,
    /// A noun for a region or an object part: "corner", "kitchen", "legs".
    Region,
    Determiner,
    Pronoun,
    /// A relative pronoun: "which", and "that" after a noun.
    Relative,
    /// A preposition, or a verb that relates two objects.
    Link,
    /// A form of "be", or a verb that only introduces a preposition: "placed", "sits".
    Copula,
    /// An imperative verb: "go", "find".
    Command,
    /// Existential "there", as in "there is".
    There,
    /// A comma or a conjunction.
    Pause,
    Stop,
    Filler,
}

const CLASSES: [(Tag, &str); 13] = [
    (Tag::Determiner, "a an the this that these those some any each every both all its their my your our his her no"),
    (Tag::Pronoun, "it they them one ones itself something anything what"),
    (Tag::Relative, "which whose"),
    (Tag::There, "there here where"),
    (Tag::Pause, ", and or but then so ( ) :"),
    (Tag::Stop, ". ; ! ?"),
    (
        Tag::Copula,
        "is 's are was were be been being am 'm 're placed located situated positioned set sits sitting stands \
         standing lies lying laying rests resting hangs hanging hung mounted attached pushed tucked found seen kept \
         appears seems looks made",
    ),
    (
        Tag::Command,
        "go goto come navigate move approach find locate fetch bring get grab take pick choose select identify \
         describe tell give put visit reach proceed travel return wait want need see inspect sit lead guide carry \
         highlight",
    ),
    (
        Tag::Link,
        "to at in on of by near beside besides between behind under underneath beneath below above over against \
         along alongside across around among amongst from toward towards into onto inside outside within with \
         without atop past beyond through for up down off out upon facing faces touching touches covers covering holds \
         holding contains containing has have having surrounds surrounding surrounded leaning looking entering",
    ),
    (
        Tag::Spatial,
        "left right front back rear top bottom upper lower middle center centre next close closer closest nearer \
         nearest nearby far farther farthest further furthest away opposite adjacent leftmost rightmost north south \
         east west ahead parallel perpendicular diagonal",
    ),
    (
        Tag::Region,
        "room rooms area space corner corners side sides end ends edge part half way direction position view \
         kitchen bathroom bedroom office hall hallway corridor lounge living dining entrance scene foot arm arms \
         armrest armrests leg legs wheels backrest handles color colour shape size height",
    ),
    (
        Tag::Adjective,
        "black white gray grey brown red green blue yellow orange purple pink beige tan cream silver gold golden teal \
         navy maroon dark darker darkest lighter lightest pale bright clear big bigger biggest large larger largest \
         small smaller smallest little tiny huge tall taller tallest short shorter shortest long longer longest low \
         lowest high higher highest wide wider widest narrow thin thick flat round square oval circular rectangular \
         triangular cylindrical wooden wood metal metallic steel plastic leather fabric granite marble soft hard \
         comfy comfortable shiny open empty full old new plain single double only other another same different \
         similar identical main first second third fourth fifth last two three four five six seven eight nine ten \
         several many correct wrong lone entire whole visible hidden broken uppermost topmost bottommost",
    ),
    (
        Tag::Filler,
        "i me you we us please kindly robot hey hi hello ok okay now just also very quite really rather could would \
         will should may might must shall do does did let like not n't 'd 'll 've thanks thank um uh if when while \
         as than too once assume imagine",
    ),
];

const NOUNS_LIKE_MODIFIERS: &str = "bed shed sled daybed bunkbed ceiling painting drawing railing clothing ring swing \
                                    bedding awning shelving lighting opening thing building trolley dolly";
/// Spatial prepositions that are long enough for fuzzy matching at edit distance 1.
const LONG_LINKS: &str = "beside between behind beneath underneath opposite adjacent against across closest nearest \
                          farthest furthest";

static LEXICON: LazyLock<HashMap<&str, Tag>> =
    LazyLock::new(|| CLASSES.iter().flat_map(|&(tag, list)| list.split(' ').map(move |word| (word, tag))).collect());

pub(super) fn is_in_list(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Returns the context-free tag of a lower-case word.
pub(super) fn look_up_tag(word: &str) -> Tag {
    let has_suffix = |suffixes: &[&str]| {
        word.len() > 4
            && suffixes.iter().any(|suffix| word.ends_with(suffix))
            && !is_in_list(word, NOUNS_LIKE_MODIFIERS)
    };
    match LEXICON.get(word) {
        Some(&tag) => tag,
        None if !word.contains(char::is_alphanumeric) || has_suffix(&["ly"]) => Tag::Filler,
        None if word.starts_with(char::is_numeric) || has_suffix(&["ed", "ing", "ish", "less", "ful"]) => {
            Tag::Adjective
        }
        None => Tag::Noun,
    }
}

/// Whether `word` is two spatial words without a space, such as "ontop".
pub(super) fn is_concatenated_spatial_word(word: &str) -> bool {
    let is_spatial = |part| matches!(LEXICON.get(part), Some(Tag::Link | Tag::Spatial));
    (2..word.len().min(8)).filter_map(|split| word.split_at_checked(split)).any(|(a, b)| is_spatial(a) && is_spatial(b))
}

/// Whether `word` is one insertion, deletion, substitution or transposition away from a word of `LONG_LINKS`.
pub(super) fn is_spatial_word_typo(word: &str) -> bool {
    LONG_LINKS.split(' ').any(|link| {
        let prefix_length = word.bytes().zip(link.bytes()).take_while(|(a, b)| a == b).count();
        match (&word.as_bytes()[prefix_length..], &link.as_bytes()[prefix_length..]) {
            ([a, b, typed @ ..], [c, d, expected @ ..]) if (a, b, typed) == (d, c, expected) => true,
            (typed, expected) => [(1, 0), (0, 1), (1, 1)]
                .iter()
                .any(|&(added, dropped)| typed.get(added..).is_some_and(|rest| Some(rest) == expected.get(dropped..))),
        }
    })
}
