//! Registers custom operators with any number of inputs in candle's autograd graph.
//!
//! candle keeps every tensor of a graph alive, and accumulates each gradient into a newly allocated zero tensor. To
//! avoid both costs, an operator enters the graph as an empty *handle* tensor, which only schedules its backward pass.
//! Gradients bypass candle through a side channel: they are moved from one operator's slot to the next, and only the
//! tensors that a backward closure captures stay in memory.
//!
//! On a GPU a handle has zero elements, so candle launches no kernel for it.
//!
//! A graph can be differentiated repeatedly, but only by one thread at a time.

mod handle;

use std::sync::Arc;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Error, Result, Shape, Tensor};

use crate::gpu::Gpu;
use crate::tensor_view::TensorView;
use handle::{DeviceMismatch, GradientBuffer, Node, VARIABLE_GRADIENTS};

/// The row-major gradient of one input, or `None` if it is not required.
pub type Gradient = Option<Vec<f32>>;

pub fn requires_grad(inputs: &[Option<&Tensor>]) -> bool {
    inputs.iter().flatten().any(|input| input.track_op())
}

/// Wraps `values` in a CPU tensor that does not require a gradient.
pub fn create_constant(values: Vec<f32>, shape: impl Into<Shape>) -> Result<Tensor> {
    Tensor::from_vec(values, shape.into(), &Device::Cpu)
}

/// Wraps the output of an operator that has no backward pass. Backpropagating through it returns an error.
pub fn record_inference_op<const N: usize>(
    name: &'static str,
    values: Vec<f32>,
    shape: impl Into<Shape>,
    inputs: [Option<&Tensor>; N],
) -> Result<Tensor> {
    record_op(values, shape, inputs, |_| move |_, _| Err(Error::BackwardNotSupported { op: name }))
}

/// Wraps an operator's output and records it in the graph. `create_backward` receives the output and returns the
/// backward function, which maps the output gradient and the `needs_grad` flags to the input gradients.
pub fn record_op<const N: usize, BackwardFn>(
    values: Vec<f32>,
    shape: impl Into<Shape>,
    inputs: [Option<&Tensor>; N],
    create_backward: impl FnOnce(TensorView) -> BackwardFn,
) -> Result<Tensor>
where
    BackwardFn: Fn(Vec<f32>, [bool; N]) -> Result<[Gradient; N]> + Send + Sync + 'static,
{
    if !requires_grad(&inputs) {
        return create_constant(values, shape);
    }
    let (result, node) = create_node(values, shape.into(), &inputs)?;
    let backward_fn = create_backward(TensorView::new("operator output", &result)?);
    node.set_backward(move |gradient, needs_grad| match gradient {
        GradientBuffer::Host(gradient) => {
            Ok(backward_fn(gradient, needs_grad)?.map(|gradient| gradient.map(GradientBuffer::Host)))
        }
        GradientBuffer::Gpu(_) => Err(Error::wrap(DeviceMismatch)),
    });
    Ok(result)
}

/// The output of a GPU operator. It is allocated before the kernels that write it are launched.
pub struct Output<const N: usize> {
    pub values: Tensor,
    tracked: Option<(Tensor, Arc<Node>)>,
}

impl<const N: usize> Output<N> {
    pub fn new(gpu: Gpu, shape: impl Into<Shape>, inputs: [Option<&Tensor>; N]) -> Result<Self> {
        if !requires_grad(&inputs) {
            return Ok(Self { values: gpu.allocate_uninit(shape, DType::F32)?, tracked: None });
        }
        let (result, node) = create_node(Vec::new(), shape.into(), &inputs)?;
        Ok(Self { values: result.detach(), tracked: Some((result, node)) })
    }

    pub fn requires_grad(&self) -> bool {
        self.tracked.is_some()
    }

    /// Sets the backward function, as in [`record_op`]. `backward_fn` receives the gradient in the output's shape.
    pub fn with_backward(
        self,
        backward_fn: impl Fn(Tensor, [bool; N]) -> Result<[Option<Tensor>; N]> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let Some((result, node)) = self.tracked else { return Ok(self.values) };
        let shape = result.shape().clone();
        node.set_backward(move |gradient, needs_grad| match gradient {
            GradientBuffer::Gpu(gradient) => {
                Ok(backward_fn(gradient.reshape(&shape)?, needs_grad)?
                    .map(|gradient| gradient.map(GradientBuffer::Gpu)))
            }
            GradientBuffer::Host(_) => Err(Error::wrap(DeviceMismatch)),
        });
        Ok(result)
    }

    pub fn without_backward(self, name: &'static str) -> Result<Tensor> {
        self.with_backward(move |_, _| Err(Error::BackwardNotSupported { op: name }))
    }
}

fn create_node(values: Vec<f32>, shape: Shape, inputs: &[Option<&Tensor>]) -> Result<(Tensor, Arc<Node>)> {
    let (node, handle) = Node::create(inputs, 1)?;
    Ok((node.create_output(0, &handle, values, shape)?, node))
}

/// Splits `x` into `N` equal chunks along axis 0, all of which must be used. Their gradients are concatenated once,
/// whereas candle would zero-pad and add each.
pub fn split_rows<const N: usize>(x: &Tensor) -> Result<[Tensor; N]> {
    let rows = x.dim(0)? / N;
    let mut chunks = (0..N).map(|chunk| x.detach().narrow(0, chunk * rows, rows)).collect::<Result<Vec<_>>>()?;
    if x.track_op() {
        let (node, handle) = Node::create(&[Some(x)], N)?;
        node.set_backward(|gradient, _| Ok([Some(gradient)]));
        for (index, chunk) in chunks.iter_mut().enumerate() {
            let values = if x.device().is_cpu() { chunk.flatten_all()?.to_vec1()? } else { Vec::new() };
            let tracked = node.create_output(index, &handle, values, chunk.shape().clone())?;
            if !x.device().is_cpu() {
                tracked.detach().slice_set(chunk, 0, 0)?;
            }
            *chunk = tracked;
        }
    }
    Ok(std::array::from_fn(|chunk| chunks[chunk].clone()))
}

/// Like `loss.backward()`, but moves the gradients of custom operators into the store instead of adding them to zeros.
pub fn backward(loss: &Tensor) -> Result<GradStore> {
    let previous = VARIABLE_GRADIENTS.replace(Some(Vec::new()));
    let (gradients, variable_gradients) = (loss.backward(), VARIABLE_GRADIENTS.replace(previous));
    let mut gradients = gradients?;
    for (variable, gradient) in variable_gradients.into_iter().flatten() {
        let sum = gradients.get_id(variable).map_or(Ok(gradient.clone()), |existing| existing + gradient)?;
        gradients.insert_id(variable, sum);
    }
    Ok(gradients)
}
