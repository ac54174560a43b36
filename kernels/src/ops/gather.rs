//! Pooling, unpooling, maxima over neighbours, and row selection.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};

use crate::cpu::gather;
use crate::cpu::matrix::Matrix;
use crate::graph::record_op;
use crate::neighbour_table::{HostNeighbourTable, NONE, NeighbourTable};
use crate::tensor_view::TensorView;
use crate::{Backend, Index};

/// The neighbours of each centre, each with a lattice code that indexes an embedding table.
#[derive(Clone)]
pub struct Lattice {
    slots: Arc<NeighbourTable>,
    codes: Index,
}

impl Lattice {
    /// `index` and `codes` are `[centres, k]`. An index of `u32::MAX` selects a row of zeros.
    pub fn new(index: impl Into<Index>, k: usize, codes: impl Into<Index>) -> Self {
        Self { slots: NeighbourTable::new(index.into(), k).into(), codes: codes.into() }
    }
}

pub(super) fn validate_cells(operator: &str, cells: &Index, row_count: usize, cell_count: usize) -> Result<()> {
    if cells.len() != row_count {
        bail!("{operator}: expected {row_count} cell indices, got {}", cells.len())
    }
    cells.check_bounds(operator, "index", cell_count)
}

impl Backend {
    /// For each centre, computes the maximum over its neighbours j of `v[index_j] + table[codes_j]`.
    pub fn lattice_max(&self, v: &Tensor, table: &Tensor, lattice: &Lattice) -> Result<Tensor> {
        let (isa, grad_inputs, Lattice { slots, codes }) = (self.isa, [Some(v), Some(table)], lattice.clone());
        let v = TensorView::new("lattice_max: values", v)?;
        let table = TensorView::with_width("lattice_max: table", table, v.width)?;
        let (rows, width, table_rows) = (v.rows, v.width, table.rows);
        slots.validate("lattice_max", rows)?;
        if codes.len() != slots.index.len() {
            bail!("lattice_max: expected {} codes, got {}", slots.index.len(), codes.len())
        }
        codes.check_bounds("lattice_max", "code", table_rows)?;
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            return gpu.gather_max(grad_inputs, &v, &slots, Some((table, &codes)));
        }
        let codes = codes.to_host()?.clone();
        let (output, argmax) =
            gather::gather_max(isa, v.read().as_matrix(), slots.to_host()?, Some((table.read().as_matrix(), &codes)));
        record_op(output, (slots.centre_count(), width), grad_inputs, |_| {
            move |gradient, [needs_grad_v, needs_grad_table]| {
                let (gradient, links) = (Matrix::new(&gradient, width), slots.to_host()?);
                Ok([
                    needs_grad_v.then(|| gather::gather_max_backward(isa, links, &argmax, gradient, rows)),
                    needs_grad_table.then(|| gather::table_backward(&codes, links.k, &argmax, gradient, table_rows)),
                ])
            }
        })
    }

    /// Computes the maximum over each group of `k` indexed rows. An index of `u32::MAX` selects a row of zeros.
    pub fn gather_max(&self, x: &Tensor, index: &Index, k: usize) -> Result<Tensor> {
        let (isa, values, slots) =
            (self.isa, TensorView::new("gather_max: input", x)?, NeighbourTable::new(index.clone(), k));
        let (rows, width) = (values.rows, values.width);
        slots.validate("gather_max", rows)?;
        if let Some(gpu) = self.resolve_gpu(&[Some(x)])? {
            return gpu.gather_max([Some(x), None], &values, &slots, None);
        }
        let (output, argmax) = gather::gather_max(isa, values.read().as_matrix(), slots.to_host()?, None);
        record_op(output, (slots.centre_count(), width), [Some(x)], |_| {
            move |gradient, _| {
                Ok([Some(gather::gather_max_backward(
                    isa,
                    slots.to_host()?,
                    &argmax,
                    Matrix::new(&gradient, width),
                    rows,
                ))])
            }
        })
    }

    /// Max-pools rows into `cell_count` cells, given the cell index of each row. An empty cell gives zeros.
    pub fn pool_max(&self, x: &Tensor, cells: &Index, cell_count: usize) -> Result<Tensor> {
        let (isa, values) = (self.isa, TensorView::new("pool_max: input", x)?);
        validate_cells("pool_max", cells, values.rows, cell_count)?;
        if let Some(gpu) = self.resolve_gpu(&[Some(x)])? {
            return gpu.pool_max(x, &values, cells, cell_count);
        }
        let cells = HostNeighbourTable::new(cells.to_host()?.clone(), 1);
        let output = gather::pool_max(isa, values.read().as_matrix(), &cells, cell_count);
        record_op(output, (cell_count, values.width), [Some(x)], |output| {
            move |mut gradient, _| {
                let (values, output) = (values.read(), output.read());
                Ok([Some(gather::pool_max_backward(
                    isa,
                    values.as_matrix(),
                    &cells,
                    output.as_matrix(),
                    &mut gradient,
                ))])
            }
        })
    }

    /// Selects `indices` along axis 0 of `x`, which must have rank 2 or more. An index of `u32::MAX` selects zeros.
    pub fn index_select(&self, x: &Tensor, indices: &Index) -> Result<Tensor> {
        let (isa, values) = (self.isa, TensorView::new("index_select: input", x)?);
        let &[count, ref middle_dims @ .., width] = x.dims() else {
            bail!("index_select: rank must be at least 2, got shape {:?}", x.dims())
        };
        indices.check_bounds("index_select", "index", count)?;
        let (rows, rows_per_index) = (values.rows, middle_dims.iter().product::<usize>());
        let shape = [&[indices.len()], middle_dims, &[width]].concat();
        if let Some(gpu) = self.resolve_gpu(&[Some(x)])? {
            return gpu.gather_rows([Some(x), None], shape, &values, (indices, rows_per_index), None);
        }
        let expand_index = |&index: &u32| {
            (0..rows_per_index as u32)
                .map(move |row| if index == NONE { NONE } else { index * rows_per_index as u32 + row })
        };
        let links = HostNeighbourTable::new(indices.to_host()?.iter().flat_map(expand_index).collect(), 1);
        let output = gather::gather_add(isa, values.read().as_matrix(), Some(&links.index), None);
        record_op(output, shape, [Some(x)], |_| {
            move |gradient, _| Ok([Some(gather::scatter_add(isa, &links, Matrix::new(&gradient, width), rows))])
        })
    }

    /// Computes `coarse[cells] + skip`.
    pub fn gather_add(&self, coarse: &Tensor, cells: &Index, skip: &Tensor) -> Result<Tensor> {
        let (isa, values) = (self.isa, TensorView::new("gather_add: coarse rows", coarse)?);
        let (rows, width, grad_inputs) = (values.rows, values.width, [Some(coarse), Some(skip)]);
        let fine = TensorView::with_width("gather_add: skip", skip, width)?;
        validate_cells("gather_add", cells, fine.rows, rows)?;
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            return gpu.gather_rows(grad_inputs, skip.shape(), &values, (cells, 1), Some(fine));
        }
        let cells = HostNeighbourTable::new(cells.to_host()?.clone(), 1);
        let output =
            gather::gather_add(isa, values.read().as_matrix(), Some(&cells.index), Some(fine.read().as_matrix()));
        record_op(output, skip.shape(), grad_inputs, |_| {
            move |gradient, [needs_grad_coarse, _]| {
                Ok([
                    needs_grad_coarse.then(|| gather::scatter_add(isa, &cells, Matrix::new(&gradient, width), rows)),
                    Some(gradient),
                ])
            }
        })
    }

    /// Returns the rows that `index` references, and `index` remapped into that list. The CPU deduplicates the rows. A
    /// GPU keeps duplicates and missing entries, which is cheaper than removing them.
    pub fn compact_index(&self, index: &Index) -> Result<(Index, Index)> {
        if let Some(gpu) = self.gpu {
            return Ok((index.clone(), gpu.enumerate_index(index)?));
        }
        let mut rows: Vec<u32> = index.to_host()?.iter().copied().filter(|&row| row != NONE).collect();
        rows.sort_unstable();
        rows.dedup();
        let remapped = index
            .to_host()?
            .iter()
            .map(|row| rows.binary_search(row).map_or(NONE, |position| position as u32))
            .collect();
        Ok((rows.into(), remapped))
    }

    /// Returns the flat indices of each row's `count` largest values, in descending order; ties go to the lowest index.
    pub fn top_k_indices(&self, x: &Tensor, count: usize) -> Result<Index> {
        let values = TensorView::new("top_k_indices: input", x)?;
        if count > values.width {
            bail!("top_k_indices: count ({count}) exceeds the row width ({})", values.width)
        }
        if let Some(gpu) = self.resolve_gpu(&[Some(x)])? {
            return gpu.top_k_indices(&values, count);
        }
        let guard = values.read();
        let top_k_of_row = |row: usize| {
            let (row_values, mut order) = (guard.as_matrix().row(row), Vec::from_iter(0..values.width));
            order.sort_by(|&a, &b| row_values[b].total_cmp(&row_values[a]));
            order.into_iter().take(count).map(move |column| (row * row_values.len() + column) as u32)
        };
        Ok((0..values.rows).flat_map(top_k_of_row).collect())
    }
}
