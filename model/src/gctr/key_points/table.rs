//! The boxes and token logits of one text's queries, on the host.

use candle_core::Tensor;
use groundcap_scene::OrientedBox;

use super::scores::TEMPERATURE;
use crate::Result;

const BOX_WIDTH: usize = 6;
const MIN_SIDE: f32 = 1e-6;

pub struct QueryTable {
    /// The last head's boxes, with absolute sizes.
    pub boxes: Vec<OrientedBox>,
    /// `[query][token]`.
    pub logits: Vec<Vec<f32>>,
}

impl QueryTable {
    /// Downloads a result of [`WordScores::pack_table`](super::WordScores::pack_table), dropping the padding after
    /// `token_count`.
    pub(crate) fn download(packed: &Tensor, token_count: usize) -> Result<Self> {
        let values = packed.flatten_all()?.to_vec1::<f32>()?;
        let parse_row = |row: &[f32]| {
            let size = [3, 4, 5].map(|column| row[column].abs().max(MIN_SIDE).into());
            let logits = row[BOX_WIDTH..].iter().take(token_count).map(|cosine| cosine / TEMPERATURE as f32);
            (OrientedBox::axis_aligned([0, 1, 2].map(|column| row[column].into()), size), logits.collect())
        };
        let (boxes, logits) = values.chunks(packed.dim(1)?).map(parse_row).unzip();
        Ok(Self { boxes, logits })
    }

    /// Returns each query's referring score: the mean of `token_weights` under the softmax of its logits.
    pub fn compute_scores(&self, token_weights: &[f32]) -> Vec<f32> {
        self.logits.iter().map(|logits| compute_softmax_mean(logits, token_weights)).collect()
    }
}

pub(super) fn compute_softmax_mean(logits: &[f32], values: &[f32]) -> f32 {
    let maximum = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let (mut weighted_sum, mut denominator) = (0.0, 0.0);
    for (index, logit) in logits.iter().enumerate() {
        let weight = (logit - maximum).exp();
        weighted_sum += weight * values.get(index).unwrap_or(&0.0);
        denominator += weight;
    }
    weighted_sum / denominator
}
