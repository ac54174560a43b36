//! Dense captioning metrics over all described objects. An undetected object has an empty caption.

use groundcap_model::boxes::find_best_overlap;
use serde::Serialize;

use super::predict::PredictedObject;
use super::{EvalOptions, IOU_THRESHOLDS, Prediction};
use crate::Result;
use crate::data::store::{MAX_CAPTION_WORDS, Object, Store};
use crate::eval::metrics::{Item, MeteorTables, Scores};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Captions {
    /// The number of described objects that were scored.
    pub objects: usize,
    pub at25: Scores,
    pub at50: Scores,
}

/// Assigns each prediction to the object with the highest IoU. Returns each object's best prediction above `min_iou`.
pub(super) fn match_predictions(objects: &[Object], found: &[PredictedObject], min_iou: f64) -> Vec<Option<usize>> {
    let boxes = || {
        objects
            .iter()
            .enumerate()
            .filter(|(_, candidate)| candidate.class.is_some())
            .map(|(index, candidate)| (index, &candidate.bounds))
    };
    let mut best = vec![(None, min_iou); objects.len()];
    for (index, found) in found.iter().enumerate() {
        if let Some((object, iou)) =
            find_best_overlap(&found.bounds, boxes()).filter(|&(owner, iou)| iou > best[owner].1)
        {
            best[object] = (Some(index), iou);
        }
    }
    best.into_iter().map(|(index, _)| index).collect()
}

/// Truncates `sentence` to `max_words` and adds the start and end tokens, which the papers score as words.
pub(super) fn add_special_tokens(sentence: &str, max_words: usize) -> String {
    ["sos"].into_iter().chain(sentence.split_whitespace().take(max_words)).chain(["eos"]).collect::<Vec<_>>().join(" ")
}

impl Captions {
    pub(super) fn new(
        store: &Store,
        options: &EvalOptions,
        predictions: &[&Prediction],
        meteor: Option<&MeteorTables>,
    ) -> Result<Self> {
        let described = store.list_described_objects(options.dataset, options.split)?;
        let [at25, at50] = IOU_THRESHOLDS.map(|min_iou| {
            let mut items = Vec::new();
            for Prediction { scan, objects: found, .. } in predictions {
                let matched = match_predictions(&store.scans()[*scan].objects, found, min_iou);
                items.extend(described.iter().filter(|described_object| described_object.scan == *scan).map(
                    |described_object| {
                        Item {
                            candidate: add_special_tokens(
                                matched[described_object.object].map_or("", |index| &found[index].caption),
                                usize::MAX,
                            ),
                            references: described_object
                                .references
                                .iter()
                                .map(|reference| add_special_tokens(reference, MAX_CAPTION_WORDS))
                                .collect(),
                        }
                    },
                ));
            }
            items
        });
        Ok(Self { objects: at25.len(), at25: Scores::compute(&at25, meteor)?, at50: Scores::compute(&at50, meteor)? })
    }
}
