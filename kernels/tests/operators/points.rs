//! Compares the batched point operators with the single-scene functions, which are tested against brute force.

use candle_core::{Result, Tensor};
use groundcap_kernels::points::{self, NONE};
use groundcap_kernels::testing::get_fastest_backend;
use groundcap_kernels::{Backend, Index, Lattice, Neighbours, Points};

use crate::check::{Random, assert_close, assert_error_contains, run_on_device, to_flat_vec};

/// Generates random points with a distant outlier, a planar lattice, duplicated positions, and two tiny scenes.
fn generate_scenes() -> Result<Vec<Vec<[f32; 3]>>> {
    let mut scattered: Vec<[f32; 3]> = to_flat_vec(&Random::new(1).sample_tensor((5000, 3))?)?.as_chunks().0.to_vec();
    scattered[7] = [300.0, -2.0, 9.0];
    let lattice = (0..1100u16).map(|index| [f32::from(index % 33) / 8.0, f32::from(index / 33) / 8.0, 0.0]).collect();
    let repeated = (0..200).map(|index| scattered[index % 3]).collect();
    Ok(vec![scattered[..5].into(), lattice, scattered.clone(), repeated, scattered[..1].into()])
}

/// Splits `index` by scene, and converts it to scene-local rows of `points`. It has `k` entries per point of `centres`.
fn split_by_scene(index: &Index, centres: &Points, k: usize, points: &Points) -> Result<Vec<Vec<u32>>> {
    let indices = index.to_host()?;
    let scenes = centres.scenes().iter().zip(points.scenes()).map(|(centre_rows, rows)| {
        let to_local = |&row: &u32| if row == NONE { NONE } else { row - rows.start as u32 };
        indices[centre_rows.start * k..centre_rows.end * k].iter().map(to_local).collect()
    });
    Ok(scenes.collect())
}

#[test]
fn pooled_levels_match_single_scene() -> Result<()> {
    let (mut points, sizes) = (Points::new(&generate_scenes()?), [0.1, 0.3, 0.9]);
    for ((centroids, cells), size) in get_fastest_backend()?.pool_levels(&points, &sizes)?.into_iter().zip(sizes) {
        let scenes = points.scenes().iter().zip(split_by_scene(&cells, &points, 1, &centroids)?);
        for ((scene, cells), rows) in scenes.zip(centroids.scenes()) {
            let expected = points::grid_pool(&points.positions()?[scene.clone()], size);
            let expected = (expected.cell_of_point, &expected.centroids[..]);
            assert_eq!((cells, &centroids.positions()?[rows.clone()]), expected);
        }
        points = centroids;
    }
    assert_error_contains(get_fastest_backend()?.pool_levels(&points, &[0.1, 0.0]), "must be positive");
    Ok(())
}

#[test]
fn neighbour_distances_match_single_scene() -> Result<()> {
    let scenes = generate_scenes()?;
    let points = Points::new(&scenes);
    for k in [1, 8, 16, 20] {
        for (scene, actual) in scenes.iter().zip(split_by_scene(
            get_fastest_backend()?.find_nearest_neighbours(&points, k)?.indices(),
            &points,
            k,
            &points,
        )?) {
            for (actual, expected) in actual.chunks(k).zip(points::find_nearest_neighbours(scene, k).chunks(k)) {
                let centre = scene[expected[0] as usize];
                let distance = |&row: &u32| {
                    scene
                        .get(row as usize)
                        .map(|position| (0..3).map(|axis| (position[axis] - centre[axis]).powi(2)).sum::<f32>())
                };
                assert!(actual[0] == expected[0] && actual.iter().map(distance).eq(expected.iter().map(distance)));
                assert!((1..k).all(|rank| actual[rank] == NONE || !actual[..rank].contains(&actual[rank])));
            }
        }
    }
    Ok(())
}

#[test]
fn farthest_points_and_ball_query_match_single_scene() -> Result<()> {
    let (backend, mut scenes) = (get_fastest_backend()?, generate_scenes()?);
    // This scene is large enough that each GPU thread handles several buckets.
    scenes.push(to_flat_vec(&(Random::new(2).sample_tensor((34_000, 3))? * 2.0)?)?.as_chunks().0.to_vec());
    let points = Points::new(&scenes);
    let (samples, sample_indices) = backend.sample_farthest_points(&points, 70)?;
    let expected: Vec<_> = scenes.iter().map(|scene| points::sample_farthest_points(scene, 70)).collect();
    assert_eq!(split_by_scene(&sample_indices, &samples, 1, &points)?, expected);
    let all_positions = points.positions()?;
    let positions: Vec<[f32; 3]> =
        sample_indices.to_host()?.iter().map(|&index| all_positions[index as usize]).collect();
    assert_eq!(to_flat_vec(&backend.get_position_tensor(&samples)?)?, positions.as_flattened());
    for radius in [0.15, 0.6] {
        let balls =
            scenes.iter().zip(positions.chunks(70)).map(|(scene, centres)| points::ball_query(scene, centres, radius));
        assert_eq!(
            split_by_scene(&backend.ball_query(&points, &samples, radius)?, &samples, 2, &points)?,
            Vec::from_iter(balls)
        );
    }
    assert_error_contains(backend.sample_farthest_points(&Points::new(&[[]]), 1), "no points");
    Ok(())
}

#[test]
fn ball_query_lists_every_point_of_a_dense_pooled_cloud() -> Result<()> {
    let (backend, centres) = (get_fastest_backend()?, [[0.0; 3], [0.13, -0.2, 0.07]]);
    let scene = to_flat_vec(&(Random::new(5).sample_tensor((9000, 3))? * 0.4)?)?.as_chunks().0.to_vec();
    let (pooled, _) = backend.pool_levels(&Points::new(&[scene]), &[0.08])?.remove(0);
    let balls = backend.ball_query(&pooled, &Points::new(&[centres]), 0.2)?;
    assert_eq!(**balls.to_host()?, points::ball_query(pooled.positions()?, &centres, 0.2));
    Ok(())
}

#[test]
fn non_finite_coordinates_give_valid_indices() -> Result<()> {
    let (backend, mut scene) = (get_fastest_backend()?, generate_scenes()?.swap_remove(1));
    for first in [f32::NAN, f32::INFINITY, 0.0] {
        (scene[0], scene[7], scene[9]) = ([first; 3], [f32::NAN; 3], [f32::NEG_INFINITY, 0.0, 1e30]);
        let points = Points::new(&[&scene]);
        let ((samples, sample_indices), nearest) =
            (backend.sample_farthest_points(&points, 20)?, backend.find_nearest_neighbours(&points, 4)?);
        for index in [
            &sample_indices,
            nearest.indices(),
            &backend.ball_query(&points, &samples, 0.5)?,
            &backend.pool_levels(&points, &[0.1])?[0].1,
        ] {
            assert!(index.to_host()?.iter().all(|&row| row < 1100 || row == NONE));
        }
    }
    Ok(())
}

#[test]
fn gathered_offsets_match_neighbour_indices() -> Result<()> {
    let (backend, scenes, mut rng) = (get_fastest_backend()?.with_f32(), generate_scenes()?, Random::new(3));
    let points = Points::new(&[&scenes[0][..], &scenes[2][..300]]);
    let (nearest, positions) = (backend.find_nearest_neighbours(&points, 8)?, points.positions()?);
    let shapes = [vec![305, 4], vec![343, 4], vec![16, 4], vec![4, 16], vec![4]];
    let inputs = shapes.into_iter().map(|shape| rng.sample_tensor(shape)).collect::<Result<Vec<_>>>()?;
    let host = Backend::list_cpu_backends()[0].with_f32();
    for subset in [None, Some(vec![304, 2, 17])] {
        let centres = subset.clone().unwrap_or((0..305).collect());
        let (mut index, mut offsets, mut filled, mut codes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for centre in centres {
            for &row in &nearest.indices().to_host()?[centre as usize * 8..][..8] {
                let target = if row == NONE { centre } else { row };
                let offset = [0, 1, 2].map(|axis| positions[target as usize][axis] - positions[centre as usize][axis]);
                let cells = offset.map(|coordinate| (coordinate * 8.0).round().clamp(-3.0, 3.0));
                codes.extend(
                    points::generate_lattice_offsets()
                        .iter()
                        .position(|lattice_offset| *lattice_offset == cells)
                        .map(|code| code as u32),
                );
                index.push(row);
                offsets.push(offset);
                filled.push(target);
            }
        }
        let apply = |backend: Backend, neighbours, lattice| {
            run_on_device(backend, &inputs, |t| {
                let encoded =
                    backend.create_positional_encoding(&t[2], &t[3], &t[4])?.neighbour_max(&t[0], &neighbours)?;
                backend.concat_columns(&encoded, &backend.lattice_max(&t[0], &t[1], &lattice)?)
            })
        };
        if subset.is_none() {
            let moments = offsets.chunks(8).flat_map(|neighbour_offsets| {
                let sum =
                    |[a, b]: [usize; 2]| neighbour_offsets.iter().map(|offset| offset[a] * offset[b]).sum::<f32>();
                let sums = [[0, 0], [1, 1], [2, 2], [0, 1], [0, 2], [1, 2]].map(sum);
                sums.map(|sum| 3.0 * sum / sums[..3].iter().sum::<f32>())
            });
            let moments = Tensor::from_iter(moments, host.device())?.reshape((305, 6))?;
            assert_close("second moments", &nearest.compute_second_moments()?, &moments, 1e-5)?;
        }
        let subset = subset.map(Index::from);
        let actual = apply(
            backend,
            nearest.gather_neighbours(subset.as_ref())?,
            nearest.gather_lattice(subset.as_ref(), 0.125)?,
        )?;
        let expected = apply(host, Neighbours::new(index, 8, offsets), Lattice::new(filled, 8, codes))?;
        assert_close("maxima", &actual, &expected, 1e-5)?;
    }
    assert_error_contains(nearest.gather_neighbours(Some(&vec![305].into())), "out of range");
    Ok(())
}
