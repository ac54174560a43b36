//! Command handling in the live engine: ordering, stops, follow-ups and motion.

use groundcap_engine::limits::{MAX_COMMAND_CHARACTERS, MAX_KEPT_COMMANDS, MAX_WAITING_COMMANDS};
use groundcap_engine::{Command, Output, Source, Status};
use groundcap_scene::messages::Pose;

use crate::robot::*;
use crate::rooms::*;

/// The lines of `non_orders.txt` that are valid confirmations of "Do you mean the sofa?".
const CONFIRMATIONS: [&str; 2] = ["Go ahead.", "The sofa."];

fn is_goal(output: &Output) -> bool {
    matches!(output, Output::Goal(_))
}

#[test]
fn a_command_sends_the_answers_goal() {
    let robot = Robot::in_room();
    let goal = robot.run_command("Robot, go to the sofa.").answer.goal;
    let pose = Pose::from_position_and_yaw(goal.position, goal.yaw);
    assert!(
        robot.has_output(|it| matches!(it, Output::Goal(sent) if sent.pose == pose && sent.header.frame_id == "map"))
    );
    assert!(!robot.run_command("go to the chair").moved && !robot.run_command("go to the wardrobe").moved);
}

#[test]
fn non_commands_never_move_the_robot_even_with_an_open_question() {
    let robot = Robot::in_room();
    let texts = include_str!("non_orders.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let texts: Vec<&str> = texts.collect();
    assert!(texts.len() >= 200);
    let moves = |text: &&str| {
        robot.run_command("stop");
        let moved_alone = robot.run_command(text).moved;
        assert_eq!(robot.run_command("go to the chair").answer.status, Status::Ambiguous);
        let moved_after_options = robot.run_command(text).moved;
        assert_eq!(robot.run_command("go to the table, then go to the sofa").answer.status, Status::Ambiguous);
        moved_alone || moved_after_options || (robot.run_command(text).moved && !CONFIRMATIONS.contains(text))
    };
    assert_eq!(texts.into_iter().filter(moves).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn follow_up_resolves_a_question_and_executes_the_command() {
    let robot = Robot::in_room();
    robot.engine.push_transforms(&make_transform("base_link", 1, [2.8, 3.0, 0.0], 0.0), false);
    for (follow_up, position) in [
        ("The one by the table.", CHAIR_BY_TABLE),
        ("um, next to the sofa", CHAIR_BY_SOFA),
        ("the chair by the table", CHAIR_BY_TABLE),
        ("the second one", CHAIR_BY_SOFA),
        ("the nearest one", CHAIR_BY_SOFA),
        ("the one on your right", CHAIR_BY_TABLE),
    ] {
        for (question, moves) in [("go to the chair", true), ("where is the chair", false)] {
            assert_eq!(robot.run_command(question).answer.status, Status::Ambiguous);
            robot.run_command("[BLANK_AUDIO]");
            let CommandResult { answer, moved } = robot.run_command(follow_up);
            assert!(answer.status == Status::Found && is_at(&answer.candidates[0], position), "{answer:?}");
            assert_eq!(moved, moves, "{follow_up}");
        }
    }
}

#[test]
fn question_is_closed_by_a_timeout_a_stop_or_another_command() {
    let robot = Robot::in_room();
    for closer in ["", "stop", "the sofa"] {
        robot.run_command("go to the chair");
        robot.advance_time(if closer.is_empty() { 31.0 } else { 0.0 });
        assert!(!robot.run_command(closer).moved);
        assert_eq!(robot.run_command("the one by the table").answer.status, Status::NotACommand);
    }
}

#[test]
fn stop_cancels_immediately_and_invalidates_earlier_commands() {
    let robot = Robot::in_room();
    robot.with_workers(|| {
        let hold = robot.probe.grounding.lock();
        for text in ["go to the sofa", "go to the table", "Stop!"] {
            robot.submit_text(text);
        }
        assert!(robot.has_output(|output| *output == Output::Cancel) && robot.get_answers().is_empty());
        drop(hold);
        wait_until(|| robot.get_answers().len() == 3);
    });
    assert!(!robot.has_output(is_goal) && robot.get_answers().iter().all(|answer| !answer.should_move));
    assert!(robot.get_answers()[1].reply.contains("told to stop"));
    assert!(robot.run_command("go to the sofa").moved);
}

#[test]
fn queue_overflow_rejects_commands_but_answers_all_in_order() {
    let robot = Robot::in_room();
    let texts: Vec<String> = (0..MAX_WAITING_COMMANDS + 20).map(|number| format!("the sofa {number}")).collect();
    texts.iter().for_each(|text| robot.submit_text(text.clone()));
    robot.submit_text("stop");
    assert!(robot.has_output(|output| *output == Output::Cancel));
    robot.engine.run_until_idle();
    let answers = robot.get_answers();
    assert!(answers.iter().map(|answer| &answer.command).eq(texts.iter().chain([&"stop".into()])));
    assert_eq!(answers.iter().filter(|answer| answer.status == Status::Error).count(), 20);
    assert_eq!(robot.get_diagnostics().message, "ready");
}

#[test]
fn commands_beyond_the_storage_limit_are_counted_and_answered() {
    let robot = Robot::in_room();
    let long = "x".repeat(2 * MAX_COMMAND_CHARACTERS);
    (0..MAX_KEPT_COMMANDS).for_each(|_| robot.submit_text(long.clone()));
    (0..50).for_each(|_| ["go to the sofa", "stop"].into_iter().for_each(|text| robot.submit_text(text)));
    assert_eq!(robot.collect_outputs(|output| (*output == Output::Cancel).then_some(())).len(), 50);
    let id = robot.engine.submit_command(Command::new("the sofa", Source::Service));
    assert!(
        robot
            .has_output(|it| matches!(it, Output::Response(to, answer) if *to == id && answer.status == Status::Error))
    );
    robot.engine.run_until_idle();
    let lengths: Vec<usize> = robot.get_answers().iter().map(|answer| answer.command.len()).collect();
    assert_eq!(lengths, [vec![MAX_COMMAND_CHARACTERS; MAX_KEPT_COMMANDS], vec![0; 100]].concat());
    assert!(!robot.has_output(is_goal) && robot.run_command("go to the sofa").moved);
}

#[test]
fn prohibition_cancels_the_goal_and_invalidates_a_queued_command() {
    for text in ["Don't go to the sofa", "Don't go!", "Don't come closer", "Do not go any further"] {
        let robot = Robot::in_room();
        robot.submit_text("go to the sofa");
        robot.submit_text(text);
        assert!(robot.has_output(|output| *output == Output::Cancel), "{text}");
        robot.engine.run_until_idle();
        assert!(!robot.has_output(is_goal) && robot.get_answers()[1].reply == "Stopping.", "{text}");
    }
}

#[test]
fn an_ordinal_selects_an_option_but_one_second_does_not() {
    let robot = Robot::in_room();
    for (text, position) in [("The first.", CHAIR_BY_TABLE), ("second one", CHAIR_BY_SOFA)] {
        robot.run_command("go to the chair");
        assert!(!robot.run_command("One second.").moved);
        let CommandResult { answer, moved } = robot.run_command(text);
        assert!(moved && is_at(&answer.candidates[0], position));
    }
}

#[test]
fn a_request_is_answered_to_its_caller_alone_and_can_be_cancelled() {
    let robot = Robot::in_room();
    let [kept, cancelled] = ["go to the sofa", "go to the table"]
        .map(|text| robot.engine.submit_command(Command::new(text, Source::Service)));
    assert!(robot.engine.cancel_request(cancelled));
    robot.engine.run_until_idle();
    let responses = robot
        .collect_outputs(|it| if let Output::Response(id, answer) = it { Some((*id, answer.has_goal)) } else { None });
    assert_eq!(responses, [(kept, true)]);
    assert!(!robot.engine.cancel_request(kept) && !robot.has_output(is_goal) && robot.get_answers().is_empty());

    robot.take_outputs();
    robot.with_workers(|| {
        let hold = robot.probe.grounding.lock();
        let id = robot.engine.submit_command(Command::new("the sofa", Source::Service));
        wait_until(|| robot.has_output(|output| *output == Output::Progress(id, "grounding")));
        assert!(robot.engine.cancel_request(id));
        drop(hold);
    });
    assert!(!robot.has_output(|output| matches!(output, Output::Response(..))));
}

#[test]
fn under_a_stream_of_valid_and_malformed_clouds_no_answer_is_lost() {
    let robot = Robot::in_room();
    let clouds =
        [0.0, 0.5].map(|shift| make_cloud(&Site::make_room().map(|[x, y, z]| [x + shift, y, z]).to_scan(), "map", 1));
    robot.with_workers(|| {
        for round in 0..40 {
            let mut cloud = clouds[round % 2].clone();
            cloud.point_step += u32::from(round % 5 == 4);
            robot.engine.push_cloud("cloud", cloud);
            (0..5).for_each(|at| robot.submit_text(format!("go to the sofa {}", 5 * round + at)));
            robot.engine.tick();
            wait_until(|| robot.get_answers().len() + 10 >= 5 * round);
        }
        wait_until(|| robot.get_answers().len() == 200);
    });
    for (number, answer) in robot.get_answers().iter().enumerate() {
        assert_eq!((&answer.command, answer.status), (&format!("go to the sofa {number}"), Status::Found));
        assert_eq!(answer.candidates[0].id, robot.get_answers()[0].candidates[0].id);
    }
}
