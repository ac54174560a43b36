//! The conditions for the status `found` and for `should_move`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use groundcap_engine::{Answer, Command, Intent, Mapper, Output, Parameters, Source, Status};
use groundcap_scene::messages::Time;

use crate::fake_grounder::{FakeGrounder, ScoreFn, make_mapper};
use crate::robot::*;
use crate::rooms::*;

const SOURCES: [Source; 4] = [Source::Command, Source::Speech, Source::Action, Source::Service];

/// Returns a robot in `Site::make_room` whose model gives these scores for every text.
fn make_robot_with_scores(get_score: ScoreFn) -> Robot {
    let robot = Robot::in_room();
    *robot.probe.score_override.lock().unwrap() = Some(get_score);
    robot
}

/// Scores the chair by the table, the chair by the sofa, and the sofa. The model's frame has y = 0 between the chairs.
fn make_scores<const BY_TABLE: u8, const BY_SOFA: u8, const SOFA: u8>() -> ScoreFn {
    |object| {
        let percent = match object.label.as_str() {
            "chair" if object.bounds.center[1] < 0.0 => BY_TABLE,
            "chair" => BY_SOFA,
            "sofa" => SOFA,
            _ => 0,
        };
        f32::from(percent) / 100.0
    }
}

fn submit_request(robot: &Robot, source: Source, text: &str) -> Answer {
    let id = robot.engine.submit_command(Command::new(text, source));
    robot.engine.run_until_idle();
    robot.get_response(id).unwrap()
}

#[test]
fn an_object_that_is_listed_under_two_labels_needs_confirmation() {
    for (has_two_labels, expected) in [(false, Status::Found), (true, Status::Ambiguous)] {
        let (mut mapper, probe) = make_mapper();
        probe.duplicates_sofas.store(has_two_labels, Ordering::SeqCst);
        let answer = mapper.build_scan(&Site::make_room().to_scan()).unwrap().ground("go to the sofa", None);
        assert_eq!((answer.status, answer.should_move), (expected, !has_two_labels), "{answer:?}");
    }
}

#[test]
fn a_size_is_checked_against_the_other_objects_of_the_kind() {
    let (mut mapper, probe) = make_mapper();
    let map = mapper.build_scan(&Site::make_room().with_object("table", [4.8, 1.3], [0.6, 0.6]).to_scan()).unwrap();
    let prefer_large_table: ScoreFn = |object| f32::from(object.label == "table" && object.bounds.size[0] > 1.0);
    *probe.score_override.lock().unwrap() = Some(prefer_large_table);
    let statuses = ["go to the big table", "go to the small table"].map(|text| map.ground(text, None).status);
    assert_eq!(statuses, [Status::Found, Status::Ambiguous]);
}

#[test]
fn the_action_and_the_service_move_only_for_a_motion_command() {
    let robot = Robot::in_room();
    for source in [Source::Action, Source::Service] {
        for text in ["where is the sofa?", "get off the sofa", "go to the sofa if I call", "leave sofa", "not the sofa"]
        {
            let answer = submit_request(&robot, source, text);
            assert!(answer.has_goal && !answer.should_move, "{answer:?}");
        }
        assert!(submit_request(&robot, source, "go to the sofa").should_move);
        assert_eq!(submit_request(&robot, source, "the chair by the sofa").should_move, source == Source::Action);
    }
    assert!(!robot.has_output(|output| matches!(output, Output::Goal(_))));
}

#[test]
fn stop_invalidates_earlier_commands_for_any_channels_and_arrival_order() {
    let robot = Robot::in_room();
    for (order_source, stop_source) in SOURCES.into_iter().flat_map(|first| SOURCES.map(|second| (first, second))) {
        for variant in 0..8 {
            let (is_reordered, has_timestamps, is_answered_at_once) =
                (variant & 1 != 0, variant & 2 != 0, variant & 4 != 0);
            // One channel delivers in order, unless timestamps show that it multiplexes two topics.
            let is_reordered = is_reordered && (has_timestamps || order_source != stop_source);
            let stamp = |millis: i64| has_timestamps.then(|| Time::from_nanos(millis * 1_000_000));
            let order =
                |millis| Command { text: "robot, go to the sofa".into(), source: order_source, sent_at: stamp(millis) };
            let mut commands = [order(100), Command { text: "stop".into(), source: stop_source, sent_at: stamp(105) }];
            commands.rotate_left(usize::from(is_reordered));
            robot.take_outputs();
            for command in commands {
                robot.engine.submit_command(command);
                if is_reordered && is_answered_at_once {
                    robot.engine.run_until_idle();
                }
            }
            robot.advance_time(1.0);
            let moves = |output: &Output| match output {
                Output::Answer(answer) | Output::Response(_, answer) => answer.should_move,
                _ => false,
            };
            assert!(robot.has_output(|output| *output == Output::Cancel));
            assert!(
                !robot.has_output(moves) && !robot.has_output(|output| matches!(output, Output::Goal(_))),
                "{order_source:?} {stop_source:?} {variant}"
            );

            robot.engine.submit_command(order(110));
            robot.advance_time(31.0);
            assert!(robot.has_output(moves));
        }
    }
}

#[test]
fn a_stop_revokes_a_response_that_has_not_reached_its_caller() {
    let robot = Robot::in_room();
    let id = robot.engine.submit_command(Command::new("the sofa", Source::Action));
    robot.engine.run_until_idle();
    let response = robot.get_response(id).unwrap();
    assert!(robot.engine.recheck_response(id, response.clone()).should_move);
    robot.submit_text("stop");
    let rechecked = robot.engine.recheck_response(id, response);
    assert!(!rechecked.should_move && rechecked.has_goal && rechecked.reply.contains("told to stop"));
}

#[test]
fn a_weak_match_is_confirmed_by_yes_and_cancelled_by_no() {
    let robot = make_robot_with_scores(make_scores::<0, 0, 50>());
    for (reply, moves) in [("Yes.", true), ("yeah, that's right", true), ("No.", false), ("nope, wrong one", false)] {
        let answer = robot.run_command("go to the sofa").answer;
        assert_eq!(
            (answer.status, answer.reply.as_str(), answer.has_goal),
            (Status::Ambiguous, "Do you mean the sofa?", false)
        );
        assert_eq!(robot.run_command(reply).moved, moves, "{reply}");
        assert_eq!(robot.has_output(|output| *output == Output::Cancel), !moves);
        assert!(!robot.run_command("yes").moved);
    }
    robot.run_command("where is the sofa?");
    let CommandResult { answer, moved } = robot.run_command("yes");
    assert_eq!((answer.status, answer.intent, moved), (Status::Found, Intent::Find, false));
}

#[test]
fn an_uncalibrated_model_always_confirms() {
    let map = Mapper::new(Arc::new(FakeGrounder::uncalibrated()), &Parameters::default())
        .build_scan(&Site::make_room().to_scan())
        .unwrap();
    for text in ["go to the sofa", "go to a chair"] {
        let (answer, question) = map.ground_in_dialogue(text, None, None);
        assert_eq!(answer.status, Status::Ambiguous);
        assert!(map.ground_in_dialogue("yes", None, question.as_ref()).0.should_move);
    }
}

#[test]
fn match_with_a_conflicting_label_is_never_found() {
    let robot = make_robot_with_scores(make_scores::<0, 0, 95>());
    // The model has no class for a stove, so its match does not count as mislabelled.
    assert_eq!(robot.run_command("go to the stove").answer.status, Status::NotFound);
    for text in ["go to the table", "go to the gizmo", "go to the sofa cover", "go to a chair"] {
        let answer = robot.run_command(text).answer;
        assert!(answer.status == Status::Ambiguous && answer.reply.contains("not sure"), "{answer:?}");
    }
    assert!(robot.run_command("go to the couch").moved);
}

#[test]
fn any_and_nearest_select_among_confident_matches_with_the_expected_label() {
    let robot = make_robot_with_scores(make_scores::<80, 65, 78>());
    robot.engine.push_transforms(&make_transform("base_link", 0, [3.4, 3.2, 0.0], 0.0), true);
    for text in ["go to a chair", "go to the nearest chair"] {
        let CommandResult { answer, moved } = robot.run_command(text);
        assert!(moved && is_at(&answer.candidates[0], CHAIR_BY_TABLE), "{answer:?}");
    }
}

#[test]
fn options_have_the_requested_class() {
    let answer = make_robot_with_scores(make_scores::<60, 55, 65>()).run_command("go to the chair").answer;
    assert_eq!(answer.reply, "I see 2 chairs that fit: do you mean the one by the table or the one by the sofa?");
}

#[test]
fn unchecked_condition_requires_confirmation_if_a_distractor_exists() {
    let robot = make_robot_with_scores(make_scores::<90, 0, 0>());
    robot.engine.push_cloud("cloud", make_cloud(&Site::make_room().to_colourless_scan(), "map", 2));
    for text in [
        "the chair by the door",
        "the red chair",
        "the chair in the kitchen",
        "the other chair",
        "the nearest chair",
        "Ann's chair",
        "the chair and table",
        "the chair next to the sofa",
    ] {
        assert_eq!(robot.run_command(&format!("go to {text}")).answer.status, Status::Ambiguous, "{text}");
    }
    assert!(robot.run_command("go to the chair by the table").moved);

    *robot.probe.score_override.lock().unwrap() = Some(make_scores::<0, 0, 90>());
    let CommandResult { answer, moved } = robot.run_command("go to the sofa by the door");
    assert_eq!((answer.reply.as_str(), moved), ("I found the sofa (I see no door).", true));
}

#[test]
fn expired_pose_affects_only_pose_relative_phrases() {
    for is_static in [false, true] {
        let robot = Robot::in_room();
        robot.engine.push_transforms(&make_transform("base_link", 1, [2.6, 2.6, 0.0], 0.0), is_static);
        robot.advance_time(1.0);
        assert!(robot.run_command("go to the chair on your right").moved);
        robot.advance_time(3600.0);
        for text in ["go to the chair on your right", "go to the nearest chair"] {
            assert_eq!(robot.run_command(text).moved, is_static, "{text}");
        }
        assert!(robot.run_command("go to the sofa").moved && robot.run_command("go to a chair").moved);
    }
}

#[test]
fn robot_body_is_excluded_from_candidates() {
    let robot = Robot::in_room();
    robot
        .engine
        .push_transforms(&make_transform("base_link", 0, [CHAIR_BY_TABLE[0], CHAIR_BY_TABLE[1], 0.0], 0.0), true);
    let answer = robot.run_command("go to the nearest chair").answer;
    assert!(
        is_at(&answer.candidates[0], CHAIR_BY_SOFA)
            && !answer.candidates.iter().any(|object| is_at(object, CHAIR_BY_TABLE))
    );
}

#[test]
fn recognised_speech_needs_a_wake_word_except_in_a_follow_up() {
    let robot = Robot::in_room();
    let say = |text| robot.run_command_from_source(Source::Speech, text);
    let CommandResult { answer, moved } = say("go to the sofa");
    assert!(!moved && answer.intent == Intent::Go && answer.reply.contains("wake word"));
    assert!(say("Robot, go to the sofa.").moved);

    // Neither overheard speech nor the robot's own reply closes the question.
    let question = say("Robot, go to the chair.").answer.reply;
    assert!(!say(&question).moved && !say("Dinner is on the table.").moved && !say("go to the chair").moved);
    assert!(say("the one by the table").moved);
    assert!(!say("the one by the sofa").moved);

    say("go to the chair");
    assert!(!say("the one by the table").moved);

    let robot = Robot::new(Parameters { require_wake_word: false, ..Parameters::default() });
    robot.push_site(&Site::make_room());
    assert!(robot.run_command_from_source(Source::Speech, "go to the sofa").moved);
}
