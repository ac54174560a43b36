//! The complete 3DGCTR network: one definition for every size, for both training and inference.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend, CudaGraphCache, Index, Lengths, Linear, Points};

use crate::gctr::backbone::{Backbone, Pyramid};
use crate::gctr::captioner::Captioner;
use crate::gctr::config::{BackboneConfig, QueryConfig};
use crate::gctr::cross_encoder::CrossEncoder;
use crate::gctr::decoder::Fused;
use crate::gctr::key_points::{KeyPointQueries, MaskBranch, QueryTable, WordScores};
use crate::layers::{Dropout, LayerNorm, LinearWeights, PositionEmbedding};
use crate::starter::{DetectedQueries, Detections, ReferentScores, Relations, VIEWS};
use crate::var_builder::VarBuilder;
use crate::{Config, Error, Input, Result, Sequence, Trace};

pub struct Network {
    backend: Backend,
    backbone_config: BackboneConfig,
    backbone: Backbone,
    text_linear: Linear,
    text_norm: LayerNorm,
    text_dropout: Dropout,
    seed_position: PositionEmbedding,
    cross_encoder: CrossEncoder,
    queries: Queries,
    pub captioner: Option<Captioner>,
    pub mask_branch: Option<MaskBranch>,
    /// CUDA graphs of [`Network::answer`].
    commands: CudaGraphCache<Tensor>,
    trace: Trace,
}

enum Queries {
    KeyPoints(Box<KeyPointQueries>),
    Detected(Box<DetectedQueries>),
}

/// The backbone's visual tokens for a batch of scenes.
pub struct Seeds {
    pub features: Sequence,
    /// `[scene][seed]`.
    pub positions: Vec<Vec<[f32; 3]>>,
    /// Input of the positional encoding, `[scenes, seeds, 3 or 6]`: a point or a box.
    pub(crate) position_input: Tensor,
    /// Required only for training, so inference may drop it to save memory.
    pub origin: Option<SeedOrigin>,
}

pub enum SeedOrigin {
    /// For each scene, the indices of the input points that farthest point sampling selected.
    Sampled(Vec<Vec<u32>>),
    Detected(Detections),
}

/// The text-independent encoding of a batch of scenes.
pub struct Encoded {
    pub seeds: Seeds,
    position: Tensor,
    attended: Sequence,
    /// `Some` only for detected queries.
    relations: Option<Relations>,
}

/// The decoder's output, with one batch item per text.
pub struct Grounded {
    /// The last layer's queries, `[texts, queries, width]`.
    pub hidden: Tensor,
    /// The cross-encoder's output, `[texts, seeds, width]`.
    pub fused_seeds: Tensor,
    pub(crate) query_seeds: QuerySeeds,
    pub scores: Scores,
}

pub(crate) enum QuerySeeds {
    /// Every seed is a query.
    All(Lengths),
    /// For each text and query, the seed's flat index over all texts.
    Selected(Index),
}

impl Grounded {
    /// Returns `[text][query]`: the index of the seed that initialised the query. The first call downloads them.
    pub fn get_query_seeds(&self) -> Result<Vec<Vec<u32>>> {
        Ok(match &self.query_seeds {
            QuerySeeds::All(lengths) => lengths.iter().map(|&count| (0..count as u32).collect()).collect(),
            QuerySeeds::Selected(seeds) => {
                let seed_count = self.fused_seeds.dim(1)? as u32;
                let to_local_indices = |seeds: &[u32]| seeds.iter().map(|seed| seed % seed_count).collect();
                seeds.to_host()?.chunks(self.hidden.dim(1)?).map(to_local_indices).collect()
            }
        })
    }
}

pub enum Scores {
    Words(WordScores),
    Referent(ReferentScores),
}

/// The result of [`Network::answer`], on the host.
pub enum CommandScores {
    Words(QueryTable),
    /// `[query][part]`: the probability of each [`Part`](crate::starter::Part).
    Referent(Vec<Vec<f32>>),
}

impl Network {
    pub(crate) fn build(config: &Config, weights: &VarBuilder) -> Result<Self> {
        if config.get_list_decoder().is_some() {
            return Err(Error::OtherNetwork("3DGCTR"));
        }
        let width = config.transformer.width;
        let (queries, position_width) = match &config.queries {
            QueryConfig::KeyPoints(section) => {
                (Queries::KeyPoints(Box::new(KeyPointQueries::new(weights, config, section)?)), 3)
            }
            QueryConfig::Detected(section) => {
                (Queries::Detected(Box::new(DetectedQueries::new(weights, config, section)?)), 6)
            }
        };
        let captioner = config
            .captioner
            .map(|section| Captioner::new(&weights.push_prefix("captioner"), &config.transformer, section));
        Ok(Self {
            backend: weights.backend,
            backbone_config: config.backbone.clone(),
            backbone: Backbone::new(&weights.push_prefix("backbone_net"), &config.backbone)?,
            text_linear: LinearWeights::load_packed_linear(
                &weights.push_prefix("text_projector.0"),
                config.text_width,
                width,
            )?,
            text_norm: LayerNorm::new(&weights.push_prefix("text_projector.1"), width)?.with_eps(1e-12),
            text_dropout: Dropout::new(weights, config.transformer.dropout),
            seed_position: PositionEmbedding::new(&weights.push_prefix("pos_embed"), position_width, width)?,
            cross_encoder: CrossEncoder::new(&weights.push_prefix("cross_encoder"), &config.transformer)?,
            queries,
            captioner: captioner.transpose()?,
            mask_branch: match config.queries {
                QueryConfig::KeyPoints(section) if section.masks => {
                    Some(MaskBranch::new(weights, width, section.ball_radius)?)
                }
                _ => None,
            },
            commands: CudaGraphCache::new(weights.backend),
            trace: weights.trace.clone(),
        })
    }

    pub fn encode(&self, inputs: &[&Input]) -> Result<Encoded> {
        if inputs.iter().any(|input| input.positions.is_empty()) {
            return Err(Error::EmptyCloud);
        }
        let views = if let Queries::Detected(queries) = &self.queries { queries.views } else { &VIEWS[..1] };
        let mirrored: Vec<_> =
            inputs.iter().flat_map(|input| views.iter().map(|view| view.mirror_input(input))).collect();
        let inputs = &mirrored.iter().map(AsRef::as_ref).collect::<Vec<&Input>>();
        let points = Points::new(&inputs.iter().map(|input| &input.positions).collect::<Vec<_>>());
        let build_pyramid = || Pyramid::new(&self.backbone_config, self.backend, &points);
        let output = self.backbone_config.output_level();
        let seeds = match &self.queries {
            Queries::KeyPoints(queries) => {
                let (samples, pyramid) = self.backend.join(|| queries.sample_seeds(&points), build_pyramid);
                let samples = samples?;
                // The pyramid's download has already synchronised the GPU, so this download does not block.
                samples.1.to_host()?;
                let levels = pyramid?.into_levels()?;
                queries.pool_seed_features(&points, samples, &levels[output], |rows| {
                    self.backbone.forward(inputs, &levels, Some(rows))
                })?
            }
            Queries::Detected(queries) => {
                let levels = build_pyramid()?.into_levels()?;
                queries.build_seeds(&self.backbone.forward(inputs, &levels, None)?, &levels[output].points)?
            }
        };
        let relations = match (&self.queries, &seeds.origin) {
            (Queries::Detected(queries), Some(SeedOrigin::Detected(detections))) => {
                Some(queries.encode_relations(detections)?)
            }
            _ => None,
        };
        let position = self.seed_position.forward(&seeds.position_input)?;
        self.trace.record_tensor("seeds.position", &position);
        let bias = relations.as_ref().and_then(Relations::encoder_bias);
        let attended = self.cross_encoder.forward_seeds(&seeds.features, &position, bias)?;
        Ok(Encoded { seeds, position, attended, relations })
    }

    /// `text` is the text encoder's output, grouped by scene, with the same number of texts for each scene.
    pub fn ground(&self, encoded: &Encoded, text: &Sequence) -> Result<Grounded> {
        let scene_of_text = encoded.seeds.map_texts_to_scenes(text.lengths.len())?;
        let scenes = scene_of_text.iter().map(|&scene| scene as u32).collect();
        let has_one_text_per_scene = scene_of_text.len() == encoded.seeds.positions.len();
        let per_text =
            |x: &Tensor| if has_one_text_per_scene { Ok(x.clone()) } else { self.backend.index_select(x, &scenes) };
        let lengths = scene_of_text.iter().map(|&scene| encoded.attended.lengths[scene]).collect();
        let seeds = Sequence { tokens: per_text(&encoded.attended.tokens)?, lengths };
        let fused = self.fuse_seeds_and_text(seeds, per_text(&encoded.position)?, text)?;
        match (&self.queries, &encoded.relations) {
            (Queries::KeyPoints(queries), _) => {
                Ok(queries.decode(&fused, &per_text(&encoded.seeds.position_input)?)?.into_grounded(fused))
            }
            (Queries::Detected(queries), Some(relations)) => queries.decode(&fused, relations),
            _ => Err(candle_core::Error::msg("the scene was encoded by a model with a different query type").into()),
        }
    }

    /// Grounds one text, which may be padded, in one scene, and downloads the result in one transfer. Inference only.
    /// Key-point queries have static shapes, so a GPU runs them as one CUDA graph.
    pub fn answer(&self, encoded: &Encoded, text: &Sequence) -> Result<CommandScores> {
        let (Queries::KeyPoints(queries), &[length], 1) =
            (&self.queries, &text.lengths[..], encoded.seeds.positions.len())
        else {
            return Ok(match self.ground(encoded, text)?.scores {
                Scores::Words(scores) => CommandScores::Words(scores.download(0)?),
                Scores::Referent(scores) => CommandScores::Referent(scores.download_part_probabilities(0)?),
            });
        };
        let tensors = [&encoded.attended.tokens, &encoded.position, &encoded.seeds.position_input, &text.tokens];
        let forward = |[seeds, position, position_input, words]: &[Tensor; 4], [lengths]: &[Lengths; 1]| {
            let seeds = Sequence { tokens: seeds.clone(), lengths: vec![seeds.dim(1)?].into() };
            let text = Sequence { tokens: words.clone(), lengths: lengths.clone() };
            queries
                .decode(&self.fuse_seeds_and_text(seeds, position.clone(), &text)?, position_input)?
                .scores
                .pack_table(0)
        };
        let download = |packed: &Tensor| QueryTable::download(packed, length);
        Ok(CommandScores::Words(self.commands.run(tensors, [&text.lengths], forward, download)?))
    }

    fn fuse_seeds_and_text(&self, seeds: Sequence, position: Tensor, text: &Sequence) -> Result<Fused> {
        let projected = self.text_norm.forward(&self.text_linear.forward(&text.tokens, Activation::None)?)?;
        self.trace.record_tensor("text.projected", &projected);
        let text = Sequence { tokens: self.text_dropout.forward(projected)?, lengths: text.lengths.clone() };
        let (seeds, text) = self.cross_encoder.fuse_text(seeds, &position, text)?;
        Ok(Fused { seeds, position, text })
    }
}

impl Seeds {
    /// Returns the scene index of each of `text_count` texts, which are divided evenly among the scenes.
    pub fn map_texts_to_scenes(&self, text_count: usize) -> Result<Vec<usize>> {
        let scene_count = self.positions.len();
        if text_count == 0 || !text_count.is_multiple_of(scene_count) {
            return Err(candle_core::Error::msg(format!(
                "text count ({text_count}) must be a positive multiple of the scene count ({scene_count})"
            ))
            .into());
        }
        Ok((0..text_count).map(|text| text / (text_count / scene_count)).collect())
    }
}
