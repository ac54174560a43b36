//! Triangulates polygons, and samples points on triangles.

use groundcap_scene::Scan;

use crate::Appearance;

/// The mean distance between samples, in metres.
const SAMPLE_SPACING: f32 = 0.02;
/// The maximum sample count. A mesh that exceeds it is assumed not to be in metres, and is not sampled.
const MAX_SAMPLE_COUNT: f64 = 50e6;
/// The increments of the R2 low-discrepancy sequence in the unit square.
const R2_INCREMENTS: [f64; 2] = [0.754_877_666_246_692_7, 0.569_840_290_998_053_2];

/// Appends one point per `SAMPLE_SPACING` squared of each triangle's area, rounded down.
///
/// The colour comes from `appearance` if there is one, and otherwise from the vertex colours of `scan`.
pub fn sample_triangles(scan: &mut Scan, triangles: &[[u32; 3]], appearance: Option<&Appearance>) {
    let cloud = &mut scan.cloud;
    // The indices refer to the stored vertices, so they are invalid if non-finite vertices were dropped.
    if cloud.len() != scan.stored_points {
        return;
    }
    let count_samples = |triangle: &[u32; 3]| {
        compute_area(triangle.map(|vertex| cloud.positions[vertex as usize])) / (SAMPLE_SPACING * SAMPLE_SPACING)
    };
    let sample_counts: Vec<f32> = triangles.iter().map(count_samples).collect();
    if !(0.0..MAX_SAMPLE_COUNT).contains(&sample_counts.iter().copied().map(f64::from).sum()) {
        return;
    }
    for (&triangle, sample_count) in triangles.iter().zip(sample_counts) {
        for index in 1..=sample_count as u32 {
            let [u, v] = R2_INCREMENTS.map(|increment| (f64::from(index) * increment).fract() as f32);
            let weights = if u + v > 1.0 { [u + v - 1.0, 1.0 - u, 1.0 - v] } else { [1.0 - u - v, u, v] };
            cloud.positions.push(interpolate(triangle.map(|vertex| cloud.positions[vertex as usize]), weights));
            if let Some(colours) = &mut cloud.colours {
                let colour = match appearance {
                    Some(appearance) => appearance.sample_rgb(triangle, weights),
                    None => interpolate(triangle.map(|vertex| colours[vertex as usize].map(f32::from)), weights)
                        .map(|channel| channel.round() as u8),
                };
                colours.push(colour);
            }
        }
    }
}

/// Splits a convex polygon into triangles that share its first vertex.
pub fn triangulate_fan<T: Copy>(polygon: &[T]) -> impl Iterator<Item = [T; 3]> {
    polygon.array_windows().skip(1).map(|&[second, third]| [polygon[0], second, third])
}

/// Interpolates the values of a triangle's vertices at the barycentric coordinates `weights`.
pub fn interpolate<const N: usize>(values: [[f32; N]; 3], weights: [f32; 3]) -> [f32; N] {
    std::array::from_fn(|axis| values.iter().zip(weights).map(|(value, weight)| value[axis] * weight).sum())
}

fn compute_area([a, b, c]: [[f32; 3]; 3]) -> f32 {
    let cross = |i: usize, j: usize| (b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i]);
    (cross(0, 1).powi(2) + cross(1, 2).powi(2) + cross(2, 0).powi(2)).sqrt() / 2.0
}
