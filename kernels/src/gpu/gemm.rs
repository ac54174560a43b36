//! GEMM on row-major f32 matrices.

use candle_core::{Result, Tensor, bail};

use super::Gpu;
use crate::tensor_view::{TensorView, get_row_layout};

/// A strided matrix in device memory, described in its stored orientation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub address: u64,
    pub rows: usize,
    pub width: usize,
    pub stride: usize,
    pub is_transposed: bool,
}

/// Describes `output = relu(scales[0]·a·b + scales[1]·addend + bias)`.
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    pub a: Operand,
    pub b: Operand,
    pub addend: Operand,
    pub output: Operand,
    pub scales: [f32; 2],
    pub bias: Option<u64>,
    pub relu: bool,
    pub allows_bf16: bool,
    /// Batch count. The matrices of each operand are contiguous in memory.
    pub count: usize,
    /// Whether the result must be independent of earlier GEMMs, as the weight updates of data-parallel replicas
    /// require.
    pub is_deterministic: bool,
}

impl Gemm {
    /// Treats each operand as `count` vertically stacked matrices.
    pub fn into_batched(self, count: usize) -> Self {
        let [a, b, addend, output] =
            [self.a, self.b, self.addend, self.output].map(|operand| Operand { rows: operand.rows / count, ..operand });
        Self { a, b, addend, output, count, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum GemmInput<'a> {
    Plain(&'a Tensor),
    Transposed(&'a Tensor),
}

impl Gpu {
    fn describe_operand(self, input: GemmInput) -> Result<Operand> {
        let (GemmInput::Plain(tensor) | GemmInput::Transposed(tensor)) = input;
        let ([rows, width, stride], is_transposed) =
            (get_row_layout(tensor)?, matches!(input, GemmInput::Transposed(_)));
        Ok(Operand { address: self.driver.get_address(tensor)?, rows, width, stride, is_transposed })
    }

    /// Whether a kernel can read the rows of `values` as `float4`.
    pub(super) fn is_quad_aligned(self, values: &TensorView) -> Result<bool> {
        let Operand { address, width, stride, .. } = self.describe_operand(GemmInput::Plain(values.tensor()))?;
        Ok(address.is_multiple_of(16) && width.is_multiple_of(4) && stride.is_multiple_of(4))
    }

    /// Describes `output = a·b`, plus `addend` if it is given. `addend` may alias `output`.
    pub(super) fn describe_gemm(
        self,
        output: &Tensor,
        a: GemmInput,
        b: GemmInput,
        addend: Option<&Tensor>,
    ) -> Result<Gemm> {
        Ok(Gemm {
            a: self.describe_operand(a)?,
            b: self.describe_operand(b)?,
            addend: self.describe_operand(GemmInput::Plain(addend.unwrap_or(output)))?,
            output: self.describe_operand(GemmInput::Plain(output))?,
            scales: [1.0, f32::from(addend.is_some())],
            bias: None,
            relu: false,
            allows_bf16: self.allows_bf16,
            count: 1,
            is_deterministic: false,
        })
    }

    /// Runs `gemm`. If an operand is empty, the output is left unchanged.
    pub(super) fn run_gemm(self, gemm: Gemm) -> Result<()> {
        let is_empty = gemm.a.rows == 0 || gemm.b.rows == 0;
        let attempt = |allows_bf16| self.driver.run_gemm(&Gemm { allows_bf16, ..gemm });
        if !(is_empty || attempt(gemm.allows_bf16)? || attempt(false)?) {
            bail!("cuBLAS has no algorithm for {gemm:?}")
        }
        Ok(())
    }

    pub(super) fn matmul(self, output: &Tensor, a: GemmInput, b: GemmInput, addend: Option<&Tensor>) -> Result<()> {
        self.run_gemm(self.describe_gemm(output, a, b, addend)?)
    }
}
