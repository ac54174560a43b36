//! The additional metrics of D3Net's paper: caption scores under one-to-one box matching, and discriminability.

use std::fmt::{self, Display, Formatter};

use groundcap_model::d3net::{Grouping, Model, Proposal, Scene, suppress_duplicates};
use groundcap_scene::OrientedBox;
use serde::{Deserialize, Serialize};

use super::captions::add_special_tokens;
use super::predict::{Answer, PredictedObject};
use super::tables::{format_caption_cells, format_percent, make_row, write_table};
use super::{EvalOptions, Prediction, map_in_batches};
use crate::data::store::{MAX_CAPTION_WORDS, OTHERS, Split, Store};
use crate::eval::metrics::{Item, MeteorTables, Scores};
use crate::tasks::d3net::TrainingScan;
use crate::{Error, Result};

pub struct Evaluator<'a> {
    pub model: &'a Model,
    /// The model whose listener grounds the captions among the ground-truth objects.
    pub judge: Option<&'a Model>,
    /// Whether `model` also uses the ground-truth objects instead of its predicted clusters.
    pub use_gt_boxes: bool,
    /// Whether boxes are matched as in the reference implementation, whose GIoU omits the intersection.
    pub released_matching: bool,
}

/// A model's outputs for one scan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanResult {
    pub prediction: Prediction,
    /// One entry per object of the scan.
    matched: Vec<MatchedCaption>,
}

/// The caption of the proposal that is matched to an object, if any.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct MatchedCaption {
    caption: String,
    iou: f64,
    /// Whether the judge grounds the caption to the object.
    grounds_back: Option<bool>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub common: super::Report,
    pub matched_captions: Option<MatchedCaptions>,
    pub discriminability: Option<Discriminability>,
}

/// An object whose match is below the IoU threshold has an empty caption.
#[derive(Clone, Debug, Serialize)]
pub struct MatchedCaptions {
    pub at0: Scores,
    pub at25: Scores,
    pub at50: Scores,
}

/// The fraction of described objects that the judge grounds correctly from their captions.
#[derive(Clone, Debug, Serialize)]
pub struct Discriminability {
    pub overall: f64,
    /// The discriminability over objects that have a distractor with the same label.
    pub look_alike: Option<f64>,
}

/// Returns the argmax of `probabilities`; ties go to the lowest index.
fn argmax(probabilities: &[f32]) -> Option<usize> {
    (0..probabilities.len()).min_by(|&a, &b| probabilities[b].total_cmp(&probabilities[a]))
}

/// Hungarian matching: assigns each of `objects` a distinct box of `found`, maximising the sum of GIoU.
pub fn match_boxes(
    found: &[OrientedBox],
    objects: &[OrientedBox],
    ignores_intersection: bool,
) -> Result<Vec<Option<usize>>> {
    let similarity = |a: &OrientedBox, b: &OrientedBox| {
        let side = |at: usize| {
            ((a.size[at] + b.size[at]) / 2.0 + (a.center[at] - b.center[at]).abs()).max(a.size[at]).max(b.size[at])
        };
        let volume = |bounds: &OrientedBox| bounds.size.iter().map(|side| side.max(0.001)).product::<f64>();
        let (hull, both) = ((0..3).map(side).product::<f64>(), volume(a) + volume(b));
        let iou = if ignores_intersection { 0.0 } else { a.compute_hull_iou(b) };
        if hull <= 2e-6 || both <= 4e-6 { 0.0 } else { iou + both / (1.0 + iou) / hull - 1.0 }
    };
    let mut matches = vec![None; objects.len()];
    if !found.is_empty() && !objects.is_empty() {
        let all: Vec<f64> =
            objects.iter().flat_map(|object| found.iter().map(|predicted| similarity(predicted, object))).collect();
        let (rows, columns) = lsap::solve(objects.len(), found.len(), &all, true).map_err(|_| Error::NotFinite)?;
        rows.into_iter().zip(columns).for_each(|(object, selected)| matches[object] = Some(selected));
    }
    Ok(matches)
}

impl Evaluator<'_> {
    /// Calls `on_scan` after each scan.
    pub fn predict_scans(
        &self,
        store: &Store,
        options: &EvalOptions,
        scans: &[usize],
        on_scan: impl Fn() + Sync,
    ) -> Result<Vec<ScanResult>> {
        map_in_batches(scans, |scan| self.predict(store, options, scan).inspect(|_| on_scan()))
    }

    fn predict(&self, store: &Store, options: &EvalOptions, scan: usize) -> Result<ScanResult> {
        let (model, room) = (self.model, TrainingScan::load(store, scan, &self.model.config)?);
        let grouping =
            if self.use_gt_boxes { Grouping::GroundTruth(room.list_object_points(0)) } else { Grouping::Predicted };
        let scene = model.encode_scan(&room.scan, grouping)?;
        let proposals = &scene.proposals.objects;
        let captions = if options.captions {
            model.generate_captions(&scene, &Vec::from_iter(0..proposals.len()))?
        } else {
            Vec::new()
        };
        let found = |row: usize| {
            let (Proposal { bounds, class, score }, caption) = (proposals[row], captions.get(row).cloned());
            PredictedObject { bounds, class: class.min(OTHERS), score, caption: caption.unwrap_or_default() }
        };
        let answers = if options.grounding { self.ground_sentences(store, options, scan, &scene)? } else { Vec::new() };
        let prediction =
            Prediction { scan, answers, objects: suppress_duplicates(proposals).into_iter().map(found).collect() };
        let mut matched = vec![MatchedCaption::default(); room.objects.len()];
        if options.captions && options.split != Split::Test {
            let (objects, boxes): (Vec<_>, Vec<_>) =
                room.boxes.iter().enumerate().filter_map(|(at, bounds)| Some((at, (*bounds)?))).unzip();
            let mut slots: Vec<OrientedBox> = proposals.iter().map(|proposal| proposal.bounds).collect();
            if self.released_matching {
                slots.resize(model.config.detector.slots, OrientedBox::default());
            }
            for (at, slot) in match_boxes(&slots, &boxes, self.released_matching)?.into_iter().enumerate() {
                if let Some((slot, caption)) = slot.and_then(|slot| Some((slot, captions.get(slot)?.clone()))) {
                    matched[objects[at]] =
                        MatchedCaption { caption, iou: slots[slot].compute_hull_iou(&boxes[at]), grounds_back: None };
                }
            }
            self.run_judge(store, scan, &mut matched)?;
        }
        Ok(ScanResult { prediction, matched })
    }

    fn ground_sentences(
        &self,
        store: &Store,
        options: &EvalOptions,
        scan: usize,
        scene: &Scene,
    ) -> Result<Vec<Answer>> {
        let sentences = store.list_sentences(options.dataset, options.split)?.into_iter().enumerate();
        let selected: Vec<_> = sentences.filter(|(_, sentence)| sentence.scan == scan).collect();
        let texts = selected.iter().map(|(_, sentence)| {
            if options.class_names_only { &sentence.object_name[..] } else { &sentence.tokens[..] }
        });
        let output = self.model.compute_probabilities(scene, &texts.collect::<Vec<_>>())?;
        let answers = selected.into_iter().zip(output).map(|((index, sentence), (probabilities, _))| {
            let best = argmax(&probabilities).map(|best| (scene.proposals.objects[best].bounds, probabilities[best]));
            let ((bounds, score), objects) = (best.unwrap_or_default(), &store.scans()[scan].objects);
            Answer { sentence: index, bounds, score, target: sentence.object.map(|object| objects[object].bounds) }
        });
        Ok(answers.collect())
    }

    fn run_judge(&self, store: &Store, scan: usize, matched: &mut [MatchedCaption]) -> Result<()> {
        let Some(judge) = self.judge else { return Ok(()) };
        let room = TrainingScan::load(store, scan, &judge.config)?;
        let scene = judge.encode_scan(&room.scan, Grouping::GroundTruth(room.list_object_points(0)))?;
        let output = judge
            .compute_probabilities(&scene, &matched.iter().map(|entry| entry.caption.as_str()).collect::<Vec<_>>())?;
        for ((matched, (probabilities, _)), object) in matched.iter_mut().zip(output).zip(room.objects) {
            let picked = argmax(&probabilities).filter(|_| !matched.caption.is_empty());
            matched.grounds_back =
                Some(picked.is_some_and(|index| {
                    scene.proposals.objects[index].bounds.compute_hull_iou(&object.bounds) >= 0.5
                }));
        }
        Ok(())
    }
}

impl Report {
    /// The order of `results` does not matter.
    pub fn new(
        store: &Store,
        options: &EvalOptions,
        results: &[ScanResult],
        meteor: Option<&MeteorTables>,
    ) -> Result<Self> {
        let predictions: Vec<Prediction> = results.iter().map(|result| result.prediction.clone()).collect();
        let common = super::Report::new(store, options, &predictions, meteor)?;
        if common.captions.is_none() {
            return Ok(Self { common, matched_captions: None, discriminability: None });
        }
        let described = store.list_described_objects(options.dataset, options.split)?;
        let cases = described.iter().filter_map(|described| {
            let result = results.iter().find(|result| result.prediction.scan == described.scan)?;
            Some((described, &result.matched[described.object]))
        });
        let cases: Vec<_> = cases.collect();
        let [at0, at25, at50] = [0.0, 0.25, 0.5].map(|min_iou| {
            let items = cases.iter().map(|(described, matched)| Item {
                candidate: add_special_tokens(if matched.iou >= min_iou { &matched.caption } else { "" }, usize::MAX),
                references: described
                    .references
                    .iter()
                    .map(|reference| add_special_tokens(reference, MAX_CAPTION_WORDS))
                    .collect(),
            });
            Scores::compute(&items.collect::<Vec<_>>(), meteor)
        });
        let compute_accuracy = |min_instances: usize| {
            let judged = cases.iter().filter_map(|(described, matched)| {
                let objects = &store.scans()[described.scan].objects;
                let instance_count =
                    objects.iter().filter(|other| other.label == objects[described.object].label).count();
                matched.grounds_back.filter(|_| instance_count >= min_instances)
            });
            let (hits, count) =
                judged.fold((0.0, 0.0), |(hits, count), is_hit| (hits + f64::from(is_hit), count + 1.0));
            (count > 0.0).then(|| hits / count)
        };
        Ok(Self {
            common,
            matched_captions: Some(MatchedCaptions { at0: at0?, at25: at25?, at50: at50? }),
            discriminability: compute_accuracy(1)
                .map(|overall| Discriminability { overall, look_alike: compute_accuracy(2) }),
        })
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.common.fmt(out)?;
        if let Some(MatchedCaptions { at0, at25, at50 }) = self.matched_captions {
            let rows = [("@0", at0), ("@0.25", at25), ("@0.5", at50)]
                .map(|(name, threshold_scores)| make_row(name, format_caption_cells(threshold_scores)));
            write_table(
                out,
                &[&[make_row("Captions, matched one to one", ["C", "B-4", "M", "R"])][..], &rows].concat(),
            )?;
        }
        self.discriminability.iter().try_for_each(|fractions| {
            let cells = [Some(fractions.overall), fractions.look_alike].map(format_percent);
            write_table(out, &[make_row("Discriminability", ["Overall", "Look-alike"]), make_row("Acc@0.5", cells)])
        })
    }
}
