//! The starter's detector, whose dense head outputs text-independent proposals, and the two decoders that ground text
//! in those proposals: [`ListModel`] with the list decoder, and the joint decoder's queries, which also read the
//! backbone's features.

mod anchors;
mod bounds;
mod caption_validator;
mod dense;
mod detector;
mod list_model;
mod orientation;
mod proposals;
mod relations;
mod surface;
mod views;
mod votes;

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend, Linear, Points};
use rayon::prelude::*;

pub use bounds::Bounds;
pub use caption_validator::fix_articles;
pub(crate) use caption_validator::{CaptionValidator, DetectedObject};
pub use dense::DenseOutput;
pub use detector::{Detector, is_detector_tensor};
pub use list_model::{ListModel, ListScene};
pub use orientation::Orientation;
pub use proposals::Proposal;
pub(crate) use views::{VIEWS, View};

use crate::gctr::config::DetectedConfig;
use crate::gctr::decoder::{DecoderLayer, Fused};
use crate::gctr::network::{Grounded, QuerySeeds, Scores, SeedOrigin, Seeds};
use crate::layers::{LayerNorm, LinearWeights, Mlp, upload_matrix};
use crate::var_builder::VarBuilder;
use crate::{Config, Result, Sequence, Trace};
use anchors::{AnchorGeometry, PairGeometry};
use dense::DenseHead;
use votes::Votes;

/// The text whose referents are all the objects of a scene.
pub const PROMPT: &str = "every object";

/// Maximum proposals per scene in training, because the decoder's run time is quadratic in the proposal count.
const MAX_TRAINING_QUERIES: usize = 64;
const RELATION_HIDDEN_WIDTH: usize = 48;
/// Scales the attention biases, so that they can become large within a short training run.
const BIAS_GAIN: f64 = 4.0;

/// A query's possible roles with respect to a text: the columns of [`ReferentScores::parts`].
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// The object that the text refers to.
    Referent,
    /// An anchor that the text names.
    Anchor,
    /// An object of the referent's class.
    SameClass,
}

impl Part {
    pub const COUNT: usize = 3;
}

/// The dense head's output and proposals for a batch of scenes.
pub struct Detections {
    pub dense: DenseOutput,
    /// `[scene][seed]`, by descending score. Every scene has at least one proposal.
    pub objects: Vec<Vec<Proposal>>,
}

/// Logits whose leading axes are `[texts, queries]`.
pub struct ReferentScores {
    /// For each decoder layer, one logit per [`Part`].
    pub parts: Vec<Tensor>,
    /// Context-dependent corrections that are added to [`Proposal::iter_class_logits`].
    pub class_corrections: Tensor,
}

/// The pairwise box geometry of each scene, encoded for the decoder.
pub(crate) struct Relations {
    /// Attention biases of `[scenes, heads, seeds, seeds]`: one per decoder layer, followed by the cross-encoder's.
    biases: Vec<Tensor>,
    pair_geometry: Option<PairGeometry>,
}

impl Relations {
    pub fn encoder_bias(&self) -> Option<&Tensor> {
        self.biases.last()
    }
}

pub(crate) struct DetectedQueries {
    backend: Backend,
    trace: Trace,
    max_queries: usize,
    /// The test-time augmentation views; training uses only the first.
    pub views: &'static [View],
    /// Set in training: see [`Votes::download`].
    subsampling_cell: Option<f32>,
    dense: DenseHead,
    from_features: Linear,
    from_attributes: Linear,
    seed_norm: LayerNorm,
    relations: Mlp,
    /// Attention bias projections: one per decoder layer, followed by the cross-encoder's.
    biases: Vec<Linear>,
    anchor_geometry: Option<AnchorGeometry>,
    layers: Vec<DecoderLayer>,
    parts: Mlp,
    class_correction: Linear,
}

impl DetectedQueries {
    pub fn new(weights: &VarBuilder, config: &Config, queries: &DetectedConfig) -> Result<Self> {
        let (transformer, features) = (&config.transformer, config.backbone.output_width());
        let (width, classes, colours) = (transformer.width, config.classes.len(), queries.colours.len());
        let bias = |layer: VarBuilder, _| {
            LinearWeights::without_bias(&layer, RELATION_HIDDEN_WIDTH, transformer.heads)?.pack(&layer)
        };
        let anchor_geometry =
            || AnchorGeometry::new(&weights.push_prefix("landmarks"), width, transformer.decoder_layers);
        let relation_widths = [relations::INVARIANT_FEATURE_COUNT, RELATION_HIDDEN_WIDTH, RELATION_HIDDEN_WIDTH];
        Ok(Self {
            backend: weights.backend,
            trace: weights.trace.clone(),
            max_queries: if weights.is_training() {
                queries.queries.min(MAX_TRAINING_QUERIES)
            } else {
                queries.queries
            },
            views: &VIEWS[..if weights.is_training() { 1 } else { queries.views.unwrap_or(1) }],
            subsampling_cell: weights
                .is_training()
                .then(|| config.backbone.levels[config.backbone.output_level()].cell),
            dense: DenseHead::new(&weights.push_prefix("dense_head"), features, classes, queries)?,
            from_features: LinearWeights::load_packed_linear(&weights.push_prefix("seeds.features"), features, width)?,
            from_attributes: LinearWeights::load_packed_linear(
                &weights.push_prefix("seeds.attributes"),
                classes + colours + proposals::SCALAR_ATTRIBUTE_COUNT,
                width,
            )?,
            seed_norm: LayerNorm::new(&weights.push_prefix("seeds.norm"), width)?,
            relations: Mlp::new(&weights.push_prefix("relations.hidden"), &relation_widths, Activation::Relu)?,
            biases: weights.push_prefix("relations.bias").build_list(transformer.decoder_layers + 1, bias)?,
            anchor_geometry: queries.landmarks.then(anchor_geometry).transpose()?,
            layers: weights
                .push_prefix("decoder")
                .build_list(transformer.decoder_layers, |layer, _| DecoderLayer::new(&layer, transformer, false))?,
            parts: Mlp::new(&weights.push_prefix("part_head"), &[width, width, Part::COUNT], Activation::None)?,
            class_correction: LinearWeights::load_packed_linear(&weights.push_prefix("class_head"), width, classes)?,
        })
    }

    /// Builds one seed per proposal from the `features` of the backbone's output `points` in every view.
    pub fn build_seeds(&self, features: &Tensor, points: &Points) -> Result<Seeds> {
        let positions = points.positions()?;
        let dense = self.dense.forward(features)?;
        self.trace.record_tensor("dense.boxes", &dense.boxes);
        let votes = Votes::download(&dense, points, self.views, self.subsampling_cell, self.backend)?;
        self.trace.record_tensor("dense.votes", &dense.boxes);
        let objects: Vec<_> = (points.scenes().par_iter().step_by(self.views.len()).zip(&votes.scenes))
            .map(|(rows, scene)| proposals::propose_objects(&votes, scene, &positions[rows.clone()], self.max_queries))
            .collect();
        self.trace.record_tensor("dense.proposals", &dense.boxes);

        let shape = (objects.len(), count_slots(&objects), ());
        let slot_count = || objects.iter().flat_map(|scene| pad_scene(scene, shape.1));
        let members = slot_count().flat_map(|object| object.pooled_points).collect();
        let pooled = self.backend.gather_max(features, &members, proposals::POOLED_POINT_COUNT)?.reshape(shape)?;
        let attributes = Tensor::from_iter(slot_count().flat_map(Proposal::compute_attributes), self.backend.device())?
            .reshape(shape)?;
        let tokens = self.seed_norm.forward_with_residual(
            &self.from_features.forward(&pooled, Activation::None)?,
            &self.from_attributes.forward(&attributes, Activation::None)?,
        )?;
        Ok(Seeds {
            features: Sequence { tokens, lengths: objects.iter().map(Vec::len).collect() },
            positions: objects
                .iter()
                .map(|scene| scene.iter().map(|object| object.bounds.centre()).collect())
                .collect(),
            position_input: upload_matrix(
                &slot_count().map(Proposal::compute_position_features).collect::<Vec<_>>(),
                self.backend,
            )?
            .reshape(shape)?,
            origin: Some(SeedOrigin::Detected(Detections { dense, objects })),
        })
    }

    pub fn encode_relations(&self, detections: &Detections) -> Result<Relations> {
        let (scenes, seeds) = (detections.objects.len(), count_slots(&detections.objects));
        let pairs = upload_matrix(
            &relations::map_pairs(&detections.objects, seeds, relations::compute_pair_features),
            self.backend,
        )?;
        self.trace.record_tensor("relations.pairs", &pairs);
        let hidden = self.relations.forward(&pairs.narrow(1, 0, relations::INVARIANT_FEATURE_COUNT)?.contiguous()?)?;
        let bias = |layer: &Linear| {
            let by_pair =
                (layer.forward(&hidden, Activation::None)? * BIAS_GAIN)?.reshape((scenes, seeds, seeds, ()))?;
            Ok(by_pair.permute((0, 3, 2, 1))?.contiguous()?)
        };
        Ok(Relations {
            biases: self.biases.iter().map(bias).collect::<Result<_>>()?,
            pair_geometry: self
                .anchor_geometry
                .as_ref()
                .map(|module| module.encode_pairs(&detections.objects, seeds, &pairs))
                .transpose()?,
        })
    }

    pub fn decode(&self, fused: &Fused, relations: &Relations) -> Result<Grounded> {
        let tokens = self.backend.add(&fused.seeds.tokens, &fused.position)?;
        let mut queries = Sequence { tokens, lengths: fused.seeds.lengths.clone() };
        let mut parts = Vec::new();
        for (index, (layer, bias)) in self.layers.iter().zip(&relations.biases).enumerate() {
            if let (Some(anchor_geometry), Some(pair_geometry), Some(last)) =
                (&self.anchor_geometry, &relations.pair_geometry, parts.last())
            {
                queries.tokens =
                    self.backend.add(&queries.tokens, &anchor_geometry.forward(index - 1, pair_geometry, last)?)?;
            }
            layer.forward(&mut queries, &fused.position, Some(bias), fused)?;
            parts.push(self.parts.forward(&queries.tokens)?);
        }
        let class_corrections = self.class_correction.forward(&queries.tokens, Activation::None)?;
        Ok(Grounded {
            query_seeds: QuerySeeds::All(queries.lengths),
            hidden: queries.tokens,
            fused_seeds: fused.seeds.tokens.clone(),
            scores: Scores::Referent(ReferentScores { parts, class_corrections }),
        })
    }
}

impl ReferentScores {
    /// Returns the last layer's `[query][part]` probabilities for `text`. Rows beyond the scene's query count are
    /// padding.
    pub fn download_part_probabilities(&self, text: usize) -> Result<Vec<Vec<f32>>> {
        let logits = self.parts[self.parts.len() - 1].get(text)?.to_vec2::<f32>()?;
        Ok(logits.into_iter().map(|row| row.into_iter().map(crate::sigmoid).collect()).collect())
    }

    /// Returns the [`Part::Referent`] column of [`Self::download_part_probabilities`].
    pub fn get_referent_probabilities(&self, text: usize) -> Result<Vec<f32>> {
        Ok(self.download_part_probabilities(text)?.iter().map(|parts| parts[Part::Referent as usize]).collect())
    }
}

fn count_slots(scenes: &[Vec<Proposal>]) -> usize {
    scenes.iter().map(Vec::len).max().unwrap_or_default()
}

/// Repeats a scene's objects up to `count`, so that the padding does not distort the batch norm statistics.
fn pad_scene(objects: &[Proposal], count: usize) -> impl Iterator<Item = &Proposal> {
    objects.iter().cycle().take(count)
}
