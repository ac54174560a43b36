//! An auxiliary loss for short runs, not in the paper: every query whose seed lies on an object regresses that object's
//! box.
//!
//! Hungarian matching supervises only one box per sentence, whereas this loss supervises dozens.

use candle_core::Tensor;
use groundcap_model::gctr::network::{Grounded, Scores, SeedOrigin, Seeds};
use rayon::prelude::*;

use super::head::{HeadLossTerms, compute_box_loss};
use super::loss::{NEEDS_KEY_POINTS, concat_heads, copy_to_host};
use super::scan::Layout;
use crate::Result;
use crate::losses::attach_loss;

/// Returns the mean weighted box loss over such queries of all heads. `layouts` has one entry per scene.
pub(super) fn compute_seed_box_loss(
    seeds: &Seeds,
    grounded: &Grounded,
    layouts: &[Layout],
    weights: HeadLossTerms,
) -> Result<(f32, Tensor)> {
    let (Scores::Words(scores), Some(SeedOrigin::Sampled(picks))) = (&grounded.scores, &seeds.origin) else {
        return Err(NEEDS_KEY_POINTS);
    };
    let mut expected = Vec::new();
    for (scene, query_seeds) in
        seeds.map_texts_to_scenes(grounded.hidden.dim(0)?)?.into_iter().zip(grounded.get_query_seeds()?)
    {
        let scene_boxes =
            query_seeds.iter().map(|&seed| layouts[scene].get_point_box(picks[scene][seed as usize] as usize));
        expected.extend(std::iter::repeat_n(scene_boxes, scores.heads.len()).flatten());
    }
    let boxes = concat_heads(scores, |head| &head.boxes)?;
    let (loss, gradient) = compute_mean_loss(copy_to_host(&boxes)?.as_chunks().0, &expected, weights);
    Ok((loss, attach_loss(&boxes, loss, gradient)?))
}

fn compute_mean_loss(boxes: &[[f32; 6]], expected: &[Option<&[f32; 6]>], weights: HeadLossTerms) -> (f32, Vec<f32>) {
    let weights =
        HeadLossTerms::default().add_scaled_terms(weights, 1.0 / expected.iter().flatten().count().max(1) as f32);
    let each = boxes.par_iter().zip(expected).with_min_len(1024).map(|(predicted, expected)| {
        let (terms, gradient) =
            expected.map(|expected| compute_box_loss(predicted, expected, weights)).unwrap_or_default();
        (weights.l1 * terms.l1 + weights.giou * terms.giou, gradient)
    });
    let (losses, gradient): (Vec<f32>, Vec<[f32; 6]>) = each.unzip();
    (losses.iter().sum(), gradient.into_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_foreground_queries_contribute_to_the_loss() {
        let (cube, beside) = ([0.0, 0.0, 0.0, 1.0, 1.0, 1.0], [0.5, 0.0, 0.0, 1.0, 1.0, 1.0]);
        let weights = HeadLossTerms { l1: 4.0, ..HeadLossTerms::default() };
        let (loss, gradient) = compute_mean_loss(&[beside, beside, cube], &[Some(&cube), None, Some(&cube)], weights);
        assert_eq!((loss, gradient[0], &gradient[6..12]), (1.0, 2.0, &[0.0; 6][..]));
    }
}
