//! Optimiser steps: AdamW, as defined by PyTorch, and Muon.

use std::cell::RefCell;

use candle_core::{CpuStorage, DType, InplaceOp1, Layout, Result, Tensor, Var, bail};
use rayon::prelude::*;

use crate::Backend;
use crate::cpu::optimiser;
use crate::tensor_view::TensorView;

pub(crate) const MUON_MOMENTUM: f32 = 0.95;
/// Coefficients of the quintic Newton-Schulz iteration of Jordan et al. (2024), which drives singular values towards 1.
pub(crate) const NEWTON_SCHULZ: [f32; 3] = [3.4445, -4.7750, 2.0315];
pub(crate) const NEWTON_SCHULZ_STEPS: usize = 5;

/// Hyperparameters that all tensors of one optimiser step share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// Step number, starting at 1.
    pub number: u64,
    pub betas: [f32; 2],
    pub eps: f32,
    /// Factor applied to every gradient, for gradient clipping.
    pub grad_scale: f32,
}

impl Step {
    /// Returns the bias correction factors of AdamW's two moments.
    pub(crate) fn compute_bias_corrections(&self) -> [f32; 2] {
        self.betas.map(|beta| (1.0 / (1.0 - f64::from(beta).powf(self.number as f64))) as f32)
    }
}

/// One parameter's tensors and hyperparameters for an optimiser step.
pub struct Update<'a> {
    pub values: &'a Var,
    pub gradient: Tensor,
    /// `[2, elements]` for AdamW, or `[1, elements]` for Muon, which supports only matrices.
    pub moments: &'a Var,
    pub learning_rate: f32,
    pub weight_decay: f32,
}

impl Update<'_> {
    /// Returns the multiplier of decoupled weight decay.
    pub(crate) fn compute_decay_factor(&self) -> f32 {
        1.0 - self.learning_rate * self.weight_decay
    }

    /// Returns the learning rate that gives an orthogonalised update the same RMS as an AdamW update.
    pub(crate) fn compute_muon_learning_rate(&self) -> f32 {
        self.learning_rate * 0.2 * (self.values.dims().iter().copied().max().unwrap_or(1) as f32).sqrt()
    }

    fn is_muon(&self) -> bool {
        self.values.rank() == 2 && self.moments.dims() == [1, self.values.elem_count()]
    }

    fn validate(self, backend: &Backend) -> Result<Self> {
        let tensors = [self.values, &self.gradient, self.moments];
        let [values, gradient, moments] = tensors.map(Tensor::dims);
        if gradient != values || !(self.is_muon() || moments == [2, self.values.elem_count()]) {
            bail!("apply_updates: gradient {gradient:?} or moments {moments:?} do not match variable {values:?}")
        }
        if tensors.iter().any(|tensor| tensor.dtype() != DType::F32) {
            bail!("apply_updates: variables, gradients and moments must be f32")
        }
        backend.resolve_gpu(&tensors.map(Some))?;
        Ok(Self { gradient: self.gradient.detach().contiguous()?, ..self })
    }
}

impl Backend {
    /// Returns the sum of squares of each of `tensors`.
    pub fn sum_squares<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<f32>> {
        let create_view = |x| self.resolve_gpu(&[Some(x)]).and(TensorView::new("sum_squares: input", x));
        let tensors = tensors.into_iter().map(create_view).collect::<Result<Vec<_>>>()?;
        if let Some(gpu) = self.gpu.filter(|_| !tensors.is_empty()) {
            return gpu.sum_squares(&tensors.iter().map(|x| x.tensor().contiguous()).collect::<Result<Vec<_>>>()?);
        }
        Ok(tensors.par_iter().map(|x| optimiser::sum_squares(*self, x.read().as_matrix())).collect())
    }

    /// Applies one optimiser step to the variables and their moments, in place.
    pub fn apply_updates(&self, updates: Vec<Update>, step: &Step) -> Result<()> {
        if step.number == 0 {
            bail!("apply_updates: step number (0) must be at least 1")
        }
        let non_empty = updates.into_iter().filter(|update| update.values.elem_count() > 0);
        let updates = non_empty.map(|update| update.validate(self)).collect::<Result<Vec<_>>>()?;
        if let Some(gpu) = self.gpu {
            let (mut muon_updates, adamw_updates): (Vec<_>, Vec<_>) = updates.into_iter().partition(Update::is_muon);
            if !muon_updates.is_empty() {
                gpu.muon_step(&mut muon_updates, step)?;
            }
            return if adamw_updates.is_empty() { Ok(()) } else { gpu.adamw_step(&adamw_updates, step) };
        }
        updates.par_iter().try_for_each(|update| {
            let gradient = TensorView::new("apply_updates: gradient", &update.gradient.flatten_all()?)?;
            let (gradient, method) =
                (gradient.read(), if update.is_muon() { optimiser::muon_step } else { optimiser::adamw_step });
            modify_in_place(update.values, |values| {
                modify_in_place(update.moments, |moments| {
                    method(*self, values, gradient.as_slice(), moments, update, step);
                    Ok(())
                })
            })
        })
    }
}

fn modify_in_place(var: &Var, modify: impl FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
    var.inplace_op1(&InPlace(RefCell::new(modify)))
}

struct InPlace<Modify>(RefCell<Modify>);

impl<Modify: FnMut(&mut [f32]) -> Result<()>> InplaceOp1 for InPlace<Modify> {
    fn name(&self) -> &'static str {
        "update"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        let (CpuStorage::F32(values), Some((start, end))) = (storage, layout.contiguous_offsets()) else {
            bail!("apply_updates: variable must be contiguous f32")
        };
        self.0.borrow_mut()(&mut values[start..end])
    }
}
