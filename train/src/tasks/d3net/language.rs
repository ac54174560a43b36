//! The losses of the speaker and the listener.

use std::f32::consts::PI;

use candle_core::Tensor;
use groundcap_kernels::Backend;
use groundcap_model::d3net::{CaptionContext, Graph, ListenerOutput, ORIENTATIONS, Speaker};

use crate::Result;
use crate::losses::compute_cross_entropy;

/// A row-major 3 x 3 matrix.
pub type Rotation = [f32; 9];

/// The listener's ground truth for one text.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The proposal's index within the text's scene.
    pub slot: usize,
    pub class: usize,
}

/// Returns the sum of the cross-entropy of all words, each multiplied by the weight of its caption.
pub fn compute_caption_loss(
    backend: Backend,
    speaker: &Speaker,
    subjects: &CaptionContext,
    captions: &[&[u32]],
    weights: &[f32],
) -> Result<Tensor> {
    let word_losses =
        compute_cross_entropy(backend, &speaker.compute_teacher_forced_logits(subjects, captions)?, captions.concat())?;
    let weights = captions.iter().zip(weights).flat_map(|(words, &weight)| words.iter().map(move |_| weight));
    Ok((word_losses * Tensor::from_iter(weights, backend.device())?)?.sum_all()?)
}

/// Returns the mean cross-entropy over the edges whose two proposals have `rotations`, or `None` if there is no such
/// edge.
pub fn compute_orientation_loss(
    backend: Backend,
    speaker: &Speaker,
    graph: &Graph,
    rotations: &[Option<Rotation>],
) -> Result<Option<Tensor>> {
    let labelled = (0..).zip(&graph.edges).filter_map(|(edge, ends): (u32, _)| {
        let [first, second] = ends.map(|end| rotations[end as usize]);
        let trace: f32 = first?.into_iter().zip(second?).map(|(a, b)| a * b).sum();
        let angle = ((trace - 1.0) / 2.0).clamp(-1.0, 1.0).acos();
        Some((edge, (1..ORIENTATIONS).filter(|&step| step as f32 * PI / (ORIENTATIONS as f32) < angle).count() as u32))
    });
    let (edges, labels): (Vec<u32>, Vec<u32>) = labelled.unzip();
    if edges.is_empty() {
        return Ok(None);
    }
    let logits = backend.index_select(&speaker.compute_orientation_logits(graph)?, &edges.into())?;
    Ok(Some(compute_cross_entropy(backend, &logits, labels)?.mean_all()?))
}

/// Returns the location and class losses, each with one value per text.
pub fn compute_listener_losses(backend: Backend, output: &ListenerOutput, targets: &[Target]) -> Result<[Tensor; 2]> {
    Ok([
        compute_cross_entropy(backend, &output.scores, targets.iter().map(|target| target.slot as u32))?,
        compute_cross_entropy(backend, &output.class_logits, targets.iter().map(|target| target.class as u32))?,
    ])
}
