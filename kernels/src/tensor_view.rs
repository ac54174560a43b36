//! Validated row-major views of f32 tensors.

use std::ops::{Deref, Range};

use candle_core::{CpuStorage, DType, Result, Shape, Storage, Tensor, bail};

use crate::cpu::matrix::Matrix;

/// A tensor viewed as `[rows, last axis]`. It shares the storage, and is detached from the autograd graph.
#[derive(Clone)]
pub struct TensorView {
    tensor: Tensor,
    pub rows: usize,
    pub width: usize,
    stride: usize,
}

impl TensorView {
    /// Copies the tensor only if its rows are not contiguous and evenly strided. `argument` names it in errors.
    pub fn new(argument: &str, tensor: &Tensor) -> Result<Self> {
        if tensor.dtype() != DType::F32 {
            bail!("{argument} must be f32, got {:?}", tensor.dtype())
        }
        let Some((&width @ 1.., leading)) = tensor.dims().split_last() else {
            bail!("{argument} must have a non-empty last axis, got shape {:?}", tensor.dims())
        };
        let rows = leading.iter().product();
        Ok(match compute_row_stride(tensor.dims(), tensor.stride()) {
            Some(stride) => Self { tensor: tensor.detach(), rows, width, stride },
            None if rows == 0 => Self { tensor: tensor.detach(), rows, width, stride: width },
            None => Self { tensor: tensor.detach().contiguous()?, rows, width, stride: width },
        })
    }

    /// Like [`TensorView::new`], and checks that the last axis has size `width`.
    pub fn with_width(argument: &str, tensor: &Tensor, width: usize) -> Result<Self> {
        if tensor.dims().last() != Some(&width) {
            bail!("{argument} must have a last axis of {width}, got shape {:?}", tensor.dims())
        }
        Self::new(argument, tensor)
    }

    /// Like [`TensorView::new`], and checks that the shape equals `shape`.
    pub fn with_shape(argument: &str, tensor: &Tensor, shape: &[usize]) -> Result<Self> {
        if tensor.dims() != shape {
            bail!("{argument} must have shape {shape:?}, got {:?}", tensor.dims())
        }
        Self::new(argument, tensor)
    }

    /// Returns this tensor's shape with the last axis replaced by `width`.
    pub fn replace_width(&self, width: usize) -> Shape {
        let leading = &self.tensor.dims()[..self.tensor.rank() - 1];
        [leading, &[width]].concat().into()
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn size(&self) -> [usize; 2] {
        [self.rows, self.width]
    }

    /// Locks the storage for reading. The tensor must be on the CPU.
    pub fn read(&self) -> ReadGuard<impl Deref<Target = Storage> + '_> {
        let (storage, layout) = self.tensor.storage_and_layout();
        let span = match self.rows {
            0 => 0..0,
            rows => layout.start_offset()..layout.start_offset() + (rows - 1) * self.stride + self.width,
        };
        ReadGuard { storage, span, sizes: [self.rows, self.width, self.stride] }
    }
}

/// Returns the row count, the row width and the row stride.
pub fn get_row_layout(tensor: &Tensor) -> Result<[usize; 3]> {
    match (tensor.dims().split_last(), compute_row_stride(tensor.dims(), tensor.stride())) {
        (Some((&width, leading)), stride) if stride.is_some() || tensor.elem_count() == 0 => {
            Ok([leading.iter().product(), width, stride.unwrap_or(width)])
        }
        _ => bail!("tensor of shape {:?} and strides {:?} has no uniform row stride", tensor.dims(), tensor.stride()),
    }
}

fn compute_row_stride(dims: &[usize], strides: &[usize]) -> Option<usize> {
    let (&width, leading) = dims.split_last()?;
    let mut axes = leading.iter().zip(strides).rev().filter(|(size, _)| **size != 1).peekable();
    let stride = axes.peek().map_or(width, |(_, stride)| **stride);
    axes.try_fold(stride, |expected, (size, &stride)| (stride == expected).then_some(stride * size))?;
    (stride >= width && (width == 1 || strides.last() == Some(&1))).then_some(stride)
}

/// A read lock on the storage of a [`TensorView`].
pub struct ReadGuard<Guard> {
    storage: Guard,
    span: Range<usize>,
    sizes: [usize; 3],
}

impl<Guard: Deref<Target = Storage>> ReadGuard<Guard> {
    pub fn as_matrix(&self) -> Matrix<'_> {
        let Storage::Cpu(CpuStorage::F32(values)) = &*self.storage else {
            unreachable!("checked by Backend::resolve_gpu")
        };
        let [rows, width, stride] = self.sizes;
        Matrix::with_stride(&values[self.span.clone()], rows, width, stride)
    }

    /// Returns the values of a single-row tensor.
    pub fn as_slice(&self) -> &[f32] {
        self.as_matrix().row(0)
    }
}
