//! Generates furnished, scanned rooms with commands and descriptions.
//!
//! A room is furnished (`layout`, from `furniture` and the `catalogue`), scanned (`scan`), labelled (`objects`) and
//! given commands and descriptions (`language`).

mod catalogue;
mod colour;
mod furniture;
mod home;
mod kinds;
mod language;
mod layout;
mod lists;
mod material;
mod objects;
mod rng;
mod scan;
mod shape;
mod space;

use groundcap_scene::Cloud;
use groundcap_scene::labels::{LabelledObject, Labels};

pub use catalogue::{Catalogue, CatalogueError};
pub use colour::COLOURS;
pub use home::{Home, HomeRoom, generate_home};
pub use kinds::{CLASSES, has_front};
pub use language::build_thesaurus;
pub use lists::{LayoutPool, ListCommand, ListMention, ListScene};

use language::Facts;
use rng::SharedRng;

pub const DEFAULT_COMMAND_COUNT: usize = 48;
/// A room with fewer labelled objects or points than this is resampled.
const MIN_OBJECT_COUNT: usize = 3;
const MIN_POINT_COUNT: usize = 4000;

/// The data split, which selects the meshes and phrasings. The splits share no meshes or sentence frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Train,
    HeldOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Difficulty {
    /// Uncluttered rooms with nearly complete scans: for demonstrations, tests and the start of a curriculum.
    Easy,
    /// Cluttered rooms with all types of scan defect.
    #[default]
    Realistic,
}

#[derive(Clone, Copy, Debug)]
pub struct RoomOptions {
    pub split: Split,
    pub difficulty: Difficulty,
    pub max_commands: usize,
}

/// A scan with its floor at z = 0 and its walls along x and y.
#[derive(Clone, Debug, PartialEq)]
pub struct Room {
    pub cloud: Cloud,
    pub labels: Labels,
}

/// Generates the room of `seed` and `split`. An object's id is its index in the labels.
pub fn generate(catalogue: &Catalogue, seed: u64, split: Split) -> Room {
    generate_with_commands(catalogue, seed, split, DEFAULT_COMMAND_COUNT)
}

/// Generates the same room as [`generate`], with up to `max_commands` commands.
pub fn generate_with_commands(catalogue: &Catalogue, seed: u64, split: Split, max_commands: usize) -> Room {
    generate_with_options(catalogue, seed, RoomOptions { split, difficulty: Difficulty::Realistic, max_commands })
}

pub fn generate_with_options(catalogue: &Catalogue, seed: u64, options: RoomOptions) -> Room {
    let RoomOptions { split, difficulty, max_commands } = options;
    let rng = SharedRng::new(if split == Split::Train { seed } else { !seed });
    loop {
        let plan = layout::furnish_room(&rng, catalogue, split, difficulty);
        let (cloud, objects) = objects::label_objects(&plan, &scan::scan_room(&rng, &plan, difficulty));
        if objects.len() < MIN_OBJECT_COUNT || cloud.len() < MIN_POINT_COUNT {
            continue;
        }
        let facts = Facts::new(&plan, &objects, &cloud);
        let labelled = objects.iter().enumerate().map(|(index, object)| LabelledObject {
            id: index as u32,
            class: object.class.into(),
            bounds: object.oriented_box,
            partial: object.partial,
            points: Some(object.points),
            colour: object.appearance.colour.map(|name| COLOURS[name].into()),
            descriptions: language::describe_object(&facts, index),
            facts: if split == Split::HeldOut { language::list_true_facts(&facts, index) } else { Vec::new() },
        });
        let labels = Labels {
            objects: labelled.collect(),
            commands: language::sample_commands(&rng, &facts, split, max_commands),
        };
        return Room { cloud, labels };
    }
}
