//! Gather, scatter and pooling operators on a GPU.

use candle_core::{DType, Result, Shape, Tensor};

use super::Gpu;
use super::launch::{args, as_rows};
use crate::Index;
use crate::graph::Output;
use crate::neighbour_table::NeighbourTable;
use crate::tensor_view::TensorView;

impl Gpu {
    /// For each centre, computes the maximum over its neighbours of `x[row]`, plus `table[code]` if a table is given.
    pub fn gather_max(
        self,
        grad_inputs: [Option<&Tensor>; 2],
        x: &TensorView,
        slots: &NeighbourTable,
        table: Option<(TensorView, &Index)>,
    ) -> Result<Tensor> {
        let (size, k, index) = ([slots.centre_count(), x.width], slots.k, slots.index.to_gpu(self)?.clone());
        let (table, codes) = table.unzip();
        let codes = codes.map(|codes| codes.to_gpu(self).cloned()).transpose()?;
        let output = Output::new(self, &size, grad_inputs)?;
        let argmax = output.requires_grad().then(|| self.allocate_uninit(&size, DType::U8)).transpose()?;
        self.launch_per_element("gather_max", size, args![output.values, argmax, x, index, k, table, codes])?;
        let (x_size, table_size) = (x.size(), table.as_ref().map_or([0; 2], TensorView::size));
        output.with_backward(move |gradient, [needs_grad_x, needs_grad_table]| {
            let grad_x = self.allocate_zeros_if(needs_grad_x, &x_size)?;
            let grad_table = self.allocate_zeros_if(needs_grad_table, &table_size)?;
            let arguments = args![as_rows(&grad_x), as_rows(&grad_table), gradient, argmax, index, k, codes];
            self.launch_per_element("gather_max_backward", size, arguments)?;
            Ok([grad_x, grad_table])
        })
    }

    pub fn pool_max(self, source: &Tensor, x: &TensorView, cells: &Index, count: usize) -> Result<Tensor> {
        let (output, size) = (Output::new(self, (count, x.width), [Some(source)])?, x.size());
        let (max_keys, cells) = (self.allocate_zeros((count, x.width), DType::I64)?, cells.to_gpu(self)?.clone());
        self.launch_per_element("pool_max_scatter", size, args![max_keys, x, cells])?;
        self.launch_1d("pool_max_decode", max_keys.elem_count(), args![output.values, max_keys])?;
        output.with_backward(move |gradient, _| {
            let grad_x = self.allocate_f32(&size)?;
            self.launch_per_element("pool_max_backward", size, args![grad_x, as_rows(&gradient), max_keys, cells])?;
            Ok([Some(grad_x)])
        })
    }

    /// Gathers `span` consecutive rows of `x` per entry of `index`, and adds `term` if it is given.
    pub fn gather_rows(
        self,
        grad_inputs: [Option<&Tensor>; 2],
        shape: impl Into<Shape>,
        x: &TensorView,
        (index, span): (&Index, usize),
        term: Option<TensorView>,
    ) -> Result<Tensor> {
        let (size, x_size, index) = ([index.len() * span, x.width], x.size(), index.to_gpu(self)?.clone());
        let output = Output::new(self, shape, grad_inputs)?;
        self.launch_per_element("gather_rows", size, args![output.values, x, index, span, term])?;
        output.with_backward(move |gradient, [needs_grad_x, _]| {
            let grad_x = self.allocate_zeros_if(needs_grad_x, &x_size)?;
            grad_x.iter().try_for_each(|sum| {
                self.launch_per_element("scatter_rows", size, args![as_rows(sum), gradient, index, span])
            })?;
            Ok([grad_x, Some(gradient)])
        })
    }

    /// Returns each entry's position in `index`, or `NONE` where the entry is `NONE`.
    pub fn enumerate_index(self, index: &Index) -> Result<Index> {
        let positions = self.allocate_uninit(index.len(), DType::U32)?;
        self.launch_1d("enumerate_index", index.len(), args![positions, index.to_gpu(self)?])?;
        Ok(Index::from_gpu(positions, index.len()))
    }

    pub fn top_k_indices(self, x: &TensorView, count: usize) -> Result<Index> {
        let (indices, values) = (self.allocate_uninit(x.rows * count, DType::U32)?, x.rows * x.width);
        self.launch_per_row("top_k_indices", [values, x.width], args![indices, x, count])?;
        Ok(Index::from_gpu(indices, values))
    }
}
