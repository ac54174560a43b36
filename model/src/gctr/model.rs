//! A loaded 3DGCTR that implements `Grounder` for the engine.

mod anchor_weighting;
mod reranking;

use groundcap_kernels::{Backend, Precision};
use groundcap_scene::{Cloud, Detection, Grounder, OrientedBox, Profile};
use rayon::prelude::*;

use crate::gctr::captioner::Hypothesis;
use crate::gctr::config::QueryConfig;
use crate::gctr::key_points::{ClassPrompt, QueryTable, top_k_indices};
use crate::gctr::network::{CommandScores, Encoded, Grounded, Scores, SeedOrigin};
use crate::settings::{format_device_name, release_memory_on_oom};
use crate::starter::{Part, Proposal};
use crate::text::{self, TextEncoder};
use crate::{Config, Error, Input, Mode, Network, Result, Sequence, Settings, StoredModel, Vocabulary, starter};
use anchor_weighting::SceneResult;

/// IoU above which non-maximum suppression removes the lower-scoring of two detections with the same label.
const DUPLICATE_IOU: f64 = 0.4;
pub(crate) const MAX_ANSWERS: usize = 20;

pub struct Model {
    pub config: Config,
    pub network: Network,
    pub text_encoder: TextEncoder,
    pub vocabulary: Vocabulary,
    /// Parameter count, including the text encoder.
    pub parameter_count: usize,
    backend: Backend,
    profile: Profile,
    /// Set for key-point queries, which detect objects by grounding a list of class names.
    class_prompt: Option<ClassPrompt>,
    /// The encoded detection prompt, which refers to every object.
    prompt: Sequence,
}

/// The cached encoding and detections of one point cloud.
pub struct Scene {
    encoded: Encoded,
    prompted: Grounded,
    /// The detection of each query under the detection prompt.
    queries: Vec<Detection>,
    /// Indices of the queries that are objects, in descending order of score.
    objects: Vec<usize>,
    /// For detected queries, each query's majority colour index, or `None` if no colour has a majority.
    colours: Vec<Option<usize>>,
}

impl Model {
    pub fn new(stored: &StoredModel, settings: &Settings) -> Result<Self> {
        let config = stored.parameters.config()?;
        let backend = config.select_backend(settings)?;
        let text_encoder = config.load_text_encoder(backend)?;
        let class_prompt = match config.queries {
            QueryConfig::KeyPoints(_) => Some(ClassPrompt::new(&config.classes, &text_encoder)?),
            QueryConfig::Detected(_) => None,
        };
        let prompt = match &class_prompt {
            Some(prompt) => prompt.ids.clone(),
            None => text_encoder.tokenize(starter::PROMPT)?.ids,
        };
        Ok(Self {
            config: config.clone(),
            network: stored.parameters.build_network(backend, Mode::Inference)?,
            vocabulary: stored.vocabulary.clone(),
            parameter_count: stored.parameters.parameter_count() + text_encoder.parameter_count(),
            backend,
            profile: config.build_profile(backend),
            class_prompt,
            prompt: Sequence::from_token_ids(&text_encoder, &[&prompt])?,
            text_encoder,
        })
    }

    fn encode_scene(&self, cloud: &Cloud) -> Result<Scene> {
        let input = Input::new(cloud, &self.config.backbone)?;
        let mut encoded = self.network.encode(&[&input])?;
        let prompted = self.network.ground(&encoded, &self.prompt)?;
        let (queries, objects) = self.decode_detections(&input, &encoded, &prompted)?;
        let colours = match &encoded.seeds.origin {
            Some(SeedOrigin::Detected(detections)) => {
                detections.objects[0].iter().map(Proposal::find_majority_colour).collect()
            }
            _ => Vec::new(),
        };
        // Drop the dense outputs to save memory, because a large map caches many scenes.
        encoded.seeds.origin = None;
        Ok(Scene { encoded, prompted, queries, objects, colours })
    }

    /// Returns the detection of each query of `prompted`, and the indices of the queries that are objects.
    fn decode_detections(
        &self,
        input: &Input,
        encoded: &Encoded,
        prompted: &Grounded,
    ) -> Result<(Vec<Detection>, Vec<usize>)> {
        let detection = |query, bounds, class: usize, score| Detection {
            bounds,
            label: self.config.classes[class].clone(),
            score,
            query,
            ..Default::default()
        };
        match (&prompted.scores, &self.class_prompt, &encoded.seeds.origin) {
            (Scores::Words(scores), Some(prompt), _) => {
                let selection = prompt.select_objects(scores, &input.positions)?;
                let query = |row: usize| {
                    detection(row, selection.boxes[row], selection.classes[row], selection.objectness[row])
                };
                Ok(((0..selection.boxes.len()).map(query).collect(), selection.kept))
            }
            (Scores::Referent(scores), _, Some(SeedOrigin::Detected(detections))) => {
                let (probabilities, corrections) =
                    (scores.get_referent_probabilities(0)?, scores.class_corrections.get(0)?.to_vec2::<f32>()?);
                let queries = detections.objects[0].iter().enumerate().map(|(row, object)| {
                    let logits: Vec<f32> = object
                        .iter_class_logits()
                        .zip(&corrections[row])
                        .map(|(logit, correction)| logit + correction)
                        .collect();
                    let class = top_k_indices(&logits, 1)[0] as usize;
                    let normaliser: f32 = logits.iter().map(|logit| (logit - logits[class]).exp()).sum();
                    detection(row, object.to_oriented_box(), class, probabilities[row] / normaliser)
                });
                let queries: Vec<Detection> = queries.collect();
                let objects =
                    suppress_duplicates(queries.clone(), usize::MAX).iter().map(|object| object.query).collect();
                Ok((queries, objects))
            }
            _ => Err(candle_core::Error::msg("the scene was encoded by a model with a different query type").into()),
        }
    }
}

impl Grounder for Model {
    type Scene = Scene;
    type Error = Error;

    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn encode(&self, cloud: &Cloud) -> Result<Scene> {
        release_memory_on_oom(self.backend, self.encode_scene(cloud))
    }

    fn ground(&self, scenes: &[&Scene], text: &str) -> Result<Vec<Vec<Detection>>> {
        let (ids, token_weights) = if self.class_prompt.is_some() {
            let sentence = text::parse_paper_sentence(text);
            let tokens = self.text_encoder.tokenize(&sentence.text)?;
            let weights = sentence.compute_word_maps(&tokens)?.compute_referring_weights();
            (tokens.ids, weights)
        } else {
            (self.text_encoder.tokenize(text)?.ids, Vec::new())
        };
        let text = Sequence::from_command(&self.text_encoder, &ids)?;
        let ground_in_scene = |scene: &&Scene| {
            let (answers, anchor_probability) = match self.network.answer(&scene.encoded, &text)? {
                CommandScores::Words(table) => (scene.decode_query_table(&table, &token_weights), 0.0),
                CommandScores::Referent(parts) => {
                    let get_column = |part: Part| parts.iter().map(move |row| row[part as usize]);
                    (scene.with_scores(get_column(Part::Referent)), get_column(Part::Anchor).fold(0.0, f32::max))
                }
            };
            Ok(SceneResult { answers: suppress_duplicates(answers, MAX_ANSWERS), anchor_probability })
        };
        let results = scenes.par_iter().map(ground_in_scene).collect::<Result<_>>()?;
        Ok(anchor_weighting::reweight_by_anchor(results, self.config.thresholds.present))
    }

    fn list_objects(&self, scene: &Scene) -> Result<Vec<Detection>> {
        Ok(scene.objects.iter().map(|&query| scene.queries[query].clone()).collect())
    }

    fn describe(&self, scene: &Scene, objects: &[Detection]) -> Result<Vec<String>> {
        let Some(captioner) = self.network.captioner.as_ref().filter(|_| !objects.is_empty()) else {
            return Ok(objects.iter().map(|object| object.label.clone()).collect());
        };
        let selected: Vec<_> = objects.iter().map(|object| (0, object.query)).collect();
        let hypotheses =
            captioner.beam_search(&captioner.prepare_inputs(&scene.encoded.seeds, &scene.prompted, &selected)?)?;
        let words =
            |beams: Vec<Hypothesis>| beams.iter().map(|caption| self.vocabulary.decode(&caption.tokens)).collect();
        let captions = objects.iter().zip(hypotheses.into_iter().map(words));
        // Captions in the paper's style name objects outside the class list, so they cannot be validated.
        let first = |(object, captions): (&Detection, Vec<String>)| {
            captions.into_iter().find(|caption| !caption.is_empty()).unwrap_or(object.label.clone())
        };
        match &self.config.queries {
            QueryConfig::Detected(config) => self.rerank_captions(scene, &config.colours, captions),
            QueryConfig::KeyPoints(_) => Ok(captions.map(first).collect()),
        }
    }
}

impl Scene {
    /// Returns the scene's detections with their scores replaced by `scores`.
    fn with_scores(&self, scores: impl IntoIterator<Item = f32>) -> Vec<Detection> {
        self.queries.iter().zip(scores).map(|(query, score)| Detection { score, ..query.clone() }).collect()
    }

    /// Converts `table` to detections. Key points vary with the text, so each takes the label and the caption query of
    /// the prompt detection with the highest IoU.
    fn decode_query_table(&self, table: &QueryTable, token_weights: &[f32]) -> Vec<Detection> {
        let answer = |(bounds, score): (OrientedBox, f32)| {
            let overlaps: Vec<f32> =
                self.queries.iter().map(|query| query.bounds.compute_hull_iou(&bounds) as f32).collect();
            Detection { bounds, score, ..self.queries[top_k_indices(&overlaps, 1)[0] as usize].clone() }
        };
        table.boxes.iter().copied().zip(table.compute_scores(token_weights)).map(answer).collect()
    }
}

/// Returns up to `max_count` of `detections` after per-class NMS, in descending order of score, with scores clamped to
/// [0, 1].
pub(crate) fn suppress_duplicates(detections: Vec<Detection>, max_count: usize) -> Vec<Detection> {
    let is_duplicate =
        |a: &Detection, b: &Detection| a.label == b.label && a.bounds.compute_hull_iou(&b.bounds) > DUPLICATE_IOU;
    let groups = crate::boxes::non_max_suppression(&detections, |detection| detection.score, is_duplicate);
    let kept = groups.iter().take(max_count).map(|group| &detections[group[0]]);
    kept.map(|detection| Detection { score: detection.score.clamp(0.0, 1.0), ..detection.clone() }).collect()
}

impl Config {
    pub(crate) fn build_profile(&self, backend: Backend) -> Profile {
        Profile {
            name: self.name.clone(),
            device: format_device_name(backend),
            voxel_size: self.backbone.levels[0].cell,
            classes: self.classes.clone(),
            thresholds: self.thresholds,
            max_list_length: self.get_list_decoder().map(|_| crate::list::MAX_LIST_LENGTH),
        }
    }

    /// Applies `settings`, and returns the backend for inference with this model.
    ///
    /// Detected queries depend on thresholds and non-maximum suppression, so reduced precision can change their scores
    /// enough to change whether a motion command is executed. For such models, the precision `auto` selects f32.
    pub fn select_backend(&self, settings: &Settings) -> Result<Backend> {
        let backend = settings.create_backend()?;
        let is_sensitive = matches!(self.queries, QueryConfig::Detected(_)) && settings.precision == Precision::Auto;
        Ok(if is_sensitive { backend.with_f32() } else { backend })
    }

    pub fn load_text_encoder(&self, backend: Backend) -> Result<TextEncoder> {
        let encoder = TextEncoder::load_revision(&self.text_encoder, self.text_encoder_revision.as_deref(), backend)?;
        if encoder.width() != self.text_width {
            return Err(Error::WrongTextEncoder {
                name: self.text_encoder.clone(),
                found: encoder.width(),
                expected: self.text_width,
            });
        }
        Ok(encoder)
    }
}
