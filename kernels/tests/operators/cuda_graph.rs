use candle_core::{Error, Result, Tensor};
use groundcap_kernels::testing::list_test_backends;
use groundcap_kernels::{Activation, Attention, CudaGraphCache, Lengths};
use rayon::prelude::*;

use crate::check::{Random, assert_close, assert_error_contains, to_device};

#[test]
fn graph_cache_handles_new_values_lengths_and_shapes_on_any_thread() -> Result<()> {
    for backend in list_test_backends()? {
        let layer = backend.create_linear(&to_device(backend, &Random::new(1).sample_tensor((32, 32))?)?, None)?;
        let forward = |[x]: &[Tensor; 1], [lengths]: &[Lengths; 1]| {
            let x = layer.forward(x, Activation::Gelu)?;
            backend.attention(&x, &x, &x, &Attention { heads: 2, key_lengths: Some(lengths), ..Attention::default() })
        };
        let cache = CudaGraphCache::new(backend);
        let failure = |_: &_, _: &_| Err(Error::msg("capture failed"));
        assert_error_contains(cache.run([], [], failure, |_| Ok(())), "capture failed");
        let cases = [(8, 8), (8, 3), (20, 1), (8, 5), (20, 20), (8, 8)];
        let check = |(seed, (padded, length)): (usize, (usize, usize))| {
            let inputs = (
                [to_device(backend, &Random::new(seed as u64).sample_tensor((1, padded, 32))?)?],
                [vec![length].into()],
            );
            let actual = cache.run(inputs.0.each_ref(), inputs.1.each_ref(), forward, Tensor::copy)?;
            assert_close("a replay", &actual, &forward(&inputs.0, &inputs.1)?, 0.0)
        };
        cases.into_iter().enumerate().try_for_each(check)?;
        cases.into_par_iter().rev().enumerate().try_for_each(check)?;
    }
    Ok(())
}
