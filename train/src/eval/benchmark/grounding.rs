//! Acc@0.25 and Acc@0.5, overall and for the subsets of ScanRefer and Nr3D.

use serde::Serialize;

use super::{EvalOptions, IOU_THRESHOLDS, Prediction};
use crate::Result;
use crate::data::store::{CLASSES, OTHERS, Store, map_nyu40_to_class};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Accuracy {
    pub count: usize,
    pub acc25: f64,
    pub acc50: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Grounding {
    pub overall: Accuracy,
    /// The subset in which no other object of the scan has the target's class, among the 18 classes.
    pub unique: Accuracy,
    pub multiple: Accuracy,
    /// Another object has the same raw label as the target.
    pub look_alike: Accuracy,
    /// At most one other object has the target's raw label.
    pub easy: Accuracy,
    pub hard: Accuracy,
    pub view_dependent: Accuracy,
    pub view_independent: Accuracy,
}

struct Case {
    iou: f64,
    is_unique: bool,
    distractors: usize,
    is_view_dependent: bool,
}

/// Returns the class of `nyu40` for ScanRefer's unique/multiple split. ScanRefer matches classes by name, so the label
/// "refridgerator" matches no class.
pub(super) fn map_to_scanrefer_class(nyu40: u8) -> usize {
    map_nyu40_to_class(nyu40).filter(|&class| CLASSES[class] != "refrigerator").unwrap_or(OTHERS)
}

impl Grounding {
    pub(super) fn new(store: &Store, options: &EvalOptions, predictions: &[&Prediction]) -> Result<Self> {
        let sentences = store.list_sentences(options.dataset, options.split)?;
        let cases = predictions.iter().flat_map(|prediction| &prediction.answers).filter_map(|answer| {
            let sentence = sentences[answer.sentence];
            let objects = &store.scans()[sentence.scan].objects;
            let target = &objects[sentence.object?];
            let class = map_to_scanrefer_class(target.nyu40);
            Some(Case {
                iou: answer.iou(),
                is_unique: objects.iter().filter(|object| map_to_scanrefer_class(object.nyu40) == class).count() == 1,
                distractors: objects.iter().filter(|object| object.label == target.label).count() - 1,
                is_view_dependent: sentence.is_view_dependent(),
            })
        });
        let cases: Vec<Case> = cases.collect();
        let evaluate_subset = |is_in: fn(&Case) -> bool| {
            let subset = || cases.iter().filter(|case| is_in(case));
            let count = subset().count();
            let compute_accuracy =
                |min_iou: f64| subset().filter(|case| case.iou > min_iou).count() as f64 / count.max(1) as f64;
            let [acc25, acc50] = IOU_THRESHOLDS.map(compute_accuracy);
            Accuracy { count, acc25, acc50 }
        };
        Ok(Self {
            overall: evaluate_subset(|_| true),
            unique: evaluate_subset(|case| case.is_unique),
            multiple: evaluate_subset(|case| !case.is_unique),
            look_alike: evaluate_subset(|case| case.distractors > 0),
            easy: evaluate_subset(|case| case.distractors < 2),
            hard: evaluate_subset(|case| case.distractors >= 2),
            view_dependent: evaluate_subset(|case| case.is_view_dependent),
            view_independent: evaluate_subset(|case| !case.is_view_dependent),
        })
    }
}
