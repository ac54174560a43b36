//! Kernel argument serialisation, and the launch configurations that `cuda/common.cuh` expects.

use candle_core::{Result, Tensor, bail};

use super::Gpu;
use crate::Activation;
use crate::cpu::elementwise::Mask;
use crate::tensor_view::{TensorView, get_row_layout};

pub const WARP: usize = 32;
pub const BLOCK: usize = 256;
pub const WIDE_BLOCK: usize = 1024;
/// Approximately one block per multiprocessor of a large GPU.
pub const MIN_BLOCKS: usize = 120;
/// Maximum grid size of a kernel whose blocks accumulate into one result; enough to occupy the largest GPUs.
pub const MAX_REDUCTION_BLOCKS: usize = 512;

/// The bytes of one kernel argument. A struct is its fields in order, each at its natural alignment.
#[repr(C, align(16))]
pub struct ArgumentBuffer {
    pub bytes: [u8; 128],
    len: usize,
}

impl ArgumentBuffer {
    fn push(&mut self, value: impl bytemuck::Pod) -> Result<()> {
        let start = self.len.next_multiple_of(align_of_val(&value));
        self.len = start + size_of_val(&value);
        self.bytes[start..self.len].copy_from_slice(bytemuck::bytes_of(&value));
        Ok(())
    }
}

pub trait Argument {
    fn write(&self, gpu: Gpu, slot: &mut ArgumentBuffer) -> Result<()>;
}

/// The arguments of a launch, or the fields of a struct.
pub type Arguments<'a> = &'a [&'a dyn Argument];

macro_rules! args {
    ($($argument:expr),* $(,)?) => {
        &[$(&$argument as &dyn $crate::gpu::launch::Argument),*] as $crate::gpu::launch::Arguments
    };
}
pub(super) use args;

/// Passes a tensor as a CUDA `Rows` struct, whereas a bare `Tensor` is passed as a pointer. `None` becomes null.
pub struct Rows<'a>(Option<&'a Tensor>);

pub fn as_rows<'a>(tensor: impl Into<Option<&'a Tensor>>) -> Rows<'a> {
    Rows(tensor.into())
}

pub const NULL: Option<&Tensor> = None;

/// Implements [`Argument`] for each listed type.
macro_rules! arguments {
    ($($kind:ty => |$value:pat_param, $gpu:pat_param, $slot:ident| $write:expr;)*) => {$(
        impl $crate::gpu::launch::Argument for $kind {
            fn write(
                &self,
                $gpu: $crate::gpu::Gpu,
                $slot: &mut $crate::gpu::launch::ArgumentBuffer,
            ) -> candle_core::Result<()> {
                let $value = self;
                $write
            }
        }
    )*};
}
pub(super) use arguments;

arguments! {
    f32 => |value, _, slot| slot.push(*value);
    u32 => |value, _, slot| slot.push(*value);
    usize => |count, _, slot| slot.push(to_kernel_count(*count)?);
    bool => |flag, _, slot| slot.push(u32::from(*flag));
    Activation => |activation, _, slot| slot.push(*activation as u32);
    Option<Mask> => |mask, _, slot| slot.push(mask.map_or([0; 4], Mask::to_kernel_arguments));
    Tensor => |tensor, gpu, slot| Some(tensor).write(gpu, slot);
    Option<Tensor> => |tensor, gpu, slot| tensor.as_ref().write(gpu, slot);
    Option<&Tensor> => |tensor, gpu, slot| {
        if let Some(tensor) = tensor.filter(|tensor| !tensor.is_contiguous()) {
            bail!("kernel argument of shape {:?} must be contiguous", tensor.dims())
        }
        slot.push(tensor.map_or(Ok(0), |tensor| gpu.driver.get_address(tensor))?)
    };
    TensorView => |floats, gpu, slot| as_rows(floats.tensor()).write(gpu, slot);
    Option<TensorView> => |floats, gpu, slot| as_rows(floats.as_ref().map(TensorView::tensor)).write(gpu, slot);
    Rows<'_> => |Rows(tensor), gpu, slot| match tensor {
        Some(tensor) => slot.push([gpu.driver.get_address(tensor)?, get_row_layout(tensor)?[2] as u64]),
        None => slot.push([0u64; 2]),
    };
    [&dyn Argument] => |fields, gpu, slot| fields.iter().try_for_each(|field| field.write(gpu, slot));
}

impl<T: Argument + ?Sized> Argument for &T {
    fn write(&self, gpu: Gpu, slot: &mut ArgumentBuffer) -> Result<()> {
        (**self).write(gpu, slot)
    }
}

/// Converts `count` to u32. The limit is `i32::MAX`, so that an out-of-range thread index cannot overflow.
fn to_kernel_count(count: usize) -> Result<u32> {
    match i32::try_from(count) {
        Ok(count) => Ok(count as u32),
        Err(_) => bail!("element count ({count}) exceeds the kernel limit of i32::MAX: use a smaller batch or cloud"),
    }
}

impl Gpu {
    /// Launches the kernel `name`. An empty grid is a no-op.
    pub(super) fn launch(
        self,
        name: &'static str,
        grid: [usize; 3],
        threads: usize,
        arguments: Arguments,
    ) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        let slot = |argument: &&dyn Argument| {
            let mut slot = ArgumentBuffer { bytes: [0; _], len: 0 };
            argument.write(self, &mut slot).map(|()| slot)
        };
        let mut slots = arguments.iter().map(slot).collect::<Result<Vec<_>>>()?;
        to_kernel_count(grid[0] * threads)?;
        self.driver.launch(name, grid.map(|blocks| blocks as u32), threads as u32, &mut slots)
    }

    /// Launches `count` threads. The kernel's first argument is `count`.
    pub(super) fn launch_1d(self, name: &'static str, count: usize, arguments: Arguments) -> Result<()> {
        self.launch(name, [count.div_ceil(BLOCK), 1, 1], BLOCK, &[args![count], arguments].concat())
    }

    /// Launches one thread per matrix element. The kernel's first arguments are the element count and the width.
    pub(super) fn launch_per_element(
        self,
        name: &'static str,
        [rows, width]: [usize; 2],
        arguments: Arguments,
    ) -> Result<()> {
        self.launch_1d(name, rows * width, &[args![width], arguments].concat())
    }

    /// Launches one warp per row. The kernel's first arguments are the row count and the width.
    pub(super) fn launch_per_row(
        self,
        name: &'static str,
        [rows, width]: [usize; 2],
        arguments: Arguments,
    ) -> Result<()> {
        self.launch(name, [rows.div_ceil(BLOCK / WARP), 1, 1], BLOCK, &[args![rows, width], arguments].concat())
    }

    /// Launches a kernel that calls `sum_columns`. Its first arguments are the row count and the width.
    pub(super) fn launch_column_reduction(
        self,
        name: &'static str,
        [rows, width]: [usize; 2],
        arguments: Arguments,
    ) -> Result<()> {
        let grid = [rows.div_ceil(4 * BLOCK / width.min(WARP)).min(MAX_REDUCTION_BLOCKS), width.div_ceil(WARP), 1];
        self.launch(name, grid, BLOCK, &[args![rows, width], arguments].concat())
    }
}
