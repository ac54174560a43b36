//! AdamW and Muon on a GPU, with one launch for all tensors and one batched matmul per shape.

use candle_core::{Result, Tensor};

use super::Gpu;
use super::gemm::Gemm;
use super::gemm::GemmInput::{Plain, Transposed};
use super::launch::{Arguments, BLOCK, WIDE_BLOCK, args};
use crate::ops::optimiser::{MUON_MOMENTUM, NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS};
use crate::{Step, Update};

const BLOCKS_PER_TENSOR: usize = 32;

/// One tensor's row in the table that the multi-tensor kernels read.
#[derive(Clone, Copy, Default)]
struct Entry {
    gradient: u64,
    values: u64,
    moments: u64,
    direction: u64,
    count: u64,
    rate: f32,
    decay_factor: f32,
}

impl Gpu {
    fn create_entry(self, update: &Update, rate: f32) -> Result<Entry> {
        Ok(Entry {
            gradient: self.driver.get_address(&update.gradient)?,
            values: self.driver.get_address(update.values)?,
            moments: self.driver.get_address(update.moments)?,
            direction: 0,
            count: update.values.elem_count() as u64,
            rate,
            decay_factor: update.compute_decay_factor(),
        })
    }

    fn upload_table(self, entries: impl Iterator<Item = Result<Entry>>) -> Result<Tensor> {
        let to_words = |entry: Entry| {
            [
                entry.gradient,
                entry.values,
                entry.moments,
                entry.direction,
                entry.count,
                bytemuck::cast([entry.rate, entry.decay_factor]),
            ]
        };
        let rows = entries.map(|entry| entry.map(to_words)).collect::<Result<Vec<_>>>()?;
        Tensor::from_slice(bytemuck::cast_slice::<_, i64>(&rows), (rows.len(), 6), self.device())
    }

    fn launch_per_tensor(self, name: &'static str, table: &Tensor, arguments: Arguments) -> Result<()> {
        self.launch(name, [BLOCKS_PER_TENSOR, table.dim(0)?, 1], BLOCK, &[args![table], arguments].concat())
    }

    /// Returns the sum of squares of each of `tensors`, which must be contiguous.
    pub fn sum_squares(self, tensors: &[Tensor]) -> Result<Vec<f32>> {
        let entry = |tensor: &Tensor| {
            Ok(Entry {
                gradient: self.driver.get_address(tensor)?,
                count: tensor.elem_count() as u64,
                ..Entry::default()
            })
        };
        let sums = self.allocate_f32(tensors.len() * BLOCKS_PER_TENSOR)?;
        self.launch_per_tensor("sum_squares", &self.upload_table(tensors.iter().map(entry))?, args![sums])?;
        Ok(sums.to_vec1::<f32>()?.chunks(BLOCKS_PER_TENSOR).map(|block_sums| block_sums.iter().sum()).collect())
    }

    pub fn adamw_step(self, updates: &[Update], step: &Step) -> Result<()> {
        let (Step { grad_scale, betas: [beta1, beta2], eps, .. }, [first_correction, second_correction]) =
            (*step, step.compute_bias_corrections());
        let table = self.upload_table(
            updates.iter().map(|update| self.create_entry(update, update.learning_rate * first_correction)),
        )?;
        self.launch_per_tensor("adamw", &table, args![grad_scale, beta1, beta2, second_correction, eps])
    }

    pub fn muon_step(self, updates: &mut [Update], step: &Step) -> Result<()> {
        updates.sort_by(|a, b| a.values.dims().cmp(b.values.dims()));
        let total: usize = updates.iter().map(|update| update.values.elem_count()).sum();
        // The Newton-Schulz iterations alternate between the two rows.
        let directions = self.allocate_f32((2, total))?;
        let mut address = self.driver.get_address(&directions)?;
        let table = self.upload_table(updates.iter().map(|update| {
            let direction = address;
            address += (update.values.elem_count() * size_of::<f32>()) as u64;
            Ok(Entry { direction, ..self.create_entry(update, update.compute_muon_learning_rate())? })
        }))?;
        let arguments = args![table, step.grad_scale, MUON_MOMENTUM];
        self.launch("compute_muon_directions", [1, updates.len(), 1], WIDE_BLOCK, arguments)?;
        let mut first = 0;
        for same_shape in updates.chunk_by(|a, b| a.values.dims() == b.values.dims()) {
            let (height, width) = same_shape[0].values.dims2()?;
            let stack =
                |row| directions.get(row)?.narrow(0, first, same_shape.len() * height * width)?.reshape(((), width));
            self.newton_schulz([stack(0)?, stack(1)?], same_shape.len())?;
            first += same_shape.len() * height * width;
        }
        self.launch_per_tensor("apply_muon_steps", &table, args![NEWTON_SCHULZ_STEPS % 2 * total])
    }

    /// Iterates X = (a + b·G + c·G²)·X, where G is the smaller Gram matrix, for `count` vertically stacked matrices.
    fn newton_schulz(self, [mut x, mut next]: [Tensor; 2], count: usize) -> Result<()> {
        let ([a, b, c], height, width) = (NEWTON_SCHULZ, x.dim(0)? / count, x.dim(1)?);
        let allocate_square = || self.allocate_f32((count * height.min(width), height.min(width)));
        let (gram, polynomial) = (allocate_square()?, allocate_square()?);
        let run =
            |scales, gemm: Gemm| self.run_gemm(Gemm { scales, is_deterministic: true, ..gemm.into_batched(count) });
        for _ in 0..NEWTON_SCHULZ_STEPS {
            let ([left, right], last) = if height < width {
                ([Plain(&x), Transposed(&x)], [Plain(&polynomial), Plain(&x)])
            } else {
                ([Transposed(&x), Plain(&x)], [Plain(&x), Plain(&polynomial)])
            };
            run([1.0, 0.0], self.describe_gemm(&gram, left, right, None)?)?;
            run([c, b], self.describe_gemm(&polynomial, Plain(&gram), Plain(&gram), Some(&gram))?)?;
            run([1.0, a], self.describe_gemm(&next, last[0], last[1], Some(&x))?)?;
            std::mem::swap(&mut x, &mut next);
        }
        Ok(())
    }
}
