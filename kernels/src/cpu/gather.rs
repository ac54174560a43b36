//! Gather, scatter and pooling operators on the CPU.

use super::buffer::allocate_uninit;
use super::elementwise::reduce_partial_sums;
use super::matrix::{Matrix, MatrixMut};
use super::tasks::{get_block_rows, get_reduction_task_rows, run_tasks, split_range};
use crate::neighbour_table::{HostNeighbourTable, NONE};
use crate::simd::wide::{VectorGroup, for_each_vector_group};
use crate::simd::{Isa, LANES, SimdVector, prefetch, with_simd};

/// The neighbour slot of each maximum: per centre, one entry for each SIMD vector of columns.
pub type Argmax = Vec<[u8; LANES]>;

/// Loads the values of `row` starting at `column`, or zeros if `row` is [`NONE`].
#[inline(always)]
pub fn load_row_or_zero<V: SimdVector, const N: usize>(values: Matrix, row: u32, column: usize) -> VectorGroup<V, N> {
    if row == NONE { VectorGroup::zero() } else { VectorGroup::load(values.row(row as usize), column) }
}

/// Running maximum of each lane, and the first slot that reached it.
#[derive(Clone, Copy)]
pub struct RunningMax<V, const N: usize> {
    value: VectorGroup<V, N>,
    slot: VectorGroup<V, N>,
    next_slot: VectorGroup<V, N>,
}

impl<V: SimdVector, const N: usize> RunningMax<V, N> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { value: VectorGroup::splat(f32::NEG_INFINITY), slot: VectorGroup::zero(), next_slot: VectorGroup::zero() }
    }

    #[inline(always)]
    pub fn update(&mut self, value: VectorGroup<V, N>) {
        self.slot = value.select_greater(self.value, self.next_slot, self.slot);
        self.value = self.value.max(value);
        self.next_slot = self.next_slot + VectorGroup::splat(1.0);
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32], argmax: &mut [[u8; LANES]], column: usize) {
        self.value.store(values, column);
        self.slot.store_bytes(argmax, column);
    }
}

/// Allocates the output and its argmax, and calls `compute_band` in parallel on bands of `band_rows` centres.
pub fn run_max_reduction(
    centre_count: usize,
    width: usize,
    band_rows: usize,
    cycles: usize,
    compute_band: impl Fn(MatrixMut, &mut [[u8; LANES]]) + Sync,
) -> (Vec<f32>, Argmax) {
    let (mut output, mut argmax) =
        (allocate_uninit(centre_count * width), allocate_uninit(centre_count * width.div_ceil(LANES)));
    let tasks = MatrixMut::new(&mut output, width)
        .into_bands(band_rows)
        .zip(argmax.chunks_mut(band_rows * width.div_ceil(LANES)));
    run_tasks(cycles, tasks, |(output, argmax)| compute_band(output, argmax));
    (output, argmax)
}

/// For each centre, computes the maximum over its neighbours of `values[row]`, plus `table[code]` if a table is given.
pub fn gather_max(
    isa: Isa,
    values: Matrix,
    links: &HostNeighbourTable,
    table: Option<(Matrix, &[u32])>,
) -> (Vec<f32>, Argmax) {
    let width = values.width();
    run_max_reduction(
        links.centre_count(),
        width,
        get_block_rows(width),
        links.index.len() * width / 4,
        |mut block, argmax| {
            with_simd!(isa, |V| {
                let (values, table, argmax) = (values, table, argmax.chunks_exact_mut(width.div_ceil(LANES)));
                for ((local_row, centre), argmax) in block.row_range().enumerate().zip(argmax) {
                    let rows = links.get_neighbours(centre);
                    for_each_vector_group!(V, width, |W, column| {
                        let mut maximum = RunningMax::new();
                        if let Some((table, codes)) = table {
                            for (&row, &code) in rows.iter().zip(&codes[centre * links.k..]) {
                                maximum.update(
                                    load_row_or_zero(values, row, column) + W::load(table.row(code as usize), column),
                                );
                            }
                        } else {
                            for &row in rows {
                                maximum.update(load_row_or_zero(values, row, column));
                            }
                        }
                        maximum.store(block.row(local_row), argmax, column);
                    });
                }
            })
        },
    )
}

/// Scatter-add, computed as a gather: output row r is the sum of `|W, centre, slot, column| term` over the slots whose
/// index is r.
macro_rules! sum_over_references {
    (
        $isa:expr, $links:expr, $rows:expr, $width:expr,
        |$wide:ident, $centre:ident, $slot:ident, $column:ident| $term:expr
    ) => {{
        let (references, width) = ($links.get_inverse(), $width);
        let mut sums = $crate::cpu::buffer::allocate_uninit($rows * width);
        let blocks = $crate::cpu::matrix::MatrixMut::new(&mut sums, width).into_blocks();
        $crate::cpu::tasks::run_tasks($links.index.len() * width / 4, blocks, move |mut block| {
            $crate::simd::with_simd!($isa, |V| {
                for (local_row, row) in block.row_range().enumerate() {
                    let references = references.get_references(row);
                    $crate::simd::wide::for_each_vector_group!(V, width, |$wide, $column| {
                        let mut sum = $wide::zero();
                        for &[centre, slot] in references {
                            let ($centre, $slot) = (centre as usize, slot as usize);
                            sum = sum + $term;
                        }
                        sum.store(block.row(local_row), $column);
                    });
                }
            })
        });
        sums
    }};
}
pub(crate) use sum_over_references;

/// Returns the gradient of the gathered rows for a maximum over neighbours.
pub fn gather_max_backward(
    isa: Isa,
    links: &HostNeighbourTable,
    argmax: &[[u8; LANES]],
    gradient: Matrix,
    rows: usize,
) -> Vec<f32> {
    let strips = gradient.width().div_ceil(LANES);
    sum_over_references!(isa, links, rows, gradient.width(), |W, centre, slot, column| {
        let argmax_slot = W::load_bytes(&argmax[centre * strips..], column);
        argmax_slot.select_equal(W::splat(slot as u32 as f32), W::load(gradient.row(centre), column), W::zero())
    })
}

/// Returns the gradient of the `table` argument of [`gather_max`].
pub fn table_backward(codes: &[u32], slots: usize, argmax: &Argmax, gradient: Matrix, table_rows: usize) -> Vec<f32> {
    let (centres, width) = (gradient.row_count(), gradient.width());
    let argmax = argmax.as_flattened();
    let partial_sums = run_tasks(
        2 * gradient.len(),
        split_range(centres, get_reduction_task_rows(centres, 2 * table_rows.max(1))),
        |centres| {
            let (mut sums, mut starts) = (vec![0.0; table_rows * width], [0; 1 << u8::BITS]);
            for centre in centres {
                for (start, &code) in starts.iter_mut().zip(&codes[centre * slots..][..slots]) {
                    *start = code as usize * width;
                }
                let argmax = &argmax[centre * width.next_multiple_of(LANES)..];
                for (column, (&argmax_slot, grad)) in argmax.iter().zip(gradient.row(centre)).enumerate() {
                    sums[starts[usize::from(argmax_slot)] + column] += grad;
                }
            }
            sums
        },
    );
    reduce_partial_sums(table_rows * width, partial_sums)
}

/// Max-pools the rows of each cell; an empty cell gives zeros. `cells` holds one cell index per row.
pub fn pool_max(isa: Isa, x: Matrix, cells: &HostNeighbourTable, cell_count: usize) -> Vec<f32> {
    let (members, mut output) = (cells.get_inverse(), allocate_uninit(cell_count * x.width()));
    run_tasks(x.len(), MatrixMut::new(&mut output, x.width()).into_blocks(), |mut block| {
        with_simd!(isa, |V| {
            for (local_row, cell) in block.row_range().enumerate() {
                // The rows of a cell are not contiguous in memory, so the hardware prefetcher cannot predict them.
                for &[row, _] in members.get_references(cell + 8) {
                    prefetch(x.row(row as usize));
                }
                let members = members.get_references(cell);
                for_each_vector_group!(V, x.width(), |W, column| {
                    let mut maximum = W::splat(if members.is_empty() { 0.0 } else { f32::NEG_INFINITY });
                    for &[row, _] in members {
                        maximum = maximum.max(W::load(x.row(row as usize), column));
                    }
                    maximum.store(block.row(local_row), column);
                });
            }
        })
    });
    output
}

/// Routes each cell's gradient to its first row that equals the maximum. Overwrites `gradient`.
pub fn pool_max_backward(
    isa: Isa,
    x: Matrix,
    cells: &HostNeighbourTable,
    output: Matrix,
    gradient: &mut [f32],
) -> Vec<f32> {
    if output.row_count() == 0 {
        return vec![0.0; x.len()];
    }
    let (width, mut grad_x) = (x.width(), allocate_uninit(x.len()));
    // Rows must be visited in order, so tasks partition the columns instead.
    let columns = if width >= 4 * LANES { width.div_ceil(2).next_multiple_of(LANES) } else { width };
    let split_columns = |values| MatrixMut::new(values, width).into_tiles(usize::MAX, columns);
    run_tasks(x.len(), split_columns(&mut grad_x).zip(split_columns(gradient)), |(mut grad_x, mut remaining)| {
        with_simd!(isa, |V| {
            let (x, output) = (
                x.slice(0..x.row_count(), remaining.column_range()),
                output.slice(remaining.row_range(), remaining.column_range()),
            );
            for (row, &cell) in cells.index.iter().enumerate() {
                if cell == NONE {
                    grad_x.row(row).fill(0.0);
                    continue;
                }
                let remaining = remaining.row(cell as usize);
                for_each_vector_group!(V, x.width(), |W, column| {
                    let (value, maximum, grad) = (
                        W::load(x.row(row), column),
                        W::load(output.row(cell as usize), column),
                        W::load(remaining, column),
                    );
                    value.select_equal(maximum, grad, W::zero()).store(grad_x.row(row), column);
                    value.select_equal(maximum, W::zero(), grad).store(remaining, column);
                });
            }
        })
    });
    grad_x
}

/// Computes `x[rows] + term`. Without `rows`, every row of `x` is used.
pub fn gather_add(isa: Isa, x: Matrix, rows: Option<&[u32]>, term: Option<Matrix>) -> Vec<f32> {
    let mut output = allocate_uninit(rows.map_or(x.row_count(), <[u32]>::len) * x.width());
    run_tasks(output.len() / 2, MatrixMut::new(&mut output, x.width()).into_blocks(), |mut block| {
        with_simd!(isa, |V| {
            for (local_row, row) in block.row_range().enumerate() {
                for_each_vector_group!(V, x.width(), |W, column| {
                    let mut value = load_row_or_zero(x, rows.map_or(row as u32, |rows| rows[row]), column);
                    if let Some(term) = term {
                        value = value + W::load(term.row(row), column);
                    }
                    value.store(block.row(local_row), column);
                });
            }
        })
    });
    output
}

/// Adds each row of `per_slot` to the output row that its slot indexes.
pub fn scatter_add(isa: Isa, links: &HostNeighbourTable, per_slot: Matrix, row_count: usize) -> Vec<f32> {
    sum_over_references!(isa, links, row_count, per_slot.width(), |W, centre, slot, column| {
        W::load(per_slot.row(centre * links.k + slot), column)
    })
}
