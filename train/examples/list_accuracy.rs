//! Evaluates a list decoder without its detector: on the labelled boxes of scans, and in generated halls.
//!
//!     cargo run --release --example list_accuracy -- MODEL SCAN_DIRECTORY...

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use groundcap_engine::referring_phrase;
use groundcap_model::{AnyModel, Settings, StoredModel};
use groundcap_scene::{Grounder, ListedObject, OrientedBox};
use groundcap_train::data::dataset::{self, LabelledScan};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

const HALL_COUNT: usize = 100;
/// The minimum distance margin in metres between the expected answer and the next candidate in a hall.
const MIN_HALL_MARGIN: f64 = 0.5;

fn find_most_probable_object(model: &AnyModel, objects: &[ListedObject], text: &str) -> Result<(usize, f32)> {
    let probabilities = model.ground_list(objects, text)?.into_iter().enumerate();
    probabilities.max_by(|a, b| a.1.total_cmp(&b.1)).context("the model has no list decoder")
}

fn evaluate_scans(model: &AnyModel, scans: &[LabelledScan]) -> Result<()> {
    let (classes, thresholds) = (&model.profile().classes, model.profile().thresholds);
    // `[correct, total]` counts for all targets, for targets outside the model's classes, and for absent targets.
    let (mut counts, mut durations) = ([[0; 2]; 3], Vec::new());
    for scan in scans {
        let (labels, cloud) =
            (&scan.labels, scan.load_scan()?.into_cloud().voxel_downsample(model.profile().voxel_size));
        let boxes: Vec<_> = labels.objects.iter().map(|object| object.bounds).collect();
        let measured = labels.objects.iter().zip(model.measure_boxes(&model.encode(&cloud)?, &boxes)?);
        let objects: Vec<_> = measured
            .map(|(object, attributes)| ListedObject {
                bounds: object.bounds,
                label: object.class.clone(),
                score: 1.0,
                attributes,
            })
            .collect();
        for command in labels.commands.iter().filter(|command| command.also.is_empty()) {
            let (phrase, start) =
                (referring_phrase(&command.text, classes).unwrap_or(command.text.clone()), Instant::now());
            let (best, probability) = find_most_probable_object(model, &objects, &phrase)?;
            durations.push(start.elapsed());
            let target = command.target.and_then(|id| labels.find_object(id));
            let is_correct =
                target.map_or(probability < thresholds.present, |target| target.is_matched_by(&boxes[best]));
            let applies =
                [target.is_some(), target.is_some_and(|target| !classes.contains(&target.class)), target.is_none()];
            for (count, _) in counts.iter_mut().zip(applies).filter(|(_, applies)| *applies) {
                *count = [count[0] + usize::from(is_correct), count[1] + 1];
            }
            if !is_correct {
                let expected = target.map_or("nothing", |target| &target.class);
                println!("wrong: {phrase:?}: expected {expected}, got {} at {probability:.2}", objects[best].label);
            }
        }
    }
    for (name, [right, total]) in ["right", "right, outside the classes", "absent and not found"].iter().zip(counts) {
        println!("{name}: {right} of {total}");
    }
    durations.sort();
    if let Some(slowest) = durations.last() {
        println!("time of a command: median {:.1?}, maximum {slowest:.1?}", durations[durations.len() / 2]);
    }
    Ok(())
}

/// Evaluates "closest" and "farthest" on 2 to 40 random chairs and a refrigerator in a square hall of `side` metres.
fn evaluate_halls(model: &AnyModel, side: f64) -> Result<()> {
    let (mut rng, mut counts) = (Pcg64Mcg::seed_from_u64(side as u64), [[0; 2]; 2]);
    while counts.iter().any(|[_, total]| *total < HALL_COUNT) {
        let chairs = std::iter::repeat_n(("chair", [0.5, 0.5, 0.9]), rng.random_range(2..=40));
        let place_object = |(label, size): (&str, [f64; 3])| ListedObject {
            bounds: OrientedBox::axis_aligned(
                [rng.random_range(0.0..side), rng.random_range(0.0..side), size[2] / 2.0],
                size,
            ),
            label: label.into(),
            score: 0.9,
            ..ListedObject::default()
        };
        let objects: Vec<_> = [("refrigerator", [0.7, 0.7, 1.8])].into_iter().chain(chairs).map(place_object).collect();
        let get_distance = |index: usize| {
            let [x, y] = [0, 1].map(|axis| objects[index].bounds.center[axis] - objects[0].bounds.center[axis]);
            x.hypot(y)
        };
        let mut order: Vec<usize> = (1..objects.len()).collect();
        order.sort_by(|&a, &b| get_distance(a).total_cmp(&get_distance(b)));
        for (words, [right, total]) in ["closest to", "farthest from"].into_iter().zip(&mut counts) {
            if *total < HALL_COUNT && (get_distance(order[0]) - get_distance(order[1])).abs() >= MIN_HALL_MARGIN {
                *right += usize::from(
                    find_most_probable_object(model, &objects, &format!("the chair {words} the fridge"))?.0 == order[0],
                );
                *total += 1;
            }
            order.reverse();
        }
    }
    println!("halls of {side} m: closest {}, farthest {} of {HALL_COUNT}", counts[0][0], counts[1][0]);
    Ok(())
}

fn main() -> Result<()> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let stored = StoredModel::read(&paths.next().context("usage: list_accuracy MODEL SCAN_DIRECTORY...")?)?;
    let (model, mut scans) = (AnyModel::new(&stored, &Settings::default())?, Vec::new());
    for path in paths {
        scans.extend(dataset::open(&path)?);
    }
    evaluate_scans(&model, &scans)?;
    [10.0, 20.0, 40.0].into_iter().try_for_each(|side| evaluate_halls(&model, side))
}
