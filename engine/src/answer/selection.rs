//! Selects the objects that match a query from a ranking.

use groundcap_scene::Grounder;

use super::Query;
use crate::RobotPose;
use crate::map::{Map, MapObject, StoreyRelation};
use crate::speech::words::WordList;
use crate::speech::{Bearing, Condition, Verb};

/// The half angle of each side of the robot, around that side's centre direction.
pub const SIDE_HALF_ANGLE: f64 = 70.0_f64.to_radians();
/// The minimum relevance of a label that counts as a synonym or a hypernym of a noun.
const MIN_SYNONYM_RELEVANCE: f32 = 0.7;
/// Known nouns that match many classes.
pub const GENERAL_NOUNS: WordList = WordList::new("object furniture appliance machine");

#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    /// The number of matching objects, which are at the front of the ranking.
    pub count: usize,
    /// Whether the phrase requires the robot's pose, which is unknown or has expired.
    pub needs_pose: bool,
    /// Whether an object whose label does not match the noun has a higher score.
    pub is_outscored: bool,
}

impl Selection {
    pub fn first(count: usize) -> Self {
        Self { count, ..Self::default() }
    }
}

impl<G: Grounder> Map<G> {
    /// Moves the matching objects to the front of `ranked`, which is sorted by descending score.
    pub(super) fn select_candidates(
        &self,
        query: &Query,
        ranked: &mut [MapObject],
        robot: Option<RobotPose>,
    ) -> Selection {
        let thresholds = self.thresholds();
        let is_plausible = |candidate: &MapObject| candidate.object.score >= thresholds.present;
        // Objects on other storeys compete only if one of them is a match, and none on the preferred storey is.
        let preferred_storey =
            query.phrase.conditions.iter().find_map(Condition::to_storey).unwrap_or(StoreyRelation::Same);
        let position = robot.map(|robot| robot.position);
        let is_on_storey = |candidate: &MapObject| self.compare_storey(candidate, position) == preferred_storey;
        let is_detectable = query.phrase.head.as_ref().is_some_and(|noun| self.is_detectable(noun));
        let is_match = |candidate: &&MapObject| {
            is_plausible(candidate) && (self.has_agreeing_label(query, candidate) || !is_detectable)
        };
        let stays_on_storey = ranked.iter().filter(is_match).map(is_on_storey).max().unwrap_or(true);
        let count = if stays_on_storey { move_to_front(ranked, is_on_storey) } else { ranked.len() };
        let ranked = &mut ranked[..count];

        let Some(best) = ranked.first().filter(|best| is_plausible(best)) else { return Selection::default() };
        let is_outscored = !self.has_agreeing_label(query, best);
        if !ranked.iter().any(|candidate| is_plausible(candidate) && self.has_agreeing_label(query, candidate)) {
            // The only match may be mislabelled, or an unknown noun may be its synonym. Both cases require
            // confirmation.
            let is_clear = thresholds.count_matches(ranked.iter().map(|candidate| candidate.object.score)) == 1;
            let is_synonym = |noun: &String| {
                let similar = self.find_relevant_objects(noun, MIN_SYNONYM_RELEVANCE).unwrap_or_default();
                similar.iter().any(|entry| entry.object.label == best.object.label)
            };
            let may_fit =
                |noun: &String| GENERAL_NOUNS.contains(noun) || if is_detectable { is_clear } else { is_synonym(noun) };
            let is_actionable = matches!(query.request.verb, Verb::Go | Verb::Find | Verb::None);
            return Selection::first(usize::from(is_actionable && query.phrase.head.as_ref().is_none_or(may_fit)));
        }
        let count = move_to_front(ranked, |candidate| self.has_agreeing_label(query, candidate));
        // "The table" matches a desk only if no table has a higher score.
        let is_exact = query.phrase.head.as_ref() == Some(&ranked[0].object.label);
        let count =
            move_to_front(&mut ranked[..count], |candidate| !is_exact || !self.is_other_class(query, candidate));
        let count = thresholds.count_matches(ranked[..count].iter().map(|candidate| candidate.object.score));
        let matches = &mut ranked[..count];

        // After turns and steps, a bearing is no longer relative to the robot's current pose.
        let bearing = query.bearing.filter(|_| !query.request.has_maneuvers);
        let mut needs_pose = false;
        let count = match (bearing.or(query.accepts_any.then_some(Bearing::Nearest)), robot) {
            (None, _) => matches.len(),
            (Some(Bearing::Nearest), None) if query.accepts_any => 1,
            (Some(Bearing::Nearest | Bearing::Farthest), None) if matches.len() == 1 => 1,
            (Some(_), None) => {
                needs_pose = true;
                matches.len()
            }
            (Some(bearing @ (Bearing::Nearest | Bearing::Farthest)), Some(robot)) => {
                let confident_count =
                    move_to_front(matches, |candidate| thresholds.is_confident(candidate.object.score));
                let pool_size =
                    if confident_count > 0 { confident_count } else { move_to_front(matches, is_plausible) };
                let sign = if bearing == Bearing::Nearest { 1.0 } else { -1.0 };
                let get_key = |candidate: &MapObject| sign * robot.measure_distance(&candidate.object);
                matches[..pool_size].sort_by(|a, b| get_key(a).total_cmp(&get_key(b)));
                1
            }
            (Some(side), Some(robot)) => {
                let is_on_side =
                    |candidate: &MapObject| robot.measure_angle(side, &candidate.object) <= SIDE_HALF_ANGLE;
                let count = move_to_front(matches, |candidate| is_plausible(candidate) && is_on_side(candidate));
                if query.accepts_any { count.min(1) } else { count }
            }
        };
        Selection { count, needs_pose, is_outscored }
    }
}

/// A stable partition. Returns the number of objects that satisfy `predicate`.
fn move_to_front(objects: &mut [MapObject], predicate: impl Fn(&MapObject) -> bool) -> usize {
    objects.sort_by_cached_key(|object| !predicate(object));
    objects.iter().take_while(|object| predicate(object)).count()
}
