//! The structure of a noun phrase: its head noun and the conditions that follow it.

use std::ops::Range;

use super::nouns::{is_noun, match_name_suffix};
use super::words::{COPULAS, DETERMINERS, NEGATIONS, PREPOSITIONS, RELATIONS, ROOM_PARTS, WordList, is_adjective};

/// The words that, like prepositions, determiners and copulas, end a noun group.
const FUNCTION_WORDS: WordList = WordList::new(
    "and or but which who where it its them thats there theres here have having you your me not without than closer \
     nearer farthest furthest farther further far away adjacent nearby just directly immediately straight ahead located \
     stands sits lies faces holds hangs rests upstairs downstairs again too first fast asap also only very most all both",
);
/// Quantifiers that precede "of" and the head noun: "a pair of shoes".
const QUANTIFIERS: WordList = WordList::new("one pair set pile stack row couple any either");
/// Modifiers that cannot be verified from a scan: an owner, an ordinal, a state or a room.
const UNCHECKED_MODIFIERS: WordList = WordList::new(
    "my your our his her their other another same left right leftmost rightmost first second third fourth last next \
     front back broken new old clean dirty free spare usual favourite favorite kitchen bedroom bathroom hallway garage",
);
const PROXIMITY_WORDS: WordList = WordList::new(
    "by near nearby next close beside besides adjacent alongside on onto atop under underneath beneath above below over \
     behind front against at with in inside between",
);
/// Relation words that allow an anchor at any distance.
const DISTANCE_WORDS: WordList = WordList::new(
    "far away across opposite facing faces from left right nearest closest nearer closer farthest furthest farther \
     further wall side",
);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NounPhrase {
    /// The known name that ends the first noun group, in the singular.
    pub head: Option<String>,
    /// The index of the head's first word.
    pub head_index: usize,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// The target must be near an object of this name.
    Near(String),
    /// The target has another spatial relation to an object of this name.
    Related(String),
    /// The target must be the smallest, or the largest, of its kind.
    Small,
    Large,
    Upstairs,
    Downstairs,
    /// A second target: "the table and the sofa".
    Conjunct,
    /// Words with no referent in the object map: "in the kitchen", "with a scratch", "number 4".
    Unknown,
}

impl NounPhrase {
    /// With `is_sentence`, a predicate may follow the head, as in "is the fridge open".
    pub fn parse(words: &[String], is_sentence: bool, classes: &[String]) -> Self {
        let mut groups = split_noun_groups(words, classes).into_iter().peekable();
        groups.next_if(|group| {
            QUANTIFIERS.contains(&words[group.end - 1]) && words.get(group.end).is_some_and(|next| next == "of")
        });
        let Some(first) = groups.next() else { return Self::default() };
        let min_end = if is_sentence { first.start + 1 } else { first.end };
        let head = (min_end..=first.end).rev().find_map(|end| {
            match_name_suffix(&words[first.start..end], classes).map(|(name, length)| (name, end - length))
        });
        let is_fronted = RELATIONS.match_prefix(words).is_some() && DETERMINERS.find(&words[..first.start]).is_some();
        let (head, head_index) = head.filter(|_| !is_fronted).unzip();

        let mut conditions = Vec::new();
        for group in groups {
            let is_descriptive = |word: &String| ROOM_PARTS.contains(word) || is_adjective(word) || word == "one";
            let relation = &words[first.end..group.start];
            let is_near = conditions.is_empty()
                && PROXIMITY_WORDS.find(relation).is_some()
                && DISTANCE_WORDS.find(&words[..group.start]).or(NEGATIONS.find(relation)).is_none();
            conditions.push(match match_name_suffix(&words[group.clone()], classes) {
                _ if words[group].iter().all(is_descriptive) => continue,
                Some(_)
                    if relation.first().is_some_and(|word| word == "and")
                        && WordList::new("and to the a an my your").covers(relation) =>
                {
                    Condition::Conjunct
                }
                Some((name, _)) if is_near => Condition::Near(name),
                Some((name, _)) => Condition::Related(name),
                None => Condition::Unknown,
            });
        }
        let is_unchecked_modifier = |word: &String| UNCHECKED_MODIFIERS.contains(word) || word.ends_with("'s");
        // "On the left" has no viewpoint, unlike "left of the door".
        let is_bare_side = |pair: &[String]| {
            matches!(pair[0].as_str(), "left" | "right") && !WordList::new("of side hand").contains(&pair[1])
        };
        let has_bare_side =
            words[first.end..].windows(3).any(|window| window[0] == "the" && is_bare_side(&window[1..]));
        if has_bare_side || words[..head_index.unwrap_or(0)].iter().any(is_unchecked_modifier) {
            conditions.push(Condition::Unknown);
        }
        conditions.extend(words[..head_index.unwrap_or(0)].iter().filter_map(|word| match word.as_str() {
            "small" | "smaller" | "smallest" | "little" | "tiny" => Some(Condition::Small),
            "big" | "bigger" | "biggest" | "large" | "larger" | "largest" | "huge" => Some(Condition::Large),
            _ => None,
        }));
        conditions.extend(words.iter().filter_map(|word| match word.as_str() {
            "upstairs" => Some(Condition::Upstairs),
            "downstairs" => Some(Condition::Downstairs),
            _ => None,
        }));
        Self { head, head_index: head_index.unwrap_or(0), conditions }
    }
}

/// Returns the runs of modifiers and nouns between function words.
fn split_noun_groups(words: &[String], classes: &[String]) -> Vec<Range<usize>> {
    let mut groups: Vec<Range<usize>> = Vec::new();
    let mut is_after_noun = false;
    for (index, word) in words.iter().enumerate() {
        let is_function_word =
            [FUNCTION_WORDS, PREPOSITIONS, RELATIONS, DETERMINERS, COPULAS].iter().any(|list| list.contains(word));
        let is_participle = (word.ends_with("ing") || word.ends_with("ed") || word.ends_with("ly"))
            && !is_noun(word, classes)
            && !is_adjective(word);
        let is_before_function_word = words
            .get(index + 1)
            .is_none_or(|next| PREPOSITIONS.contains(next) || RELATIONS.contains(next) || DETERMINERS.contains(next));
        let is_side = matches!(word.as_str(), "left" | "right") && is_after_noun;
        // "Off white" and "black and white" continue their group.
        let is_before_adjective = words.get(index + 1).is_some_and(|next| is_adjective(next));
        let is_compound =
            is_before_adjective && (word == "off" || (word == "and" && index > 0 && is_adjective(&words[index - 1])));
        if (is_function_word && !is_compound)
            || is_side
            || (is_participle && (is_before_function_word || word == "painted"))
        {
            is_after_noun = false;
            continue;
        }
        let is_number = is_after_noun && word.contains(|character: char| character.is_ascii_digit());
        match groups.last_mut() {
            Some(group) if group.end == index && !is_number => group.end += 1,
            _ => groups.push(index..index + 1),
        }
        is_after_noun = is_noun(word, classes);
    }
    groups
}
