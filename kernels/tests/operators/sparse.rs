use candle_core::{Result, Tensor};
use groundcap_kernels::points::{NONE, find_clusters};
use groundcap_kernels::testing::get_fastest_backend;
use groundcap_kernels::{Index, MAX_COORDINATE, SparseCoordinates, VoxelCoordinate};
use rand::RngExt;

use crate::check::{Random, assert_error_contains, assert_matches_reference, gather_rows, to_device};

/// Test cases, as `[sample count, grid size, inputs, outputs]`.
const SIZES: [[usize; 4]; 3] = [[1, 2, 3, 5], [700, 11, 16, 16], [330, 7, 35, 50]];

/// Builds a kernel map by brute force. `map_axis` maps an output coordinate and a kernel offset to an input coordinate.
fn build_reference_table(
    outputs: &SparseCoordinates,
    inputs: &SparseCoordinates,
    kernel_size: i64,
    map_axis: fn(i64, i64) -> Option<i64>,
) -> Vec<u32> {
    let row = |coordinate: VoxelCoordinate, offset: i64| {
        let expected = [0, 1, 2]
            .map(|axis| map_axis(coordinate.cell[axis].into(), offset / kernel_size.pow(axis as u32) % kernel_size));
        let position = inputs.iter().position(|input| {
            input.batch_index == coordinate.batch_index && input.cell.map(|value| Some(value.into())) == expected
        });
        position.map_or(NONE, |row| row as u32)
    };
    outputs.iter().flat_map(|coordinate| (0..kernel_size.pow(3)).map(move |offset| row(coordinate, offset))).collect()
}

#[test]
fn sparse_convolutions_match_brute_force() -> Result<()> {
    let mut rng = Random::new(1);
    for [sample_count, grid_size, inputs, outputs] in SIZES {
        let mut sample = |bound: usize| rng.0.random_range(0..bound as u32);
        let samples: Vec<VoxelCoordinate> = (0..sample_count)
            .map(|_| VoxelCoordinate { batch_index: sample(2), cell: [grid_size; 3].map(&mut sample) })
            .collect();
        let (fine, rows) = SparseCoordinates::from_coordinates(samples.iter().copied())?;
        assert!(rows.iter().zip(samples).all(|(&row, coordinate)| fine.iter().nth(row as usize) == Some(coordinate)));
        let (coarse, down) = fine.downsample()?;
        let cases = [
            (
                "submanifold",
                fine.build_submanifold_map(),
                &fine,
                27,
                build_reference_table(&fine, &fine, 3, |position, step| Some(position + step - 1)),
            ),
            (
                "up",
                down.transpose(),
                &coarse,
                8,
                build_reference_table(&fine, &coarse, 2, |position, step| {
                    (position % 2 == step).then_some(position / 2)
                }),
            ),
            (
                "down",
                down,
                &fine,
                8,
                build_reference_table(&coarse, &fine, 2, |position, step| Some(2 * position + step)),
            ),
        ];
        for (name, map, sources, offsets, table) in cases {
            assert_matches_reference(
                name,
                &[rng.sample_tensor((sources.iter().len(), inputs))?, rng.sample_tensor((offsets * inputs, outputs))?],
                |backend, t| backend.create_sparse_convolution(&t[1], inputs)?.forward(&t[0], &map),
                |t| gather_rows(&t[0], &table, offsets)?.flatten_from(1)?.matmul(&t[1]),
            )?;
        }
    }
    Ok(())
}

#[test]
fn coordinates_at_opposite_edges_are_not_neighbours() -> Result<()> {
    let corners = (0..16).map(|bits| VoxelCoordinate {
        batch_index: bits >> 3,
        cell: [0, 1, 2].map(|axis| (bits >> axis & 1) * MAX_COORDINATE),
    });
    let (map, mut rng) = (SparseCoordinates::from_coordinates(corners)?.0.build_submanifold_map(), Random::new(2));
    assert_matches_reference(
        "isolated coordinates",
        &[rng.sample_tensor((16, 2))?, rng.sample_tensor((54, 3))?],
        |backend, t| backend.create_sparse_convolution(&t[1], 2)?.forward(&t[0], &map),
        |t| t[0].matmul(&t[1].narrow(0, 26, 2)?),
    )
}

#[test]
fn pool_sum_matches_reference() -> Result<()> {
    let mut rng = Random::new(3);
    let cells = rng.sample_indices(300, 70);
    let members = (0..70).flat_map(|cell| cells.iter().map(move |&row_cell| f32::from(row_cell == cell)));
    let (members, index) = (Tensor::from_iter(members, &candle_core::Device::Cpu)?, Index::from(cells.clone()));
    assert_matches_reference(
        "pool_sum",
        &[rng.sample_tensor((300, 21))?],
        |backend, t| backend.pool_sum(&t[0], &index, 70),
        |t| members.reshape((70, 300))?.matmul(&t[0]),
    )
}

#[test]
fn gru_step_matches_reference() -> Result<()> {
    let mut rng = Random::new(4);
    for (rows, width) in [(1, 3), (9, 37)] {
        let inputs = [(rng.sample_tensor((rows, 3 * width))? * 4.0)?, rng.sample_tensor((rows, 3 * width))?];
        let reference = |t: &[Tensor]| {
            let (input_gates, hidden_gates) = (t[0].chunk(3, 1)?, t[1].chunk(3, 1)?);
            let gate = |index: usize| ((&input_gates[index] + &hidden_gates[index])?.neg()?.exp()? + 1.0)?.recip();
            let new = (&input_gates[2] + (gate(0)? * &hidden_gates[2])?)?.tanh()?;
            &new + (gate(1)? * (&t[2] - &new)?)?
        };
        let inputs = [&inputs[..], &[rng.sample_tensor((rows, width))?]].concat();
        assert_matches_reference("gru_step", &inputs, |backend, t| backend.gru_step(&t[0], &t[1], &t[2]), reference)?;
    }
    Ok(())
}

#[test]
fn clusters_match_brute_force() -> Result<()> {
    let mut rng = Random::new(5);
    let mut points: Vec<[f32; 3]> = (0..600).map(|_| [(); 3].map(|()| rng.0.random_range(-1.0..1.0))).collect();
    points.extend([[1e9, 0.0, 0.0], [1e9, 0.1, 0.0], [1e9, 0.2, 0.0], [2e9, 0.0, 0.0], [f32::NAN; 3]]);
    let labels = [rng.sample_indices(600, 2), vec![0; 5]].concat();
    let mut roots: Vec<usize> = (0..points.len()).collect();
    for (a, b) in (0..points.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let squared: f32 = (0..3).map(|axis| (points[a][axis] - points[b][axis]).powi(2)).sum();
        if labels[a] == labels[b] && labels[a] != NONE && squared < 0.23 * 0.23 {
            let (low, high) = (roots[a].min(roots[b]), roots[a].max(roots[b]));
            roots.iter_mut().filter(|root| **root == high).for_each(|root| *root = low);
        }
    }
    let members =
        |root: usize| (0..).zip(&roots).filter_map(|(index, &other)| (other == root).then_some(index)).collect();
    let expected: Vec<Vec<u32>> = (0..points.len()).map(members).filter(|group: &Vec<_>| group.len() >= 3).collect();
    let mut actual = find_clusters(&points, &labels, 0.23, 3)?;
    actual.iter_mut().for_each(|group| group[1..].sort_unstable());
    assert!(actual == expected && actual.len() > 20, "{actual:?} {expected:?}");
    Ok(())
}

#[test]
fn invalid_sizes_return_errors() -> Result<()> {
    let (backend, mut rng) = (get_fastest_backend()?, Random::new(6));
    assert_error_contains(
        SparseCoordinates::from_coordinates([VoxelCoordinate { batch_index: 0, cell: [0, MAX_COORDINATE + 1, 0] }]),
        "cell must be at most",
    );
    let map = SparseCoordinates::from_coordinates([VoxelCoordinate { batch_index: 0, cell: [0; 3] }])?
        .0
        .build_submanifold_map();
    let (kernel, x) =
        (to_device(backend, &rng.sample_tensor((16, 4))?)?, to_device(backend, &rng.sample_tensor((1, 2))?)?);
    assert_error_contains(backend.create_sparse_convolution(&kernel, 3), "multiple of inputs (3)");
    assert_error_contains(
        backend.create_sparse_convolution(&kernel, 2)?.forward(&x, &map),
        "8 offsets, but the kernel map has 27",
    );
    assert_error_contains(backend.create_sparse_convolution(&kernel, 4)?.forward(&x, &map), "must have shape [1, 4]");
    assert_error_contains(backend.gru_step(&x, &x, &x), "must have shape [1, 6]");
    Ok(())
}
