//! The points of one object, cropped from the current map's clouds at their original resolution.

use std::sync::Arc;

use groundcap_scene::messages::{Object, PointCloud2};
use groundcap_scene::{Grounder, OrientedBox, Scan};
use nalgebra::Point3;

use super::fusion::Layer;
use super::{Engine, Host, Output, State, lock};
use crate::map::Map;

/// The margin in metres around an object's box, except below it, within which points belong to the object.
const BOX_MARGIN: f64 = 0.03;
/// Points within this many metres of the box's bottom belong to the supporting surface. The floor has a larger margin.
const SUPPORT_THICKNESS: f64 = 0.01;
const FLOOR_THICKNESS: f64 = 0.03;
/// An object whose volume is below this fraction of the target's has its points excluded from the target's.
const MAX_NESTED_VOLUME_FRACTION: f64 = 0.5;

#[derive(Default)]
pub struct ObjectPointsState {
    /// The clouds of the current map.
    layers: Arc<[Layer]>,
    map_count: u64,
    /// The target's id and `map_count`, as of the last [`Output::TargetPoints`].
    published_key: Option<(u32, u64)>,
}

impl ObjectPointsState {
    pub fn set_layers(&mut self, layers: Vec<Layer>) {
        (self.layers, self.map_count) = (layers.into(), self.map_count + 1);
    }
}

impl<G: Grounder> State<G> {
    pub fn are_target_points_due(&self) -> bool {
        self.is_active && self.get_target_key() != self.object_points.published_key
    }

    fn get_target_key(&self) -> Option<(u32, u64)> {
        self.highlight.get_target().map(|target| (target.id, self.object_points.map_count))
    }
}

impl<G: Grounder, H: Host> Engine<G, H> {
    /// Returns the points of the object `id`, or `None` if the map has no such object.
    pub fn get_object_points(&self, id: u32) -> Option<PointCloud2> {
        let state = lock(&self.state);
        let (map, layers) = (state.map.clone()?, state.object_points.layers.clone());
        let target = state.highlight.get_target().filter(|target| target.id == id).cloned();
        drop(state);
        // A command can find an object that the detector does not list.
        let object = map.all_objects().iter().map(|entry| &entry.object).find(|object| object.id == id);
        let scan = crop_object(&map, &layers, object.or(target.as_ref())?);
        Some(PointCloud2::from_scan(map.header().clone(), &scan))
    }

    /// Publishes the target's points, or an empty cloud if there is no target.
    pub(super) fn publish_target_points(&self) {
        let mut state = lock(&self.state);
        let key = state.get_target_key();
        state.object_points.published_key = key;
        drop(state);
        let cloud = key.and_then(|(id, _)| self.get_object_points(id));
        let cloud = cloud.unwrap_or_else(|| PointCloud2::from_scan(self.make_blank_header(), &Scan::default()));
        self.host.publish(Output::TargetPoints(cloud));
    }
}

fn crop_object<G: Grounder>(map: &Map<G>, layers: &[Layer], object: &Object) -> Scan {
    let bounds = object.bounds();
    let search_radius = bounds.size.iter().map(|side| (side / 2.0 + BOX_MARGIN).powi(2)).sum::<f64>().sqrt();
    let others = map.listed_objects().map(|entry| entry.object.bounds());
    let nested: Vec<OrientedBox> = others
        .filter(|other| other.volume() < MAX_NESTED_VOLUME_FRACTION * bounds.volume())
        .filter(|other| other.compute_xy_distance([bounds.center[0], bounds.center[1]]) < search_radius)
        .collect();
    let min_height = map.measure_floor_height_at(bounds.center) + FLOOR_THICKNESS.min(bounds.size[2] / 4.0);
    let is_member = |point: [f64; 3]| {
        point[2] > min_height
            && contains_point(&bounds, point, BOX_MARGIN)
            && !nested.iter().any(|other| contains_point(other, point, 0.0))
    };

    let (mut positions, mut colours) = (Vec::new(), Vec::new());
    for Layer { scan, pose, .. } in layers {
        let center = pose.inverse_transform_point(&bounds.center.into());
        let points = scan.positions().map(Point3::from).enumerate();
        for (index, point) in
            points.filter(|(_, point)| (point - center).norm_squared() <= search_radius * search_radius)
        {
            let position = (pose * point).into();
            if is_member(position) {
                positions.push(position);
                colours.extend(scan.cloud.colours.as_ref().map(|colours| colours[index]));
            }
        }
    }
    Scan::from_doubles(&positions, Some(colours).filter(|colours| colours.len() == positions.len()))
}

fn contains_point(bounds: &OrientedBox, [x, y, z]: [f64; 3], margin: f64) -> bool {
    let height = z - (bounds.center[2] - bounds.size[2] / 2.0);
    let min_height = SUPPORT_THICKNESS.min(bounds.size[2] / 4.0);
    (min_height..=bounds.size[2] + margin).contains(&height) && bounds.compute_xy_distance([x, y]) <= margin
}
