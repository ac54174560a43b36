//! Checks that a phrase only names a destination. Nouns and adjectives are open classes, so the rules check the syntax:
//! any word that is not attached to the object as a description may defer or retract the command.

use super::nouns::is_noun;
use super::route::match_step;
use super::transcript::Transcript;
use super::words::{
    ARTICLES, COPULAS, DETERMINERS, LOCATIVES, MISHEARD_TO, NEGATIONS, PREPOSITIONS, RELATIONS, RESERVATIONS, ROOMS,
    SIDES, WordList, is_adjective,
};

/// The words that, like prepositions and participles, attach an anchor or a part to the object.
const LINKS: WordList = WordList::new(
    "nearby nearer closer besides and has have having is are where its thats like than all both left right",
);
/// The words that, like [`RESERVATIONS`], introduce a condition, a time or a correction.
const HEDGES: WordList = WordList::new(
    "as should assuming presuming providing provided supposing depending pending following during barring otherwise \
     then afterward afterwards sometime someday anytime whilst till til count_of by_the_way sorry oops correction \
     rather wrong mistake yeah_right solely exclusively together_with along_with accompanied",
);
const RELATIVES: WordList = WordList::new("that which it its thats there theres");
const SPEAKERS: WordList = WordList::new(
    "i im ill id ive me we weve us you youre youll youve he hes she shes they theyre someone somebody everyone \
     everybody",
);
/// The nouns that, like object nouns and [`SIDES`], make "at", "in" or "on" spatial.
const LOCATIONS: WordList = WordList::new(
    "it them me you us itself top bottom side sides edge foot head rear row line floor ground ceiling walls corners \
     entry alcove nook area station \
     dock wheels legs color colour shape size",
);
/// Words that denote a time, unless a noun follows: "the night stand", "a second chair".
const TIMES: WordList = WordList::new(
    "moment moments instant sec secs min mins hr hrs a_second one_second time day days night weeks weekend month \
     months year years future meantime breakfast lunch dinner supper dawn dusk sunrise sunset spring summer autumn winter \
     holidays meeting song movie event beep whistle permission approval request",
);
/// Words that denote a time if they stand alone after a preposition: "between five and six".
const HOURS: WordList = WordList::new("two three four five six seven eight nine ten eleven twelve");
/// Adverbs of manner, which neither defer nor retract a command.
const MANNERS: WordList = WordList::new("immediately directly quickly slowly carefully gently quietly safely promptly");
/// Words that may follow an object's noun at the end of the phrase: "the door handle", "the sofa there".
const NOUN_SUFFIXES: WordList = WordList::new(
    "frame handle knob sill ledge leg arm unit stand set case holder rail lid cover can pot surface space thing one \
     number there here upstairs downstairs ahead again too first fast asap",
);

/// The reason why an utterance is not an unconditional motion command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// The words may contain a negation, a condition, a correction or a time.
    Conditional,
    /// Some words are not part of the object's description.
    Unparsed,
    /// The words request only part of the path to the object, or a motion away from it.
    PartialDistance,
}

pub fn find_objection(phrase: &Transcript, classes: &[String]) -> Option<Objection> {
    let guard = Guard { phrase, words: &phrase.words, classes };
    let unparsed_rules = [
        Guard::match_statement,
        Guard::match_speaker,
        Guard::match_parenthetical,
        Guard::match_unlinked_noun,
        Guard::match_retreat,
        Guard::match_trailing_words,
        Guard::match_truncation,
    ];
    guard
        .matches_any(&[Guard::match_negation_or_condition, Guard::match_time])
        .then_some(Objection::Conditional)
        .or_else(|| guard.matches_any(&unparsed_rules).then_some(Objection::Unparsed))
}

/// Checks the steps after a destination. They are not executed, but may still defer or retract the command.
pub fn find_tail_objection(tail: &Transcript, classes: &[String]) -> Option<Objection> {
    let guard = Guard { phrase: tail, words: &tail.words, classes };
    let is_conditional = |index: usize| {
        let (before, word) = (&tail.words[..index], tail.words[index].as_str());
        // "Then" joins steps, "check if" opens a question, and "on" is part of the verb in "switch on lamp".
        let is_exempt = word == "then"
            || (word == "if" && WordList::new("check see tell_me").match_suffix(before).is_some())
            || (word == "on" && WordList::new("switch turn").match_suffix(before).is_some());
        !is_exempt && guard.match_negation_or_condition(index).or(guard.match_time(index)).is_some()
    };
    let is_step = |clause: &[String]| {
        match_step(clause).is_some() || WordList::new("then and_then to").match_prefix(clause).is_some()
    };
    (0..tail.words.len())
        .any(is_conditional)
        .then_some(Objection::Conditional)
        .or_else(|| (!tail.iter_clauses().all(is_step)).then_some(Objection::Unparsed))
}

/// Returns whether the bracketed `words` may defer or retract a command, and so are not a non-speech annotation.
pub fn may_defer_command(words: &[String]) -> bool {
    [NEGATIONS, RESERVATIONS, HEDGES, TIMES, WordList::new("i im")].iter().any(|list| list.find(words).is_some())
        || WordList::new("at in on by around").match_prefix(words).is_some()
}

/// The guard rules. Each returns the number of violating words that start at a word index.
#[derive(Clone, Copy)]
struct Guard<'a> {
    phrase: &'a Transcript,
    words: &'a [String],
    classes: &'a [String],
}

impl<'a> Guard<'a> {
    fn matches_any(self, rules: &[fn(Self, usize) -> Option<usize>]) -> bool {
        rules.iter().any(|rule| (0..self.words.len()).any(|index| rule(self, index).is_some()))
    }

    /// Matches a negation, a condition or a deferral: "not", "if", "tomorrow".
    fn match_negation_or_condition(self, index: usize) -> Option<usize> {
        let rest = &self.words[index..];
        let negation =
            NEGATIONS.match_prefix(rest).filter(|_| WordList::new("not_far_from").match_prefix(rest).is_none());
        // "Only with Anna" restricts the command, and "the only chair" describes its object.
        let restriction = (rest[0] == "only" && DETERMINERS.match_suffix(&self.words[..index]).is_none()).then_some(1);
        negation.or(RESERVATIONS.match_prefix(rest)).or(HEDGES.match_prefix(rest)).or(restriction)
    }

    /// Matches a statement such as "the sofa is old", but not "the sofa that is old" or "the sofa is by the door".
    fn match_statement(self, index: usize) -> Option<usize> {
        let describes = WordList::new("that which it there and").match_suffix(&self.words[..index]).is_some();
        let is_locative = |length: usize| {
            let rest = &self.words[index + length..];
            let is_in_where_clause = self.phrase.get_clause_before(index).iter().any(|word| word == "where");
            is_in_where_clause
                || (LOCATIVES.match_prefix(rest).is_some() && rest.iter().any(|word| self.is_location(word)))
        };
        COPULAS.match_prefix(&self.words[index..]).filter(|&length| !describes && !is_locative(length))
    }

    /// Matches a time: "next year", "shortly", or a preposition without a location, as in "at five" and "on cue".
    fn match_time(self, index: usize) -> Option<usize> {
        let word = self.words[index].as_str();
        let ends_group = |length: &usize| self.get_noun_group(index + length).is_empty();
        let ends_phrase = index + 1 == self.words.len() && DETERMINERS.match_suffix(&self.words[..index]).is_none();
        let is_adverb = ends_phrase && word.ends_with("ly") && !MANNERS.contains(word);
        let named = TIMES.match_prefix(&self.words[index..]).filter(ends_group).or(is_adverb.then_some(1));
        if named.is_some() || !(is_preposition(word) || word == "for") {
            return named;
        }
        let object = self.get_noun_group(index + 1);
        if !WordList::new("at in on by around for within").contains(word) {
            let is_hour = |word: &String| HOURS.contains(word) || word.parse::<u8>().is_ok();
            return matches!(object, [word] if is_hour(word)).then_some(2);
        }
        let is_spatial = match (word, object.first().map(String::as_str)) {
            ("on" | "by" | "around", None | Some("a" | "an" | "the")) | ("in", Some("the")) => true,
            // Matches "in between", unless the utterance was truncated.
            (_, None) => index + 1 < self.words.len(),
            _ => object.iter().any(|word| self.is_location(word)),
        };
        (!is_spatial).then_some(1 + object.len())
    }

    /// Matches a clause about a person, such as "I call" or "you like", but not "behind you".
    fn match_speaker(self, index: usize) -> Option<usize> {
        let is_anchor = WordList::new("me you us").contains(&self.words[index])
            && self.phrase.get_clause_before(index).last().is_some_and(|word| is_link(word))
            && self.get_noun_group(index + 1).is_empty();
        (SPEAKERS.contains(&self.words[index]) && !is_anchor).then(|| self.phrase.get_clause_from(index).len())
    }

    /// Matches words after a pause that do not continue the object's description.
    fn match_parenthetical(self, index: usize) -> Option<usize> {
        let last = self.words[..index].last().filter(|_| self.phrase.is_break(index))?;
        let is_unfinished =
            DETERMINERS.contains(last) || is_adjective(last) || (is_preposition(last) && !self.is_location(last));
        let clause = self.phrase.get_clause_from(index);
        let start =
            clause.iter().position(|word| !WordList::new("and just directly straight").contains(word)).unwrap_or(0);
        let (first, rest) = clause[start..].split_first()?;
        let describes = if first == "the" {
            let noun = rest.iter().find(|word| *word == "one" || is_noun(word, self.classes));
            noun.is_some_and(|noun| noun == "one" || self.words[..index].contains(noun))
        } else if RELATIVES.contains(first) {
            rest.iter().any(|word| is_adjective(word) || RELATIONS.contains(word) || self.is_location(word))
        } else {
            first == "ahead" || (is_link(first) && (!rest.is_empty() || is_preposition(first)))
        };
        (!is_unfinished && !describes).then_some(clause.len())
    }

    /// Matches a second noun phrase without a link to the first: "the table make that the chair".
    fn match_unlinked_noun(self, index: usize) -> Option<usize> {
        let (last, earlier) = self.phrase.get_clause_before(index).split_last()?;
        let is_verb = WordList::new("that which it").match_suffix(earlier).is_some() && last.ends_with('s');
        // "The, the chair" is a disfluency, and "next two the door" is a recognition error.
        let is_linked = is_link(last) || is_verb || ARTICLES.contains(last) || MISHEARD_TO.contains(last);
        (ARTICLES.contains(&self.words[index]) && !is_linked).then(|| self.phrase.get_clause_from(index).len())
    }

    /// Matches a location defined only by its distance: "somewhere far from the sofa", but not "the chair far from the
    /// sofa".
    fn match_retreat(self, index: usize) -> Option<usize> {
        let (before, rest) = self.words.split_at(index);
        let length = WordList::new("away_from far_from from clear_of out_of besides").match_prefix(rest)?;
        let has_target = before.iter().any(|word| word == "one" || is_noun(word, self.classes))
            || WordList::new("across opposite").match_suffix(before).is_some();
        (!has_target).then_some(length)
    }

    /// Matches non-descriptive words after the last noun. Some recognisers mark no pause in "the table, kids".
    fn match_trailing_words(self, index: usize) -> Option<usize> {
        let (before, rest) = self.words.split_at(index);
        let is_descriptive = |word: &String| {
            let is_name = word.len() == 1 || word.contains(|letter: char| letter.is_ascii_digit());
            let is_known = [NOUN_SUFFIXES, MANNERS, RELATIVES, HOURS].iter().any(|list| list.contains(word));
            is_name || is_known || is_preposition(word) || is_adjective(word) || self.is_location(word)
        };
        if !is_noun(before.last()?, self.classes) {
            return None;
        }
        // "Painted red" and "straight ahead" are classified by their second word.
        let is_premodifier = |word: &String| word.ends_with("ed") || WordList::new("just straight").contains(word);
        let is_described =
            is_descriptive(&rest[0]) || (is_premodifier(&rest[0]) && rest.get(1).is_some_and(is_descriptive));
        let has_anchor = rest[..rest.len() - 1].iter().any(|word| is_link(word));
        (!is_described && !has_anchor).then_some(rest.len())
    }

    /// Matches a truncated phrase, such as "the chair next to the".
    fn match_truncation(self, index: usize) -> Option<usize> {
        let is_open = |word: &String| {
            WordList::new("the a an my your to at and that which").contains(word) || RELATIONS.contains(word)
        };
        let is_complete =
            WordList::new("close_by near_by in_between nearest closest").match_suffix(self.words).is_some();
        (self.words[index..].iter().all(is_open) && !is_complete).then_some(self.words.len() - index)
    }

    /// Returns the words from `index` up to the next preposition or relative clause.
    fn get_noun_group(self, index: usize) -> &'a [String] {
        let rest = &self.words[index..];
        let is_group_end = |word: &String| is_preposition(word) || WordList::new("that which").contains(word);
        &rest[..rest.iter().position(is_group_end).unwrap_or(rest.len())]
    }

    fn is_location(self, word: &str) -> bool {
        SIDES.contains(word) || ROOMS.contains(word) || LOCATIONS.contains(word) || is_noun(word, self.classes)
    }
}

fn is_preposition(word: &str) -> bool {
    RELATIONS.contains(word) || PREPOSITIONS.contains(word) || (LINKS.contains(word) && !SIDES.contains(word))
}

fn is_link(word: &str) -> bool {
    RELATIONS.contains(word) || PREPOSITIONS.contains(word) || LINKS.contains(word) || word.ends_with("ing")
}
