//! Generates descriptions from the geometry of an object list, for any label.

use std::collections::HashMap;

use groundcap_scene::{COLOURS, ListedObject};

use super::CATCH_ALL_LABEL;
use super::geometry::{Geometry, compute_geometries};

/// The minimum detection scores of an anchor and of a distractor.
const MIN_ANCHOR_SCORE: f32 = 0.6;
const MIN_DISTRACTOR_SCORE: f32 = 0.2;
/// Boxes with an IoU above this are duplicates of one object.
const DUPLICATE_IOU: f32 = 0.4;
/// A colour attribute excludes each distractor whose probability of that colour is below this threshold.
const MAX_OTHER_COLOUR_PROBABILITY: f32 = 0.15;
/// The minimum margins of a superlative: in metres for a distance, and in scaled log-volume for a size.
const MIN_DISTANCE_MARGIN: f32 = 0.35;
const MIN_BULK_MARGIN: f32 = 0.3;
/// The maximum number of nearest anchors and distractors to evaluate, which keeps the time linear in the list length.
const MAX_NEIGHBOURS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    On,
    Bearing,
    Above,
    Under,
    NextTo,
    Near,
}

impl Relation {
    /// Returns the most specific relation of `object` to `anchor`.
    fn find(object: &Geometry, anchor: &Geometry) -> Option<Self> {
        let is_above = |upper: &Geometry, lower: &Geometry| {
            let [x, y, _] = upper.hull.compute_overlap(&lower.hull);
            let bottom = upper.hull.low[2];
            bottom > lower.hull.high[2].max(0.6)
                && x.min(y) > -0.1
                && x.max(y) > 0.5 * upper.sides[1].min(lower.sides[1])
        };
        let (gap, is_level) = (object.compute_gap(anchor), object.hull.compute_overlap(&anchor.hull)[2] > -0.3);
        let is_nested = object.compute_covered_fraction(anchor).max(anchor.compute_covered_fraction(object)) > 0.8;
        let relations = [
            (object.is_on(anchor), Self::On),
            (anchor.is_on(object), Self::Bearing),
            (is_above(object, anchor), Self::Above),
            (is_above(anchor, object), Self::Under),
            (gap < 0.6 && is_level && !is_nested, Self::NextTo),
            (gap < 1.2, Self::Near),
        ];
        relations.into_iter().find_map(|(holds, relation)| holds.then_some(relation))
    }

    /// Returns the clause and its cost. The lowest-cost clause that excludes every distractor is used.
    fn format_clause(self, anchor: &str) -> (String, f32) {
        match self {
            Self::On => (format!("on the {anchor}"), -0.6),
            Self::Bearing => (format!("with the {anchor} on it"), 0.0),
            Self::Above => (format!("above the {anchor}"), -0.2),
            Self::Under => (format!("under the {anchor}"), 0.1),
            Self::NextTo => (format!("next to the {anchor}"), 0.1),
            Self::Near => (format!("near the {anchor}"), 0.5),
        }
    }
}

struct Candidate {
    text: String,
    /// The number of distractors that this description may also match.
    distractor_count: usize,
    cost: f32,
}

struct Describer<'a> {
    objects: &'a [ListedObject],
    geometries: Vec<Geometry>,
    /// Indices of the objects with a score of at least `MIN_DISTRACTOR_SCORE`.
    by_label: HashMap<&'a str, Vec<usize>>,
}

/// For each index in `subjects`, returns a description that matches as few of the other `objects` as possible.
pub fn describe_objects(objects: &[ListedObject], subjects: &[usize]) -> Vec<String> {
    let mut by_label: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, object) in objects.iter().enumerate().filter(|(_, object)| object.score >= MIN_DISTRACTOR_SCORE) {
        by_label.entry(&object.label).or_default().push(index);
    }
    let describer = Describer { objects, geometries: compute_geometries(objects), by_label };
    subjects.iter().map(|&subject| describer.describe_object(subject)).collect()
}

fn prepend_article(name: &str) -> String {
    match name {
        _ if name.ends_with('s') && !name.ends_with("ss") => format!("some {name}"),
        _ if name.starts_with(['a', 'e', 'i', 'o', 'u']) => format!("an {name}"),
        _ => format!("a {name}"),
    }
}

impl Describer<'_> {
    /// Yields the objects with the same label as object `index`, excluding that object and its duplicates.
    fn iter_distractors(&self, index: usize) -> impl Iterator<Item = usize> {
        let namesakes = self.by_label.get(self.objects[index].label.as_str()).into_iter().flatten().copied();
        namesakes.filter(move |&other| !self.is_duplicate(index, other))
    }

    fn is_duplicate(&self, a: usize, b: usize) -> bool {
        a == b || self.geometries[a].hull.compute_padded_iou(&self.geometries[b].hull) > DUPLICATE_IOU
    }

    fn find_nearest(&self, subject: usize, others: impl Iterator<Item = usize>) -> Vec<usize> {
        let add_gap = |other: usize| (self.geometries[subject].compute_gap(&self.geometries[other]), other);
        let mut others: Vec<_> = others.map(add_gap).collect();
        if others.len() > MAX_NEIGHBOURS {
            others.select_nth_unstable_by(MAX_NEIGHBOURS, |a, b| a.0.total_cmp(&b.0));
        }
        others.into_iter().take(MAX_NEIGHBOURS).map(|(_, other)| other).collect()
    }

    fn describe_object(&self, subject: usize) -> String {
        let object = &self.objects[subject];
        let colour = object.attributes.find_majority_colour().filter(|_| object.label != "person");
        let colour = colour.filter(|_| !object.label.split(' ').any(|word| COLOURS.contains(&word)));
        let name = colour.map_or_else(|| object.label.clone(), |colour| format!("{colour} {}", object.label));
        let colour_index = COLOURS.iter().position(|&known| Some(known) == colour);
        let may_have_colour = |&other: &usize| {
            let probability = self.objects[other].attributes.colours.zip(colour_index).map(|(all, index)| all[index]);
            probability.is_none_or(|probability| probability >= MAX_OTHER_COLOUR_PROBABILITY)
        };
        let distractors: Vec<usize> = self.iter_distractors(subject).filter(may_have_colour).collect();
        let nearest_distractors = self.find_nearest(subject, distractors.iter().copied());
        let is_anchor = |&other: &usize| {
            let ListedObject { label, score, .. } = &self.objects[other];
            *score >= MIN_ANCHOR_SCORE
                && *label != object.label
                && label != CATCH_ALL_LABEL
                && !self.is_duplicate(subject, other)
        };
        let anchors = self.find_nearest(subject, (0..self.objects.len()).filter(is_anchor));

        let indefinite = prepend_article(&name);
        let clauses =
            anchors.iter().filter_map(|&anchor| self.describe_relation(subject, anchor, &nearest_distractors));
        let clauses = clauses.chain(self.describe_location(subject, &nearest_distractors));
        let candidates = clauses
            .map(|clause| Candidate { text: format!("{indefinite} {}", clause.text), ..clause })
            .chain(self.list_comparisons(subject, &name, &anchors, &distractors));
        let best =
            candidates.min_by(|a, b| a.distractor_count.cmp(&b.distractor_count).then(a.cost.total_cmp(&b.cost)));
        best.map_or(indefinite.clone(), |candidate| candidate.text)
    }

    fn describe_relation(&self, subject: usize, anchor: usize, distractors: &[usize]) -> Option<Candidate> {
        let (geometry, ListedObject { label, score, .. }) = (&self.geometries[subject], &self.objects[anchor]);
        let relation = Relation::find(geometry, &self.geometries[anchor])?;
        let (text, cost) = relation.format_clause(label);
        let get_distance = |a: usize, b: usize| self.geometries[a].compute_distance(&self.geometries[b]);
        let may_fit = |&&distractor: &&usize| {
            self.by_label[label.as_str()].iter().any(|&other| match relation {
                Relation::NextTo | Relation::Near => {
                    get_distance(distractor, other) < get_distance(subject, anchor) + MIN_DISTANCE_MARGIN
                }
                _ => self.geometries[distractor].hull.compute_overlap(&self.geometries[other].hull)[..2]
                    .iter()
                    .all(|&length| length > -0.2),
            })
        };
        let smallness = (1.1 - self.geometries[anchor].sides.into_iter().fold(0.0, f32::max)).max(0.0);
        let cost = cost + 0.6 * geometry.compute_gap(&self.geometries[anchor]) + smallness + 2.0 * (1.0 - score);
        Some(Candidate { text, distractor_count: distractors.iter().filter(may_fit).count(), cost })
    }

    fn describe_location(&self, subject: usize, distractors: &[usize]) -> Option<Candidate> {
        // The distance to the nearest wall along each axis, in ascending order.
        let get_wall_distances = |index: usize| {
            let [a, b, c, d] = self.objects[index].attributes.wall_distances?;
            Some([a.min(c).min(b.min(d)), a.min(c).max(b.min(d))])
        };
        let (geometry, distances) = (&self.geometries[subject], get_wall_distances(subject)?);
        let (text, axis, limit, cost) = match distances {
            [..0.15, _] if geometry.hull.low[2] > 0.5 && geometry.sides[0] < 0.2 => ("on the wall", 0, 0.6, 1.6),
            [_, ..0.4] => ("in the corner", 1, 1.05, 1.5),
            [..0.15, _] => ("against the wall", 0, 0.6, 2.2),
            _ => return None,
        };
        let may_fit = |&&other: &&usize| get_wall_distances(other).is_none_or(|distances| distances[axis] < limit);
        Some(Candidate { text: text.into(), distractor_count: distractors.iter().filter(may_fit).count(), cost })
    }

    /// Returns the superlatives that hold for `subject` against all `distractors`, with the minimum margin.
    fn list_comparisons(&self, subject: usize, name: &str, anchors: &[usize], distractors: &[usize]) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        let mut add_if_lowest = |measure: &dyn Fn(&Geometry) -> f32, min_margin: f32, text: String, cost: f32| {
            let others = distractors.iter().map(|&other| measure(&self.geometries[other]));
            let margin = others.reduce(f32::min).map_or(0.0, |lowest| lowest - measure(&self.geometries[subject]));
            if margin >= min_margin {
                candidates.push(Candidate { text, distractor_count: 0, cost: cost + min_margin / margin });
            }
        };
        for (sign, word) in [(-1.0, "largest"), (1.0, "smallest")] {
            let measure = |geometry: &Geometry| sign * geometry.compute_size_features()[0];
            add_if_lowest(&measure, MIN_BULK_MARGIN, format!("the {word} {name}"), 2.6);
        }
        for &anchor in anchors.iter().filter(|&&anchor| self.iter_distractors(anchor).next().is_none()) {
            let ListedObject { label, score, .. } = &self.objects[anchor];
            for (sign, words, cost) in [(1.0, "closest to", 1.5), (-1.0, "farthest from", 2.8)] {
                let measure = |geometry: &Geometry| sign * geometry.compute_distance(&self.geometries[anchor]);
                let text = format!("the {name} {words} the {label}");
                add_if_lowest(&measure, MIN_DISTANCE_MARGIN, text, cost + 2.0 * (1.0 - score));
            }
        }
        candidates
    }
}

#[cfg(test)]
mod tests {
    use groundcap_scene::OrientedBox;

    use super::*;

    /// Returns an object with `label` and a 0.5 m cubic box, centred at (`x`, 0) with its base at z = `bottom`.
    fn build_object(label: &str, x: f64, bottom: f64) -> ListedObject {
        let bounds = OrientedBox::axis_aligned([x, 0.0, bottom + 0.25], [0.5; 3]);
        ListedObject { bounds, label: label.into(), score: 0.9, ..ListedObject::default() }
    }

    #[test]
    fn descriptions_support_any_label_and_exclude_distractors() {
        let objects = [
            build_object("pallet", 0.0, 0.0),
            build_object("pallet", 5.0, 0.0),
            build_object("pallet", 30.0, 0.0),
            build_object("oil drum", 0.0, 0.5),
            build_object("forklift", 5.8, 0.0),
        ];
        let expected = [
            "a pallet with the oil drum on it",
            "a pallet next to the forklift",
            "the pallet farthest from the oil drum",
            "an oil drum on the pallet",
        ];
        assert_eq!(describe_objects(&objects, &[0, 1, 2, 3]), expected);
    }

    #[test]
    fn low_score_anchors_and_minority_colours_are_omitted() {
        let mut objects =
            [build_object("chair", 0.0, 0.0), ListedObject { score: 0.3, ..build_object("desk", 0.6, 0.0) }];
        for (probability, expected) in [(0.8, "an orange chair"), (0.4, "a chair")] {
            objects[0].attributes.colours = Some(COLOURS.map(|name| if name == "orange" { probability } else { 0.02 }));
            assert_eq!(describe_objects(&objects, &[0]), [expected]);
        }
    }
}
