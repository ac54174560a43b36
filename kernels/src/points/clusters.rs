//! Euclidean clustering of points.

use candle_core::Result;

use super::tree::Bounds;
use super::{NONE, squared_distance};
use crate::coordinates::{MAX_COORDINATE, SparseCoordinates, VoxelCoordinate};
use crate::neighbour_table::HostNeighbourTable;

/// Returns the connected components of at least `min_size` points, where points with equal labels closer than `radius`
/// are connected. Points labelled [`NONE`] are excluded. Each cluster starts with its lowest index, and clusters are
/// sorted by that index.
pub fn find_clusters(points: &[[f32; 3]], labels: &[u32], radius: f32, min_size: usize) -> Result<Vec<Vec<u32>>> {
    let labelled: Vec<u32> = (0..)
        .zip(points.iter().zip(labels))
        .filter_map(|(index, (_, &label))| (label != NONE).then_some(index))
        .collect();
    let position = |index: u32| points[labelled[index as usize] as usize];
    let origin = Bounds::from_points((0..labelled.len() as u32).map(position)).low;
    // Distant points are clamped to the outermost cells, which affects only the speed.
    let (coordinates, cells) = SparseCoordinates::from_coordinates(labelled.iter().map(|&point| VoxelCoordinate {
        batch_index: labels[point as usize],
        cell:
            [0, 1, 2].map(|axis| (((points[point as usize][axis] - origin[axis]) / radius) as u32).min(MAX_COORDINATE)),
    }))?;
    let (neighbour_table, cells) = (coordinates.build_neighbour_table(), HostNeighbourTable::new(cells.into(), 1));
    // Visited points are removed from their cell, so that dense regions are not searched repeatedly.
    let (mut unvisited, mut spans) = (Vec::with_capacity(labelled.len()), Vec::with_capacity(coordinates.iter().len()));
    for cell in 0..coordinates.iter().len() {
        let start = unvisited.len();
        unvisited.extend(cells.get_inverse().get_references(cell).iter().map(|&[index, _]| (index, position(index))));
        spans.push(start..unvisited.len());
    }
    let (mut clusters, mut is_visited) = (Vec::new(), vec![false; labelled.len()]);
    for seed in 0..labelled.len() as u32 {
        if is_visited[seed as usize] {
            continue;
        }
        let (mut cluster, mut next) = (vec![seed], 0);
        while let Some(&index) = cluster.get(next) {
            let (centre, cell) = (position(index), cells.index[index as usize] as usize);
            for &cell in neighbour_table[27 * cell..][..27].iter().filter(|&&cell| cell != NONE) {
                let span = &mut spans[cell as usize];
                for slot in span.clone().rev() {
                    let (other, position) = unvisited[slot];
                    if squared_distance(position, centre) < radius * radius {
                        span.end -= 1;
                        unvisited[slot] = unvisited[span.end];
                        is_visited[other as usize] = true;
                        cluster.extend((other != seed).then_some(other));
                    }
                }
            }
            next += 1;
        }
        if cluster.len() >= min_size {
            clusters.push(cluster.into_iter().map(|index| labelled[index as usize]).collect());
        }
    }
    Ok(clusters)
}
