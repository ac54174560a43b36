//! The GRU cell of the speaker and the listener.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend, Linear};

use crate::Result;
use crate::var_builder::VarBuilder;
use crate::var_map::Init;

pub(super) struct Gru {
    backend: Backend,
    input: Linear,
    state: Linear,
}

impl Gru {
    /// `suffix` is appended to the names of its tensors.
    pub fn new(weights: &VarBuilder, suffix: &str, inputs: usize, width: usize) -> Result<Self> {
        let init = Init::Uniform((width as f32).sqrt().recip());
        let layer = |name: &str, inputs: usize| -> Result<Linear> {
            let weight = weights.get_tensor(&format!("weight_{name}{suffix}"), &[3 * width, inputs], init)?;
            let bias = weights.get_tensor(&format!("bias_{name}{suffix}"), &[3 * width], init)?;
            Ok(weights.backend.create_linear(&weight, Some(&bias))?)
        };
        Ok(Self { backend: weights.backend, input: layer("ih", inputs)?, state: layer("hh", width)? })
    }

    pub fn step(&self, x: &Tensor, state: &Tensor) -> Result<Tensor> {
        let (input_gates, state_gates) =
            (self.input.forward(x, Activation::None)?, self.state.forward(state, Activation::None)?);
        Ok(self.backend.gru_step(&input_gates, &state_gates, state)?)
    }
}
