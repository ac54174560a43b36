//! REINFORCE: raises the probability of captions whose reward exceeds a baseline, and lowers that of the others.

use std::iter::repeat_n;

use candle_core::Tensor;
use groundcap_kernels::Backend;
use groundcap_model::Vocabulary;
use groundcap_model::d3net::{Graph, Listener, PADDING, Proposals, Speaker, Subject, Text};

use super::{ReinforceConfig, Target, compute_caption_loss, compute_listener_losses};
use crate::data::store::DescribedObject;
use crate::eval::metrics::CiderReward;
use crate::{Error, Result};

/// A proposal for the speaker to describe.
pub struct Rollout<'a> {
    pub scene: usize,
    pub subject: Subject,
    pub target: Target,
    /// Whether the proposal's IoU with its object is high enough to train the speaker on it.
    pub is_well_matched: bool,
    /// `None` in a scan without descriptions, where only the listener gives a reward.
    pub described: Option<&'a DescribedObject>,
}

pub struct Reinforce<'a> {
    pub backend: Backend,
    /// The speaker in inference mode, for beam search. `speaker` has the same weights in training mode.
    pub inference_speaker: &'a Speaker,
    pub speaker: &'a Speaker,
    /// Required only if the listener contributes to the reward or is trained.
    pub listener: Option<&'a Listener>,
    pub vocabulary: &'a Vocabulary,
    pub config: ReinforceConfig,
}

pub struct ReinforceOutput {
    pub policy_loss: Tensor,
    /// The listener's mean location and class losses on the samples.
    pub listener_losses: Option<[Tensor; 2]>,
    /// The samples of each rollout in turn, then the greedy caption of each.
    pub captions: Vec<Vec<u32>>,
    pub ciders: Vec<f32>,
}

impl Reinforce<'_> {
    /// `rollouts` must not be empty.
    pub fn run(
        &self,
        proposals: &Proposals,
        graph: &Graph,
        rollouts: &[Rollout],
        use_copy_paste: bool,
    ) -> Result<ReinforceOutput> {
        let (&Self { backend, speaker, .. }, ReinforceConfig { samples, location, class, .. }) = (self, self.config);
        let (captions, sampled) = (self.sample_captions(proposals, rollouts)?, samples * rollouts.len());
        let iter_sample_rollouts = || rollouts.iter().flat_map(|rollout| repeat_n(rollout, samples));
        let owners: Vec<&Rollout> = iter_sample_rollouts().chain(rollouts).collect();
        let ciders = self.compute_cider_scores(&owners, sampled, &captions);
        let (mut rewards, mut means) = (ciders.clone(), None);
        if let Some(listener) = self.listener {
            let texts: Vec<Text> =
                owners.iter().zip(&captions).map(|(owner, words)| Text::new(owner.scene, words)).collect();
            let targets: Vec<Target> = owners.iter().map(|rollout| rollout.target).collect();
            let losses =
                compute_listener_losses(backend, &listener.forward(proposals, &texts, use_copy_paste)?, &targets)?;
            for (losses, weight) in losses.iter().zip([location, class]) {
                rewards.iter_mut().zip(losses.to_vec1::<f32>()?).for_each(|(reward, loss)| *reward -= weight * loss);
            }
            let [first, second] = losses.map(|losses| losses.narrow(0, 0, sampled)?.mean_all());
            means = Some([first?, second?]);
        }
        let good = iter_sample_rollouts().filter(|rollout| rollout.is_well_matched).count().max(1) as f32;
        let baseline = |rollout: usize| {
            self.config.baseline.compute(&rewards[rollout * samples..][..samples], || rewards[sampled + rollout])
        };
        let advantage = |row: usize| f32::from(owners[row].is_well_matched) * (rewards[row] - baseline(row / samples));
        let weights: Vec<f32> = (0..sampled).map(|row| advantage(row) / good).collect();
        let subjects = speaker.build_context(
            proposals,
            graph,
            &iter_sample_rollouts().map(|rollout| rollout.subject).collect::<Vec<_>>(),
        )?;
        let sampled_captions: Vec<&[u32]> = captions[..sampled].iter().map(Vec::as_slice).collect();
        let policy_loss = compute_caption_loss(backend, speaker, &subjects, &sampled_captions, &weights)?;
        Ok(ReinforceOutput { policy_loss, listener_losses: means, captions, ciders })
    }

    fn sample_captions(&self, proposals: &Proposals, rollouts: &[Rollout]) -> Result<Vec<Vec<u32>>> {
        let (inference_speaker, ReinforceConfig { beams, samples, .. }) = (self.inference_speaker, self.config);
        let proposals = Proposals { features: proposals.features.detach(), ..proposals.clone() };
        let graph = inference_speaker.build_graph(&proposals)?;
        let build_context = |times: usize| {
            let subjects: Vec<Subject> = rollouts.iter().flat_map(|rollout| repeat_n(rollout.subject, times)).collect();
            inference_speaker.build_context(&proposals, &graph, &subjects)
        };
        let pools = inference_speaker.beam_search(&build_context(beams)?, beams)?;
        if pools.iter().any(|pool| pool.len() < samples || pool.iter().any(Vec::is_empty)) {
            return Err(Error::NotFinite);
        }
        let baselines = inference_speaker.decode_greedy(&build_context(1)?, inference_speaker.max_words())?.into_iter();
        let baselines = baselines.map(|words| words.into_iter().take_while(|&word| word != PADDING).collect());
        Ok(pools.into_iter().flat_map(|pool| pool.into_iter().take(samples)).chain(baselines).collect())
    }

    /// CIDEr's document frequencies come from this batch, with one document for each of the `sampled` captions.
    fn compute_cider_scores(&self, owners: &[&Rollout], sampled: usize, captions: &[Vec<u32>]) -> Vec<f32> {
        let documents: Vec<DescribedObject> =
            owners[..sampled].iter().filter_map(|rollout| rollout.described.cloned()).collect();
        let rewards = CiderReward::new(&documents);
        let cider = |(rollout, words): (&&Rollout, &Vec<u32>)| {
            let document = documents.iter().position(|document| Some(document) == rollout.described);
            document.map_or(0.0, |document| rewards.compute_reward(document, &self.vocabulary.decode(words)) as f32)
        };
        owners.iter().zip(captions).map(cider).collect()
    }
}
