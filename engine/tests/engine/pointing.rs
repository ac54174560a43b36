//! Tests clicked points and the extraction of an object's points.

use groundcap_engine::{Output, Parameters, Source};
use groundcap_scene::messages::{Header, PointStamped};

use crate::robot::*;
use crate::rooms::*;

fn click_point(robot: &Robot, [x, y]: [f64; 2], z: f64) -> Vec<String> {
    robot.take_outputs();
    let header = Header { frame_id: "map".into(), ..Header::default() };
    robot.engine.push_clicked_point(PointStamped { header, point: [x, y, z].into() });
    robot.engine.run_until_idle();
    assert!(!robot.has_output(|output| matches!(output, Output::Goal(_) | Output::Answer(_))));
    robot.get_replies()
}

#[test]
fn this_resolves_to_the_clicked_object_until_another_answer_or_a_timeout() {
    let robot = Robot::in_room();
    assert_eq!(click_point(&robot, CHAIR_BY_SOFA, 0.97), ["That is the chair."]);
    for text in ["go to this", "Go there.", "robot, drive to that one", "go to this chair"] {
        let answer = robot.run_command(text).answer;
        assert!(answer.should_move && is_at(&answer.candidates[0], CHAIR_BY_SOFA), "{answer:?}");
    }
    assert_eq!(robot.run_command("what is this?").answer.reply, "That is the chair.");
    assert!(!robot.run_command_from_source(Source::Speech, "go there").moved);
    assert!(!robot.run_command("go there later").moved);

    robot.run_command("where is the sofa?");
    assert!(!robot.run_command("go there").moved);
    click_point(&robot, TABLE, 0.7);
    robot.advance_time(121.0);
    assert!(!robot.run_command("go there").moved);
    click_point(&robot, TABLE, 0.7);
    assert_eq!(click_point(&robot, [4.5, 2.0], 0.0), ["I see no object there."]);
    assert_eq!(click_point(&robot, [f64::NAN; 2], 0.0), ["I see no object there."]);
    assert!(!robot.run_command("go there").moved);
}

#[test]
fn target_points_come_from_the_input_and_exclude_the_floor() {
    let robot = Robot::new(Parameters::default());
    robot.push_site(&Site::make_room());
    let get_published = || {
        robot
            .collect_outputs(|output| if let Output::TargetPoints(cloud) = output { Some(cloud.clone()) } else { None })
    };
    let sofa = robot.run_command("where is the sofa?").answer.candidates.remove(0);
    let cloud = robot.engine.get_object_points(sofa.id).unwrap();
    assert_eq!(get_published(), std::slice::from_ref(&cloud));

    let sofa_points = Site::default().with_object("sofa", SOFA, [1.9, 0.9]).without_points(|[.., z]| z < 0.03).points;
    let scan = cloud.to_scan().unwrap();
    assert!(scan.cloud.len() == sofa_points.len() && scan.cloud.colours.is_some(), "{} points", scan.cloud.len());
    assert_eq!(robot.engine.get_object_points(sofa.id + 100), None);
    robot.run_command("where is the wardrobe?");
    assert_eq!(get_published()[0].width, 0);
}
