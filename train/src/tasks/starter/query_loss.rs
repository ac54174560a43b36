//! The decoder's losses: each query's role in each text, its class and its caption.

use candle_core::{D, Tensor};
use groundcap_kernels::Backend;
use groundcap_model::gctr::captioner::{Captioner, PADDING};
use groundcap_model::gctr::network::{Grounded, Seeds};
use groundcap_model::starter::{Part, ReferentScores};

use super::losses::{ClassTargets, LossTerm, compute_weighted_sum};
use super::matching::Matching;
use super::sample::{Command, Object};
use crate::Result;
use crate::losses::compute_elementwise_bce;

/// The weight of each [`Part`] under a command, and under the prompt, where every object is a referent.
const COMMAND_WEIGHTS: [f32; Part::COUNT] = [1.0, 0.45, 0.4];
const PROMPT_WEIGHTS: [f32; Part::COUNT] = [0.7, 0.0, 0.0];
/// The soft target of other objects of an anchor's class, which the text alone often does not distinguish from it.
const ANCHOR_DISTRACTOR_TARGET: f32 = 0.5;
/// Added to the logits of padding before a softmax.
const MASKED_LOGIT: f32 = -1e4;

/// Returns the target of each [`Part`] for the object `index`. If `command` is `None`, the text is the prompt.
fn get_part_targets(command: Option<&Command>, objects: &[Object], index: usize) -> [f32; Part::COUNT] {
    let (mut targets, class) = ([0.0; Part::COUNT], objects[index].class);
    let is_referent = command.is_none_or(|command| command.targets.contains(&index));
    let anchors = command.map_or(&[][..], |command| &command.anchors);
    let is_anchor_distractor = !is_referent && anchors.iter().any(|&anchor| objects[anchor].class == class);
    targets[Part::Referent as usize] = is_referent.into();
    targets[Part::Anchor as usize] =
        if anchors.contains(&index) { 1.0 } else { ANCHOR_DISTRACTOR_TARGET * f32::from(is_anchor_distractor) };
    targets[Part::SameClass as usize] = (is_referent || command.is_some_and(|it| it.class == Some(class))).into();
    targets
}

/// Computes the binary cross-entropy of the parts, and the cross-entropy of the referents among the queries, after
/// every decoder layer. A layer's weight increases with its depth.
pub(super) fn compute_part_losses(
    scores: &ReferentScores,
    matchings: &[Matching],
    backend: Backend,
) -> Result<[LossTerm; 2]> {
    let logits = Tensor::stack(&scores.parts, 0)?;
    let (layer_count, text_count, query_count, _) = logits.dims4()?;
    let (texts_per_room, row_count) = (text_count / matchings.len(), text_count * query_count);
    let (mut targets, mut weights) = (vec![[0f32; Part::COUNT]; row_count], vec![[0f32; Part::COUNT]; row_count]);
    let (mut referent_distribution, mut mask) = (vec![0f32; row_count], vec![MASKED_LOGIT; row_count]);
    for text in 0..text_count {
        let Matching { sample, proposals, pairs } = &matchings[text / texts_per_room];
        let command = sample.get_command(text % texts_per_room);
        let rows = text * query_count..text * query_count + proposals.len();
        weights[rows.clone()].fill(if command.is_some() { COMMAND_WEIGHTS } else { PROMPT_WEIGHTS });
        mask[rows.clone()].fill(0.0);
        for &(query, object) in pairs {
            targets[rows.start + query] = get_part_targets(command, &sample.objects, object);
        }
        if command.is_some() {
            let get_referent_target = |row: usize| targets[row][Part::Referent as usize];
            let referent_count = rows.clone().map(get_referent_target).sum::<f32>().max(1.0);
            rows.for_each(|row| referent_distribution[row] = get_referent_target(row) / referent_count);
        }
    }

    let upload = |values: &[f32]| Tensor::from_slice(values, (text_count, ()), backend.device());
    let normaliser = (layer_count * (layer_count + 1) / 2 * text_count) as f32;
    let layer_weights = Tensor::from_iter((1..=layer_count).map(|depth| depth as f32 / normaliser), backend.device())?;
    let reduce = |losses: Tensor, weights: &[f32]| {
        compute_weighted_sum(&losses.broadcast_mul(&upload(weights)?)?.sum(D::Minus1)?, &layer_weights.unsqueeze(1)?)
    };
    let part_losses = compute_elementwise_bce(&logits.flatten_from(2)?, &upload(targets.as_flattened())?)?;
    let referent_logits = logits.get_on_dim(3, Part::Referent as usize)?.broadcast_add(&upload(&mask)?)?;
    let rank_losses = backend.log_softmax(&referent_logits)?.neg()?;
    Ok([
        LossTerm { name: "parts", weight: 0.3, value: reduce(part_losses, weights.as_flattened())? },
        LossTerm { name: "rank", weight: 0.6, value: reduce(rank_losses, &referent_distribution)? },
    ])
}

/// Computes the classification loss of the matched queries under the prompt.
pub(super) fn compute_label_loss(
    scores: &ReferentScores,
    matchings: &[Matching],
    backend: Backend,
) -> Result<Option<LossTerm>> {
    let (text_count, query_count, class_count) = scores.class_corrections.dims3()?;
    let (mut rows, mut proposal_logits, mut targets) = (Vec::new(), Vec::new(), Vec::new());
    for (room, Matching { sample, proposals, pairs }) in matchings.iter().enumerate() {
        for &(query, object) in pairs {
            targets.push((sample.objects[object].class as u32, sample.objects[object].weight));
            rows.push((room * text_count / matchings.len() * query_count + query) as u32);
            proposal_logits.extend(proposals[query].iter_class_logits());
        }
    }
    let Some(targets) = ClassTargets::new(&targets, backend.device())? else { return Ok(None) };
    let proposal_logits = Tensor::from_vec(proposal_logits, (rows.len(), class_count), backend.device())?;
    let logits = (backend.index_select(&scores.class_corrections.flatten_to(1)?, &rows.into())? + proposal_logits)?;
    let value = targets.compute_cross_entropy(&backend.log_softmax(&logits)?)?;
    Ok(Some(LossTerm { name: "label", weight: 0.5, value }))
}

/// Computes the caption loss of up to `captions_per_room` matched queries under the prompt.
pub(super) fn compute_caption_loss(
    captioner: &Captioner,
    seeds: &Seeds,
    grounded: &Grounded,
    matchings: &[Matching],
    captions_per_room: usize,
    backend: Backend,
) -> Result<Option<LossTerm>> {
    let (mut subjects, mut words) = (Vec::new(), Vec::new());
    for (room, Matching { sample, pairs, .. }) in matchings.iter().enumerate() {
        // The objects of a sample are shuffled, so the first pairs are a random choice.
        let captions =
            pairs.iter().filter_map(|&(query, object)| Some((query, sample.objects[object].caption.as_ref()?)));
        for (query, caption) in captions.take(captions_per_room) {
            subjects.push((room * grounded.hidden.dim(0)? / matchings.len(), query));
            words.extend_from_slice(caption);
        }
    }
    let targets: Vec<_> = words.iter().map(|&word| (word, f32::from(word != PADDING))).collect();
    let Some(targets) = ClassTargets::new(&targets, backend.device())? else { return Ok(None) };
    let words = Tensor::from_vec(words, (subjects.len(), ()), backend.device())?;
    let logits = captioner.forward_teacher_forced(&captioner.prepare_inputs(seeds, grounded, &subjects)?, &words)?;
    let value = targets.compute_cross_entropy(&backend.log_softmax(&logits)?)?;
    Ok(Some(LossTerm { name: "caption", weight: 0.5, value }))
}
