//! Matmuls through cuBLASLt, which can fuse a bias and a ReLU.
//!
//! cuBLASLt is column-major, so it interprets each row-major matrix as its transpose. It therefore computes bᵀ·aᵀ.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::cublaslt::result::{self, CublasError};
use candle_core::cuda::cudarc::cublaslt::sys;
use candle_core::cuda::cudarc::driver::sys::CUstream;
use candle_core::cuda::cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use candle_core::{Error, Result, bail};

use super::gemm::{Gemm, Operand};

/// The workspace size that NVIDIA recommends for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;
const F32: sys::cudaDataType = sys::cudaDataType::CUDA_R_32F;

type Status<T> = std::result::Result<T, CublasError>;

pub struct Blas {
    handle: sys::cublasLtHandle_t,
    workspace: CudaSlice<u8>,
    /// Algorithm cache. The heuristic query takes longer than the launch.
    algorithms: HashMap<AlgorithmKey, sys::cublasLtMatmulAlgo_t>,
}

/// Key of the algorithm cache. Row counts vary with the scene, so they are rounded up to a bucket.
#[derive(PartialEq, Eq, Hash)]
struct AlgorithmKey {
    operands: [Operand; 4],
    count: usize,
    compute: u32,
    bias: Option<u64>,
    flags: [bool; 4],
}

impl AlgorithmKey {
    fn new(gemm: &Gemm, compute: sys::cublasComputeType_t) -> Self {
        let Gemm { a, b, addend, output, count, bias, relu, is_deterministic, scales: [_, beta], .. } = *gemm;
        let round_to_bucket = |rows: usize| {
            rows.next_multiple_of((rows.next_power_of_two() / 8).max(4)) + usize::from(!rows.is_multiple_of(4))
        };
        let operands = [a, b, addend, output].map(|operand| Operand {
            address: get_alignment(operand.address),
            rows: if is_deterministic { operand.rows } else { round_to_bucket(operand.rows) },
            ..operand
        });
        let flags = [relu, is_deterministic, beta == 0.0, addend.address == output.address];
        Self { operands, count, compute: compute as u32, bias: bias.map(get_alignment), flags }
    }
}

fn get_alignment(address: u64) -> u64 {
    1 << (address | 256).trailing_zeros()
}

// SAFETY: a cuBLASLt handle is not bound to a thread.
unsafe impl Send for Blas {}

/// An owned cuBLASLt descriptor, and the function that destroys it.
struct Descriptor<T: Copy>(T, unsafe fn(T) -> Status<()>);

impl<T: Copy> Drop for Descriptor<T> {
    fn drop(&mut self) {
        // SAFETY: each descriptor is paired with its matching destructor, and is not used afterwards.
        unsafe { (self.1)(self.0) }.ok();
    }
}

impl Blas {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let handle = result::create_handle().map_err(Error::wrap)?;
        Ok(Self { handle, workspace: stream.alloc_zeros(WORKSPACE_BYTES).w()?, algorithms: HashMap::new() })
    }

    pub fn run_gemm(&mut self, gemm: &Gemm, stream: CUstream) -> Result<bool> {
        use sys::cublasComputeType_t::*;
        use sys::cublasStatus_t::{CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_NOT_SUPPORTED};
        let reduced = [CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32];
        for &compute in if gemm.allows_bf16 { &reduced[..] } else { &[CUBLAS_COMPUTE_32F] } {
            match self.run(gemm, compute, stream) {
                Ok(()) => return Ok(true),
                Err(CublasError(CUBLAS_STATUS_NOT_SUPPORTED | CUBLAS_STATUS_INVALID_VALUE)) => {}
                Err(cause) => bail!("cuBLAS failed with {cause} on {gemm:?}"),
            }
        }
        Ok(false)
    }

    fn run(&mut self, gemm: &Gemm, compute: sys::cublasComputeType_t, stream: CUstream) -> Status<()> {
        let Gemm { a, b, addend, output, scales: [alpha, beta], count, .. } = *gemm;
        let (handle, key, operation) =
            (self.handle, AlgorithmKey::new(gemm, compute), create_operation(gemm, compute)?);
        let layouts = [
            create_layout(b, count)?,
            create_layout(a, count)?,
            create_layout(addend, count)?,
            create_layout(output, count)?,
        ];
        let [grad_b, grad_a, grad_start, grad_output] = layouts.each_ref().map(|layout| layout.0);
        let workspace = self.workspace.device_ptr(self.workspace.stream()).0;
        // SAFETY: the descriptors are valid, and describe the memory at the operands' addresses.
        let launch = |algorithm: &sys::cublasLtMatmulAlgo_t| unsafe {
            result::matmul(
                handle,
                operation.0,
                (&raw const alpha).cast(),
                (&raw const beta).cast(),
                b.address as _,
                grad_b,
                a.address as _,
                grad_a,
                addend.address as _,
                grad_start,
                output.address as _,
                grad_output,
                algorithm,
                workspace as _,
                WORKSPACE_BYTES,
                stream.cast(),
            )
        };
        // cuBLASLt rejects a cached algorithm that does not support the exact shapes.
        if self.algorithms.get(&key).is_some_and(|cached| launch(cached).is_ok()) {
            return Ok(());
        }
        let preference = create_preference(gemm)?;
        // SAFETY: the descriptors are valid.
        let best = unsafe {
            result::get_matmul_algo_heuristic(
                handle,
                operation.0,
                grad_b,
                grad_a,
                grad_start,
                grad_output,
                preference.0,
            )
        }?;
        self.algorithms.insert(key, best.algo);
        launch(&best.algo)
    }
}

fn create_layout(
    Operand { rows, width, stride, .. }: Operand,
    count: usize,
) -> Status<Descriptor<sys::cublasLtMatrixLayout_t>> {
    use sys::cublasLtMatrixLayoutAttribute_t::*;
    let layout = result::create_matrix_layout(F32, width as u64, rows as u64, stride as i64)?;
    let layout = Descriptor(layout, result::destroy_matrix_layout);
    let set = |name, value: &[u8]| {
        // SAFETY: cuBLASLt checks the size against the attribute's, and copies the value.
        unsafe { result::set_matrix_layout_attribute(layout.0, name, value.as_ptr().cast(), value.len()) }
    };
    if count > 1 {
        set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, bytemuck::bytes_of(&(count as i32)))?;
        set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, bytemuck::bytes_of(&((rows * stride) as i64)))?;
    }
    Ok(layout)
}

fn create_operation(gemm: &Gemm, compute: sys::cublasComputeType_t) -> Status<Descriptor<sys::cublasLtMatmulDesc_t>> {
    use sys::cublasLtEpilogue_t::*;
    use sys::cublasLtMatmulDescAttributes_t::*;
    let operation = Descriptor(result::create_matmul_desc(compute, F32)?, result::destroy_matmul_desc);
    let set = |name, value: &[u8]| {
        // SAFETY: cuBLASLt checks the size against the attribute's, and copies the value.
        unsafe { result::set_matmul_desc_attribute(operation.0, name, value.as_ptr().cast(), value.len()) }
    };
    let epilogue = match (gemm.bias.is_some(), gemm.relu) {
        (false, false) => CUBLASLT_EPILOGUE_DEFAULT,
        (false, true) => CUBLASLT_EPILOGUE_RELU,
        (true, false) => CUBLASLT_EPILOGUE_BIAS,
        (true, true) => CUBLASLT_EPILOGUE_RELU_BIAS,
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, bytemuck::bytes_of(&i32::from(gemm.b.is_transposed)))?;
    set(CUBLASLT_MATMUL_DESC_TRANSB, bytemuck::bytes_of(&i32::from(gemm.a.is_transposed)))?;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, bytemuck::bytes_of(&(epilogue as u32)))?;
    if let Some(bias) = gemm.bias {
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bytemuck::bytes_of(&bias))?;
    }
    Ok(operation)
}

/// Declares the operands' alignments, because cuBLASLt otherwise assumes 256 bytes.
fn create_preference(gemm: &Gemm) -> Status<Descriptor<sys::cublasLtMatmulPreference_t>> {
    use sys::cublasLtMatmulPreferenceAttributes_t::*;
    let preference = Descriptor(result::create_matmul_pref()?, result::destroy_matmul_pref);
    let set = |name, value: &[u8]| {
        // SAFETY: cuBLASLt checks the size against the attribute's, and copies the value.
        unsafe { result::set_matmul_pref_attribute(preference.0, name, value.as_ptr().cast(), value.len()) }
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, bytemuck::bytes_of(&(WORKSPACE_BYTES as u64)))?;
    for (name, address) in [
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.b.address),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.a.address),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.addend.address),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.output.address | gemm.bias.unwrap_or(0)),
    ] {
        set(name, bytemuck::bytes_of(&(get_alignment(address) as u32)))?;
    }
    Ok(preference)
}
