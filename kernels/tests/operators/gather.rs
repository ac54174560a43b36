use candle_core::{Result, Tensor};
use groundcap_kernels::testing::{get_fastest_backend, list_test_backends};
use groundcap_kernels::{Index, Lattice};
use rand::RngExt;

use crate::check::{
    Random, assert_error_contains, assert_matches_reference, compute_neighbour_max, gather_rows, to_device, to_flat_vec,
};

/// Test cases, as `[rows, centres, k, width]`.
const SIZES: [[usize; 4]; 3] = [[5, 3, 2, 3], [300, 211, 16, 52], [900, 1500, 8, 32]];

#[test]
fn neighbour_maxima_match_reference_with_ties() -> Result<()> {
    let mut rng = Random::new(1);
    for [rows, centres, k, width] in SIZES {
        let index = rng.sample_indices(centres * k, rows);
        let codes: Vec<u32> = (0..centres * k).map(|_| rng.0.random_range(0..343)).collect();
        let (lattice, shared) = (Lattice::new(index.clone(), k, codes.clone()), Index::from(index.clone()));
        let inputs = [rng.sample_quantised_tensor((rows, width))?, rng.sample_quantised_tensor((343, width))?];
        assert_matches_reference(
            "lattice_max",
            &inputs,
            |backend, t| backend.lattice_max(&t[0], &t[1], &lattice),
            |t| compute_neighbour_max(&(gather_rows(&t[0], &index, k)? + gather_rows(&t[1], &codes, k)?)?),
        )?;
        assert_matches_reference(
            "gather_max",
            &inputs[..1],
            |backend, t| backend.gather_max(&t[0], &shared, k),
            |t| compute_neighbour_max(&gather_rows(&t[0], &index, k)?),
        )?;
    }
    Ok(())
}

#[test]
fn pooling_and_unpooling_match_reference() -> Result<()> {
    let mut rng = Random::new(2);
    for [rows, count, _, width] in SIZES {
        let cells = rng.sample_indices(rows, count);
        let index = Index::from(cells.clone());
        let pooled = |x: &Tensor| {
            let maxima = (0..count as u32).map(|cell| {
                let members: Vec<u32> = (0..rows as u32).filter(|&row| cells[row as usize] == cell).collect();
                match members.len() {
                    0 => x.narrow(0, 0, 1)?.zeros_like(),
                    len => compute_neighbour_max(
                        &x.index_select(&Tensor::new(members, x.device())?, 0)?.reshape((1, len, width))?,
                    ),
                }
            });
            Tensor::cat(&maxima.collect::<Result<Vec<_>>>()?, 0)
        };
        let inputs = [rng.sample_quantised_tensor((rows, width))?, rng.sample_tensor((count, width))?];
        assert_matches_reference(
            "pool_max",
            &inputs[..1],
            |backend, t| backend.pool_max(&t[0], &index, count),
            |t| pooled(&t[0]),
        )?;
        assert_matches_reference(
            "gather_add",
            &inputs,
            |backend, t| backend.gather_add(&t[1], &index, &t[0]),
            |t| gather_rows(&t[1], &cells, 1)?.squeeze(1)? + &t[0],
        )?;
    }
    Ok(())
}

#[test]
fn index_select_and_add_match_reference() -> Result<()> {
    let (mut rng, indices) = (Random::new(4), [2u32, 0, 2, 2]);
    let inputs = [rng.sample_tensor((3, 5, 115))?, rng.sample_tensor((4, 5, 115))?];
    assert_matches_reference(
        "select and add",
        &inputs,
        |backend, t| backend.add(&backend.index_select(&t[0], &indices.into_iter().collect())?, &t[1]),
        |t| t[0].index_select(&Tensor::new(&indices, t[0].device())?, 0)? + &t[1],
    )?;
    assert_matches_reference(
        "add to a constant",
        &inputs[1..],
        |backend, t| backend.add(&to_device(backend, &inputs[1])?, &t[0]),
        |t| &inputs[1] + &t[0],
    )
}

#[test]
fn compact_index_preserves_gathered_rows() -> Result<()> {
    let mut rng = Random::new(5);
    let index = rng.sample_indices(60, 40);
    assert_matches_reference(
        "compact_index",
        &[rng.sample_tensor((40, 7))?],
        |backend, t| {
            let (rows, remapped) = backend.compact_index(&index.clone().into())?;
            backend.gather_max(&backend.index_select(&t[0], &rows)?, &remapped, 2)
        },
        |t| compute_neighbour_max(&gather_rows(&t[0], &index, 2)?),
    )
}

#[test]
fn top_k_indices_match_full_sort() -> Result<()> {
    let x = (Random::new(6).sample_quantised_tensor((3, 333))? + 0.5)?;
    let (elements, mut order) = (to_flat_vec(&x)?, Vec::from_iter(0..999u32));
    order.chunks_mut(333).for_each(|row| row.sort_by(|&a, &b| elements[b as usize].total_cmp(&elements[a as usize])));
    let expected: Vec<u32> = order.chunks(333).flat_map(|row| &row[..300]).copied().collect();
    for backend in list_test_backends()? {
        assert_eq!(backend.top_k_indices(&to_device(backend, &x)?, 300)?.to_host()?[..], expected);
        assert_error_contains(backend.top_k_indices(&x, 334), "count (334) exceeds");
    }
    Ok(())
}

#[test]
fn invalid_indices_return_errors() -> Result<()> {
    let (backend, x) = (get_fastest_backend()?, Random::new(3).sample_tensor((3, 4))?);
    let index = Index::from(vec![0, 1, 3]);
    assert_error_contains(backend.gather_max(&x, &index, 1), "index 3 is out of range for 3 rows");
    assert_error_contains(backend.gather_max(&x, &index, 2), "k (2) must be");
    assert_error_contains(backend.gather_max(&x, &index, 0), "k (0) must be");
    assert_error_contains(backend.index_select(&x, &index), "index 3 is out of range");
    assert_error_contains(backend.pool_max(&x, &index, 3), "out of range");
    assert_error_contains(backend.gather_add(&x, &vec![0].into(), &x), "expected 3 cell indices, got 1");
    assert_error_contains(backend.lattice_max(&x, &x, &Lattice::new(vec![0], 1, vec![3])), "code 3 is out of range");
    assert_error_contains(backend.lattice_max(&x, &x, &Lattice::new(vec![0], 1, Vec::new())), "codes, got 0");
    Ok(())
}
