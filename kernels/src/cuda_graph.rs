//! Captures a sequence of small kernel launches as a CUDA graph, and replays it. On the CPU the function runs directly.

use std::sync::Mutex;

use candle_core::{Error, Tensor, Var};

use crate::cpu::tasks::lock_mutex;
use crate::gpu::capture::CapturedGraph;
use crate::{Backend, Lengths};

/// Memory limit of one [`CudaGraphCache`]. Above it, the least recently used graphs are evicted.
const MAX_BYTES: usize = 384 << 20;

/// The CUDA graphs of one function, one per combination of input shapes.
pub struct CudaGraphCache<T> {
    backend: Backend,
    /// Ordered from least to most recently used.
    entries: Mutex<Vec<CacheEntry<T>>>,
}

struct CacheEntry<T> {
    graph: CapturedGraph,
    /// The graph's input buffers: the tensors, then the lengths.
    inputs: Vec<Var>,
    result: T,
}

impl<T> CudaGraphCache<T> {
    pub fn new(backend: Backend) -> Self {
        Self { backend, entries: Mutex::default() }
    }

    /// Returns `read_output(&forward(tensors, lengths))`.
    ///
    /// `forward` must be the same function in every call. It may call only this crate's operators, in inference mode,
    /// and read only its arguments and weights that outlive this cache. A replay updates only the tensors of its
    /// output, and the next call overwrites them, so `read_output` must copy what it retains.
    pub fn run<const N: usize, const M: usize, R, E: From<Error>>(
        &self,
        tensors: [&Tensor; N],
        lengths: [&Lengths; M],
        forward: impl Fn(&[Tensor; N], &[Lengths; M]) -> Result<T, E>,
        read_output: impl FnOnce(&T) -> Result<R, E>,
    ) -> Result<R, E> {
        let Some(gpu) = self.backend.gpu else {
            return read_output(&forward(&tensors.map(Tensor::clone), &lengths.map(Lengths::clone))?);
        };
        let uploaded = lengths.iter().map(|lengths| lengths.to_device(gpu));
        let inputs = tensors.iter().map(|tensor| Ok(tensor.detach())).chain(uploaded).collect::<Result<Vec<_>, _>>()?;
        let shapes = || inputs.iter().map(Tensor::shape);
        let has_same_shapes = |entry: &CacheEntry<T>| entry.inputs.iter().map(|input| input.shape()).eq(shapes());

        let mut entries = lock_mutex(&self.entries);
        if let Some(position) = entries.iter().position(has_same_shapes) {
            entries[position..].rotate_left(1);
            let entry = &entries[entries.len() - 1];
            entry.inputs.iter().zip(&inputs).try_for_each(|(buffer, input)| buffer.set(input))?;
            entry.graph.replay()?;
        } else {
            while entries.iter().map(|entry| entry.graph.size_in_bytes()).sum::<usize>() > MAX_BYTES {
                entries.remove(0);
            }
            let inputs = inputs.iter().map(Var::from_tensor).collect::<Result<Vec<_>, _>>()?;
            let buffers = std::array::from_fn(|index| inputs[index].as_detached_tensor());
            let lengths =
                std::array::from_fn(|index| lengths[index].with_gpu_storage(inputs[N + index].as_detached_tensor()));
            let (graph, result) = CapturedGraph::new(gpu, || forward(&buffers, &lengths))?;
            entries.push(CacheEntry { graph, inputs, result });
        }
        read_output(&entries[entries.len() - 1].result)
    }
}

impl Backend {
    /// Calls `step` `count` times. `step` has the constraints of [`CudaGraphCache::run`], and must keep its state in a
    /// [`KvCache`](crate::KvCache) or a [`BeamSearch`](crate::BeamSearch).
    pub fn repeat_step<E: From<Error>>(&self, count: usize, mut step: impl FnMut() -> Result<(), E>) -> Result<(), E> {
        let Some(gpu) = self.gpu.filter(|_| count > 1) else { return (0..count).try_for_each(|_| step()) };
        let (graph, ()) = CapturedGraph::new(gpu, step)?;
        Ok((1..count).try_for_each(|_| graph.replay())?)
    }
}
