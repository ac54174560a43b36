//! Tests external detections from a file and from a bag, and the `map_file` parameter.

use groundcap_scene::Scan;
use groundcap_scene::messages::{Detection3DArray, Object, ObjectArray, PointCloud2, Text};
use serde_json::json;

use super::{SECOND, START, make_header, make_transform};
use crate::{CliFixture, make_room};

#[test]
fn ground_and_describe_read_detections_in_each_json_form() {
    let fixture = CliFixture::new();
    let mug = json!({"label": "mug", "center": [2.5, 2.0, 0.8], "size": [0.1, 0.1, 0.12]});
    let labelled =
        json!({"objects": [{"id": 3, "class": "Mug", "center": mug["center"], "size": mug["size"]}], "commands": []});
    for content in [json!([mug]), mug.clone(), labelled] {
        fixture.write_file("boxes.json", content.to_string());
        let answer = &fixture.run_json(&["ground", "room.ply", "find the mug", "--detections", "boxes.json"])[0];
        assert_eq!(
            (&answer["candidates"][0]["label"], &answer["candidates"][0]["center"]),
            (&mug["label"], &mug["center"])
        );
    }
    assert!(
        fixture
            .run_json(&["describe", "room.ply", "--detections", "boxes.json"])
            .iter()
            .any(|object| object["label"] == "mug")
    );

    fixture.write_file("boxes.json", json!([mug, {"label": "bowl"}]).to_string());
    let result = fixture.run(&["describe", "room.ply", "--detections", "boxes.json"]);
    assert!(
        result.code == 1 && result.stderr.contains("boxes.json: detection 2: missing field `center`"),
        "{}",
        result.stderr
    );
}

#[test]
fn replay_reads_detections_and_keeps_them_with_their_names_in_the_map_file() {
    let fixture = CliFixture::new();
    let cloud = PointCloud2::from_scan(make_header("map", START), &Scan::from(make_room(|point| point)));
    let mug = Object { label: "mug".into(), score: 0.9, center: [1.5, 2.0, 0.8], size: [0.1; 3], ..Object::default() };
    let detections = Detection3DArray::from(&ObjectArray { header: make_header("camera", START), objects: vec![mug] });
    fixture.write_bag("first.mcap", |bag| {
        bag.write("/tf_static", true, START, &make_transform("map", "camera", 0, [1.0, 0.0, 0.0])).unwrap();
        bag.write("/cloud", false, START, &cloud).unwrap();
        bag.write("/detections", false, START + SECOND, &detections).unwrap();
        for (data, second) in ["is there a mug?", "this is Anna's mug"].into_iter().zip(2..) {
            bag.write("/command", false, START + second * SECOND, &Text { data: data.into() }).unwrap();
        }
    });
    fixture.write_bag("second.mcap", |bag| bag.write("/cloud", false, START, &cloud).unwrap());
    fixture.write_file("commands.txt", "go to Anna's mug");
    let first = fixture.run_json(&["replay", "first.mcap", "-p", "map_file:=objects.map"]);
    let second =
        fixture.run_json(&["replay", "second.mcap", "-p", "map_file:=objects.map", "--commands", "commands.txt"]);
    assert_eq!((&first[1]["intent"], &first[1]["candidates"][0]["center"]), (&json!("teach"), &json!([2.5, 2.0, 0.8])));
    assert_eq!(
        (&second[0]["should_move"], &second[0]["candidates"][0]["id"]),
        (&json!(true), &first[1]["candidates"][0]["id"])
    );
}
