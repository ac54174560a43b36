//! Estimates surface normals of a cloud without a mesh.

use groundcap_kernels::points::{NONE, compute_bounds, find_nearest_neighbours};
use rayon::prelude::*;

const NEIGHBOURS: usize = 10;
/// Normals are oriented towards a viewpoint at the room's centre, this many metres above its lowest point.
const VIEWPOINT_HEIGHT: f32 = 1.5;

type Vector = [f32; 3];

fn dot(a: Vector, b: Vector) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn cross(a: Vector, b: Vector) -> Vector {
    [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i])
}

/// The zero vector is returned unchanged.
fn normalise(vector: Vector) -> Vector {
    let length = dot(vector, vector).sqrt().max(1e-20);
    vector.map(|component| component / length)
}

/// Returns for each point the direction of least variance of its neighbours, or zeros if they span no plane.
pub(super) fn estimate_normals(positions: &[Vector]) -> Vec<Vector> {
    let [low, high] = compute_bounds(positions.iter().copied());
    let viewpoint = [(low[0] + high[0]) / 2.0, (low[1] + high[1]) / 2.0, low[2] + VIEWPOINT_HEIGHT];
    let normal = |(list, values): (&[u32], &Vector)| {
        let to_offset = |other: Vector| [0, 1, 2].map(|axis| other[axis] - values[axis]);
        let normal = compute_least_variance_direction(
            list.iter().filter(|&&row| row != NONE).map(|&row| to_offset(positions[row as usize])),
        );
        if dot(normal, to_offset(viewpoint)) < 0.0 { normal.map(|along| -along) } else { normal }
    };
    find_nearest_neighbours(positions, NEIGHBOURS).par_chunks(NEIGHBOURS).zip(positions).map(normal).collect()
}

fn compute_least_variance_direction(points: impl Iterator<Item = Vector>) -> Vector {
    let (mut count, mut sum, mut products) = (0.0, [0.0; 3], [[0.0; 3]; 3]);
    for point in points {
        count += 1.0;
        for row in 0..3 {
            sum[row] += point[row];
            products[row] = [0, 1, 2].map(|column| products[row][column] + point[row] * point[column]);
        }
    }
    let trace = (products[0][0] + products[1][1] + products[2][2]).max(1e-20);
    let [x, y, z] = [0, 1, 2].map(|i| [0, 1, 2].map(|j| (products[i][j] - sum[i] * sum[j] / count) / trace));
    // Power iteration on the adjugate finds the covariance's eigenvector with the smallest eigenvalue.
    let adjugate = [cross(y, z), cross(z, x), cross(x, y)];
    let longest = adjugate.into_iter().max_by(|&a, &b| dot(a, a).total_cmp(&dot(b, b))).unwrap_or_default();
    (0..2).fold(normalise(longest), |normal, _| normalise(adjugate.map(|row| dot(row, normal))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normals_of_a_floor_and_a_wall_face_into_the_room() {
        let grid = || (0..400).map(|at| [(at / 20) as f32 / 20.0, (at % 20) as f32 / 20.0]);
        let floor = grid().map(|[u, v]| [u, v, 0.0]);
        let normals = estimate_normals(&floor.chain(grid().map(|[u, v]| [3.0 + u, 3.0 - u, v])).collect::<Vec<_>>());
        assert!(normals[..400].iter().all(|normal| normal[2] > 0.999));
        assert!(normals[400..].iter().all(|&normal| dot(normal, normalise([-1.0, -1.0, 0.0])) > 0.999));
        assert_eq!(estimate_normals(&[[1.0; 3]; 2]), [[0.0; 3]; 2]);
    }
}
