//! Lower bounds of the starter's goal metrics, as `groundcap-train eval` reports them.

#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use groundcap_model::Settings;
use groundcap_synth::{Catalogue, Split, generate};
use groundcap_train::data::dataset;
use groundcap_train::eval::orders::{GoalCounts, evaluate_motion_commands};

fn count_goals(directories: &[PathBuf]) -> GoalCounts {
    let model = Arc::new(groundcap_starter::load_model(None, &Settings::default()).unwrap());
    let scans: Vec<_> = directories.iter().flat_map(|directory| dataset::open(directory).unwrap()).collect();
    let counts = GoalCounts::new(&evaluate_motion_commands(&model, &scans).unwrap());
    println!("{counts}");
    counts
}

/// Asserts the lower bounds `min_precision`, `min_coverage` and `min_settled` on `counts`. Each is a percentage.
fn assert_lower_bounds(counts: GoalCounts, min_precision: usize, min_coverage: usize, min_settled: usize) {
    assert!(100 * counts.goals_right >= min_precision * counts.goals, "{counts}");
    assert!(100 * counts.goals >= min_coverage * counts.orders, "{counts}");
    assert!(100 * counts.held_right_settled >= min_settled * counts.held_right, "{counts}");
}

#[test]
fn goal_metrics_meet_bounds_in_generated_rooms() {
    let (directory, catalogue) = (tempfile::tempdir().unwrap(), Catalogue::procedural());
    for seed in 3000..3006 {
        let room = generate(&catalogue, seed, Split::HeldOut);
        dataset::write(directory.path(), &format!("room-{seed}"), &room.cloud, &room.labels).unwrap();
    }
    assert_lower_bounds(count_goals(&[directory.path().into()]), 80, 15, 40);
}

#[test]
#[ignore = "needs the shared scans"]
fn goal_metrics_meet_bounds_in_real_rooms_with_no_absent_object_goals() {
    let shared = std::env::var_os("GROUNDCAP_SHARED").unwrap_or("../shared".into());
    let counts = count_goals(&["data/scans", "data/more-scans"].map(|name| Path::new(&shared).join(name)));
    assert_lower_bounds(counts, 93, 30, 50);
    assert_eq!(counts.goals_absent, 0, "{counts}");
}
