//! The questions that the map can answer.

use super::bearing::Bearing;
use super::words::{self, DETERMINERS, PREPOSITIONS, PRONOUNS, WordList, split_words};

const LEAD_INS: WordList = WordList::new("tell_me do_you_know i_want_to_know id_like_to_know let_me_know check");
const PREFIXES: [(Topic, WordList); 6] = [
    (Topic::Count, WordList::new("how_many count count_all count_all_of what_is_the_number_of whats_the_number_of")),
    (
        Topic::Existence,
        WordList::new(
            "is_there are_there isnt_there arent_there do_you_see can_you_see see do_we_have do_i_have have_you_seen \
             have_we_got if_there_is if_there_are whether_there_is whether_there_are",
        ),
    ),
    (
        Topic::All,
        WordList::new(
            "find_all find_all_of find_every find_me_all show_all show_me_all show_me_all_of show_me_every list list_all \
             locate_all highlight_all where_are_all which_rooms what_rooms",
        ),
    ),
    (
        Topic::Colour,
        WordList::new(
            "what_colour_is what_color_is what_colour_are what_color_are which_colour_is which_color_is what_colour \
             what_color what_is_the_colour_of what_is_the_color_of whats_the_colour_of whats_the_color_of \
             the_colour_of the_color_of what_colours what_colors",
        ),
    ),
    (Topic::Description, WordList::new("describe about what_is whats what_do_you_see what_can_you_see")),
    (
        Topic::Location,
        WordList::new("where_is wheres where_are where_can_i_find where which_room_is what_room_is in_which_room_is"),
    ),
];
const RELATIONS: [(Relation, WordList); 6] = [
    (Relation::On, WordList::new("on on_top_of")),
    (Relation::Under, WordList::new("under underneath beneath below")),
    (Relation::Above, WordList::new("above over")),
    (Relation::Inside, WordList::new("in inside")),
    (Relation::Beside, WordList::new("next_to beside around at")),
    (Relation::Near, WordList::new("near by close_to")),
];
/// The question prefixes that precede a relation.
const WHAT_PREFIXES: WordList = WordList::new(
    "what_is whats what_is_there what_else_is what_do_you_see what_can_you_see what_objects_are what_things_are \
     which_objects_are what_stands what_lies what_is_standing what_is_lying is_there_anything is_anything \
     is_there_something",
);
/// Filler words in a counting question, which do not describe the objects.
const FILLERS: WordList = WordList::new(
    "are_there is_there there_are there_is do_you_see can_you_see you_see you_can_see have_you_seen have_you_found \
     do_we_have do_i_have we_have do_you_know_of do_you_know are is in_total altogether anywhere around_here \
     in_the_map in_your_map on_the_map in_the_house in_the_building in_the_home in_the_flat in_the_apartment \
     in_the_room in_the_scene",
);
const ARTICLES: WordList = WordList::new("the a an any some no any_more");
const QUANTITIES: WordList = WordList::new(
    "one two three four five six seven eight nine ten several many enough more_than fewer_than less_than at_least \
     at_most exactly only",
);
const PERSON_PRONOUNS: WordList = WordList::new("anyone anybody someone somebody");
pub const POSITION_QUESTIONS: WordList = WordList::new(
    "where_are_you where_are_we where_am_i which_room_are_you_in what_room_are_you_in which_room_is_this \
     what_room_is_this which_room_are_we_in what_room_are_we_in",
);
const DEMONSTRATIVES: WordList = WordList::new("this that this_thing that_thing this_object that_object");
/// Nouns that match an object of any class.
pub const GENERIC_NOUNS: WordList = WordList::new("thing things object objects item items");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Count,
    Existence,
    All,
    Colour,
    Description,
    Location,
    Surroundings(Relation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    On,
    Under,
    Above,
    Inside,
    Beside,
    Near,
}

impl Relation {
    /// Returns the relation that `words` start with, and its length in words.
    pub fn match_prefix(words: &[String]) -> Option<(Self, usize)> {
        match_longest_prefix(&RELATIONS, words)
    }

    pub fn to_spoken(self) -> &'static str {
        match self {
            Self::On => "on",
            Self::Under => "under",
            Self::Above => "above",
            Self::Inside => "in",
            Self::Beside => "next to",
            Self::Near => "near",
        }
    }
}

impl Topic {
    /// Returns the topic of a question, and the noun phrase that it asks about.
    pub fn parse(words: &[String]) -> Option<(Self, Vec<String>)> {
        let words = &words[LEAD_INS.match_prefix(words).unwrap_or(0)..];
        if let Some(length) = WHAT_PREFIXES.match_prefix(words) {
            let rest = &words[length..];
            let mut phrase = [&split_words("the thing"), rest].concat();
            let described = phrase.clone();
            if Bearing::extract(&mut phrase).is_some() && phrase.len() == 2 {
                return Some((Self::Description, described));
            } else if let Some((relation, length)) = Relation::match_prefix(rest) {
                let phrase = &rest[length..];
                return (!WordList::new("the_room this_room here").covers(phrase) && !phrase.is_empty())
                    .then(|| (Self::Surroundings(relation), phrase.to_vec()));
            }
        }
        let (mut topic, length) = match_longest_prefix(&PREFIXES, words)?;
        let mut phrase = words[length..].to_vec();
        match topic {
            Self::All if words[length - 1] == "rooms" => phrase = vec!["rooms".into()],
            Self::Count | Self::Existence | Self::All => {
                while let Some(filler) = FILLERS.find(&phrase) {
                    phrase.drain(filler);
                }
                phrase.truncate(phrase.len() - WordList::new("here there").match_suffix(&phrase).unwrap_or(0));
                // "Are there two beds?" is answered with the count, since "yes" would not confirm the number.
                while let Some(length) = match_quantity(&phrase) {
                    phrase.drain(..length);
                    topic = if topic == Self::Existence { Self::Count } else { topic };
                }
                phrase.drain(..ARTICLES.match_prefix(&phrase).unwrap_or(0));
                if let Some(word) = phrase.first_mut().filter(|word| PERSON_PRONOUNS.contains(word)) {
                    *word = "person".into();
                }
            }
            Self::Description if DEMONSTRATIVES.covers(&phrase) => phrase = split_words("the thing in front of you"),
            // "What is the chair for?" is not a description request.
            Self::Description if words[0].starts_with("what") => {
                GENERIC_NOUNS.find(&phrase).and(Bearing::extract(&mut phrase.clone()))?;
            }
            Self::Description if WordList::new("the_room the_scene your_surroundings what_you_see").covers(&phrase) => {
                return None;
            }
            _ => phrase.truncate(phrase.len() - WordList::new("is are in located").match_suffix(&phrase).unwrap_or(0)),
        }
        if phrase.first().is_none_or(|word| PRONOUNS.contains(word)) {
            return None;
        }
        if topic.is_about_set() && DETERMINERS.match_prefix(&phrase).is_none() {
            phrase.insert(0, "the".into());
        }
        Some((topic, phrase))
    }

    /// Returns whether the question is about all matching objects, instead of a single one.
    pub fn is_about_set(self) -> bool {
        matches!(self, Self::Count | Self::Existence | Self::All)
    }
}

fn match_longest_prefix<T: Copy>(lists: &[(T, WordList)], words: &[String]) -> Option<(T, usize)> {
    let matches = lists.iter().filter_map(|(value, list)| Some((*value, list.match_prefix(words)?)));
    matches.max_by_key(|(_, length)| *length)
}

/// Returns the length of the number or the comparison that `words` start with.
fn match_quantity(words: &[String]) -> Option<usize> {
    let length = QUANTITIES.match_prefix(words).or(words.first()?.parse::<u32>().ok().map(|_| 1))?;
    // In "is there one on the table", the number is a pronoun.
    let next_word = words.get(length)?;
    (!words::RELATIONS.contains(next_word) && !PREPOSITIONS.contains(next_word)).then_some(length)
}
