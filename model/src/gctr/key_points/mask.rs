//! The auxiliary branch that predicts each object's superpoint mask in the first training stage. Unused in inference.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend};

use super::BALL_POINTS;
use crate::Result;
use crate::gctr::network::{Grounded, Seeds};
use crate::layers::Mlp;
use crate::var_builder::VarBuilder;

pub struct MaskBranch {
    backend: Backend,
    radius: f32,
    seeds: Mlp,
    queries: Mlp,
}

impl MaskBranch {
    pub(crate) fn new(weights: &VarBuilder, width: usize, radius: f32) -> Result<Self> {
        let mlp = |name| Mlp::new(&weights.push_prefix(name), &[width, 2 * width, 2 * width, width], Activation::None);
        Ok(Self { backend: weights.backend, radius, seeds: mlp("x_mask")?, queries: mlp("x_query")? })
    }

    /// Returns `[queries, superpoints]` logits for each text, given the superpoint `centroids` of that text's scene.
    pub fn predict_logits(&self, seeds: &Seeds, grounded: &Grounded, centroids: &[&[[f32; 3]]]) -> Result<Vec<Tensor>> {
        let features = self.seeds.forward(&grounded.fused_seeds)?;
        let (queries, slots) = (self.queries.forward(&grounded.hidden)?, features.dim(1)?);
        let compute_text_logits = |(text, scene): (usize, usize)| {
            let balls = centroids[text].iter().flat_map(|centroid| self.query_ball(&seeds.positions[scene], centroid));
            let rows = balls.map(|seed| (text * slots + seed) as u32).collect();
            let superpoints = self.backend.gather_max(&features, &rows, BALL_POINTS)?;
            let queries = self.backend.index_select(&queries, &vec![text as u32].into())?.squeeze(0)?;
            Ok(self.backend.matmul_transposed(&queries, &superpoints)?)
        };
        seeds.map_texts_to_scenes(centroids.len())?.into_iter().enumerate().map(compute_text_logits).collect()
    }

    /// Returns the first `BALL_POINTS` seeds within `radius` of `centre`, or seed 0 if there is none.
    fn query_ball(&self, seeds: &[[f32; 3]], centre: &[f32; 3]) -> [usize; BALL_POINTS] {
        let squared_distance = |seed: usize| (0..3).map(|axis| (seeds[seed][axis] - centre[axis]).powi(2)).sum::<f32>();
        let mut inside = (0..seeds.len()).filter(|&seed| squared_distance(seed) < self.radius * self.radius);
        let first = inside.next().unwrap_or(0);
        [first, inside.next().unwrap_or(first)]
    }
}
