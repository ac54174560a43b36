//! Mean average precision over ScanNet's 18 classes.

use groundcap_model::boxes::find_best_overlap;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::predict::PredictedObject;
use super::{IOU_THRESHOLDS, Prediction};
use crate::data::store::{CLASSES, Object, Store};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Detection {
    pub map25: f64,
    pub map50: f64,
    /// Only the classes that have ground-truth objects.
    pub classes: Vec<ClassPrecision>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ClassPrecision {
    pub class: &'static str,
    pub objects: usize,
    pub ap25: f64,
    pub ap50: f64,
}

impl Detection {
    pub(super) fn new(store: &Store, predictions: &[&Prediction]) -> Self {
        Self::from_scans(
            &predictions
                .iter()
                .map(|prediction| (&store.scans()[prediction.scan].objects[..], &prediction.objects[..]))
                .collect::<Vec<_>>(),
        )
    }

    /// `scans` has the ground-truth objects and the predictions of each scan.
    pub fn from_scans(scans: &[(&[Object], &[PredictedObject])]) -> Self {
        let classes: Vec<_> = (0..CLASSES.len()).filter_map(|class| evaluate_class(class, scans)).collect();
        let mean =
            |value: fn(&ClassPrecision) -> f64| classes.iter().map(value).sum::<f64>() / classes.len().max(1) as f64;
        Self { map25: mean(|class| class.ap25), map50: mean(|class| class.ap50), classes }
    }
}

fn evaluate_class(class: usize, scans: &[(&[Object], &[PredictedObject])]) -> Option<ClassPrecision> {
    let (mut objects, mut ranked) = (0, Vec::new());
    for (scan, (all, found)) in scans.iter().enumerate() {
        let all = all.iter().enumerate();
        let boxes =
            all.filter(|(_, object)| object.class == Some(class)).map(|(index, object)| (index, &object.bounds));
        objects += boxes.clone().count();
        ranked.extend(found.iter().filter(|found| found.class == class).map(|found| {
            let (object, iou) = find_best_overlap(&found.bounds, boxes.clone()).unwrap_or_default();
            (found.score, (scan, object), iou)
        }));
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let [ap25, ap50] = IOU_THRESHOLDS.map(|min_iou| {
        let mut taken = FxHashSet::default();
        compute_average_precision(ranked.iter().map(|&(_, object, iou)| iou > min_iou && taken.insert(object)), objects)
    });
    (objects > 0).then_some(ClassPrecision { class: CLASSES[class], objects, ap25, ap50 })
}

/// Returns the area under the interpolated precision-recall curve. `hits` are sorted by descending score.
pub(super) fn compute_average_precision(hits: impl Iterator<Item = bool>, objects: usize) -> f64 {
    let ranks = (1_u32..).zip(hits).filter(|(_, is_hit)| *is_hit).map(|(rank, _)| rank);
    let precisions: Vec<f64> = (1_u32..).zip(ranks).map(|(found, rank)| f64::from(found) / f64::from(rank)).collect();
    let envelope = precisions.iter().rev().scan(0.0_f64, |best, &precision| {
        *best = best.max(precision);
        Some(*best)
    });
    envelope.fold(0.0, |sum, precision| sum + precision) / objects as f64
}
