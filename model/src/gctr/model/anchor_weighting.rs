//! Reweights one text's scores across the scenes of a map by each scene's anchor probability.
//!
//! An anchor can be missing from a scan, so the model matches "the sofa by the window" to the only sofa of a room
//! without a window. That match must rank below a match in a room that contains both objects.

use groundcap_scene::Detection;

/// Additive smoothing that keeps the weights near 1 if the text has no anchor and all anchor probabilities are near 0.
const SMOOTHING: f32 = 0.2;

pub(super) struct SceneResult {
    /// In descending order of score.
    pub answers: Vec<Detection>,
    /// Probability that the scene contains an anchor that the text names.
    pub anchor_probability: f32,
}

/// Scales each scene's scores by its anchor probability, relative to the highest among the scenes whose top score is at
/// least `present`.
pub(super) fn reweight_by_anchor(results: Vec<SceneResult>, present: f32) -> Vec<Vec<Detection>> {
    let matching = results.iter().filter(|result| result.answers.first().is_some_and(|best| best.score >= present));
    let max_probability = matching.map(|result| result.anchor_probability).fold(0.0, f32::max);
    let weigh = |SceneResult { mut answers, anchor_probability }| {
        let weight = f32::min((anchor_probability + SMOOTHING) / (max_probability + SMOOTHING), 1.0);
        answers.iter_mut().for_each(|answer| answer.score *= weight);
        answers
    };
    results.into_iter().map(weigh).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_top_scores(rooms: [[f32; 2]; 2]) -> Vec<f32> {
        let create_result = |[score, anchor_probability]: [f32; 2]| SceneResult {
            answers: vec![Detection { label: "sofa".into(), score, ..Default::default() }],
            anchor_probability,
        };
        reweight_by_anchor(rooms.map(create_result).into(), 0.5).iter().map(|answers| answers[0].score).collect()
    }

    #[test]
    fn scene_without_anchor_is_down_weighted_only_if_another_has_anchor_and_target() {
        assert!(matches!(compute_top_scores([[0.9, 0.0], [0.8, 0.9]])[..], [..0.2, 0.8]));
        assert_eq!(compute_top_scores([[0.9, 0.0], [0.1, 0.9]]), [0.9, 0.1]);
        assert_eq!(compute_top_scores([[0.9, 0.0], [0.8, 0.0]]), [0.9, 0.8]);
    }
}
