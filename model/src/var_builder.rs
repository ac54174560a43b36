//! The builder from which layers request their tensors during network construction.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use candle_core::{Tensor, Var};
use groundcap_kernels::Backend;

use crate::var_map::{Init, Role, TensorRequest, is_in_module};
use crate::{Result, Trace};

#[derive(Clone, Copy, Debug)]
pub enum Mode<'a> {
    /// Batch norms are folded and weights are packed once, at construction.
    Inference,
    /// Weights require gradients, and batch norms use batch statistics and update their running statistics.
    Training {
        /// `None` disables dropout.
        dropout_seed: Option<u64>,
        /// Names of the modules that run in inference mode.
        frozen: &'a [String],
    },
}

type Source<'a> = &'a dyn Fn(&TensorRequest) -> Result<Var>;

/// A tensor source and a name prefix, like candle-nn's `VarBuilder`.
#[derive(Clone)]
pub(crate) struct VarBuilder<'a> {
    source: Source<'a>,
    path: String,
    mode: Mode<'a>,
    dropout_seeds: Option<Arc<AtomicU64>>,
    pub backend: Backend,
    pub trace: Trace,
}

impl<'a> VarBuilder<'a> {
    pub fn new(source: Source<'a>, backend: Backend, mode: Mode<'a>, trace: Trace) -> Self {
        let dropout_seeds = match mode {
            Mode::Training { dropout_seed, .. } => dropout_seed.map(|seed| Arc::new(AtomicU64::new(seed))),
            Mode::Inference => None,
        };
        Self { source, path: String::new(), mode, dropout_seeds, backend, trace }
    }

    pub fn push_prefix(&self, name: impl Display) -> Self {
        let path = if self.path.is_empty() { name.to_string() } else { format!("{}.{name}", self.path) };
        let contains_path = |module: &String| is_in_module(&path, module);
        let is_frozen = matches!(self.mode, Mode::Training { frozen, .. } if frozen.iter().any(contains_path));
        Self { path, mode: if is_frozen { Mode::Inference } else { self.mode }, ..self.clone() }
    }

    /// Builds `count` modules under the prefixes 0, 1, 2, ...
    pub fn build_list<T>(&self, count: usize, build: impl Fn(Self, usize) -> Result<T>) -> Result<Vec<T>> {
        (0..count).map(|index| build(self.push_prefix(index), index)).collect()
    }

    pub fn is_training(&self) -> bool {
        matches!(self.mode, Mode::Training { .. })
    }

    pub fn dropout_seeds(&self) -> Option<Arc<AtomicU64>> {
        self.dropout_seeds.clone().filter(|_| self.is_training())
    }

    pub fn get_var(&self, name: &str, shape: &[usize], init: Init, role: Role) -> Result<Var> {
        (self.source)(&TensorRequest { name: &format!("{}.{name}", self.path), shape, init, role })
    }

    /// Returns a tensor that requires a gradient in training mode.
    pub fn get_tensor(&self, name: &str, shape: &[usize], init: Init) -> Result<Tensor> {
        self.get_tensor_with_role(name, shape, init, Role::Trained)
    }

    pub fn get_tensor_with_role(&self, name: &str, shape: &[usize], init: Init, role: Role) -> Result<Tensor> {
        let var = self.get_var(name, shape, init, role)?;
        Ok(if self.is_training() { var.as_tensor().clone() } else { var.as_detached_tensor() })
    }
}
