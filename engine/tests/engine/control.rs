//! Tests deactivation and dynamic parameters.

use groundcap_engine::{Command, Output, ParameterError, Source, Status};
use serde_json::{Value, json};

use crate::navigation::{get_goal, make_navigating_robot};
use crate::robot::*;
use crate::rooms::*;

fn set_parameter(robot: &Robot, name: &str, value: Value) -> Result<(), ParameterError> {
    robot.engine.set_parameters([(name.to_string(), value)]).inspect(|()| robot.engine.run_until_idle())
}

#[test]
fn inactive_engine_cancels_its_goal_skips_mapping_and_handles_stops() {
    let robot = make_navigating_robot(&Site::make_room());
    robot.run_command("go to the sofa");
    robot.engine.set_active(false);
    assert!(robot.has_output(|output| *output == Output::CancelNavigation));
    assert_eq!(robot.run_command("go to the sofa").answer.status, Status::Error);
    assert!(
        robot.run_command("stop").answer.reply == "Stopping." && robot.has_output(|output| *output == Output::Cancel)
    );
    robot.push_site(&Site::make_room().with_object("wardrobe", [0.9, 4.0], [0.6, 1.0]));
    assert_eq!(
        (robot.engine.objects().unwrap().objects.len(), robot.get_diagnostics().message),
        (4, "inactive".into())
    );

    robot.engine.set_active(true);
    assert!(robot.run_command("go to the wardrobe").moved);
}

#[test]
fn a_command_from_before_a_deactivation_never_moves_the_robot() {
    let robot = make_navigating_robot(&Site::make_room());
    let id = robot.engine.submit_command(Command::new("go to the sofa", Source::Action));
    robot.engine.run_until_idle();
    robot.submit_text("go to the sofa");
    robot.engine.set_active(false);
    robot.engine.set_active(true);
    robot.engine.run_until_idle();
    assert_eq!(get_goal(&robot), None);
    let response = robot.get_response(id).unwrap();
    assert!(response.should_move && !robot.engine.recheck_response(id, response).should_move);
}

#[test]
fn a_dynamic_parameter_applies_without_a_new_cloud() {
    let robot = Robot::in_room();
    set_parameter(&robot, "robot_radius", json!(0.6)).unwrap();
    let answer = robot.run_command("go to the sofa").answer;
    let [x, y, _] = answer.goal.position;
    assert!(answer.should_move && answer.candidates[0].bounds().compute_xy_distance([x, y]) > 0.6);

    set_parameter(&robot, "wake_words", json!(["jeeves"])).unwrap();
    let moves = ["jeeves", "robot"]
        .map(|name| robot.run_command_from_source(Source::Speech, &format!("{name}, go to the sofa")).moved);
    assert_eq!(moves, [true, false]);
    set_parameter(&robot, "min_object_score", json!(0.95)).unwrap();
    assert_eq!(robot.engine.objects().unwrap().objects, []);
}

#[test]
fn rejected_update_leaves_all_parameters_unchanged() {
    let robot = Robot::in_room();
    let before = robot.engine.get_parameters();
    for (name, value) in [("target_frame", json!("odom")), ("robot_radius", json!(9)), ("max_range", json!(f64::NAN))] {
        let error =
            robot.engine.set_parameters([("robot_height".into(), json!(2.0)), (name.into(), value)]).unwrap_err();
        assert!(error.to_string().contains(name) && robot.engine.get_parameters() == before, "{error}");
    }
}
