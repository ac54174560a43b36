//! PointGroup's two augmentations: a random crop and elastic distortion.

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;

use crate::data::store::compute_bounding_box;

/// The initial side of the crop window, and its decrement per attempt, in metres.
const WINDOW: [f64; 2] = [10.24, 0.64];
/// The grid spacing and the magnitude of each displacement field, in voxels.
const FIELDS: [[f32; 2]; 2] = [[12.0, 40.0], [40.0, 160.0]];

/// Returns the indices in a random window that shrinks until it has at most `max_points`. The result is never empty.
pub(super) fn sample_crop(positions: &[[f32; 3]], max_points: usize, rng: &mut impl Rng) -> Vec<usize> {
    let (mut rows, mut side) = (Vec::from_iter(0..positions.len()), WINDOW[0]);
    while rows.len() > max_points && side > 0.0 {
        let centre = positions[rng.random_range(0..positions.len())];
        let is_inside = |row: &usize| (0..2).all(|at| f64::from(positions[*row][at] - centre[at]).abs() <= side / 2.0);
        rows = (0..positions.len()).filter(is_inside).collect();
        side -= WINDOW[1];
    }
    rows.truncate(max_points);
    rows
}

/// Displaces each coordinate by two blurred Gaussian noise fields.
pub(super) fn apply_elastic_distortion(coordinates: &mut [[f32; 3]], rng: &mut impl Rng) {
    for [spacing, strength] in FIELDS {
        let bounds = compute_bounding_box(coordinates.iter().copied()).unwrap_or_default();
        // Two grid nodes of padding on each side prevent boundary effects of the blur at the points.
        let nodes = bounds.size.map(|size| (size as f32 / spacing) as usize + 6);
        let low = [0, 1, 2].map(|axis| (bounds.center[axis] - bounds.size[axis] / 2.0) as f32 - 2.0 * spacing);
        let strides = [1, nodes[0], nodes[0] * nodes[1]];
        let mut field: Vec<[f32; 3]> =
            (0..strides[2] * nodes[2]).map(|_| [(); 3].map(|()| rng.sample(StandardNormal))).collect();
        for stride in strides.into_iter().cycle().take(6) {
            let at = |node: usize| field.get(node).copied().unwrap_or_default();
            let blurred = |node: usize| {
                [0, 1, 2]
                    .map(|axis| (at(node.wrapping_sub(stride))[axis] + at(node)[axis] + at(node + stride)[axis]) / 3.0)
            };
            field = (0..field.len()).map(blurred).collect();
        }
        for point in &mut *coordinates {
            let along = [0, 1, 2].map(|axis| (point[axis] - low[axis]) / spacing);
            for corner in (0..8).map(|bits: usize| [0, 1, 2].map(|axis| along[axis] as usize + (bits >> axis & 1))) {
                let weight: f32 = (0..3).map(|axis| 1.0 - (along[axis] - corner[axis] as f32).abs()).product();
                let shift = field[(0..3).map(|axis| corner[axis] * strides[axis]).sum::<usize>()];
                *point = [0, 1, 2].map(|axis| point[axis] + strength * weight * shift[axis]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_pcg::Pcg64Mcg;

    use super::*;

    #[test]
    fn elastic_distortion_is_smooth_and_bounded() {
        let line: Vec<[f32; 3]> = (0..400).map(|at| [at as f32 - 100.0, 7.0, 0.0]).collect();
        let mut distorted = line.clone();
        apply_elastic_distortion(&mut distorted, &mut Pcg64Mcg::seed_from_u64(1));
        let compute_distance =
            |a: &[f32; 3], b: &[f32; 3]| (0..3).map(|axis| (a[axis] - b[axis]).powi(2)).sum::<f32>().sqrt();
        let moved = line.iter().zip(&distorted).map(|(a, b)| compute_distance(a, b)).sum::<f32>() / 400.0;
        assert!((5.0..50.0).contains(&moved), "{moved}");
        assert!(distorted.windows(2).all(|pair| compute_distance(&pair[0], &pair[1]) < 3.0));
    }

    #[test]
    fn crop_is_one_contiguous_window() {
        let line: Vec<[f32; 3]> = (0..2000).map(|at| [at as f32 / 100.0, 0.0, 0.0]).collect();
        let rng = &mut Pcg64Mcg::seed_from_u64(1);
        assert_eq!(sample_crop(&line, 2000, rng).len(), 2000);
        let rows = sample_crop(&line, 500, rng);
        assert!((200..=500).contains(&rows.len()) && rows.windows(2).all(|pair| pair[1] == pair[0] + 1));
    }
}
