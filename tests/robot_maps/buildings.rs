//! Tests on real room scans with added steps, ramps, storeys, reflections, outliers and tilt.

use std::process::Command;
use std::sync::Arc;

use groundcap_engine::RobotPose;
use groundcap_model::AnyModel;
use groundcap_scene::labels::Labels;
use groundcap_scene::{Cloud, OrientedBox};
use rand::SeedableRng;
use rand_pcg::Pcg64;
use serde_json::Value;

use crate::conditions::{Condition, Variant};
use crate::{build_map, get_shared_directory, load_starter, read_scans};

const MAX_GOAL_HEIGHT_ERROR: f64 = 0.1;
const MAX_ROUND_COUNT: usize = 3;

/// Returns the median z of the floor of `room` under a robot at `position`.
fn measure_floor_height(room: &Cloud, [x, y]: [f64; 2]) -> Option<f64> {
    let points = room.positions.iter().map(|point| point.map(f64::from));
    let under = points.filter(|point| (point[0] - x).abs() < 0.2 && (point[1] - y).abs() < 0.2 && point[2].abs() < 0.3);
    let mut heights: Vec<f64> = under.map(|point| point[2]).collect();
    heights.sort_by(f64::total_cmp);
    heights.get(heights.len() / 2).copied()
}

/// Returns the counts of correct answers and of goals in the room, and the maximum height error of a goal.
fn evaluate_variant(model: &Arc<AnyModel>, room: &Cloud, labels: &Labels, variant: Variant) -> (usize, usize, f64) {
    let Variant { cloud, to_plain } = variant;
    let map = build_map(model, cloud);
    // The robot's position is outside the room, so that it only selects the storey.
    let robot = Some(RobotPose { position: [20.0, 20.0, map.get_floor_height([20.0, 20.0])], yaw: 0.0 });
    let (mut correct_count, mut goal_count, mut max_error) = (0, 0, 0.0_f64);
    for command in &labels.commands {
        let Some(target) = command.target.and_then(|id| labels.find_object(id)) else { continue };
        let answer = map.ground(&command.text, robot);
        let Some(best) = answer.candidates.first() else { continue };
        let [x, y, z] = best.center;
        let (center, ahead) = (to_plain(best.center), to_plain([x + best.yaw.cos(), y + best.yaw.sin(), z]));
        let yaw = (ahead[1] - center[1]).atan2(ahead[0] - center[0]);
        let is_correct = target.is_matched_by(&OrientedBox { center, size: best.size, yaw });
        correct_count += usize::from(is_correct);
        if answer.has_goal && (-0.5..2.5).contains(&center[2]) {
            goal_count += 1;
            let [x, y, z] = to_plain(answer.goal.position);
            // Where the room has no floor, the goal is on a landing.
            max_error = max_error.max(measure_floor_height(room, [x, y]).map_or(0.0, |floor| (z - floor).abs()));
        }
    }
    (correct_count, goal_count, max_error)
}

/// `GROUNDCAP_SEED` selects other parameter values and other rooms for the storeys.
#[test]
#[ignore = "needs the shared scans"]
fn real_rooms_keep_their_answers_and_goals_in_a_building() {
    let (model, scans) = (load_starter(), [read_scans("scans"), read_scans("more-scans")].concat());
    let rooms: Vec<&Cloud> = scans.iter().map(|(room, _)| room).collect();
    let first_seed: u64 = std::env::var("GROUNDCAP_SEED").map_or(0, |seed| seed.parse().unwrap());
    let evaluate_all = |condition: Condition, round: u64| {
        let results = scans.iter().zip(first_seed + 100 * round..).map(|((room, labels), seed)| {
            evaluate_variant(&model, room, labels, condition.apply(room, &rooms, &mut Pcg64::seed_from_u64(seed)))
        });
        let total = results.fold((0, 0, 0.0_f64), |total, one| (total.0 + one.0, total.1 + one.1, total.2.max(one.2)));
        println!("{condition:?}: {} right, {} goals, at most {:.3} m from the floor", total.0, total.1, total.2);
        total
    };
    let plain = evaluate_all(Condition::Plain, 0);
    assert!(plain.1 > 0 && plain.2 <= MAX_GOAL_HEIGHT_ERROR);
    // Any input perturbation changes a few answers, so a condition below 90% is averaged over additional seeds.
    let has_failed = |&condition: &Condition| {
        let (mut correct_count, mut goal_count) = (0, 0);
        (1..=MAX_ROUND_COUNT).all(|round_count| {
            let (right, goals, max_error) = evaluate_all(condition, round_count as u64 - 1);
            assert!(max_error <= MAX_GOAL_HEIGHT_ERROR, "{condition:?}");
            (correct_count, goal_count) = (correct_count + right, goal_count + goals);
            10 * correct_count < 9 * round_count * plain.0 || 10 * goal_count < 9 * round_count * plain.1
        })
    };
    assert_eq!(Condition::CHANGED.into_iter().filter(has_failed).collect::<Vec<_>>(), []);
}

#[test]
#[ignore = "needs the shared scans"]
fn the_sample_buildings_give_their_expected_values() {
    let directory = get_shared_directory().join("faults");
    let cases: Value = serde_json::from_slice(&std::fs::read(directory.join("expected.json")).unwrap()).unwrap();
    let scans = ["reflection", "lower-level", "split-level", "upstairs", "tilted", "small-scale"]
        .map(|name| format!("{name}.ply"));
    for name in scans.iter().map(String::as_str).chain(["fixed-frame.mcap", "sensor-clock.mcap"]) {
        let expected = &cases[name];
        let arguments = expected["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
        let output = Command::new(env!("CARGO_BIN_EXE_groundcap"))
            .current_dir(&directory)
            .args(arguments)
            .arg("--json")
            .output()
            .unwrap();
        if let Some(word) = expected["message_with"].as_str() {
            assert!(String::from_utf8_lossy(&output.stderr).replace(name, "").contains(word), "{name}: {output:?}");
            continue;
        }
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        let measure_error =
            |actual: &Value, expected: &Value| (actual.as_f64().unwrap() - expected.as_f64().unwrap()).abs();
        let best = &answer["candidates"][0];
        assert!(
            (0..3).all(|axis| measure_error(&best["center"][axis], &expected["center"][axis]) < 0.2),
            "{name}: {answer}"
        );
        assert_eq!(best["label"], expected["label"], "{name}");
        if expected["goal_z"].is_number() {
            assert!(measure_error(&answer["goal"]["position"][2], &expected["goal_z"]) < 0.05, "{name}: {answer}");
        }
    }
}
