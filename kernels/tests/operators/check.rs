//! Seeded random inputs, and helpers that compare an operator with its reference implementation.

use candle_core::{Device, Result, Shape, Tensor, Var};
use groundcap_kernels::Backend;
use groundcap_kernels::testing::list_test_backends;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// Tolerances of the relative L2 error.
pub const F32_TOLERANCE: f32 = 2e-5;
const INT16_TOLERANCE: f32 = 2e-3;
const BF16_TOLERANCE: f32 = 1e-2;

pub struct Random(pub Pcg64Mcg);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Pcg64Mcg::seed_from_u64(seed))
    }

    /// Samples a tensor uniformly from [-1, 1).
    pub fn sample_tensor(&mut self, shape: impl Into<Shape>) -> Result<Tensor> {
        let shape = shape.into();
        let values: Vec<f32> = (0..shape.elem_count()).map(|_| self.0.random_range(-1.0..1.0)).collect();
        Tensor::from_vec(values, shape, &Device::Cpu)
    }

    /// Samples multiples of 1/8 in [-1, 1]. They are exact in f32 and bf16, so all backends break ties identically.
    pub fn sample_quantised_tensor(&mut self, shape: impl Into<Shape>) -> Result<Tensor> {
        (self.sample_tensor(shape)? * 8.0)?.round()? / 8.0
    }

    /// Samples `len` indices below `row_count`, of which 10% are `u32::MAX`.
    pub fn sample_indices(&mut self, len: usize, row_count: usize) -> Vec<u32> {
        (0..len)
            .map(|_| if self.0.random_bool(0.1) { u32::MAX } else { self.0.random_range(0..row_count as u32) })
            .collect()
    }
}

/// Copies `tensor` to the device of `backend`. The copy is differentiable.
pub fn to_device(backend: Backend, tensor: &Tensor) -> Result<Tensor> {
    tensor.to_device(backend.device())
}

/// Copies `inputs` to the device, runs `operator`, and copies the output back to the CPU.
pub fn run_on_device(
    backend: Backend,
    inputs: &[Tensor],
    operator: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Tensor> {
    operator(&inputs.iter().map(|input| to_device(backend, input)).collect::<Result<Vec<_>>>()?)?
        .to_device(&Device::Cpu)
}

pub fn to_flat_vec(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.flatten_all()?.to_vec1()
}

pub fn get_tolerance(backend: Backend) -> f32 {
    match backend.to_string().rsplit(' ').next() {
        Some("bf16") => BF16_TOLERANCE,
        Some("int16") => INT16_TOLERANCE,
        _ => F32_TOLERANCE,
    }
}

pub fn assert_close(label: &str, actual: &Tensor, expected: &Tensor, tolerance: f32) -> Result<()> {
    assert_eq!(actual.dims(), expected.dims(), "{label}");
    let l2_norm =
        |tensor: &Tensor| to_flat_vec(tensor).map(|elements| elements.iter().map(|x| x * x).sum::<f32>().sqrt());
    // The denominator is at least 1, so that an expected value near zero is compared by absolute error.
    let error =
        l2_norm(&(actual.to_device(&Device::Cpu)? - expected.to_device(&Device::Cpu)?)?)? / l2_norm(expected)?.max(1.0);
    assert!(error <= tolerance, "{label}: relative error {error} exceeds {tolerance}");
    Ok(())
}

/// Returns the output, followed by each input's gradient for a seeded random output gradient.
pub fn run_forward_and_backward(
    inputs: &[Tensor],
    operator: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let variables = inputs.iter().map(|input| Ok(Var::from_tensor(input)?.into_inner())).collect::<Result<Vec<_>>>()?;
    let output = operator(&variables)?;
    let gradients = (&output * Random::new(99).sample_tensor(output.shape())?)?.sum_all()?.backward()?;
    let gradients =
        variables.iter().map(|variable| gradients.get(variable).cloned().expect("every input has a gradient"));
    Ok(std::iter::once(output).chain(gradients).collect())
}

/// Compares outputs and gradients with `reference` on every backend, and also the output in inference mode.
pub fn assert_matches_reference(
    label: &str,
    inputs: &[Tensor],
    operator: impl Fn(Backend, &[Tensor]) -> Result<Tensor>,
    reference: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    let expected = run_forward_and_backward(inputs, reference)?;
    for backend in list_test_backends()? {
        let operator = |inputs: &[Tensor]| run_on_device(backend, inputs, |inputs| operator(backend, inputs));
        assert_close(
            &format!("{label} on {backend}, untracked"),
            &operator(inputs)?,
            &expected[0],
            get_tolerance(backend),
        )?;
        let actual = run_forward_and_backward(inputs, operator)?;
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            assert_close(&format!("{label} on {backend}, result {index}"), actual, expected, get_tolerance(backend))?;
        }
    }
    Ok(())
}

/// ReLU whose derivative at 0 is 0, unlike candle's.
pub fn relu(x: &Tensor) -> Result<Tensor> {
    x * x.detach().gt(0.0)?.to_dtype(x.dtype())?
}

pub fn softmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    let weights = x.broadcast_sub(&x.max_keepdim(axis)?.detach())?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(axis)?)
}

/// Gathers rows of `x` into `[centres, k, width]`, with zeros for missing indices.
pub fn gather_rows(x: &Tensor, index: &[u32], k: usize) -> Result<Tensor> {
    let zero_row = x.dim(0)? as u32;
    let rows = Tensor::from_iter(index.iter().map(|&row| row.min(zero_row)), &Device::Cpu)?;
    x.pad_with_zeros(0, 0, 1)?.index_select(&rows, 0)?.reshape((index.len() / k, k, x.dim(1)?))
}

/// Computes the maximum over axis 1. On ties, the gradient goes to the lowest index.
pub fn compute_neighbour_max(x: &Tensor) -> Result<Tensor> {
    x.gather(&x.argmax_keepdim(1)?, 1)?.squeeze(1)
}

pub fn assert_error_contains<T>(result: Result<T>, cause: &str) {
    let message = result.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(message.contains(cause), "expected an error about {cause:?}, got {message:?}");
}
