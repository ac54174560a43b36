//! Validity and layout of the RViz markers.

use std::collections::HashSet;

use groundcap_engine::Output;
use groundcap_scene::messages::{Marker, MarkerArray, Time};

use crate::robot::Robot;

/// Asserts RViz's validity rules, and that the array deletes earlier markers. It is called for every published array.
pub fn validate_markers(array: &MarkerArray) {
    let (first, others) = array.markers.split_first().unwrap();
    assert_eq!((first.action, first.ns.as_str()), (Marker::DELETEALL, ""));
    let mut names = HashSet::new();
    for marker in &array.markers {
        assert!(names.insert((&marker.ns, marker.id)), "{marker:?} is repeated");
        assert!(!marker.header.frame_id.is_empty() && marker.lifetime == Time::default());
    }
    for marker in others {
        let (scale, turn) = (<[f64; 3]>::from(marker.scale), marker.pose.orientation);
        let points = marker.points.iter().chain([&marker.pose.position, &marker.scale]);
        assert!(points.flat_map(|&point| <[f64; 3]>::from(point)).all(f64::is_finite));
        assert!((turn.z.hypot(turn.w) - 1.0).abs() < 1e-9 && marker.color.a > 0.0 && !marker.ns.is_empty());
        let is_valid = match marker.kind {
            Marker::LINE_LIST => scale[0] > 0.0 && !marker.points.is_empty() && marker.points.len().is_multiple_of(2),
            Marker::TEXT_VIEW_FACING => {
                let is_short = marker.text.lines().all(|line| line.len() <= 24);
                scale[0] > 0.0 && scale[2] > 0.0 && !marker.text.trim().is_empty() && is_short
            }
            _ => scale.iter().all(|&side| side > 0.0),
        };
        assert!(is_valid, "{marker:?}");
    }
}

/// Returns the markers of the last published array in `namespace`.
fn list_markers(robot: &Robot, namespace: &str) -> Vec<Marker> {
    let arrays = robot
        .collect_outputs(|output| if let Output::Markers(array) = output { Some(array.markers.clone()) } else { None });
    arrays.last().unwrap().iter().filter(|marker| marker.ns == namespace).cloned().collect()
}

#[test]
fn markers_show_the_map_and_then_the_answer() {
    let robot = Robot::in_room();
    let counts = || {
        ["boxes", "labels", "descriptions", "target", "options", "goal"].map(|name| list_markers(&robot, name).len())
    };
    assert_eq!(counts(), [4, 4, 4, 0, 0, 0]);
    robot.run_command("go to the chair");
    assert_eq!(counts(), [2, 2, 0, 0, 6, 0]);

    let sofa = robot.run_command("go to the sofa").answer.candidates.remove(0);
    assert_eq!(counts(), [3, 3, 0, 3, 0, 1]);
    let [solid, outline, text] = list_markers(&robot, "target").try_into().unwrap();
    assert_eq!((solid.pose.position, solid.scale, outline.points.len()), (sofa.center.into(), sofa.size.into(), 26));
    assert_eq!(text.text, "this is a sofa. it\nis 1.9 metres wide");
    assert!(text.pose.position.z - text.scale.z > sofa.size[2]);

    robot.push_site(&crate::rooms::Site::make_room().with_object("wardrobe", [0.9, 3.0], [0.6, 1.0]));
    assert_eq!(counts(), [4, 4, 0, 3, 0, 1]);
    robot.run_command("go to the piano");
    assert_eq!(counts(), [5, 5, 5, 0, 0, 0]);
}
