//! The autograd nodes, handle tensors and gradient slots from which [`super`] builds candle's graph.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, CustomOp3, DType, Device, Error, Layout, Result, Shape, Tensor, TensorId, bail,
};

use super::create_constant;
use crate::cpu::elementwise::accumulate;
use crate::cpu::tasks::lock_mutex;

/// A gradient that is passed between operators. A GPU tensor is contiguous, has any shape, and may be shared, so it is
/// never modified in place.
pub enum GradientBuffer {
    Host(Vec<f32>),
    Gpu(Tensor),
}

impl GradientBuffer {
    fn concatenate(mut parts: Vec<Self>) -> Result<Self> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let (mut on_host, mut on_gpu) = (Vec::new(), Vec::new());
        for part in parts {
            match part {
                Self::Host(values) => on_host.extend(values),
                Self::Gpu(values) => on_gpu.push(values.flatten_all()?),
            }
        }
        Ok(if on_gpu.is_empty() { Self::Host(on_host) } else { Self::Gpu(Tensor::cat(&on_gpu, 0)?) })
    }
}

type Backward = Box<dyn Fn(GradientBuffer) -> Result<Vec<Option<GradientBuffer>>> + Send + Sync>;

/// Maps each live output tensor of a custom operator to its [`GradientEdge`].
static EDGES: LazyLock<Mutex<HashMap<TensorId, GradientEdge>>> = LazyLock::new(Mutex::default);

thread_local! {
    /// Collects the gradients of variables during [`super::backward`].
    pub static VARIABLE_GRADIENTS: RefCell<Option<Vec<(TensorId, Tensor)>>> = const { RefCell::new(None) };
}

/// Accumulates the gradient of one tensor during a backward pass.
#[derive(Clone, Default)]
struct GradientSlot(Arc<Mutex<Option<GradientBuffer>>>);

impl GradientSlot {
    fn accumulate(&self, gradient: GradientBuffer) -> Result<()> {
        let sum = match (gradient, self.take()) {
            (gradient, Err(MissingGradient)) => gradient,
            (GradientBuffer::Host(mut gradient), Ok(GradientBuffer::Host(existing))) => {
                accumulate(&mut gradient, &existing);
                GradientBuffer::Host(gradient)
            }
            (GradientBuffer::Gpu(gradient), Ok(GradientBuffer::Gpu(existing))) => {
                GradientBuffer::Gpu((gradient.flatten_all()? + existing.flatten_all()?)?)
            }
            _ => return Err(Error::wrap(DeviceMismatch)),
        };
        *lock_mutex(&self.0) = Some(sum);
        Ok(())
    }

    fn take(&self) -> std::result::Result<GradientBuffer, MissingGradient> {
        lock_mutex(&self.0).take().ok_or(MissingGradient)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("device mismatch between a gradient and its operator")]
pub struct DeviceMismatch;

#[derive(Debug, thiserror::Error)]
#[error("missing gradient: a chunk of split_rows is unused, or two threads are differentiating one graph")]
struct MissingGradient;

/// The slot that receives a tensor's gradient, and the handle that schedules its propagation.
#[derive(Clone)]
struct GradientEdge {
    handle: Tensor,
    slot: GradientSlot,
}

impl GradientEdge {
    fn from_tensor(tensor: &Tensor) -> Result<Self> {
        if let Some(edge) = lock_mutex(&EDGES).get(&tensor.id()) {
            return Ok(edge.clone());
        }
        let slot = GradientSlot::default();
        Ok(Self { handle: tensor.apply_op1(InputOp(slot.clone()))?, slot })
    }
}

fn create_handle_storage() -> Result<(CpuStorage, Shape)> {
    Ok((CpuStorage::F32(vec![0.0]), Shape::from(())))
}

fn allocate_uninit_storage(reference: &CudaStorage, shape: impl Into<Shape>) -> Result<(CudaStorage, Shape)> {
    let shape = shape.into();
    // SAFETY: every bit pattern is a valid f32, and the host reads the values only after a copy.
    Ok((unsafe { reference.device().alloc_uninit(&shape, DType::F32) }?, shape))
}

/// An operator's node in the backward graph.
pub struct Node {
    inputs: Vec<Option<GradientSlot>>,
    outputs: Vec<GradientSlot>,
    backward: OnceLock<Backward>,
}

impl Node {
    /// Creates a node with `output_count` outputs, and its handle. At least one of `inputs` must require a gradient.
    pub fn create(inputs: &[Option<&Tensor>], output_count: usize) -> Result<(Arc<Self>, Tensor)> {
        let tracked = inputs.iter().map(|input| input.filter(|input| input.track_op()));
        let edges =
            tracked.map(|input| input.map(GradientEdge::from_tensor).transpose()).collect::<Result<Vec<_>>>()?;
        let mut handles: Vec<Tensor> = edges.iter().flatten().map(|edge| edge.handle.clone()).collect();
        let inputs = edges.into_iter().map(|edge| Some(edge?.slot)).collect();
        let outputs = (0..output_count).map(|_| GradientSlot::default()).collect();
        let node = Arc::new(Self { inputs, outputs, backward: OnceLock::new() });
        while handles.len() > 3 {
            let merged = BackwardTrigger(None).join_handles(&handles.split_off(handles.len() - 3))?;
            handles.push(merged);
        }
        Ok((node.clone(), BackwardTrigger(Some(node)).join_handles(&handles)?))
    }

    /// Creates the output tensor at `index`. On a GPU `values` is ignored and the tensor is uninitialised.
    pub fn create_output(&self, index: usize, handle: &Tensor, values: Vec<f32>, shape: Shape) -> Result<Tensor> {
        let (slot, id) = (self.outputs[index].clone(), Arc::new(OnceLock::new()));
        let result =
            handle.apply_op1(OutputOp { values: Mutex::new(values), shape, slot: slot.clone(), id: id.clone() })?;
        lock_mutex(&EDGES).insert(*id.get_or_init(|| result.id()), GradientEdge { handle: handle.clone(), slot });
        Ok(result)
    }

    /// Sets the backward function. `backward_fn` receives the concatenated gradients of all outputs.
    pub fn set_backward<const N: usize>(
        &self,
        backward_fn: impl Fn(GradientBuffer, [bool; N]) -> Result<[Option<GradientBuffer>; N]> + Send + Sync + 'static,
    ) {
        let needs_grad = std::array::from_fn(|input| self.inputs[input].is_some());
        self.backward.get_or_init(|| Box::new(move |gradient| Ok(backward_fn(gradient, needs_grad)?.into())));
    }

    fn run_backward(&self) -> Result<()> {
        let Some(backward) = self.backward.get() else { bail!("operator has no backward function") };
        let parts = self.outputs.iter().map(|slot| slot.take().map_err(Error::wrap)).collect::<Result<_>>()?;
        for pair in self.inputs.iter().zip(backward(GradientBuffer::concatenate(parts)?)?) {
            if let (Some(slot), Some(gradient)) = pair {
                slot.accumulate(gradient)?;
            }
        }
        Ok(())
    }
}

/// A custom op whose output depends on up to three handles. Its `bwd` runs the node's backward function.
struct BackwardTrigger(Option<Arc<Node>>);

impl BackwardTrigger {
    fn join_handles(self, handles: &[Tensor]) -> Result<Tensor> {
        let placeholder = handles[0].detach();
        let [a, b, c] = [0, 1, 2].map(|index| handles.get(index).unwrap_or(&placeholder));
        a.apply_op3(b, c, self)
    }
}

impl CustomOp3 for BackwardTrigger {
    fn name(&self) -> &'static str {
        "backward_trigger"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        create_handle_storage()
    }

    fn cuda_fwd(
        &self,
        handle: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        allocate_uninit_storage(handle, 0)
    }

    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
        _: &Tensor,
        placeholder: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        self.0.as_deref().map(Node::run_backward).transpose()?;
        Ok([a, b, c].map(|handle| handle.track_op().then(|| placeholder.clone())).into())
    }
}

/// A custom op that creates an operator's output tensor, and receives its gradient from candle's built-in ops.
struct OutputOp {
    /// Empty on a GPU.
    values: Mutex<Vec<f32>>,
    shape: Shape,
    slot: GradientSlot,
    id: Arc<OnceLock<TensorId>>,
}

impl CustomOp1 for OutputOp {
    fn name(&self) -> &'static str {
        "operator_output"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(std::mem::take(&mut lock_mutex(&self.values))), self.shape.clone()))
    }

    fn cuda_fwd(&self, handle: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        allocate_uninit_storage(handle, &self.shape)
    }

    fn bwd(&self, handle: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        self.slot.accumulate(match gradient.device() {
            Device::Cpu => GradientBuffer::Host(gradient.flatten_all()?.to_vec1()?),
            _ => GradientBuffer::Gpu(gradient.contiguous()?),
        })?;
        Ok(Some(handle.detach()))
    }
}

impl Drop for OutputOp {
    fn drop(&mut self) {
        // Release the lock before the edge is dropped, because dropping it can drop other `OutputOp`s.
        let _edge = self.id.get().and_then(|id| lock_mutex(&EDGES).remove(id));
    }
}

/// A custom op that creates the handle of a built-in candle tensor, and returns its gradient to candle.
struct InputOp(GradientSlot);

impl CustomOp1 for InputOp {
    fn name(&self) -> &'static str {
        "operator_input"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        create_handle_storage()
    }

    fn cuda_fwd(&self, input: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        allocate_uninit_storage(input, 0)
    }

    fn bwd(&self, input: &Tensor, _: &Tensor, _: &Tensor) -> Result<Option<Tensor>> {
        let gradient = match self.0.take().map_err(Error::wrap)? {
            GradientBuffer::Host(gradient) => create_constant(gradient, input.shape())?,
            GradientBuffer::Gpu(gradient) => gradient.reshape(input.shape())?,
        };
        Ok(VARIABLE_GRADIENTS.with_borrow_mut(|gradients| match gradients.as_mut().filter(|_| input.is_variable()) {
            Some(gradients) => {
                gradients.push((input.id(), gradient));
                None
            }
            None => Some(gradient),
        }))
    }
}
