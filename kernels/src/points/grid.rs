//! Voxel grid pooling.

use rayon::prelude::*;

use super::tree::Bounds;

/// The occupied cells of a grid, sorted by z, then y, then x.
#[derive(Clone, Debug, PartialEq)]
pub struct Cells {
    /// Mean position of each cell's points.
    pub centroids: Vec<[f32; 3]>,
    /// For each input point, its index in `centroids`.
    pub cell_of_point: Vec<u32>,
}

/// Groups points into cubic cells of edge length `size`, with the origin at the points' minimum corner.
pub fn grid_pool(points: &[[f32; 3]], size: f32) -> Cells {
    let origin = Bounds::from_points(points.iter().copied()).low;
    let key = |(point, index): (&[f32; 3], u32)| {
        let cell_coordinate = |axis: usize| u128::from(((point[axis] - origin[axis]) / size) as u32);
        cell_coordinate(2) << 96 | cell_coordinate(1) << 64 | cell_coordinate(0) << 32 | u128::from(index)
    };
    let mut keys: Vec<u128> = points.iter().zip(0..).map(key).collect();
    keys.par_sort_unstable();

    let mut cells = Cells { centroids: Vec::new(), cell_of_point: vec![0; points.len()] };
    for members in keys.chunk_by(|a, b| a >> 32 == b >> 32) {
        let mut sum = [0.0; 3];
        for index in members.iter().map(|&key| key as u32 as usize) {
            cells.cell_of_point[index] = cells.centroids.len() as u32;
            sum = std::array::from_fn(|axis| sum[axis] + points[index][axis]);
        }
        cells.centroids.push(sum.map(|total| total / members.len() as f32));
    }
    cells
}
