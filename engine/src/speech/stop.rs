//! Detects the utterances that cancel the robot's motion. The rules favour recall, since a missed stop is unsafe.

use super::address::trim_address;
use super::route::Route;
use super::transcript::Transcript;
use super::words::{DETERMINERS, NEGATIONS, SEARCHES, STOPS, WordList};
use crate::limits::MAX_COMMAND_CHARACTERS;

const MAX_WINDOW_COUNT: usize = 16;
/// The maximum word count from the verb of a negated motion command to its destination. It keeps parsing linear.
const MAX_NEGATED_ORDER_WORD_COUNT: usize = 8;
/// Words that start a prohibition.
pub const PROHIBITIONS: WordList = WordList::new("dont do_not never avoid stay_away keep_away");
/// Phrases that are stops only as a whole clause, unlike in "stand by the table" and "the emergency exit".
const CLAUSE_STOPS: WordList = WordList::new(
    "stay emergency stand_by hold brake quit enough thats_enough watch_out look_out wrong_way brakes hit_the_brakes \
     hold_up stand_down far_enough thats_far_enough too_close danger back_off get_back quit_it quit_moving cut_it_out \
     knock_it_off forget_about_it cease terminate cancelled canceled shut_down power_off not_there not_that_way",
);
/// Stop words that may be elongated, repeated without a space, or spelled out: "stoooop", "s-t-o-p".
const SHOUTED_STOPS: [&str; 4] = ["stop", "halt", "wait", "whoa"];
/// Phrases of the robot's own replies, which its microphone also receives.
const OWN_REFUSALS: WordList = WordList::new("i_am_not_going_there im_not_going_there i_am_not_moving im_not_moving");
/// Phrases that are stops only as a whole utterance, possibly repeated. They also decline a confirmation question.
const REJECTIONS: WordList = WordList::new(
    "no noo nooo noooo nope nah negative wrong wrong_one thats_wrong thats_the_wrong_one not_that not_that_one not_this_one \
     thats_not_it neither neither_one neither_of_them none none_of_them",
);
const KEEP_OUT_WARNINGS: WordList = WordList::new(
    "keep_off keep_out keep_back keep_clear stay_off stay_out stay_back stay_clear no_further no_farther no_closer \
     not_any_further not_any_closer not_another_step",
);
/// Verbs of motion that cannot be part of a noun, as "stand" and "head" can.
const MOTION_VERBS: WordList =
    WordList::new("go going come coming move moving drive driving approach enter proceed continue");
/// In overheard speech, a stop word directly after one of these words is not a command: "I can't wait", "the bus stop".
const NARRATIVE_MARKERS: WordList = WordList::new(
    "i we he she they ill theyll id cant cannot couldnt didnt doesnt wont wouldnt will would could can \
     had has have was were hardly usually always to bus",
);
const OTHER_SUBJECTS: WordList = WordList::new("i im ive id we weve he hes she shes they theyre");
/// Words that mark a clause as possibly about the robot, regardless of its syntax.
const ROBOT_REFERENCES: WordList = WordList::new("you youre it its thing robot said say saying emergency");
/// Words that mark a stop word as a demand: "we have to stop now".
const DEMANDS: WordList = WordList::new("need needs must got gotta time_to have_to has_to want_to can_we could_we");
/// Prohibitions of these verbs are not about motion.
const MENTAL_VERBS: WordList = WordList::new("worry forget know think mind care tell say ask mention be_silly be_late");

/// Returns whether `text`, which exceeds [`MAX_COMMAND_CHARACTERS`], contains a stop. Its start and its end are parsed
/// in overlapping windows. The unparsed remainder is searched only for the plain stop words.
pub fn has_stop_in_long_text(text: &str, wake_words: &[String], is_overheard: bool) -> bool {
    let starts = (0..text.len()).step_by(MAX_COMMAND_CHARACTERS * 3 / 4).take(MAX_WINDOW_COUNT);
    let mut windows = starts
        .chain([text.len().saturating_sub(MAX_COMMAND_CHARACTERS)])
        .map(|start| &text[text.floor_char_boundary(start)..text.floor_char_boundary(start + MAX_COMMAND_CHARACTERS)]);
    let unparsed = &text[text.floor_char_boundary(MAX_WINDOW_COUNT * MAX_COMMAND_CHARACTERS * 3 / 4)..];
    let is_plain_stop = |word: &str| {
        SHOUTED_STOPS.iter().chain(&["cancel", "abort", "freeze"]).any(|stop| word.eq_ignore_ascii_case(stop))
    };
    windows.any(|window| is_stop(&Transcript::new(window), wake_words, is_overheard))
        || unparsed.split(|character: char| !character.is_alphabetic()).any(is_plain_stop)
}

/// Returns whether `transcript` is a stop command. With `is_overheard`, narrative uses of stop words are ignored.
pub fn is_stop(transcript: &Transcript, wake_words: &[String], is_overheard: bool) -> bool {
    let words = &transcript.words;
    let core = trim_address(words, wake_words).range;
    let is_order = |transcript: &Transcript| {
        Route::parse(transcript, &[]).is_some_and(|route| route.destination.is_some() && route.has_travel)
    };
    // "And stop" at the end of a motion command applies on arrival.
    let is_on_arrival =
        |index: usize| index >= core.end && !transcript.is_break(index) && is_order(&transcript.slice(core.clone()));
    let is_narrative = |index: usize| {
        let before = transcript.get_clause_before(index);
        let is_marked = NARRATIVE_MARKERS.match_suffix(before).or(DETERMINERS.match_suffix(before)).is_some();
        let is_final_stop =
            words[index] == "stop" && transcript.is_break(index + 1) && before.last().is_some_and(|word| word != "bus");
        let clause = &words[index - before.len()..index + transcript.get_clause_from(index).len()];
        is_overheard && is_marked && !is_final_stop && ROBOT_REFERENCES.find(clause).or(DEMANDS.find(clause)).is_none()
    };
    let is_small_talk = |clause: &[String]| {
        let is_about_people = OTHER_SUBJECTS.match_prefix(clause).is_some() && ROBOT_REFERENCES.find(clause).is_none();
        let is_harmless = PROHIBITIONS
            .match_prefix(clause)
            .is_some_and(|length| MENTAL_VERBS.match_prefix(&clause[length..]).is_some());
        let is_own_reply = OWN_REFUSALS.find(clause).is_some() && !clause.iter().any(|word| word == "you");
        is_overheard && (is_about_people || is_harmless || is_own_reply)
    };
    let is_stop_clause = |clause: &[String]| {
        let clause = &clause[trim_address(clause, wake_words).range];
        let after_rejection = &clause[clause.iter().take_while(|word| *word == "no").count()..];
        CLAUSE_STOPS.covers(after_rejection) || (forbids_motion(clause) && !is_small_talk(clause))
    };
    let is_negated_order = || {
        let start = NEGATIONS.find(words).map_or(words.len(), |negation| negation.end);
        !is_small_talk(&words[core.clone()])
            && (start..words.len())
                .any(|index| is_order(&transcript.slice(index..words.len().min(index + MAX_NEGATED_ORDER_WORD_COUNT))))
    };
    (0..words.len()).any(|index| is_stop_word(transcript, index) && !is_on_arrival(index) && !is_narrative(index))
        || (0..words.len()).any(|index| is_distorted_stop(&words[index..]))
        || REJECTIONS.covers(&words[core.clone()])
        || transcript.iter_clauses().any(is_stop_clause)
        || is_negated_order()
}

/// Returns whether the word at `index` is a stop word. "Stop sign", "stop button" and "don't stop" are excluded unless
/// they contain a pause.
fn is_stop_word(transcript: &Transcript, index: usize) -> bool {
    STOPS.match_prefix(&transcript.words[index..]).is_some()
        && WordList::new("stop_sign stop_button").match_prefix(transcript.get_clause_from(index)).is_none()
        && WordList::new("dont do_not never").match_suffix(transcript.get_clause_before(index)).is_none()
}

/// Returns whether `words` start with one of [`SHOUTED_STOPS`] that is elongated, repeated or spelled out.
fn is_distorted_stop(words: &[String]) -> bool {
    let mut letters = words[0].as_bytes().to_vec();
    letters.dedup();
    SHOUTED_STOPS.iter().any(|stop| {
        // Two surplus letters are required, as "stoop" is a word.
        let is_drawn_out =
            words[0].len() >= stop.len() + 2 && letters.chunks(stop.len()).all(|chunk| chunk == stop.as_bytes());
        let is_spelled = words.get(..stop.len()).is_some_and(|words| words.concat() == *stop);
        is_drawn_out || is_spelled
    })
}

/// Returns whether `clause` may prohibit motion ("don't hit it", "don't!"), as any prohibition may unless it concerns
/// stopping or searching.
fn forbids_motion(clause: &[String]) -> bool {
    let prohibited = PROHIBITIONS.match_prefix(clause).map(|length| &clause[length..]);
    prohibited.is_some_and(|action| STOPS.match_prefix(action).or(SEARCHES.match_prefix(action)).is_none())
        || PROHIBITIONS.match_suffix(clause).is_some()
        || KEEP_OUT_WARNINGS.find(clause).is_some()
        || NEGATIONS.find(clause).is_some_and(|negation| MOTION_VERBS.find(&clause[negation.end..]).is_some())
}
