//! Parses an utterance into its intent. Only a fully parsed utterance is accepted as a motion command.

mod address;
mod bearing;
mod follow_up;
mod guard;
pub(crate) mod inquiry;
mod itinerary;
pub(crate) mod names;
pub(crate) mod nouns;
mod phrase;
mod route;
mod side;
mod stop;
mod teaching;
mod transcript;
pub(crate) mod words;

use std::ops::Range;

use address::trim_address;
pub use bearing::Bearing;
pub(crate) use follow_up::MAX_FOLLOW_UP_WORD_COUNT;
use groundcap_scene::messages::Intent;
pub use guard::Objection;
use guard::{find_objection, find_tail_objection};
pub use inquiry::{Relation, Topic};
pub use itinerary::{Anaphor, Step};
use nouns::is_noun;
pub use phrase::{Condition, NounPhrase};
use route::{Route, find_phrase_end, match_motion_verb, match_task_verb};
pub use side::{Approach, Side};
pub use teaching::{ReferentKind, Teaching};
use transcript::Transcript;
use words::*;

use crate::limits::MAX_COMMAND_CHARACTERS;

const MAX_SMALL_TALK_WORD_COUNT: usize = 10;
/// After one of `ABILITY_MODALS`, these verbs form a question about reachability.
const ABILITY_MODALS: WordList = WordList::new("can_you could_you will_you would_you");
const ABILITY_VERBS: WordList = WordList::new("reach get make_it make_your_way find_your_way");

/// One parsed command.
#[derive(Clone, Debug, PartialEq)]
pub struct Utterance {
    pub content: Content,
    /// False for recognised speech that lacks a required wake word.
    pub is_addressed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// The utterance names no object: silence, small talk, "turn left", "follow me".
    NoObject(Verb),
    /// A stop command: "stop", "no", or a prohibition that may concern motion.
    Stop,
    /// A prohibition that is not a stop: "don't stop", "don't look for the sofa".
    Prohibition,
    /// An affirmative reply: "yes".
    Affirmation,
    /// A query for the object inventory: "what do you see?"
    InventoryQuestion,
    /// A query for the robot's position: "where are you?"
    PositionQuestion,
    Teaching(Teaching),
    Reference(Reference),
    /// Longer than [`MAX_COMMAND_CHARACTERS`].
    TooLong,
}

/// A parsed reference to an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// The phrase for the model: lower case, without verb, fillers, side and bearing.
    pub words: Vec<String>,
    pub request: Request,
    pub bearing: Option<Bearing>,
    /// The phrase omits its noun, as "the one by the door" and "the nearest" do.
    pub is_elliptical: bool,
    /// The original phrase, with its bearing and a comma for each pause.
    spoken_phrase: String,
}

/// The action that is requested for the object.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Request {
    pub verb: Verb,
    /// The topic of a question about the object.
    pub topic: Option<Topic>,
    /// The reason why the phrase is not accepted as a plain description of the object.
    pub objection: Option<Objection>,
    pub approach: Approach,
    /// Turns, steps or waypoints precede the destination.
    pub has_maneuvers: bool,
    /// Whether the command has further destinations.
    pub has_other_destinations: bool,
    /// A second clause follows: "and switch on the lamp".
    pub has_later_steps: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    Go,
    /// A rotation without a verb of travel: "turn to face the sofa".
    Turn,
    /// A search request: "where is the sofa?", "find the sofa".
    Find,
    /// A question about the object: "is the fridge open?"
    Question,
    /// A task other than search or navigation: "bring me the backpack".
    Task,
    /// Unknown words precede the phrase: "I have lost my bag".
    Other,
    /// A bare noun phrase.
    #[default]
    None,
}

impl Verb {
    pub fn to_intent(self) -> Intent {
        match self {
            Self::Go => Intent::Go,
            Self::Find | Self::None => Intent::Find,
            Self::Question => Intent::Question,
            Self::Turn | Self::Task | Self::Other => Intent::Other,
        }
    }
}

/// Returns the phrase of `command` that is passed to a model with these `classes`, if it names an object.
pub fn referring_phrase(command: &str, classes: &[String]) -> Option<String> {
    parse_reference(command, classes).map(|reference| reference.words.join(" "))
}

/// Returns "go to" and the noun phrase of `command`, if it names an object.
pub fn rephrase_as_motion_command(command: &str, classes: &[String]) -> Option<String> {
    parse_reference(command, classes).map(|reference| format!("go to {}", reference.spoken_phrase))
}

fn parse_reference(command: &str, classes: &[String]) -> Option<Reference> {
    match Utterance::parse(command, &[], false, classes).content {
        Content::Reference(reference) => Some(reference),
        _ => None,
    }
}

impl Utterance {
    pub fn parse(text: &str, wake_words: &[String], needs_wake_word: bool, classes: &[String]) -> Self {
        let limit = text.char_indices().nth(MAX_COMMAND_CHARACTERS).map(|(limit, _)| limit);
        let transcript = Transcript::new(&text[..limit.unwrap_or(text.len())]);
        let trimmed = trim_address(&transcript.words, wake_words);
        let is_addressed = trimmed.has_wake_word || !needs_wake_word;
        let (core_start, core) = (trimmed.range.start, transcript.slice(trimmed.range));
        let is_affirmation = AFFIRMATIONS.covers(&core.words)
            || (core.words.is_empty() && AFFIRMATIONS.find(&transcript.words).is_some());
        // Stops are detected before the length check, because a faulty recogniser may repeat a stop word indefinitely.
        let is_stop = stop::is_stop(&transcript, wake_words, !is_addressed)
            || (limit.is_some() && stop::has_stop_in_long_text(text, wake_words, !is_addressed));
        let asks_ability = ABILITY_MODALS.find(&transcript.words[..core_start]).is_some()
            && ABILITY_VERBS.match_prefix(&core.words).is_some()
            && !normalise_text(text.get(..limit.unwrap_or(text.len())).unwrap_or_default()).contains("please");
        let mut content = if is_stop {
            Content::Stop
        } else if limit.is_some() {
            Content::TooLong
        } else if stop::PROHIBITIONS.match_prefix(&core.words).is_some() {
            Content::Prohibition
        } else if is_affirmation {
            Content::Affirmation
        } else if let Some(teaching) = Teaching::parse(&core, text, classes) {
            Content::Teaching(teaching)
        } else {
            parse_content(&core.join_names(classes), classes)
        };
        if let Content::Reference(Reference { request, .. }) = &mut content
            && asks_ability
            && request.verb == Verb::Go
        {
            request.verb = Verb::Question;
        }
        Self { content, is_addressed }
    }

    pub fn get_intent(&self) -> Intent {
        match &self.content {
            Content::Reference(Reference { request: Request { verb, .. }, .. })
            | Content::NoObject(verb @ (Verb::Go | Verb::Question)) => verb.to_intent(),
            Content::Stop => Intent::Stop,
            Content::InventoryQuestion | Content::PositionQuestion => Intent::Question,
            Content::Teaching(_) => Intent::Teach,
            _ => Intent::Other,
        }
    }
}

fn parse_content(transcript: &Transcript, classes: &[String]) -> Content {
    if inquiry::POSITION_QUESTIONS.covers(&transcript.words) {
        return Content::PositionQuestion;
    } else if let Some((topic, words)) = Topic::parse(&transcript.words) {
        let phrase = Transcript::from_words(words);
        let verb = if matches!(topic, Topic::Location | Topic::All) { Verb::Find } else { Verb::Question };
        let request = Request { verb, topic: Some(topic), ..Request::default() };
        // A second clause, as in "describe the sofa and go to it", is left to the general parser.
        if find_phrase_end(&phrase, 0, classes) == phrase.words.len()
            && let Some(reference) = Reference::parse(&phrase, request, classes)
        {
            return Content::Reference(Reference { request, ..reference });
        }
    }
    let route = Route::parse(transcript, classes);
    if route.as_ref().is_none_or(|route| route.destination.is_none())
        && INVENTORY_QUESTIONS.find(&transcript.words).is_some()
    {
        return Content::InventoryQuestion;
    }
    let (request, phrase) = match route {
        Some(route) => parse_route(transcript, &route, classes),
        None => parse_sentence(transcript, classes),
    };
    Reference::parse(&transcript.slice(phrase), request, classes)
        .map_or(Content::NoObject(request.verb), Content::Reference)
}

/// Returns the request of a motion command, and the range of its destination's phrase.
fn parse_route(transcript: &Transcript, route: &Route, classes: &[String]) -> (Request, Range<usize>) {
    let destination = route.destination.clone().unwrap_or_default();
    let (approach, length) =
        Approach::parse(&transcript.words[route.marker.clone()], &transcript.words[destination.clone()]);
    let find_in = |range: &Range<usize>| find_objection(&transcript.slice(range.clone()), classes);
    let tail = transcript.slice(destination.end..transcript.words.len());
    let objection = route.skipped_phrases.iter().find_map(find_in).or_else(|| find_tail_objection(&tail, classes));
    let request = Request {
        verb: if route.has_travel { Verb::Go } else { Verb::Turn },
        topic: None,
        objection: objection.or(route.ends_before_destination.then_some(Objection::PartialDistance)),
        approach,
        has_maneuvers: route.has_maneuvers,
        has_other_destinations: route.has_other_destinations,
        has_later_steps: route.has_later_steps,
    };
    (request, destination.start + length..destination.end)
}

/// Returns the request of a sentence that is not a motion command, and the range of its first noun phrase.
fn parse_sentence(transcript: &Transcript, classes: &[String]) -> (Request, Range<usize>) {
    let words = transcript.words.as_slice();
    let skip_lead_in = |start: usize| start + count_lead_in_words(&words[start..], classes);
    // "I need you at the sofa" is not a search request.
    let search =
        SEARCHES.match_prefix(words).filter(|_| WordList::new("i_need_you i_want_you").match_prefix(words).is_none());
    let task = match_task_verb(words);
    let (verb, start) = match (search.max(task), skip_lead_in(0)) {
        (Some(length), _) => (if search >= task { Verb::Find } else { Verb::Task }, skip_lead_in(length)),
        (None, start) if QUESTION_WORDS.match_prefix(words).is_some() => (Verb::Question, start),
        (None, start) if match_motion_verb(words).is_some() && VIEWPOINTS.match_prefix(words).is_none() => {
            (Verb::Other, start)
        }
        (None, 0) => (Verb::None, 0),
        (None, start) => (Verb::Other, start),
    };
    let end = if verb == Verb::None { words.len() } else { find_phrase_end(transcript, start, classes) };
    let (approach, length) = Approach::parse(&[], &words[start..end]);
    (Request { verb, approach, has_later_steps: end < words.len(), ..Request::default() }, start + length..end)
}

impl Reference {
    fn parse(phrase: &Transcript, mut request: Request, classes: &[String]) -> Option<Self> {
        request.objection = find_objection(phrase, classes).or(request.objection);
        let mut words = phrase.words.clone();
        // Drops the last word of "tell me where the sofa is".
        let copula_length = COPULAS.match_suffix(&words).filter(|_| !matches!(request.verb, Verb::Go | Verb::None));
        words.truncate(words.len() - copula_length.unwrap_or(0));
        let spoken_phrase = phrase.slice(0..words.len()).to_string();
        let bearing = Bearing::extract(&mut words);
        let noun_index = words.iter().position(|word| is_noun(word, classes));
        let is_elliptical =
            follow_up::omits_noun(&words, noun_index, classes) || (bearing.is_some() && has_only_determiners(&words));
        let has_noun = noun_index.is_some() && !is_elliptical;

        let has_determiner = DETERMINERS.match_prefix(&words).is_some();
        let is_description = DESCRIPTION_MARKERS.find(&words).is_some_and(|marker| marker.end < words.len());
        let noun_phrase = NounPhrase::parse(&words, false, classes);
        let names_object = has_noun
            || noun_phrase.head.is_some()
            || is_elliptical
            || is_description
            || (has_determiner && !has_only_determiners(&words));
        let subject = &words[..COPULAS.find(&words).map_or(words.len(), |copula| copula.start)];
        let is_abstract =
            !has_noun && words.len() <= MAX_SMALL_TALK_WORD_COUNT && ABSTRACT_NOUNS.match_suffix(subject).is_some();
        // "Find gizmo" names an object, and "where are you" does not.
        let is_search_term =
            matches!(request.verb, Verb::Find | Verb::Go) && !has_only_determiners(&words) && !PRONOUNS.covers(&words);
        if is_abstract || !(names_object || is_search_term) {
            return None;
        }
        // Without a determiner, unknown words before the noun may be a verb: "geh zum sofa", "leave sofa".
        let is_modifier = |word: &String| {
            is_adjective(word) || is_noun(word, classes) || ROOMS.contains(word) || ROOM_PARTS.contains(word)
        };
        let may_start_with_verb = !has_determiner
            && !words[..noun_phrase.head_index].iter().all(is_modifier)
            && RELATIONS.match_prefix(&words).is_none();
        if request.verb == Verb::None && (may_start_with_verb || request.objection == Some(Objection::Unparsed)) {
            request.verb = Verb::Other;
        }
        Some(Self { words, request, bearing, is_elliptical, spoken_phrase })
    }

    /// Returns whether any matching object satisfies the request, as in "go to a chair".
    pub fn accepts_any(&self) -> bool {
        (matches!(self.request.verb, Verb::Go | Verb::Find) || self.request.topic.is_some())
            && INDEFINITES.match_prefix(&self.words).is_some()
    }
}

/// Returns the number of words before the first article, if they do not describe the object.
fn count_lead_in_words(words: &[String], classes: &[String]) -> usize {
    let before = &words[..ARTICLES.find(words).map_or(0, |article| article.start)];
    // In "gizmo next to the kettle" the article is the anchor's, but not in "sit yourself next to the kettle".
    let names_anchor = RELATIONS.find(before).is_some() && PRONOUNS.find(before).is_none();
    let excludes = NEGATIONS.match_suffix(before).or(RESERVATIONS.match_suffix(before)).is_some();
    let describes =
        before.iter().any(|word| word == "one" || is_noun(word, classes)) || VIEWPOINTS.find(before).is_some();
    let presents = WordList::new("this_is these_are it_is there_is there_are").covers(before);
    if names_anchor || excludes || describes || presents { 0 } else { before.len() }
}

fn has_only_determiners(words: &[String]) -> bool {
    words.iter().all(|word| DETERMINERS.contains(word))
}

#[cfg(test)]
mod tests;
