//! The captioner's loss, with teacher forcing.

use candle_core::Tensor;
use groundcap_model::Network;
use groundcap_model::gctr::captioner::{Captioner, PADDING};
use groundcap_model::gctr::network::{Grounded, Scores, Seeds};

use super::loss::NEEDS_KEY_POINTS;
use super::targets::Sample;
use crate::losses::compute_cross_entropy;
use crate::{Error, Result};

pub(super) const CAPTION_WEIGHT: f32 = 5.0;

/// A word sequence for teacher forcing. A negative weight lowers its probability.
pub(super) struct CaptionTarget<'a> {
    /// The text index and the query index.
    pub query: (usize, usize),
    pub words: &'a [u32],
    /// The multiplier of each word's cross-entropy.
    pub weight: f32,
}

/// Returns `CAPTION_WEIGHT` times the mean cross-entropy per word, or `None` without captions. `matches` is
/// `[sample][target]`.
pub(super) fn compute_caption_loss(
    network: &Network,
    seeds: &Seeds,
    grounded: &Grounded,
    batch: &[Sample],
    matches: &[Vec<usize>],
) -> Result<Option<Tensor>> {
    let words: usize = batch.iter().flat_map(|sample| &sample.targets).map(|target| target.caption.len()).sum();
    if words == 0 {
        return Ok(None);
    }
    let mut captions = Vec::new();
    for (text, (sample, rows)) in batch.iter().zip(matches).enumerate() {
        for (target, &row) in sample.targets.iter().zip(rows).filter(|(target, _)| !target.caption.is_empty()) {
            captions.push(CaptionTarget { query: (text, row), words: &target.caption, weight: 1.0 / words as f32 });
        }
    }
    compute_teacher_forcing_loss(get_captioner(network)?, seeds, grounded, &captions).map(Some)
}

pub(super) fn make_zero_loss(grounded: &Grounded) -> Result<Tensor> {
    Ok(Tensor::new(0_f32, grounded.hidden.device())?)
}

pub(super) fn get_captioner(network: &Network) -> Result<&Captioner> {
    network.captioner.as_ref().ok_or(Error::Batch("caption targets require model.captioner"))
}

/// Returns `CAPTION_WEIGHT` times the weighted sum of the cross-entropy of all words.
pub(super) fn compute_teacher_forcing_loss(
    captioner: &Captioner,
    seeds: &Seeds,
    grounded: &Grounded,
    captions: &[CaptionTarget],
) -> Result<Tensor> {
    let Some(max_length) = captions.iter().map(|caption| caption.words.len()).max() else {
        return make_zero_loss(grounded);
    };
    let (mut words, mut weights) = (Vec::new(), Vec::new());
    for (caption, index) in captions.iter().flat_map(|caption| (0..max_length).map(move |index| (caption, index))) {
        words.push(*caption.words.get(index).unwrap_or(&PADDING));
        weights.push(if index < caption.words.len() { CAPTION_WEIGHT * caption.weight } else { 0.0 });
    }
    let targets = Tensor::from_slice(&words, (captions.len(), max_length), grounded.hidden.device())?;
    let queries: Vec<_> = captions.iter().map(|caption| caption.query).collect();
    let logits = captioner.forward_teacher_forced(&captioner.prepare_inputs(seeds, grounded, &queries)?, &targets)?;

    let vocabulary = logits.dim(2)?;
    if words.iter().any(|&word| word as usize >= vocabulary) {
        return Err(Error::Batch("a caption has a word outside the vocabulary"));
    }
    let Scores::Words(scores) = &grounded.scores else { return Err(NEEDS_KEY_POINTS) };
    let weights = Tensor::new(weights, logits.device())?;
    Ok((compute_cross_entropy(scores.backend, &logits, words)? * weights)?.sum_all()?)
}
