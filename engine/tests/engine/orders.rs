//! Tests motion commands in natural phrasing, and the replies to other utterances.

use groundcap_engine::{Intent, RobotPose, Status, referring_phrase};

use crate::fake_grounder::build_map;
use crate::rooms::*;

#[test]
fn turns_steps_and_waypoints_before_the_command_are_skipped() {
    let map = build_map(&Site::make_room().to_scan()).unwrap();
    for text in [
        "Spin round and go to the sofa.",
        "Turn left, then walk over to the sofa.",
        "Walk forward to the sofa.",
        "Turn to your right and head to the sofa.",
        "first go to the sofa",
        "turn right walk straight then head to the sofa",
        "Take a few steps back, hang a left at the table and cross the room to the sofa.",
        "Go to the far wall, turn 90 degrees to the left and stand by the sofa.",
        "Walk past the table to the sofa",
        "walk by the table to the sofa",
        "Head towards the table, then turn left to face the sofa.",
        "Go forward and turn right to face the sofa.",
        "Go over to the sofa and stand in front of it.",
        "Turn around and go to the sofa on your left.",
    ] {
        let answer = map.ground(text, None);
        assert!(answer.should_move && answer.intent == Intent::Go && is_at(&answer.candidates[0], SOFA), "{answer:?}");
    }
}

#[test]
fn a_second_clause_does_not_change_the_target_and_the_reply_declines_it() {
    let map = build_map(&Site::make_room().to_scan()).unwrap();
    for tail in [
        " and switch on the lamp",
        " and come back",
        ", then tidy up the table",
        " to pick up the bag",
        " and face the table",
    ] {
        let answer = map.ground(&format!("go to the sofa{tail}"), None);
        assert!(answer.should_move && is_at(&answer.candidates[0], SOFA), "{answer:?}");
        assert_eq!(answer.reply, "I found the sofa, but I cannot do the other steps.");
    }
}

#[test]
fn a_description_is_not_split_at_a_word_that_could_be_a_verb() {
    let classes = [];
    for phrase in [
        "the shelf with books and water bottles",
        "the cabinet with two doors and open shelves",
        "the chair which is red",
    ] {
        assert_eq!(referring_phrase(&format!("go to {phrase}"), &classes).as_deref(), Some(phrase));
    }
}

#[test]
fn command_with_several_destinations_offers_the_last() {
    let map = build_map(&Site::make_room().to_scan()).unwrap();
    let (answer, question) = map.ground_in_dialogue("go to the table, turn left and walk to the sofa", None, None);
    assert_eq!(answer.reply, "I can go to only one place. Do you mean the sofa?");
    let (answer, _) = map.ground_in_dialogue("yes", None, question.as_ref());
    assert!(answer.should_move && is_at(&answer.candidates[0], SOFA));
}

#[test]
fn a_reply_gives_the_reason_for_not_moving_and_repeats_no_unparsed_words() {
    let map = build_map(&Site::make_room().to_scan()).unwrap();
    let held = |reason| format!("I found the sofa, but I am not going there, as {reason}.");
    for (text, intent, reply) in [
        ("bring me the sofa", Intent::Other, held("I cannot do that task")),
        ("is the sofa free?", Intent::Question, held("that was a question, which I cannot answer")),
        ("geh zum Sofa", Intent::Other, held("I heard no order that I understand")),
        ("go to the sofa at five", Intent::Go, held("the order may be conditional or for later")),
        ("go to the sofa kids", Intent::Go, held("I did not understand the whole order")),
        ("turn to face the sofa", Intent::Other, held("I was only told to turn, which I cannot do on its own")),
        ("where is the sofa?", Intent::Find, "I found the sofa in the living room, next to the chair.".into()),
        ("where are you?", Intent::Question, "I cannot answer that, as I do not know where I am.".into()),
        ("go to the gizmo", Intent::Go, "I cannot find what you asked for, so I am not moving.".into()),
        (
            "go three steps to the left",
            Intent::Go,
            "I am not moving, as I can only go to an object, and I heard none.".into(),
        ),
        ("follow me", Intent::Other, "I cannot do that, as I can only find an object or go to it.".into()),
    ] {
        let answer = map.ground(text, None);
        assert_eq!((answer.intent, answer.reply, answer.should_move), (intent, reply, false), "{text}");
    }
}

#[test]
fn the_goal_is_on_the_side_that_was_named() {
    // The wardrobe's rear face adjoins the wall at x = WIDTH, so +y is to the left of an observer who faces it.
    let wardrobe = [WIDTH - 0.55, 1.8];
    let map = build_map(&Site::make_room().with_object("wardrobe", wardrobe, [0.6, 1.0]).to_scan()).unwrap();
    let get_offset = |text: &str, center: [f64; 2], robot| {
        let answer = map.ground(text, robot);
        assert!(answer.should_move && is_at(&answer.candidates[0], center), "{answer:?}");
        [0, 1].map(|axis| answer.goal.position[axis] - center[axis])
    };
    assert!(get_offset("go to the front of the wardrobe", wardrobe, None)[0] < -0.5);
    assert!(get_offset("go to the left side of the wardrobe", wardrobe, None)[1] > 0.5);
    assert!(get_offset("move to the right of the wardrobe", wardrobe, None)[1] < -0.5);
    assert!(get_offset("go to the end of the table", TABLE, None)[0].abs() > 0.7);
    let robot = Some(RobotPose { position: [TABLE[0], 4.0, 0.0], yaw: 0.0 });
    assert!(get_offset("go behind the table", TABLE, robot)[1] < -0.4);

    let blocked = map.ground("go behind the wardrobe", None);
    assert!(blocked.status == Status::Found && blocked.reply.contains("no free floor on that side"), "{blocked:?}");
    assert!(map.ground("go to the front of the table", None).reply.contains("cannot tell which side"));
}
