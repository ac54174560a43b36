//! Map building on rotated, translated, large, changing and invalid clouds.

use std::sync::atomic::Ordering::SeqCst;

use groundcap_engine::{MapError, MapWarning, Object, Status};
use groundcap_scene::{Cloud, Scan};
use nalgebra::{Isometry3, Point3, Vector3};

use crate::fake_grounder::{build_map, diagnose_scan, make_mapper};
use crate::rooms::*;

fn list_objects(site: &Site) -> Vec<Object> {
    build_map(&site.to_scan()).unwrap().objects().unwrap()
}

#[test]
fn aligned_room_is_one_tile_and_is_not_rotated() {
    let survey = diagnose_scan(&Site::make_room().to_scan()).unwrap();
    assert_eq!(
        (survey.tile_count, survey.wall_yaw, survey.get_main_floor(), survey.warnings),
        (1, 0.0, Some(0.0), vec![])
    );
}

#[test]
fn boxes_and_goals_are_equivariant_to_rotation_tilt_and_translation() {
    for (yaw, tilt, shift) in [(0.5, 0.0, [3.0, -20.0, -1.37]), (-2.0, 0.06, [0.0; 3]), (0.8, 0.0, [5e5, 4.6e6, 312.4])]
    {
        let pose = Isometry3::new(shift.into(), Vector3::z() * yaw) * Isometry3::rotation(Vector3::x() * tilt);
        let scan = Site::make_room().transform_by(&pose).to_scan();
        let answer = build_map(&scan).unwrap().ground("go to the table", None);
        assert_eq!(answer.status, Status::Found);
        let table = &answer.candidates[0];
        assert!((Point3::from(table.center) - pose * Point3::new(TABLE[0], TABLE[1], 0.35)).norm() < 0.06, "{table:?}");
        let (length, heading) = match table.size[0] > table.size[1] {
            true => (table.size[0], table.yaw),
            false => (table.size[1], table.yaw + std::f64::consts::FRAC_PI_2),
        };
        assert!((length - 1.4).abs() < 0.08 && (heading - yaw).sin().abs() < 0.03, "{table:?}");
        assert!(answer.has_goal);
        assert_goal_is_safe(&answer.goal, table, &scan);
    }
}

#[test]
fn map_is_independent_of_point_order() {
    let room = Site::make_room().transform_by(&Isometry3::new(Vector3::new(1.0, 2.0, 0.3), Vector3::z() * 0.4));
    let count = room.points.len();
    let shuffled = Site { points: (0..count).map(|at| room.points[at * 1_000_003 % count]).collect() };
    let answer = |site: &Site| build_map(&site.to_scan()).unwrap().ground("the sofa", None);
    assert_eq!(answer(&shuffled), answer(&room));
}

#[test]
fn outliers_move_neither_the_floor_nor_the_tiles() {
    let mut room = Site::make_room();
    room.points.extend((0..400).map(|at| [0.37, 0.91, 0.13].map(|step| (f64::from(at) * step).sin() * 80.0)));
    room.points.extend([[1e30, 0.0, 0.0], [5e6, 0.0, 0.0]]);
    let survey = diagnose_scan(&room.to_scan()).unwrap();
    assert_eq!((survey.tile_count, survey.get_main_floor()), (1, Some(0.0)));
    assert_eq!(list_objects(&room), list_objects(&Site::make_room()));
}

#[test]
fn twelve_rooms_are_tiled_along_walls_and_a_change_encodes_one_tile() {
    let pose = Isometry3::rotation(Vector3::z() * 0.3);
    let (mut mapper, probe) = make_mapper();
    let before = mapper.build_scan(&Site::make_building(4, 3).transform_by(&pose).to_scan()).unwrap();
    let whole = probe.encoded_points.swap(0, SeqCst);
    assert_eq!((before.tile_count(), before.objects().unwrap().len()), (12, 48));
    assert!(whole < before.voxel_count() * 3 / 2);

    let place = [2.0 * PITCH[0] + 4.8, PITCH[1] + 1.5];
    let after = mapper
        .build_scan(&Site::make_building(4, 3).with_object("wardrobe", place, [1.0, 0.6]).transform_by(&pose).to_scan())
        .unwrap();
    assert_eq!(mapper.tiles_encoded(), 13);
    let answer = after.ground("go to the wardrobe", None);
    let expected = pose * Point3::new(place[0], place[1], 0.0);
    assert!(answer.status == Status::Found && is_at(&answer.candidates[0], [expected.x, expected.y]));
    assert_eq!(answer.candidates[0].id, 49);
    let kept = after.objects().unwrap();
    let is_kept = |old: &Object| kept.iter().any(|new| new.id == old.id && is_at(new, [old.center[0], old.center[1]]));
    assert!(before.objects().unwrap().iter().all(is_kept));
    assert_eq!(before.ground("go to the wardrobe", None).status, Status::NotFound);
}

#[test]
fn objects_of_an_open_hall_are_neither_duplicated_nor_split() {
    let places: Vec<[f64; 2]> =
        (0..70).map(|at| [1.3 + f64::from(at % 10) * 2.3, 1.0 + f64::from(at / 10) * 2.1]).collect();
    let hall = Site::default().with_floor([0.0; 2], [24.0, 15.0]);
    // Alternate rows are offset, so that every tile boundary intersects a table.
    let places: Vec<_> =
        places.iter().enumerate().map(|(at, &[x, y])| [x + (at / 10 % 2) as f64, y + (at % 2) as f64 * 0.6]).collect();
    let hall = places.iter().fold(hall, |hall, &place| hall.with_object("table", place, [1.5, 0.9]));
    assert!(diagnose_scan(&hall.to_scan()).unwrap().tile_count > 4);
    let found = list_objects(&hall);
    assert_eq!(found.len(), places.len());
    assert!(places.iter().all(|&place| found.iter().any(|table| is_at(table, place) && table.size[0] > 1.4)));
}

#[test]
fn noise_triggers_no_encoding_and_ids_persist_across_changes() {
    let (mut mapper, _) = make_mapper();
    let first =
        mapper.build_scan(&Site::make_room().map(|[x, y, z]| [x + 0.02, y + 0.02, z + 0.01]).to_scan()).unwrap();
    let jitter =
        |[x, y, z]: [f64; 3]| [x + 0.02 + 0.004 * (y * 917.0).sin(), y + 0.02 + 0.004 * (x * 731.0).sin(), z + 0.01];
    mapper.build_scan(&Site::make_room().map(jitter).to_scan()).unwrap();
    assert_eq!(mapper.tiles_encoded(), 1);

    let closed_loop =
        Site::make_room().with_object("wardrobe", [0.9, 3.0], [0.6, 1.0]).map(|[x, y, z]| [x + 0.3, y - 0.2, z]);
    let second = mapper.build_scan(&closed_loop.to_scan()).unwrap();
    assert_eq!(mapper.tiles_encoded(), 2);
    for text in ["the sofa", "the chair by the table", "the chair by the sofa"] {
        assert_eq!(second.ground(text, None).candidates[0].id, first.ground(text, None).candidates[0].id);
    }
}

#[test]
fn a_growing_map_keeps_its_old_tiles() {
    let (mut mapper, _) = make_mapper();
    mapper.build_scan(&Site::make_building(3, 1).to_scan()).unwrap();
    let grown = mapper.build_scan(&Site::make_building(4, 1).to_scan()).unwrap();
    assert_eq!((grown.tile_count(), mapper.tiles_encoded()), (4, 5));
    assert_eq!(mapper.build_scan(&Site::make_room().to_scan()).unwrap().tile_count(), 1);
}

#[test]
fn implausible_scale_or_orientation_is_reported() {
    let error = |change: Change| build_map(&Site::make_room().map(change).to_scan()).err().unwrap();
    assert!(matches!(error(|point| point.map(|at| at * 1000.0)), MapError::Units { units: "millimetres", .. }));
    assert!(matches!(error(|point| point.map(|at| at * 100.0)), MapError::Units { units: "centimetres", .. }));
    assert!(matches!(error(|point| point.map(|at| at / 1000.0)), MapError::TooSmall(_)));
    assert!(matches!(error(|[x, y, _]| [x, y, 0.3]), MapError::Flat(_)));
    assert!(matches!(error(|[x, y, z]| [x * 500.0, y, z]), MapError::TooWide(_)));
    assert_eq!(error(|[x, y, z]| [x, z, -y]), MapError::UpAxis("y"));
    assert_eq!(error(|[x, y, z]| [x, -z, y - 2.0]), MapError::UpAxis("-y"));
    assert_eq!(error(|[x, y, z]| [x, -y, -z]), MapError::UpAxis("-z"));
    assert_eq!(build_map(&Scan::default()).err(), Some(MapError::Empty));
    assert_eq!(build_map(&Scan { stored_points: 7, ..Scan::default() }).err(), Some(MapError::NothingFinite(7)));
    let few = Cloud { positions: vec![[0.0; 3], [1.0; 3], [2.0, 0.0, 2.0]], colours: None };
    assert_eq!(build_map(&few.into()).err(), Some(MapError::TooSparse));
}

#[test]
fn tall_narrow_corridor_passes_the_up_axis_check() {
    let corridor = Site::default().with_floor([0.0; 2], [9.0, 2.0]).with_walls([0.0; 2], [9.0, 2.0], 4.0);
    assert_eq!(list_objects(&corridor.with_object("wardrobe", [3.0, 0.55], [2.0, 0.5])).len(), 1);
}

#[test]
fn implausible_clouds_get_warnings() {
    let warnings = |scan: Scan| diagnose_scan(&scan).unwrap().warnings;
    assert_eq!(warnings(Site::make_room().to_colourless_scan()), [MapWarning::NoColour]);
    assert_eq!(warnings(Site::make_room().without_points(|point| point[2] < 0.1).to_scan()), [MapWarning::NoFloor]);
    let singles = Site::make_room().map(|[x, y, z]| [x, y + 6e5, z]).to_scan().into_cloud();
    assert!(warnings(singles.into()).contains(&MapWarning::CoarseCoordinates(0.0625)));
}
