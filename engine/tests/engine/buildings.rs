//! Tests the terrain model: steps, ramps, storeys, reflections, outliers, tilt and scale.

use groundcap_engine::{Answer, MapError, MapWarning, RobotPose, Status};
use nalgebra::{Isometry3, Point3, Vector3};

use crate::fake_grounder::{build_map, diagnose_scan, make_mapper};
use crate::robot::*;
use crate::rooms::*;

const STOREY_HEIGHT: f64 = 2.8;

fn translate_z(site: Site, height: f64) -> Site {
    site.map(|[x, y, z]| [x, y, z + height])
}

fn merge_sites(sites: impl IntoIterator<Item = Site>) -> Site {
    Site { points: sites.into_iter().flat_map(|site| site.points).collect() }
}

fn make_room_with_ceiling() -> Site {
    Site::make_room().with_rectangle([0.0, 0.0, 2.4], [WIDTH, DEPTH, 2.4])
}

/// Asserts that the sofa and the table are found on the floor whose height at x is `get_floor`, each with a goal on it.
fn assert_on_floor(site: &Site, get_floor: impl Fn(f64) -> f64) {
    let map = build_map(&site.to_scan()).unwrap();
    assert_eq!(map.objects().unwrap().len(), 4);
    for (text, position, height) in [("go to the sofa", SOFA, 0.45), ("go to the table", TABLE, 0.7)] {
        let Answer { status, candidates, has_goal, goal, .. } = map.ground(text, None);
        assert!(status == Status::Found && has_goal && is_at(&candidates[0], position), "{candidates:?}");
        assert!((candidates[0].center[2] - height / 2.0 - get_floor(position[0])).abs() < 0.06, "{candidates:?}");
        assert!((goal.position[2] - get_floor(goal.position[0])).abs() < 0.04, "{goal:?}");
        assert!((goal.position[2] - get_floor(position[0])).abs() < 0.16, "{goal:?} is across a step");
    }
}

#[test]
fn a_lower_landing_does_not_become_the_floor_of_the_room() {
    for depth in [0.2, 0.5, 1.4] {
        let site = Site::make_room().with_rectangle([WIDTH + 0.3, 0.0, -depth], [WIDTH + 2.3, 2.0, -depth]);
        assert_on_floor(&site, |_| 0.0);
        assert_eq!(diagnose_scan(&site.to_scan()).unwrap().storeys.len(), 1);
    }
}

#[test]
fn objects_and_goals_follow_steps_ramps_and_bowed_floors() {
    let floors: [fn(f64) -> f64; 6] = [
        |x| if x > 3.23 { 0.18 } else { 0.0 },
        |x| if x < 3.31 { 0.6 } else { 0.0 },
        |x| x / 12.0,
        |x| (x - 2.5).max(0.0) / 12.0,
        |x| 0.25 * (x / 3.0 - 1.0).powi(2),
        |_| -31.4,
    ];
    for get_floor in floors {
        assert_on_floor(&Site::make_room().map(|[x, y, z]| [x, y, z + get_floor(x)]), get_floor);
    }
}

#[test]
fn large_furniture_over_unobserved_floor_is_not_classified_as_floor() {
    let is_within =
        |[x, y, _]: [f64; 3], [x0, y0]: [f64; 2], [x1, y1]: [f64; 2]| (x0..x1).contains(&x) && (y0..y1).contains(&y);
    let floor = Site::default().with_floor([0.0; 2], [8.0, 6.0]);
    let floor = floor
        .without_points(|point| is_within(point, [0.0; 2], [2.5, 2.5]) || is_within(point, [3.0, 3.0], [7.0, 5.0]));
    let site = floor.with_walls([0.0; 2], [8.0, 6.0], 2.4).with_object("sofa", [1.4, 1.4], [2.2, 2.2]).with_object(
        "table",
        [5.0, 4.0],
        [4.0, 2.0],
    );
    assert_eq!(diagnose_scan(&site.to_scan()).unwrap().storeys[0].floor_range, [0.0; 2]);
    assert_eq!(build_map(&site.to_scan()).unwrap().objects().unwrap().len(), 2);
}

#[test]
fn reflections_and_far_outliers_are_discarded_and_counted() {
    let room = make_room_with_ceiling();
    let mirrored: Vec<_> =
        room.points.iter().step_by(19).filter(|point| point[2] > 0.15).map(|&[x, y, z]| [x, y, -z]).collect();
    let outliers: Vec<_> =
        (1..3000).map(|index| [0.37, 0.91, 0.13].map(|step| (f64::from(index) * step).sin() * 300.0)).collect();
    let site = merge_sites([room, Site { points: mirrored.clone() }, Site { points: outliers.clone() }]);
    let report = diagnose_scan(&site.to_scan()).unwrap();
    assert_eq!(
        (report.storeys.len(), report.get_main_floor(), report.tile_count, report.warnings),
        (1, Some(0.0), 1, vec![])
    );
    assert!(
        report.discarded.below_floor.abs_diff(mirrored.len()) < 10
            && report.discarded.outliers.abs_diff(outliers.len()) < 10
    );
}

#[test]
fn all_storeys_are_mapped_and_ceilings_are_excluded() {
    let site =
        merge_sites([-1.0, 0.0, 1.0].map(|storey| translate_z(make_room_with_ceiling(), storey * STOREY_HEIGHT)));
    let floors: Vec<f64> =
        diagnose_scan(&site.to_scan()).unwrap().storeys.iter().map(|storey| (storey.floor * 10.0).round()).collect();
    assert_eq!(floors, [-28.0, 0.0, 28.0]);
}

#[test]
fn a_change_on_one_storey_encodes_one_tile() {
    let (mut mapper, _) = make_mapper();
    for upper in [Site::make_room(), Site::make_room().with_object("wardrobe", [0.9, 3.0], [0.6, 1.0])] {
        mapper.build_scan(&merge_sites([Site::make_room(), translate_z(upper, STOREY_HEIGHT)]).to_scan()).unwrap();
    }
    assert_eq!(mapper.tiles_encoded(), 3);
}

#[test]
fn a_command_prefers_the_robots_storey_and_publishes_no_goal_on_another() {
    let wardrobe_room = Site::make_room().with_object("wardrobe", [0.9, 3.0], [0.6, 1.0]);
    for (robot_z, other_z, word) in [(0.0, STOREY_HEIGHT, "upstairs"), (STOREY_HEIGHT, 0.0, "downstairs")] {
        let robot = Robot::new(Default::default());
        let site = merge_sites([translate_z(Site::make_room(), robot_z), translate_z(wardrobe_room.clone(), other_z)]);
        robot.push_site(&site);
        assert!(!robot.run_command("go to the wardrobe").moved);
        robot.engine.push_transforms(&make_transform("base_link", 0, [3.0, 2.7, robot_z], 0.0), true);
        let own = robot.run_command("go to the sofa");
        assert!(own.moved && (own.answer.goal.position[2] - robot_z).abs() < 0.02, "{:?}", own.answer);
        let other = robot.run_command("go to the wardrobe");
        assert!(
            !other.moved && other.answer.status == Status::Found && other.answer.reply.contains(word),
            "{:?}",
            other.answer
        );
        assert!((other.answer.goal.position[2] - other_z).abs() < 0.02);
        let pose = RobotPose { position: [SOFA[0], SOFA[1], robot_z], yaw: 0.0 };
        assert!(build_map(&site.to_scan()).unwrap().ground("the sofa", Some(pose)).reply.contains(word));
    }
}

#[test]
fn a_better_score_upstairs_does_not_outrank_a_match_on_the_robots_storey() {
    let (mut mapper, probe) = make_mapper();
    let upper = Site::make_room().map(|[x, y, z]| [WIDTH - x, y, z + STOREY_HEIGHT]);
    let map = mapper.build_scan(&merge_sites([Site::make_room(), upper]).to_scan()).unwrap();
    // Tiles are centred, so the lower sofa has a positive x and the upper one a negative x.
    *probe.score_override.lock().unwrap() = Some(|detection| if detection.bounds.center[0] > 0.0 { 0.5 } else { 0.99 });
    let answer = map.ground("go to the sofa", Some(RobotPose { position: [3.0, 2.7, 0.0], yaw: 0.0 }));
    assert!(is_at(&answer.candidates[0], SOFA), "{answer:?}");
}

#[test]
fn an_object_of_another_class_upstairs_does_not_outrank_a_weak_match_on_the_robots_storey() {
    let (mut mapper, probe) = make_mapper();
    let upper = Site::make_room().with_object("wardrobe", [0.9, 3.0], [0.6, 1.0]);
    let map =
        mapper.build_scan(&merge_sites([Site::make_room(), translate_z(upper, STOREY_HEIGHT)]).to_scan()).unwrap();
    *probe.score_override.lock().unwrap() = Some(|detection| match detection.label.as_str() {
        "wardrobe" => 0.5,
        "sofa" => 0.3,
        _ => 0.0,
    });
    let answer = map.ground("go to the sofa", Some(RobotPose { position: [3.0, 2.7, 0.0], yaw: 0.0 }));
    assert!(is_at(&answer.candidates[0], SOFA) && answer.candidates[0].center[2] < 1.0, "{answer:?}");
}

#[test]
fn tilt_is_corrected_up_to_45_degrees_and_reported_above() {
    let make_tilt = |degrees: f64, azimuth: f64| {
        Isometry3::rotation(Vector3::new(azimuth.cos(), azimuth.sin(), 0.0) * degrees.to_radians())
    };
    for (degrees, azimuth) in [(25.0, 0.0), (35.0, 2.2), (45.0, 0.0), (-45.0, std::f64::consts::FRAC_PI_2), (45.0, 0.8)]
    {
        let pose = make_tilt(degrees, azimuth);
        let answer =
            build_map(&Site::make_room().transform_by(&pose).to_scan()).unwrap().ground("go to the sofa", None);
        let [centre, goal] =
            [answer.candidates[0].center, answer.goal.position].map(|point| pose.inverse() * Point3::from(point));
        assert!(
            (centre - Point3::new(SOFA[0], SOFA[1], 0.225)).norm() < 0.08 && answer.has_goal && goal.z.abs() < 0.04,
            "{answer:?}"
        );
    }
    let error = diagnose_scan(&Site::make_room().transform_by(&make_tilt(60.0, 0.0)).to_scan()).unwrap_err();
    assert!(matches!(error, MapError::Tilted(59.0..61.0)), "{error}");
}

#[test]
fn scale_warning_is_raised_for_a_scaled_map_but_not_a_cropped_map() {
    let scale_room =
        |factor: f64| diagnose_scan(&Site::make_room().map(|point| point.map(|value| value * factor)).to_scan());
    assert!(matches!(scale_room(0.4).unwrap().warnings[..], [MapWarning::SmallScale(_)]));
    assert!(scale_room(1.0 / 0.3048).unwrap().warnings.iter().any(|warning| warning.to_string().contains("feet")));
    assert!(scale_room(1.0 / 0.0254).unwrap_err().to_string().contains("inches"));
    assert_eq!(
        diagnose_scan(&Site::make_room().without_points(|point| point[2] > 1.2).to_scan()).unwrap().warnings,
        []
    );
}
