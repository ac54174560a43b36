//! Compares files written by other tools with the statistics in their `expected.json`.

use std::path::{Path, PathBuf};

use groundcap_formats::{ScanFile, read_json};
use groundcap_scene::Scan;
use serde_json::Value;

use crate::assert_near;

fn get_shared_directory(name: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    root.join(std::env::var_os("GROUNDCAP_SHARED").unwrap_or("../shared".into())).join(name)
}

/// Asserts that `scan` matches each statistic in `expected`, with `position_tolerance` for coordinates.
fn assert_statistics(scan: &Scan, expected: &Value, position_tolerance: f64) {
    assert_eq!(expected["points"], scan.stored_points);
    let point_count = scan.cloud.len() as f64;
    let reduce_axes = |operation: fn(f64, f64) -> f64| {
        [0, 1, 2].map(|axis| scan.positions().map(|position| position[axis]).reduce(operation).unwrap())
    };
    let colours = scan.cloud.colours.as_deref().unwrap_or_default();
    let colour_sums = [0, 1, 2].map(|channel| colours.iter().map(|colour| f64::from(colour[channel])).sum::<f64>());
    assert_eq!(colours.is_empty(), expected["mean_rgb"].is_null());
    for (key, actual, tolerance) in [
        ("min", reduce_axes(f64::min), position_tolerance),
        ("max", reduce_axes(f64::max), position_tolerance),
        ("centroid", reduce_axes(|sum, value| sum + value).map(|sum| sum / point_count), position_tolerance),
        ("mean_rgb", colour_sums.map(|sum| sum / point_count), 0.05),
    ] {
        if !expected[key].is_null() {
            assert_near(actual, serde_json::from_value(expected[key].clone()).unwrap(), tolerance);
        }
    }
}

#[test]
#[ignore = "needs the shared files"]
fn real_files_match_other_readers() {
    let directory = get_shared_directory("data/formats");
    let expected: Value = read_json(directory.join("expected.json")).unwrap();
    let files: Vec<_> =
        expected["files"].as_object().unwrap().iter().filter(|(name, _)| !name.starts_with("bags")).collect();
    assert!(!files.is_empty());
    for (name, expected) in files {
        println!("{name}");
        let result = ScanFile::read(directory.join(name));
        if expected["error"].is_string() {
            assert!(result.unwrap_err().to_string().contains("no x, y and z"));
            continue;
        }
        let scan = result.unwrap().scan;
        assert_eq!(expected["finite_points"], scan.cloud.len());
        assert_statistics(&scan, expected, 1e-4);
    }
}

#[test]
#[ignore = "needs the shared files"]
fn exports_of_one_room_have_the_expected_statistics() {
    let directory = get_shared_directory("faults");
    let expected: Value = read_json(directory.join("expected.json")).unwrap();
    for name in ["scalar-name.ply", "int64.ply", "splat.ply", "count-zero.pcd", "intensity-first.npy", "text.xyz"] {
        println!("{name}");
        assert_statistics(&ScanFile::read(directory.join(name)).unwrap().scan, &expected[name], 1e-3);
    }
}
