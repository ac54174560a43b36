//! Detection metrics on labelled scans, measured through the engine.

mod miss_page;

use std::fmt;
use std::sync::Arc;

use groundcap_engine::{Mapper, Object, Parameters};
use groundcap_scene::labels::LabelledObject;
use groundcap_scene::{Grounder, OrientedBox};
use rayon::prelude::*;
use serde::Serialize;

use crate::data::dataset::LabelledScan;
use crate::{Error, Result};
pub use miss_page::render_miss_page;

/// Detections below this score are not ranked.
const MIN_SCORE: f32 = 0.05;
/// The pooled metrics cover this many of the generator's classes, so that they stay comparable as classes are added.
const CORE_CLASS_COUNT: usize = 53;
/// The maximum side of a small box, and the maximum shortest side of a flat box, in metres.
const MAX_SMALL_SIDE: f64 = 0.5;
const MAX_FLAT_SIDE: f64 = 0.2;

/// The detections in one scan, matched to its labels.
pub struct ScanDetections<'a> {
    scan: &'a LabelledScan,
    /// The detections, in descending order of score.
    detections: Vec<MatchedDetection<'a>>,
}

struct MatchedDetection<'a> {
    object: Object,
    label: Option<&'a LabelledObject>,
    /// Whether `describe` lists the detection.
    is_listed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum SizeKind {
    Bulky,
    Flat,
    Small,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct DetectionReport {
    /// The metrics pooled over the core classes.
    pub pooled: DetectionMetrics,
    /// The metrics pooled over all classes of the model.
    pub all_classes: DetectionMetrics,
    /// The metrics of each `SizeKind`, within the core classes.
    pub kinds: Vec<DetectionMetrics>,
    /// The metrics of each class that has a label or a listed detection.
    pub classes: Vec<DetectionMetrics>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct DetectionMetrics {
    pub name: String,
    /// The number of labelled objects.
    pub objects: usize,
    /// The average precision in [0, 1], without interpolation.
    pub average_precision: f64,
    /// The number of labelled objects that are matched by a detection of any class and score.
    pub boxed: usize,
    /// The counts of listed detections that match a label (true positives), and that match none (false positives).
    pub listed: usize,
    pub listed_false: usize,
}

pub fn detect_objects<'a>(model: &Arc<impl Grounder>, scans: &'a [LabelledScan]) -> Result<Vec<ScanDetections<'a>>> {
    let parameters = Parameters::default();
    let detect = |scan: &'a LabelledScan| {
        let map = Mapper::new(model.clone(), &parameters).build_scan(&scan.load_scan()?);
        let map = map.map_err(|cause| Error::Map { path: scan.path.clone(), cause })?;
        Ok(ScanDetections::new(scan, map.iter_detections().cloned(), parameters.min_object_score))
    };
    scans.par_iter().map(detect).collect()
}

impl<'a> ScanDetections<'a> {
    /// Greedily matches `objects`, in descending order of score, to the best unmatched label of the same class.
    fn new(scan: &'a LabelledScan, objects: impl Iterator<Item = Object>, min_listed_score: f64) -> Self {
        let mut unmatched: Vec<&LabelledObject> = scan.labels.objects.iter().collect();
        let match_label = |object: Object| {
            let bounds = object.bounds();
            let is_match =
                |&index: &usize| unmatched[index].class == object.label && unmatched[index].is_matched_by(&bounds);
            let get_iou = |&index: &usize| unmatched[index].bounds.compute_hull_iou(&bounds);
            let best = (0..unmatched.len()).filter(is_match).max_by(|a, b| get_iou(a).total_cmp(&get_iou(b)));
            let is_listed = f64::from(object.score) >= min_listed_score;
            MatchedDetection { object, label: best.map(|index| unmatched.remove(index)), is_listed }
        };
        Self { scan, detections: objects.filter(|object| object.score >= MIN_SCORE).map(match_label).collect() }
    }
}

impl SizeKind {
    fn from_box(bounds: &OrientedBox) -> Self {
        if bounds.size.iter().all(|&side| side <= MAX_SMALL_SIDE) {
            Self::Small
        } else if bounds.size.iter().any(|&side| side < MAX_FLAT_SIDE) {
            Self::Flat
        } else {
            Self::Bulky
        }
    }
}

impl DetectionMetrics {
    /// Computes the metrics over the labels and detections for which `is_included(class, box)` is true. A matched
    /// detection uses its label's box.
    fn compute(name: &str, scans: &[ScanDetections], is_included: impl Fn(&str, &OrientedBox) -> bool) -> Self {
        let (mut objects, mut boxed, mut ranked) = (0, 0, Vec::new());
        for ScanDetections { scan, detections } in scans {
            for label in scan.labels.objects.iter().filter(|label| is_included(&label.class, &label.bounds)) {
                objects += 1;
                boxed +=
                    usize::from(detections.iter().any(|detection| label.is_matched_by(&detection.object.bounds())));
            }
            ranked.extend(detections.iter().filter(|MatchedDetection { object, label, .. }| {
                is_included(&object.label, &label.map_or_else(|| object.bounds(), |label| label.bounds))
            }));
        }
        ranked.sort_by(|a, b| b.object.score.total_cmp(&a.object.score));
        let match_ranks = (1_u32..).zip(&ranked).filter(|(_, detection)| detection.label.is_some());
        let precisions = (1_u32..).zip(match_ranks).map(|(count, (rank, _))| f64::from(count) / f64::from(rank));
        let average_precision = precisions.fold(0.0, |sum, precision| sum + precision) / objects.max(1) as f64;
        ranked.retain(|detection| detection.is_listed);
        let listed = ranked.iter().filter(|detection| detection.label.is_some()).count();
        Self { name: name.into(), objects, average_precision, boxed, listed, listed_false: ranked.len() - listed }
    }
}

impl DetectionReport {
    pub fn new(scans: &[ScanDetections], model_classes: &[String]) -> Self {
        let is_core = |class: &str| groundcap_synth::CLASSES[..CORE_CLASS_COUNT].contains(&class);
        let measure_kind = |(name, kind)| {
            DetectionMetrics::compute(name, scans, |class, bounds| is_core(class) && SizeKind::from_box(bounds) == kind)
        };
        let measure_class = |name: &String| DetectionMetrics::compute(name, scans, |class, _| class == name);
        Self {
            pooled: DetectionMetrics::compute("core classes", scans, |class, _| is_core(class)),
            all_classes: DetectionMetrics::compute("all classes", scans, |class, _| {
                model_classes.iter().any(|name| name == class)
            }),
            kinds: [("bulky", SizeKind::Bulky), ("flat", SizeKind::Flat), ("small", SizeKind::Small)]
                .map(measure_kind)
                .into(),
            classes: model_classes.iter().map(measure_class).filter(|row| row.objects + row.listed_false > 0).collect(),
        }
    }
}

impl fmt::Display for DetectionReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:<18} objects     AP  boxed listed  false", "detection")?;
        for row in [&self.pooled, &self.all_classes].into_iter().chain(&self.kinds).chain(&self.classes) {
            let DetectionMetrics { name, objects, boxed, listed, listed_false, .. } = row;
            let percent = 100.0 * row.average_precision;
            write!(out, "\n{name:<18} {objects:>7} {percent:>6.1} {boxed:>6} {listed:>6} {listed_false:>6}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use groundcap_scene::labels::Labels;

    use super::*;

    const CHAIR: [f64; 3] = [0.6, 0.6, 0.9];
    const DOOR: [f64; 3] = [0.9, 0.1, 2.0];

    fn make_scan(objects: &[(&str, f64, [f64; 3])]) -> LabelledScan {
        let make_label = |(&(class, x, size), id): (&(&str, f64, [f64; 3]), u32)| LabelledObject {
            id,
            class: class.into(),
            bounds: OrientedBox::axis_aligned([x, 0.0, 0.5], size),
            ..Default::default()
        };
        let labels = Labels { objects: objects.iter().zip(0..).map(make_label).collect(), ..Default::default() };
        LabelledScan { path: "room.ply".into(), labels, detections: Vec::new() }
    }

    fn match_detections<'a>(scan: &'a LabelledScan, detections: &[(&str, f64, [f64; 3], f32)]) -> ScanDetections<'a> {
        let make_object = |&(label, x, size, score): &(&str, f64, [f64; 3], f32)| Object {
            label: label.into(),
            score,
            center: [x, 0.0, 0.5],
            size,
            ..Default::default()
        };
        ScanDetections::new(scan, detections.iter().map(make_object), 0.3)
    }

    #[test]
    fn rooms_and_core_classes_are_ranked_together_without_interpolation() {
        let first = make_scan(&[("chair", 0.0, CHAIR), ("chair", 2.0, CHAIR), ("kiosk", 8.0, CHAIR)]);
        let second = make_scan(&[("door", 0.0, DOOR), ("chair", 4.0, CHAIR)]);
        let scans = [
            match_detections(
                &first,
                &[
                    ("kiosk", 8.0, CHAIR, 0.95),
                    ("chair", 0.0, CHAIR, 0.9),
                    ("chair", 0.1, CHAIR, 0.8),
                    ("chair", 2.0, CHAIR, 0.2),
                ],
            ),
            match_detections(
                &second,
                &[("sofa", 4.0, CHAIR, 0.7), ("door", 0.0, DOOR, 0.6), ("chair", 4.0, CHAIR, 0.04)],
            ),
        ];
        let report = DetectionReport::new(&scans, &["chair", "door", "sofa", "kiosk", "bed"].map(String::from));
        // The ranks are: match, duplicate, wrong class, match, match.
        let DetectionMetrics { objects, average_precision, boxed, listed, listed_false, .. } = report.pooled;
        assert_eq!([objects, boxed, listed, listed_false], [4, 4, 2, 2]);
        assert!((average_precision - (1.0 + 2.0 / 4.0 + 3.0 / 5.0) / 4.0).abs() < 1e-12, "{average_precision}");
        assert_eq!([report.all_classes.objects, report.all_classes.listed], [5, 3]);
        assert_eq!(report.kinds.iter().map(|kind| kind.objects).collect::<Vec<_>>(), [3, 1, 0]);
        assert_eq!(report.classes.iter().map(|row| &row.name).collect::<Vec<_>>(), ["chair", "door", "sofa", "kiosk"]);
        assert_eq!(report.classes[1].average_precision, 1.0);
    }
}
