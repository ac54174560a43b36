//! The total loss of a batch.
//!
//! The losses are computed on the host. The outputs of all heads are copied there together, and their gradients are
//! copied back together.

use candle_core::Tensor;
use groundcap_model::gctr::key_points::{HeadOutput, WordScores};
use groundcap_model::gctr::network::{Grounded, Network, Scores, SeedOrigin, Seeds};
use groundcap_model::text::WORD_SLOTS;
use rayon::prelude::*;

use super::caption::{CAPTION_WEIGHT, compute_caption_loss};
use super::head::{HeadLoss, HeadLossTerms, Rows, compute_head_loss};
use super::key_points::{compute_focal_loss, label_key_points};
use super::mask::Masks;
use super::targets::Sample;
use crate::losses::attach_loss;
use crate::{Error, Result};

/// The weights of a head's loss terms on ScanRefer. Other data sets use 1 for `position` and `semantic`.
pub const SCANREFER_WEIGHTS: HeadLossTerms =
    HeadLossTerms { position: 0.5, l1: 5.0, giou: 1.0, semantic: 0.5, mask: 1.0 };
const KEY_POINT_WEIGHT: f32 = 8.0;

pub(super) const NEEDS_KEY_POINTS: Error = Error::Batch("the 3DGCTR losses require model.queries.key_points");

/// The total loss, and its unweighted terms.
pub struct Losses {
    pub total: Tensor,
    /// The terms of the proposal head, then of each decoder layer, divided by the batch's number of targets.
    pub heads: Vec<HeadLossTerms>,
    pub key_points: f32,
    /// A scalar on the device. `None` if the batch has no captions.
    pub caption: Option<Tensor>,
    /// `[head][sample][target]`: the matched query.
    pub matches: Vec<Vec<Vec<usize>>>,
    /// `[samples, seeds]`.
    pub key_point_labels: Vec<bool>,
}

/// Computes the losses of `grounded`, which `network` produced from `seeds` in training mode. `batch` has one sample
/// per text.
pub fn compute_losses(
    network: &Network,
    seeds: &Seeds,
    grounded: &Grounded,
    batch: &[Sample],
    weights: HeadLossTerms,
) -> Result<Losses> {
    let (Scores::Words(scores), Some(SeedOrigin::Sampled(picks))) = (&grounded.scores, &seeds.origin) else {
        return Err(NEEDS_KEY_POINTS);
    };
    let (texts, max_length, _) = scores.text_embedding.dims3()?;
    if texts != batch.len() {
        return Err(Error::Batch("the sample count must equal the text count"));
    }
    if max_length >= WORD_SLOTS || !batch.iter().all(|sample| (2..=max_length).contains(&sample.tokens)) {
        return Err(Error::Batch("sample.tokens must equal the length of its text, from 2 to 255 tokens"));
    }

    // The GPU is still running the forward pass, so host work that is independent of its outputs runs first.
    let scenes = seeds.map_texts_to_scenes(texts)?.into_par_iter().zip(batch);
    let labels =
        scenes.flat_map_iter(|(scene, sample)| label_key_points(&seeds.positions[scene], &picks[scene], sample));
    let key_point_labels: Vec<bool> = labels.collect();

    let per_target = 1.0 / batch.iter().map(|sample| sample.targets.len()).sum::<usize>().max(1) as f32;
    let mask_logits = predict_masks(network, seeds, grounded, batch)?;
    let outputs = concat_outputs(scores)?;
    // No kernel is launched between these downloads, so the host waits for the device once.
    let on_host = [copy_to_host(&outputs.boxes)?, copy_to_host(&outputs.slots)?, copy_to_host(&outputs.similarity)?];
    let key_point_logits = copy_to_host(&scores.key_point_logits)?;
    let masks = download_masks(&mask_logits, batch)?;
    grounded.get_query_seeds()?;

    let Heads { mut parts, terms: mut heads, matches } =
        compute_head_losses((&outputs, on_host), scores.heads.len(), batch, &masks, weights, per_target)?;
    let last = heads.len() - 1;
    let mask_losses = masks
        .par_iter()
        .zip(&matches[last])
        .map(|(masks, queries)| masks.compute_loss(queries, weights.mask * per_target));
    for (logits, (loss, gradient)) in mask_logits.iter().zip(mask_losses.collect::<Vec<_>>()) {
        heads[last].mask += loss * per_target;
        parts.push(attach_loss(logits, weights.mask * loss * per_target, gradient)?);
    }

    let (key_points, gradient) = compute_key_point_loss(&key_point_logits, &key_point_labels);
    parts.push(attach_loss(&scores.key_point_logits, KEY_POINT_WEIGHT * key_points, gradient)?);
    let weighted = compute_caption_loss(network, seeds, grounded, batch, &matches[last])?;
    let caption = weighted.as_ref().map(|loss| loss.detach() / f64::from(CAPTION_WEIGHT)).transpose()?;
    parts.extend(weighted);
    Ok(Losses { total: Tensor::stack(&parts, 0)?.sum_all()?, heads, key_points, caption, matches, key_point_labels })
}

/// Returns each sample's mask logits, or an empty list if the network has no mask branch.
fn predict_masks(network: &Network, seeds: &Seeds, grounded: &Grounded, batch: &[Sample]) -> Result<Vec<Tensor>> {
    let Some(branch) = &network.mask_branch else { return Ok(Vec::new()) };
    let superpoints: Option<Vec<_>> = batch.iter().map(|sample| sample.superpoints.as_deref()).collect();
    let superpoints = superpoints.ok_or(Error::Batch("the mask branch requires sample.superpoints"))?;
    let centroids: Vec<_> = superpoints.iter().map(|segments| &segments.centroids[..]).collect();
    Ok(branch.predict_logits(seeds, grounded, &centroids)?)
}

fn download_masks(logits: &[Tensor], batch: &[Sample]) -> Result<Vec<Masks>> {
    let on_host = logits.iter().map(copy_to_host).collect::<Result<Vec<_>>>()?;
    let create_masks =
        |(logits, sample): (_, &Sample)| Some(Masks::new(logits, sample.superpoints.as_deref()?, sample));
    Ok((on_host, batch).into_par_iter().filter_map(create_masks).collect())
}

pub(super) fn copy_to_host(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.detach().flatten_all()?.to_vec1()?)
}

/// Returns chunk `index` of `count` equal chunks of `values`.
pub(super) fn get_chunk(values: &[f32], index: usize, count: usize) -> &[f32] {
    let length = values.len() / count;
    &values[index * length..][..length]
}

/// Concatenates one output of all heads: `[texts, heads × queries, ...]`.
pub(super) fn concat_heads(scores: &WordScores, output: fn(&HeadOutput) -> &Tensor) -> Result<Tensor> {
    Ok(Tensor::cat(&scores.heads.iter().map(output).collect::<Vec<_>>(), 1)?)
}

/// Returns the log-probabilities of those of a head's 256 slots that can be targets, in the layout of [`Rows::slots`].
pub(super) fn compute_slot_log_probs(scores: &WordScores, head: &HeadOutput) -> Result<Tensor> {
    let all = scores.backend.log_softmax(&head.token_logits)?;
    let columns = |first: usize, count: usize| all.narrow(2, first, count)?.contiguous();
    Ok(Tensor::cat(&[columns(0, scores.text_embedding.dim(1)?)?, columns(WORD_SLOTS - 1, 1)?], 2)?)
}

struct Heads {
    /// Loss tensors whose sum is the mean of the heads' weighted losses.
    parts: Vec<Tensor>,
    terms: Vec<HeadLossTerms>,
    matches: Vec<Vec<Vec<usize>>>,
}

/// Returns the outputs of all heads that the losses read.
fn concat_outputs(scores: &WordScores) -> Result<Rows<Tensor>> {
    let all = HeadOutput {
        boxes: concat_heads(scores, |head| &head.boxes)?,
        token_logits: concat_heads(scores, |head| &head.token_logits)?,
        embedding: concat_heads(scores, |head| &head.embedding)?,
    };
    let (slots, similarity) = (compute_slot_log_probs(scores, &all)?, scores.compute_similarity(&all)?);
    Ok(Rows { boxes: all.boxes.contiguous()?, slots: slots.contiguous()?, similarity: similarity.contiguous()? })
}

/// `on_host` has the values of `outputs`, in the order of its fields.
fn compute_head_losses(
    (outputs, on_host): (&Rows<Tensor>, [Vec<f32>; 3]),
    heads: usize,
    batch: &[Sample],
    masks: &[Masks],
    weights: HeadLossTerms,
    per_target: f32,
) -> Result<Heads> {
    let pairs = heads * batch.len();
    let weights = HeadLossTerms::default().add_scaled_terms(weights, per_target / heads as f32);
    let scored = (0..pairs).into_par_iter().map(|pair| {
        let [boxes, slots, similarity] = on_host.each_ref().map(|values| get_chunk(values, pair, pairs));
        let (sample, is_last) = (pair / heads, pair % heads + 1 == heads);
        compute_head_loss(
            &Rows { boxes, slots, similarity },
            &batch[sample],
            masks.get(sample).filter(|_| is_last),
            weights,
        )
    });
    let scored: Vec<HeadLoss> = scored.collect::<Result<_>>()?;

    let sum = scored.iter().fold(HeadLossTerms::default(), |sum, pair| sum.add_scaled_terms(pair.terms, 1.0));
    let part = |tensor: &Tensor, value: f32, gradient: fn(&Rows<Vec<f32>>) -> &[f32]| {
        let gradients: Vec<&[f32]> = scored.iter().map(|pair| gradient(&pair.gradients)).collect();
        attach_loss(tensor, value, gradients.concat())
    };
    let of_head = |head: usize| scored.iter().skip(head).step_by(heads);
    let terms =
        |head| of_head(head).fold(HeadLossTerms::default(), |sum, pair| sum.add_scaled_terms(pair.terms, per_target));
    Ok(Heads {
        parts: vec![
            part(&outputs.boxes, weights.l1 * sum.l1 + weights.giou * sum.giou, |rows| &rows.boxes)?,
            part(&outputs.slots, weights.position * sum.position, |rows| &rows.slots)?,
            part(&outputs.similarity, weights.semantic * sum.semantic, |rows| &rows.similarity)?,
        ],
        terms: (0..heads).map(terms).collect(),
        matches: (0..heads).map(|head| of_head(head).map(|pair| pair.matches.clone()).collect()).collect(),
    })
}

/// Returns the mean focal loss, and the gradient of the weighted mean.
fn compute_key_point_loss(logits: &[f32], labels: &[bool]) -> (f32, Vec<f32>) {
    let count = labels.len() as f32;
    let terms =
        logits.par_iter().zip(labels).with_min_len(1024).map(|(&logit, &label)| compute_focal_loss(logit, label));
    let (losses, gradient): (Vec<f32>, Vec<f32>) =
        terms.map(|(loss, slope)| (loss / count, KEY_POINT_WEIGHT * slope / count)).unzip();
    (losses.iter().sum(), gradient)
}
