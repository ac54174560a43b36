//! The files that the ScanRefer and Scan2Cap benchmarks score.

use std::collections::{BTreeMap, BTreeSet};

use groundcap_scene::OrientedBox;
use serde::Serialize;

use super::captions::add_special_tokens;
use super::grounding::map_to_scanrefer_class;
use super::predict::{Answer, PredictedObject};
use super::{EvalOptions, Prediction};
use crate::Result;
use crate::data::store::{CLASSES, OTHERS, Sentence, Store};

pub const GROUNDING_FILE: &str = "pred.json";
pub const CAPTION_FILE: &str = "benchmark_test.nms.json";
/// The signs of x, y and z at each corner, in the benchmarks' order.
const CORNERS: [&[u8; 3]; 8] = [b"+++", b"+-+", b"--+", b"-++", b"++-", b"+--", b"---", b"-+-"];

#[derive(Serialize)]
struct GroundingEntry<'a> {
    scene_id: &'a str,
    object_id: &'a str,
    ann_id: &'a str,
    bbox: [[f64; 3]; 8],
    unique_multiple: u8,
    others: u8,
}

#[derive(Serialize)]
struct CaptionEntry {
    caption: String,
    r#box: [[f64; 3]; 8],
    sem_prob: [f32; CLASSES.len()],
    obj_prob: [f32; 2],
}

fn list_corners(bounds: &OrientedBox) -> [[f64; 3]; 8] {
    let OrientedBox { center, size, .. } = bounds.hull();
    CORNERS.map(|signs| [0, 1, 2].map(|axis| center[axis] + size[axis] * if signs[axis] == b'+' { 0.5 } else { -0.5 }))
}

/// Returns the content of [`GROUNDING_FILE`], in the order of the data set.
pub fn serialize_grounding(store: &Store, options: &EvalOptions, predictions: &[Prediction]) -> Result<Vec<u8>> {
    // The test scans have no labels, so the benchmark's flags are derived from the names of the described objects.
    let class = |sentence: &Sentence| sentence.named_nyu40.map_or(OTHERS, map_to_scanrefer_class);
    let sentences = store.list_sentences(options.dataset, options.split)?;
    let mut described = BTreeMap::<_, BTreeSet<&str>>::new();
    for sentence in &sentences {
        described.entry((sentence.scan, class(sentence))).or_default().insert(&sentence.object_id);
    }
    let entry = |answer: &Answer| {
        let sentence = sentences[answer.sentence];
        GroundingEntry {
            scene_id: &store.scans()[sentence.scan].id,
            object_id: &sentence.object_id,
            ann_id: &sentence.ann_id,
            bbox: list_corners(&answer.bounds),
            unique_multiple: (described[&(sentence.scan, class(sentence))].len() > 1).into(),
            others: (class(sentence) == OTHERS).into(),
        }
    };
    let mut answers: Vec<&Answer> = predictions.iter().flat_map(|prediction| &prediction.answers).collect();
    answers.sort_by_key(|answer| answer.sentence);
    Ok(serde_json::to_vec(&answers.into_iter().map(entry).collect::<Vec<_>>())?)
}

/// Returns the content of [`CAPTION_FILE`], from predictions that were made with `captions_every_box`.
pub fn serialize_captions(store: &Store, predictions: &[Prediction]) -> Result<Vec<u8>> {
    let entry = |found: &PredictedObject| CaptionEntry {
        caption: add_special_tokens(&found.caption, usize::MAX),
        r#box: list_corners(&found.bounds),
        sem_prob: std::array::from_fn(|class| f32::from(class == found.class)),
        obj_prob: [0.0, found.score],
    };
    let scan =
        |prediction: &Prediction| (&store.scans()[prediction.scan].id, prediction.objects.iter().map(entry).collect());
    let scans: BTreeMap<&String, Vec<CaptionEntry>> = predictions.iter().map(scan).collect();
    Ok(serde_json::to_vec(&scans)?)
}
