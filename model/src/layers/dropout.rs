//! Dropout that is deterministic for a given seed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::Tensor;
use groundcap_kernels::{self as kernels, Backend};

use crate::Result;
use crate::var_builder::VarBuilder;

/// Increment between the seeds of successive masks: 2⁶⁴ divided by the golden ratio.
const SEED_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

pub(crate) struct Dropout {
    backend: Backend,
    rate: f32,
    seeds: Option<Arc<AtomicU64>>,
}

impl Dropout {
    pub fn new(weights: &VarBuilder, rate: f32) -> Self {
        Self { backend: weights.backend, rate, seeds: weights.dropout_seeds().filter(|_| rate > 0.0) }
    }

    /// Returns the rate and seed of the next mask, for an operator with fused dropout.
    pub fn next_mask(&self) -> Option<kernels::Dropout> {
        let seed = self.seeds.as_ref()?.fetch_add(SEED_STEP, Ordering::Relaxed);
        Some(kernels::Dropout { rate: self.rate, seed })
    }

    pub fn forward(&self, x: Tensor) -> Result<Tensor> {
        Ok(match self.next_mask() {
            Some(mask) => self.backend.dropout(&x, mask)?,
            None => x,
        })
    }
}
