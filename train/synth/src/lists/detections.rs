//! Simulates detector errors: missing, displaced, mislabelled, duplicate and false-positive boxes.

use groundcap_scene::{Attributes, ListedObject, OrientedBox};
use rustc_hash::FxHashMap;

use super::appearance::measure_colours;
use super::layouts::{LayoutPool, Placement};
use crate::kinds::Kind;
use crate::language::sample_label;
use crate::objects::Object;
use crate::rng::SharedRng;

/// Detections below this score are not listed.
const MIN_SCORE: f32 = 0.05;
/// Other labels below this relative probability are not listed.
const MIN_LABEL_RATIO: f32 = 0.008;
/// The minimum longest side, in metres, of a detected object without a named class.
const MIN_UNNAMED_SIZE: f32 = 0.3;

/// The detectors of one scene: the built-in one, with class distributions, and an external one, with free-text labels.
pub(super) struct DetectorSimulator<'a> {
    rng: &'a SharedRng,
    /// The items whose classes an object can be mistaken for, if their boxes are similar.
    confusable: Vec<&'a Placement>,
    /// The fraction of the objects that the external detector reports.
    external_fraction: f32,
    has_built_in_detector: bool,
    /// The noise level of each detector, in [0, 1].
    built_in_error_level: f32,
    external_error_level: f32,
    has_colour: bool,
    has_measurements: bool,
    has_external_yaw: bool,
    has_own_yaw: bool,
}

impl<'a> DetectorSimulator<'a> {
    pub fn new(rng: &'a SharedRng, pool: &'a LayoutPool, is_built_in_detector: bool) -> Self {
        let has_built_in_detector = is_built_in_detector || rng.bernoulli(0.5);
        let placements = (0..3).flat_map(|_| pool.sample_room(rng));
        Self {
            rng,
            confusable: placements.filter(|placement| placement.kind != Kind::Clutter).collect(),
            external_fraction: match (is_built_in_detector, has_built_in_detector) {
                (true, _) => 0.0,
                (_, true) => rng.uniform(0.3, 1.5),
                _ => 1.0,
            },
            has_built_in_detector,
            built_in_error_level: rng.uniform(0.1, 1.0),
            external_error_level: rng.uniform(-1.0, 1.0).max(0.0),
            has_colour: rng.bernoulli(0.9),
            has_measurements: is_built_in_detector || rng.bernoulli(0.92),
            has_external_yaw: rng.bernoulli(0.4),
            has_own_yaw: rng.bernoulli(0.75),
        }
    }

    /// Returns each detection with the index of its object, which is `None` for a duplicate or a false positive.
    pub fn detect(&self, objects: &[Object], wall_distances: &[[f32; 4]]) -> Vec<(ListedObject, Option<usize>)> {
        let (rng, mut detections) = (self.rng, Vec::new());
        let (mut labels, uses_synonyms) = (FxHashMap::default(), rng.bernoulli(0.5));
        for (index, (object, &wall_distances)) in objects.iter().zip(wall_distances).enumerate() {
            let is_unnamed = object.kind == Kind::Unknown;
            let is_external = !is_unnamed
                && rng.bernoulli(if object.kind == Kind::Clutter { 1.0 } else { self.external_fraction })
                && self.external_fraction > 0.0
                && !rng.bernoulli(0.1 * self.external_error_level);
            let is_visible =
                self.has_built_in_detector && !(object.kind.is_unnamed() && object.size.max() < MIN_UNNAMED_SIZE);
            let detect_built_in = |is_true| self.detect_with_built_in_model(object, wall_distances, is_true);
            let mut max_score = 1.0;
            if is_external {
                let sample_label = || if uses_synonyms { sample_label(rng, object) } else { object.class };
                let label = *labels.entry((object.kind, object.class)).or_insert_with(sample_label);
                let is_misnamed = rng.bernoulli(0.08 * self.external_error_level);
                let label = if is_misnamed { self.sample_confusable_class(&object.oriented_box) } else { label };
                detections.push((self.simulate_external_detection(object, wall_distances, label), Some(index)));
            } else if is_visible && !rng.bernoulli(0.18 * self.built_in_error_level) {
                let detection = detect_built_in(true);
                max_score = detection.score;
                detections.push((detection, Some(index)));
            }
            // Parts of an object and adjacent items produce additional boxes.
            while is_visible && rng.bernoulli(0.15 + 0.5 * self.built_in_error_level) {
                let detection = detect_built_in(false);
                let is_duplicate = detection.bounds.compute_hull_iou(&object.oriented_box) > 0.25;
                let score = if is_duplicate { detection.score.min(0.9 * max_score) } else { detection.score };
                detections.push((ListedObject { score, ..detection }, None));
            }
        }
        detections.retain(|(detection, _)| detection.score >= MIN_SCORE);
        detections
    }

    fn simulate_external_detection(&self, object: &Object, wall_distances: [f32; 4], label: &str) -> ListedObject {
        let (rng, error_level) = (self.rng, self.external_error_level);
        let shift = rng.choose_between(0.1 * error_level, 0.4, 0.02 + 0.06 * error_level);
        let bounds = self.perturb_box(object.oriented_box, shift, 0.06 + 0.12 * error_level, self.has_external_yaw);
        let has_front = self.has_external_yaw && object.kind.has_front() && rng.bernoulli(0.3);
        let attributes = Attributes { has_front, ..self.measure_attributes(object, wall_distances) };
        ListedObject { bounds, label: label.into(), score: 1.0 - error_level * rng.uniform(0.0, 0.6), attributes }
    }

    /// Simulates a detection of `object`. If `is_true` is false, the box is displaced and has a low score.
    fn detect_with_built_in_model(&self, object: &Object, wall_distances: [f32; 4], is_true: bool) -> ListedObject {
        let (rng, error_level) = (self.rng, self.built_in_error_level);
        let (shift, scale) = if is_true { (0.1 * error_level, 0.05 + 0.17 * error_level) } else { (0.45, 0.45) };
        let mut bounds = self.perturb_box(object.oriented_box, shift, scale, self.has_own_yaw);
        if !is_true && rng.bernoulli(0.4) {
            bounds.center[..2].iter_mut().for_each(|value| *value += f64::from(rng.normal(1.2)));
        }
        let class_logit = rng.normal(2.5)
            + match object.kind.is_unnamed() {
                true => -0.5,
                false if is_true => 4.5 - 3.0 * error_level,
                false => 0.0,
            };
        let mut classes = vec![(object.kind.class().unwrap_or("object"), class_logit.exp())];
        for _ in 0..6 {
            let class = self.sample_confusable_class(&bounds);
            if classes.iter().all(|(other, _)| *other != class) {
                classes.push((class, (rng.normal(1.6) - 1.6).exp()));
            }
        }
        classes.sort_by(|a, b| b.1.total_cmp(&a.1));
        let ((label, weight), total) = (classes[0], classes.iter().map(|(_, weight)| weight).sum::<f32>());
        // An out-of-distribution object has a high-entropy class distribution and a low score.
        let mean_logit = if is_true { 1.2 - error_level + 0.3 * class_logit.clamp(-2.0, 4.0) } else { -1.1 };
        let objectness_logit = mean_logit + rng.normal(1.1);
        let other_labels = classes[1..].iter().map(|(class, other)| (class.to_string(), other / weight));
        let has_front = self.has_own_yaw && object.kind.has_front() && rng.bernoulli(0.85);
        if has_front && rng.bernoulli(0.12 * error_level) {
            bounds.yaw += std::f64::consts::PI;
        }
        let attributes = Attributes {
            other_labels: other_labels.filter(|(_, ratio)| *ratio >= MIN_LABEL_RATIO).collect(),
            has_front,
            ..self.measure_attributes(object, wall_distances)
        };
        let score = weight / total / (1.0 + (-objectness_logit).exp());
        ListedObject { bounds, label: label.into(), score, attributes }
    }

    /// `shift` and `scale` are standard deviations, relative to the box's sides.
    fn perturb_box(&self, bounds: OrientedBox, shift: f32, scale: f32, has_yaw: bool) -> OrientedBox {
        let sample_normal = |deviation: f32| f64::from(self.rng.normal(deviation));
        let mut bounds =
            if has_yaw { OrientedBox { yaw: bounds.yaw + sample_normal(shift), ..bounds } } else { bounds.hull() };
        let (extent, bottom) = (bounds.hull().size, bounds.center[2] - bounds.size[2] / 2.0);
        bounds.size = bounds.size.map(|side| (side * sample_normal(scale).exp() + sample_normal(0.02)).max(0.03));
        // Simulates a scan that truncates the top of a tall object.
        if bottom < 1.0 && self.rng.bernoulli(0.06) {
            bounds.size[2] = bounds.size[2].min(1.25 - bottom);
        }
        bounds.center[2] = bottom + bounds.size[2] / 2.0 + sample_normal(0.03 + 0.3 * shift * bottom.min(1.0) as f32);
        (0..2).for_each(|axis| bounds.center[axis] += sample_normal(shift) * (extent[axis].min(1.5) + 0.1));
        bounds
    }

    fn sample_confusable_class(&self, bounds: &OrientedBox) -> &'static str {
        let ([depth, width, height], bottom) = (bounds.size, bounds.center[2] - bounds.size[2] / 2.0);
        let sides = [depth.min(width), depth.max(width), height].map(|side| side as f32 + 0.15);
        let measure_difference = |placement: &Placement| {
            let size = placement.local_bounds.size().add_scalar(0.15);
            let others = [size.xy().min(), size.xy().max(), size.z];
            let rise = placement.pose.position.z + placement.local_bounds.low.z - bottom as f32;
            let ratios = sides.iter().zip(others).map(|(side, other)| (side - other).abs() / (side + other));
            ratios.sum::<f32>() + 0.5 * rise.abs()
        };
        let samples = (0..8).filter_map(|_| self.rng.choose_optional(&self.confusable));
        let best =
            samples.map(|placement| (measure_difference(placement), placement)).min_by(|a, b| a.0.total_cmp(&b.0));
        best.and_then(|(_, placement)| placement.kind.class()).unwrap_or("object")
    }

    fn measure_attributes(&self, object: &Object, wall_distances: [f32; 4]) -> Attributes {
        let rng = self.rng;
        let measure_flag = |is_set: bool| {
            let is_measurable = object.size.xy().min() > 0.3 && rng.bernoulli(0.9);
            is_measurable.then(|| (if is_set { 0.8 } else { 0.1 } + rng.normal(0.27)).clamp(0.0, 1.0))
        };
        // A wall can be missing from the scan, and furniture can be mistaken for a wall.
        let measure_distance = |distance: f32| match rng.uniform(0.0, 1.0) {
            ..0.05 => distance + rng.uniform(0.0, 1.5),
            ..0.13 => distance * rng.uniform(0.2, 1.0),
            _ => (distance + rng.normal(0.08)).max(0.0),
        };
        let attributes = Attributes {
            colours: self.has_colour.then(|| measure_colours(rng, &object.appearance)),
            roundness: measure_flag(object.round),
            concavity: measure_flag(object.kind == Kind::CornerSofa),
            wall_distances: Some(wall_distances.map(measure_distance)),
            ..Attributes::default()
        };
        if self.has_measurements { attributes } else { Attributes::default() }
    }
}
