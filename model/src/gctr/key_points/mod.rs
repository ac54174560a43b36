//! The paper's queries: the top-k farthest-point seeds by a text-conditioned score, each of which regresses its own
//! box.

mod head;
mod mask;
mod prompt;
mod scores;
mod table;

use candle_core::{D, Tensor};
use groundcap_kernels::{Activation, Backend, Index, Linear, Points};

pub use mask::MaskBranch;
pub use prompt::{ClassPrompt, Selection};
pub use scores::{HeadOutput, WordScores};
pub use table::QueryTable;

use crate::gctr::backbone::Level;
use crate::gctr::config::KeyPointConfig;
use crate::gctr::decoder::{DecoderLayer, Fused};
use crate::gctr::network::{Grounded, QuerySeeds, Scores, SeedOrigin, Seeds};
use crate::layers::{LinearWeights, Mlp, PositionEmbedding};
use crate::var_builder::VarBuilder;
use crate::{Config, Result, Sequence, Trace};
use head::{Head, NormedMlp};

/// Number of points from a seed's ball query that are max-pooled into its features.
const BALL_POINTS: usize = 2;

pub(crate) struct KeyPointQueries {
    config: KeyPointConfig,
    backend: Backend,
    trace: Trace,
    is_training: bool,
    key_point_logit: NormedMlp,
    query_projection: Linear,
    proposal: Head,
    layers: Vec<(PositionEmbedding, DecoderLayer, Head)>,
    query_embedding: Mlp,
    text_embedding: Mlp,
}

/// The decoder's output on the device, before any download.
pub(crate) struct Decoded {
    hidden: Tensor,
    /// For each text and query, the seed's flat index over all texts.
    seeds: Index,
    pub scores: WordScores,
}

impl Decoded {
    pub fn into_grounded(self, fused: Fused) -> Grounded {
        let (query_seeds, scores) = (QuerySeeds::Selected(self.seeds), Scores::Words(self.scores));
        Grounded { hidden: self.hidden, fused_seeds: fused.seeds.tokens, query_seeds, scores }
    }
}

impl KeyPointQueries {
    pub fn new(weights: &VarBuilder, config: &Config, key_point_config: &KeyPointConfig) -> Result<Self> {
        let width = config.transformer.width;
        let embedding = |name| {
            Mlp::new(&weights.push_prefix(name), &[width, width, width, key_point_config.embedding], Activation::None)
        };
        let layers = weights.push_prefix("decoder").build_list(config.transformer.decoder_layers, |layer, index| {
            Ok((
                PositionEmbedding::new(&layer.push_prefix("self_posembed"), 6, width)?,
                DecoderLayer::new(&layer, &config.transformer, true)?,
                Head::new(
                    &weights.push_prefix("prediction_heads").push_prefix(index),
                    width,
                    key_point_config.head_dropout,
                )?,
            ))
        })?;
        Ok(Self {
            config: *key_point_config,
            backend: weights.backend,
            trace: weights.trace.clone(),
            is_training: weights.is_training(),
            key_point_logit: NormedMlp::for_key_points(&weights.push_prefix("points_obj_cls"), width)?,
            query_projection: LinearWeights::load_packed_linear(
                &weights.push_prefix("decoder_query_proj"),
                width,
                width,
            )?,
            proposal: Head::new(&weights.push_prefix("proposal_head"), width, key_point_config.head_dropout)?,
            layers,
            query_embedding: embedding("contrastive_align_projection_image")?,
            text_embedding: embedding("contrastive_align_projection_text")?,
        })
    }

    /// Samples the seeds from `input`, and returns their positions and row indices.
    pub fn sample_seeds(&self, input: &Points) -> Result<(Points, Index)> {
        Ok(self.backend.sample_farthest_points(input, self.config.seeds)?)
    }

    /// Max-pools each sampled point's features over its ball. `compute_features` runs the backbone for given rows of
    /// `level`.
    pub fn pool_seed_features(
        &self,
        input: &Points,
        (samples, sample_indices): (Points, Index),
        level: &Level,
        compute_features: impl FnOnce(&Index) -> Result<Tensor>,
    ) -> Result<Seeds> {
        let (scenes, seeds) = (input.scenes().len(), self.config.seeds);
        let balls = self.backend.ball_query(&level.points, &samples, self.config.ball_radius)?;
        let input_positions = input.positions()?;
        let get_positions = |rows: &[u32]| rows.iter().map(|&row| input_positions[row as usize]).collect();
        let positions = sample_indices.to_host()?.chunks(seeds).map(get_positions).collect();
        let sample_indices = sample_indices.to_host()?.chunks(seeds).zip(input.scenes());
        let sample_indices = sample_indices
            .map(|(sample_indices, rows)| sample_indices.iter().map(|index| index - rows.start as u32).collect())
            .collect();

        let (required_rows, rows) = self.backend.compact_index(&balls)?;
        let tokens = self.backend.gather_max(&compute_features(&required_rows)?, &rows, BALL_POINTS)?.reshape((
            scenes,
            seeds,
            (),
        ))?;
        Ok(Seeds {
            features: Sequence { tokens, lengths: vec![seeds; scenes].into() },
            position_input: self.backend.get_position_tensor(&samples)?.reshape((scenes, seeds, 3))?,
            positions,
            origin: Some(SeedOrigin::Sampled(sample_indices)),
        })
    }

    /// `seed_positions` is `[texts, seeds, 3]`.
    pub fn decode(&self, fused: &Fused, seed_positions: &Tensor) -> Result<Decoded> {
        let key_point_logits = self.key_point_logit.forward(&fused.seeds.tokens)?.squeeze(D::Minus1)?;
        let (texts, seeds) =
            (key_point_logits.dim(0)?, self.backend.top_k_indices(&key_point_logits, self.config.queries)?);
        let gather_queries = |x: &Tensor| {
            self.backend.index_select(&x.flatten_to(1)?, &seeds)?.reshape((texts, self.config.queries, ()))
        };
        let (features, origins) = (gather_queries(&fused.seeds.tokens)?, gather_queries(seed_positions)?);
        let tokens = self.query_projection.forward(&features, Activation::None)?;
        let mut queries = Sequence { tokens, lengths: vec![self.config.queries; texts].into() };
        self.trace.record_tensor("proposal.hidden", &queries.tokens);

        // Inference needs the boxes of every head, but only the last head's token logits and embeddings.
        let mut heads = Vec::new();
        let mut run_head = |head: &Head, x: &Tensor, queries: &Tensor, is_last: bool| -> Result<Tensor> {
            let boxes = head.predict_boxes(x, &origins)?;
            if self.is_training || is_last {
                let embedding = self.backend.l2_normalise(&self.query_embedding.forward(queries)?)?;
                heads.push(HeadOutput { boxes: boxes.clone(), token_logits: head.predict_token_logits(x)?, embedding });
            }
            Ok(boxes.detach())
        };
        let mut boxes = run_head(&self.proposal, &features, &queries.tokens, false)?;
        self.trace.record_tensor("proposal.boxes", &boxes);
        for (index, (position, layer, head)) in self.layers.iter().enumerate() {
            layer.forward(&mut queries, &position.forward(&boxes)?, None, fused)?;
            boxes = run_head(head, &queries.tokens, &queries.tokens, index + 1 == self.layers.len())?;
            self.trace.record_tensor(format_args!("layer{index}.hidden"), &queries.tokens);
            self.trace.record_tensor(format_args!("layer{index}.boxes"), &boxes);
        }
        let text_embedding = self.backend.l2_normalise(&self.text_embedding.forward(&fused.text.tokens)?)?;
        let (backend, summed_class_logits) = (self.backend, self.config.summed_class_logits);
        let scores = WordScores { backend, summed_class_logits, key_point_logits, heads, text_embedding };
        Ok(Decoded { hidden: queries.tokens, seeds, scores })
    }
}

/// Returns the indices of the `count` largest values, in descending order of value.
pub(crate) fn top_k_indices(values: &[f32], count: usize) -> Vec<u32> {
    let mut order: Vec<u32> = (0..values.len() as u32).collect();
    order.sort_by(|&a, &b| values[b as usize].total_cmp(&values[a as usize]));
    order.truncate(count);
    order
}
