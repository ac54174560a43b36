//! Computes the loss of one batch, from the terms that the task enables.

use candle_core::{DType, Tensor};
use groundcap_model::Mode;
use groundcap_model::d3net::{
    CENTRED_SHIFT, END, Graph, Grouping, Listener, Network, Proposals, Speaker, Subject, Text, UNKNOWN, Voxels,
};
use groundcap_scene::OrientedBox;
use rand::{Rng, RngExt};

use crate::Result;
use crate::data::store::DescribedObject;
use crate::tasks::d3net::{
    D3netTaskConfig, DetectionLoss, GroundTruth, Reinforce, Rollout, Rotation, Target, compute_caption_loss,
    compute_listener_losses, compute_orientation_loss,
};
use crate::trainer::{Loss, ModelContext};

/// The speaker is trained on proposals whose IoU with their object exceeds this.
const MIN_SPEAKER_IOU: f64 = 0.25;
const ORIENTATION_WEIGHT: f64 = 0.1;
/// In half of the listener's texts, this fraction of the words is replaced by the unknown token.
const WORD_DROPOUT: f32 = 0.2;

pub struct Batch<'a> {
    pub task_config: &'a D3netTaskConfig,
    pub voxels: Voxels,
    pub truth: GroundTruth,
    /// One entry per scene.
    pub scenes: Vec<SceneTargets>,
    pub texts: Vec<TextSample<'a>>,
}

pub struct SceneTargets {
    pub objects: Vec<(OrientedBox, Option<Rotation>)>,
    /// Whether the scan has no descriptions.
    pub has_no_texts: bool,
}

/// A description with its target object.
pub struct TextSample<'a> {
    pub scene: usize,
    pub bounds: OrientedBox,
    pub class: usize,
    /// Token ids, including the end token.
    pub ids: Vec<u32>,
    pub described: &'a DescribedObject,
}

/// A description with the proposal that overlaps its object most.
struct MatchedText<'a> {
    sample: &'a TextSample<'a>,
    proposal: usize,
    is_well_matched: bool,
}

impl Loss {
    fn add_term(&mut self, name: &'static str, term: &Tensor, weight: f64) -> Result<()> {
        self.metrics.push((name, term.to_scalar()?));
        self.total = (&self.total + (term * weight)?)?;
        Ok(())
    }
}

fn make_subject(proposal: usize) -> Subject {
    Subject { proposal, edges_of: Some(proposal) }
}

impl Batch<'_> {
    pub fn compute_loss(&self, context: ModelContext, mode: Mode, rng: &mut impl Rng) -> Result<Loss> {
        let (task_config, backend) = (self.task_config, context.backend);
        let network = context.model.parameters.build_d3net(backend, mode)?;
        let grouping = if task_config.use_gt_boxes {
            Grouping::GroundTruth(self.truth.objects.clone())
        } else {
            Grouping::Predicted
        };
        let detected = network.detector.detect(&self.voxels, grouping, CENTRED_SHIFT.map(|_| rng.random()))?;
        let mut loss = Loss::new(Tensor::zeros((), DType::F32, backend.device())?, Vec::new());
        if detected.backbone_output.features.track_op() || detected.score_logits.track_op() {
            let DetectionLoss { total, terms } =
                DetectionLoss::new(backend, &self.voxels, &detected, &self.truth, task_config.balance)?;
            loss = Loss::new(total, ["semantic", "offset", "direction", "score"].into_iter().zip(terms).collect());
        }
        let proposals = &detected.proposals;
        loss.metrics.push(("proposals", proposals.objects.len() as f32 / proposals.scenes.len() as f32));
        let matched = self.texts.iter().filter_map(|sample| {
            let (proposal, iou) =
                proposals.find_best_match(sample.scene, &sample.bounds).filter(|(_, iou)| *iou > 0.0)?;
            Some(MatchedText { sample, proposal, is_well_matched: iou > MIN_SPEAKER_IOU })
        });
        let matched: Vec<MatchedText> = matched.collect();
        if let Some(speaker) =
            network.speaker.as_ref().filter(|_| task_config.trains_speaker() && !proposals.objects.is_empty())
        {
            let graph = speaker.build_graph(proposals)?;
            if let Some(term) = compute_orientation_loss(backend, speaker, &graph, &self.match_rotations(proposals))? {
                loss.add_term("orientation", &term, ORIENTATION_WEIGHT)?;
            }
            if task_config.speaker {
                add_caption_loss(context, speaker, (proposals, &graph), &matched, &mut loss)?;
            }
            self.add_reinforce_loss(context, &network, (proposals, &graph), &matched, &mut loss, rng)?;
        }
        if let Some(listener) = network.listener.as_ref().filter(|_| task_config.listener && !matched.is_empty()) {
            add_listener_losses(context, listener, proposals, &matched, &mut loss, rng)?;
        }
        Ok(loss)
    }

    /// Returns for each proposal the rotation of the object with the nearest centre.
    fn match_rotations(&self, proposals: &Proposals) -> Vec<Option<Rotation>> {
        let rows = proposals
            .scenes
            .iter()
            .zip(&self.scenes)
            .flat_map(|(rows, targets)| rows.clone().map(move |row| (row, targets)));
        rows.map(|(row, scene_targets)| scene_targets.find_nearest_object(&proposals.objects[row].bounds, 1)?.1)
            .collect()
    }

    fn add_reinforce_loss(
        &self,
        context: ModelContext,
        network: &Network,
        (proposals, graph): (&Proposals, &Graph),
        matched: &[MatchedText],
        loss: &mut Loss,
        rng: &mut impl Rng,
    ) -> Result<()> {
        let Some(config) = self.task_config.reinforce else { return Ok(()) };
        let rollout = |scene: usize, proposal: usize, is_well_matched, described| {
            let target =
                Target { slot: proposal - proposals.scenes[scene].start, class: proposals.objects[proposal].class };
            Rollout { scene, subject: make_subject(proposal), target, is_well_matched, described }
        };
        let mut rollouts: Vec<Rollout> = matched
            .iter()
            .map(|text| rollout(text.sample.scene, text.proposal, text.is_well_matched, Some(text.sample.described)))
            .collect();
        for (scene, (scene_targets, rows)) in self.scenes.iter().zip(&proposals.scenes).enumerate() {
            for _ in (0..self.task_config.texts_per_room).filter(|_| scene_targets.has_no_texts && !rows.is_empty()) {
                let proposal = rng.random_range(rows.clone());
                let bounds = &proposals.objects[proposal].bounds;
                let is_well_matched = scene_targets
                    .find_nearest_object(bounds, 2)
                    .is_some_and(|(object, _)| object.compute_hull_iou(bounds) > MIN_SPEAKER_IOU);
                rollouts.push(rollout(scene, proposal, is_well_matched, None));
            }
        }
        let (backend, vocabulary) = (context.backend, &context.model.vocabulary);
        let inference_speaker = context.model.parameters.build_d3net(backend, Mode::Inference)?.speaker;
        let Some((inference_speaker, speaker)) =
            inference_speaker.as_ref().zip(network.speaker.as_ref()).filter(|_| !rollouts.is_empty())
        else {
            return Ok(());
        };
        let listener = network.listener.as_ref().filter(|_| self.task_config.listener || config.has_listener_reward());
        let reinforce = Reinforce { backend, inference_speaker, speaker, listener, vocabulary, config };
        let outcome = reinforce.run(proposals, graph, &rollouts, rng.random())?;
        loss.add_term("policy", &outcome.policy_loss, 1.0)?;
        let baselines = &outcome.ciders[outcome.ciders.len() - rollouts.len()..];
        loss.metrics.push(("cider", baselines.iter().sum::<f32>() / matched.len().max(1) as f32));
        for (name, term) in
            ["sample_location", "sample_class"].into_iter().zip(outcome.listener_losses.iter().flatten())
        {
            if self.task_config.listener {
                loss.add_term(name, term, 1.0)?
            } else {
                loss.metrics.push((name, term.to_scalar()?))
            }
        }
        Ok(())
    }
}

impl SceneTargets {
    /// Returns the object with the nearest centre, by the L1 (`power` 1) or L2 (`power` 2) distance.
    fn find_nearest_object(&self, bounds: &OrientedBox, power: i32) -> Option<&(OrientedBox, Option<Rotation>)> {
        let compute_distance =
            |other: &OrientedBox| (0..3).map(|at| (other.center[at] - bounds.center[at]).abs().powi(power)).sum();
        self.objects.iter().min_by(|a, b| f64::total_cmp(&compute_distance(&a.0), &compute_distance(&b.0)))
    }
}

fn add_caption_loss(
    context: ModelContext,
    speaker: &Speaker,
    (proposals, graph): (&Proposals, &Graph),
    matched: &[MatchedText],
    loss: &mut Loss,
) -> Result<()> {
    let truncate = |ids: &[u32]| [&ids[..speaker.max_words().min(ids.len() - 1)], &[END]].concat();
    let (subjects, captions): (Vec<_>, Vec<_>) = matched
        .iter()
        .filter(|text| text.is_well_matched)
        .map(|text| (make_subject(text.proposal), truncate(&text.sample.ids)))
        .unzip();
    if subjects.is_empty() {
        return Ok(());
    }
    let captions: Vec<&[u32]> = captions.iter().map(Vec::as_slice).collect();
    let weights = vec![(captions.concat().len() as f32).recip(); captions.len()];
    let subjects = speaker.build_context(proposals, graph, &subjects)?;
    loss.add_term("caption", &compute_caption_loss(context.backend, speaker, &subjects, &captions, &weights)?, 1.0)
}

fn add_listener_losses(
    context: ModelContext,
    listener: &Listener,
    proposals: &Proposals,
    matched: &[MatchedText],
    loss: &mut Loss,
    rng: &mut impl Rng,
) -> Result<()> {
    let (mut texts, mut targets) = (Vec::new(), Vec::new());
    for &MatchedText { sample, proposal, .. } in matched {
        let mut text = Text::new(sample.scene, &sample.ids);
        let words = text.ids.len() - 2;
        if words > 1 && rng.random() {
            let erased = rand::seq::index::sample(rng, words - 1, (WORD_DROPOUT * words as f32) as usize);
            erased.into_iter().for_each(|word| text.ids[1 + word] = UNKNOWN);
        }
        texts.push(text);
        targets.push(Target { slot: proposal - proposals.scenes[sample.scene].start, class: sample.class });
    }
    let [location, class] =
        compute_listener_losses(context.backend, &listener.forward(proposals, &texts, rng.random())?, &targets)?;
    loss.add_term("location", &location.mean_all()?, 1.0)?;
    loss.add_term("class", &class.mean_all()?, 1.0)
}
