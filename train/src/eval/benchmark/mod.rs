//! The papers' metrics on a prepared store: grounding accuracy, dense captioning and detection.
//!
//! The model gets each aligned scan whole, as in the papers, and not through the engine's tiles.

mod captions;
pub mod d3net;
mod detection;
mod grounding;
pub mod misses;
mod predict;
pub mod submission;
mod tables;
#[cfg(test)]
mod tests;

use groundcap_scene::Grounder;
use rayon::prelude::*;
use serde::Serialize;

use crate::Result;
use crate::data::store::{DataError, Dataset, Split, Store};
use crate::eval::metrics::MeteorTables;
pub use captions::Captions;
pub use detection::{ClassPrecision, Detection};
pub use grounding::{Accuracy, Grounding};
pub use predict::{PredictedObject, Prediction, predict};

/// The IoU thresholds of all metrics. A box matches if its IoU exceeds the threshold.
const IOU_THRESHOLDS: [f64; 2] = [0.25, 0.5];

/// Selects the metrics and the data of an evaluation.
#[derive(Clone, Debug)]
pub struct EvalOptions {
    pub dataset: Dataset,
    pub split: Split,
    pub grounding: bool,
    pub captions: bool,
    pub detection: bool,
    /// The number of points sampled from each scan. With `None`, scans are downsampled to the model's voxel size.
    pub points: Option<usize>,
    /// The seed of the point sampling.
    pub seed: u64,
    /// Grounds each target's class name in place of its sentence: a baseline.
    pub class_names_only: bool,
    /// Limits the evaluation to the first scans.
    pub max_scans: Option<usize>,
    /// Captions every box of every scan, as a submission requires, and not only those that are scored.
    pub captions_every_box: bool,
}

/// Accuracies and scores are not multiplied by 100.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub dataset: Dataset,
    pub split: Split,
    pub scans: usize,
    /// The store's hash.
    pub data: String,
    pub seed: u64,
    pub class_names_only: bool,
    pub grounding: Option<Grounding>,
    pub captions: Option<Captions>,
    pub detection: Option<Detection>,
}

impl EvalOptions {
    /// Creates options that evaluate grounding, captioning and detection on the whole validation split.
    pub fn new(dataset: Dataset, points: Option<usize>) -> Self {
        Self {
            dataset,
            split: Split::Val,
            grounding: true,
            captions: true,
            detection: true,
            points,
            seed: 0,
            class_names_only: false,
            max_scans: None,
            captions_every_box: false,
        }
    }

    /// Returns the scans that have sentences, then, for detection or a caption submission, the rest of the split.
    pub fn select_scans(&self, store: &Store) -> Result<Vec<usize>> {
        let mut has_text = vec![false; store.scans().len()];
        store.list_sentences(self.dataset, self.split)?.iter().for_each(|sentence| has_text[sentence.scan] = true);
        store.list_described_objects(self.dataset, self.split)?.iter().for_each(|object| has_text[object.scan] = true);
        let (mut scans, rest): (Vec<_>, Vec<_>) =
            store.list_scans(self.split).into_iter().partition(|&scan| has_text[scan]);
        if scans.is_empty() && (self.grounding || (self.captions && self.split != Split::Test)) {
            return Err(DataError::NoSentences { dataset: self.dataset, split: self.split }.into());
        }
        scans.extend(rest.into_iter().filter(|_| self.detection || (self.captions && self.captions_every_box)));
        scans.truncate(self.max_scans.unwrap_or(usize::MAX));
        Ok(scans)
    }
}

/// Returns a prediction for each scan that `options` selects. Calls `on_scan` after each.
pub fn predict_scans(
    model: &impl Grounder,
    store: &Store,
    options: &EvalOptions,
    on_scan: impl Fn() + Sync,
) -> Result<Vec<Prediction>> {
    map_in_batches(&options.select_scans(store)?, |scan| predict(model, store, options, scan).inspect(|_| on_scan()))
}

fn map_in_batches<T: Send>(scans: &[usize], predict: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut predictions = Vec::new();
    // A blocked rayon thread would steal another scan's task, so batching bounds the memory use.
    for batch in scans.chunks(rayon::current_num_threads().min(8)) {
        predictions.extend(batch.par_iter().map(|&scan| predict(scan)).collect::<Result<Vec<_>>>()?);
    }
    Ok(predictions)
}

impl Report {
    /// The order of `predictions` does not matter. The test split has no labels, and therefore no scores.
    pub fn new(
        store: &Store,
        options: &EvalOptions,
        predictions: &[Prediction],
        meteor: Option<&MeteorTables>,
    ) -> Result<Self> {
        let mut predictions: Vec<&Prediction> = predictions.iter().collect();
        predictions.sort_by_key(|prediction| prediction.scan);
        let is_scored = |task: bool| task && options.split != Split::Test;
        Ok(Self {
            dataset: options.dataset,
            split: options.split,
            scans: predictions.len(),
            data: store.hash().into(),
            seed: options.seed,
            class_names_only: options.class_names_only,
            grounding: is_scored(options.grounding)
                .then(|| Grounding::new(store, options, &predictions))
                .transpose()?,
            captions: is_scored(options.captions)
                .then(|| Captions::new(store, options, &predictions, meteor))
                .transpose()?,
            detection: is_scored(options.detection).then(|| Detection::new(store, &predictions)),
        })
    }
}
