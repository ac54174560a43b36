//! Exact sampling and neighbour search on slices of positions.
//!
//! Distances are squared and computed in f32 without FMA, so results depend on neither the CPU nor the thread count.

mod ball;
mod clusters;
mod farthest;
mod grid;
mod nearest;
mod neighbourhood;
#[cfg(test)]
mod tests;
mod tree;

pub use ball::ball_query;
pub use clusters::find_clusters;
pub use farthest::sample_farthest_points;
pub use grid::{Cells, grid_pool};
pub use nearest::{find_nearest_neighbours, query_nearest_neighbours};
pub use neighbourhood::generate_lattice_offsets;
pub(crate) use neighbourhood::{LATTICE_RADIUS, NearestNeighbours};

/// Padding index of a neighbour list that has fewer points than slots.
pub const NONE: u32 = u32::MAX;

/// Returns the minimum and maximum corners of `points`. For an empty input, they are +∞ and -∞.
pub fn compute_bounds(points: impl IntoIterator<Item = [f32; 3]>) -> [[f32; 3]; 2] {
    let [mut low, mut high] = [[f32::INFINITY; 3], [f32::NEG_INFINITY; 3]];
    for point in points {
        for axis in 0..3 {
            low[axis] = fast_min(point[axis], low[axis]);
            high[axis] = fast_max(point[axis], high[axis]);
        }
    }
    [low, high]
}

#[inline(always)]
fn squared_norm([x, y, z]: [f32; 3]) -> f32 {
    x * x + y * y + z * z
}

#[inline(always)]
fn squared_distance(a: [f32; 3], b: [f32; 3]) -> f32 {
    squared_norm([a[0] - b[0], a[1] - b[1], a[2] - b[2]])
}

// Unlike `f32::min` and `f32::max`, these compile to one instruction each. Both return `b` if `a` is NaN.
#[inline(always)]
fn fast_min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn fast_max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
