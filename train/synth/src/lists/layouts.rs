//! The box layouts of furnished rooms, and their composition into rooms, buildings and halls.

use std::f32::consts::PI;
use std::sync::OnceLock;

use crate::kinds::Kind;
use crate::layout::{Item, Plan, furnish_room};
use crate::rng::SharedRng;
use crate::space::{Bounds, Pose, V3, v3};
use crate::{Catalogue, Difficulty, Split};

const MIN_BOX_SIDE: f32 = 0.04;
/// `Clutter` above this height is treated as part of the building.
const MAX_CLUTTER_HEIGHT: f32 = 1.5;

/// The box of an item.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub kind: Kind,
    pub pose: Pose,
    pub local_bounds: Bounds,
    pub is_round: bool,
    pub is_mounted: bool,
    /// The index of the placement that it rests on.
    pub support: Option<usize>,
    /// The wall distances along +x, +y, -x and -y.
    pub wall_distances: [f32; 4],
}

struct Layout {
    size: V3,
    placements: Vec<Placement>,
}

/// Room layouts that are generated on first use. A scene reuses them with other classes, colours and omissions.
pub struct LayoutPool {
    pub(super) split: Split,
    catalogue: Catalogue,
    layouts: Vec<OnceLock<Layout>>,
}

impl LayoutPool {
    pub fn new(layout_count: usize, split: Split) -> Self {
        let layouts = (0..layout_count.max(1)).map(|_| OnceLock::new()).collect();
        Self { split, catalogue: Catalogue::procedural(), layouts }
    }

    fn sample_layout(&self, rng: &SharedRng) -> &Layout {
        let index = rng.uniform_integer(0, self.layouts.len() - 1);
        self.layouts[index].get_or_init(|| {
            let rng = SharedRng::new(if self.split == Split::Train { index as u64 } else { !(index as u64) });
            let mut layouts = std::iter::repeat_with(|| {
                Layout::new(&furnish_room(&rng, &self.catalogue, self.split, Difficulty::Realistic))
            });
            layouts.find(|layout| layout.placements.len() > 2).expect("the iterator is endless")
        })
    }

    /// Samples the placements of one room.
    pub(super) fn sample_room(&self, rng: &SharedRng) -> &[Placement] {
        &self.sample_layout(rng).placements
    }

    pub(super) fn sample_placements(&self, rng: &SharedRng) -> Vec<Placement> {
        let room_count = rng.choose_weighted(&[(14.0, 0), (74.0, 1), (9.0, 2), (3.0, 4)]);
        if room_count == 0 {
            return self.sample_hall(rng);
        }
        let (mut placements, mut offset) = (Vec::new(), V3::zeros());
        let keep_probability = rng.uniform(0.6, 1.2);
        for _ in 0..room_count {
            let layout = self.sample_layout(rng);
            let mut indices: Vec<Option<usize>> = Vec::new();
            for &placement in &layout.placements {
                let support = placement.support.and_then(|support| *indices.get(support)?);
                let probability = keep_probability * if placement.kind == Kind::Clutter { 0.5 } else { 1.0 };
                let is_kept = rng.bernoulli(probability) && support.is_some() == placement.support.is_some();
                indices.push(is_kept.then_some(placements.len()));
                let pose = Pose::new(placement.pose.position + offset, placement.pose.yaw);
                placements.extend(is_kept.then_some(Placement { pose, support, ..placement }));
            }
            let axis = rng.uniform_integer(0, 1);
            offset[axis] += layout.size[axis] + rng.choose_between(0.3, rng.uniform(0.2, 15.0), 0.2);
        }
        placements
    }

    /// Samples a hall of 4 to 60 m with many copies of one or two items, and several unique items, at random positions.
    fn sample_hall(&self, rng: &SharedRng) -> Vec<Placement> {
        let length = 4.0 * 15f32.powf(rng.uniform(0.0, 1.0));
        let (size, room) = (v3(length, length * rng.uniform(0.3, 1.0), 3.0), self.sample_room(rng));
        let mut placements: Vec<Placement> = Vec::new();
        for index in 0..rng.uniform_integer(3, 9) {
            let template = rng.choose(room);
            let copy_count = if index < 2 { 2.0 * 14f32.powf(rng.uniform(0.0, 1.0).powi(2)) } else { 1.0 };
            for _ in 0..copy_count as usize {
                let position = v3(rng.uniform(0.0, size.x), rng.uniform(0.0, size.y), template.pose.position.z);
                let pose = Pose::new(position, rng.uniform_symmetric(PI));
                let bounds = template.local_bounds.transform_by(pose);
                if !placements.iter().any(|other| other.local_bounds.transform_by(other.pose).intersects(&bounds)) {
                    let wall_distances = measure_wall_distances(&bounds, size, &[]);
                    placements.push(Placement { pose, support: None, is_mounted: false, wall_distances, ..template });
                }
            }
        }
        placements
    }
}

impl Layout {
    fn new(plan: &Plan) -> Self {
        let faces: Vec<Bounds> = (plan.walls.iter())
            .map(|wall| {
                Bounds::from_points([wall.start.position, wall.start.to_world(v3(wall.length, 0.0, plan.size.z))])
            })
            .collect();
        let is_object = |item: &Item| item.shape.kind != Kind::Clutter || item.size.z < MAX_CLUTTER_HEIGHT;
        let kept: Vec<usize> = (0..plan.items.len()).filter(|&index| is_object(&plan.items[index])).collect();
        let build_placement = |&index: &usize| {
            let item = &plan.items[index];
            let padding = item.local_bounds.size().map(|side| (MIN_BOX_SIDE - side).max(0.0) / 2.0);
            Placement {
                kind: item.shape.kind,
                pose: item.pose,
                local_bounds: item.local_bounds.expanded(padding),
                is_round: item.round,
                is_mounted: item.mounted,
                support: item.support.and_then(|support| kept.binary_search(&support).ok()),
                wall_distances: measure_wall_distances(&item.bounds, plan.size, &faces),
            }
        };
        let is_finite = |placement: &Placement| placement.local_bounds.size().iter().all(|side| side.is_finite());
        let placements: Vec<_> = kept.iter().map(build_placement).collect();
        Self { size: plan.size, placements: if placements.iter().all(is_finite) { placements } else { Vec::new() } }
    }
}

/// Returns the distances from `bounds` to the nearest of `faces`, or else to the room's side, along +x, +y, -x and -y.
fn measure_wall_distances(bounds: &Bounds, room_size: V3, faces: &[Bounds]) -> [f32; 4] {
    let centre = bounds.centre();
    std::array::from_fn(|direction| {
        let (axis, across, sign) = (direction % 2, 1 - direction % 2, if direction < 2 { 1.0 } else { -1.0 });
        let crossed = faces.iter().filter(|face| (face.low[across]..face.high[across]).contains(&centre[across]));
        let ahead = crossed.map(|face| sign * (face.centre()[axis] - centre[axis])).filter(|&distance| distance > 0.0);
        let to_side = if direction < 2 { room_size[axis] - centre[axis] } else { centre[axis] };
        (ahead.fold(to_side, f32::min) - bounds.size()[axis] / 2.0).max(0.0)
    })
}
