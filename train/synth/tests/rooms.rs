//! Invariants of generated rooms, checked on their clouds and labels alone.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use groundcap_scene::labels::{LabelledCommand, LabelledObject};
use groundcap_synth::{CLASSES, COLOURS, Catalogue, Room, Split, generate, has_front};
use groundcap_synth::{Difficulty, RoomOptions, generate_with_options};

static ROOMS: LazyLock<Vec<Room>> = LazyLock::new(|| {
    let split = |seed| if seed % 4 == 0 { Split::HeldOut } else { Split::Train };
    (0..24).map(|seed| generate(&Catalogue::procedural(), seed, split(seed))).collect()
});

fn iter_commands() -> impl Iterator<Item = (&'static Room, &'static LabelledCommand)> {
    ROOMS.iter().flat_map(|room| room.labels.commands.iter().map(move |command| (room, command)))
}

/// Returns the horizontal distance between the hulls of `a` and `b`.
fn compute_gap(a: &LabelledObject, b: &LabelledObject) -> f64 {
    let (a, b) = (a.bounds.hull(), b.bounds.hull());
    let [x, y] = [0, 1].map(|axis| (a.center[axis] - b.center[axis]).abs() - (a.size[axis] + b.size[axis]) / 2.0);
    x.max(0.0).hypot(y.max(0.0))
}

#[test]
fn generation_is_deterministic_for_a_seed_and_split() {
    assert_eq!(generate(&Catalogue::procedural(), 1, Split::Train), ROOMS[1]);
    assert_ne!(generate(&Catalogue::procedural(), 1, Split::HeldOut).cloud, ROOMS[1].cloud);
}

#[test]
fn clouds_are_coloured_and_within_bounds() {
    for Room { cloud, .. } in ROOMS.iter() {
        assert!((4000..250_000).contains(&cloud.len()));
        assert_eq!(cloud.colours.as_ref().map(Vec::len), Some(cloud.len()));
        assert!(cloud.positions.iter().all(|&[x, y, z]| x.abs() < 14.0 && y.abs() < 13.5 && (-0.3..3.6).contains(&z)));
    }
}

#[test]
fn each_object_has_its_own_range_of_points_within_its_box() {
    for Room { cloud, labels } in ROOMS.iter() {
        let mut next = 0;
        for object in &labels.objects {
            let [first, end] = object.points.unwrap();
            assert!(first == next && end >= first + 10);
            next = end;
            let (bounds, tolerance) = (object.bounds, 0.1);
            let inside = |point: &&[f32; 3]| {
                let [x, y, z] = point.map(f64::from);
                bounds.compute_xy_distance([x, y]) < tolerance
                    && (z - bounds.center[2]).abs() < bounds.size[2] / 2.0 + tolerance
            };
            assert!(cloud.positions[first..end].iter().filter(inside).count() * 10 >= (end - first) * 9, "{object:?}");
            assert!(CLASSES.contains(&object.class.as_str()));
            assert!(object.colour.as_deref().is_none_or(|name| COLOURS.contains(&name)));
        }
    }
}

#[test]
fn commands_are_consistent_with_their_target_objects() {
    for (room, command) in iter_commands() {
        let text = &command.text;
        assert!(
            *text == text.to_lowercase() && text.ends_with(char::is_alphabetic) && !text.contains(['{', '*']),
            "{text}"
        );
        assert!(command.also.iter().chain(&command.anchors).all(|&id| room.labels.find_object(id).is_some()), "{text}");
        let Some(target) = command.target.map(|id| room.labels.find_object(id).unwrap()) else {
            assert!(command.also.is_empty() && !command.unique, "{text}");
            continue;
        };
        assert_eq!(command.class.as_ref(), Some(&target.class), "{text}");
        assert_eq!(command.unique, room.labels.objects.iter().filter(|other| other.class == target.class).count() == 1);
        assert!(!command.also.contains(&target.id), "{text}");
    }
}

#[test]
fn beside_relation_implies_a_small_gap_to_the_anchor() {
    let beside = iter_commands().filter(|(_, command)| {
        // In longer commands, "beside" may be negated, or refer to an anchor that is absent from the scan.
        let words: Vec<_> = command.text.split(' ').collect();
        matches!(words[..], [.., "the", _, "beside", "the", _]) && words.len() <= 7
    });
    let mut checked_count = 0;
    for (room, command) in beside {
        if let (Some(target), &[anchor]) = (command.target, &command.anchors[..]) {
            let [target, anchor] = [target, anchor].map(|id| room.labels.find_object(id).unwrap());
            assert!(compute_gap(target, anchor) < 0.75, "{}", command.text);
            checked_count += 1;
        }
    }
    assert!(checked_count >= 3);
}

#[test]
fn command_types_have_the_expected_fractions() {
    let fraction = |test: fn(&LabelledCommand) -> bool| {
        iter_commands().filter(|(_, command)| test(command)).count() * 100 / iter_commands().count()
    };
    assert!((17..32).contains(&fraction(|command| command.target.is_none())));
    assert!((2..10).contains(&fraction(|command| command.class.is_none())));
    assert!((5..15).contains(&fraction(|command| !command.also.is_empty())));
    assert!(
        (30..55).contains(&fraction(|command| command.target.is_some() && command.also.is_empty() && !command.unique))
    );
}

#[test]
fn descriptions_are_short_regular_and_name_the_class() {
    let mut vocabulary = BTreeSet::new();
    for object in ROOMS.iter().flat_map(|room| &room.labels.objects) {
        assert!((2..=3).contains(&object.descriptions.len()), "{object:?}");
        for text in &object.descriptions {
            assert!(text.contains(&object.class) && text.split(' ').count() <= 14, "{text}");
            assert!(text.chars().all(|letter| letter.is_ascii_lowercase() || letter == ' '), "{text}");
            vocabulary.extend(text.split(' '));
        }
    }
    assert!(vocabulary.len() < 250);
}

#[test]
fn directory_without_the_archives_names_the_package() {
    let error = Catalogue::load("no-such-directory".as_ref()).err().unwrap().to_string();
    assert!(error.contains("no-such-directory") && error.contains("sweethome3d-furniture"), "{error}");
}

#[test]
fn yaw_points_away_from_the_wall_that_a_picture_hangs_on() {
    let (mut facing_count, mut picture_count) = (0, 0);
    for Room { cloud, labels } in ROOMS.iter() {
        for picture in labels.objects.iter().filter(|object| object.class == "picture") {
            let depths = cloud.positions.iter().map(|&[x, y, _]| picture.bounds.to_local([x.into(), y.into()])[0]);
            assert!(picture.bounds.size[0] < 0.45, "{picture:?}");
            facing_count += usize::from(depths.sum::<f64>() > 0.0);
            picture_count += 1;
        }
    }
    assert!(picture_count >= 15 && facing_count * 10 >= picture_count * 8, "{facing_count} of {picture_count}");
    assert!(has_front("picture") && !has_front("table") && !has_front("no such class"));
}

#[test]
fn unnamed_objects_have_boxes_but_no_commands() {
    let objects = || ROOMS.iter().flat_map(|room| &room.labels.objects);
    assert!(objects().filter(|object| object.class == "object").count() >= 5);
    for (room, command) in iter_commands() {
        let mut ids = command.target.iter().chain(&command.also).chain(&command.anchors);
        assert!(ids.all(|&id| room.labels.find_object(id).unwrap().class != "object"), "{}", command.text);
    }
}

#[test]
fn door_boxes_are_clipped_to_the_scanned_points() {
    let mut cut_off_count = 0;
    for Room { cloud, labels } in ROOMS.iter() {
        for door in labels.objects.iter().filter(|object| object.class == "door") {
            let [first, end] = door.points.unwrap();
            let scanned_top = cloud.positions[first..end].iter().map(|point| f64::from(point[2])).fold(0.0, f64::max);
            let [bottom, top] = [-0.5, 0.5].map(|side| door.bounds.center[2] + side * door.bounds.size[2]);
            assert!(bottom.abs() < 0.2 && top < scanned_top + 0.05, "{door:?}");
            cut_off_count += usize::from(top < 1.6);
        }
    }
    assert!(cut_off_count >= 3, "{cut_off_count}");
}

#[test]
fn easy_rooms_have_no_unnamed_objects() {
    let options = RoomOptions { split: Split::Train, difficulty: Difficulty::Easy, max_commands: 0 };
    for seed in 0..3 {
        let labels = generate_with_options(&Catalogue::procedural(), seed, options).labels;
        assert!(labels.commands.is_empty() && labels.objects.iter().all(|object| object.class != "object"));
    }
}
