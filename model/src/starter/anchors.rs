//! Adds to each query its geometry relative to the objects that the text refers to.
//!
//! Attention alone converges slowly on propagating distances between objects. After each decoder layer, the pairwise
//! features of a query and every other object are therefore summed, weighted by the other object's probability for each
//! [`Part`].

use candle_core::{D, Tensor};
use groundcap_kernels::{Activation, Backend, Linear};

use super::{Part, Proposal, relations};
use crate::Result;
use crate::layers::{LinearWeights, Mlp, upload_matrix};
use crate::var_builder::VarBuilder;

const HIDDEN_WIDTH: usize = 48;
/// Number of learned features per object pair.
const LEARNED_FEATURE_COUNT: usize = 32;
/// Number of features per part that [`compute_distance_features`] returns.
const DISTANCE_FEATURE_COUNT: usize = 4;
/// Difference in metres over which the soft comparison of two distances goes from 0.5 to 1.
const RANKING_MARGIN: f64 = 0.2;

pub(super) struct AnchorGeometry {
    backend: Backend,
    pairs: Mlp,
    /// One output projection per decoder layer, except the last.
    projections: Vec<Linear>,
}

/// The text-independent inputs of [`AnchorGeometry`]. Pairs are laid out as `[scenes, other, object × features]`.
pub(super) struct PairGeometry {
    learned: Tensor,
    /// The distance, the direction along x and y, and 1. All are 0 from an object to itself.
    bearings: Tensor,
    /// `[scenes, 1, 1, objects]`: 1 for an object and 0 for padding.
    mask: Tensor,
}

impl AnchorGeometry {
    pub fn new(weights: &VarBuilder, width: usize, layers: usize) -> Result<Self> {
        let build_projection = |layer: VarBuilder, _| {
            LinearWeights::load_packed_linear(
                &layer,
                Part::COUNT * (LEARNED_FEATURE_COUNT + DISTANCE_FEATURE_COUNT),
                width,
            )
        };
        Ok(Self {
            backend: weights.backend,
            pairs: Mlp::new(
                &weights.push_prefix("pairs"),
                &[relations::PAIR_FEATURE_COUNT, HIDDEN_WIDTH, LEARNED_FEATURE_COUNT],
                Activation::Relu,
            )?,
            projections: weights.push_prefix("readers").build_list(layers - 1, build_projection)?,
        })
    }

    /// Encodes `pairs`, the [`relations::compute_pair_features`] of `scenes` padded to `slot_count` objects.
    pub fn encode_pairs(&self, scenes: &[Vec<Proposal>], slot_count: usize, pairs: &Tensor) -> Result<PairGeometry> {
        let bearings = relations::map_pairs(scenes, slot_count, relations::compute_bearing);
        let mask: Vec<_> =
            scenes.iter().flat_map(|scene| (0..slot_count).map(|slot| [f32::from(slot < scene.len())])).collect();
        Ok(PairGeometry {
            learned: self.pairs.forward(pairs)?.reshape((scenes.len(), slot_count, ()))?,
            bearings: upload_matrix(&bearings, self.backend)?.reshape((scenes.len(), slot_count, ()))?,
            mask: upload_matrix(&mask, self.backend)?.reshape((scenes.len(), 1, 1, slot_count))?,
        })
    }

    /// Returns the residual for the queries after `layer`, given that layer's `parts` logits of `[texts, queries,
    /// parts]`.
    pub fn forward(&self, layer: usize, pair_geometry: &PairGeometry, parts: &Tensor) -> Result<Tensor> {
        let ((texts, slot_count, _), scenes) = (parts.dims3()?, pair_geometry.learned.dim(0)?);
        let probabilities = (parts.detach() * 0.5)?.tanh()?.affine(0.5, 0.5)?.transpose(1, 2)?;
        let probabilities =
            probabilities.reshape((scenes, (), Part::COUNT, slot_count))?.broadcast_mul(&pair_geometry.mask)?;
        let summed = |pairs: &Tensor| {
            probabilities.reshape((scenes, (), slot_count))?.matmul(pairs)?.reshape((
                texts,
                Part::COUNT,
                slot_count,
                (),
            ))
        };
        let distance_features = compute_distance_features(
            &summed(&pair_geometry.bearings)?,
            &probabilities.reshape((texts, Part::COUNT, slot_count))?,
        )?;
        let by_query = |x: Tensor| x.transpose(1, 2)?.reshape((texts, slot_count, ()));
        let features =
            Tensor::cat(&[by_query(summed(&pair_geometry.learned)?)?, by_query(distance_features)?], D::Minus1)?;
        Ok(self.projections[layer].forward(&features, Activation::None)?)
    }
}

/// Returns `[texts, parts, queries, 4]`: the mean distance to a part's objects, the squared norm of their mean
/// direction, and soft indicators of whether the query is the nearest or the farthest candidate from the anchor.
fn compute_distance_features(bearings: &Tensor, probabilities: &Tensor) -> candle_core::Result<Tensor> {
    let count = (bearings.get_on_dim(3, 3)? + 0.05)?;
    let mean = |feature: usize| bearings.get_on_dim(3, feature)? / &count;
    let (distance, agreement) = (mean(0)?, (mean(1)?.sqr()? + mean(2)?.sqr()?)?);

    let to_anchor = distance.narrow(1, Part::Anchor as usize, 1)?;
    let margin = to_anchor.broadcast_sub(&to_anchor.transpose(1, 2)?)?;
    let is_nearer = margin.affine(0.5 / RANKING_MARGIN, 0.5)?.clamp(0f32, 1f32)?;
    let nearer = (probabilities.matmul(&is_nearer)? - (probabilities * 0.5)?)?;
    let farther = (probabilities.sum_keepdim(2)?.broadcast_sub(probabilities)? - &nearer)?;
    let is_none = |count: Tensor| (count * -2.0)?.exp()? * 2.0;
    Tensor::stack(&[(distance * 0.5)?, (agreement * 2.0)?, is_none(nearer)?, is_none(farther)?], 3)
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn the_nearest_and_the_farthest_object_of_a_class_are_flagged() {
        // Three chairs, at 2, 1 and 4 m from an anchor, which is the fourth object.
        let mut bearings = [[[0f32; 4]; 4]; Part::COUNT];
        bearings[Part::Anchor as usize] = [[2.0, 1.0, 0.0, 1.0], [1.0, 0.0, 1.0, 1.0], [4.0, 1.0, 0.0, 1.0], [0.0; 4]];
        let mut probabilities = [[0f32; 4]; Part::COUNT];
        probabilities[Part::SameClass as usize] = [1.0, 1.0, 1.0, 0.0];
        let (bearings, probabilities) =
            (Tensor::new(&[bearings], &Device::Cpu), Tensor::new(&[probabilities], &Device::Cpu));
        let distance_features = compute_distance_features(&bearings.unwrap(), &probabilities.unwrap()).unwrap();
        let chairs = &distance_features.get(0).unwrap().to_vec3::<f32>().unwrap()[Part::SameClass as usize][..3];
        let flags: Vec<_> = chairs.iter().map(|chair| [chair[2] > 1.9, chair[3] > 1.9]).collect();
        assert_eq!(flags, [[false, false], [true, false], [false, true]]);
    }
}
