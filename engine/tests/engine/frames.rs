//! Frames and time in the running engine: late transforms, fixed frames, loop closures, and stale maps and poses.

use std::time::Duration;

use groundcap_engine::{CloudMode, Parameters, Status};
use groundcap_scene::messages::TfMessage;

use crate::robot::*;
use crate::rooms::*;

const CAMERA: [f64; 3] = [3.0, 2.7, 1.2];

fn make_accumulating_robot() -> Robot {
    Robot::new(Parameters { cloud_mode: CloudMode::Accumulate, ..Parameters::default() })
}

fn make_link(parent: &str, child: &str, sec: i32, position: [f64; 3]) -> TfMessage {
    let mut message = make_transform(child, sec, position, 0.0);
    message.transforms[0].header.frame_id = parent.into();
    message
}

fn send_transform(robot: &Robot, parent: &str, child: &str, sec: i32, position: [f64; 3]) {
    robot.engine.push_transforms(&make_link(parent, child, sec, position), false);
}

/// Sends `site` in a frame whose origin lies at `origin` of the site, and waits for the next map.
fn send_cloud(robot: &Robot, site: Site, frame: &str, origin: [f64; 3], sec: i32) {
    let site = site.map(|point| [0, 1, 2].map(|axis| point[axis] - origin[axis]));
    robot.engine.push_cloud("cloud", make_cloud(&site.to_scan(), frame, sec));
    robot.advance_time(1.0);
}

fn make_half_room(has_sofa: bool) -> Site {
    Site::make_room().without_points(|point| (point[1] > CAMERA[1]) != has_sofa)
}

fn count_objects(robot: &Robot) -> usize {
    robot.engine.objects().unwrap().objects.len()
}

fn assert_sofa_shift(robot: &Robot, shift: f64) {
    let answer = robot.run_command("the sofa").answer;
    assert!(answer.status == Status::Found && is_at(&answer.candidates[0], [SOFA[0] + shift, SOFA[1]]), "{answer:?}");
}

#[test]
fn a_late_transform_does_not_reset_the_map() {
    for (parent, child) in [("camera", "tag_7"), ("map", "camera")] {
        let robot = make_accumulating_robot();
        for (sec, has_sofa) in [(100, true), (101, false)] {
            send_transform(&robot, "map", "camera", sec, CAMERA);
            send_transform(&robot, "camera", "tag_7", sec, [1.0; 3]);
            send_cloud(&robot, make_half_room(has_sofa), "camera", CAMERA, sec);
            send_transform(&robot, parent, child, sec - 3, CAMERA);
        }
        assert_eq!(count_objects(&robot), 4);
    }
}

#[test]
fn map_is_reset_when_cloud_and_tf_stamps_jump_backwards() {
    let robot = make_accumulating_robot();
    for (sec, has_sofa) in [(100, true), (10, false)] {
        send_transform(&robot, "map", "camera", sec, CAMERA);
        send_cloud(&robot, make_half_room(has_sofa), "camera", CAMERA, sec);
    }
    assert_eq!((count_objects(&robot), robot.run_command("the sofa").answer.status), (2, Status::NotFound));
}

#[test]
fn backward_clock_jump_makes_an_accumulated_map_stale() {
    let robot = make_accumulating_robot();
    robot.advance_time(100.0);
    send_cloud(&robot, Site::make_room(), "map", [0.0; 3], 100);
    assert!(robot.run_command("go to the sofa").moved);
    robot.engine.host().rewind_stamp(Duration::from_secs(50));
    robot.advance_time(0.1);
    assert!(!robot.run_command("go to the sofa").moved);
    send_cloud(&robot, Site::make_room(), "map", [0.0; 3], 51);
    assert!(robot.run_command("go to the sofa").moved);
}

#[test]
fn registered_scans_accumulate_in_any_fixed_frame() {
    for is_static in [true, false] {
        let robot = make_accumulating_robot();
        for (sec, has_sofa) in [(1, true), (2, false)] {
            robot.engine.push_transforms(&make_transform("camera_init", sec, [0.0; 3], 0.0), is_static);
            send_transform(&robot, "camera_init", "base_link", sec, [11.0, 2.7, 0.0]);
            send_cloud(&robot, make_half_room(has_sofa), "camera_init", [-8.0, 0.0, 0.0], sec);
        }
        assert_sofa_shift(&robot, 8.0);
        assert_eq!(count_objects(&robot), 4);
    }
}

#[test]
fn a_latched_map_in_an_odometry_frame_follows_a_loop_closure() {
    for has_robot in [true, false] {
        let robot = Robot::new(Parameters::default());
        send_transform(&robot, "map", "wheels", 1, [0.0; 3]);
        if has_robot {
            send_transform(&robot, "wheels", "base_link", 1, [3.0, 2.7, 0.0]);
        }
        send_cloud(&robot, Site::make_room(), "wheels", [0.0; 3], 1);
        let id = robot.run_command("the sofa").answer.candidates[0].id;
        send_transform(&robot, "map", "wheels", 2, [1.0, 0.0, 0.0]);
        assert_sofa_shift(&robot, 1.0);
        assert_eq!(robot.run_command("the sofa").answer.candidates[0].id, id);
    }
}

#[test]
fn a_loop_closure_leaves_no_duplicate_objects() {
    // In the second case the correction only cancels odometry drift, so the accumulated points stay valid.
    for (drift, expected_shift) in [(0.0, 1.0), (-1.0, 0.0)] {
        let robot = make_accumulating_robot();
        robot.engine.push_transforms(&make_link("base_link", "camera", 0, [0.0, 0.0, CAMERA[2]]), true);
        for (sec, correction) in [(1, 0.0), (2, 1.0)] {
            send_transform(&robot, "map", "odom", sec, [correction, 0.0, 0.0]);
            send_transform(&robot, "odom", "base_link", sec, [CAMERA[0] + drift * correction, CAMERA[1], 0.0]);
            send_cloud(&robot, Site::make_room(), "camera", CAMERA, sec);
        }
        assert_sofa_shift(&robot, expected_shift);
        assert_eq!(count_objects(&robot), 4);
    }
}

#[test]
fn clock_mismatch_is_reported_and_the_reply_omits_parameter_names() {
    let robot = make_accumulating_robot();
    send_transform(&robot, "map", "lidar", 1_700_000_000, CAMERA);
    send_cloud(&robot, Site::make_room(), "lidar", CAMERA, 3484);
    let message = robot.get_diagnostics().message;
    assert!(message.contains("clock") && !message.contains("publish it"), "{message}");
    let answer = robot.run_command("go to the sofa").answer;
    assert!(
        answer.status == Status::NoScene && answer.reply.contains("clock") && !answer.reply.contains('_'),
        "{answer:?}"
    );
}

#[test]
fn single_views_in_replace_mode_trigger_an_accumulate_warning() {
    let robot = Robot::new(Parameters::default());
    send_transform(&robot, "map", "base_link", 1, [0.0; 3]);
    send_cloud(&robot, Site::default().with_rectangle([2.0, -0.2, 1.0], [2.0, 0.2, 1.4]), "base_link", [0.0; 3], 1);
    assert!(robot.get_diagnostics().message.contains("cloud_mode:=accumulate"), "{:?}", robot.get_diagnostics());
    let reply = robot.run_command("go to the sofa").answer.reply;
    assert!(reply.contains("one view") && !reply.contains('_'), "{reply}");
}

#[test]
fn two_publishers_on_one_topic_get_a_warning() {
    let robot = Robot::in_room();
    robot.engine.set_publisher_count("cloud", 2);
    assert!(robot.get_diagnostics().message.contains("cloud_topics"));
    robot.engine.set_publisher_count("cloud", 1);
    assert_eq!(robot.get_diagnostics().message, "ready");

    robot.engine.push_transforms(&make_transform("annex", 0, [9.0, 0.0, 0.0], 0.0), true);
    ["annex", "map"].into_iter().for_each(|frame| send_cloud(&robot, Site::make_room(), frame, [0.0; 3], 2));
    assert!(robot.get_diagnostics().message.contains("cloud_topics"));
}

#[test]
fn a_moving_pose_expires_but_static_transforms_and_latched_maps_do_not() {
    for is_static in [true, false] {
        let robot = Robot::in_room();
        robot.engine.push_transforms(&make_transform("base_link", 1, [2.6, 2.4, 0.0], 0.0), is_static);
        assert!(robot.run_command("go to the chair on your left").moved);
        robot.advance_time(3600.0);
        assert_eq!(robot.run_command("go to the chair on your left").moved, is_static);
        assert!(robot.run_command("go to the sofa").moved);
    }
}
