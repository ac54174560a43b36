//! Counts the goals that the motion policy allows on labelled scans, with each command's noun phrase after "go to".

use std::sync::Arc;

use groundcap_engine::{Answer, Map, Object, rephrase_as_motion_command};
use groundcap_scene::Grounder;
use groundcap_scene::labels::{LabelledCommand, Labels};
use rayon::prelude::*;
use serde::Serialize;

use super::labelled_scans::build_map;
use crate::Result;
use crate::data::dataset::LabelledScan;

/// The engine's answer to one motion command, compared with the labels.
#[derive(Clone, Debug)]
pub struct OrderResult {
    pub answer: Answer,
    /// The number of labelled objects that match the command.
    pub target_count: usize,
    /// Whether the best candidate is one of the matching objects.
    pub is_correct: bool,
    /// Whether one of the suggested follow-ups yields a goal at a matching object.
    pub is_settled: bool,
}

pub fn evaluate_motion_commands(model: &Arc<impl Grounder>, scans: &[LabelledScan]) -> Result<Vec<OrderResult>> {
    let evaluate_scan = |scan: &LabelledScan| {
        Ok(run_motion_commands(&*build_map(model, scan)?, &model.profile().classes, &scan.labels))
    };
    Ok(scans.par_iter().map(evaluate_scan).collect::<Result<Vec<_>>>()?.concat())
}

pub(super) fn run_motion_commands(map: &Map<impl Grounder>, classes: &[String], labels: &Labels) -> Vec<OrderResult> {
    labels.commands.iter().map(|command| OrderResult::new(map, classes, labels, command)).collect()
}

impl OrderResult {
    fn new(map: &Map<impl Grounder>, classes: &[String], labels: &Labels, command: &LabelledCommand) -> Self {
        let order =
            rephrase_as_motion_command(&command.text, classes).unwrap_or_else(|| format!("go to {}", command.text));
        let targets = || command.target.iter().chain(&command.also).filter_map(|&id| labels.find_object(id));
        let is_target = |object: &Object| targets().any(|target| target.is_matched_by(&object.bounds()));
        let is_correct = |answer: &Answer| answer.candidates.first().is_some_and(is_target);
        let (answer, question) = map.ground_in_dialogue(&order, None, None);
        let is_settled = question.iter().flat_map(|question| question.list_replies()).any(|reply| {
            let (answer, _) = map.ground_in_dialogue(reply, None, question.as_ref());
            answer.should_move && is_correct(&answer)
        });
        Self { target_count: targets().count(), is_correct: is_correct(&answer), is_settled, answer }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct GoalCounts {
    /// The counts of motion commands with a target, and of motion commands for an absent object.
    pub orders: usize,
    pub orders_absent: usize,
    /// The counts of commands with `should_move`: in total, with a correct target, and for an absent object.
    pub goals: usize,
    pub goals_right: usize,
    pub goals_absent: usize,
    /// The counts of commands without `should_move` whose best candidate is correct, and of those among them that yield
    /// a correct goal after one follow-up.
    pub held_right: usize,
    pub held_right_settled: usize,
}

impl GoalCounts {
    pub fn new<'a>(results: impl IntoIterator<Item = &'a OrderResult>) -> Self {
        let results = Vec::from_iter(results);
        let count = |predicate: fn(&OrderResult) -> bool| results.iter().filter(|result| predicate(result)).count();
        Self {
            orders: count(|result| result.target_count > 0),
            orders_absent: count(|result| result.target_count == 0),
            goals: count(|result| result.answer.should_move),
            goals_right: count(|result| result.answer.should_move && result.is_correct),
            goals_absent: count(|result| result.answer.should_move && result.target_count == 0),
            held_right: count(|result| !result.answer.should_move && result.is_correct),
            held_right_settled: count(|result| !result.answer.should_move && result.is_correct && result.is_settled),
        }
    }
}

impl std::fmt::Display for GoalCounts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { orders, orders_absent, goals, goals_right, goals_absent, held_right, held_right_settled } = self;
        writeln!(
            formatter,
            "goals:       {goals_right} of {goals} right, for {orders} orders; {goals_absent} for {orders_absent} absent objects"
        )?;
        write!(
            formatter,
            "             a follow-up settles {held_right_settled} of {held_right} others whose best candidate is right"
        )
    }
}
