//! Detections, taught names and `map_file` on a running engine.

use std::f64::consts::{FRAC_PI_2, PI};
use std::sync::Arc;

use groundcap_engine::{CloudMode, Intent, NameError, Object, Output, Parameters, Source, Status};
use groundcap_scene::messages::{Detection3DArray, Header, ObjectArray, Pose, PoseStamped, Quaternion};

use crate::object_map::{MUG, list_room_fixtures, make_apartment, make_box};
use crate::robot::{Robot, SharedFile, make_transform};
use crate::rooms::*;

impl Robot {
    fn set_robot_pose(&self, [x, y]: [f64; 2], yaw: f64) {
        self.engine.push_transforms(&make_transform("base_link", 0, [x, y, 0.0], yaw), true);
    }

    fn push_boxes(&self, frame: &str, objects: &[Object]) {
        self.engine.push_detections(make_message(frame, objects));
        self.advance_time(1.0);
    }

    fn find_objects_by_label(&self, label: &str) -> Vec<Object> {
        self.engine.objects().unwrap().objects.into_iter().filter(|object| object.label == label).collect()
    }

    fn assert_goal_near(&self, text: &str, position: [f64; 2]) {
        let result = self.run_command(text);
        assert!(result.moved && is_at(&result.answer.candidates[0], position), "{:?}", result.answer);
    }
}

fn make_message(frame: &str, objects: &[Object]) -> Detection3DArray {
    (&ObjectArray { header: Header { frame_id: frame.into(), ..Header::default() }, objects: objects.into() }).into()
}

fn start_with_file(file: &SharedFile, cloud_mode: CloudMode) -> Robot {
    Robot::with_file(Parameters { map_file: "objects.map".into(), cloud_mode, ..Parameters::default() }, file.clone())
}

#[test]
fn detections_wait_for_tf_and_persist_as_tracks() {
    let robot = Robot::in_room();
    let mug = make_box("mug", [1.0, 0.0, MUG[2]], [0.1; 3]);
    robot.push_boxes("camera", std::slice::from_ref(&mug));
    assert!(robot.get_diagnostics().message.starts_with("the detections cannot be placed"));
    robot.engine.push_transforms(&make_transform("camera", 0, [MUG[0], MUG[1] - 1.0, 0.0], FRAC_PI_2), true);
    robot.advance_time(0.1);
    let [first] = robot.find_objects_by_label("mug").try_into().unwrap();
    assert!(is_at(&first, [MUG[0], MUG[1]]));

    robot.push_boxes("camera", &[Object { center: [1.05, 0.0, MUG[2]], ..mug.clone() }]);
    robot.push_boxes("camera", &[Object { label: "bowl".into(), center: [1.03, 0.0, MUG[2]], ..mug }]);
    for _ in 0..12 {
        robot.push_boxes("camera", &[]);
        robot.push_site(&Site::make_room());
    }
    assert_eq!(Vec::from_iter(robot.find_objects_by_label("mug").iter().map(|object| object.id)), [first.id]);
    assert_eq!((robot.find_objects_by_label("bowl").len(), robot.get_diagnostics().message.as_str()), (0, "ready"));
}

#[test]
fn detection_is_dropped_when_its_points_disappear() {
    let robot = Robot::in_room();
    robot.push_site(&Site::make_room().with_walls([4.8, 0.8], [5.2, 1.2], 1.3));
    robot.push_boxes("map", &[make_box("water cooler", [5.0, 1.0, 0.65], [0.4, 0.4, 1.3])]);
    robot.assert_goal_near("go to the water cooler", [5.0, 1.0]);
    robot.push_site(&Site::make_room().without_points(|[x, _, _]| x > 4.0));
    assert_eq!(robot.find_objects_by_label("water cooler").len(), 1);
    robot.push_site(&Site::make_room());
    assert_eq!(robot.run_command("go to the water cooler").answer.status, Status::NotFound);
}

#[test]
fn tilted_boxes_numeric_ids_and_zero_scores_are_normalised() {
    let robot = Robot::new(Parameters { detection_labels: vec!["shoe".into()], ..Parameters::default() });
    robot.push_site(&Site::make_room());
    let boxes = ["0", "7"].map(|label| Object { score: 0.0, ..make_box(label, [5.0, 1.0, 0.1], [0.3, 0.2, 0.1]) });
    let mut message = make_message("map", &boxes);
    let half = std::f64::consts::FRAC_1_SQRT_2;
    message.detections[0].bbox.center.orientation = Quaternion { x: half, y: 0.0, z: 0.0, w: half };
    robot.engine.push_detections(message);
    assert!(robot.get_diagnostics().message.ends_with("list the names of the class ids in detection_labels"));
    let [shoe] = robot.find_objects_by_label("shoe").try_into().unwrap();
    assert!((0..3).all(|axis| (shoe.size[axis] - [0.3, 0.1, 0.2][axis]).abs() < 1e-9), "{shoe:?}");
}

#[test]
fn speech_names_the_object_in_front_or_the_last_one_found() {
    let robot = Robot::in_room();
    robot.set_robot_pose([CHAIR_BY_TABLE[0] + 1.0, CHAIR_BY_TABLE[1]], PI);
    let result = robot.run_command("This is Anna's chair.");
    assert_eq!((result.answer.intent, result.moved), (Intent::Teach, false));
    assert_eq!(result.answer.reply, "I will remember this chair as Anna's chair.");
    robot.run_command("find the chair by the sofa");
    assert_eq!(robot.run_command("that's my seat").answer.reply, "I will remember this chair as your seat.");

    for text in ["go to Anna's chair", "Go to annas chair!"] {
        robot.assert_goal_near(text, CHAIR_BY_TABLE);
    }
    robot.assert_goal_near("go to my seat", CHAIR_BY_SOFA);
    robot.run_command("find the table");
    robot.run_command("call it Bob");
    robot.assert_goal_near("go to the chair next to Bob", CHAIR_BY_TABLE);
    assert!(!robot.run_command("go to the sofa next to Anna's chair").moved);
    assert!(!robot.run_command("go to Anna's chair tomorrow").moved && !robot.run_command("go to Bob's chair").moved);
    assert!(robot.find_objects_by_label("chair").iter().any(|object| object.description == "Anna's chair"));

    assert_eq!(robot.run_command("go to Eve's table").answer.reply, "Do you mean Bob?");
    assert_eq!(robot.run_command("forget Anna's chair").answer.reply, "I have forgotten Anna's chair.");
    assert!(!robot.run_command("go to Anna's chair").moved);
}

#[test]
fn descriptions_non_commands_and_unaddressed_speech_create_no_names() {
    let robot = Robot::in_room();
    robot.set_robot_pose([CHAIR_BY_TABLE[0] + 1.0, CHAIR_BY_TABLE[1]], PI);
    for text in [
        "this is a chair",
        "this is the brown chair",
        "this is the chair by the sofa",
        "this is a sofa. it is by the wall",
        "this is great",
        "that's the wrong chair",
        "this is not my chair",
        "this room is dirty",
    ] {
        assert_ne!(robot.run_command(text).answer.intent, Intent::Teach, "{text}");
    }
    let overheard = robot.run_command_from_source(Source::Speech, "this is Anna's chair").answer;
    assert_eq!(overheard.reply, "I have changed no name, as I did not hear my wake word.");
    assert_eq!(
        robot.run_command_from_source(Source::Speech, "robot, this is Anna's chair").answer.status,
        Status::Found
    );
}

#[test]
fn places_and_rooms_can_be_named() {
    let robot = Robot::new(Parameters::default());
    robot.push_site(&make_apartment());
    robot.push_boxes("map", &list_room_fixtures());
    robot.set_robot_pose([13.0, 4.0], 1.0);
    assert_eq!(
        robot.run_command("this is the charging corner").answer.reply,
        "I will remember this place as the charging corner."
    );
    assert_eq!(robot.run_command("this is the lab").answer.reply, "I will remember this room as the lab.");
    robot.set_robot_pose([1.0, 3.0], 0.0);
    let answer = robot.run_command("go to the charging corner").answer;
    assert_eq!((answer.should_move, answer.goal.position, answer.goal.yaw), (true, [13.0, 4.0, 0.0], 1.0));
    let answer = robot.run_command("go to the lab").answer;
    assert!(answer.should_move && answer.goal.position[0] > 10.5, "{answer:?}");
    let shows_lab = |output: &Output| {
        let Output::Markers(array) = output else { return false };
        array.markers.iter().any(|marker| marker.ns == "rooms" && marker.text == "the lab")
    };
    assert!(robot.has_output(shows_lab));
    robot.assert_goal_near("go to the sink in the lab", [10.8, 0.4]);
    assert_eq!(robot.run_command("go to the bathroom").answer.status, Status::NotFound);
    assert!(!robot.run_command_from_source(Source::Speech, "go to the lab").moved);
}

#[test]
fn the_service_sets_and_removes_names_within_the_limits() {
    let robot = Robot::in_room();
    let (sofa_id, no_pose) = (robot.find_objects_by_label("sofa")[0].id, PoseStamped::default());
    let set_name = |name: &str, kind: &str, id: u32| robot.engine.set_name(name, kind, id, &no_pose);
    for name in ["Bob", "Zoë's nook", "shelf B-12", "the far end", "the side of the room"] {
        assert_eq!(set_name(name, "", sofa_id), Ok(()), "{name}");
        robot.assert_goal_near(&format!("go to {name}"), SOFA);
    }
    for name in ["", "stop", "the", "sofa tomorrow", "not here", "it", "a\nb"] {
        assert_eq!(set_name(name, "object", sofa_id), Err(NameError::Unusable), "{name}");
    }
    assert_eq!(set_name(&"a".repeat(65), "object", sofa_id), Err(NameError::TooLong));
    assert_eq!(set_name("Eve", "object", 999), Err(NameError::UnknownObject(999)));
    assert_eq!(set_name("dock", "place", 0), Err(NameError::NoRobotPose));
    assert_eq!([set_name("bob", "remove", 0), set_name("bob", "remove", 0)], [Ok(()), Err(NameError::UnknownName)]);

    // A place inside an obstacle gets a free goal beside it.
    let header = Header { frame_id: "map".into(), ..Header::default() };
    let pose = PoseStamped { header, pose: Pose::from_position_and_yaw([TABLE[0], TABLE[1], 0.0], 0.0) };
    robot.engine.set_name("dock", "place", 0, &pose).unwrap();
    let answer = robot.run_command("go to the dock").answer;
    assert!(answer.should_move && (answer.goal.position[1] - TABLE[1]).abs() > 0.65, "{answer:?}");
    let error = (0..1000).find_map(|index| set_name(&format!("seat {index}"), "object", sofa_id).err());
    assert_eq!(error, Some(NameError::TooMany));
}

#[test]
fn ids_names_and_detections_persist_after_an_unclean_shutdown() {
    let file = SharedFile::default();
    let robot = start_with_file(&file, CloudMode::Replace);
    robot.push_site(&Site::make_room().without_points(|[x, _, z]| x < 3.2 && (0.1..2.0).contains(&z)));
    robot.push_site(&Site::make_room());
    robot.push_boxes("map", &[make_box("mug", MUG, [0.1; 3])]);
    robot.run_command("find the chair by the sofa");
    robot.run_command("this is Anna's chair");
    let list_ids = |robot: &Robot| ["sofa", "table", "mug"].map(|label| robot.find_objects_by_label(label)[0].id);

    let restarted = start_with_file(&file, CloudMode::Replace);
    restarted.push_site(&Site::make_room().map(|[x, y, z]| [x + 0.03, y - 0.02, z]));
    assert_eq!(list_ids(&restarted), list_ids(&robot));
    restarted.assert_goal_near("go to Anna's chair", CHAIR_BY_SOFA);

    // The model misses the chair once its back is cut off, but its points are still there.
    restarted.push_site(
        &Site::make_room()
            .without_points(|[x, y, z]| (x - 2.8).abs() < 0.3 && (3.8..4.4).contains(&y) && z > 0.3)
            .with_rectangle([2.6, 3.9, 0.3], [3.0, 4.3, 0.3]),
    );
    restarted.assert_goal_near("go to Anna's chair", CHAIR_BY_SOFA);
    restarted.push_site(
        &Site::make_room().without_points(|[x, y, z]| (x - 2.8).abs() < 0.3 && (3.8..4.4).contains(&y) && z > 0.0),
    );
    assert_eq!(
        restarted.run_command("go to Anna's chair").answer.reply,
        "I cannot find Anna's chair, so I am not moving."
    );
}

#[test]
fn accumulated_cloud_persists_across_restarts_until_cleared() {
    let file = SharedFile::default();
    start_with_file(&file, CloudMode::Accumulate).push_site(&Site::make_room());
    let restarted = start_with_file(&file, CloudMode::Accumulate);
    restarted.assert_goal_near("go to the sofa", SOFA);
    restarted.engine.clear();
    restarted.engine.run_until_idle();
    assert_eq!(
        start_with_file(&file, CloudMode::Accumulate).run_command("go to the sofa").answer.status,
        Status::NoScene
    );
}

#[test]
fn corrupt_map_file_is_reported_and_not_overwritten() {
    let file = SharedFile::default();
    start_with_file(&file, CloudMode::Replace).push_site(&Site::make_room());
    let valid = String::from_utf8(file.lock().unwrap().clone()).unwrap();
    for (content, cause) in [
        (valid[..valid.len() / 2].to_string(), "it is damaged"),
        (valid.replace("sofa", "soda"), "it is damaged"),
        (valid.replace("groundcap-map 1", "groundcap-map 2"), "its format version is 2, expected 1"),
        ("image: map.pgm\n".into(), "it is not a map file"),
    ] {
        let file: SharedFile = Arc::new(content.clone().into_bytes().into());
        let robot = start_with_file(&file, CloudMode::Replace);
        robot.push_site(&Site::make_room());
        assert!(robot.get_diagnostics().message.contains(cause), "{cause}");
        robot.run_command("find the sofa");
        assert!(robot.run_command("call it Bob").answer.reply.contains("until the next restart"));
        robot.engine.close();
        assert_eq!(*file.lock().unwrap(), content.as_bytes());
    }
}
