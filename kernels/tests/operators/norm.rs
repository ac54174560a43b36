use candle_core::{D, DType, Result, Tensor, Var};
use groundcap_kernels::testing::list_test_backends;
use groundcap_kernels::{Backend, Dropout, Epilogue, Moments};

use crate::check::{Random, assert_close, assert_matches_reference, relu, softmax, to_device};

fn compute_reference_norm(x: &Tensor, axis: usize, scale_shift: &Tensor) -> Result<Tensor> {
    let centred = x.broadcast_sub(&x.mean_keepdim(axis)?)?;
    let standardised = centred.broadcast_div(&(centred.sqr()?.mean_keepdim(axis)? + 1e-5)?.sqrt()?)?;
    standardised.broadcast_mul(&scale_shift.get(0)?)?.broadcast_add(&scale_shift.get(1)?)
}

#[test]
fn layer_norm_matches_reference() -> Result<()> {
    let mut rng = Random::new(1);
    for (rows, width) in [(1, 6), (5, 36), (70, 288)] {
        let inputs = [
            rng.sample_tensor((2, rows, width))?,
            rng.sample_tensor((2, width))?,
            rng.sample_tensor((2, rows, width))?,
        ];
        for inputs in [&inputs[..2], &inputs] {
            assert_matches_reference(
                "layer norm",
                inputs,
                |backend, t| backend.add_layer_norm(&t[0], t.get(2), &t[1], 1e-5),
                |t| compute_reference_norm(&t.get(2).map_or(Ok(t[0].clone()), |residual| &t[0] + residual)?, 2, &t[1]),
            )?;
        }
    }
    Ok(())
}

#[test]
fn batch_norm_matches_reference() -> Result<()> {
    let mut rng = Random::new(2);
    for (rows, width) in [(9, 3), (3001, 6), (700, 52)] {
        let inputs =
            [rng.sample_tensor((rows, width))?, rng.sample_tensor((2, width))?, rng.sample_tensor((rows, width))?];
        assert_matches_reference(
            "batch norm",
            &inputs[..2],
            |backend, t| Ok(backend.batch_norm(&t[0], &t[1], 1e-5, &Epilogue::default())?.0),
            |t| compute_reference_norm(&t[0], 0, &t[1]),
        )?;
        let row_drop = Dropout { rate: 0.3, seed: 5 };
        let row_mask = Backend::list_cpu_backends()[0]
            .dropout(&Tensor::ones((rows, 1), DType::F32, inputs[0].device())?, row_drop)?;
        assert_matches_reference(
            "batch norm with an epilogue",
            &inputs,
            |backend, t| {
                let epilogue = Epilogue { residual: Some(&t[2]), row_drop: Some(row_drop), relu: true };
                Ok(backend.batch_norm(&t[0], &t[1], 1e-5, &epilogue)?.0)
            },
            |t| relu(&(compute_reference_norm(&t[0], 0, &t[1])?.broadcast_mul(&row_mask)? + &t[2])?),
        )?;
    }
    Ok(())
}

#[test]
fn statistics_are_accurate_for_large_mean() -> Result<()> {
    let mut rng = Random::new(3);
    let (x, scale_shift) = ((rng.sample_tensor((20_000, 20))? + 300.0)?, rng.sample_tensor((2, 20))?);
    let exact = x.to_dtype(DType::F64)?;
    let variance = exact.broadcast_sub(&exact.mean(0)?)?.sqr()?.mean(0)?.to_dtype(DType::F32)?;
    let expected_layer_norm =
        compute_reference_norm(&exact, 1, &scale_shift.to_dtype(DType::F64)?)?.to_dtype(DType::F32)?;
    for backend in list_test_backends()? {
        let (x, scale_shift) = (to_device(backend, &x)?, to_device(backend, &scale_shift)?);
        let (_, moments) = backend.batch_norm(&x, &scale_shift, 1e-5, &Epilogue::default())?;
        assert_eq!(moments.count, 20_000);
        assert_close("mean", &moments.mean, &exact.mean(0)?.to_dtype(DType::F32)?, 1e-7)?;
        assert_close("variance", &moments.variance, &variance, 1e-6)?;
        assert_close("layer norm", &backend.add_layer_norm(&x, None, &scale_shift, 1e-5)?, &expected_layer_norm, 1e-4)?;
        let running = Var::from_tensor(&scale_shift.get(0)?)?;
        backend.update_running_statistic(&running, &scale_shift.get(1)?, 2.0, 0.25)?;
        assert_close(
            "a running statistic",
            &running,
            &((scale_shift.get(0)? * 0.75)? + (scale_shift.get(1)? * 0.5)?)?,
            1e-6,
        )?;
    }
    Ok(())
}

#[test]
fn log_softmax_matches_reference() -> Result<()> {
    let mut rng = Random::new(4);
    for width in [1, 19, 256, 3433] {
        let x = [(rng.sample_tensor((2, 3, width))? * 20.0)?];
        assert_matches_reference(
            "log softmax",
            &x,
            |backend, t| backend.log_softmax(&t[0]),
            |t| t[0].broadcast_sub(&t[0].log_sum_exp(D::Minus1)?.unsqueeze(2)?),
        )?;
        assert_matches_reference("softmax", &x, |backend, t| backend.log_softmax(&t[0])?.exp(), |t| softmax(&t[0], 2))?;
    }
    Ok(())
}

#[test]
fn folded_batch_norm_matches_linear_then_batch_norm() -> Result<()> {
    let mut rng = Random::new(6);
    let offsets = (rng.sample_tensor((50, 3))?.matmul(&rng.sample_tensor((3, 3))?)? + 0.5)?;
    let (mean, homogeneous) = (offsets.mean(0)?, Tensor::cat(&[&offsets, &offsets.narrow(1, 0, 1)?.ones_like()?], 1)?);
    let covariance = (offsets.broadcast_sub(&mean)?.t()?.matmul(&offsets.broadcast_sub(&mean)?)? / 50.0)?;
    let layer = |t: &[Tensor]| offsets.matmul(&t[0].t()?)?.broadcast_add(&t[1]);
    let folded = |backend: Backend, t: &[Tensor]| {
        let inputs =
            Moments { mean: to_device(backend, &mean)?, variance: to_device(backend, &covariance)?, count: 50 };
        let (folded, moments) =
            backend.fold_batch_norm([&t[0], &t[1], &backend.stack_scale_shift(&t[2], &t[3])?], 0.1, &inputs)?;
        let outputs = layer(&[t[0].to_device(mean.device())?, t[1].to_device(mean.device())?])?;
        assert_close("the mean", &moments.mean, &outputs.mean(0)?, 1e-5)?;
        assert_close("the variance", &moments.variance, &(outputs.var(0)? * 0.98)?, 1e-5)?;
        to_device(backend, &homogeneous)?.matmul(&folded.t()?)
    };
    let inputs = [rng.sample_tensor((7, 3))?, rng.sample_tensor(7)?, rng.sample_tensor(7)?, rng.sample_tensor(7)?];
    assert_matches_reference("a folded norm", &inputs, folded, |t| {
        let centred = layer(t)?.broadcast_sub(&layer(t)?.mean(0)?)?;
        centred.broadcast_div(&(centred.sqr()?.mean(0)? + 0.1)?.sqrt()?)?.broadcast_mul(&t[2])?.broadcast_add(&t[3])
    })
}
