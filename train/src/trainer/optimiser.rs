//! AdamW, with optional Muon for hidden weight matrices.

use std::collections::{BTreeMap, HashMap};

use candle_core::{DType, Device, Tensor, Var};
use groundcap_kernels::{Backend, Step, Update};
use groundcap_model::VarMap;
use groundcap_model::var_map::Parameter;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::config_check::{CheckResult, check, check_range};

/// Muon updates matrices with at least this many rows and columns. Smaller ones are input and output layers.
const MIN_MUON_DIM: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OptimiserConfig {
    /// Whether hidden matrices get orthogonalised updates, scaled to the RMS of AdamW's.
    pub muon: bool,
    pub betas: [f32; 2],
    pub weight_decay: f32,
    /// Whether weight decay also applies to biases and norm parameters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub decay_vectors: bool,
    /// Gradients are clipped to this global L2 norm.
    pub max_grad_norm: f32,
}

impl OptimiserConfig {
    pub(super) fn validate(&self) -> CheckResult {
        let Self { betas, weight_decay, max_grad_norm, .. } = *self;
        let are_betas_valid = betas.iter().all(|beta| (0.0..1.0).contains(beta));
        check(are_betas_valid, format!("optimiser.betas ({betas:?}) must be at least 0 and less than 1"))?;
        check_range("optimiser.weight_decay", [weight_decay], 0.0..=1.0)?;
        check(max_grad_norm > 0.0, format!("optimiser.max_grad_norm ({max_grad_norm}) must be greater than 0"))
    }
}

/// Tensors by parameter name.
pub type TensorMap = BTreeMap<String, Tensor>;

/// Returns the gradient of `loss` for each of `parameters` that it depends on.
pub fn compute_gradients<'a>(
    loss: &Tensor,
    parameters: impl IntoIterator<Item = (&'a str, &'a Parameter)>,
) -> Result<TensorMap> {
    let store = groundcap_kernels::backward(loss)?;
    let get_gradient =
        |(name, parameter): (&str, &Parameter)| Some((name.into(), store.get(&parameter.value)?.detach()));
    Ok(parameters.into_iter().filter_map(get_gradient).collect())
}

pub struct Optimiser {
    config: OptimiserConfig,
    backend: Backend,
    /// For each parameter that has had a gradient: the first moment and, for AdamW, the second.
    moments: BTreeMap<String, Var>,
    step_count: u64,
}

impl Optimiser {
    pub fn new(config: OptimiserConfig, backend: Backend) -> Self {
        Self { config, backend, moments: BTreeMap::new(), step_count: 0 }
    }

    /// Whether updates decay under zero gradients. Muon's keep their norm, however small the momentum is.
    pub fn supports_zero_gradients(&self) -> bool {
        !self.config.muon
    }

    fn get_moments_shape(&self, name: &str, value: &Tensor) -> (usize, usize) {
        let is_hidden = matches!(value.dims(), &[rows, columns] if rows.min(columns) >= MIN_MUON_DIM);
        let is_embedding = name.ends_with("wte.weight") || name.ends_with("wpe.weight");
        (if self.config.muon && is_hidden && !is_embedding { 1 } else { 2 }, value.elem_count())
    }

    /// Returns the global L2 norm of each of `groups`, with one download.
    pub fn compute_norms<const N: usize>(&self, groups: [&TensorMap; N]) -> Result<[f32; N]> {
        let mut squares = self.backend.sum_squares(groups.iter().flat_map(|group| group.values()))?.into_iter();
        Ok(groups.map(|group| squares.by_ref().take(group.len()).sum::<f32>().sqrt()))
    }

    /// Updates every parameter that has a gradient, and returns the gradient norm before clipping.
    /// If that is not finite, nothing is updated.
    pub fn step(
        &mut self,
        parameters: &VarMap,
        gradients: &TensorMap,
        get_learning_rate: impl Fn(&str) -> f32,
    ) -> Result<f32> {
        let [grad_norm] = self.compute_norms([gradients])?;
        if grad_norm.is_finite() {
            self.apply_gradients(parameters, gradients, grad_norm, get_learning_rate)?;
        }
        Ok(grad_norm)
    }

    /// `grad_norm` is the norm of `gradients`, and must be finite.
    pub(super) fn apply_gradients(
        &mut self,
        parameters: &VarMap,
        gradients: &TensorMap,
        grad_norm: f32,
        get_learning_rate: impl Fn(&str) -> f32,
    ) -> Result<()> {
        for (name, gradient) in gradients {
            if !self.moments.contains_key(name) {
                let zeros = Var::zeros(self.get_moments_shape(name, gradient), DType::F32, self.backend.device())?;
                self.moments.insert(name.clone(), zeros);
            }
        }
        let OptimiserConfig { betas, weight_decay, decay_vectors, max_grad_norm, .. } = self.config;
        let make_update = |(name, gradient): (&String, &Tensor)| {
            let (values, moments) = (parameters.get(name)?, &self.moments[name]);
            let weight_decay = if values.rank() > 1 || decay_vectors { weight_decay } else { 0.0 };
            Ok(Update {
                values,
                gradient: gradient.clone(),
                moments,
                learning_rate: get_learning_rate(name),
                weight_decay,
            })
        };
        self.step_count += 1;
        let step = Step { number: self.step_count, betas, eps: 1e-8, grad_scale: (max_grad_norm / grad_norm).min(1.0) };
        Ok(self.backend.apply_updates(gradients.iter().map(make_update).collect::<Result<_>>()?, &step)?)
    }

    /// Returns the step count and the moments as named CPU tensors.
    pub fn get_state(&self) -> Result<HashMap<String, Tensor>> {
        let mut state = HashMap::from([("steps".to_owned(), Tensor::new(self.step_count as i64, &Device::Cpu)?)]);
        for (name, moments) in &self.moments {
            state.insert(name.clone(), Tensor::new(moments.flatten_all()?.to_vec1::<f32>()?, &Device::Cpu)?);
        }
        Ok(state)
    }

    pub fn load_state(&mut self, parameters: &VarMap, state: &HashMap<String, Tensor>) -> Result<()> {
        let step_count = state.get("steps").ok_or_else(|| groundcap_model::Error::MissingTensor("steps".into()))?;
        self.step_count = step_count.to_scalar::<i64>()? as u64;
        for (name, flattened) in state.iter().filter(|(name, _)| *name != "steps") {
            let moments = flattened.reshape(self.get_moments_shape(name, parameters.get(name)?))?;
            self.moments.insert(name.clone(), Var::from_tensor(&moments.to_device(self.backend.device())?)?);
        }
        Ok(())
    }
}
