//! Object lists with commands, for the list decoder. They are generated from room layouts, without scan simulation.

mod appearance;
mod detections;
mod layouts;

use groundcap_scene::ListedObject;
use rustc_hash::FxHashMap;

use crate::kinds::Kind;
use crate::language::{Command, Facts, Matches, Truth, sample_annotated_commands, sample_open_class};
use crate::objects::{Object, build_oriented_box};
use crate::rng::SharedRng;
use crate::space::V3;
use detections::DetectorSimulator;
pub use layouts::LayoutPool;
use layouts::Placement;

/// The probability that a scene has only the built-in detector's detections, and therefore few open-class objects.
const BUILT_IN_DETECTOR_PROBABILITY: f32 = 0.45;

/// Simulated detections, and commands whose targets are resolved on the ground-truth objects.
pub struct ListScene {
    pub objects: Vec<ListedObject>,
    pub commands: Vec<ListCommand>,
}

pub struct ListCommand {
    pub text: String,
    /// The head mention, followed by the anchor mentions.
    pub mentions: Vec<ListMention>,
}

/// A noun phrase of a command. Its targets are per listed object: 1 for true, 0.5 for doubtful and 0 for false.
pub struct ListMention {
    /// The noun as it occurs in the text, except for a plural ending.
    pub name: &'static str,
    pub referents: Vec<f32>,
    /// The candidates of the phrase's last comparison.
    pub candidates: Vec<f32>,
}

impl LayoutPool {
    /// Returns the scene of `seed`, with up to `max_commands` commands.
    pub fn sample_scene(&self, seed: u64, max_commands: usize) -> ListScene {
        let rng = &SharedRng::new(seed);
        let is_built_in_detector = rng.bernoulli(BUILT_IN_DETECTOR_PROBABILITY);
        let placements = self.sample_placements(rng);
        let objects = build_objects(rng, &placements, if is_built_in_detector { 0.03 } else { rng.uniform(0.0, 0.7) });
        let wall_distances: Vec<_> = placements.iter().map(|placement| placement.wall_distances).collect();
        let facts = Facts::from_wall_distances(&objects, &wall_distances);
        let (listed, sources): (Vec<_>, Vec<_>) = DetectorSimulator::new(rng, self, is_built_in_detector)
            .detect(&objects, &wall_distances)
            .into_iter()
            .unzip();
        let commands = sample_annotated_commands(rng, &facts, self.split, max_commands);
        let commands = commands.into_iter().map(|command| ListCommand::new(command, &facts, &sources));
        ListScene { objects: listed, commands: commands.collect() }
    }
}

impl ListCommand {
    /// `sources` has the ground-truth object index of each listed object.
    fn new(command: Command, facts: &Facts, sources: &[Option<usize>]) -> Self {
        let to_targets = |matches: Matches| {
            let get_target = |source: &Option<usize>| {
                let found = matches.iter().find(|(index, _)| Some(*index) == *source);
                found.map_or(0.0, |&(_, truth)| if truth == Truth::Yes { 1.0 } else { 0.5 })
            };
            sources.iter().map(get_target).collect()
        };
        let mentions = command.iter_mentions(facts).map(|(name, matches)| {
            let [referents, candidates] = matches.map(to_targets);
            ListMention { name, referents, candidates }
        });
        Self { mentions: mentions.collect(), text: command.labelled.text }
    }
}

/// Assigns a class and a colour to each of `placements`. Unnamed placements receive an open class (kind `Clutter`) with
/// probability `open_fraction`, and named classes are renamed to an open class at a third of that rate.
fn build_objects(rng: &SharedRng, placements: &[Placement], open_fraction: f32) -> Vec<Object> {
    let (mut renamed, mut colours, mut open_classes) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
    let uniformity = rng.uniform(0.1, 0.9);
    let build_object = |(index, placement): (usize, &Placement)| {
        let Placement { kind, pose, local_bounds, is_round, is_mounted, support, .. } = *placement;
        let mut sample_class = |repeat_probability: f32| {
            let previous = rng.choose_optional(&open_classes);
            let sibling = sample_open_class(rng, previous.filter(|_| rng.bernoulli(0.4)));
            open_classes.push(previous.filter(|_| rng.bernoulli(repeat_probability)).unwrap_or(sibling));
            open_classes[open_classes.len() - 1]
        };
        let open_class = match kind.class().filter(|_| !kind.is_unnamed()) {
            Some(class) => {
                *renamed.entry(class).or_insert_with(|| rng.bernoulli(open_fraction / 3.0).then(|| sample_class(0.0)))
            }
            None => rng.bernoulli(open_fraction).then(|| sample_class(0.35)),
        };
        let (kind, class) = match (open_class, kind.class()) {
            (Some(class), _) => (Kind::Clutter, class),
            (None, Some(class)) => (kind, class),
            (None, None) => (Kind::Unknown, "object"),
        };
        let class_colour = *colours.entry(class).or_insert_with(|| appearance::sample_colour(rng));
        let colour = rng.choose_between(uniformity, class_colour, appearance::sample_colour(rng));
        let supported = || placements.iter().filter(|other| other.support == Some(index));
        Object {
            kind,
            class,
            oriented_box: build_oriented_box(local_bounds, pose),
            bounds: local_bounds.transform_by(pose),
            size: local_bounds.size(),
            front: pose.rotate(V3::y()),
            round: is_round,
            mounted: is_mounted,
            support,
            cluttered: supported().any(|other| other.kind.is_unnamed()),
            supports_items: supported().next().is_some(),
            partial: false,
            points: [0; 2],
            appearance: appearance::sample_appearance(rng, colour),
        }
    };
    placements.iter().enumerate().map(build_object).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Split;

    #[test]
    fn commands_have_their_head_nouns_and_mostly_a_listed_target() {
        let pool = LayoutPool::new(4, Split::Train);
        let commands: Vec<_> = (0..40).flat_map(|seed| pool.sample_scene(seed, 8).commands).collect();
        let count = |predicate: fn(&ListCommand) -> bool| commands.iter().filter(|command| predicate(command)).count();
        assert!(commands.len() > 250, "{}", commands.len());
        assert!(count(|command| command.text.contains(command.mentions[0].name)) * 10 > commands.len() * 9);
        let answerable_count = count(|command| command.mentions[0].referents.contains(&1.0));
        assert!((55..85).contains(&(100 * answerable_count / commands.len())), "{answerable_count}");
    }

    #[test]
    fn scenes_depend_only_on_their_seed() {
        let [first, second] = [(); 2].map(|()| LayoutPool::new(3, Split::Train));
        second.sample_scene(1, 2);
        assert_eq!(first.sample_scene(2, 2).objects, second.sample_scene(2, 2).objects);
    }
}
