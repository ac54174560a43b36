//! Self-critical sequence training (SCST): REINFORCE on the captioner, with CIDEr as the reward.

use groundcap_model::Network;
use groundcap_model::gctr::captioner::Hypothesis;
use groundcap_model::gctr::network::{Grounded, Scores, Seeds};
use rand::Rng;
use rand::seq::IndexedRandom;
use rayon::prelude::*;

use super::caption::{CaptionTarget, compute_teacher_forcing_loss, get_captioner, make_zero_loss};
use super::head::match_targets;
use super::loss::{NEEDS_KEY_POINTS, compute_slot_log_probs, copy_to_host, get_chunk};
use super::targets::Sample;
use crate::losses::Baseline;
use crate::trainer::Loss;
use crate::{Error, Result};

const MAX_OBJECTS: usize = 32;

/// The two networks of one step, which share their weights.
pub(super) struct ScstLoss<'a> {
    /// In inference mode. It produces the seeds and queries, and runs the beam search.
    pub inference_network: &'a Network,
    /// In training mode. Only its captioner runs.
    pub training_network: &'a Network,
    pub baseline: Baseline,
}

impl ScstLoss<'_> {
    /// `reward` scores a caption for a target, which is given as a sample index and a target index.
    pub fn compute_loss(
        &self,
        seeds: &Seeds,
        grounded: &Grounded,
        batch: &[Sample],
        reward: impl Fn((usize, usize), &[u32]) -> f32,
        rng: &mut impl Rng,
    ) -> Result<Loss> {
        let matches = match_last_head(grounded, batch)?;
        let targets = (0..batch.len()).flat_map(|text| (0..batch[text].targets.len()).map(move |index| (text, index)));
        let targets: Vec<_> = targets.filter(|&(text, index)| !batch[text].targets[index].caption.is_empty()).collect();
        let targets: Vec<_> = targets.sample(rng, MAX_OBJECTS).copied().collect();
        let queries: Vec<_> = targets.iter().map(|&(text, index)| (text, matches[text][index])).collect();
        if queries.is_empty() {
            return Ok(Loss::new(make_zero_loss(grounded)?, Vec::new()));
        }

        let captioner = get_captioner(self.inference_network)?;
        let subjects = captioner.prepare_inputs(seeds, grounded, &queries)?;
        let beam_sets = captioner.beam_search(&subjects)?;
        if beam_sets.iter().flatten().any(|caption| caption.score.is_nan()) {
            return Err(Error::NotFinite);
        }
        let score_beams = |(&target, beams): (_, &Vec<Hypothesis>)| {
            beams.iter().map(|hypothesis| reward(target, &hypothesis.tokens)).collect()
        };
        let rewards: Vec<Vec<f32>> = targets.iter().zip(&beam_sets).map(score_beams).collect();
        let greedy = if self.baseline == Baseline::Greedy { captioner.decode_greedy(&subjects)? } else { Vec::new() };
        let get_baseline =
            |object: usize| self.baseline.compute(&rewards[object], || reward(targets[object], &greedy[object]));
        let baselines: Vec<f32> = (0..targets.len()).map(get_baseline).collect();
        let count = beam_sets.iter().map(Vec::len).sum::<usize>() as f32;
        let mut captions = Vec::new();
        for (object, beams) in beam_sets.iter().enumerate() {
            for (caption, reward) in beams.iter().zip(&rewards[object]) {
                let weight = (reward - baselines[object]) / (count * caption.tokens.len() as f32);
                captions.push(CaptionTarget { query: queries[object], words: &caption.tokens, weight });
            }
        }
        let total = compute_teacher_forcing_loss(get_captioner(self.training_network)?, seeds, grounded, &captions)?;
        Ok(Loss::new(total, vec![("reward", baselines.iter().sum::<f32>() / baselines.len() as f32)]))
    }
}

/// Returns `[sample][target]`: the query that the last head matches.
fn match_last_head(grounded: &Grounded, batch: &[Sample]) -> Result<Vec<Vec<usize>>> {
    let Scores::Words(scores) = &grounded.scores else { return Err(NEEDS_KEY_POINTS) };
    let (boxes, slots) = (
        copy_to_host(&scores.get_last_head().boxes)?,
        copy_to_host(&compute_slot_log_probs(scores, scores.get_last_head())?)?,
    );
    let of_sample = |(index, sample): (usize, &Sample)| {
        let [boxes, slots] = [&boxes, &slots].map(|values| get_chunk(values, index, batch.len()));
        match_targets(boxes.as_chunks().0, slots, &sample.targets, None)
    };
    batch.par_iter().enumerate().map(of_sample).collect()
}
