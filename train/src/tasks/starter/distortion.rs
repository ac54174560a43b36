//! Simulates the spatially varying defects of real scans: warped surfaces, uneven brightness and irregular holes.

use groundcap_scene::Cloud;
use rand::{Rng, RngExt};

const WAVE_COUNT: usize = 4;
/// At strength 1: the displacement in metres, and the relative change of brightness.
const MAX_DISPLACEMENT: f32 = 0.03;
const MAX_BRIGHTNESS_CHANGE: f32 = 0.25;
/// The probabilities of warping, shading and holes. Many real scans have none of these defects.
const DEFECT_PROBABILITIES: [f32; 3] = [0.6, 0.75, 0.5];

/// A smooth random function of position, mostly between -1 and 1: a sum of plane waves.
struct NoiseField {
    /// Each wave's cycles per metre along the axes, and its phase.
    waves: [([f32; 3], f32); WAVE_COUNT],
}

impl NoiseField {
    fn sample(wavelength: f32, rng: &mut impl Rng) -> Self {
        let sample_wave = |()| ([(); 3].map(|()| rng.random_range(-1.0..1.0) / wavelength), rng.random());
        Self { waves: [(); WAVE_COUNT].map(sample_wave) }
    }

    fn evaluate(&self, [x, y, z]: [f32; 3]) -> f32 {
        let evaluate_wave = |&([a, b, c], phase): &([f32; 3], f32)| {
            // A piecewise parabola approximates the sine at a much lower cost.
            let cycles = (a * x + b * y + c * z + phase).abs();
            let offset = 2.0 * (cycles - cycles as i32 as f32) - 1.0;
            4.0 * offset * (1.0 - offset.abs())
        };
        self.waves.iter().map(evaluate_wave).sum::<f32>() / 2.0
    }
}

/// Applies each defect with its probability, at a random strength up to `max_strength`, where 1 approximates the
/// lowest-quality hand-held scans. Also returns the indices of the remaining points.
pub(super) fn distort_scan(cloud: &Cloud, max_strength: f32, rng: &mut impl Rng) -> (Cloud, Vec<usize>) {
    let [warp_strength, shading_strength, hole_strength] =
        DEFECT_PROBABILITIES.map(|probability| max_strength * (1.0 - rng.random::<f32>() / probability).max(0.0));
    let warp = [(); 3].map(|()| NoiseField::sample(1.0, rng));
    let (shading, holes) = (NoiseField::sample(0.6, rng), NoiseField::sample(rng.random_range(0.2..1.2), rng));
    let is_kept = |&point: &usize| point == 0 || hole_strength * holes.evaluate(cloud.positions[point]) < 0.5;
    let kept_indices: Vec<usize> = (0..cloud.len()).filter(is_kept).collect();
    let warp_point = |&point: &usize| {
        let position = cloud.positions[point];
        [0, 1, 2].map(|axis| position[axis] + MAX_DISPLACEMENT * warp_strength * warp[axis].evaluate(position))
    };
    let shade_points = |colours: &Vec<[u8; 3]>| {
        let shade_point = |&point: &usize| {
            let gain = 1.0 + MAX_BRIGHTNESS_CHANGE * shading_strength * shading.evaluate(cloud.positions[point]);
            colours[point].map(|level| (f32::from(level) * gain) as u8)
        };
        kept_indices.iter().map(shade_point).collect()
    };
    let positions = kept_indices.iter().map(warp_point).collect();
    (Cloud { positions, colours: cloud.colours.as_ref().map(shade_points) }, kept_indices)
}
