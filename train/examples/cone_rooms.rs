//! Generates rooms with a class that the starter model lacks, in the user label format, as example fine-tuning data.
//!
//!     cargo run --release -p groundcap-train --example cone_rooms -- OUT FIRST_SEED ROOMS

use std::f32::consts::TAU;
use std::path::PathBuf;

use clap::Parser;
use groundcap_scene::OrientedBox;
use groundcap_scene::labels::{LabelledCommand, LabelledObject};
use groundcap_synth::{Catalogue, Room, Split, generate};
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

const CLASS: &str = "traffic cone";
const POINTS: usize = 250;

#[derive(Parser)]
struct Arguments {
    out: PathBuf,
    first_seed: u64,
    rooms: u64,
}

fn main() -> anyhow::Result<()> {
    let Arguments { out, first_seed, rooms } = Arguments::parse();
    let catalogue = Catalogue::load(Catalogue::DEFAULT_DIRECTORY.as_ref())?;
    std::fs::create_dir_all(&out)?;
    (first_seed..first_seed + rooms).into_par_iter().try_for_each(|seed| {
        let (mut room, mut rng) = (generate(&catalogue, seed, Split::Train), Pcg64Mcg::seed_from_u64(seed));
        // User labels have only boxes. The rooms without a cone are negative examples.
        room.labels.objects.iter_mut().for_each(|object| object.points = None);
        room.labels.commands.retain(|command| !command.text.contains("cone"));
        let target = if rng.random_bool(0.8) { add_cone(&mut room, &mut rng) } else { None };
        for text in ["go to the traffic cone", "where is the cone", "find the orange cone"] {
            let class = Some(CLASS.into());
            room.labels.commands.push(LabelledCommand {
                text: text.into(),
                target,
                class,
                unique: true,
                ..Default::default()
            });
        }
        Ok(groundcap_train::data::dataset::write(&out, &format!("room-{seed}"), &room.cloud, &room.labels)?)
    })
}

/// Adds a cone at an unoccupied floor position, and returns its object id.
fn add_cone(Room { cloud, labels }: &mut Room, rng: &mut impl Rng) -> Option<u32> {
    let (radius, height): (f32, f32) = (rng.random_range(0.13..0.2), rng.random_range(0.45..0.75));
    let is_free = |&[x, y, z]: &[f32; 3]| {
        z < 0.05 && !cloud.positions.iter().any(|it| it[2] > 0.1 && (it[0] - x).hypot(it[1] - y) < radius + 0.05)
    };
    let [x, y, _] = (0..200).filter_map(|_| cloud.positions.choose(rng).copied()).find(is_free)?;
    for _ in 0..POINTS {
        let (down, (sin, cos)) = (rng.random::<f32>().sqrt(), rng.random_range(0.0..TAU).sin_cos());
        cloud.positions.push([x + cos * radius * down, y + sin * radius * down, height * (1.0 - down)]);
        cloud.colours.as_mut()?.push(if (0.35..0.55).contains(&down) { [225; 3] } else { [230, 95, 25] });
    }
    let (id, size) = (labels.objects.len() as u32, [2.0 * radius, 2.0 * radius, height].map(f64::from));
    let bounds = OrientedBox::axis_aligned([x, y, height / 2.0].map(f64::from), size);
    let descriptions = vec![format!("an orange {CLASS} on the floor")];
    labels.objects.push(LabelledObject { id, class: CLASS.into(), bounds, descriptions, ..Default::default() });
    Some(id)
}
