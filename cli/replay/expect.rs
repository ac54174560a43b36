//! `--expect`: compares a run's answers with those of an earlier one.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use groundcap_engine::{Answer, Goal, Object, Status};
use groundcap_scene::OrientedBox;
use serde::{Deserialize, Deserializer};

use crate::output;

/// The tolerance for rounding error in the IoU and in the goal distance.
const ROUNDING: f64 = 1e-9;

/// The maximum yaw difference between a goal and the expected goal, in radians.
const MAX_GOAL_TURN: f64 = 30.0_f64.to_radians();

#[derive(Clone, Copy)]
pub struct Tolerance {
    pub min_overlap: f64,
    /// The maximum distance between a goal and the expected goal, in metres.
    pub max_goal_shift: f64,
}

pub struct Expected {
    path: PathBuf,
    answers: Vec<ExpectedAnswer>,
}

/// The compared fields of an answer. Fields that the expected file omits are skipped.
#[derive(Deserialize)]
struct ExpectedAnswer {
    command: String,
    status: Status,
    #[serde(default)]
    candidates: Vec<ExpectedObject>,
    /// `None` if the `goal` key is absent, and `Some(None)` if its value is `null`.
    #[serde(default, deserialize_with = "deserialize_present_field")]
    goal: Option<Option<Goal>>,
    should_move: Option<bool>,
}

fn deserialize_present_field<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<Goal>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

#[derive(Deserialize)]
struct ExpectedObject {
    label: String,
    #[serde(flatten)]
    bounds: OrientedBox,
}

impl Expected {
    pub fn read(path: &Path) -> Result<Self> {
        let answers = groundcap_formats::read_json_lines(path).context("--expect requires replay --json output")?;
        ensure!(!answers.is_empty(), "{}: the file holds no answers; create it with replay --json", path.display());
        Ok(Self { path: path.into(), answers })
    }

    /// Prints each difference, and fails if there is any. Answers are paired by their commands, in order.
    pub fn check(&self, answers: &[Answer], tolerance: Tolerance) -> Result<()> {
        let mut unpaired = BTreeMap::<&str, VecDeque<&ExpectedAnswer>>::new();
        self.answers.iter().for_each(|expected| unpaired.entry(&expected.command).or_default().push_back(expected));
        let mut differences = Vec::new();
        for (answer, number) in answers.iter().zip(1..) {
            let difference = match unpaired.get_mut(answer.command.as_str()).and_then(VecDeque::pop_front) {
                Some(expected) => expected.find_difference(answer, tolerance),
                None => Some("the command is not among those expected".into()),
            };
            let command = output::truncate_command(&answer.command);
            differences.extend(difference.map(|difference| format!("answer {number}, {command:?}: {difference}")));
        }
        let missing = unpaired.into_values().flatten().map(|expected| output::truncate_command(&expected.command));
        differences.extend(missing.map(|command| format!("{command:?}: the command was expected, but never came")));

        differences.iter().for_each(|difference| output::print_diagnostic("differs", difference));
        let (path, total) = (self.path.display(), self.answers.len());
        ensure!(differences.is_empty(), "the answers differ from {path} (differences: {})", differences.len());
        output::print_diagnostic("note", format_args!("every answer matches {path} (answers: {total})"));
        Ok(())
    }
}

impl ExpectedAnswer {
    fn find_difference(&self, answer: &Answer, tolerance: Tolerance) -> Option<String> {
        if answer.status != self.status {
            let (status, expected) = (answer.status.name(), self.status.name());
            return Some(format!("the status is {status}, expected {expected}. The reply: {}", answer.reply));
        }
        if let Some(expected) = self.should_move.filter(|&expected| expected != answer.should_move) {
            return Some(format!(
                "should_move is {}, expected {expected}. The reply: {}",
                answer.should_move, answer.reply
            ));
        }
        self.compare_candidates(answer, tolerance.min_overlap)
            .or_else(|| self.compare_goals(answer, tolerance.max_goal_shift))
    }

    fn compare_goals(&self, answer: &Answer, max_shift: f64) -> Option<String> {
        let (goal, expected) = (answer.has_goal.then_some(answer.goal), self.goal?);
        let is_same = goal.zip(expected).map_or(goal == expected, |(goal, expected)| {
            let squared_shift: f64 = goal.position.iter().zip(expected.position).map(|(a, b)| (a - b).powi(2)).sum();
            squared_shift.sqrt() <= max_shift + ROUNDING && (goal.yaw - expected.yaw).cos() >= MAX_GOAL_TURN.cos()
        });
        let format_goal = |goal: Option<Goal>| {
            goal.map_or("null".into(), |goal| {
                format!("{}, facing {}", output::format_point(goal.position), output::format_degrees(goal.yaw))
            })
        };
        (!is_same).then(|| format!("the goal is {}, expected {}", format_goal(goal), format_goal(expected)))
    }

    fn compare_candidates(&self, answer: &Answer, min_overlap: f64) -> Option<String> {
        let expected = self.candidates.first()?;
        let Some(first) = answer.candidates.first() else {
            return Some(format!("there is no candidate, expected the {}", expected.label));
        };
        // Unless the status is `found`, the top candidates have similar scores, so their order may change.
        let eligible = if answer.status == Status::Found { &answer.candidates[..1] } else { &answer.candidates };
        let is_matched = eligible.iter().any(|object| expected.find_difference(object, min_overlap).is_none());
        expected.find_difference(first, min_overlap).filter(|_| !is_matched)
    }
}

impl ExpectedObject {
    fn find_difference(&self, object: &Object, min_overlap: f64) -> Option<String> {
        if object.label != self.label {
            return Some(format!("the label is {}, expected {}", object.label, self.label));
        }
        let overlap = object.bounds().compute_hull_iou(&self.bounds);
        (overlap + ROUNDING < min_overlap).then(|| {
            let (center, expected) = (output::format_point(object.center), output::format_point(self.bounds.center));
            format!("the box is at {center}, expected at {expected}: an overlap of {overlap:.2}, under {min_overlap}")
        })
    }
}
