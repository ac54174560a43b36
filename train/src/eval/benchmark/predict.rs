//! Runs a model on one scan.

use groundcap_scene::{Cloud, Detection, Grounder, OrientedBox};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{EvalOptions, IOU_THRESHOLDS, captions};
use crate::data::store::{CLASSES, DataError, OTHERS, Sentence, Store};
use crate::{Error, Result};

/// The number of a scan's sentences that are grounded in parallel.
const TEXT_BATCH_SIZE: usize = 8;

/// A model's outputs for one scan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    pub(super) scan: usize,
    pub(super) answers: Vec<Answer>,
    pub(super) objects: Vec<PredictedObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Answer {
    /// An index into the sentences of the evaluated split.
    pub sentence: usize,
    /// Zero-sized if the model returned no box.
    pub bounds: OrientedBox,
    pub score: f32,
    /// The bounding box of the target among the model's input points.
    pub target: Option<OrientedBox>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PredictedObject {
    pub bounds: OrientedBox,
    pub class: usize,
    pub score: f32,
    /// Empty unless a caption was requested.
    pub caption: String,
}

impl Answer {
    pub fn iou(&self) -> f64 {
        self.target.map_or(0.0, |target| target.compute_hull_iou(&self.bounds))
    }
}

pub fn predict<G: Grounder>(model: &G, store: &Store, options: &EvalOptions, scan: usize) -> Result<Prediction> {
    let record = &store.scans()[scan];
    let make_error =
        |cause: G::Error| Error::from(DataError::Scan { scan: record.id.clone(), cause: cause.to_string() });
    let (cloud, boxes) = load_model_input(store, options, scan, model.profile().voxel_size)?;
    let scene = model.encode(&cloud).map_err(make_error)?;

    let answer = |&(index, sentence): &(usize, &Sentence)| {
        let text = if options.class_names_only { &sentence.object_name } else { &sentence.text };
        let best = model.ground(&[&scene], text).map_err(make_error)?.into_iter().flatten().next();
        let (bounds, score) = best.map(|best| (best.bounds, best.score)).unwrap_or_default();
        let target = sentence.object.map(|object| boxes[object].unwrap_or(record.objects[object].bounds));
        Ok(Answer { sentence: index, bounds, score, target })
    };
    let sentences = store.list_sentences(options.dataset, options.split)?.into_iter().enumerate();
    let scan_sentences: Vec<_> = sentences.filter(|(_, sentence)| options.grounding && sentence.scan == scan).collect();
    let mut answers = Vec::new();
    for batch in scan_sentences.chunks(TEXT_BATCH_SIZE) {
        answers.extend(batch.par_iter().map(answer).collect::<Result<Vec<_>>>()?);
    }

    let detections = if options.captions || options.detection {
        model.list_objects(&scene).map_err(make_error)?
    } else {
        Vec::new()
    };
    let mut objects: Vec<PredictedObject> = detections.iter().map(PredictedObject::from).collect();
    let requested = select_objects_to_caption(store, options, scan, &objects)?;
    let chosen: Vec<Detection> = requested.iter().map(|&index| detections[index].clone()).collect();
    for (index, caption) in requested.into_iter().zip(model.describe(&scene, &chosen).map_err(make_error)?) {
        objects[index].caption = caption;
    }
    Ok(Prediction { scan, answers, objects })
}

/// Returns the input cloud and each object's box in it. The sampling depends only on the scan's id and `options.seed`.
fn load_model_input(
    store: &Store,
    options: &EvalOptions,
    scan: usize,
    voxel: f32,
) -> Result<(Cloud, Vec<Option<OrientedBox>>)> {
    let (record, points) = (&store.scans()[scan], store.load_points(scan)?);
    let mut rng =
        Pcg64Mcg::seed_from_u64(options.seed.rotate_left(32) ^ u64::from(crc32fast::hash(record.id.as_bytes())));
    let sampled = options.points.map_or_else(|| points.select_all(), |count| points.sample(count, &mut rng));
    let boxes = sampled.compute_boxes(record.objects.len());
    Ok((if options.points.is_some() { sampled.cloud } else { sampled.cloud.voxel_downsample(voxel) }, boxes))
}

/// Returns the indices of the predictions whose captions are needed.
fn select_objects_to_caption(
    store: &Store,
    options: &EvalOptions,
    scan: usize,
    found: &[PredictedObject],
) -> Result<Vec<usize>> {
    if !options.captions || options.captions_every_box {
        return Ok((0..found.len()).filter(|_| options.captions).collect());
    }
    let matched = captions::match_predictions(&store.scans()[scan].objects, found, IOU_THRESHOLDS[0]);
    let described = store.list_described_objects(options.dataset, options.split)?;
    Ok(described
        .iter()
        .filter(|described_object| described_object.scan == scan)
        .filter_map(|described_object| matched[described_object.object])
        .collect())
}

impl From<&Detection> for PredictedObject {
    fn from(detection: &Detection) -> Self {
        let class = CLASSES.iter().position(|&class| class == detection.label).unwrap_or(OTHERS);
        Self { bounds: detection.bounds, class, score: detection.score, caption: String::new() }
    }
}
