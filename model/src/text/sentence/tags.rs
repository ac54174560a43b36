//! Part-of-speech disambiguation from each word's context.

use super::lexicon::{Tag, is_concatenated_spatial_word, is_in_list, is_spatial_word_typo, look_up_tag};

/// Imperative verbs, unless they continue a noun phrase, as in "trash can" and "tv stand".
const COMMANDS_OR_NOUNS: &str = "can stand drive head point show place park face turn search look spot mark walk run \
                                 roll stop check clean enter";
/// Quantifier nouns when followed by "of": "a pair of chairs".
const QUANTITIES: &str = "one pair set row stack pile group couple piece kind type sort";
const ARTICLES: &str = "a an the";

pub(super) fn tag_words(words: &[String]) -> Vec<Tag> {
    let words: Vec<String> = words.iter().map(|word| word.to_lowercase()).collect();
    let mut tags: Vec<Tag> = words.iter().map(|word| look_up_tag(word)).collect();
    let mut has_noun = false;
    for index in 0..words.len() {
        let context = Context { words: &words, tags: &tags, index, has_noun };
        if context.get_word(1) == "of"
            && is_in_list(context.get_word(0), QUANTITIES)
            && !context.has_tag(-1, &[Tag::Adjective])
        {
            tags[index..index + 2].fill(Tag::Determiner);
        } else if context.is_possessor() {
            tags[index..index + 2].copy_from_slice(&[Tag::Adjective, Tag::Determiner]);
        } else {
            tags[index] = context.disambiguate_tag();
        }
        has_noun |= tags[index] == Tag::Noun;
    }
    tags
}

/// A word's context. The tags before `index` are disambiguated; the others come from the lexicon.
struct Context<'a> {
    words: &'a [String],
    tags: &'a [Tag],
    index: usize,
    /// Whether a noun precedes this word.
    has_noun: bool,
}

impl Context<'_> {
    fn get_word(&self, offset: isize) -> &str {
        self.words.get(self.index.wrapping_add_signed(offset)).map_or("", String::as_str)
    }

    /// Whether the word at `offset` has one of `tags`. Positions outside the text count as full stops.
    fn has_tag(&self, offset: isize, tags: &[Tag]) -> bool {
        tags.contains(self.tags.get(self.index.wrapping_add_signed(offset)).unwrap_or(&Tag::Stop))
    }

    /// Matches "the cat 's basket", but not "the lamp 's on the desk".
    fn is_possessor(&self) -> bool {
        let has_possessed_noun =
            self.has_tag(2, &[Tag::Noun]) || (self.has_tag(2, &[Tag::Adjective]) && self.has_tag(3, &[Tag::Noun]));
        self.has_tag(0, &[Tag::Noun])
            && self.get_word(1) == "'s"
            && has_possessed_noun
            && !is_concatenated_spatial_word(self.get_word(2))
    }

    fn disambiguate_tag(&self) -> Tag {
        use Tag::*;
        let (word, tag) = (self.get_word(0), self.tags[self.index]);
        let before_phrase = self.has_tag(1, &[Noun, Adjective, Spatial, Region]);
        let after_article = is_in_list(self.get_word(-1), ARTICLES);
        match tag {
            Determiner if word == "that" && self.has_tag(-1, &[Noun]) => Relative,
            Determiner if !before_phrase && is_in_list(word, "this that these those") => Pronoun,
            Spatial if self.has_tag(1, &[Determiner]) && !self.has_tag(-1, &[Determiner]) => Link,
            Link | Adjective if self.get_word(1) == "for" && is_in_list(word, "looking searching") => Command,
            Link if is_in_list(word, "of among") && self.is_partitive() => Determiner,
            // A compound noun: "a chest of drawers".
            Link if word == "of"
                && self.has_tag(-1, &[Noun])
                && self.has_tag(1, &[Noun])
                && self.get_word(1).ends_with('s') =>
            {
                Noun
            }
            // A verb after an article: "the guide book", "a hanging lamp".
            Command if after_article => Noun,
            Copula if after_article && before_phrase => Adjective,
            Region if is_in_list(word, "color colour") && self.has_tag(-1, &[Adjective]) && before_phrase => Adjective,
            Noun | Adjective => self.disambiguate_open_class(word, tag),
            _ => tag,
        }
    }

    /// In "of the two lamps , ..." and "the bigger of the tables", the noun is the target, not an anchor.
    fn is_partitive(&self) -> bool {
        let starts = self.has_tag(-1, &[Tag::Stop]) || (self.get_word(-1) == "out" && self.has_tag(-2, &[Tag::Stop]));
        let follows_choice =
            self.get_word(0) == "of" && (self.has_tag(-1, &[Tag::Adjective]) || self.get_word(-1) == "one");
        !self.has_noun && (starts || follows_choice)
    }

    /// Disambiguates an open-class word, whose noun or adjective tag may come only from its suffix.
    fn disambiguate_open_class(&self, word: &str, tag: Tag) -> Tag {
        use Tag::*;
        let in_phrase = self.has_tag(-1, &[Determiner, Adjective, Noun]);
        let takes_object = is_in_list(self.get_word(1), ARTICLES);
        let after_subject = self.has_tag(-1, &[Relative]) || is_in_list(self.get_word(-1), "it they");
        match tag {
            Noun if is_in_list(word, COMMANDS_OR_NOUNS) && (!in_phrase || self.get_word(1) == "be") => Command,
            Noun if word == "light" && self.has_tag(1, &[Adjective]) => Adjective,
            Noun if self.is_misspelled_spatial_word(word) => Link,
            _ if takes_object && self.has_tag(-1, &[Stop, Filler]) && !word.ends_with("ing") => Command,
            _ if takes_object && !self.has_tag(-1, &[Determiner, Adjective]) && word.ends_with("ing") => Link,
            _ if takes_object && self.has_tag(-1, &[Noun, Pronoun, Relative]) && word.ends_with('s') => Link,
            // An intransitive verb: "they hang above the sink".
            Noun if after_subject && self.has_tag(1, &[Link, Spatial]) => Copula,
            // A room name: "the laundry room".
            Noun if is_in_list(self.get_word(1), "room area")
                && !self.has_tag(2, &[Noun])
                && self.has_tag(-1, &[Determiner]) =>
            {
                Region
            }
            // A participle after its noun: "a shelf filled with books".
            Adjective
                if word.ends_with("ed") && word.len() > 4 && self.has_tag(-1, &[Noun]) && self.has_tag(1, &[Link]) =>
            {
                Filler
            }
            // A gerund in a compound noun: "a washing machine".
            Adjective
                if word.ends_with("ing") && self.has_tag(1, &[Noun]) && !self.has_tag(-1, &[Noun, Copula, Filler]) =>
            {
                Noun
            }
            _ => tag,
        }
    }

    /// Matches "the chair closet to the door", but not "the linen closet to the left".
    fn is_misspelled_spatial_word(&self, word: &str) -> bool {
        let precedes_object = is_in_list(self.get_word(1), "to of from") || self.has_tag(1, &[Tag::Determiner]);
        let precedes_spatial_word = (2..=3).any(|offset| self.has_tag(offset, &[Tag::Spatial]));
        let follows_subject = self.has_tag(-1, &[Tag::Noun, Tag::Pronoun, Tag::Copula]);
        precedes_object
            && (is_concatenated_spatial_word(word)
                || (follows_subject && !precedes_spatial_word && is_spatial_word_typo(word)))
    }
}
