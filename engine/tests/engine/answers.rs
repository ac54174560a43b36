//! Tests statuses, replies and goals on a static map.

use std::sync::atomic::Ordering::SeqCst;

use groundcap_engine::{AnswerJson, RobotPose, Status};
use serde_json::json;

use crate::fake_grounder::{build_map, make_mapper};
use crate::rooms::*;

#[test]
fn each_kind_of_command_has_its_status_and_reply() {
    let map = build_map(&Site::make_room().to_scan()).unwrap();
    let question = "I see 2 chairs that fit: do you mean the one by the table or the one by the sofa?";
    let caveat = "Do you mean the chair (I see no wardrobe)?";
    for (text, status, reply, candidates) in [
        ("Go to the chair by the sofa.", Status::Found, "I found the chair.", 4),
        ("the chair by the sofa near the wardrobe", Status::Ambiguous, caveat, 4),
        ("go to a chair", Status::Found, "I found the chair.", 4),
        ("go to the chair", Status::Ambiguous, question, 4),
        ("where is my wardrobe", Status::NotFound, "I cannot find the wardrobe.", 4),
        ("What do you see?", Status::NotACommand, "I see 2 chairs, 1 sofa and 1 table.", 0),
        ("the red one", Status::NotACommand, "I do not know what kind of object you mean.", 0),
        ("", Status::NotACommand, "I heard no object to look for.", 0),
        (&"chair ".repeat(200), Status::Error, "The command is too long: the limit is 1000 characters.", 0),
        ("the panicking", Status::Error, "I cannot answer, as the model failed: it panicked.", 0),
    ] {
        let answer = map.ground(text, None);
        assert_eq!((answer.status, answer.reply.as_str(), answer.candidates.len()), (status, reply, candidates));
        assert_eq!((answer.command.as_str(), answer.has_goal), (text, status == Status::Found));
    }
}

#[test]
fn the_json_form_has_the_documented_fields() {
    let map = build_map(&Site::make_room().to_scan()).unwrap();
    let json = |text| serde_json::to_value(AnswerJson::from(&map.ground(text, None))).unwrap();
    let keys = |value: &serde_json::Value| {
        value.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
    };
    let found = json("the sofa");
    assert_eq!(
        json!(keys(&found["candidates"][0])),
        json!(["center", "description", "id", "label", "score", "size", "yaw"])
    );
    assert_eq!(json!(keys(&found["goal"])), json!(["position", "yaw"]));
    let stop = json!({
        "command": "stop", "status": "not_a_command", "reply": "Stopping.", "candidates": [], "goal": null,
        "intent": "stop", "should_move": false
    });
    assert_eq!(json("stop"), stop);
}

#[test]
fn bearings_use_the_robot_pose_or_report_a_missing_pose() {
    let map = build_map(&Site::make_room().to_scan()).unwrap();
    let robot = Some(RobotPose { position: [2.6, 2.4, 0.0], yaw: 0.0 });
    for (text, position) in [
        ("the chair on your left", CHAIR_BY_SOFA),
        ("the chair on my right", CHAIR_BY_TABLE),
        ("the nearest chair", CHAIR_BY_TABLE),
        ("the farthest chair", CHAIR_BY_SOFA),
        ("the sofa in front of you", SOFA),
        ("the table behind you", TABLE),
    ] {
        let answer = map.ground(text, robot);
        assert!(answer.status == Status::Found && is_at(&answer.candidates[0], position), "{answer:?}");
    }
    assert_eq!(map.ground("the sofa behind you", robot).reply, "I cannot find the sofa behind me.");
    let without_pose = map.ground("go to the sofa on your left", None);
    assert_eq!(without_pose.status, Status::Ambiguous);
    assert_eq!(without_pose.reply, "Do you mean the sofa (I do not know where I am)?");
    assert_eq!(map.ground("the nearest sofa", None).status, Status::Found);
}

#[test]
fn the_reply_reports_an_unchecked_colour() {
    let reply = build_map(&Site::make_room().to_colourless_scan()).unwrap().ground("the red sofa", None).reply;
    assert_eq!(reply, "I found the sofa (my map has no colour).");
}

#[test]
fn each_object_is_described_once() {
    let (mut mapper, probe) = make_mapper();
    for _ in 0..2 {
        let map = mapper.build_scan(&Site::make_room().to_scan()).unwrap();
        assert!(map.ground("the sofa", None).candidates[0].description.starts_with("this is a sofa"));
        assert_eq!(map.objects().unwrap().len(), 4);
    }
    assert_eq!(probe.described.load(SeqCst), 4);
}

#[test]
fn goals_are_safe_and_on_the_robots_side() {
    let scan = Site::make_room().to_scan();
    let map = build_map(&scan).unwrap();
    for text in ["the table", "the sofa", "the chair by the table", "the chair by the sofa"] {
        let answer = map.ground(text, None);
        assert_goal_is_safe(&answer.goal, &answer.candidates[0], &scan);
        assert!(
            answer.candidates[0].bounds().compute_xy_distance([answer.goal.position[0], answer.goal.position[1]]) < 0.7
        );
    }
    let goal_y = |y| map.ground("the table", Some(RobotPose { position: [1.5, y, 0.0], yaw: 0.0 })).goal.position[1];
    assert!(goal_y(0.3) < TABLE[1] && goal_y(4.0) > TABLE[1]);
}

#[test]
fn goals_are_never_behind_a_wall_or_on_unobserved_floor() {
    let wardrobe = [WIDTH - 0.55, 1.5];
    let beyond =
        Site::make_room().with_object("wardrobe", wardrobe, [0.6, 1.0]).with_floor([WIDTH, 0.0], [WIDTH + 3.0, DEPTH]);
    let robot = Some(RobotPose { position: [WIDTH + 0.5, 1.5, 0.0], yaw: 0.0 });
    let answer = build_map(&beyond.to_scan()).unwrap().ground("the wardrobe", robot);
    assert!(answer.has_goal && answer.goal.position[0] < WIDTH, "{answer:?}");

    let unseen = beyond.without_points(|[x, _, z]| z < 0.1 && (3.0..WIDTH).contains(&x));
    let answer = build_map(&unseen.to_scan()).unwrap().ground("go to the wardrobe", robot);
    assert_eq!((answer.status, answer.has_goal), (Status::Found, false));
    assert!(answer.reply.contains("no free floor"));
}
