//! Object detection by grounding a prompt of class names, followed by non-maximum suppression.

use std::ops::Range;

use groundcap_scene::OrientedBox;
use rayon::prelude::*;

use super::{QueryTable, WordScores, top_k_indices};
use crate::Result;
use crate::text::TextEncoder;

const SEPARATOR: &str = " . ";
const NO_CLASS: &str = "not mentioned";
const MIN_POINTS: usize = 5;
const DUPLICATE_IOU: f64 = 0.25;

pub struct ClassPrompt {
    pub ids: Vec<u32>,
    /// Token range of each class name, followed by that of `NO_CLASS`.
    pub positions: Vec<Range<usize>>,
}

/// The box, class and objectness of each query.
pub struct Selection {
    pub boxes: Vec<OrientedBox>,
    pub class_logits: Vec<Vec<f32>>,
    pub classes: Vec<usize>,
    pub objectness: Vec<f32>,
    /// Indices of the queries that are objects, in descending order of objectness.
    pub kept: Vec<usize>,
}

impl ClassPrompt {
    pub fn new(classes: &[String], encoder: &TextEncoder) -> Result<Self> {
        let names: Vec<&str> = classes.iter().map(String::as_str).chain([NO_CLASS]).collect();
        let tokens = encoder.tokenize(&names.join(SEPARATOR))?;
        let mut start = 0;
        let positions = names.iter().map(|name| {
            let name_bytes = start..start + name.len();
            start = name_bytes.end + SEPARATOR.len();
            let is_inside = |span: &Range<usize>| span.end > name_bytes.start && span.start < name_bytes.end;
            let first = tokens.spans.iter().position(is_inside).unwrap_or_default();
            first..first + tokens.spans.iter().filter(|span| is_inside(span)).count()
        });
        Ok(Self { positions: positions.collect(), ids: tokens.ids })
    }

    /// Selects objects from `scores`, the result of grounding this prompt in one scene with the input `points`.
    pub fn select_objects(&self, scores: &WordScores, points: &[[f32; 3]]) -> Result<Selection> {
        let (QueryTable { boxes, logits: similarity }, no_class) = (scores.download(0)?, self.positions.len() - 1);
        let mut positions = self.positions.clone();
        // Training aligns an unmatched query equally with the end token and with the preceding word.
        let has_end_token = positions[no_class].end < self.ids.len();
        positions[no_class].end += usize::from(has_end_token && !scores.summed_class_logits);
        let class_logits: Vec<Vec<f32>> = similarity
            .iter()
            .map(|row| positions.iter().map(|tokens| scores.compute_class_logit(&row[tokens.clone()])).collect())
            .collect();
        let classes: Vec<usize> =
            class_logits.iter().map(|logits| top_k_indices(&logits[..no_class], 1)[0] as usize).collect();
        // Rank by log-odds against "no class", because the objectness can saturate at 1 and tie.
        let log_odds = |(logits, &class): (&Vec<f32>, &usize)| {
            let relative_sum: f32 = logits[..no_class].iter().map(|logit| (logit - logits[class]).exp()).sum();
            logits[class] + relative_sum.ln() - logits[no_class]
        };
        let log_odds: Vec<f32> = class_logits.iter().zip(&classes).map(log_odds).collect();
        let has_points: Vec<bool> = boxes.par_iter().map(|bounds| contains_min_points(bounds, points)).collect();

        let mut kept: Vec<usize> = Vec::new();
        for query in top_k_indices(&log_odds, boxes.len()).into_iter().map(|query| query as usize) {
            let is_duplicate = |&other: &usize| {
                classes[other] == classes[query] && boxes[other].compute_hull_iou(&boxes[query]) > DUPLICATE_IOU
            };
            if has_points[query] && !kept.iter().any(is_duplicate) {
                kept.push(query);
            }
        }
        kept.retain(|&query| class_logits[query][classes[query]] >= class_logits[query][no_class]);
        let objectness = log_odds.into_iter().map(crate::sigmoid).collect();
        Ok(Selection { boxes, class_logits, classes, objectness, kept })
    }
}

fn contains_min_points(bounds: &OrientedBox, points: &[[f32; 3]]) -> bool {
    let corner = |side: f64| [0, 1, 2].map(|axis| (bounds.center[axis] + side * bounds.size[axis]) as f32);
    let (low, high) = (corner(-0.5), corner(0.5));
    let is_inside = |point: &&[f32; 3]| {
        (0..3).fold(true, |is_within, axis| is_within & (low[axis] <= point[axis]) & (point[axis] <= high[axis]))
    };
    points.iter().filter(is_inside).nth(MIN_POINTS - 1).is_some()
}
