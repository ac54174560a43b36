use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::*;

/// Generates a cluster with distant outliers, a planar lattice, duplicated positions, and uniform random points.
fn generate_clouds(count: usize) -> [Vec<[f32; 3]>; 4] {
    let mut rng = Pcg64Mcg::seed_from_u64(count as u64);
    let scattered: Vec<[f32; 3]> = (0..count).map(|_| rng.random::<[f32; 3]>().map(|x| 2.0 * x - 1.0)).collect();
    let side = count.isqrt().max(1);
    let lattice = (0..count).map(|i| [(i % side) as f32 / 8.0, (i / side) as f32 / 8.0, 0.0]).collect();
    let repeated = (0..count).map(|i| scattered[i % 3]).collect();
    let outliers = scattered.iter().enumerate().map(|(i, p)| p.map(|x| x * if i % 97 == 5 { 1e4 } else { 1.0 }));
    [outliers.collect(), lattice, repeated, scattered]
}

fn generate_small_clouds() -> impl Iterator<Item = Vec<[f32; 3]>> {
    [0, 1, 2, 5, 16, 17, 130, 1100].into_iter().flat_map(generate_clouds)
}

fn assert_nearest_neighbours(points: &[[f32; 3]], centre: [f32; 3], list: &[u32]) {
    let mut expected: Vec<f32> = points.iter().map(|&point| squared_distance(point, centre)).collect();
    expected.sort_by(f32::total_cmp);
    expected.truncate(list.len());
    let (actual, padding) = list.split_at(expected.len());
    let distances: Vec<f32> = actual.iter().map(|&index| squared_distance(points[index as usize], centre)).collect();
    assert_eq!(distances, expected);
    assert!(padding.iter().all(|&index| index == NONE));
    assert!(actual.iter().enumerate().all(|(rank, index)| !actual[..rank].contains(index)));
}

#[test]
fn nearest_neighbours_match_brute_force() {
    for points in generate_small_clouds() {
        for k in [1, 8, 16] {
            let lists = find_nearest_neighbours(&points, k);
            assert_eq!(lists.len(), points.len() * k);
            for (index, list) in lists.chunks(k).enumerate() {
                assert_eq!(list[0] as usize, index);
                assert_nearest_neighbours(&points, points[index], list);
            }
        }
        let [centres, ..] = generate_clouds(37);
        for (list, &centre) in query_nearest_neighbours(&points, &centres, 128).chunks(128).zip(&centres) {
            assert_nearest_neighbours(&points, centre, list);
        }
    }
}

#[test]
fn farthest_points_match_brute_force() {
    for points in generate_small_clouds().filter(|points| !points.is_empty()) {
        let block = 1 << points.len().ilog2().min(10);
        let mut tie_order: Vec<usize> = (0..points.len()).collect();
        tie_order.sort_by_key(|&index| (index % block).reverse_bits());
        let (mut distances, mut expected) = (vec![1e10_f32; points.len()], 0);
        for sample in sample_farthest_points(&points, 70) {
            assert_eq!(sample as usize, expected);
            for (distance, &point) in distances.iter_mut().zip(&points) {
                *distance = distance.min(squared_distance(point, points[expected]));
            }
            expected = tie_order.iter().fold(0, |best, &i| if distances[i] > distances[best] { i } else { best });
        }
    }
}

#[test]
fn grid_pool_matches_brute_force() {
    for points in generate_small_clouds() {
        let origin = [0, 1, 2].map(|axis| points.iter().map(|point| point[axis]).fold(f32::INFINITY, f32::min));
        let mut members = BTreeMap::<_, Vec<usize>>::new();
        for (index, point) in points.iter().enumerate() {
            members.entry([2, 1, 0].map(|axis| ((point[axis] - origin[axis]) / 0.3) as u64)).or_default().push(index);
        }
        let cells = grid_pool(&points, 0.3);
        assert_eq!(cells.centroids.len(), members.len());
        for (cell, members) in members.values().enumerate() {
            let mean = |axis: usize| members.iter().map(|&i| points[i][axis]).sum::<f32>() / members.len() as f32;
            assert_eq!(cells.centroids[cell], [0, 1, 2].map(mean));
            assert!(members.iter().all(|&index| cells.cell_of_point[index] as usize == cell));
        }
    }
}

#[test]
fn ball_query_returns_distinct_points_within_radius() {
    for points in generate_small_clouds() {
        let [centres, ..] = generate_clouds(40);
        for (pair, &centre) in ball_query(&points, &centres, 0.25).chunks(2).zip(&centres) {
            let inside = |index: &u32| squared_distance(points[*index as usize], centre) < 0.0625;
            let actual: Vec<u32> = pair.iter().copied().take_while(|&index| index != NONE).collect();
            assert_eq!(actual.len(), (0..points.len() as u32).filter(inside).count().min(2));
            assert!(actual.iter().all(inside) && (pair[0] != pair[1] || actual.is_empty()));
        }
    }
}

#[test]
fn results_are_independent_of_thread_count() {
    for points in generate_clouds(9000) {
        let [one, three] = [1, 3].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("a thread pool");
            pool.install(|| {
                (find_nearest_neighbours(&points, 8), sample_farthest_points(&points, 64), grid_pool(&points, 0.1))
            })
        });
        assert!(one == three);
    }
}

#[test]
fn degenerate_clouds_are_not_much_slower_than_uniform_ones() {
    let [degenerate @ .., uniform] = generate_clouds(100_000).map(|points| {
        let start = Instant::now();
        assert_eq!(find_nearest_neighbours(&points, 16).len() + sample_farthest_points(&points, 1024).len(), 1_601_024);
        start.elapsed()
    });
    assert!(
        degenerate.iter().all(|&time| time < 10 * uniform + Duration::from_secs(2)),
        "{degenerate:?} against {uniform:?}"
    );
}

#[test]
fn non_finite_coordinates_give_valid_indices() {
    let [mut points, ..] = generate_clouds(300);
    for first in [f32::NAN, f32::INFINITY, 0.0] {
        (points[0], points[7], points[9]) = ([first; 3], [f32::NAN; 3], [f32::NEG_INFINITY, 0.0, 1e30]);
        let lists = [
            find_nearest_neighbours(&points, 4),
            ball_query(&points, &points, 0.5),
            grid_pool(&points, 0.1).cell_of_point,
        ];
        assert!(lists.iter().flatten().all(|&index| index < 300 || index == NONE));
        assert!(sample_farthest_points(&points, 20).iter().all(|&index| index < 300));
    }
}
