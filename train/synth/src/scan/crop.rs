//! The region of a room that a scan covers.

use std::f32::consts::PI;

use super::sensor::Capture;
use crate::layout::Plan;
use crate::rng::{SharedRng, approximate_sine};
use crate::space::{Pose, V3, v3};

pub struct Crop {
    /// The centre of a partial scan.
    pub focus: Option<V3>,
    radius: f32,
    /// Points on the +y side of this pose are removed.
    edge: Option<Pose>,
    max_height: f32,
    /// The amplitude by which `max_height` varies along the walls.
    height_variation: f32,
    /// The amplitude of the short-wavelength irregularity of all borders.
    roughness: f32,
    /// Centres and radii of unobserved regions.
    holes: Vec<(V3, f32)>,
}

impl Crop {
    pub fn new(rng: &SharedRng, plan: &Plan, capture: Capture) -> Self {
        let large_items: Vec<V3> =
            plan.items.iter().filter(|item| item.size.min() > 0.4).map(|item| item.bounds.centre()).collect();
        let focus_probability = match capture {
            Capture::Snapshot => 1.0,
            Capture::Handheld if plan.area() > 9.0 => 0.05 + plan.area() * 0.005,
            _ => 0.0,
        };
        let focus = rng
            .choose_optional(&large_items)
            .filter(|_| rng.bernoulli(focus_probability))
            .map(|focus| focus.lerp(&(plan.size / 2.0), 0.3));
        let yaw = rng.choose_between(0.5, rng.uniform_symmetric(PI), rng.uniform_integer(0, 3) as f32 * PI / 2.0);
        let edge = Pose::new(plan.size / 2.0, yaw).translated(0.0, plan.area().sqrt() * rng.uniform(0.15, 0.45), 0.0);
        let (max_height, height_variation) = match capture {
            Capture::Robot if rng.bernoulli(0.75) => (rng.uniform(0.95, 1.6), rng.uniform(0.0, 0.06)),
            Capture::Handheld if rng.bernoulli(0.6) => (rng.uniform(1.45, 2.4), rng.uniform(0.05, 0.4)),
            _ => (rng.choose_between(0.3, rng.uniform(1.9, 2.5), 9.0), 0.0),
        };
        let hole_count = if capture == Capture::Handheld { rng.uniform_integer(0, 3) } else { 0 };
        let sample_hole = |_| {
            let centre =
                v3(rng.uniform(0.0, plan.size.x), rng.uniform(0.0, plan.size.y), rng.choose(&[-0.2, -0.2, 2.2]));
            (centre, rng.uniform(0.35, 0.9))
        };
        Self {
            focus,
            radius: rng.choose_between(0.6, rng.uniform(2.0, 3.4), 99.0),
            edge: (focus.is_none() && capture != Capture::Mesh && rng.bernoulli(0.18)).then_some(edge),
            max_height,
            height_variation,
            roughness: if capture == Capture::Handheld { rng.uniform(0.0, 0.14) } else { rng.uniform(0.0, 0.03) },
            holes: (0..hole_count).map(sample_hole).collect(),
        }
    }

    /// Removes the floor within `radius` of `position`, which the operator or robot occludes.
    pub fn add_floor_hole(&mut self, position: V3, radius: f32) {
        // The centre lies below the floor, so that the sphere removes little above it.
        self.holes.push((v3(position.x, position.y, -2.0), radius.hypot(2.0)));
    }

    /// Returns an upper bound on the z of the points in the crop.
    pub fn get_height_limit(&self) -> f32 {
        self.max_height + 2.0 * self.height_variation + self.roughness
    }

    pub fn contains(&self, point: V3) -> bool {
        let offset = self.roughness
            * approximate_sine(point.x * 1.3 + point.z * 0.9)
            * approximate_sine(point.y * 1.1 - point.z * 0.7 + 0.2);
        let variation =
            approximate_sine(point.x * 0.23) + approximate_sine(point.y * 0.17 + self.height_variation * 20.0);
        point.z + offset < self.max_height + self.height_variation * variation
            && self.focus.is_none_or(|focus| (point - focus).xy().norm() + offset < self.radius)
            && self.edge.is_none_or(|edge| edge.to_local(point).y + offset < 0.0)
            && self.holes.iter().all(|(centre, radius)| (point - centre).norm_squared() > radius * radius + offset)
    }
}
