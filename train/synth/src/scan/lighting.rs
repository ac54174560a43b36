//! Illumination with soft shadows, and the colour camera's response.

use super::Point;
use crate::colour::Rgb;
use crate::kinds::Kind;
use crate::layout::Plan;
use crate::rng::{SharedRng, approximate_sine, compute_value_noise};
use crate::shape::Surfel;
use crate::space::{V3, v3};

/// The side of a cell of [`DensityGrid`], in metres.
const CELL_SIZE: f32 = 0.1;
const MAX_LOCAL_LIGHTS: usize = 2;

/// For each cell, how many of the 27 cells around it contain a surface.
struct DensityGrid {
    counts: Vec<u8>,
    shape: [usize; 3],
}

impl DensityGrid {
    /// The grid extends this many cells beyond the room on each side.
    const MARGIN: usize = 3;

    fn new(room_size: V3, surfels: &[&Surfel]) -> Self {
        let shape = [0, 1, 2].map(|axis| (room_size[axis] / CELL_SIZE) as usize + 2 * Self::MARGIN);
        let mut grid = Self { counts: vec![0; shape.iter().product()], shape };
        // The ceiling is the light source, so its surfels are excluded from the occluders.
        for surfel in surfels.iter().step_by(2).filter(|surfel| surfel.position.z < room_size.z - 0.05) {
            let index = grid.get_index(surfel.position);
            grid.counts[index] = 1;
        }
        for stride in [1, shape[0], shape[0] * shape[1]] {
            let source = grid.counts.clone();
            grid.counts.iter_mut().zip(&source[stride..]).for_each(|(count, next)| *count += next);
            grid.counts[stride..].iter_mut().zip(&source).for_each(|(count, previous)| *count += previous);
        }
        grid
    }

    fn get_index(&self, point: V3) -> usize {
        let coordinate = |value: f32, axis: usize| {
            ((value * (1.0 / CELL_SIZE) + Self::MARGIN as f32) as u32 as usize).min(self.shape[axis] - 1)
        };
        (coordinate(point.z, 2) * self.shape[1] + coordinate(point.y, 1)) * self.shape[0] + coordinate(point.x, 0)
    }

    /// Returns the fraction of light that passes along `step_count` steps from `origin`.
    fn compute_transmittance(&self, origin: V3, step: V3, step_count: usize) -> f32 {
        let count_at = |index: usize| u32::from(self.counts[self.get_index(origin + step * index as f32)]);
        let density = (0..step_count).map(count_at).sum::<u32>() as f32 / 14.0;
        1.0 / (1.0 + density + density * density)
    }
}

struct Light {
    position: V3,
    intensity: Rgb,
    /// The distance at which the intensity has halved.
    range: f32,
}

fn sample_tint(warmth: f32) -> Rgb {
    v3(1.0 + warmth * 0.5, 1.0 - warmth * 0.15, 1.0 - warmth * 1.2)
}

fn sample_lights(rng: &SharedRng, plan: &Plan) -> Vec<Light> {
    let local_light = |item: &crate::layout::Item| match item.shape.kind {
        Kind::Window | Kind::Blinds if rng.bernoulli(0.6) => Some(Light {
            position: item.bounds.centre() + item.pose.rotate(V3::y() * 0.4),
            intensity: sample_tint(-rng.uniform(0.0, 0.3)) * rng.uniform(0.4, 2.5),
            range: rng.uniform(1.0, 2.5),
        }),
        Kind::FloorLamp | Kind::TableLamp | Kind::WallLamp if rng.bernoulli(0.4) => Some(Light {
            position: v3(item.bounds.centre().x, item.bounds.centre().y, item.bounds.high.z),
            intensity: sample_tint(rng.uniform(0.1, 0.5)) * rng.uniform(1.0, 4.0),
            range: rng.uniform(0.4, 1.0),
        }),
        _ => None,
    };
    let ceiling_light = |_| Light {
        position: v3(rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9), 0.95).component_mul(&plan.size),
        intensity: sample_tint(rng.uniform(-0.1, 0.2)) * rng.uniform(0.6, 2.0),
        range: rng.uniform(1.5, 4.0),
    };
    plan.items.iter().filter_map(local_light).take(MAX_LOCAL_LIGHTS).chain((0..2).map(ceiling_light)).collect()
}

/// Multiplies the points' colours by the illumination, normalised to a mean of about 1 as auto-exposure does.
pub fn apply_lighting(rng: &SharedRng, plan: &Plan, surfels: &[&Surfel], points: &mut [Point]) {
    let (grid, lights) = (DensityGrid::new(plan.size, surfels), sample_lights(rng, plan));
    let (ambient, bounce) = (rng.uniform(0.15, 0.9), rng.uniform(0.02, 0.25));
    let illuminate = |point: &Point| {
        let random = rng.sample_signed_bytes();
        let origin = point.position + point.normal * 0.22 + v3(random[0], random[1], random[2]) * 0.02;
        let openness = grid.compute_transmittance(origin, (point.normal * 0.7 + V3::z()) * 0.14, 4);
        let direct = lights.iter().map(|light| {
            let offset = light.position - point.position;
            let distance = offset.norm().max(0.01);
            let strength =
                (point.normal.dot(&offset) / distance * 0.8 + 0.2).max(0.0) / (1.0 + (distance / light.range).powi(2));
            let step_count = if strength > 0.04 { ((distance * 4.0) as usize).saturating_sub(2).min(5) } else { 0 };
            light.intensity * (strength * grid.compute_transmittance(origin, offset * (0.25 / distance), step_count))
        });
        // The square root approximates the camera's gamma.
        direct.sum::<Rgb>().add_scalar(ambient * (openness + bounce)).map(f32::sqrt)
    };
    // Consecutive points are mostly neighbours on one surface, and then share one evaluation.
    let mut illumination: Vec<Rgb> = Vec::with_capacity(points.len());
    for pair in points.chunks(2) {
        let (first, light) = (&pair[0], illuminate(&pair[0]));
        let is_adjacent = |point: &Point| {
            point.normal.dot(&first.normal) > 0.8 && (point.position - first.position).norm_squared() < 0.003
        };
        illumination.extend(pair.iter().map(|point| if is_adjacent(point) { light } else { illuminate(point) }));
    }
    let mean = illumination.iter().sum::<Rgb>() / points.len() as f32;
    let strength = rng.uniform(0.45, 1.35);
    for (point, light) in points.iter_mut().zip(illumination) {
        // Albedos above 1 mark emitters: daylight and lit lamp shades.
        if point.albedo.max() <= 1.0 {
            let gain = V3::repeat(1.0).lerp(&light.component_div(&mean), strength);
            point.colour.component_mul_assign(&gain.map(|value| value.clamp(0.15, 1.45)));
        }
    }
}

/// Applies white balance, gain, saturation, contrast, glare and noise to `points`. Returns the resulting white point.
pub fn apply_camera_response(rng: &SharedRng, points: &mut [Point]) -> Rgb {
    // Auto-exposure reduces the gain in a bright room, so that white walls are rendered light grey.
    let max_gain = rng.choose_between(0.2, rng.uniform(0.55, 0.75), rng.uniform(0.3, 0.58)) * points.len() as f32
        / points.iter().map(|point| point.colour.mean()).sum::<f32>();
    let warmth = rng.choose_between(0.5, rng.uniform(0.0, 0.22), rng.uniform_symmetric(0.07));
    let white = (sample_tint(warmth) + rng.uniform_vector(0.02)) * rng.uniform(0.7, 1.15).min(max_gain);
    let cast = v3(1.0, 0.15, -1.1) * rng.uniform_symmetric(0.07) + rng.uniform_vector(0.015);
    let (saturation, contrast, haze) = (rng.uniform(0.65, 1.15), rng.uniform(-0.15, 0.5), rng.uniform(-0.025, 0.045));
    let (unevenness, mottling) = (rng.uniform(0.05, 0.6), rng.uniform(0.02, 0.25));
    let (glare, grain, seed) =
        (rng.choose_between(0.4, rng.uniform(0.5, 2.5), 0.0), rng.uniform(0.04, 0.18).powi(2), rng.sample_seed());
    // Specular reflection is independent of the albedo, so black surfaces are not uniform.
    let (sheen, sheen_direction) = (rng.uniform(0.0, 0.09), rng.uniform_vector(0.5) + V3::z() * 0.4);
    for point in points {
        let position = point.position;
        let [coarse_noise, fine_noise] =
            [0.9, 8.0].map(|frequency| compute_value_noise(position * frequency, seed) - 0.5);
        let mottle = 1.0 + mottling * fine_noise * if point.is_planar { 0.4 } else { 1.6 };
        let random = rng.sample_signed_bytes();
        let gain = (1.0 + unevenness * coarse_noise) * mottle * (1.0 + grain * 2.0 * random[0]);
        let tint = white + cast * approximate_sine(position.x * 0.17 + position.y * 0.11);
        let colour = V3::repeat(point.colour.mean()).lerp(&point.colour, saturation).component_mul(&tint) * gain;
        let reflection = sheen * (point.normal.dot(&sheen_direction) + fine_noise * 1.5 + coarse_noise + 0.2).max(0.0);
        let stray_light = haze
            + reflection * (1.0 - colour.max()).max(0.0)
            + glare * (coarse_noise + fine_noise * 0.15 - 0.26).max(0.0);
        let curve = |value: f32| value + contrast * (value * value * (3.0 - 2.0 * value) - value);
        point.colour = colour.map(|value| curve(value.clamp(0.0, 1.0)) + stray_light)
            + v3(random[1], random[2], random[3]) * (grain * 0.3);
    }
    white
}
