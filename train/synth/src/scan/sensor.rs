//! The geometric error model of one scan: dropout, depth noise, surface ripple and map drift.

use super::Point;
use super::camera::Camera;
use super::visibility::Observation;
use crate::colour::Rgb;
use crate::rng::{SharedRng, approximate_sine, compute_value_noise};
use crate::shape::Surfel;
use crate::space::{V3, v3};

/// How a scan was captured and reconstructed.
#[derive(Clone, Copy, PartialEq)]
pub enum Capture {
    /// A hand-held RGB-D camera with volumetric fusion: incomplete, with blurred colour.
    Handheld,
    /// A phone or tripod scanner's mesh: nearly complete and strongly smoothed, with sharp textures.
    Mesh,
    /// Raw frames from a robot's low camera, accumulated without fusion.
    Robot,
    /// A few raw frames from one viewpoint.
    Snapshot,
}

impl Capture {
    pub fn sample(rng: &SharedRng) -> Self {
        rng.choose_weighted(&[(53.0, Self::Handheld), (22.0, Self::Mesh), (20.0, Self::Robot), (5.0, Self::Snapshot)])
    }

    pub fn is_fused(self) -> bool {
        matches!(self, Self::Handheld | Self::Mesh)
    }
}

pub struct Sensor {
    seed: u32,
    /// Scales the errors that roughen a plane, from 0 to 1. Most fused scans have planes that are flat to 1 mm.
    pub roughness: f32,
    /// Surfels observed with less than about this quality are dropped.
    min_quality: f32,
    /// Scales the fraction of dark, thin and glossy surfaces that is kept.
    sensitivity: f32,
    /// The spatial frequency of dropout, in patches per metre.
    dropout_frequency: f32,
    /// The standard deviation of per-point noise at about 1 m.
    noise: f32,
    /// The amplitude of each frame's smooth depth error at 1 m. It grows with the square of the distance.
    depth_distortion: f32,
    /// Amplitudes of surface displacement at wavelengths of about 0.15 m and 0.6 m.
    ripple: [f32; 2],
    /// The amplitude of the short-wavelength displacement of all but planar surfaces.
    object_ripple: f32,
    /// The outward displacement of surfaces that fusion causes.
    dilation: f32,
    warp: [V3; 2],
    colour_bleeding: f32,
    /// Interpolates a point's exposure between the mean of all its views (0) and that of its best view (1).
    seam_strength: f32,
}

impl Sensor {
    pub fn new(rng: &SharedRng, capture: Capture) -> Self {
        let (is_fused, warp_limit) = (capture.is_fused(), rng.uniform(0.2, 1.0));
        let roughness =
            rng.choose_between(if is_fused { 0.7 } else { 0.35 }, rng.uniform(0.03, 0.35), rng.uniform(0.35, 1.0));
        let floor_warp = rng.choose_between(0.3, 0.085, 0.03);
        Self {
            seed: rng.sample_seed(),
            roughness,
            min_quality: rng.uniform(0.0, 1.0).powi(2) * if capture == Capture::Handheld { 0.16 } else { 0.04 },
            dropout_frequency: rng.uniform(2.5, 7.0),
            sensitivity: rng.uniform(0.6, 1.4),
            noise: roughness * rng.uniform(0.001, if is_fused { 0.005 } else { 0.009 }),
            depth_distortion: rng.uniform(0.0, if is_fused { 0.003 * roughness } else { 0.011 }),
            ripple: [roughness * rng.uniform(0.002, 0.035), roughness.sqrt() * rng.uniform(0.0, 0.06)],
            object_ripple: rng.choose_between(0.3, rng.uniform(0.025, 0.06), rng.uniform(0.0, 0.025)),
            dilation: rng.uniform(0.0, if is_fused { 0.024 } else { 0.012 }),
            warp: [(); 2].map(|()| rng.uniform_vector(warp_limit).component_mul(&v3(0.07, 0.07, floor_warp))),
            colour_bleeding: rng.uniform(0.1, if capture == Capture::Mesh { 0.4 } else { 0.8 }),
            seam_strength: rng.uniform(0.0, 1.0).powi(2),
        }
    }

    /// Whether an observed surfel is missing from the scan. Dropout is spatially correlated.
    pub fn is_dropped(&self, surfel: &Surfel, observation: &Observation) -> bool {
        let is_weak = surfel.response < 1.0 || observation.quality < self.min_quality * 2.0;
        is_weak && {
            let patch =
                (compute_value_noise(surfel.position * self.dropout_frequency, self.seed) * 1.7 - 0.35).clamp(0.0, 1.0);
            observation.quality < self.min_quality * 2.0 * patch
                || (surfel.response < 1.0 && patch >= surfel.response * self.sensitivity)
        }
    }

    /// Returns the low-frequency displacement of the map at `point`, which curves the walls and the floor.
    pub fn compute_drift(&self, point: V3) -> V3 {
        let phase = (self.seed % 64) as f32 / 64.0;
        self.warp[0] * approximate_sine(point.x * 0.13 + point.z * 0.1 + phase)
            + self.warp[1] * approximate_sine(point.y * 0.11 - phase * 3.0)
    }

    /// Returns the point that `camera` measures for `surfel`. `source_colour` is that of the observation's colour
    /// source.
    pub fn measure_point(
        &self,
        rng: &SharedRng,
        surfel: &Surfel,
        observation: &Observation,
        source_colour: Rgb,
        camera: &Camera,
    ) -> Point {
        let Surfel { position, normal, colour: albedo, wooden, .. } = *surfel;
        let ray = position - camera.position;
        let distance = ray.norm().min(4.0);
        let normal = if normal.dot(&ray) > 0.0 { -normal } else { normal };
        let random = rng.sample_signed_bytes();
        let error = (random[0] + random[1])
            * 1.2
            * self.noise
            * (0.5 + distance * 0.4)
            * (3.0 - 2.0 * surfel.response.min(1.0));
        let phase = camera.position.x * 7.0;
        let distortion =
            approximate_sine(ray.x * 0.9 + ray.z * 0.7 + phase) * approximate_sine(ray.y * 0.8 - ray.z * 0.5 + phase);
        let measured = position + normal * (self.dilation + error) - V3::z() * self.dilation
            + ray * (distortion * self.depth_distortion * distance)
            + v3(random[2], random[3], random[4]) * (0.008 * self.roughness)
            + camera.pose_error;
        let mean_exposure = V3::repeat(observation.exposure_sum / observation.quality);
        let exposure = mean_exposure.lerp(&camera.exposure, self.seam_strength);
        let colour = albedo.lerp(&source_colour, self.colour_bleeding).component_mul(&exposure);
        Point { position: measured, normal, colour, albedo, wooden, is_planar: true, item: None }
    }

    /// Applies ripple and drift to the fused points.
    pub fn distort_surfaces(&self, points: &mut [Point]) {
        for point in points {
            let position = point.position;
            let fine = compute_value_noise(position * 7.0, self.seed ^ 1) - 0.5;
            let coarse = approximate_sine(position.x * 0.8 + position.z * 0.45)
                * approximate_sine(position.y * 0.7 - position.z * 0.6)
                * 0.3;
            // Fusion averages more views of large planes, so their ripple amplitude is lower than that of objects.
            let fine_amplitude = if point.is_planar { self.ripple[0] } else { self.ripple[0].max(self.object_ripple) };
            point.position +=
                point.normal * (fine_amplitude * fine + self.ripple[1] * coarse) + self.compute_drift(position);
        }
    }
}
