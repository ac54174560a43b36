//! Sparse convolutions on a GPU, as im2col: each output's neighbours are gathered into one row, followed by one GEMM.

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::gemm::GemmInput::{Plain, Transposed};
use super::launch::{args, as_rows};
use crate::Index;
use crate::coordinates::Table;
use crate::cpu::tasks::split_range;
use crate::graph::Output;
use crate::tensor_view::TensorView;

/// Maximum element count of the im2col buffer.
const MAX_IM2COL_ELEMENTS: usize = 1 << 25;

impl Gpu {
    /// `grad_inputs` holds x and the kernel.
    pub fn convolve(
        self,
        grad_inputs: [Option<&Tensor>; 2],
        x: TensorView,
        kernel: TensorView,
        table: &Table,
    ) -> Result<Tensor> {
        let (index, offsets, count) = (table.index.to_gpu(self)?.clone(), table.offsets, table.row_count());
        let (output, depth) = (Output::new(self, (count, kernel.width), grad_inputs)?, kernel.rows);
        let bands = move || split_range(count, (MAX_IM2COL_ELEMENTS / depth).max(1));
        for band in bands() {
            let im2col = self.select_rows(&x, &index.narrow(0, band.start * offsets, band.len() * offsets)?)?;
            let target = output.values.narrow(0, band.start, band.len())?;
            self.matmul(&target, Plain(&im2col.reshape((band.len(), depth))?), Plain(kernel.tensor()), None)?;
        }
        output.with_backward(move |gradient, [needs_grad_x, needs_grad_kernel]| {
            let grad_x = self.allocate_zeros_if(needs_grad_x, &x.size())?;
            let grad_kernel = self.allocate_zeros_if(needs_grad_kernel, &kernel.size())?;
            for band in bands() {
                let index = index.narrow(0, band.start * offsets, band.len() * offsets)?;
                let gradient = gradient.narrow(0, band.start, band.len())?;
                if let Some(sum) = &grad_kernel {
                    let im2col = self.select_rows(&x, &index)?.reshape((band.len(), depth))?;
                    self.matmul(sum, Transposed(&im2col), Plain(&gradient), Some(sum))?;
                }
                if let Some(sum) = &grad_x {
                    let grad_im2col = self.allocate_f32((band.len(), depth))?;
                    self.matmul(&grad_im2col, Plain(&gradient), Transposed(kernel.tensor()), None)?;
                    self.scatter_add_rows(sum, &grad_im2col.reshape((index.elem_count(), x.width))?, &index)?;
                }
            }
            Ok([grad_x, grad_kernel])
        })
    }

    pub fn pool_sum(self, source: &Tensor, x: &TensorView, cells: &Index, count: usize) -> Result<Tensor> {
        let (output, cells) = (Output::new(self, (count, x.width), [Some(source)])?, cells.to_gpu(self)?.clone());
        self.clear(&output.values)?;
        self.scatter_add_rows(&output.values, &x.tensor().contiguous()?.reshape(&x.size())?, &cells)?;
        output.with_backward(move |gradient, _| {
            Ok([Some(self.select_rows(&TensorView::new("pool_sum: gradient", &gradient)?, &cells)?)])
        })
    }

    fn select_rows(self, x: &TensorView, index: &Tensor) -> Result<Tensor> {
        let size = [index.elem_count(), x.width];
        let gathered = self.allocate_uninit(&size, DType::F32)?;
        self.launch_per_element("gather_rows", size, args![gathered, x, index, 1_usize, as_rows(None)])?;
        Ok(gathered)
    }

    fn scatter_add_rows(self, sums: &Tensor, terms: &Tensor, index: &Tensor) -> Result<()> {
        self.launch_per_element("scatter_rows", terms.dims2()?.into(), args![as_rows(sums), terms, index, 1_usize])
    }
}
