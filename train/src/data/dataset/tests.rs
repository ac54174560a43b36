use std::f64::consts::FRAC_PI_2;
use std::fs;

use groundcap_scene::OrientedBox;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

/// Returns a directory with the scan `a.ply`: ten points at x = 0 and then ten at x = 4.
fn make_directory(labels: &Value) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let positions = (0..20).map(|index| [(index / 10 * 4) as f32, 0.0, 0.1 * (index % 10) as f32]).collect();
    write_ply(directory.path().join("a.ply"), &Cloud { positions, colours: None }).unwrap();
    fs::write(directory.path().join("a.json"), labels.to_string()).unwrap();
    directory
}

fn make_object(id: u32, class: &str, x: f64) -> Value {
    json!({"id": id, "class": class, "center": [x, 0, 0.5], "size": [1, 1, 1]})
}

/// Labels with one door at x = 0 that also has `key`.
fn make_labels_with_field(key: &str, value: Value) -> Value {
    let mut object = make_object(0, "door", 0.0);
    object[key] = value;
    json!({"objects": [object]})
}

fn parse_labels(labels: &Value) -> Result<Labels> {
    Ok(open_for_training(make_directory(labels).path())?.remove(0).labels)
}

#[test]
fn invalid_labels_are_rejected_with_file_and_key() {
    let cases = [
        (make_labels_with_field("points", json!([10, 20])), "object 0: points ([10, 20]) has only 0 of its 10 points"),
        (
            make_labels_with_field("points", json!([0, 21])),
            "points ([0, 21]) must be a range within the scan's 20 points",
        ),
        (make_labels_with_field("points", json!([9, 2])), "points ([9, 2]) must be a range"),
        (make_labels_with_field("yaw", json!(90)), "object 0: yaw (90) must be in radians"),
        (make_labels_with_field("heading", json!(1.5)), "objects[0]: unknown key `heading`, expected `yaw`"),
        (make_labels_with_field("Rotation_Z", json!(1.5)), "expected `yaw`"),
        (make_labels_with_field("color", json!("red")), "unknown key `color`, expected `colour`"),
        (make_labels_with_field("description", json!("a door")), "expected `descriptions`"),
        (make_labels_with_field("class", json!(" ")), "class must not be empty"),
        (json!({"objects": [], "command": []}), "unknown key `command`, expected `commands`"),
        (
            json!({"objects": [], "commands": [{"text": "x", "target": null, "anchor": [1]}]}),
            "commands[0]: unknown key",
        ),
    ];
    for (labels, expected) in cases {
        let message = parse_labels(&labels).unwrap_err().to_string();
        assert!(message.contains("a.json") && message.contains(expected), "{message}");
    }
    for (key, value) in [("points", json!([0, 10])), ("name", json!("front door")), ("annotator", json!("x"))] {
        assert_eq!(parse_labels(&make_labels_with_field(key, value)).unwrap().objects.len(), 1);
    }
}

#[test]
fn class_and_colour_names_are_normalised() {
    let objects = [make_object(0, "Door", 0.0), make_object(1, " door\u{a0}", 4.0), make_object(2, "Trash_Can", 8.0)];
    let labels = parse_labels(&json!({ "objects": objects })).unwrap();
    assert!(labels.objects.iter().map(|object| &object.class).eq(["door", "door", "trash can"]));
    assert_eq!(
        parse_labels(&make_labels_with_field("colour", json!("Gray"))).unwrap().objects[0].colour.as_deref(),
        Some("grey")
    );
}

#[test]
fn extensions_may_have_any_case_and_hidden_files_are_skipped() {
    let directory = make_directory(&json!({"objects": []}));
    let copy = |from: &str, to: &str| fs::copy(directory.path().join(from), directory.path().join(to)).unwrap();
    for (from, to) in [("a.ply", "b.PLY"), ("a.json", "b.JSON"), ("a.ply", "._a.ply"), ("a.json", "_classes.json")] {
        copy(from, to);
    }
    let scans = open(directory.path()).unwrap();
    assert!(scans.iter().map(|scan| scan.path.file_name().unwrap()).eq(["a.ply", "b.PLY"]));
    copy("a.ply", "c.Ply");
    assert!(open(directory.path()).is_err_and(|error| error.to_string().contains("c.Ply: its labels are missing")));
}

#[test]
fn label_cloud_formats_give_the_same_box() {
    let make_centroid = |x: f64, z: f64| {
        json!({"name": "Traffic_cone", "centroid": {"x": 1, "y": 2, "z": 0.5},
               "dimensions": {"length": 2, "width": 1, "height": 1}, "rotations": {"x": x, "y": 0, "z": z}})
    };
    let corners = [0.0, 1.0].map(|z| [[0.5, 3.0, z], [1.5, 3.0, z], [1.5, 1.0, z], [0.5, 1.0, z]]).concat();
    let read_object =
        |object| parse_labels(&json!({"folder": "pointclouds", "filename": "a.ply", "objects": [object]}));
    let vertices = json!({"name": "traffic cone", "vertices": corners});
    for object in [make_centroid(0.0, 270.0), make_centroid(0.0, -FRAC_PI_2), vertices] {
        let LabelledObject { class, bounds, .. } = read_object(object).unwrap().objects.remove(0);
        assert_eq!((class.as_str(), bounds.center, bounds.size), ("traffic cone", [1.0, 2.0, 0.5], [2.0, 1.0, 1.0]));
        assert!((bounds.yaw.sin() + 1.0).abs() < 1e-9, "{}", bounds.yaw);
    }
    for (object, expected) in
        [(make_centroid(0.0, 1.234), "degrees or in radians"), (make_centroid(30.0, 0.0), "tilted by 30")]
    {
        let message = read_object(object).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn commands_are_generated_from_boxes() {
    let make_scan = |objects: &[(&str, f64)]| {
        let objects = (0..).zip(objects).map(|(id, &(class, x))| LabelledObject {
            id,
            class: class.into(),
            bounds: OrientedBox::axis_aligned([x, 0.0, 0.5], [0.5; 3]),
            ..LabelledObject::default()
        });
        LabelledScan {
            path: PathBuf::new(),
            detections: Vec::new(),
            labels: Labels { objects: objects.collect(), ..Labels::default() },
        }
    };
    let mut scans = [make_scan(&[("cone", 1.0), ("cone", 4.0), ("door", 0.0)]), make_scan(&[("bed", 0.0)])];
    let command = serde_json::from_value(json!({"text": "my bed", "target": 0})).unwrap();
    scans[1].labels.commands.push(command);
    add_missing_commands(&mut scans);

    let find_answers = |scan: usize, ending: &str| -> BTreeSet<_> {
        let commands = scans[scan].labels.commands.iter().filter(|command| command.text.ends_with(ending));
        commands.map(|command| (command.target, command.also.clone(), command.anchors.clone())).collect()
    };
    assert_eq!(find_answers(0, "the cone"), [(Some(0), vec![1], vec![])].into());
    assert_eq!(find_answers(0, "the cone closest to the door"), [(Some(0), vec![], vec![2])].into());
    assert_eq!(find_answers(0, "the cone farthest from the door"), [(Some(1), vec![], vec![2])].into());
    assert!(find_answers(0, "the door").contains(&(Some(2), vec![], vec![])));
    // A scan that already has commands receives commands only for the new class, which is absent from it.
    assert_eq!((scans[1].labels.commands.len(), find_answers(1, "the cone")), (2, [(None, vec![], vec![])].into()));
}
