//! CUDA graph capture.
//!
//! The function first runs normally, and every buffer that it allocates is retained. It then runs again under capture
//! and receives the same buffers, so the graph contains only kernel nodes.

use std::cell::RefCell;

use candle_core::{DType, Error, Result, Shape, Tensor, bail};

use super::Gpu;
use super::driver::Graph;

#[derive(Default)]
struct Buffers {
    tensors: Vec<Tensor>,
    /// During capture, the number of buffers that have been reused so far.
    reused: Option<usize>,
}

thread_local! {
    static BUFFERS: RefCell<Option<Buffers>> = const { RefCell::new(None) };
}

/// Clears this thread's capture state when dropped, including on errors and panics.
struct CaptureGuard;

impl Drop for CaptureGuard {
    fn drop(&mut self) {
        BUFFERS.take();
    }
}

pub(super) fn is_capturing() -> bool {
    BUFFERS.with_borrow(Option::is_some)
}

pub(super) fn allocate_or_reuse(
    shape: &Shape,
    dtype: DType,
    allocate: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    BUFFERS.with_borrow_mut(|buffers| match buffers {
        None => allocate(),
        Some(Buffers { tensors, reused: None }) => allocate().inspect(|buffer| tensors.push(buffer.clone())),
        Some(Buffers { tensors, reused: Some(count) }) => match tensors.get(*count) {
            Some(buffer) if buffer.shape() == shape && buffer.dtype() == dtype => {
                *count += 1;
                Ok(buffer.clone())
            }
            _ => bail!("a function captured as a CUDA graph must allocate the same buffers in every call"),
        },
    })
}

pub struct CapturedGraph {
    gpu: Gpu,
    graph: Graph,
    buffers: Vec<Tensor>,
}

impl CapturedGraph {
    /// Runs `forward` once and captures it. Each replay runs it again, and overwrites the tensors of its output.
    ///
    /// `forward` may call only this crate's operators, in inference mode and on this thread, and must not transfer data
    /// to or from the host. The tensors that it reads must outlive the graph.
    pub fn new<T, E: From<Error>>(
        gpu: Gpu,
        mut forward: impl FnMut() -> std::result::Result<T, E>,
    ) -> std::result::Result<(Self, T), E> {
        let _guard = CaptureGuard;
        BUFFERS.set(Some(Buffers::default()));
        forward()?;
        BUFFERS.with_borrow_mut(|buffers| buffers.get_or_insert_default().reused = Some(0));
        let (graph, result) = gpu.driver.capture(forward)?;
        Ok((Self { gpu, graph, buffers: BUFFERS.take().unwrap_or_default().tensors }, result?))
    }

    pub fn replay(&self) -> Result<()> {
        self.gpu.driver.replay(&self.graph)
    }

    pub fn size_in_bytes(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.elem_count() * buffer.dtype().size_in_bytes()).sum()
    }
}
