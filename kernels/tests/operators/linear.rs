use candle_core::{DType, Device, Result, Tensor};
use groundcap_kernels::testing::{get_fastest_backend, list_test_backends};
use groundcap_kernels::{Activation, Projection};

use crate::check::{
    Random, assert_close, assert_error_contains, assert_matches_reference, get_tolerance, relu, run_on_device,
    to_device, to_flat_vec,
};

const ACTIVATIONS: [Activation; 4] = [Activation::None, Activation::Relu, Activation::Gelu, Activation::GeluTanh];

fn apply_activation(x: &Tensor, activation: Activation) -> Result<Tensor> {
    match activation {
        Activation::None => Ok(x.clone()),
        Activation::Relu => relu(x),
        Activation::Gelu => x.gelu_erf(),
        Activation::GeluTanh => x.gelu(),
    }
}

#[test]
fn linear_matches_reference() -> Result<()> {
    let mut rng = Random::new(1);
    for (rows, inputs, outputs) in
        [(1, 3, 1), (7, 6, 36), (29, 33, 131), (203, 48, 6), (15, 17, 3433), (1700, 37, 64), (70, 32, 48)]
    {
        for activation in ACTIVATIONS {
            let tensors = [
                rng.sample_tensor((rows, inputs))?,
                rng.sample_tensor((outputs, inputs))?,
                rng.sample_tensor(outputs)?,
            ];
            let linear = |t: &[Tensor]| t[0].matmul(&t[1].t()?)?.broadcast_add(&t[2]);
            // The ReLU derivative is discontinuous at 0, so mask the outputs whose sign could change with rounding.
            let stable_mask = linear(&tensors)?.abs()?.gt(0.05)?.to_dtype(DType::F32)?;
            assert_matches_reference(
                &format!("{rows} x {inputs} x {outputs}, {activation:?}"),
                &tensors,
                |backend, t| {
                    backend.create_linear(&t[1], Some(&t[2]))?.forward(&t[0], activation)?
                        * to_device(backend, &stable_mask)?
                },
                |t| apply_activation(&linear(t)?, activation)? * &stable_mask,
            )?;
        }
    }
    Ok(())
}

#[test]
fn qkv_projections_match_with_every_tile_size() -> Result<()> {
    let mut rng = Random::new(7);
    for (query_count, key_count, inputs, outputs) in [(5, 19, 1100, 20), (200, 130, 72, 130), (330, 400, 36, 100)] {
        let [x, position, keys] = [query_count, query_count, key_count].map(|rows| rng.sample_tensor((rows, inputs)));
        let tensors = [x?, position?, keys?, rng.sample_tensor((outputs, inputs))?, rng.sample_tensor(outputs)?];
        assert_matches_reference(
            &format!("{query_count} and {key_count} x {inputs} x {outputs}"),
            &tensors,
            |backend, t| {
                let layer = &backend.create_linear(&t[3], Some(&t[4]))?;
                let inputs = [(&t[0], Some(&t[1])), (&t[2], None), (&t[2], Some(&t[2]))];
                Tensor::cat(&backend.project_qkv(inputs.map(|(x, addend)| Projection { layer, x, addend }))?, 0)
            },
            |t| {
                let inputs = Tensor::cat(&[&(&t[0] + &t[1])?, &t[2], &(&t[2] * 2.0)?], 0)?;
                inputs.matmul(&t[3].t()?)?.broadcast_add(&t[4])
            },
        )?;
    }
    Ok(())
}

#[test]
fn packed_weight_backpropagates_to_strided_views() -> Result<()> {
    let mut rng = Random::new(2);
    let (x, weight) = ([rng.sample_tensor((3, 40, 40))?], rng.sample_tensor((21, 35))?);
    let views: [fn(&Tensor) -> Result<Tensor>; 3] =
        [|x| x.narrow(2, 3, 35), |x| x.narrow(1, 2, 35)?.t(), |x| x.narrow(1, 1, 7)?.narrow(2, 5, 35)];
    for view in views {
        assert_matches_reference(
            "a view",
            &x,
            |backend, t| backend.matmul_transposed(&view(&t[0])?, &to_device(backend, &weight)?),
            |t| view(&t[0])?.contiguous()?.broadcast_matmul(&weight.t()?),
        )?;
    }
    Ok(())
}

#[test]
fn reduced_precision_matmul_error_is_bounded() -> Result<()> {
    let mut rng = Random::new(3);
    let (a, b) = (rng.sample_tensor((40, 288))?, rng.sample_tensor((50, 288))?);
    let tolerance = (a.abs()?.matmul(&b.abs()?.t()?)? / 128.0)?;
    for backend in list_test_backends()? {
        let error = (run_on_device(backend, &[a.clone(), b.clone()], |t| backend.matmul_transposed(&t[0], &t[1]))?
            - a.matmul(&b.t()?)?)?
        .abs()?;
        assert!(to_flat_vec(&(error / &tolerance)?)?.iter().all(|&ratio| ratio <= 1.0), "{backend}");
    }
    Ok(())
}

#[test]
fn matmul_preserves_extreme_values() -> Result<()> {
    let scales = Tensor::new(&[[0f32], [1e-12], [1.0], [1e12], [f32::NAN]], &Device::Cpu)?;
    // Parallel vectors maximise the dot product for given norms.
    let ones = Tensor::ones((1, 4096), DType::F32, &Device::Cpu)?;
    for backend in list_test_backends()? {
        let actual = to_flat_vec(
            &backend
                .matmul_transposed(&to_device(backend, &ones.broadcast_mul(&scales)?)?, &to_device(backend, &ones)?)?,
        )?;
        for (actual, scale) in actual.into_iter().zip(to_flat_vec(&scales)?) {
            let is_close = (actual / 4096.0 - scale).abs() <= scale / 128.0;
            assert!(if scale.is_nan() { actual.is_nan() } else { is_close }, "{backend}: {actual} for {scale}");
        }
    }
    Ok(())
}

#[test]
fn inference_operators_match_reference() -> Result<()> {
    let mut rng = Random::new(4);
    let (x, weight, scale_shift) =
        (rng.sample_tensor((211, 20))?, rng.sample_tensor((70, 20))?, rng.sample_tensor((2, 70))?);
    let residual = (rng.sample_tensor((211, 70))? * 12.0)?;
    for (backend, activation) in list_test_backends()?.into_iter().flat_map(|backend| ACTIVATIONS.map(|a| (backend, a)))
    {
        let actual = backend.create_linear(&to_device(backend, &weight)?, None)?.forward_with_residual(
            &to_device(backend, &x)?,
            &to_device(backend, &residual)?,
            activation,
        )?;
        assert_close(
            "residual",
            &actual,
            &apply_activation(&(x.matmul(&weight.t()?)? + &residual)?, activation)?,
            get_tolerance(backend),
        )?;
        let expected = apply_activation(
            &residual.broadcast_mul(&scale_shift.get(0)?)?.broadcast_add(&scale_shift.get(1)?)?,
            activation,
        )?;
        let actual =
            backend.scale_shift(&to_device(backend, &residual)?, &to_device(backend, &scale_shift)?, activation)?;
        assert_close("scale and shift", &actual, &expected, 1e-6)?;
        let narrow = |tensor: &Tensor, rows| tensor.narrow(0, 0, rows)?.narrow(1, 0, 6)?.contiguous();
        let (x, scale_shift) =
            (to_device(backend, &narrow(&residual, 48)?)?, to_device(backend, &narrow(&scale_shift, 2)?)?);
        assert_close(
            "narrow rows",
            &backend.scale_shift(&x, &scale_shift, activation)?,
            &narrow(&expected, 48)?,
            1e-6,
        )?;
    }
    Ok(())
}

#[test]
fn invalid_operands_return_errors() -> Result<()> {
    let (backend, mut rng) = (get_fastest_backend()?, Random::new(5));
    let weight = to_device(backend, &rng.sample_tensor((4, 5))?)?;
    assert_error_contains(backend.create_linear(&rng.sample_tensor(4)?, None), "[outputs, inputs]");
    assert_error_contains(
        backend.create_linear(&weight, Some(&to_device(backend, &rng.sample_tensor(5)?)?)),
        "bias must have shape [4]",
    );
    assert_error_contains(backend.matmul_transposed(&rng.sample_tensor((2, 4))?, &weight), "last axis of 5");
    assert_error_contains(backend.matmul_transposed(&weight.to_dtype(DType::F64)?, &weight), "must be f32");
    Ok(())
}

#[test]
fn concat_columns_and_l2_normalise_match_reference() -> Result<()> {
    let mut rng = Random::new(6);
    assert_matches_reference(
        "l2_normalise",
        &[rng.sample_tensor((2, 9, 3))?, rng.sample_tensor((2, 9, 70))?],
        |backend, t| backend.l2_normalise(&backend.concat_columns(&t[0], &t[1].narrow(2, 5, 61)?)?),
        |t| {
            let concatenated = Tensor::cat(&[&t[0], &t[1].narrow(2, 5, 61)?], 2)?;
            concatenated.broadcast_div(&concatenated.sqr()?.sum_keepdim(2)?.sqrt()?)
        },
    )
}
