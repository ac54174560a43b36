//! Linear layers and matrix multiplication.

use std::sync::{Arc, OnceLock};

use candle_core::{Result, Tensor, bail};

use crate::cpu::matrix::Matrix;
use crate::cpu::pack::PackedRhs;
use crate::cpu::{elementwise, linear};
use crate::gpu::Gpu;
use crate::gpu::packed_linear::{LinearProblem, PackedWeight};
use crate::graph::{Output, record_inference_op, record_op, requires_grad};
use crate::tensor_view::TensorView;
use crate::{Activation, Backend};

/// Minimum input width for reduced precision. Narrower layers, on coordinates or colours, are cheap and run in f32.
const MIN_REDUCED_PRECISION_INPUTS: usize = 16;

/// A host weight of `[outputs, inputs]`.
#[derive(Clone)]
struct Weight {
    backend: Backend,
    inputs: usize,
    storage: WeightStorage,
}

#[derive(Clone)]
enum WeightStorage {
    /// Repacked on every call, because the optimiser updates it in place.
    Trainable(Tensor),
    Packed {
        forward: Arc<PackedRhs>,
        backward: Arc<OnceLock<Arc<PackedRhs>>>,
    },
}

impl Weight {
    fn new(backend: Backend, weight: &Tensor, values: &TensorView) -> Self {
        let storage = if weight.track_op() {
            WeightStorage::Trainable(weight.clone())
        } else {
            WeightStorage::Packed {
                forward: PackedRhs::from_transposed(backend, values.read().as_matrix()).into(),
                backward: Arc::default(),
            }
        };
        Self { backend, inputs: values.width, storage }
    }

    fn trainable_tensor(&self) -> Option<&Tensor> {
        match &self.storage {
            WeightStorage::Trainable(weight) => Some(weight),
            WeightStorage::Packed { .. } => None,
        }
    }

    /// Returns the packed operand of the forward matmul.
    fn pack_forward(&self) -> Result<Arc<PackedRhs>> {
        Ok(match &self.storage {
            WeightStorage::Trainable(weight) => {
                PackedRhs::from_transposed(self.backend, TensorView::new("linear: weight", weight)?.read().as_matrix())
                    .into()
            }
            WeightStorage::Packed { forward, .. } => forward.clone(),
        })
    }

    /// Returns the packed operand that maps output gradients to input gradients.
    fn pack_backward(&self) -> Result<Arc<PackedRhs>> {
        let pack = |weight: Matrix| Arc::new(PackedRhs::new(self.backend, weight));
        Ok(match &self.storage {
            WeightStorage::Trainable(weight) => pack(TensorView::new("linear: weight", weight)?.read().as_matrix()),
            WeightStorage::Packed { forward, backward } => {
                backward.get_or_init(|| pack(Matrix::new(&forward.unpack(), self.inputs))).clone()
            }
        })
    }
}

#[derive(Clone)]
enum DeviceWeight {
    Host(Weight),
    /// The autograd tensor, its view and, for bf16 inference, the packed weight.
    Gpu(Gpu, Tensor, TensorView, Option<PackedWeight>),
}

/// A linear layer, x·Wᵀ + b.
#[derive(Clone)]
pub struct Linear {
    backend: Backend,
    outputs: usize,
    inputs: usize,
    weight: DeviceWeight,
    bias: Option<Tensor>,
}

/// The arguments of `layer.forward(x + addend)`.
#[derive(Clone, Copy)]
pub struct Projection<'a> {
    pub layer: &'a Linear,
    pub x: &'a Tensor,
    pub addend: Option<&'a Tensor>,
}

impl Backend {
    /// Creates a layer from a `weight` of `[outputs, inputs]`. On the CPU a frozen weight is packed once, and not
    /// retained.
    pub fn create_linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Linear> {
        let &[outputs @ (1..), inputs] = weight.dims() else {
            bail!("linear: weight must have shape [outputs, inputs], got {:?}", weight.dims())
        };
        let values = TensorView::new("linear: weight", weight)?;
        let backend = if inputs < MIN_REDUCED_PRECISION_INPUTS { self.with_f32() } else { *self };
        let weight = match backend.resolve_gpu(&[Some(weight), bias])? {
            Some(gpu) => {
                let packed = if weight.track_op() { None } else { PackedWeight::new(gpu, &values)? };
                DeviceWeight::Gpu(gpu, weight.clone(), values, packed)
            }
            None => DeviceWeight::Host(Weight::new(backend, weight, &values)),
        };
        let layer = Linear { backend, outputs, inputs, weight, bias: bias.cloned() };
        layer.get_bias_view()?;
        Ok(layer)
    }

    /// Computes the query, key and value projections. In GPU inference all three share one kernel launch.
    pub fn project_qkv(&self, projections: [Projection; 3]) -> Result<[Tensor; 3]> {
        let [q, k, v] = projections
            .map(|Projection { layer, x, addend }| layer.plan_packed_linear(x, addend, None, Activation::None));
        if let (Some(q), Some(k), Some(v)) = (q?, k?, v?) {
            return LinearProblem::run_linear_batch([q, k, v]);
        }
        // In self-attention, queries and keys share the same `x + addend`.
        let mut previous = None;
        let [q, k, v] = projections.map(|Projection { layer, x, addend }| {
            let Some(addend) = addend else { return layer.forward(x, Activation::None) };
            let terms = (x.id(), addend.id());
            let sum = match previous.take() {
                Some((previous_terms, sum)) if previous_terms == terms => sum,
                _ => self.add(x, addend)?,
            };
            layer.forward(&previous.insert((terms, sum)).1, Activation::None)
        });
        Ok([q?, k?, v?])
    }

    /// Computes a·bᵀ for `a` of `[m, k]` and `b` of `[n, k]`.
    pub fn matmul_transposed(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.create_linear(b, None)?.forward(a, Activation::None)
    }
}

impl Linear {
    /// Computes `activation(x·Wᵀ + b)` over the last axis.
    pub fn forward(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        if let Some(problem) = self.plan_packed_linear(x, None, None, activation)? {
            return problem.run();
        }
        let (&Self { backend, inputs, outputs, .. }, grad_inputs) =
            (self, [Some(x), self.trainable_weight(), self.bias.as_ref()]);
        let x = TensorView::with_width("linear: input", x, inputs)?;
        backend.resolve_gpu(&grad_inputs)?;
        let weight = match &self.weight {
            DeviceWeight::Host(weight) => weight,
            DeviceWeight::Gpu(gpu, _, weight, _) => {
                return gpu.linear(
                    grad_inputs,
                    x,
                    weight,
                    self.get_bias_view()?.as_ref().map(TensorView::tensor),
                    activation,
                );
            }
        };
        // The GELU derivative, unlike that of ReLU, cannot be computed from the output, so save the pre-activation.
        let (output, pre_activation) =
            if requires_grad(&grad_inputs) && matches!(activation, Activation::Gelu | Activation::GeluTanh) {
                let pre_activation = self.forward_on_host(weight, &x, None, Activation::None)?;
                (
                    elementwise::scale_shift(backend.isa, Matrix::new(&pre_activation, outputs), None, activation),
                    Some(pre_activation),
                )
            } else {
                (self.forward_on_host(weight, &x, None, activation)?, None)
            };
        record_op(output, x.replace_width(outputs), grad_inputs, |output| {
            let output = (activation == Activation::Relu).then_some(output);
            let (weight, x) = (weight.clone(), weight.trainable_tensor().map(|_| x));
            move |gradient, [needs_grad_x, _, has_bias]| {
                let packed = needs_grad_x.then(|| weight.pack_backward()).transpose()?;
                let (x, output) = (x.as_ref().map(TensorView::read), output.as_ref().map(TensorView::read));
                let pre_activation = pre_activation.as_ref().map(|pre_activation| Matrix::new(pre_activation, outputs));
                let activation = pre_activation
                    .or(output.as_ref().map(|output| output.as_matrix()))
                    .map(|input| (activation, input));
                let (weight, x) = (packed.as_deref(), x.as_ref().map(|x| x.as_matrix()));
                Ok(linear::Backward { backend, inputs, outputs, activation, weight, x, has_bias }.run(gradient))
            }
        })
    }

    /// Computes `activation(x·Wᵀ + b + residual)`. Inference only.
    pub fn forward_with_residual(&self, x: &Tensor, residual: &Tensor, activation: Activation) -> Result<Tensor> {
        if let Some(problem) = self.plan_packed_linear(x, None, Some(residual), activation)? {
            return problem.run();
        }
        let grad_inputs = [Some(x), Some(residual), self.trainable_weight(), self.bias.as_ref()];
        let x = TensorView::with_width("linear: input", x, self.inputs)?;
        let shape = x.replace_width(self.outputs);
        let residual = TensorView::with_shape("linear: residual", residual, shape.dims())?;
        self.backend.resolve_gpu(&grad_inputs)?;
        match &self.weight {
            DeviceWeight::Host(weight) => {
                let output = self.forward_on_host(weight, &x, Some(residual.read().as_matrix()), activation)?;
                record_inference_op("forward_with_residual", output, shape, grad_inputs)
            }
            DeviceWeight::Gpu(gpu, _, weight, _) => {
                let (output, bias) = (Output::new(*gpu, shape, grad_inputs)?, self.get_bias_view()?);
                let layer = (weight.tensor(), bias.as_ref().map(TensorView::tensor));
                gpu.launch_linear(&output.values, x.tensor(), layer, Some(residual.tensor()), activation)?;
                output.without_backward("forward_with_residual")
            }
        }
    }

    /// Returns `None` unless the packed-weight GPU kernel supports these operands.
    fn plan_packed_linear(
        &self,
        x: &Tensor,
        addend: Option<&Tensor>,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Option<LinearProblem>> {
        let grad_inputs = [Some(x), addend, residual, self.bias.as_ref()];
        let (DeviceWeight::Gpu(gpu, .., Some(weight)), false) = (&self.weight, requires_grad(&grad_inputs)) else {
            return Ok(None);
        };
        self.backend.resolve_gpu(&grad_inputs)?;
        let addend = addend.map(|addend| TensorView::with_shape("linear: addend", addend, x.dims())).transpose()?;
        let x = TensorView::with_width("linear: input", x, self.inputs)?;
        let shape = x.replace_width(self.outputs);
        let residual = residual.map(|residual| TensorView::with_shape("linear: residual", residual, shape.dims()));
        let (weight, bias, residual) = (weight.clone(), self.get_bias_view()?, residual.transpose()?);
        LinearProblem { gpu: *gpu, x, addend, residual, weight, bias, activation }.into_supported()
    }

    fn trainable_weight(&self) -> Option<&Tensor> {
        match &self.weight {
            DeviceWeight::Host(weight) => weight.trainable_tensor(),
            DeviceWeight::Gpu(_, weight, ..) => Some(weight),
        }
    }

    fn get_bias_view(&self) -> Result<Option<TensorView>> {
        self.bias.as_ref().map(|bias| TensorView::with_shape("linear: bias", bias, &[self.outputs])).transpose()
    }

    fn forward_on_host(
        &self,
        weight: &Weight,
        x: &TensorView,
        residual: Option<Matrix>,
        activation: Activation,
    ) -> Result<Vec<f32>> {
        let (weight, bias) = (weight.pack_forward()?, self.get_bias_view()?);
        let bias = bias.as_ref().map(TensorView::read);
        Ok(linear::forward(
            x.read().as_matrix(),
            &weight,
            bias.as_ref().map(|bias| bias.as_slice()),
            residual,
            activation,
        ))
    }
}
