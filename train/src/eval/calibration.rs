//! Selects the thresholds that map a model's scores to `found`, `ambiguous` and `not_found`.

use std::cmp::Ordering;
use std::sync::Arc;

use groundcap_scene::{Attributes, Cloud, Detection, Grounder, ListedObject, OrientedBox, Profile, Thresholds};

use super::orders::{OrderResult, evaluate_motion_commands};
use crate::Result;
use crate::data::dataset::LabelledScan;

/// The default minimum precision of the goals.
pub const DEFAULT_MIN_PRECISION: f64 = 0.93;
/// Below this fraction of motion commands with a correct goal, coverage takes priority over precision.
const TARGET_COVERAGE: f64 = 0.3;
/// Above the target coverage, the number of correct goals that must be gained for each incorrect goal.
const WRONG_GOAL_COST: f64 = 4.0;
/// The utility of a clarification question whose first option is correct, and that of any other such question.
const CORRECT_QUESTION_UTILITY: f64 = 1.0;
const WRONG_QUESTION_UTILITY: f64 = -0.5;
/// An incorrect match counts as a goal if its score is within this margin of `confident`, as scores vary between rooms
/// and devices.
const SCORE_MARGIN: f32 = 0.05;
/// The minimum goal count for estimating precision. Below it, `confident` is left unset.
pub const MIN_GOAL_COUNT: usize = 20;
/// The `rival` threshold of a model without safe thresholds. It only determines the option count of a question.
const FALLBACK_RIVAL: f32 = 0.5;
/// The number of grid steps in [0, 1] at which thresholds are evaluated.
const STEP_COUNT: u8 = 20;

/// A model's candidate ranking for one motion command.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The scores of the best candidate and of its possible rivals, in descending order.
    pub scores: Vec<f32>,
    /// The number of labelled objects that match the command.
    pub target_count: usize,
    /// Whether the best candidate is one of the matching objects.
    pub is_correct: bool,
    /// Whether the best candidate yields a goal if it passes the thresholds.
    pub is_eligible: bool,
}

impl Sample {
    fn is_goal(&self, thresholds: Thresholds, margin: f32) -> bool {
        self.is_eligible
            && thresholds.count_matches(self.scores.iter().copied()) == 1
            && thresholds.is_confident(self.scores[0] + margin)
    }
}

fn compute_question_utility(samples: &[Sample], present: f32) -> f64 {
    let asked = samples.iter().filter(|sample| sample.scores.first().is_some_and(|&score| score >= present));
    asked.map(|sample| if sample.is_correct { CORRECT_QUESTION_UTILITY } else { WRONG_QUESTION_UTILITY }).sum()
}

/// The objective of a pair of thresholds, compared lexicographically by field.
#[derive(PartialEq, PartialOrd)]
struct GoalScore {
    avoids_absent_objects: bool,
    /// The fraction of the motion commands that yield a correct goal, capped at [`TARGET_COVERAGE`].
    coverage: f64,
    utility: f64,
}

/// Returns `None` if the goal count is below [`MIN_GOAL_COUNT`] or the precision is below `min_precision`.
fn score_goals(samples: &[Sample], thresholds: Thresholds, min_precision: f64) -> Option<GoalScore> {
    let goals =
        samples.iter().filter(|sample| sample.is_goal(thresholds, if sample.is_correct { 0.0 } else { SCORE_MARGIN }));
    let (right, wrong): (Vec<&Sample>, Vec<&Sample>) = goals.partition(|sample| sample.is_correct);
    let (correct_count, wrong_count) = (right.len() as f64, wrong.len() as f64);
    let order_count = samples.iter().filter(|sample| sample.target_count > 0).count() as f64;
    // If several objects match, the expected status is `ambiguous`.
    let gain: f64 = right.iter().map(|sample| if sample.target_count == 1 { 1.0 } else { -1.0 }).sum();
    (right.len() >= MIN_GOAL_COUNT && correct_count >= min_precision * (correct_count + wrong_count)).then(|| {
        GoalScore {
            avoids_absent_objects: wrong.iter().all(|sample| sample.target_count > 0),
            coverage: (correct_count / order_count).min(TARGET_COVERAGE),
            utility: gain - WRONG_GOAL_COST * wrong_count,
        }
    })
}

/// Formats a table of the goal counts of `samples` at each value of `confident`, with the other `thresholds` fixed.
pub fn format_precision_curve(samples: &[Sample], thresholds: Thresholds) -> String {
    let format_row = |confident: f32| {
        let thresholds = Thresholds { confident: Some(confident), ..thresholds };
        let goals = || samples.iter().filter(|sample| sample.is_goal(thresholds, 0.0));
        let (right, absent) = (goals().filter(|goal| goal.is_correct), goals().filter(|goal| goal.target_count == 0));
        format!("\n{confident:9.2}  {:5}  {:5}  {:6}", goals().count(), right.count(), absent.count())
    };
    let rows: String = iter_levels().filter(|&confident| confident >= thresholds.present).map(format_row).collect();
    format!("confident  goals  right  absent{rows}")
}

fn iter_levels() -> impl DoubleEndedIterator<Item = f32> {
    (1..STEP_COUNT).map(|step| f32::from(step) / f32::from(STEP_COUNT))
}

impl From<&OrderResult> for Sample {
    fn from(result: &OrderResult) -> Self {
        let candidates = &result.answer.candidates;
        let same_class = candidates.iter().filter(|candidate| candidate.label == candidates[0].label);
        Self {
            scores: same_class.map(|candidate| candidate.score).collect(),
            target_count: result.target_count,
            is_correct: result.is_correct,
            is_eligible: result.answer.should_move,
        }
    }
}

/// Submits every command of `scans` to the engine as a motion command, with thresholds that accept every match.
pub fn collect_samples(model: impl Grounder, scans: &[LabelledScan]) -> Result<Vec<Sample>> {
    let thresholds = Thresholds { present: 1.0 / f32::from(STEP_COUNT), rival: 1.0, confident: Some(0.0) };
    let profile = Profile { thresholds, ..model.profile().clone() };
    let results = evaluate_motion_commands(&Arc::new(WithProfile { model, profile }), scans)?;
    Ok(results.iter().map(Sample::from).collect())
}

/// Returns the `present` threshold with the highest question utility, and the `rival` and `confident` thresholds with
/// the most safe goals. Returns `None` unless there are samples with and without a target, as the best thresholds would
/// otherwise accept or reject everything.
pub fn select_thresholds(samples: &[Sample], min_precision: f64) -> Option<Thresholds> {
    if samples.iter().all(|sample| sample.target_count == 0) || samples.iter().all(|sample| sample.target_count > 0) {
        return None;
    }
    // `max_by` returns the last maximum, so the strictest thresholds come last.
    let get_question_utility = |&present: &f32| compute_question_utility(samples, present);
    let present = iter_levels().max_by(|a, b| get_question_utility(a).total_cmp(&get_question_utility(b)))?;
    let grid = iter_levels().filter(|&confident| confident >= present).flat_map(|confident| {
        iter_levels().rev().map(move |rival| Thresholds { present, rival, confident: Some(confident) })
    });
    let safe = grid.filter_map(|thresholds| Some((thresholds, score_goals(samples, thresholds, min_precision)?)));
    let best = safe.max_by(|(_, a), (_, b)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    Some(best.map_or(Thresholds::uncalibrated(present, FALLBACK_RIVAL), |(thresholds, _)| thresholds))
}

/// Wraps a model and overrides its profile.
struct WithProfile<G> {
    model: G,
    profile: Profile,
}

impl<G: Grounder> Grounder for WithProfile<G> {
    type Scene = G::Scene;
    type Error = G::Error;

    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn encode(&self, cloud: &Cloud) -> Result<G::Scene, G::Error> {
        self.model.encode(cloud)
    }

    fn ground(&self, scenes: &[&G::Scene], text: &str) -> Result<Vec<Vec<Detection>>, G::Error> {
        self.model.ground(scenes, text)
    }

    fn list_objects(&self, scene: &G::Scene) -> Result<Vec<Detection>, G::Error> {
        self.model.list_objects(scene)
    }

    /// Descriptions do not affect a status, and would dominate the run time.
    fn describe(&self, _: &G::Scene, objects: &[Detection]) -> Result<Vec<String>, G::Error> {
        Ok(objects.iter().map(|object| object.label.clone()).collect())
    }

    fn measure_boxes(&self, scene: &G::Scene, boxes: &[OrientedBox]) -> Result<Vec<Attributes>, G::Error> {
        self.model.measure_boxes(scene, boxes)
    }

    fn score_labels(&self, text: &str, labels: &[&str]) -> Result<Vec<f32>, G::Error> {
        self.model.score_labels(text, labels)
    }

    fn ground_list(&self, objects: &[ListedObject], text: &str) -> Result<Vec<f32>, G::Error> {
        self.model.ground_list(objects, text)
    }

    fn describe_list(&self, objects: &[ListedObject], subjects: &[usize]) -> Result<Vec<String>, G::Error> {
        Ok(subjects.iter().map(|&subject| objects[subject].label.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns `count` samples of each type: correct with score 0.92, correct with 0.52, and absent target with 0.12.
    fn make_samples(count: usize) -> Vec<Sample> {
        let kinds = [(0.92, 1), (0.52, 1), (0.12, 0)]
            .map(|(score, target_count)| make_sample(score, target_count, target_count > 0));
        kinds.iter().cycle().take(3 * count).cloned().collect()
    }

    fn make_sample(score: f32, target_count: usize, is_correct: bool) -> Sample {
        Sample { scores: vec![score], target_count, is_correct, is_eligible: true }
    }

    #[test]
    fn thresholds_separate_correct_and_incorrect_matches() {
        let samples = [make_samples(20), vec![make_sample(0.61, 1, false); 4]].concat();
        let thresholds = select_thresholds(&samples, DEFAULT_MIN_PRECISION).unwrap();
        assert!(thresholds.is_confident(0.92) && !thresholds.is_confident(0.61 + SCORE_MARGIN), "{thresholds:?}");
        assert!((0.12..0.52).contains(&thresholds.present));
    }

    #[test]
    fn thresholds_allow_no_goal_for_an_absent_object() {
        let samples = [make_samples(200), vec![make_sample(0.61, 0, false)]].concat();
        assert!(!select_thresholds(&samples, DEFAULT_MIN_PRECISION).unwrap().is_confident(0.61));
    }

    #[test]
    fn calibration_requires_enough_samples() {
        assert_eq!(select_thresholds(&make_samples(5), DEFAULT_MIN_PRECISION).unwrap().confident, None);
        assert_eq!(select_thresholds(&[make_sample(0.9, 1, true)], DEFAULT_MIN_PRECISION), None);
    }
}
