//! All calls to the CUDA driver, on candle's device and stream.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use candle_core::cuda::cudarc::driver::{CudaFunction, CudaModule, CudaStream, DevicePtr, result, sys};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::{Device, Error, Result, Storage, Tensor, bail};

use super::blas::Blas;
use super::gemm::Gemm;
use super::launch::ArgumentBuffer;
use crate::cpu::tasks::lock_mutex;

/// The major compute capabilities that `build.rs` compiles for.
const AMPERE: i32 = 8;
const HOPPER: i32 = 9;
const AMPERE_PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/compute_80.ptx"));
const HOPPER_PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/compute_90.ptx"));

thread_local! {
    /// The stream that receives this thread's launches during graph capture. Other threads keep using the main stream.
    static CAPTURING: Cell<Option<sys::CUstream>> = const { Cell::new(None) };
}

pub struct Driver {
    device: Device,
    name: String,
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    /// Kernels that support programmatic dependent launch.
    overlapping_kernels: HashSet<&'static str>,
    functions: Mutex<HashMap<&'static str, CudaFunction>>,
    /// A matmul may run several kernels that share the workspace, so this lock serialises matmuls and graph launches.
    blas: Mutex<Blas>,
}

pub struct Graph(sys::CUgraphExec);

// SAFETY: a graph is not bound to a thread, and is launched only under a lock.
unsafe impl Send for Graph {}

/// Whether a CUDA driver is installed and finds a GPU.
pub fn is_available() -> bool {
    use sys::CUresult::{CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY};
    !result::init().is_err_and(|error| [CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY].contains(&error.0))
}

fn get_memory_pool(stream: &CudaStream) -> Result<sys::CUmemoryPool> {
    // SAFETY: the stream keeps its device context alive.
    unsafe { result::device::get_default_mem_pool(stream.context().cu_device()) }.w()
}

/// Returns the names of the kernels in `ptx` that call `wait_for_previous_kernel`.
fn find_overlapping_kernels(ptx: &str) -> HashSet<&str> {
    let backend = ptx.split(".entry ").filter(|kernel| kernel.contains("griddepcontrol.wait"));
    backend.filter_map(|kernel| Some(kernel.split_once('(')?.0)).collect()
}

impl Driver {
    pub fn open(ordinal: usize) -> Result<Self> {
        if !is_available() {
            bail!("CUDA finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the device cpu")
        }
        Self::initialise(ordinal).map_err(|cause| Error::msg(format!("cannot open GPU {ordinal}: {cause}")))
    }

    fn initialise(ordinal: usize) -> Result<Self> {
        let device = Device::new_cuda_with_stream(ordinal)?;
        let stream = device.as_cuda_device()?.cuda_stream();
        let context = stream.context();
        let (name, (major, minor)) = (context.name().w()?, context.compute_capability().w()?);
        if major < AMPERE {
            bail!("{name} has compute capability {major}.{minor}, expected at least {AMPERE}.0")
        }
        if !context.has_async_alloc() {
            bail!("{name} does not support CUDA memory pools (stream-ordered allocation)")
        }
        // SAFETY: only this stream accesses the tensors, so no cross-stream events are needed.
        unsafe { context.disable_event_tracking() };
        // By default the pool releases its memory at every synchronisation, and must then map it again.
        let (attribute, mut threshold) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: this attribute's type is u64.
        unsafe { result::mem_pool::set_attribute(get_memory_pool(&stream)?, attribute, (&raw mut threshold).cast()) }
            .w()?;
        let ptx = if major < HOPPER { AMPERE_PTX } else { HOPPER_PTX };
        let (module, blas) = (context.load_module(ptx.into()).w()?, Blas::new(&stream)?.into());
        let overlapping_kernels = find_overlapping_kernels(ptx);
        Ok(Self { device, name, stream, module, overlapping_kernels, functions: Mutex::default(), blas })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the device address of the tensor's first element. Frees are stream-ordered, so the address stays valid
    /// for all work submitted so far.
    pub fn get_address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let (Storage::Cuda(storage), true) = (&*storage, tensor.device().same_device(&self.device)) else {
            bail!(
                "device mismatch: tensor is on {:?}, expected {:?}",
                tensor.device().location(),
                self.device.location()
            )
        };
        let start = match &storage.slice {
            CudaStorageSlice::U8(values) => values.device_ptr(&self.stream).0,
            CudaStorageSlice::U32(values) => values.device_ptr(&self.stream).0,
            CudaStorageSlice::I64(values) => values.device_ptr(&self.stream).0,
            CudaStorageSlice::F32(values) => values.device_ptr(&self.stream).0,
            CudaStorageSlice::F64(values) => values.device_ptr(&self.stream).0,
            _ => bail!("unsupported kernel argument dtype {:?}", tensor.dtype()),
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    pub fn release_memory(&self) -> Result<()> {
        self.stream.synchronize().w()?;
        // SAFETY: trimming releases only unused memory.
        unsafe { sys::cuMemPoolTrimTo(get_memory_pool(&self.stream)?, 0) }.result().w()
    }

    fn current_stream(&self) -> Result<sys::CUstream> {
        self.stream.context().bind_to_thread().w()?;
        Ok(CAPTURING.get().unwrap_or(self.stream.cu_stream()))
    }

    pub fn launch(
        &self,
        name: &'static str,
        grid: [u32; 3],
        threads: u32,
        arguments: &mut [ArgumentBuffer],
    ) -> Result<()> {
        let stream = self.current_stream()?;
        let mut functions = lock_mutex(&self.functions);
        if !functions.contains_key(name) {
            functions.insert(name, self.module.load_function(name).w()?);
        }
        let function = functions[name].cu_function();
        drop(functions);
        let mut pointers: Vec<_> = arguments.iter_mut().map(|slot| slot.bytes.as_mut_ptr().cast()).collect();
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; _],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream,
            attrs: &raw mut overlap,
            numAttrs: self.overlapping_kernels.contains(name).into(),
        };
        // SAFETY: callers pass the argument types that the kernel declares, for shapes that `ops` has validated.
        let status = unsafe { sys::cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), std::ptr::null_mut()) };
        status.result().map_err(|cause| Error::msg(format!("cannot launch {name}: {cause}")))
    }

    /// Returns false without launching anything if cuBLAS has no algorithm for `gemm`.
    pub fn run_gemm(&self, gemm: &Gemm) -> Result<bool> {
        lock_mutex(&self.blas).run_gemm(gemm, self.current_stream()?)
    }

    /// Captures the kernel launches and matmuls that `launch_kernels` makes on this thread, without running them.
    pub fn capture<T>(&self, launch_kernels: impl FnOnce() -> T) -> Result<(Graph, T)> {
        struct CaptureGuard;
        impl Drop for CaptureGuard {
            fn drop(&mut self) {
                CAPTURING.set(None);
            }
        }
        let stream = self.stream.context().new_stream().w()?;
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).w()?;
        let output = {
            let _guard = CaptureGuard;
            CAPTURING.set(Some(stream.cu_stream()));
            launch_kernels()
        };
        let mut executable = std::ptr::null_mut();
        // SAFETY: the stream is in capture mode, and an executable graph is independent of its source graph.
        unsafe {
            let graph = result::stream::end_capture(stream.cu_stream()).w()?;
            let status = sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result();
            result::graph::destroy(graph).and(status).w()?;
        }
        Ok((Graph(executable), output))
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        let _workspace = lock_mutex(&self.blas);
        // SAFETY: the owning `CapturedGraph` keeps the graph's buffers alive.
        unsafe { result::graph::launch(graph.0, self.current_stream()?) }.w()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is not used afterwards, and the driver lets in-flight launches finish.
        unsafe { result::graph::exec_destroy(self.0) }.ok();
    }
}
