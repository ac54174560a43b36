//! Simulates the scan of a room by a hand-held or robot-mounted depth camera.

mod camera;
mod completion;
mod crop;
mod lighting;
mod sensor;
mod visibility;

use rustc_hash::FxHashMap;

use self::crop::Crop;
use self::sensor::{Capture, Sensor};
use crate::Difficulty;
use crate::colour::Rgb;
use crate::layout::Plan;
use crate::rng::{SharedRng, compute_cell};
use crate::shape::{SPACING, Surfel};
use crate::space::{V3, v3};

/// The maximum bridge length in metres. Pixels that are adjacent in memory may lie at opposite edges of an image.
const MAX_BRIDGE_LENGTH: f32 = 0.35;
/// The fraction of scans that keep every surfel, and so leave no 5 cm voxel of a surface empty.
const DENSE_PROBABILITY: f32 = 0.8;
/// The maximum floor area of a dense scan, in square metres. Larger rooms are downsampled to bound the point count.
const MAX_DENSE_AREA: f32 = 44.0;

#[derive(Clone, Copy)]
pub struct Point {
    pub position: V3,
    normal: V3,
    /// The colour as scanned.
    pub colour: Rgb,
    /// The colour under even white light.
    pub albedo: Rgb,
    pub wooden: bool,
    /// Whether the point is on the shell or on a planar object. Both have the same defects, to prevent label leakage.
    is_planar: bool,
    /// The index of the plan's item, or none for the shell.
    pub item: Option<usize>,
}

pub struct Scan {
    pub points: Vec<Point>,
    /// For each item, the displacement of the map at its centre.
    pub drifts: Vec<V3>,
    /// The surface area per point, in square metres.
    pub area_per_point: f32,
    /// The white point of this scan.
    pub white: Rgb,
}

pub fn scan_room(rng: &SharedRng, plan: &Plan, difficulty: Difficulty) -> Scan {
    let is_easy = difficulty == Difficulty::Easy;
    let capture = if is_easy { Capture::Mesh } else { Capture::sample(rng) };
    let (mut crop, sensor) = (Crop::new(rng, plan, capture), Sensor::new(rng, capture));
    let max_height = crop.get_height_limit();
    let mut surfels: Vec<&Surfel> = Vec::new();
    let mut owners = Vec::new();
    let items = plan.items.iter().enumerate().map(|(index, item)| (Some(index), &item.shape));
    for (owner, shape) in items.chain([(None, &plan.shell)]) {
        surfels.extend(shape.surfels.iter().filter(|surfel| surfel.position.z < max_height));
        owners.resize(surfels.len(), owner);
    }
    let cameras = camera::sample_cameras(rng, plan, capture, sensor.roughness, &mut crop);
    let (mut observations, steps) = visibility::observe_surfels(&cameras, &surfels);
    if rng.bernoulli(if capture.is_fused() { 0.85 } else { 0.5 }) {
        let patch_width = rng.uniform(0.07, if capture == Capture::Mesh { 0.2 } else { 0.12 });
        completion::fill_gaps(rng, &surfels, &mut observations, patch_width);
    }
    let bridges: Vec<_> =
        steps.into_iter().filter(|&[near, far]| owners[near].is_some() && owners[near] != owners[far]).collect();
    let bridges = bridges.iter().flat_map(|&[near, far]| {
        let (observation, owner) = (&observations[near], owners[near]);
        interpolate_surfels(surfels[near], surfels[far])
            .map(move |(surfel, is_close)| (surfel, observation, owner.filter(|_| is_close)))
    });
    let observed_surfels = surfels
        .iter()
        .zip(&observations)
        .zip(&owners)
        .filter(|((_, observation), _)| observation.quality > 0.0)
        .map(|((&&surfel, observation), &item)| (surfel, observation, item));

    let is_dense = plan.area() < MAX_DENSE_AREA && rng.bernoulli(DENSE_PROBABILITY);
    let voxel = if is_dense { SPACING } else { rng.uniform(0.038, 0.047) };
    let planar_items: Vec<bool> = plan.items.iter().map(|item| item.shape.kind.is_planar()).collect();
    let grid_origin = rng.uniform_vector(voxel);
    let mut voxels: FxHashMap<u32, u32> = FxHashMap::with_capacity_and_hasher(50_000, Default::default());
    let mut points: Vec<Point> = Vec::with_capacity(50_000);
    let mut counts: Vec<f32> = Vec::new();
    for (surfel, observation, item) in observed_surfels.chain(bridges) {
        if observation.quality == 0.0 || !crop.contains(surfel.position) || sensor.is_dropped(&surfel, observation) {
            continue;
        }
        // Without fusion, each frame contributes a separate copy of a surface.
        let second_camera = observation.second_camera.filter(|_| !capture.is_fused());
        for camera in [observation.camera].into_iter().chain(second_camera) {
            let source_colour = surfels[observation.colour_source as usize].colour;
            let point = sensor.measure_point(rng, &surfel, observation, source_colour, &cameras[usize::from(camera)]);
            let point = Point { item, is_planar: item.is_none_or(|item| planar_items[item]), ..point };
            if is_dense && second_camera.is_none() {
                points.push(point);
                counts.push(1.0);
                continue;
            }
            let index = *voxels
                .entry(compute_cell_key(point.position - grid_origin, voxel))
                .or_insert(points.len() as u32) as usize;
            if let Some(merged) = points.get_mut(index) {
                counts[index] += 1.0;
                merged.position = merged.position.lerp(&point.position, 1.0 / counts[index]);
                merged.colour = merged.colour.lerp(&point.colour, 1.0 / counts[index]);
            } else {
                points.push(point);
                counts.push(1.0);
            }
        }
    }
    lighting::apply_lighting(rng, plan, &surfels, &mut points);
    smooth_points(rng, capture, &mut points);
    let white = lighting::apply_camera_response(rng, &mut points);
    sensor.distort_surfaces(&mut points);
    let coverage = if is_easy {
        1.0
    } else {
        add_ghost_points(rng, &mut points);
        if is_dense { 1.0 } else { decimate_points(rng, &mut points) }
    };
    let drifts = plan.items.iter().map(|item| sensor.compute_drift(item.bounds.centre())).collect();
    Scan { points, drifts, area_per_point: voxel * voxel / coverage, white }
}

/// Packs the coordinates of the grid cell that contains `position`. Keys repeat every 2,048 cells in x and y.
fn compute_cell_key(position: V3, cell_size: f32) -> u32 {
    let [x, y, z] = compute_cell(position * (1.0 / cell_size)).map(i32::cast_unsigned);
    (x & 2047) | (y & 2047) << 11 | z << 22
}

/// Interpolates surfels from `near` to `far`, each with whether it is close enough to belong to the item of `near`.
fn interpolate_surfels(near: &Surfel, far: &Surfel) -> impl Iterator<Item = (Surfel, bool)> {
    let length = (far.position - near.position).norm();
    let steps = if length < MAX_BRIDGE_LENGTH { (length / SPACING) as usize } else { 0 };
    (1..steps).map(move |step| {
        let fraction = step as f32 / steps as f32;
        let (position, colour) = (near.position.lerp(&far.position, fraction), near.colour.lerp(&far.colour, fraction));
        (Surfel { position, colour, ..*near }, step <= 2)
    })
}

/// Rounds edges, flattens relief and blurs colours, by moving points towards the means of randomly offset cells.
fn smooth_points(rng: &SharedRng, capture: Capture, points: &mut [Point]) {
    let (strength, blur, max_pitch) = match capture {
        Capture::Handheld => (rng.uniform(0.2, 0.85), rng.uniform(0.05, 0.5), 0.11),
        Capture::Mesh => (rng.uniform(0.3, 0.9), rng.uniform(0.0, 0.15), 0.14),
        Capture::Robot | Capture::Snapshot => (rng.uniform(0.0, 0.4), rng.uniform(0.0, 0.25), 0.09),
    };
    let mut cells: FxHashMap<u32, u32> = FxHashMap::with_capacity_and_hasher(points.len() / 2, Default::default());
    for _ in 0..2 {
        let (origin, pitch) = (rng.uniform_vector(0.1), rng.uniform(0.07, max_pitch));
        let mut sums: Vec<(V3, Rgb, f32)> = Vec::new();
        cells.clear();
        let accumulate = |point: &Point| {
            let index =
                *cells.entry(compute_cell_key(point.position - origin, pitch)).or_insert(sums.len() as u32) as usize;
            sums.resize(sums.len().max(index + 1), Default::default());
            let sum = &mut sums[index];
            *sum = (sum.0 + point.position, sum.1 + point.colour, sum.2 + 1.0);
            index
        };
        let indices: Vec<usize> = points.iter().map(accumulate).collect();
        for (point, index) in points.iter_mut().zip(indices) {
            let (position, colour, count) = sums[index];
            point.position += point.normal * (point.normal.dot(&(position / count - point.position)) * strength);
            point.colour = point.colour.lerp(&(colour / count), blur);
        }
    }
}

/// Adds offset copies of surface patches, as from tracking errors, and clusters of outliers.
fn add_ghost_points(rng: &SharedRng, points: &mut Vec<Point>) {
    for _ in 0..rng.choose(&[0, 0, 0, 1, 1, 3]) {
        let Some(centre) = rng.choose_optional(points) else { return };
        let (radius, offset) = (rng.uniform(0.25, 0.8), rng.uniform_vector(0.07));
        let patch = points.iter().filter(|point| (point.position - centre.position).norm_squared() < radius * radius);
        let copies: Vec<_> = patch
            .map(|point| Point { position: point.position + offset.component_mul(&v3(1.0, 1.0, 0.3)), ..*point })
            .collect();
        points.extend(copies);
    }
    for _ in 0..rng.choose(&[0, 0, 3, 10, 30]) {
        let Some(source) = rng.choose_optional(points).filter(|source| source.position.z > 0.3) else { continue };
        let centre = source.position + source.normal * rng.uniform(0.05, 0.25);
        points.extend((0..rng.uniform_integer(1, 7)).map(|_| Point {
            position: centre + rng.uniform_vector(0.05),
            item: None,
            ..source
        }));
    }
}

/// Randomly subsamples `points`, as in a sparse map or the vertices of a simplified mesh. Returns the fraction of the
/// furniture's points that is kept.
fn decimate_points(rng: &SharedRng, points: &mut Vec<Point>) -> f32 {
    if !rng.bernoulli(0.4) {
        return 1.0;
    }
    let kept = rng.uniform(0.62, 0.95);
    let kept_of_planes = kept * rng.uniform(0.7, 1.0);
    points.retain(|point| rng.bernoulli(if point.is_planar { kept_of_planes } else { kept }));
    kept
}
