use candle_core::{DType, Device, Result, Tensor, Var};
use groundcap_kernels::testing::list_test_backends;
use groundcap_kernels::{Activation, Backend, Dropout, Precision, Step, Update};

use crate::check::{Random, assert_close, assert_error_contains, assert_matches_reference, get_tolerance, to_device};

const STEP: Step = Step { number: 1, betas: [0.9, 0.99], eps: 1e-3, grad_scale: 0.5 };

#[test]
fn dropout_is_unbiased_and_seeded() -> Result<()> {
    let ones = Tensor::ones((1000, 101), DType::F32, &Device::Cpu)?;
    let mask = |seed| Backend::list_cpu_backends()[0].dropout(&ones, Dropout { rate: 0.3, seed });
    let mean = |x: Tensor| x.to_dtype(DType::F64)?.mean_all()?.to_scalar::<f64>();
    let first_mask = mask(1)?;
    // The elementwise product of independent masks has mean 1.
    let neighbours = |axis| first_mask.narrow(axis, 0, 100)? * first_mask.narrow(axis, 1, 100)?;
    for product in [first_mask.clone(), (&first_mask * mask(2)?)?, neighbours(1)?, neighbours(0)?] {
        assert!((mean(product)? - 1.0).abs() < 0.03);
    }
    let x = [Random::new(1).sample_tensor(ones.shape())?];
    assert_matches_reference(
        "dropout",
        &x,
        |backend, t| backend.dropout(&t[0], Dropout { rate: 0.3, seed: 1 }),
        |t| &t[0] * &first_mask,
    )
}

#[test]
fn adamw_matches_reference_and_updates_layers() -> Result<()> {
    for backend in list_test_backends()? {
        let mut rng = Random::new(2);
        let mut expected = rng.sample_tensor((501, 37))?;
        let (weight, x) = (Var::from_tensor(&to_device(backend, &expected)?)?, rng.sample_tensor((3, 37))?);
        let layer = backend.create_linear(&weight, None)?;
        let moments = Var::zeros((2, 501 * 37), DType::F32, backend.device())?;
        let (mut mean, mut square) = (expected.zeros_like()?, expected.zeros_like()?);
        let update = |gradient: &Tensor, number| {
            let gradient = to_device(backend, gradient)?;
            let update = Update { values: &weight, gradient, moments: &moments, learning_rate: 0.1, weight_decay: 0.5 };
            backend.apply_updates(vec![update], &Step { number, ..STEP })
        };
        assert_error_contains(update(&expected, 0), "must be at least 1");
        assert_error_contains(update(&x, 1), "gradient [3, 37]");
        for count in 1..4 {
            let gradient = rng.sample_tensor((37, 501))?.t()?;
            update(&gradient, count as u64)?;
            mean = ((mean * 0.9)? + (&gradient * 0.05)?)?;
            square = ((square * 0.99)? + (gradient.sqr()? * 0.0025)?)?;
            let denominator = ((&square / (1.0 - 0.99f64.powi(count)))?.sqrt()? + 1e-3)?;
            expected = ((expected * 0.95)? - ((&mean * (0.1 / (1.0 - 0.9f64.powi(count))))? / denominator)?)?;
            assert_close("the weight", &weight, &expected, 1e-5)?;
            assert_close(
                "the layer",
                &layer.forward(&to_device(backend, &x)?, Activation::None)?,
                &x.matmul(&expected.t()?)?,
                get_tolerance(backend),
            )?;
        }
    }
    Ok(())
}

fn compute_reference_newton_schulz(matrix: &Tensor) -> Result<Tensor> {
    let mut x = matrix.broadcast_div(&matrix.sqr()?.sum_all()?.sqrt()?)?;
    for _ in 0..5 {
        let gram = x.matmul(&x.t()?)?;
        let cubic = gram.matmul(&x)?;
        x = (((x * 3.4445)? - (&cubic * 4.775)?)? + (gram.matmul(&cubic)? * 2.0315)?)?;
    }
    Ok(x)
}

#[test]
fn muon_matches_reference_for_several_shapes() -> Result<()> {
    let (mut rng, shapes) = (Random::new(3), [(33, 70), (70, 33), (48, 48), (33, 70)]);
    for backend in list_test_backends()? {
        let samples = shapes.map(|shape| [(); 3].map(|()| rng.sample_tensor(shape).unwrap()));
        let variable = |tensor: &Tensor| Var::from_tensor(&to_device(backend, tensor).unwrap()).unwrap();
        let state = samples.each_ref().map(|[values, mean, _]| [values, &mean.reshape((1, ())).unwrap()].map(variable));
        let updates = state.iter().zip(&samples).map(|([values, moments], [.., gradient])| {
            Ok(Update {
                values,
                gradient: to_device(backend, gradient)?,
                moments,
                learning_rate: 2.0,
                weight_decay: 0.4,
            })
        });
        backend.apply_updates(updates.collect::<Result<_>>()?, &STEP)?;
        for ([values, moments], [initial, mean, gradient]) in state.iter().zip(&samples) {
            let mean = ((mean * 0.95)? + (gradient * 0.5)?)?;
            let direction = compute_reference_newton_schulz(&((&mean * 0.95)? + (gradient * 0.5)?)?)?;
            let rate = 0.4 * (initial.dim(0)?.max(initial.dim(1)?) as f64).sqrt();
            assert_close("the momentum", moments, &mean.reshape((1, ()))?, 1e-5)?;
            assert_close(
                "the weights",
                values,
                &((initial * 0.2)? - (direction * rate)?)?,
                5.0 * get_tolerance(backend),
            )?;
        }
    }
    Ok(())
}

#[test]
fn sum_squares_handles_tensors_of_any_size() -> Result<()> {
    let mut rng = Random::new(4);
    let tensors = [rng.sample_tensor((300, 77))?.t()?, rng.sample_tensor((1, 1))?, rng.sample_tensor((5, 3))?];
    let expected: f32 = tensors.iter().map(|x| x.sqr()?.sum_all()?.to_scalar::<f32>()).sum::<Result<_>>()?;
    for backend in list_test_backends()? {
        let on_device = tensors.iter().map(|x| to_device(backend, x)).collect::<Result<Vec<_>>>()?;
        assert!((backend.sum_squares(&on_device)?.iter().sum::<f32>() / expected - 1.0).abs() < 1e-5);
        assert!(backend.sum_squares([])?.is_empty());
    }
    Ok(())
}

#[test]
fn precision_parses_from_name() -> Result<()> {
    assert_eq!("BF16".parse::<Precision>().ok(), Some(Precision::Bf16));
    assert!("f16".parse::<Precision>().is_err_and(|error| error.to_string().contains("auto, f32 or bf16")));
    assert!(Backend::new(Precision::F32)?.is_f32());
    match Backend::new(Precision::Bf16) {
        Ok(backend) => assert_eq!(backend.to_string(), "AVX-512, bf16"),
        result => assert_error_contains(result, "needs AVX-512 with bf16"),
    }
    Ok(())
}
