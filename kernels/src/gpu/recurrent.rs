//! GRU gates on a GPU.

use candle_core::{Result, Tensor};

use super::Gpu;
use super::launch::{args, as_rows};
use crate::graph::Output;
use crate::tensor_view::TensorView;

impl Gpu {
    pub fn gru_step(
        self,
        grad_inputs: [Option<&Tensor>; 3],
        [input, hidden, state]: [TensorView; 3],
    ) -> Result<Tensor> {
        let output = Output::new(self, &state.size(), grad_inputs)?;
        self.launch_per_element("gru_step", state.size(), args![output.values, input, hidden, state])?;
        output.with_backward(move |gradient, _| {
            let (grad_input, grad_hidden) = (self.allocate_f32(&input.size())?, self.allocate_f32(&hidden.size())?);
            let grad_state = self.allocate_f32(&state.size())?;
            let arguments =
                args![as_rows(&grad_input), as_rows(&grad_hidden), grad_state, gradient, input, hidden, state];
            self.launch_per_element("gru_step_backward", state.size(), arguments)?;
            Ok([grad_input, grad_hidden, grad_state].map(Some))
        })
    }
}
