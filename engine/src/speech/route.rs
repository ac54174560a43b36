//! Parses multi-step motion commands: "turn left, walk past the desk to the sofa and switch on the lamp".
//!
//! The planner chooses the path, so turns, steps and waypoints are skipped, and only the destination is kept. Each word
//! before it must be in the lexicon, since an unknown word may change the sentence's intent.

use std::ops::Range;

use super::names::is_room_noun;
use super::nouns::is_noun;
use super::transcript::Transcript;
use super::words::{ARTICLES, DETERMINERS, MISHEARD_TO, PREPOSITIONS, PRONOUNS, ROOM_PARTS, ROOMS, TASKS, WordList};

/// Verbs of motion, whose destination follows one of [`DESTINATION_MARKERS`].
const TRAVEL_VERBS: WordList = WordList::new(
    "go navigate drive move head walk come roll travel proceed return run get step cross continue advance hurry scoot \
     take_me take_us lead_me lead_us guide_me guide_us bring_me bring_us escort_me walk_me make_your_way find_your_way \
     work_your_way stand park position_yourself place_yourself put_yourself back_up begin begin_walking start_walking \
     keep_walking keep_going continue_walking take_a_step take_one_step take_another_step take_two_steps \
     take_three_steps take_a_few_steps take_few_steps take_a_couple_steps take_a_couple_of_steps take_several_steps \
     take_some_steps take_a_small_step take_a_half_step",
);
const TURN_VERBS: WordList = WordList::new(
    "turn turning spin rotate pivot swivel veer bear make_a_left make_a_right take_a_left take_a_right hang_a_left \
     hang_a_right make_another_left make_another_right take_another_left take_another_right take_left take_right \
     make_a_u_turn do_a_u_turn look_up look_down look_left look_right look_around face_left face_right face_straight face_forward \
     face_down face_up hang_left hang_right look_to_the_left look_to_the_right",
);
/// Verbs whose direct object is the destination.
const APPROACH_VERBS: WordList = WordList::new(
    "approach reach head_for goto go_find go_and_find go_look_at go_and_look_at go_check go_and_check meet_me_at meet_me_by",
);
const FACE_VERBS: WordList =
    WordList::new("face facing face_to face_toward face_towards look_at look_up_at look_down_at");
/// Verbs that are also nouns or adjectives.
const HOMOGRAPHS: WordList = WordList::new(
    "open clean empty water set place drop press watch play switch plug dock charge wash throw pull push lift stand step \
     head park cross walk roll swivel spin",
);
const SEARCH_STEPS: WordList = WordList::new("find locate look_for search_for show_me describe");
const DESTINATION_MARKERS: WordList = WordList::new(
    "to toward towards by near beside next_to in_front_of infront_of behind left_of right_of until_you_reach until_you_get_to \
     until_you_are_at until_youre_at till_you_reach",
);
/// Prepositions that, before a later destination, mark a direction instead of an intermediate stop.
const DIRECTION_MARKERS: WordList = WordList::new("toward towards by");
const WAYPOINT_MARKERS: WordList = WordList::new("past passed around across through along into in from at down");
const CONNECTIVES: WordList = WordList::new(
    "and then first next now finally after_that also just so_you_are so_youre so_that_you_are so_that_youre",
);
/// Directions, distances and manners.
const MODIFIERS: WordList = WordList::new(
    "left right around round back backward backwards forward forwards ahead straight over up down on across closer \
     close nearer directly slowly quickly carefully slightly completely immediately again more further farther \
     clockwise counterclockwise anticlockwise all_the_way halfway half_way another twice for a_bit a_little \
     a_little_bit a_few few a_couple a_couple_of several about half a_half one two three four five six ten ninety step \
     steps a_step pace paces foot a_foot feet meter meters metre metres a_meter a_metre inches degrees yourself there \
     here away",
);
/// Words that, before a direction, limit the travel distance: "two metres towards the sofa".
const DISTANCES: WordList =
    WordList::new("slightly a_bit a_little step steps pace paces foot feet meter meters metre metres inches");

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    /// The words that name the destination. `None` if there are only turns and steps.
    pub destination: Option<Range<usize>>,
    /// The preposition before `destination`.
    pub marker: Range<usize>,
    /// False if the command requests only a rotation.
    pub has_travel: bool,
    /// Turns, steps or waypoints precede the destination.
    pub has_maneuvers: bool,
    /// The objects that were named before `destination`.
    pub skipped_phrases: Vec<Range<usize>>,
    /// Whether one of those objects was an intermediate stop, or a later step also has a destination.
    pub has_other_destinations: bool,
    /// Steps follow the destination, other than one to face it.
    pub has_later_steps: bool,
    /// Whether the robot must stop short of `destination`, or only face it after reversing. A goal there would
    /// overshoot.
    pub ends_before_destination: bool,
}

impl Route {
    /// Returns `None` unless `transcript` starts with a verb of motion and parses up to a destination or to its end.
    pub fn parse(transcript: &Transcript, classes: &[String]) -> Option<Self> {
        let words = transcript.words.as_slice();
        let parser = Parser { transcript, words, classes };
        let mut index = WordList::new("first").match_prefix(words).unwrap_or(0);
        // These prefixes start a description and a search request, not a route.
        match_motion_verb(&words[index..])
            .or(match_room_entry(&words[index..]).filter(|_| words[index] == "enter"))
            .filter(|_| WordList::new("facing look_at").match_prefix(words).is_none())?;
        let mut route = Self::default();
        let (mut is_turning, mut is_provisional, mut maneuver_count) = (false, false, 0);
        let mut is_only_facing = false;
        while index < words.len() {
            let rest = &words[index..];
            let face = FACE_VERBS.match_prefix(rest).filter(|&length| TURN_VERBS.match_prefix(rest) < Some(length));
            let entry = match_room_entry(rest).filter(|_| route.destination.is_none() || is_provisional);
            let approach = APPROACH_VERBS.match_prefix(rest).or(entry.filter(|_| !is_turning || rest[0] == "enter"));
            let marker = face.or(approach).or_else(|| match_destination_marker(rest));
            if let Some(length) = marker {
                let start = index + length;
                if face.or(approach).is_none() && match_step_verb(&words[start..]).is_some() {
                    index = start;
                } else if let Some(end) = parser.match_room_part(start) {
                    (index, maneuver_count) = (end, maneuver_count + 1);
                } else {
                    let is_direction = DIRECTION_MARKERS.match_prefix(rest).or(entry).is_some();
                    let phrase = start..parser.find_phrase_end(start, is_direction);
                    let is_facing = face.is_some() || (is_turning && approach.is_none());
                    route.has_travel |= approach.is_some();
                    if route.destination.as_ref().is_some_and(|earlier| parser.is_same_object(earlier, &phrase)) {
                        is_only_facing = phrase.end == words.len();
                        route.ends_before_destination &= is_facing;
                    } else if route.destination.is_none() || is_provisional || !is_facing {
                        let earlier = route.destination.replace(phrase.clone());
                        route.has_maneuvers = maneuver_count > 0 || earlier.is_some();
                        route.has_other_destinations |= earlier.is_some() && !is_provisional;
                        route.skipped_phrases.extend(earlier);
                        route.ends_before_destination = ends_before_destination(words, index, is_facing);
                        (route.marker, is_provisional) = (index..start, is_direction || is_facing);
                    }
                    index = phrase.end;
                }
            } else if let Some(length) = TURN_VERBS.match_prefix(rest) {
                (index, is_turning, maneuver_count) = (index + length, true, maneuver_count + 1);
            } else if let Some(length) = TRAVEL_VERBS.match_prefix(rest) {
                (index, is_turning, route.has_travel) = (index + length, false, true);
            } else if let Some(end) = parser.match_waypoint(index) {
                (index, maneuver_count) = (end, maneuver_count + 1);
            } else if let Some(length) = CONNECTIVES.match_prefix(rest).or_else(|| match_modifier(rest)) {
                maneuver_count += usize::from(
                    WordList::new("left right step steps").match_prefix(rest).is_some()
                        && match_destination_marker(&rest[1..]).is_none(),
                );
                index += length;
            } else if route.destination.is_some() {
                let is_travel = |index: usize| {
                    TRAVEL_VERBS
                        .match_prefix(&rest[index..])
                        .is_some_and(|length| match_destination_marker(&rest[index + length..]).is_some())
                };
                route.has_other_destinations |= (0..rest.len()).any(is_travel);
                break;
            } else {
                return None;
            }
        }
        route.has_later_steps =
            route.destination.as_ref().is_some_and(|phrase| phrase.end < words.len() && !is_only_facing);
        Some(route)
    }
}

/// Returns whether the last travel step before the marker at `marker_index` does not reach the object after it.
fn ends_before_destination(words: &[String], marker_index: usize, is_facing: bool) -> bool {
    let (before, rest) = words.split_at(marker_index);
    let is_travel = |&index: &usize| {
        let is_step_noun = before[index] == "step" && index > 0 && CONNECTIVES.match_suffix(&before[..index]).is_none();
        TRAVEL_VERBS.match_prefix(&before[index..]).is_some() && !is_step_noun
    };
    let step = &before[(0..before.len()).rfind(is_travel).unwrap_or(0)..];
    if is_facing {
        let travel = &step[..TURN_VERBS.find(step).map_or(step.len(), |turn| turn.start)];
        // "Go back" alone means "return".
        return WordList::new("step_back steps_back back_up further_back backward backwards away")
            .find(travel)
            .is_some();
    }
    let is_direction = WordList::new("toward towards").match_prefix(rest).is_some()
        || WordList::new("closer nearer").match_suffix(step).is_some();
    let has_distance = DISTANCES.find(step.get(1..).unwrap_or_default()).is_some();
    (is_direction && has_distance) || WordList::new("halfway half_way").match_suffix(step).is_some()
}

/// Returns the index at which a second clause starts after the noun phrase at `start`, or the number of words.
pub fn find_phrase_end(transcript: &Transcript, start: usize, classes: &[String]) -> usize {
    Parser { transcript, words: &transcript.words, classes }.find_phrase_end(start, false)
}

/// Returns the length of the connectives and the verb that start a step.
pub fn match_step(words: &[String]) -> Option<usize> {
    let mut length = 0;
    while let Some(more) = CONNECTIVES.match_prefix(&words[length..]) {
        length += more;
    }
    Some(length + match_step_verb(&words[length..])?)
}

pub fn match_motion_verb(words: &[String]) -> Option<usize> {
    [TRAVEL_VERBS, TURN_VERBS, APPROACH_VERBS, FACE_VERBS].iter().filter_map(|list| list.match_prefix(words)).max()
}

pub fn match_task_verb(words: &[String]) -> Option<usize> {
    TASKS.match_prefix(words).filter(|&length| is_verb(words, length))
}

fn match_step_verb(words: &[String]) -> Option<usize> {
    let length = match_motion_verb(words).or(TASKS.match_prefix(words)).or(SEARCH_STEPS.match_prefix(words));
    length.filter(|&length| is_verb(words, length))
}

/// Returns false if the first `length` words are a modifier, as in "open shelves" and "water bottle".
fn is_verb(words: &[String], length: usize) -> bool {
    let rest = &words[length..];
    let continuations =
        [DETERMINERS, PRONOUNS, PREPOSITIONS, DESTINATION_MARKERS, WAYPOINT_MARKERS, MODIFIERS, CONNECTIVES];
    length > 1
        || !HOMOGRAPHS.contains(&words[0])
        || rest.is_empty()
        || continuations.iter().any(|list| list.match_prefix(rest).is_some())
}

fn match_destination_marker(words: &[String]) -> Option<usize> {
    let misheard = MISHEARD_TO.match_prefix(words).filter(|&length| ARTICLES.match_prefix(&words[length..]).is_some());
    DESTINATION_MARKERS.match_prefix(words).or(misheard)
}

/// Returns 1 if `words` start with "into the kitchen". A later destination makes that a waypoint.
fn match_room_entry(words: &[String]) -> Option<usize> {
    let length = WordList::new("into in inside enter").match_prefix(words)?;
    let room = words.get(length + DETERMINERS.match_prefix(&words[length..]).unwrap_or(0))?;
    (room != "room" && is_room_noun(room)).then_some(length)
}

fn match_modifier(words: &[String]) -> Option<usize> {
    MODIFIERS.match_prefix(words).or_else(|| words.first()?.parse::<u16>().ok().map(|_| 1))
}

struct Parser<'a> {
    transcript: &'a Transcript,
    words: &'a [String],
    classes: &'a [String],
}

impl Parser<'_> {
    /// Returns the end of a phrase at `start` that names only a direction or a part of the room: "your left", "the wall".
    fn match_room_part(&self, start: usize) -> Option<usize> {
        let is_link = |word: &String| DETERMINERS.contains(word) || WordList::new("of on at in").contains(word);
        let length = self.words[start..].iter().take_while(|word| is_link(word) || ROOM_PARTS.contains(word)).count();
        (start + 1..=start + length).rfind(|&end| {
            let rest = &self.words[end..];
            let starts_step = match_step(rest).or(CONNECTIVES.match_prefix(rest)).or(match_destination_marker(rest));
            let continues = starts_step
                .or(WAYPOINT_MARKERS.match_prefix(rest))
                .or(MODIFIERS.match_prefix(rest).filter(|_| !is_link(&rest[0]) && !ROOM_PARTS.contains(&rest[0])));
            !is_link(&self.words[end - 1]) && (self.transcript.is_break(end) || continues.is_some())
        })
    }

    /// Returns the end of a waypoint at `index`, such as "past the desk" or "the room" after "cross".
    fn match_waypoint(&self, index: usize) -> Option<usize> {
        let marker = WAYPOINT_MARKERS.match_prefix(&self.words[index..]);
        let start = index + marker.unwrap_or(0);
        let is_room = WordList::new("room the_room").match_prefix(&self.words[start..]).is_some();
        if let Some(end) = self.match_room_part(start).filter(|_| marker.is_some() || is_room) {
            return Some(end);
        }
        marker.and(WordList::new("the").match_prefix(&self.words[start..]))?;
        let end = self.find_phrase_end(start, true);
        // "At the beep" and "in the meantime" are times, and not waypoints.
        let is_named = |word: &String| is_noun(word, self.classes) || ROOMS.contains(word);
        let is_location =
            !WordList::new("at in").contains(&self.words[index]) || self.words[start..end].iter().any(is_named);
        (is_location && super::guard::find_objection(&self.transcript.slice(start..end), self.classes).is_none())
            .then_some(end)
    }

    /// With `is_waypoint`, a later destination ends the phrase too: "past the desk to the sofa".
    fn find_phrase_end(&self, start: usize, is_waypoint: bool) -> usize {
        let ends_phrase = |&index: &usize| {
            let (phrase, rest) = (&self.words[start..index], &self.words[index..]);
            let is_after_noun =
                phrase.last().is_some_and(|word| is_noun(word, self.classes) || ROOM_PARTS.contains(word));
            let is_joined = WordList::new("and so").match_prefix(rest).is_some() || self.transcript.is_break(index);
            // "Facing the door" describes the object, and "between the bed and stand" has no verb.
            let is_step = match_step(rest).is_some_and(|length| {
                length < rest.len() || WordList::new("return turn sit").match_suffix(rest).is_some()
            }) && rest[0] != "facing";
            let is_unmarked_step =
                WordList::new("turn go walk move to_face to_stand to_get to_pick to_look").match_prefix(rest).is_some();
            let is_next_destination = WordList::new("to toward towards over_to")
                .match_prefix(rest)
                .is_some_and(|length| self.match_room_part(index + length).is_none())
                || (rest[0] == "into" && match_room_entry(rest).is_some());
            (is_joined && is_step)
                || (WordList::new("then and_then").match_prefix(rest).is_some_and(|length| length < rest.len()))
                || (is_after_noun && (is_unmarked_step || (is_waypoint && is_next_destination)))
        };
        (start + 1..self.words.len()).find(ends_phrase).unwrap_or(self.words.len())
    }

    /// Returns whether `later` is a pronoun, or repeats a noun of `earlier` and adds nothing to it.
    fn is_same_object(&self, earlier: &Range<usize>, later: &Range<usize>) -> bool {
        let earlier = &self.words[earlier.clone()];
        match &self.words[later.clone()] {
            [pronoun] if pronoun == "it" || pronoun == "them" => true,
            [_, noun] => earlier.iter().find(|word| is_noun(word, self.classes)) == Some(noun),
            later => later == earlier,
        }
    }
}
