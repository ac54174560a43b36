//! Hungarian matching and the four losses of one head on one sample.
//!
//! Few queries are matched and the token maps are sparse, so values and gradients are computed on slices. As tensor
//! operations they would take hundreds of passes.

use groundcap_model::text::WordMaps;
use serde::{Deserialize, Serialize};

use super::giou::compute_giou;
use super::mask::Masks;
use super::semantic::compute_semantic_alignment_loss;
use super::targets::{Sample, Target};
use crate::{Error, Result};

pub(super) const EPSILON: f32 = 1e-6;
/// The loss weight of an unmatched query.
pub(super) const UNMATCHED_WEIGHT: f32 = 0.1;
const SIZE_WEIGHT: f32 = 0.2;
const GIOU_COST: f32 = 2.0;

/// One value per loss term of a head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeadLossTerms {
    pub position: f32,
    pub l1: f32,
    pub giou: f32,
    pub semantic: f32,
    /// Only the last head has a mask loss.
    pub mask: f32,
}

impl HeadLossTerms {
    pub(super) fn add_scaled_terms(self, other: Self, scale: f32) -> Self {
        Self {
            position: self.position + scale * other.position,
            l1: self.l1 + scale * other.l1,
            giou: self.giou + scale * other.giou,
            semantic: self.semantic + scale * other.semantic,
            mask: self.mask + scale * other.mask,
        }
    }
}

/// A head's outputs for one sample, or their gradients. Each field has one row per query.
pub(super) struct Rows<T> {
    pub boxes: T,
    /// The log-probability of each position of the padded text, then of "no object".
    pub slots: T,
    /// The similarity to each position of the padded text.
    pub similarity: T,
}

pub(super) struct HeadLoss {
    /// Unweighted sums over the sample.
    pub terms: HeadLossTerms,
    /// The matched query of each target.
    pub matches: Vec<usize>,
    /// The gradients of the weighted sum of the terms.
    pub gradients: Rows<Vec<f32>>,
}

pub(super) fn compute_head_loss(
    outputs: &Rows<&[f32]>,
    sample: &Sample,
    masks: Option<&Masks>,
    weights: HeadLossTerms,
) -> Result<HeadLoss> {
    let boxes = outputs.boxes.as_chunks::<6>().0;
    let matches = match_targets(boxes, outputs.slots, &sample.targets, masks)?;
    let mut maps_of_query = vec![None; boxes.len()];
    let mut terms = HeadLossTerms::default();

    let mut grad_boxes = vec![[0.0; 6]; boxes.len()];
    for (target, &query) in sample.targets.iter().zip(&matches) {
        maps_of_query[query] = Some(&target.maps);
        let (box_terms, gradient) = compute_box_loss(&boxes[query], &target.bounds, weights);
        (terms, grad_boxes[query]) = (terms.add_scaled_terms(box_terms, 1.0), gradient);
    }

    let (mut grad_slots, width) = (vec![0.0; outputs.slots.len()], outputs.slots.len() / boxes.len());
    for ((slots, gradient), &maps) in outputs.slots.chunks(width).zip(grad_slots.chunks_mut(width)).zip(&maps_of_query)
    {
        let mut add_target = |slot: usize, expected: f32, weight: f32| {
            terms.position += weight * expected * ((expected + EPSILON).ln() - slots[slot]);
            gradient[slot] = -weights.position * weight * expected;
        };
        match maps {
            Some(maps) => {
                (0..sample.tokens).for_each(|slot| add_target(slot, compute_target_probability(maps, slot), 1.0))
            }
            None => add_target(width - 1, 1.0, UNMATCHED_WEIGHT),
        }
    }

    let (semantic, mut grad_similarity) =
        compute_semantic_alignment_loss(outputs.similarity, &maps_of_query, sample.tokens);
    grad_similarity.iter_mut().for_each(|gradient| *gradient *= weights.semantic);
    let gradients = Rows { boxes: grad_boxes.into_flattened(), slots: grad_slots, similarity: grad_similarity };
    Ok(HeadLoss { terms: HeadLossTerms { semantic, ..terms }, matches, gradients })
}

/// Returns the L1 and GIoU losses of one box, and the gradient of their weighted sum.
pub(super) fn compute_box_loss(
    predicted: &[f32; 6],
    target: &[f32; 6],
    weights: HeadLossTerms,
) -> (HeadLossTerms, [f32; 6]) {
    let (overlap, grad_giou) = compute_giou(predicted, target);
    let error = |index: usize| predicted[index] - target[index];
    let weight = |index: usize| if index < 3 { 1.0 } else { SIZE_WEIGHT };
    let l1 = (0..6).map(|index| weight(index) * error(index).abs()).sum();
    let slope = |index: usize| weights.l1 * weight(index) * error(index).signum() - weights.giou * grad_giou[index];
    (HeadLossTerms { l1, giou: 1.0 - overlap, ..HeadLossTerms::default() }, std::array::from_fn(slope))
}

/// Returns the target probability of the token `slot` for a matched query.
fn compute_target_probability(maps: &WordMaps, slot: usize) -> f32 {
    0.6 * maps.main[slot] + 0.2 * (maps.attribute[slot] + maps.pronoun[slot]) + 0.1 * maps.relation[slot]
}

/// Hungarian matching: returns a distinct query for each target, with the lowest total cost.
pub(super) fn match_targets(
    boxes: &[[f32; 6]],
    slots: &[f32],
    targets: &[Target],
    masks: Option<&Masks>,
) -> Result<Vec<usize>> {
    if targets.len() > boxes.len() {
        return Err(Error::Batch("a sample has more targets than the network has queries"));
    }
    let (mut costs, width) = (Vec::with_capacity(targets.len() * boxes.len()), slots.len() / boxes.len());
    for (index, target) in targets.iter().enumerate() {
        let named: Vec<_> =
            target.maps.main.iter().take(width - 1).enumerate().filter(|(_, weight)| **weight > 0.0).collect();
        for (query, (bounds, slots)) in boxes.iter().zip(slots.chunks(width)).enumerate() {
            let naming: f32 = named.iter().map(|&(slot, weight)| weight * slots[slot].exp()).sum();
            let masking = masks.map_or(0.0, |masks| masks.compute_cost(query, index));
            costs.push(f64::from(masking - naming - GIOU_COST * compute_giou(bounds, &target.bounds).0));
        }
    }
    let solution = lsap::solve(targets.len(), boxes.len(), &costs, false);
    Ok(solution.map_err(|_| Error::NotFinite)?.1)
}
