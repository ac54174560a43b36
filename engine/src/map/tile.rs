//! A room-sized part of a map, with the model's encoding of it.

use std::collections::HashMap;
use std::sync::Mutex;

use groundcap_scene::{Detection, Grounder, OrientedBox, Voxel, Voxels};

use super::ModelError;
use super::grid::Rectangle;
use crate::sync::lock;

/// The surface area in square metres that must appear, disappear or change colour before a tile is encoded again.
const CHANGE_AREA: f64 = 0.03;
/// The relative change of the point count that also triggers encoding, for example when holes are filled.
const CHANGE_FRACTION: f64 = 0.05;
const COLOUR_CHANGE: u8 = 64;
const MIN_SIDE: f64 = 0.01;

pub struct Tile<G: Grounder> {
    /// The sequence number of this tile among those that its mapper has encoded.
    pub serial: u32,
    pub scene: G::Scene,
    pub objects: Vec<Detection>,
    /// The descriptions by query index, computed on demand.
    descriptions: Mutex<HashMap<usize, String>>,
    voxels: Voxels,
    /// The cell at the origin of the model's frame.
    origin: [i32; 3],
}

impl<G: Grounder> Tile<G> {
    /// Encodes `voxels`, centred on `bounds`.
    pub fn encode(model: &G, serial: u32, voxels: Voxels, bounds: Rectangle) -> Result<Self, ModelError> {
        let [x, y] = bounds.centre();
        let origin = [x, y, 0];
        let scene = ModelError::catch_model_error(|| model.encode(&voxels.to_cloud(origin)))?;
        let mut objects = ModelError::catch_model_error(|| model.list_objects(&scene))?;
        objects.retain(is_finite);
        Ok(Self { serial, scene, objects, descriptions: Mutex::default(), voxels, origin })
    }

    /// Returns one of the model's boxes in the flattened frame of the storey.
    pub fn to_storey_box(&self, bounds: &OrientedBox) -> OrientedBox {
        let center = [0, 1, 2].map(|axis| bounds.center[axis] + f64::from(self.origin[axis]) * self.voxels.size);
        OrientedBox { center, size: bounds.size.map(|side| side.max(MIN_SIDE)), yaw: bounds.yaw }
    }

    /// Returns the inverse of [`Self::to_storey_box`].
    pub fn to_model_box(&self, bounds: &OrientedBox) -> OrientedBox {
        let center = [0, 1, 2].map(|axis| bounds.center[axis] - f64::from(self.origin[axis]) * self.voxels.size);
        OrientedBox { center, ..*bounds }
    }

    /// Returns the descriptions of the given detections of this tile. Each is generated once and cached.
    pub fn describe(&self, model: &G, objects: &[&Detection]) -> Result<Vec<String>, ModelError> {
        let is_new = |object: &&Detection| !lock(&self.descriptions).contains_key(&object.query);
        let new: Vec<Detection> = objects.iter().copied().filter(is_new).cloned().collect();
        let texts = if new.is_empty() {
            Vec::new()
        } else {
            ModelError::catch_model_error(|| model.describe(&self.scene, &new))?
        };
        let mut known = lock(&self.descriptions);
        for (object, text) in new.iter().zip(texts) {
            known.entry(object.query).or_insert(text);
        }
        Ok(objects.iter().map(|object| known.get(&object.query).cloned().unwrap_or_default()).collect())
    }

    /// Whether `new` equals the encoded voxels, within the tolerance for mapping noise.
    pub fn matches_voxels(&self, new: &Voxels) -> bool {
        let old = &self.voxels;
        let allowed = (CHANGE_AREA / old.size.powi(2)) as usize;
        old == new
            || (old.len().abs_diff(new.len()) as f64 <= CHANGE_FRACTION * old.len() as f64
                && old.has_colour() == new.has_colour()
                && list_unmatched_voxels(new, old).chain(list_unmatched_voxels(old, new)).nth(allowed).is_none())
    }
}

pub fn is_finite(detection: &Detection) -> bool {
    let OrientedBox { center, size, yaw } = detection.bounds;
    center.into_iter().chain(size).chain([yaw, detection.score.into()]).all(f64::is_finite)
}

/// Returns the voxels with no voxel of a similar colour in or next to their cell in `others`.
fn list_unmatched_voxels<'a>(voxels: &'a Voxels, others: &'a Voxels) -> impl Iterator<Item = &'a Voxel> {
    voxels.as_slice().iter().filter(|voxel| {
        let is_similar = |other: &Voxel| match voxel.colour.zip(other.colour) {
            Some((a, b)) => (0..3).all(|channel| a[channel].abs_diff(b[channel]) <= COLOUR_CHANGE),
            None => true,
        };
        let [x, y, z] = voxel.cell;
        let step = |digit: i32| [0, 1, -1][(digit % 3) as usize];
        !(0..27).filter_map(|code| others.get([x + step(code / 9), y + step(code / 3), z + step(code)])).any(is_similar)
    })
}
