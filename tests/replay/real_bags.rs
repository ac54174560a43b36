//! Compares bags from other recorders with the statistics from other readers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use groundcap_scene::OrientedBox;
use serde_json::{Value, json};

use super::ACCUMULATE;
use crate::CliFixture;

fn get_data_path(name: &str) -> PathBuf {
    let shared = std::env::var_os("GROUNDCAP_SHARED").unwrap_or("../shared".into());
    Path::new(env!("CARGO_MANIFEST_DIR")).join(shared).join("data").join(name)
}

/// Returns the path of the bag `name`. An archive is extracted into the fixture's directory.
fn extract_bag(fixture: &CliFixture, name: &str) -> String {
    let path = get_data_path("formats").join(name);
    if !name.ends_with(".tar.xz") {
        return path.display().to_string();
    }
    let directory = tempfile::tempdir_in(&fixture.0).unwrap().keep();
    let flatten = "--transform=s#.*/##";
    assert!(Command::new("tar").arg("xf").arg(path).arg(flatten).current_dir(&directory).status().unwrap().success());
    directory.display().to_string()
}

fn assert_same_points(report: &Value, expected: &Value) {
    assert_eq!((&report["points"], &report["finite_points"]), (&expected["points"], &expected["finite_points"]));
    for (key, tolerance) in [("min", 1e-4), ("max", 1e-4), ("centroid", 1e-4), ("mean_rgb", 0.05)] {
        let is_near = |axis: usize| match (report[key][axis].as_f64(), expected[key][axis].as_f64()) {
            (Some(found), Some(expected)) => (found - expected).abs() < tolerance,
            (found, expected) => found == expected,
        };
        assert!((0..3).all(is_near), "{key} of {report}");
    }
}

#[test]
#[ignore = "needs the shared files"]
fn real_bags_match_other_readers() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(get_data_path("formats/expected.json")).unwrap()).unwrap();
    let bags: Vec<_> =
        expected["files"].as_object().unwrap().iter().filter(|(name, _)| name.starts_with("bags")).collect();
    assert!(!bags.is_empty());
    for (name, expected) in bags {
        let fixture = CliFixture::new();
        let bag = extract_bag(&fixture, name);
        let reports = fixture.run_json(&["inspect", &bag]);
        let topic = |report: &Value| {
            (
                report["topic"].as_str().unwrap().into(),
                json!({ "type": report["type"], "messages": report["messages"] }),
            )
        };
        assert_eq!(Value::Object(reports.iter().map(topic).collect()), expected["topics"], "{name}");
        let edges = reports.iter().filter_map(|report| report["tf_edges"].as_array()).flatten();
        assert_eq!(json!(edges.map(|edge| edge.as_str()).collect::<BTreeSet<_>>()), expected["tf_edges"], "{name}");

        let Some(report) = reports.iter().find(|report| report["points"].is_number()) else {
            assert_eq!(expected["clouds"], json!([]));
            assert!(fixture.run(&["inspect", &bag]).stderr.contains("the bag has no points"));
            fixture.assert_fails(&["replay", &bag], 1, "the bag has no points");
            continue;
        };
        let clouds = expected["clouds"].as_array().unwrap();
        assert_eq!(report["frames"], json!([clouds[0]["frame_id"]]));
        if report["messages"] == clouds.len() {
            assert_same_points(report, &merge_statistics(clouds));
        }
        if let Some(placed) = expected.get("all_clouds_in_root_frame") {
            assert_eq!(report["placed"]["frame"], placed["frame"]);
            assert_same_points(&report["placed"], placed);
        }
    }
}

/// Merges the statistics of several clouds.
fn merge_statistics(clouds: &[Value]) -> Value {
    let sum = |key: &str| clouds.iter().map(|cloud| cloud[key].as_u64().unwrap()).sum::<u64>();
    let extreme = |key: &str, pick: fn(f64, f64) -> f64| {
        [0, 1, 2].map(|axis| clouds.iter().filter_map(|cloud| cloud[key][axis].as_f64()).reduce(pick))
    };
    let get_weight = |cloud: &Value| cloud["finite_points"].as_f64().unwrap() / sum("finite_points") as f64;
    let mean = |key: &str| {
        [0, 1, 2].map(|axis| {
            clouds.iter().map(|cloud| Some(cloud[key][axis].as_f64()? * get_weight(cloud))).sum::<Option<f64>>()
        })
    };
    json!({
        "points": sum("points"), "finite_points": sum("finite_points"),
        "min": extreme("min", f64::min), "max": extreme("max", f64::max),
        "centroid": mean("centroid"), "mean_rgb": mean("mean_rgb"),
    })
}

#[test]
#[ignore = "needs the shared files"]
fn table_is_found_in_a_real_depth_recording() {
    let fixture = CliFixture::new();
    fixture.write_file("commands.txt", "go to the table");
    let labels = groundcap_formats::read_labels(get_data_path("scans/red_kitchen.json")).unwrap();
    let table = labels.objects.iter().find(|object| object.class == "table").unwrap();
    let bag = extract_bag(&fixture, "bags/red_kitchen_mcap");
    let answer =
        fixture.run_json(&[&["replay", &bag, "--commands", "commands.txt"][..], &ACCUMULATE].concat()).remove(0);
    let found: OrientedBox = serde_json::from_value(answer["candidates"][0].clone()).unwrap();
    assert!(found.compute_hull_iou(&table.bounds) > 0.25, "{answer}");
}
