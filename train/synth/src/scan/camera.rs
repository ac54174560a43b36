//! The camera poses of one scan.

use std::f32::consts::{PI, TAU};

use super::crop::Crop;
use super::sensor::Capture;
use crate::colour::Rgb;
use crate::layout::Plan;
use crate::rng::SharedRng;
use crate::space::{Bounds, V3, v3};

pub struct Camera {
    pub position: V3,
    /// The camera's right, up and forward axes.
    pub axes: [V3; 3],
    pub range: f32,
    /// The camera's position error, which causes double walls and seams.
    pub pose_error: V3,
    pub exposure: Rgb,
    /// The offset in pixels between the colour image and the depth image.
    pub colour_shift: [i32; 2],
    /// The maximum depth discontinuity in metres that is interpolated as a surface, which no other view removes.
    pub max_bridged_step: f32,
}

/// Samples the cameras of one scan at several stations. Adds the floor regions that the stations occlude to `crop`.
pub fn sample_cameras(rng: &SharedRng, plan: &Plan, capture: Capture, roughness: f32, crop: &mut Crop) -> Vec<Camera> {
    let camera_height = match capture {
        Capture::Robot => rng.choose_between(0.3, rng.uniform(0.4, 1.0), rng.uniform(1.0, 1.4)),
        _ => rng.uniform(1.15, 1.75),
    };
    let (range, exposure_jitter, shift) =
        (rng.uniform(3.4, 6.0), rng.uniform(0.02, 0.16), rng.choose(&[0, 0, 1, 1, 1, 2]));
    let pose_error = if capture.is_fused() { roughness } else { 1.0 }
        * rng.choose_between(
            if capture.is_fused() { 0.1 } else { 0.5 },
            rng.uniform(0.015, 0.04),
            rng.uniform(0.0, 0.015),
        );
    let bridging_probability = if capture == Capture::Mesh { rng.uniform(0.2, 0.8) } else { rng.uniform(-0.2, 0.6) };
    let max_bridged_step = rng.uniform(0.12, 0.3);
    let build_camera = |position: V3, yaw: f32, pitch: f32| {
        let forward = v3(yaw.cos() * pitch.cos(), yaw.sin() * pitch.cos(), pitch.sin());
        let right = v3(yaw.sin(), -yaw.cos(), 0.0);
        Camera {
            position,
            axes: [right, right.cross(&forward), forward],
            range,
            pose_error: rng.uniform_vector(pose_error).component_mul(&v3(1.0, 1.0, 0.5)),
            exposure: (V3::repeat(1.0) + rng.uniform_vector(exposure_jitter * 0.3))
                * (1.0 + rng.uniform_symmetric(exposure_jitter * 1.5)),
            colour_shift: [0; 2].map(|_| rng.choose(&[-shift, 0, shift])),
            max_bridged_step: rng.choose_between(bridging_probability, max_bridged_step, 0.0),
        }
    };
    let (focus, area) = (crop.focus, if crop.focus.is_some() { 12.0 } else { plan.area() });
    let (station_count, view_count) = match capture {
        Capture::Handheld => (rng.uniform(3.0, 8.0) + area * 0.15, rng.uniform(12.0, 20.0) + area * 0.2),
        Capture::Mesh => (8.0 + area * 0.25, 18.0 + area * 0.2),
        Capture::Robot => (rng.uniform(1.0, 3.5) + area * 0.05, rng.uniform(10.0, 17.0) + area * 0.1),
        Capture::Snapshot => (rng.uniform(1.0, 3.0), rng.uniform(3.0, 7.0)),
    };
    let is_suitable = |point: V3| match focus {
        Some(focus) => (1.1..2.8).contains(&(point - focus).xy().norm()),
        None => (point - plan.size / 2.0).xy().component_div(&plan.size.xy()).amax() < 0.38,
    };
    let stations: Vec<V3> =
        (0..station_count as usize).map(|_| sample_camera_position(rng, plan, camera_height, is_suitable)).collect();
    if capture != Capture::Mesh && plan.area() > 11.0 && rng.bernoulli(0.3) {
        crop.add_floor_hole(stations[0], rng.uniform(0.35, 0.85));
    }
    let targets = plan.items.iter().filter(|item| item.size.norm() > 0.7).map(|item| item.bounds.centre());
    let targets: Vec<V3> =
        targets.filter(|point| focus.is_none_or(|focus| (point - focus).xy().norm() < 2.2)).collect();
    let (first_yaw, tilt) = (rng.uniform_symmetric(PI), -rng.uniform(0.2, 0.42) * camera_height);
    let sample_view = |index: usize| {
        let is_aimed = focus.is_some() || (capture.is_fused() && index % 2 == 1);
        let position_jitter = rng.uniform_vector(if capture.is_fused() { 0.18 } else { 0.03 });
        let Some(target) = rng.choose_optional(&targets).or(focus).filter(|_| is_aimed) else {
            let is_raised = index % if capture == Capture::Mesh { 4 } else { 8 } == 2;
            let pitch = tilt + rng.uniform_symmetric(0.2) + if is_raised { 0.5 } else { 0.0 };
            // A robot rotates a full turn at each station before it moves to the next.
            let station =
                if capture == Capture::Robot { stations[index / 5 % stations.len()] } else { rng.choose(&stations) };
            return build_camera(station + position_jitter, first_yaw + index as f32 * TAU * 0.191, pitch);
        };
        let cost = |station: &V3| ((station - target).xy().norm() - 1.6).abs();
        let candidates = [rng.choose(&stations), rng.choose(&stations)];
        let position = candidates[usize::from(cost(&candidates[1]) < cost(&candidates[0]))] + position_jitter;
        let ray = target + rng.uniform_vector(0.4) - position;
        build_camera(position, ray.y.atan2(ray.x), ray.z.atan2(ray.xy().norm()) * 0.85)
    };
    (0..view_count as usize).map(sample_view).collect()
}

/// Samples a collision-free camera position, preferring one that `is_suitable` accepts.
fn sample_camera_position(rng: &SharedRng, plan: &Plan, camera_height: f32, is_suitable: impl Fn(V3) -> bool) -> V3 {
    let sample_position = || {
        v3(
            rng.uniform(0.4, plan.size.x - 0.4),
            rng.uniform(0.4, plan.size.y - 0.4),
            camera_height + rng.uniform_symmetric(0.1),
        )
    };
    let is_free = |&point: &V3| {
        let body = Bounds { low: point - v3(0.25, 0.25, camera_height * 0.6), high: point + v3(0.25, 0.25, 0.1) };
        !plan.solids.iter().chain(plan.items.iter().map(|item| &item.bounds)).any(|other| other.intersects(&body))
    };
    let sample_positions = || (0..80).map(|_| sample_position());
    sample_positions()
        .filter(|&point| is_suitable(point))
        .chain(sample_positions())
        .find(is_free)
        .unwrap_or_else(sample_position)
}
