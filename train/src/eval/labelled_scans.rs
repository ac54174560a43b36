//! Accuracy on labelled scans, measured end to end through the engine.

use std::path::PathBuf;
use std::sync::Arc;

use groundcap_engine::{Answer, Map, Mapper, Object, Parameters, Status};
use groundcap_scene::Grounder;
use groundcap_scene::labels::{LabelledCommand, LabelledObject};
use rayon::prelude::*;
use serde::Serialize;

use crate::data::dataset::LabelledScan;
use crate::eval::descriptions::description_matches_object;
use crate::eval::orders::{GoalCounts, OrderResult, run_motion_commands};
use crate::{Error, Result};

/// A model's answers in one scan.
pub struct ScanResult<'a> {
    pub scan: &'a LabelledScan,
    pub objects: Vec<Object>,
    /// One result per command of the scan.
    pub answers: Vec<Answer>,
    /// For each of `objects`, whether its description, given as a command, has that object as its only match.
    pub grounds_back: Vec<bool>,
    /// One result per command of the scan, rephrased as a motion command.
    pub orders: Vec<OrderResult>,
}

/// One answer with its ground truth.
#[derive(Serialize)]
pub struct CommandResult<'a> {
    pub scan: &'a PathBuf,
    pub command: &'a LabelledCommand,
    pub target: Option<&'a LabelledObject>,
    pub status: Status,
    pub candidates: &'a [Object],
    /// Whether the best candidate is the target, regardless of the status.
    pub right: bool,
    pub iou: f64,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// The number of commands with exactly one target.
    pub commands: usize,
    pub right: usize,
    /// The fraction of those commands whose best candidate has an IoU above 0.25 with the target.
    pub acc25: f64,
    pub acc50: f64,
    /// The same accuracy among commands whose target has a distractor of its class.
    pub acc25_multiple: f64,
    /// The counts of those commands with the status `found`, and of the correct ones among them.
    pub found: usize,
    pub found_right: usize,
    /// The counts of commands with several matching objects, and of those with the status `ambiguous`.
    pub plural: usize,
    pub plural_ambiguous: usize,
    /// The counts of commands with no matching object, and of those with the status `not_found`.
    pub absent: usize,
    pub absent_not_found: usize,
    #[serde(flatten)]
    pub goals: GoalCounts,
    /// The counts of labelled objects of the model's classes, of those detected, and of those detected with the correct
    /// label.
    pub objects: usize,
    pub objects_boxed: usize,
    pub objects_named: usize,
    /// The counts of objects that `describe` listed, and of those whose description grounds back to them.
    pub descriptions: usize,
    pub descriptions_grounded: usize,
    /// The counts of descriptions in scans whose labels list facts, and of those without a false statement.
    pub descriptions_checked: usize,
    pub descriptions_true: usize,
}

pub(super) fn build_map<G: Grounder>(model: &Arc<G>, scan: &LabelledScan) -> Result<Arc<Map<G>>> {
    let mut mapper = Mapper::new(model.clone(), &Parameters::default());
    mapper
        .add_detections(&scan.detections)
        .map_err(|cause| Error::Map { path: scan.path.clone(), cause: cause.into() })?;
    mapper.build_scan(&scan.load_scan()?).map_err(|cause| Error::Map { path: scan.path.clone(), cause })
}

pub fn evaluate_scans<'a>(model: &Arc<impl Grounder>, scans: &'a [LabelledScan]) -> Result<Vec<ScanResult<'a>>> {
    let evaluate_scan = |scan: &'a LabelledScan| {
        let map = build_map(model, scan)?;
        let answers = scan.labels.commands.iter().map(|command| map.ground(&command.text, None)).collect();
        let objects = map.objects().map_err(|cause| Error::Map { path: scan.path.clone(), cause: cause.into() })?;
        let grounds_back = |object: &Object| {
            let (answer, question) = map.ground_in_dialogue(&object.description, None, None);
            let is_only_match =
                answer.status == Status::Found || question.is_some_and(|question| question.option_count() == 1);
            is_only_match && answer.candidates[0].id == object.id
        };
        let orders = run_motion_commands(&map, &model.profile().classes, &scan.labels);
        Ok(ScanResult { scan, grounds_back: objects.iter().map(grounds_back).collect(), objects, answers, orders })
    };
    scans.par_iter().map(evaluate_scan).collect()
}

impl ScanResult<'_> {
    pub fn iter_commands(&self) -> impl Iterator<Item = CommandResult<'_>> {
        self.scan.labels.commands.iter().zip(&self.answers).map(|(command, answer)| {
            let (target, best) =
                (command.target.and_then(|id| self.scan.labels.find_object(id)), answer.candidates.first());
            let pair = target.zip(best.map(Object::bounds));
            CommandResult {
                scan: &self.scan.path,
                command,
                target,
                status: answer.status,
                candidates: &answer.candidates,
                right: pair.is_some_and(|(target, bounds)| target.is_matched_by(&bounds)),
                iou: pair.map_or(0.0, |(target, bounds)| target.bounds.compute_hull_iou(&bounds)),
            }
        })
    }
}

impl Report {
    pub fn new(scan_results: &[ScanResult], classes: &[String]) -> Self {
        let results = scan_results.iter().flat_map(ScanResult::iter_commands);
        let (present, absent): (Vec<_>, Vec<_>) = results.partition(|result| result.target.is_some());
        let (single, plural): (Vec<_>, Vec<_>) = present.into_iter().partition(|result| result.command.also.is_empty());
        let count = |results: &[CommandResult], predicate: fn(&CommandResult) -> bool| {
            results.iter().filter(|result| predicate(result)).count()
        };
        let fraction = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
        let mut report = Self {
            commands: single.len(),
            right: count(&single, |result| result.right),
            acc25: fraction(count(&single, |result| result.iou > 0.25), single.len()),
            acc50: fraction(count(&single, |result| result.iou > 0.5), single.len()),
            acc25_multiple: fraction(
                count(&single, |result| !result.command.unique && result.iou > 0.25),
                count(&single, |result| !result.command.unique),
            ),
            found: count(&single, |result| result.status == Status::Found),
            found_right: count(&single, |result| result.status == Status::Found && result.right),
            plural: plural.len(),
            plural_ambiguous: count(&plural, |result| result.status == Status::Ambiguous),
            absent: absent.len(),
            absent_not_found: count(&absent, |result| result.status == Status::NotFound),
            goals: GoalCounts::new(scan_results.iter().flat_map(|scan_result| &scan_result.orders)),
            ..Self::default()
        };
        for scan_result in scan_results {
            let labels = &scan_result.scan.labels.objects;
            report.descriptions += scan_result.objects.len();
            report.descriptions_grounded +=
                scan_result.grounds_back.iter().filter(|&&grounds_back| grounds_back).count();
            for object in scan_result.objects.iter().filter(|_| labels.iter().any(|label| !label.facts.is_empty())) {
                let mut shown = labels.iter().filter(|label| label.is_matched_by(&object.bounds()));
                report.descriptions_checked += 1;
                report.descriptions_true +=
                    usize::from(shown.any(|label| description_matches_object(&object.description, label)));
            }
            for labelled in scan_result.scan.labels.objects.iter().filter(|object| classes.contains(&object.class)) {
                let boxed = || scan_result.objects.iter().filter(|object| labelled.is_matched_by(&object.bounds()));
                report.objects += 1;
                report.objects_boxed += usize::from(boxed().next().is_some());
                report.objects_named += usize::from(boxed().any(|object| object.label == labelled.class));
            }
        }
        report
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [acc25, acc50, multiple] = [self.acc25, self.acc50, self.acc25_multiple].map(|fraction| 100.0 * fraction);
        writeln!(formatter, "one target:  {} of {} right", self.right, self.commands)?;
        writeln!(
            formatter,
            "             Acc@0.25 {acc25:.1}% ({multiple:.1}% among distractors), Acc@0.5 {acc50:.1}%"
        )?;
        writeln!(formatter, "             {} found, of which {} right", self.found, self.found_right)?;
        writeln!(formatter, "several:     {} of {} ambiguous", self.plural_ambiguous, self.plural)?;
        writeln!(formatter, "none:        {} of {} not found", self.absent_not_found, self.absent)?;
        writeln!(formatter, "{}", self.goals)?;
        let Self { objects, objects_boxed, objects_named, descriptions, descriptions_grounded, .. } = self;
        writeln!(formatter, "objects:     {objects_boxed} of {objects} boxed, {objects_named} with the right label")?;
        write!(formatter, "described:   {descriptions_grounded} of {descriptions} lead back to their object")?;
        if self.descriptions_checked > 0 {
            write!(formatter, ", {} of {} state nothing false", self.descriptions_true, self.descriptions_checked)?;
        }
        Ok(())
    }
}
