//! Formats the robot's replies. They are built from labels, descriptions and known nouns, never from the command text.

use groundcap_scene::messages::{Answer, Object, Status};

use super::Query;
use crate::map::StoreyRelation;
use crate::motion_policy::Veto;
use crate::speech::names::to_plain_text;
use crate::speech::nouns::normalise_label;
use crate::speech::{MAX_FOLLOW_UP_WORD_COUNT, Objection, Request, Verb};

const MAX_INVENTORY_CLASS_COUNT: usize = 6;

/// Converts `label` to its spoken form.
pub fn to_noun(label: &str) -> String {
    if label.starts_with("other") { "object".into() } else { normalise_label(label) }
}

/// Returns an object's description without its article, if it is a noun phrase that is short enough to be repeated.
pub fn get_short_description(object: &Object) -> Option<&str> {
    let (article, phrase) = object.description.split_once(' ')?;
    let is_short = phrase.split(' ').count() < MAX_FOLLOW_UP_WORD_COUNT && !phrase.contains('.');
    (matches!(article, "a" | "an" | "the") && is_short).then_some(phrase)
}

pub fn format_object_name(object: &Object, uses_description: bool) -> String {
    let description = get_short_description(object).filter(|_| uses_description);
    format!("the {}", description.map_or_else(|| to_noun(&object.label), String::from))
}

/// Converts a taught name to the robot's perspective: "your desk" for "my desk".
pub fn format_spoken_name(name: &str) -> String {
    let (first_word, rest) = name.split_once(' ').unwrap_or((name, ""));
    match first_word.to_lowercase().as_str() {
        "my" => format!("your {rest}"),
        "your" => format!("my {rest}"),
        "a" | "an" | "the" => format!("the {rest}"),
        "our" | "his" | "her" | "their" => name.into(),
        _ if name.contains(['\'', '’']) || name.starts_with(char::is_uppercase) || name.ends_with(char::is_numeric) => {
            name.into()
        }
        _ => format!("the {name}"),
    }
}

/// Returns the name of a room or a place.
pub fn format_location_name(location: &Object) -> String {
    format_spoken_name(&location.description)
}

pub fn add_indefinite_article(noun: &str) -> String {
    format!("{} {noun}", if noun.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" })
}

/// `name` is the spoken form of the head noun of `query`, and `room` is the room that the query names.
pub(super) fn format_not_found(query: &Query, name: Option<String>, room: Option<String>) -> String {
    let Some(noun) = &query.phrase.head else { return "I cannot find what you asked for".into() };
    let is_described = query.words.len() > noun.split(' ').count() + 1;
    let name = name.unwrap_or_else(|| format!("the {}", to_plain_text(noun)));
    let room = room.map(|room| format!(" in {room}")).unwrap_or_default();
    match query.bearing {
        _ if is_described => format!("I cannot find {name} that you describe{room}"),
        Some(bearing) => format!("I cannot find {name} {}", bearing.to_spoken()),
        None => format!("I cannot find {name}{room}"),
    }
}

/// Formats the question for several `options`, the first of which have `hints`. `has_more` indicates further matches.
pub fn format_options(options: &[&Object], hints: &[String], has_more: bool) -> String {
    let is_one_class = options.iter().all(|option| option.label == options[0].label);
    let objects = format_count(options.len(), &if is_one_class { to_noun(&options[0].label) } else { "object".into() });
    let objects = if has_more { format!("at least {objects}") } else { objects };
    match format_list(hints, "or") {
        _ if hints.is_empty() => format!("I see {objects} that fit: which one do you mean"),
        list if hints.len() == options.len() || hints.len() == 1 => {
            format!("I see {objects} that fit: do you mean {list}")
        }
        list => format!("I see {objects} that fit, such as {list}: which one do you mean"),
    }
}

/// Appends the veto reason, the `notes` and the final punctuation to the reply of `answer`.
pub fn complete_reply(
    answer: &Answer,
    request: Request,
    target_storey: Option<StoreyRelation>,
    verdict: Result<(), Veto>,
    notes: &[String],
) -> String {
    let reply = &answer.reply;
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    let (reason, has_other_steps) = (
        verdict.err().filter(|_| request.topic.is_none()).and_then(format_veto_reason),
        request.has_later_steps || request.has_other_destinations,
    );
    let storey = match target_storey {
        Some(StoreyRelation::Upstairs) => " upstairs",
        Some(StoreyRelation::Downstairs) => " downstairs",
        _ => "",
    };
    match (answer.status, reason) {
        (Status::Found, Some(reason)) => format!("{reply}{storey}{notes}, but I am not going there, as {reason}."),
        (Status::Found, None) if has_other_steps => format!("{reply}{storey}{notes}, but I cannot do the other steps."),
        (Status::Found, None) if request.has_maneuvers => {
            format!("{reply}{notes}, and will take my own route instead of those steps.")
        }
        (Status::Found, None) => format!("{reply}{storey}{notes}."),
        (Status::Ambiguous, Some(reason)) => format!("I am not moving, as {reason}. {reply}{notes}?"),
        (Status::Ambiguous, None) if request.has_other_destinations => {
            format!("I can go to only one place. {reply}{notes}?")
        }
        (Status::Ambiguous, None) => format!("{reply}{notes}?"),
        (_, Some(reason)) => format!("{reply}{notes}, and I am not moving, as {reason}."),
        (_, None) if request.verb == Verb::Go => format!("{reply}{notes}, so I am not moving."),
        _ => format!("{reply}{notes}."),
    }
}

/// Returns the reply for an answer whose motion was revoked by a stop.
pub fn format_stopped_reply(answer: &Answer) -> String {
    let name = answer.candidates.first().map_or("it".into(), |target| format_object_name(target, false));
    let answer = Answer { status: answer.status, reply: format!("I found {name}"), ..Answer::default() };
    complete_reply(&answer, Request::default(), None, Err(Veto::Stopped), &[])
}

/// Returns `None` if no motion was requested, or if the status already explains the veto.
fn format_veto_reason(veto: Veto) -> Option<&'static str> {
    // A reason must not contain a wake word, because the robot's microphone receives its own replies.
    Some(match veto {
        Veto::NoOrder(Verb::Go | Verb::Find | Verb::None) | Veto::NoTarget => return None,
        Veto::NoOrder(Verb::Turn) => "I was only told to turn, which I cannot do on its own",
        Veto::NoOrder(Verb::Question) => "that was a question, which I cannot answer",
        Veto::NoOrder(Verb::Task) => "I cannot do that task",
        Veto::NoOrder(Verb::Other) => "I heard no order that I understand",
        Veto::Objection(Objection::Conditional) => "the order may be conditional or for later",
        Veto::Objection(Objection::Unparsed) => "I did not understand the whole order",
        Veto::Objection(Objection::PartialDistance) => "I can only go all the way to an object",
        Veto::NoWakeWord => "I did not hear my wake word",
        Veto::Stopped => "I was told to stop",
        Veto::StaleMap => "my map may be out of date",
        Veto::OtherStorey(StoreyRelation::Unknown) => "I do not know which storey I am on",
        Veto::OtherStorey(_) => "it is on another storey",
        Veto::NoFreeFloor => "I have seen no free floor to stand on beside it",
        Veto::NoPath => "I know no path to it",
        Veto::NoNavigator => "my navigator is not running",
    })
}

/// Returns a list such as "3 chairs, 1 table and 2 other objects".
pub fn format_inventory<'a>(objects: impl Iterator<Item = &'a Object>) -> String {
    let mut nouns: Vec<String> = objects.map(|object| to_noun(&object.label)).collect();
    nouns.sort_unstable();
    let mut groups: Vec<&[String]> = nouns.chunk_by(|a, b| a == b).filter(|group| group[0] != "object").collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    groups.truncate(MAX_INVENTORY_CLASS_COUNT);
    let other_count = nouns.len() - groups.iter().map(|group| group.len()).sum::<usize>();
    let others =
        (other_count > 0).then(|| format_count(other_count, if groups.is_empty() { "object" } else { "other object" }));
    let items: Vec<String> = groups.iter().map(|group| format_count(group.len(), &group[0])).chain(others).collect();
    if items.is_empty() { "nothing that I know".into() } else { format_list(&items, "and") }
}

pub fn format_count(count: usize, noun: &str) -> String {
    match (count, noun.strip_suffix("elf")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}elves"),
        _ if noun == "person" => format!("{count} people"),
        _ if noun == "mouse" => format!("{count} mice"),
        _ if noun.ends_with("ss") => format!("{count} {noun}es"),
        _ if noun.strip_suffix('y').is_some_and(|stem| !stem.ends_with(['a', 'e', 'o', 'u'])) => {
            format!("{count} {}ies", noun.trim_end_matches('y'))
        }
        _ if noun.ends_with('s') => format!("{count} {noun}"),
        _ if ["x", "ch", "sh"].iter().any(|ending| noun.ends_with(ending)) => format!("{count} {noun}es"),
        _ => format!("{count} {noun}s"),
    }
}

pub fn format_list(items: &[String], conjunction: &str) -> String {
    match items {
        [first @ .., last] if !first.is_empty() => format!("{} {conjunction} {last}", first.join(", ")),
        _ => items.concat(),
    }
}
