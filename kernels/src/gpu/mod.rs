//! GPU implementations of the operators: launches of the kernels in `cuda/`, and cuBLAS matmuls. They assume that `ops`
//! has validated the shapes. All work uses one stream, so any thread may use a tensor without synchronising.

#![cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only the CUDA driver reads the launch arguments"))]

pub mod attention;
#[cfg(feature = "cuda")]
mod blas;
pub mod capture;
pub mod decode;
#[cfg_attr(not(feature = "cuda"), path = "no_driver.rs")]
mod driver;
mod elementwise;
mod gather;
mod gemm;
mod launch;
mod linear;
mod norm;
mod optimiser;
pub mod packed_linear;
pub mod points;
pub mod position;
mod recurrent;
mod sparse;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Mutex;

use candle_core::{DType, Device, Result, Shape, Tensor};

pub use driver::is_available;

use crate::cpu::tasks::lock_mutex;
use driver::Driver;
use launch::args;

/// Elements per pre-zeroed block. Small zero tensors are slices of such a block, which saves an allocation and a launch
/// each.
const ZERO_BLOCK_LEN: usize = 1 << 16;
const ALIGNED_VALUES: usize = 64;

#[derive(Clone, Copy)]
pub struct Gpu {
    driver: &'static Driver,
    zero_blocks: &'static Mutex<HashMap<DType, Tensor>>,
    /// Whether matmuls may round their operands to bf16.
    pub allows_bf16: bool,
}

impl Gpu {
    /// Opens the GPU `ordinal`. Each GPU is initialised once, and stays open until the process exits.
    pub fn open(ordinal: usize, allows_bf16: bool) -> Result<Self> {
        static OPEN: Mutex<BTreeMap<usize, Gpu>> = Mutex::new(BTreeMap::new());
        let mut open = lock_mutex(&OPEN);
        let gpu = match open.get(&ordinal) {
            Some(&gpu) => gpu,
            None => {
                let driver = Box::leak(Box::new(Driver::open(ordinal)?));
                Self { driver, zero_blocks: Box::leak(Box::default()), allows_bf16 }
            }
        };
        open.insert(ordinal, gpu);
        Ok(Self { allows_bf16, ..gpu })
    }

    pub fn device(self) -> &'static Device {
        self.driver.device()
    }

    pub fn name(self) -> &'static str {
        self.driver.name()
    }

    pub fn release_memory(self) -> Result<()> {
        self.driver.release_memory()
    }

    pub fn with_f32(self) -> Self {
        Self { allows_bf16: false, ..self }
    }

    /// Allocates an uninitialised tensor, which a kernel must overwrite completely.
    pub fn allocate_uninit(self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let shape = shape.into();
        // SAFETY: every bit pattern is a valid number, and the host reads the values only after a copy.
        capture::allocate_or_reuse(&shape, dtype, || unsafe { Tensor::empty(&shape, dtype, self.device()) })
    }

    fn allocate_f32(self, shape: impl Into<Shape>) -> Result<Tensor> {
        self.allocate_uninit(shape, DType::F32)
    }

    fn allocate_f32_if(self, is_required: bool, shape: impl Into<Shape>) -> Result<Option<Tensor>> {
        is_required.then(|| self.allocate_f32(shape)).transpose()
    }

    /// Allocates zeros in a dedicated buffer. Use it for results that are downloaded, because candle copies whole
    /// buffers.
    fn allocate_dedicated_zeros(self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let zeros = self.allocate_uninit(shape, dtype)?;
        self.clear(&zeros)?;
        Ok(zeros)
    }

    fn allocate_zeros(self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let shape = shape.into();
        // A CUDA graph must zero its buffers on every replay, so it cannot use a pre-zeroed block.
        if shape.elem_count() > ZERO_BLOCK_LEN / 16 || capture::is_capturing() {
            return self.allocate_dedicated_zeros(shape, dtype);
        }
        let (mut blocks, aligned_len) =
            (lock_mutex(self.zero_blocks), shape.elem_count().next_multiple_of(ALIGNED_VALUES));
        let block = match blocks.remove(&dtype).filter(|block| block.elem_count() > aligned_len) {
            Some(block) => block,
            None => self.allocate_dedicated_zeros(ZERO_BLOCK_LEN, dtype)?,
        };
        blocks.insert(dtype, block.narrow(0, aligned_len, block.elem_count() - aligned_len)?);
        block.narrow(0, 0, shape.elem_count())?.reshape(shape)
    }

    fn allocate_zeros_if(self, is_required: bool, shape: impl Into<Shape>) -> Result<Option<Tensor>> {
        is_required.then(|| self.allocate_zeros(shape, DType::F32)).transpose()
    }

    fn clear(self, tensor: &Tensor) -> Result<()> {
        self.launch_1d("clear", tensor.elem_count() * tensor.dtype().size_in_bytes() / 4, args![tensor])
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.driver, other.driver) && self.allows_bf16 == other.allows_bf16
    }
}

impl Eq for Gpu {}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.name()).field(&self.allows_bf16).finish()
    }
}
