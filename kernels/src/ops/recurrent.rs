//! Recurrent cell operators.

use candle_core::{Result, Tensor};

use crate::Backend;
use crate::cpu::matrix::Matrix;
use crate::cpu::recurrent;
use crate::graph::record_op;
use crate::tensor_view::TensorView;

impl Backend {
    /// Computes a GRU's next hidden state from `state` (`[rows, H]`) and the linear projections of the input and the
    /// state. Both projections are `[rows, 3 * H]`, in the gate order reset, update, new.
    pub fn gru_step(&self, input_gates: &Tensor, hidden_gates: &Tensor, state: &Tensor) -> Result<Tensor> {
        let (isa, grad_inputs) = (self.isa, [Some(input_gates), Some(hidden_gates), Some(state)]);
        let (rows, width) = state.dims2()?;
        let operands = [
            TensorView::with_shape("gru_step: input_gates", input_gates, &[rows, 3 * width])?,
            TensorView::with_shape("gru_step: hidden_gates", hidden_gates, &[rows, 3 * width])?,
            TensorView::new("gru_step: state", state)?,
        ];
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            return gpu.gru_step(grad_inputs, operands);
        }
        let output = recurrent::forward(
            isa,
            operands.each_ref().map(TensorView::read).each_ref().map(|guard| guard.as_matrix()),
        );
        record_op(output, (rows, width), grad_inputs, |_| {
            move |gradient, _| {
                let values = operands.each_ref().map(TensorView::read);
                Ok(recurrent::backward(
                    isa,
                    values.each_ref().map(|guard| guard.as_matrix()),
                    Matrix::new(&gradient, width),
                ))
            }
        })
    }
}
