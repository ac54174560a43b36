use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn parse(text: &str) -> Content {
    parse_utterance(text, false).content
}

fn parse_utterance(text: &str, needs_wake_word: bool) -> Utterance {
    Utterance::parse(
        text,
        &["robot".into(), "Mister Rover".into(), "groundcap".into()],
        needs_wake_word,
        &["plinth".into()],
    )
}

impl Reference {
    fn to_text(&self) -> String {
        self.words.join(" ")
    }

    fn is_plain_motion_command(&self) -> bool {
        self.request.verb == Verb::Go && self.request.objection.is_none()
    }
}

fn parse_reference(text: &str) -> Reference {
    match parse(text) {
        Content::Reference(reference) => reference,
        other => panic!("{text:?} is {other:?}"),
    }
}

#[test]
fn parsing_ignores_wake_words_fillers_case_and_punctuation() {
    let plain = parse_reference("go to the chair by the window");
    assert_eq!((plain.to_text().as_str(), &plain.request.verb), ("the chair by the window", &Verb::Go));
    for text in [
        " Go to the chair, by the window.",
        "Hey robot, could you please, um, go over to the chair by the window? Thanks!",
        "OK MISTER ROVER: NAVIGATE TO THE CHAIR BY THE WINDOW, ROBOT",
        "[BLANK_AUDIO] (door closes) take me to the uh chair by the window and stop there",
        "go to the ｃhair by\u{a0}the window",
        "approach the chair (by the window)",
        "go to the chair by the window [NO_SPEECH] (no audio) (she laughs)",
        "Let’s go and stand next to the chair by the window",
    ] {
        let reference = parse_reference(text);
        assert!(reference.is_plain_motion_command() && reference.words == plain.words, "{text}");
    }
}

#[test]
fn empty_text_and_non_commands_have_no_object_reference() {
    let texts = ["", " ", "...", "you", "Thank you.", "Thanks for watching!", "[BLANK_AUDIO]", "(door slams)", "♪♪"];
    let more = ["Bye.", "hello robot", "how are you", "go to sleep", "go to", "have a nice day", "the weather is nice"];
    for text in texts.into_iter().chain(more) {
        assert!(matches!(parse(text), Content::NoObject(_)), "{text}");
    }
}

#[test]
fn stop_is_detected_at_any_position_except_as_a_noun() {
    let texts =
        ["Stop!", "robot please stop now", "no no stop", "wait", "Don't move.", "cancel that", "and stop", "stay"];
    for text in texts.into_iter().chain(["go to the sofa, no, wait", "(stop)", "emergency stop", "turn and stop"]) {
        assert_eq!(parse(text), Content::Stop, "{text}");
    }
    assert_eq!(parse(&"Stop. ".repeat(500)), Content::Stop);
    assert!(parse_reference("go to the stop sign").is_plain_motion_command());
    assert_eq!(parse("don't stop"), Content::Prohibition);
}

#[test]
fn stop_is_detected_despite_words_or_negations_in_other_clauses() {
    for text in [
        "Go to the nearest door. Stop!",
        "Go to a door, cancel",
        "Go to a door, wait!",
        "go to a door stop",
        "Watch the door! Stop!",
        "Go to the, uh, stop!",
        "Mind the bus stop",
        "Stop! Exit!",
        "Stop! Sign!",
        "cancel button",
        "Don't! Stop!",
        "No, don't. Stop.",
        "Never - stop",
        "Don't stop. Stop!",
        "Go to the door and... stop!",
        "Stay! Stay!",
        "Stand by.",
        "Stand by for the table",
        "Go to the table, forget that",
        "Go to the table, I take that back",
        "No, no, no!",
        "Watch out!",
        "Okay, that's enough.",
    ] {
        assert_eq!(parse(text), Content::Stop, "{text}");
    }
}

#[test]
fn a_prohibition_of_motion_is_a_stop() {
    for text in [
        "Don't go to the sofa",
        "please do not go near the bed",
        "you must never drive to the door",
        "Don't go!",
        "Don't come closer",
        "Do not go any further",
        "Don't move.",
        "Don't!",
        "Careful, don't hit the table",
        "I don't want you to go",
        "No further!",
        "Keep off the rug",
        "Stay away from the sofa",
        "Go to the sofa. Actually, don't.",
    ] {
        assert_eq!(parse(text), Content::Stop, "{text}");
    }
    assert_eq!(parse("don't look for the sofa"), Content::Prohibition);
}

#[test]
fn commands_preserve_the_description_text() {
    for phrase in [
        "the second chair from the door",
        "the table in the corner",
        "the chair at the desk",
        "the table with 4 chairs",
        "the table by two chairs",
        "a second chair",
        "table 4",
        "the stop button",
        "the night stand by the bed",
        "the dinner table",
        "the t.v. stand",
        "the chair next two the door",
        "the big, round, off-white table",
        "the, uh, chair",
        "the chair, the one by the door",
        "the chair. It is next to the door",
        "the chair, which is red",
        "the chair that faces the door",
        "the chair facing the gizmo",
        "the table that has a lamp on it",
        "the lamp in between the pillows and on the night table",
        "the bin in the pantry",
        "the box on top of the shelf",
        "the chair at the far end of the table",
        "the cabinet not far from the door",
        "the trash can in front of the window frame",
        "the tv stand",
        "the sofa bed",
        "table b",
        "the sofa over there",
        "the chair painted red",
        "the chair adjacent to the door",
        "the chair besides the door",
        "the chair close by",
        "the [red] chair",
        "the chair far from the door",
        "the gizmo across from the door",
    ] {
        let order = parse_reference(&format!("go to {phrase}"));
        let words: Vec<String> = split_words(phrase).into_iter().filter(|word| word != "uh").collect();
        assert_eq!((order.is_plain_motion_command(), order.words), (true, words), "{phrase}");
    }
    for text in [
        "go to the chair behind you",
        "go to the chair, on your left",
        "go to the chair, straight ahead",
        "go to the closest chair to me",
        "stand by the table",
        "go two the table",
        "(music) go to the table immediately (door closes)",
        "Go to the table, then stop. Thank you!",
    ] {
        assert!(parse_reference(text).is_plain_motion_command(), "{text}");
    }
}

#[test]
fn only_plain_commands_parse_as_motion() {
    for text in ["Where is the sofa?", "tell me where the sofa is", "find the sofa"] {
        assert_eq!(
            (parse_reference(text).request.verb, parse_reference(text).to_text()),
            (Verb::Find, "the sofa".into()),
            "{text}"
        );
    }
    assert_eq!(parse_reference("can you see the sofa").request.topic, Some(Topic::Existence));
    for text in ["the sofa", "plinth", "gizmo next to kettle", "the easel, the one by the door", "the easel"] {
        assert_eq!(parse_reference(text).request.verb, Verb::None, "{text}");
    }
}

#[test]
fn unknown_prefix_is_removed_and_prevents_motion() {
    for (text, phrase) in [
        ("I have lost my gizmo", "my gizmo"),
        ("trundle off towards a sofa", "a sofa"),
        ("wedge yourself next to the easel", "the easel"),
        ("nobody knows where the easel is", "the easel"),
        ("we never dust the chair by the door", "the chair by the door"),
    ] {
        assert_eq!((parse_reference(text).request.verb, parse_reference(text).to_text()), (Verb::Other, phrase.into()));
        assert!(!parse_reference(text).accepts_any());
    }
    for text in ["gizmo next to the kettle", "next to the bed is a lamp", "not the sofa", "facing the door a chair"] {
        assert_eq!(parse_reference(text).to_text(), text);
    }
}

#[test]
fn bearings_are_extracted_from_the_phrase() {
    for (text, bearing) in [
        ("the chair on my left", Bearing::Left),
        ("the chair that is to the left of you", Bearing::Left),
        ("the chair to your right hand side", Bearing::Right),
        ("the chair right behind you", Bearing::Behind),
        ("the chair in front of the robot", Bearing::Ahead),
        ("the nearest chair", Bearing::Nearest),
        ("the closest chair to you", Bearing::Nearest),
        ("the chair closest to me", Bearing::Nearest),
        ("the furthest chair", Bearing::Farthest),
    ] {
        assert_eq!(
            (parse_reference(text).bearing, parse_reference(text).to_text()),
            (Some(bearing), "the chair".into()),
            "{text}"
        );
    }
    for text in [
        "the chair nearest the door",
        "the closest chair to the door",
        "the chair left of the bed",
        "facing the door the chair on your left",
    ] {
        assert_eq!((parse_reference(text).bearing, parse_reference(text).to_text()), (None, text.into()));
    }
}

#[test]
fn follow_ups_are_completed_with_the_noun() {
    for (text, completed) in [
        ("The one by the door.", "the chair by the door"),
        ("the red one", "the red chair"),
        ("by the door", "the chair by the door"),
        ("the nearest", "the chair"),
    ] {
        assert!(parse_reference(text).is_follow_up(&[]), "{text}");
        assert_eq!(parse_reference(text).complete_phrase("chair").join(" "), completed);
    }
    assert_eq!(parse_reference("the second one").get_option_index(), Some(1));
    assert!(!parse_reference("one of the chairs").is_elliptical);
    for text in ["the taller one", "the leather one", "that one by the door", "the other red chair", "the stool"] {
        assert!(parse_reference(text).is_follow_up(&[]), "{text}");
    }
    assert!(parse_reference("the chair at the table and in the middle of the room").is_follow_up(&[]));
    for text in ["the one by the door is broken", "that one", "the other one", "this chair", "the one by the"] {
        assert!(!parse_reference(text).is_follow_up(&[]), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_parses_and_negation_prevents_motion(
        before in "((go|to|the|one|nearest|you|is|robot|and|chair|my|left|\\PC{0,3}|[\\[(*<>)\\]]) ){0,8}",
        after in "((go|to|the|one|closest|me|sofa|\\PC{0,3}) ){0,6}",
    ) {
        parse(&format!("{before}{after}"));
        let negated = parse(&format!("{before} don't {after}"));
        let goes = matches!(negated, Content::Reference(reference) if reference.is_plain_motion_command());
        prop_assert!(!goes);
    }
}

#[test]
fn objections_are_classified_by_kind() {
    use Objection::{Conditional, Unparsed};
    for (tail, objection) in [
        (" at five", Conditional),
        (" when I call", Conditional),
        (" and switch on the lamp if I call", Conditional),
        (". Bad idea.", Unparsed),
        (" and come back. Bad idea.", Unparsed),
    ] {
        assert_eq!(parse_reference(&format!("go to the table{tail}")).request.objection, Some(objection), "{tail}");
    }
}

#[test]
fn stop_is_detected_inside_terminal_codes() {
    for text in
        ["\u{1b}[32mStop\u{1b}[0m", "\u{1b}[2K\r\u{1b}[38;5;71m St\u{1b}[0m\u{1b}[38;5;160mop\u{1b}[0m", "\u{1b}stop"]
    {
        assert_eq!(parse(text), Content::Stop, "{text:?}");
    }
}

#[test]
fn wake_word_is_accepted_at_the_start_or_end() {
    for text in ["Robot, go to the sofa", "OK, ground cap. Go to the sofa", "go to the sofa, Mister Rover, thanks"] {
        assert!(parse_utterance(text, true).is_addressed, "{text}");
    }
    for text in [
        "go to the sofa",
        "go to the robot",
        "go to the chair by the big robot",
        "go to the robot dock",
        "robots go to the sofa",
    ] {
        assert!(!parse_utterance(text, true).is_addressed, "{text}");
    }
}

#[test]
fn overheard_narrative_is_ignored_and_stops_require_no_wake_word() {
    for text in [
        "I can't wait for the weekend",
        "We stopped at the shop",
        "They had to cancel the meeting",
        "I'll wait outside",
        "She didn't stop talking",
        "The bus stop is closed",
        "I'm not going to the party",
        "I don't want to go to the dentist",
        "Don't worry about it",
    ] {
        assert_ne!(parse_utterance(text, true).content, Content::Stop, "{text}");
    }
    for text in [
        "Stop",
        "wait",
        "no",
        "I said stop",
        "I need you to stop",
        "it won't stop",
        "we have to stop",
        "I think that's too close stop",
        "go to stop",
        "Don't go there",
        "I don't want you to move",
        "oh no hold on",
        "can we please wait",
    ] {
        assert_eq!(parse_utterance(text, true).content, Content::Stop, "{text}");
    }
}

#[test]
fn stop_is_detected_when_elongated_spelled_or_split_by_invisible_characters() {
    for text in ["stoooop", "stopstopstop", "S-T-O-P", "waaait", "noooo", "sto\u{200b}p", "st\u{ad}op", "𝐒𝐓𝐎𝐏"]
    {
        assert_eq!(parse_utterance(text, true).content, Content::Stop, "{text}");
    }
    assert!(parse_reference("go to the chair by the stoop").is_plain_motion_command());
}

#[test]
fn an_idiom_for_stopping_is_a_stop() {
    for text in ["woah", "stay right there", "hold your position", "Hold up!", "that's far enough", "no not there"] {
        assert_eq!(parse_utterance(text, true).content, Content::Stop, "{text}");
    }
    assert!(parse_reference("go to the chair that is too close to the door").is_plain_motion_command());
}

#[test]
fn echo_of_the_robots_refusal_is_not_a_stop() {
    for text in [
        "I found the sofa, but I am not going there, as I did not hear my wake word.",
        "i found the sofa but i'm not going there as it is on another storey",
    ] {
        assert_ne!(parse_utterance(text, true).content, Content::Stop, "{text}");
    }
    assert_eq!(parse_utterance("but I am not going there stop", true).content, Content::Stop);
}

#[test]
fn partial_approach_command_prevents_motion() {
    for text in [
        "go two metres towards the sofa",
        "take one step toward the sofa",
        "move slightly closer to the sofa",
        "go halfway to the sofa",
        "step back and face the sofa",
        "back up and turn to the sofa",
        "walk away to face the sofa",
    ] {
        assert_eq!(parse_reference(text).request.objection, Some(Objection::PartialDistance), "{text}");
    }
    for text in [
        "turn right and step towards the sofa",
        "go back to face the sofa",
        "go back to the sofa",
        "take two steps to the sofa",
        "take a step, then walk towards the sofa",
        "take a step back, then go to the sofa and face it",
        "take a step towards the sofa, then go to it",
    ] {
        assert!(parse_reference(text).is_plain_motion_command(), "{text}");
    }
}

#[test]
fn a_season_event_or_signal_defers_a_command() {
    for tail in ["in the winter", "at the end of the meeting", "on the beep", "with my permission"] {
        let objection = parse_reference(&format!("go to the table {tail}")).request.objection;
        assert_eq!(objection, Some(Objection::Conditional), "{tail}");
    }
    assert!(parse_reference("go to the table in the meeting room").is_plain_motion_command());
}

#[test]
fn request_for_the_robot_is_not_parsed_as_a_search() {
    assert_eq!(parse_reference("I need you at the sofa").request.verb, Verb::Other);
    assert_eq!(parse_reference("I need a chair").request.verb, Verb::Find);
}
