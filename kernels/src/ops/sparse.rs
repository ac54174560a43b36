//! Sparse convolutions and sum pooling.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};

use super::gather::validate_cells;
use crate::cpu::matrix::Matrix;
use crate::cpu::pack::PackedRhs;
use crate::cpu::tasks::split_range;
use crate::cpu::{gather, sparse};
use crate::graph::record_op;
use crate::neighbour_table::HostNeighbourTable;
use crate::tensor_view::TensorView;
use crate::{Backend, Index, KernelMap};

/// Minimum input width for reduced precision. Narrower layers run in f32: they process coordinates or colours, or
/// packing costs more than it saves.
const MIN_REDUCED_PRECISION_INPUTS: usize = 32;

/// A sparse convolution without bias. The kernel map selects submanifold, strided or transposed convolution.
pub struct Convolution {
    backend: Backend,
    inputs: usize,
    kernel: Tensor,
    /// Packed weight of each offset, if the kernel is frozen and on the CPU.
    packed: Option<Arc<[PackedRhs]>>,
}

/// Packs the weight matrix of each kernel offset with `pack`.
fn pack_kernel(
    backend: Backend,
    kernel: &TensorView,
    inputs: usize,
    pack: fn(Backend, Matrix) -> PackedRhs,
) -> Arc<[PackedRhs]> {
    let values = kernel.read();
    split_range(kernel.rows, inputs).map(|rows| pack(backend, values.as_matrix().slice_rows(rows))).collect()
}

impl Backend {
    /// Creates a convolution from a `kernel` of `[offsets * inputs, outputs]`.
    pub fn create_sparse_convolution(&self, kernel: &Tensor, inputs: usize) -> Result<Convolution> {
        let values = TensorView::new("convolution: kernel", kernel)?;
        if values.rows == 0 || !values.rows.is_multiple_of(inputs) {
            bail!(
                "convolution: row count of kernel {:?} must be a positive multiple of inputs ({inputs})",
                kernel.dims()
            )
        }
        let backend = if inputs < MIN_REDUCED_PRECISION_INPUTS { self.with_f32() } else { *self };
        let is_frozen = backend.resolve_gpu(&[Some(kernel)])?.is_none() && !kernel.track_op();
        let packed = is_frozen.then(|| pack_kernel(backend, &values, inputs, PackedRhs::new));
        Ok(Convolution { backend, inputs, kernel: kernel.clone(), packed })
    }

    /// Sum-pools rows into `cell_count` cells, given the cell index of each row.
    pub fn pool_sum(&self, x: &Tensor, cells: &Index, cell_count: usize) -> Result<Tensor> {
        let (isa, values) = (self.isa, TensorView::new("pool_sum: input", x)?);
        validate_cells("pool_sum", cells, values.rows, cell_count)?;
        if let Some(gpu) = self.resolve_gpu(&[Some(x)])? {
            return gpu.pool_sum(x, &values, cells, cell_count);
        }
        let (cells, width) = (HostNeighbourTable::new(cells.to_host()?.clone(), 1), values.width);
        let output = gather::scatter_add(isa, &cells, values.read().as_matrix(), cell_count);
        record_op(output, (cell_count, width), [Some(x)], |_| {
            move |gradient, _| {
                Ok([Some(gather::gather_add(isa, Matrix::new(&gradient, width), Some(&cells.index), None))])
            }
        })
    }
}

impl Convolution {
    /// Convolves the features of the map's input coordinates to those of its output coordinates.
    pub fn forward(&self, x: &Tensor, map: &KernelMap) -> Result<Tensor> {
        let (&Self { backend, inputs, .. }, grad_inputs) = (self, [Some(x), Some(&self.kernel)]);
        let (rows, offsets) = (map.forward.row_count(), map.forward.offsets);
        let x = TensorView::with_shape("convolution: input", x, &[map.backward.row_count(), inputs])?;
        let kernel = TensorView::new("convolution: kernel", &self.kernel)?;
        if kernel.rows != offsets * inputs {
            bail!("convolution: kernel has {} offsets, but the kernel map has {offsets}", kernel.rows / inputs)
        }
        if let Some(gpu) = backend.resolve_gpu(&grad_inputs)? {
            return gpu.convolve(grad_inputs, x, kernel, &map.forward);
        }
        let weights = self.packed.clone().unwrap_or_else(|| pack_kernel(backend, &kernel, inputs, PackedRhs::new));
        let output = sparse::forward(x.read().as_matrix(), &weights, map.forward.get_blocks()?, rows);
        record_op(output, (rows, kernel.width), grad_inputs, |_| {
            let map = map.clone();
            move |gradient, [needs_grad_x, needs_grad_kernel]| {
                let weights = needs_grad_x.then(|| pack_kernel(backend, &kernel, inputs, PackedRhs::from_transposed));
                let values = x.read();
                let backward = sparse::Backward {
                    backend,
                    size: x.size(),
                    blocks: map.backward.get_blocks()?,
                    offsets: if map.is_mirrored { (0..offsets).rev().collect() } else { (0..offsets).collect() },
                    weights: weights.as_deref(),
                    x: needs_grad_kernel.then(|| values.as_matrix()),
                };
                Ok(backward.run(Matrix::new(&gradient, kernel.width)))
            }
        })
    }
}
