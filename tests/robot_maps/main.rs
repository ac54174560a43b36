//! Tests the starter model through the engine, on real scans that are transformed to resemble robots' maps.

#![allow(clippy::unwrap_used)]

mod buildings;
mod conditions;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use groundcap_engine::{Map, Mapper, Parameters};
use groundcap_formats::{read_labels, read_scan};
use groundcap_model::{AnyModel, Settings};
use groundcap_scene::labels::Labels;
use groundcap_scene::{Cloud, OrientedBox, Scan};

/// A rotation about z, followed by a translation.
#[derive(Clone, Copy, Default)]
struct Motion {
    yaw: f64,
    shift: [f64; 3],
}

impl Motion {
    fn apply(self, cloud: &Cloud) -> Cloud {
        let (sin, cos) = self.yaw.sin_cos();
        let moved = |&point: &[f32; 3]| {
            let ([x, y, z], [dx, dy, dz]) = (point.map(f64::from), self.shift);
            [x * cos - y * sin + dx, x * sin + y * cos + dy, z + dz].map(|value| value as f32)
        };
        Cloud { positions: cloud.positions.iter().map(moved).collect(), colours: cloud.colours.clone() }
    }

    fn inverse_transform_box(self, bounds: OrientedBox) -> OrientedBox {
        let [x, y] =
            OrientedBox { center: self.shift, yaw: self.yaw, ..bounds }.to_local([bounds.center[0], bounds.center[1]]);
        OrientedBox { center: [x, y, bounds.center[2] - self.shift[2]], yaw: bounds.yaw - self.yaw, ..bounds }
    }
}

fn get_shared_directory() -> PathBuf {
    std::env::var_os("GROUNDCAP_SHARED").unwrap_or("../shared".into()).into()
}

fn read_scans(directory: &str) -> Vec<(Cloud, Labels)> {
    let entries = get_shared_directory().join("data").join(directory).read_dir().unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "ply"));
    paths.sort();
    let read = |path: &Path| (read_scan(path).unwrap().into_cloud(), read_labels(path.with_extension("json")).unwrap());
    paths.iter().map(|path| read(path)).collect()
}

fn load_starter() -> Arc<AnyModel> {
    Arc::new(groundcap_starter::load_model(None, &Settings::default()).unwrap())
}

fn build_map(model: &Arc<AnyModel>, cloud: Cloud) -> Arc<Map<AnyModel>> {
    Mapper::new(model.clone(), &Parameters::default()).build_scan(&Scan::from(cloud)).unwrap()
}

/// Returns the translation of the room at `index` in a grid with 8.5 m spacing.
fn locate_room(index: usize) -> Motion {
    let (block, within) = (index / 12, index % 12);
    let [x, y] = [4 * (block % 3) + within % 4, 3 * (block / 3) + within / 4];
    Motion { yaw: 0.0, shift: [8.5 * x as f64, 8.5 * y as f64, 0.0] }
}

/// Returns `count` rooms on one floor, by cycling through `scans` downsampled to 5 cm.
fn arrange_rooms(scans: &[(Cloud, Labels)], count: usize) -> Vec<Cloud> {
    let coarse: Vec<Cloud> = scans.iter().map(|(cloud, _)| cloud.voxel_downsample(0.05)).collect();
    (0..count).map(|index| locate_room(index).apply(&coarse[index % coarse.len()])).collect()
}

fn join_clouds(rooms: &[Cloud]) -> Cloud {
    let positions = rooms.iter().flat_map(|room| room.positions.clone()).collect();
    Cloud { positions, colours: Some(rooms.iter().flat_map(|room| room.colours.clone().unwrap()).collect()) }
}

/// Counts the commands whose first candidate is correct, in a map of the scan transformed by `motion`.
fn count_correct_answers(map: &Map<AnyModel>, labels: &Labels, motion: Motion) -> usize {
    let right = labels.commands.iter().filter(|command| {
        let target = labels.find_object(command.target.unwrap()).unwrap();
        let best =
            map.ground(&command.text, None).candidates.first().map(|best| motion.inverse_transform_box(best.bounds()));
        best.is_some_and(|bounds| target.is_matched_by(&bounds))
    });
    right.count()
}

#[test]
#[ignore = "needs the shared scans"]
fn rotated_and_coarse_maps_preserve_correct_answers() {
    let (model, yaws) = (load_starter(), [0.6, 2.0, -1.1]);
    let (mut plain, mut coloured, mut colourless) = (0, 0, 0);
    for (cloud, labels) in read_scans("scans") {
        plain += yaws.len() * count_correct_answers(&build_map(&model, cloud.clone()), &labels, Motion::default());
        for yaw in yaws {
            let motion = Motion { yaw, shift: [41.3, -17.9, yaw] };
            let coarse = motion.apply(&cloud).voxel_downsample(0.05);
            coloured += count_correct_answers(&build_map(&model, coarse.clone()), &labels, motion);
            colourless += count_correct_answers(&build_map(&model, Cloud { colours: None, ..coarse }), &labels, motion);
        }
    }
    println!("right in three poses: {plain} as scanned, {coloured} turned at 5 cm, {colourless} without colour too");
    assert!(plain > 0 && 10 * coloured >= 9 * plain && 4 * colourless >= 3 * plain);
}

#[test]
#[ignore = "needs the shared scans"]
fn room_objects_are_found_in_a_twelve_room_map() {
    let (model, scans) = (load_starter(), read_scans("scans"));
    let rooms = arrange_rooms(&scans, 12);
    let floor = build_map(&model, join_clouds(&rooms));

    let count_found = |map: &Map<AnyModel>, index: usize| {
        let boxes: Vec<_> = map
            .objects()
            .unwrap()
            .iter()
            .map(|object| locate_room(index).inverse_transform_box(object.bounds()))
            .collect();
        let labels = &scans[index % scans.len()].1;
        labels.objects.iter().filter(|label| boxes.iter().any(|bounds| label.is_matched_by(bounds))).count()
    };
    let alone: usize = (0..12).map(|index| count_found(&build_map(&model, rooms[index].clone()), index)).sum();
    let together: usize = (0..12).map(|index| count_found(&floor, index)).sum();
    println!("objects found: {alone} room by room, {together} in one map of {} tiles", floor.tile_count());
    assert!(alone > 0 && 10 * together >= 9 * alone);
}

#[test]
#[ignore = "needs the shared scans"]
fn building_encodes_one_tile_per_room_and_one_per_change() {
    let (model, scans) = (load_starter(), read_scans("scans"));
    let mut rooms = Vec::new();
    for z in [0.0, 3.2, 6.4] {
        rooms.extend(arrange_rooms(&scans, 8).iter().map(|room| Motion { yaw: 0.0, shift: [0.0, 0.0, z] }.apply(room)));
    }
    let mut mapper = Mapper::new(model, &Parameters::default());
    mapper.build_scan(&join_clouds(&rooms).into()).unwrap();
    rooms[3].positions.iter_mut().filter(|point| point[2] > 0.6).for_each(|point| point[0] += 0.2);
    let map = mapper.build_scan(&join_clouds(&rooms).into()).unwrap();
    let reencoded_count = mapper.tiles_encoded() as usize - map.tile_count();
    assert_eq!(map.storey_count(), 3);
    assert!(
        map.tile_count() <= rooms.len() * 5 / 4 && (1..=2).contains(&reencoded_count),
        "{} {reencoded_count}",
        map.tile_count()
    );
}
