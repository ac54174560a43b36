//! The (mention, object) rows of a query, and their input features.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use groundcap_scene::{COLOURS, ListedObject};

use super::CATCH_ALL_LABEL;
use super::geometry::{self, CONTEXT_FEATURE_COUNT, Geometry, MEASURE_COUNT, compute_geometries, softsign};
use super::lexicon::{Label, LabelMatch, Lexicon, MATCH_FEATURE_COUNT};
use super::network::RowOutput;
use super::words::ParsedText;
use crate::Result;
use crate::text::TextEncoder;

/// The minimum label relevance at which a (mention, object) row is created.
const MIN_RELEVANCE: f32 = 0.07;
/// The maximum number of rows per mention for objects with a relevance below `WEAK_RELEVANCE`.
const MAX_WEAK_ROWS: usize = 7;
/// The row count of the head mention if every object's relevance is below `WEAK_RELEVANCE`. These rows ignore
/// `MIN_RELEVANCE`, because the target may be mislabelled.
const FALLBACK_ROW_COUNT: usize = 16;
const WEAK_RELEVANCE: f32 = 0.3;
/// The minimum probability of an anchor candidate, as a fraction of the highest probability for that anchor.
const MIN_ANCHOR_RATIO: f32 = 0.4;
/// Rows with a probability below this are excluded from the features of other rows.
const MIN_PROBABILITY: f32 = 0.02;
/// The number of nearest objects of each anchor that are considered for the relation "between".
const MAX_BETWEEN_ANCHORS: usize = 4;
/// The difference between two measures at which their soft comparison saturates at 1.
const RANK_MARGIN: f32 = 0.2;

const OBJECT_FEATURE_COUNT: usize = COLOURS.len() + CONTEXT_FEATURE_COUNT + 20;
pub(super) const ROW_FEATURE_COUNT: usize = OBJECT_FEATURE_COUNT + MATCH_FEATURE_COUNT + 7;
pub(super) const RANK_FEATURE_COUNT: usize = 2 * (MEASURE_COUNT + 1) + 8;
pub(super) const RELATION_FEATURE_COUNT: usize = geometry::PAIR_FEATURE_COUNT + 14;

/// A list of objects with its text-independent lookup tables.
pub struct ListIndex<'a> {
    objects: &'a [ListedObject],
    lexicon: &'a Lexicon,
    encoder: &'a TextEncoder,
    geometries: Vec<Geometry>,
    /// The distinct labels.
    labels: Vec<Arc<Label>>,
    /// For each object, indices into `labels` with their relative probabilities, starting with its primary label.
    object_labels: Vec<Vec<(usize, f32)>>,
}

/// A text with its mentions, and their rows.
pub struct Query {
    /// Each mention's word index and rows. The head is first.
    pub mentions: Vec<(usize, Range<usize>)>,
    /// The object index of each row.
    pub row_objects: Vec<usize>,
    pub(super) row_features: Vec<[f32; ROW_FEATURE_COUNT]>,
    geometries: Vec<Geometry>,
}

impl<'a> ListIndex<'a> {
    pub fn new(objects: &'a [ListedObject], lexicon: &'a Lexicon, encoder: &'a TextEncoder) -> Result<Self> {
        let (mut names, mut indices) = (Vec::new(), HashMap::new());
        let mut index_labels = |object: &'a ListedObject| {
            let others = object.attributes.other_labels.iter().map(|(label, ratio)| (label, ratio.clamp(0.0, 1.0)));
            let intern = |(label, ratio): (&'a String, f32)| {
                let index = *indices.entry(label).or_insert(names.len());
                names.extend((index == names.len()).then_some(label.as_str()));
                (index, ratio)
            };
            [(&object.label, 1.0)].into_iter().chain(others).map(intern).collect()
        };
        let object_labels = objects.iter().map(&mut index_labels).collect();
        let (labels, geometries) = (lexicon.get_labels(encoder, &names)?, compute_geometries(objects));
        Ok(Self { objects, lexicon, encoder, geometries, labels, object_labels })
    }

    /// Parses `text`. Training randomly sets `uses_thesaurus` to false to simulate names missing from the thesaurus.
    pub fn parse_text(&self, text: &str, uses_thesaurus: bool) -> Result<ParsedText> {
        self.lexicon.parse_text(self.encoder, text, &self.labels, uses_thesaurus)
    }

    /// `mention_words` has the index in `text` of the last word of each mention, the head first.
    pub fn build_query(&self, text: &ParsedText, mention_words: &[usize]) -> Query {
        let mut query =
            Query { mentions: Vec::new(), row_objects: Vec::new(), row_features: Vec::new(), geometries: Vec::new() };
        for (mention, &word) in mention_words.iter().enumerate() {
            let matches = self.match_objects(&self.lexicon.match_labels(text, word, &self.labels), mention == 0);
            let compute_weight = |(object, found): &(usize, LabelMatch)| found.relevance * self.objects[*object].score;
            let max_weight = matches.iter().map(compute_weight).fold(0.0, f32::max);
            query.mentions.push((word, query.row_objects.len()..query.row_objects.len() + matches.len()));
            for entry @ (object, found) in &matches {
                let summary = [
                    found.relevance,
                    compute_weight(entry),
                    max_weight,
                    matches[0].1.relevance - found.relevance,
                    f32::from(mention == 0),
                    f32::from(!text.words[word].entries.is_empty()),
                    f32::from(self.objects[*object].label == CATCH_ALL_LABEL),
                ];
                let match_features = found.features.into_iter().chain(summary).map(|value| 2.0 * value);
                query.row_features.push(collect_features(self.iter_object_features(*object).chain(match_features)));
                query.row_objects.push(*object);
                query.geometries.push(self.geometries[*object]);
            }
        }
        query
    }

    /// Selects the objects for a mention's rows, by descending relevance, each with the best match among its labels.
    fn match_objects(&self, label_matches: &[LabelMatch], is_head: bool) -> Vec<(usize, LabelMatch)> {
        let match_object = |(object, labels): (usize, &Vec<(usize, f32)>)| {
            let mut best = label_matches[labels[0].0];
            for &(label, ratio) in &labels[1..] {
                let (found, weight) = (label_matches[label], ratio.sqrt());
                if weight * found.relevance > best.relevance {
                    let features = found.features.map(|value| weight * value);
                    best = LabelMatch { features, relevance: weight * found.relevance };
                }
            }
            (object, best)
        };
        let mut matches: Vec<_> = self.object_labels.iter().enumerate().map(match_object).collect();
        let is_fallback = is_head && matches.iter().all(|(_, found)| found.relevance < WEAK_RELEVANCE);
        matches.retain(|(object, found)| {
            is_fallback || found.relevance >= MIN_RELEVANCE || self.objects[*object].label == CATCH_ALL_LABEL
        });
        matches.sort_by(|a, b| b.1.relevance.total_cmp(&a.1.relevance));
        let strong_count = matches.partition_point(|(_, found)| found.relevance >= WEAK_RELEVANCE);
        // Weak matches are prioritised for objects with a high score and an uncertain label.
        let get_priority = |(object, found): &(usize, LabelMatch)| {
            let ListedObject { score, attributes, .. } = &self.objects[*object];
            let other_mass: f32 = attributes.other_labels.iter().map(|(_, ratio)| ratio).sum();
            score * (found.relevance + 0.02 + 0.1 * other_mass.min(1.0))
        };
        matches[strong_count..].sort_by(|a, b| get_priority(b).total_cmp(&get_priority(a)));
        matches.truncate(strong_count + if is_fallback { FALLBACK_ROW_COUNT } else { MAX_WEAK_ROWS });
        matches
    }

    fn iter_object_features(&self, index: usize) -> impl Iterator<Item = f32> {
        let (ListedObject { attributes, score, .. }, geometry) = (&self.objects[index], &self.geometries[index]);
        let [short_side, long_side, height] = geometry.sides;
        let [a, b, c, d] = attributes.wall_distances.unwrap_or_default();
        let (x_distance, y_distance) = (a.min(c), b.min(d));
        let [x_size, y_size, _] = geometry.hull.size();
        let centre_offset = f32::max((a - c).abs() / (a + c + x_size), (b - d).abs() / (b + d + y_size));
        let encode_flag = |value: Option<f32>| value.map_or(0.0, |value| 3.0 * (value - 0.4));
        let scalars = [
            2.0 * score,
            (score + 0.02).ln(),
            attributes.other_labels.iter().map(|(_, ratio)| ratio).sum::<f32>().min(2.0),
            f32::from(attributes.other_labels.is_empty()),
            (short_side + 0.1).ln(),
            (long_side + 0.1).ln(),
            (height + 0.1).ln(),
            3.0 * softsign((long_side / short_side).ln()),
            geometry.hull.low[2].clamp(-0.3, 3.0),
            2.0 * softsign(geometry.hull.low[2]),
            geometry.hull.high[2].clamp(0.0, 3.0),
            encode_flag(attributes.roundness),
            encode_flag(attributes.concavity),
            f32::from(attributes.colours.is_none()),
            f32::from(attributes.wall_distances.is_none()),
            2.0 * softsign(x_distance.min(y_distance)),
            x_distance.min(y_distance).min(2.0),
            x_distance.max(y_distance).min(2.5),
            3.0 * centre_offset,
            f32::from(geometry.has_front),
        ];
        let colours = attributes.colours.unwrap_or_default().map(|probability| 3.0 * probability.sqrt());
        colours.into_iter().chain(Geometry::compute_context_features(&self.geometries, index)).chain(scalars)
    }
}

/// Collects `values` into an array. Non-finite values, which result from invalid boxes, are replaced with 0.
fn collect_features<const N: usize>(values: impl IntoIterator<Item = f32>) -> [f32; N] {
    let mut values = values.into_iter().map(|value| if value.is_finite() { value } else { 0.0 });
    let features = std::array::from_fn(|_| values.next().expect("the feature count is a constant"));
    debug_assert!(values.next().is_none());
    features
}

/// Returns soft flags for whether `values[index]` is the minimum, and the maximum, among the weighted `rivals`.
fn compute_rank_flags(values: &[f32], index: usize, rivals: &[(usize, f32)]) -> [f32; 2] {
    let (mut lower_count, mut higher_count) = (0.0, 0.0);
    for &(rival, weight) in rivals.iter().filter(|(rival, _)| *rival != index) {
        let is_lower = (0.5 + (values[index] - values[rival]) * (0.5 / RANK_MARGIN)).clamp(0.0, 1.0);
        lower_count += weight * is_lower;
        higher_count += weight * (1.0 - is_lower);
    }
    [lower_count, higher_count].map(|count: f32| 3.0 * (-2.0 * count).exp() - 1.0)
}

/// `(cost, row, probability)` for each of a mention's likely rows, by ascending cost.
type NearestAnchors = Vec<(f32, usize, f32)>;

/// A layer's probabilities for the rows of one query.
type Probabilities = [[f32; RowOutput::COUNT]];

impl Query {
    /// Returns the rows of `mention` with at least `MIN_PROBABILITY` of `output`, as offsets into the mention's rows.
    fn list_likely_rows(&self, mention: usize, probabilities: &Probabilities, output: RowOutput) -> Vec<(usize, f32)> {
        let column = probabilities[self.mentions[mention].1.clone()].iter().map(|row| row[output as usize]);
        column.enumerate().filter(|&(_, probability)| probability >= MIN_PROBABILITY).collect()
    }

    /// Yields every ordered pair of distinct indices into `mentions`.
    pub(super) fn iter_mention_pairs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let count = self.mentions.len();
        (0..count).flat_map(move |mention| (0..count).map(move |other| (mention, other))).filter(|(a, b)| a != b)
    }

    /// Compares each row with the other rows of its mention.
    pub(super) fn compute_rank_features(&self, probabilities: &Probabilities) -> Vec<[f32; RANK_FEATURE_COUNT]> {
        let mut features = Vec::with_capacity(self.row_objects.len());
        for (mention, (_, rows)) in self.mentions.iter().enumerate() {
            let geometries = &self.geometries[rows.clone()];
            let [referents, candidates] = [RowOutput::Referent, RowOutput::Candidate]
                .map(|output| self.list_likely_rows(mention, probabilities, output));
            let measures: Vec<_> = geometries.iter().map(Geometry::compute_size_features).collect();
            let mut columns: Vec<Vec<f32>> =
                (0..MEASURE_COUNT).map(|column| measures.iter().map(|row| row[column]).collect()).collect();
            let total_weight = candidates.iter().map(|(_, weight)| weight).sum::<f32>() + 1e-3;
            let centroid = [0, 1].map(|axis| {
                candidates.iter().map(|&(row, weight)| weight * geometries[row].hull.centre()[axis]).sum::<f32>()
                    / total_weight
            });
            let get_eccentricity = |geometry: &Geometry| {
                let [x, y, _] = geometry.hull.centre();
                0.5 * (x - centroid[0]).hypot(y - centroid[1])
            };
            columns.push(geometries.iter().map(get_eccentricity).collect());
            for (row, own) in probabilities[rows.clone()].iter().enumerate() {
                let summarise_others = |(likely, own): (&Vec<(usize, f32)>, f32)| {
                    let others = || likely.iter().filter(|(other, _)| *other != row).map(|&(_, weight)| weight);
                    let max = others().fold(0.0, f32::max);
                    [
                        2.0 * own,
                        2.0 * max,
                        others().sum::<f32>().min(6.0).ln_1p(),
                        ((own + 0.02) / (max + 0.02)).ln() / 2.0,
                    ]
                };
                let flags = columns.iter().flat_map(|values| compute_rank_flags(values, row, &candidates));
                let summaries = [&referents, &candidates].into_iter().zip(*own).flat_map(summarise_others);
                features.push(collect_features(flags.chain(summaries)));
            }
        }
        features
    }

    /// For each of [`Query::iter_mention_pairs`] and each row of the first mention, relates the row to the nearest likely
    /// object of the second.
    pub(super) fn compute_relation_features(
        &self,
        probabilities: &Probabilities,
    ) -> Vec<[f32; RELATION_FEATURE_COUNT]> {
        let list_anchors = |mention: usize| {
            let likely = self.list_likely_rows(mention, probabilities, RowOutput::Referent).into_iter();
            likely.map(|(row, probability)| (self.mentions[mention].1.start + row, probability)).collect::<Vec<_>>()
        };
        let anchors: Vec<_> = (0..self.mentions.len()).map(list_anchors).collect();
        // `[row][mention]`: the mention's likely rows by ascending cost, which increases with distance and decreases
        // with probability.
        let find_nearest = |row: usize, anchors: &Vec<(usize, f32)>| {
            let others = || anchors.iter().filter(|(other, _)| self.row_objects[*other] != self.row_objects[row]);
            let min_probability = MIN_ANCHOR_RATIO * others().map(|&(_, probability)| probability).fold(0.0, f32::max);
            let add_cost = |&(other, probability): &(usize, f32)| {
                (
                    self.geometries[row].compute_distance(&self.geometries[other]) - 0.5 * probability.ln(),
                    other,
                    probability,
                )
            };
            let mut nearest: Vec<_> =
                others().filter(|(_, probability)| *probability >= min_probability).map(add_cost).collect();
            if nearest.len() > MAX_BETWEEN_ANCHORS {
                nearest.select_nth_unstable_by(MAX_BETWEEN_ANCHORS, |a, b| a.0.total_cmp(&b.0));
                nearest.truncate(MAX_BETWEEN_ANCHORS);
            }
            nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
            nearest
        };
        let mut features = Vec::new();
        for (mention, (_, rows)) in self.mentions.iter().enumerate().filter(|_| self.mentions.len() > 1) {
            let other_mentions = || (0..anchors.len()).filter(|&other| other != mention);
            let nearest: Vec<Vec<_>> = rows
                .clone()
                .map(|row| other_mentions().map(|other| find_nearest(row, &anchors[other])).collect())
                .collect();
            let candidates = self.list_likely_rows(mention, probabilities, RowOutput::Candidate);
            for (slot, other_mention) in other_mentions().enumerate() {
                let get_distance = |(row, nearest): (usize, &Vec<NearestAnchors>)| {
                    let anchor = nearest[slot].first().map(|&(_, other, _)| &self.geometries[other]);
                    anchor.map_or(f32::NAN, |anchor| self.geometries[row].compute_distance(anchor))
                };
                let distances: Vec<f32> = rows.clone().zip(&nearest).map(get_distance).collect();
                let rivals: Vec<_> =
                    candidates.iter().copied().filter(|&(rival, _)| !distances[rival].is_nan()).collect();
                for (offset, row) in rows.clone().enumerate() {
                    let Some(&(_, anchor, probability)) = nearest[offset][slot].first() else {
                        features.push(collect_features([2.0].into_iter().chain([0.0; RELATION_FEATURE_COUNT - 1])));
                        continue;
                    };
                    let geometry = &self.geometries[row];
                    let mut betweenness = 0f32;
                    for &(_, first, first_probability) in &nearest[offset][slot] {
                        for &(_, second, probability) in nearest[offset].iter().flatten() {
                            let value = geometry.compute_betweenness(&self.geometries[first], &self.geometries[second]);
                            betweenness = betweenness.max(value * first_probability.min(probability).sqrt());
                        }
                    }
                    let summary = [0.0, 2.0 * probability, probability.ln() / 2.0, 3.0 * betweenness];
                    let values = (summary.into_iter().chain(compute_rank_flags(&distances, offset, &rivals)))
                        .chain(compute_distance_margins(&distances, offset, &rivals))
                        .chain(self.summarise_anchors(row, &anchors[other_mention]))
                        .chain(geometry.compute_pair_features(&self.geometries[anchor]));
                    features.push(collect_features(values));
                }
            }
        }
        features
    }

    /// Aggregates all `anchors` relative to `row`, because the nearest candidate may not be the anchor that the text
    /// names.
    fn summarise_anchors(&self, row: usize, anchors: &[(usize, f32)]) -> [f32; 6] {
        let (geometry, mut maxima, mut near_count, mut count) = (&self.geometries[row], [0f32; 4], 0f32, 0f32);
        for &(other, probability) in
            anchors.iter().filter(|(other, _)| self.row_objects[*other] != self.row_objects[row])
        {
            let (anchor, gap) = (&self.geometries[other], geometry.compute_gap(&self.geometries[other]));
            count += probability;
            if gap < 2.0 {
                let [is_on, is_under] = [geometry.is_on(anchor), anchor.is_on(geometry)].map(f32::from);
                let values = [1.0 - gap / 2.0, geometry.compute_covered_fraction(anchor), is_on, is_under];
                maxima = std::array::from_fn(|column| maxima[column].max(2.0 * probability.sqrt() * values[column]));
                near_count += probability * (1.0 - gap).max(0.0);
            }
        }
        let [proximity, covered_fraction, is_on, is_under] = maxima;
        [proximity, covered_fraction, is_on, is_under, near_count.ln_1p(), count.min(6.0).ln_1p()]
    }
}

/// Returns the margins by which `distances[index]` is below, and above, the distances of all likely `rivals`.
fn compute_distance_margins(distances: &[f32], index: usize, rivals: &[(usize, f32)]) -> [f32; 2] {
    let likely = rivals.iter().filter(|&&(rival, weight)| rival != index && weight > 0.3);
    let (min, max) = likely
        .fold((1e3f32, -1e3f32), |(min, max), &(rival, _)| (min.min(distances[rival]), max.max(distances[rival])));
    [min - distances[index], distances[index] - max].map(|lead| 2.0 * softsign(lead / 2.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rank_flags_do_not_depend_on_scale_or_on_low_probability_candidates() {
        for scale in [1.0, 40.0] {
            let (values, rivals) =
                ([2.0, 1.0, 4.0, 0.5].map(|value| value * scale), [(0, 1.0), (1, 1.0), (2, 1.0), (3, 0.03)]);
            let flags = [0, 1, 2].map(|index| compute_rank_flags(&values, index, &rivals).map(|flag| flag > 1.5));
            assert_eq!(flags, [[false, false], [true, false], [false, true]]);
        }
    }
}
