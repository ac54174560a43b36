//! Generates commands from boxes. A class without commands is trained for detection, but not for grounding.

use std::collections::BTreeSet;

use groundcap_model::starter::Bounds;
use groundcap_scene::labels::{LabelledCommand, LabelledObject, Labels};
use groundcap_synth::CLASSES;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

use super::LabelledScan;

/// Command templates, in which `{}` is the noun phrase.
const TEMPLATES: [&str; 10] = [
    "the {}",
    "go to the {}",
    "find the {}",
    "where is the {}",
    "show me the {}",
    "drive over to the {}",
    "can you find the {}",
    "take me to the {}",
    "look for the {}",
    "please move to the {}",
];
/// The command count multiplier of a class that the generator lacks.
const NEW_CLASS_REPEATS: usize = 4;
/// The number of generator classes that are absent from a scan and are used for commands without a target.
const ABSENT_CLASS_COUNT: usize = 2;
const ANCHORS_PER_CLASS: usize = 2;
/// The minimum distance margin in metres of the closest or farthest object.
const MIN_DISTANCE_MARGIN: f32 = 0.4;

/// Generates commands for each class of a scan that has no commands. For a new class that no command of any scan
/// targets, adds commands to every scan, including scans without an instance.
pub(crate) fn add_missing_commands(scans: &mut [LabelledScan]) {
    let all_labels = || scans.iter().map(|scan| &scan.labels);
    let targets = all_labels()
        .flat_map(|labels| labels.commands.iter().filter_map(|command| labels.find_object(command.target?)));
    let targeted: BTreeSet<&str> = targets.map(|object| object.class.as_str()).collect();
    let classes = all_labels().flat_map(|labels| &labels.objects).map(|object| &object.class);
    let new_classes: BTreeSet<String> = classes.filter(|class| !CLASSES.contains(&class.as_str())).cloned().collect();
    let untargeted: Vec<&String> = new_classes.iter().filter(|class| !targeted.contains(class.as_str())).collect();

    for (seed, LabelledScan { labels, .. }) in (0..).zip(scans.iter_mut()) {
        let rng = &mut Pcg64Mcg::seed_from_u64(seed);
        let present: BTreeSet<&str> = labels.objects.iter().map(|object| object.class.as_str()).collect();
        let mut classes: BTreeSet<&str> = untargeted.iter().map(|class| class.as_str()).collect();
        if labels.commands.is_empty() {
            let absent: Vec<&str> = CLASSES.iter().copied().filter(|class| !present.contains(class)).collect();
            classes.extend(present.iter().chain(absent.sample(rng, ABSENT_CLASS_COUNT)));
            classes.extend(new_classes.iter().map(String::as_str));
        }
        let mut commands = Vec::new();
        for class in classes {
            let repeats = if new_classes.contains(class) && present.contains(class) { NEW_CLASS_REPEATS } else { 1 };
            for _ in 0..repeats {
                commands.extend(generate_commands(labels, class, rng));
            }
        }
        labels.commands.extend(commands);
    }
}

/// Generates commands for `class` by name and, if it has several instances, for the closest to and the farthest from
/// some anchors.
fn generate_commands(labels: &Labels, class: &str, rng: &mut Pcg64Mcg) -> Vec<LabelledCommand> {
    let instances: Vec<&LabelledObject> = labels.objects.iter().filter(|object| object.class == class).collect();
    let ids: Vec<u32> = instances.iter().map(|object| object.id).collect();
    let mut phrases = vec![(class.to_owned(), ids, None)];
    if instances.len() > 1 {
        let is_unique =
            |anchor: &&LabelledObject| labels.objects.iter().filter(|other| other.class == anchor.class).count() == 1;
        let anchors: Vec<&LabelledObject> = labels.objects.iter().filter(is_unique).collect();
        for anchor in anchors.sample(rng, ANCHORS_PER_CLASS) {
            for (relation, sign) in [("closest to", 1.0), ("farthest from", -1.0)] {
                let get_cost = |object: &LabelledObject| {
                    sign * Bounds::from(object.bounds).compute_distance(&anchor.bounds.into())
                };
                let mut ranked: Vec<(f32, u32)> =
                    instances.iter().map(|object| (get_cost(object), object.id)).collect();
                ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
                if ranked[1].0 - ranked[0].0 >= MIN_DISTANCE_MARGIN {
                    phrases.push((
                        format!("{class} {relation} the {}", anchor.class),
                        vec![ranked[0].1],
                        Some(anchor.id),
                    ));
                }
            }
        }
    }
    let make_command = |(phrase, ids, anchor): (String, Vec<u32>, Option<u32>)| LabelledCommand {
        text: TEMPLATES.choose(rng).unwrap_or(&"{}").replace("{}", &phrase),
        target: ids.first().copied(),
        also: ids.into_iter().skip(1).collect(),
        anchors: anchor.into_iter().collect(),
        class: Some(class.into()),
        unique: instances.len() == 1,
    };
    phrases.into_iter().map(make_command).collect()
}
