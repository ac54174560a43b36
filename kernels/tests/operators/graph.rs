//! Autograd tests that combine several operators.

use candle_core::{Error, Result, Tensor, Var};
use groundcap_kernels::testing::{get_fastest_backend, list_test_backends};
use groundcap_kernels::{
    Activation, Attention, Backend, Dropout, Epilogue, Index, Lattice, Neighbours, backward, split_rows,
};

use crate::check::{
    Random, assert_close, assert_error_contains, assert_matches_reference, run_forward_and_backward, run_on_device,
    to_device, to_flat_vec,
};

#[test]
fn gradients_accumulate_across_custom_and_candle_operators() -> Result<()> {
    let mut rng = Random::new(1);
    let network = |t: &[Tensor], matmul: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>| {
        let shared = matmul(&t[0], &t[1])?;
        let _unused = matmul(&shared, &t[1])?;
        (matmul(&shared, &shared)? + matmul(&shared.tanh()?, &t[1])?)? + (matmul(&t[0], &shared.detach())? + shared)?
    };
    assert_matches_reference(
        "a branching graph",
        &[rng.sample_tensor((20, 20))?, rng.sample_tensor((20, 20))?],
        |backend, t| network(t, &|a, b| backend.matmul_transposed(a, b)),
        |t| network(t, &|a, b| a.matmul(&b.t()?)),
    )
}

#[test]
fn split_rows_backpropagates_every_chunk() -> Result<()> {
    assert_matches_reference(
        "a split",
        &[Random::new(5).sample_tensor((12, 4))?],
        |backend, t| split_rows(&t[0]).and_then(|[a, b, c]| backend.matmul_transposed(&a, &b)? * c),
        |t| t[0].narrow(0, 0, 4)?.matmul(&t[0].narrow(0, 4, 4)?.t()?)? * t[0].narrow(0, 8, 4)?,
    )
}

#[test]
fn custom_backward_matches_candle_backward() -> Result<()> {
    let (backend, mut rng) = (get_fastest_backend()?, Random::new(6));
    let [a, b] =
        [(); 2].map(|()| Var::from_tensor(&to_device(backend, &rng.sample_tensor((4, 4)).unwrap()).unwrap()).unwrap());
    let loss = (backend.matmul_transposed(&backend.matmul_transposed(&a, &b)?, &a)? * a.tanh()?)?.sum_all()?;
    let (actual, expected) = (backward(&loss)?, loss.backward()?);
    [a, b].iter().try_for_each(|variable| {
        assert_close("a gradient", actual.get(variable).unwrap(), expected.get(variable).unwrap(), 1e-6)
    })
}

#[test]
fn graph_supports_repeated_backward() -> Result<()> {
    let backend = get_fastest_backend()?;
    let x = Var::from_tensor(&to_device(backend, &Random::new(2).sample_tensor((4, 4))?)?)?;
    let output = backend.log_softmax(&backend.matmul_transposed(&x, &x)?)?;
    let gradient = || output.backward()?.get(&x).map(to_flat_vec).transpose();
    assert!(gradient()?.is_some());
    assert_eq!(gradient()?, gradient()?);
    Ok(())
}

#[test]
fn inference_operators_fail_in_backward() -> Result<()> {
    let x = Var::from_tensor(&to_device(get_fastest_backend()?, &Random::new(3).sample_tensor((2, 4))?)?)?;
    assert_error_contains(get_fastest_backend()?.scale_shift(&x, &x, Activation::None)?.backward(), "scale_shift");
    Ok(())
}

/// Returns the output and the gradients of a chain of every differentiable operator.
fn run_all_operators(backend: Backend, rows: usize) -> Result<Vec<Vec<f32>>> {
    let mut rng = Random::new(4);
    let index = rng.sample_indices(rows * 4, rows);
    let offsets = to_flat_vec(&rng.sample_tensor((rows * 4, 3))?)?.as_chunks().0.to_vec();
    let neighbours = Neighbours::new(index.clone(), 4, offsets);
    let lattice = Lattice::new(index.clone(), 4, (0..rows * 4).map(|slot| (slot % 32) as u32).collect::<Index>());
    let (cells, index): (Index, Index) = ((0..rows as u32).map(|row| row / 2).collect(), index.into());
    let shapes = [vec![rows, 32], vec![32, 32], vec![32], vec![32, 4], vec![2, 32]];
    let inputs = shapes.into_iter().map(|shape| rng.sample_tensor(shape)).collect::<Result<Vec<_>>>()?;
    let chain = |t: &[Tensor]| {
        let code = backend.create_positional_encoding(&t[3], &t[1], &t[2])?;
        let x = backend.create_linear(&t[1], Some(&t[2]))?.forward(&t[0], Activation::Gelu)?;
        let x = code.neighbour_attention(&x, &code.compute_relations(&x, &t[0], &neighbours)?, &neighbours)?;
        let x = backend.lattice_max(&code.neighbour_max(&x, &neighbours)?, &t[1], &lattice)?;
        let x = backend.gather_add(
            &backend.pool_max(&x, &cells, rows / 2)?,
            &cells,
            &backend.gather_max(&x, &index, 4)?,
        )?;
        let x = backend.batch_norm(&x, &t[4], 1e-5, &Epilogue { relu: true, ..Epilogue::default() })?.0;
        let x = backend.dropout(&x, Dropout { rate: 0.1, seed: 1 })?.reshape((rows / 100, 100, 32))?;
        let attended = backend.attention(&x, &x, &x, &Attention { heads: 2, ..Attention::default() })?;
        backend.log_softmax(&backend.add_layer_norm(&x, Some(&attended), &t[4], 1e-5)?)
    };
    run_forward_and_backward(&inputs, |inputs| run_on_device(backend, inputs, chain))?.iter().map(to_flat_vec).collect()
}

#[test]
fn cpu_results_are_independent_of_thread_count() -> Result<()> {
    let run_with_threads = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(Error::wrap)?;
        pool.install(|| run_all_operators(Backend::list_cpu_backends()[0], 6000))
    };
    assert!(run_with_threads(1)? == run_with_threads(3)?);
    Ok(())
}

#[test]
fn empty_input_gives_zero_gradients() -> Result<()> {
    for backend in list_test_backends()? {
        assert!(run_all_operators(backend, 0)?.concat().iter().all(|&value| value == 0.0));
    }
    Ok(())
}
