//! Selection of the device, the instruction set and the compute data type.

use std::fmt;
use std::str::FromStr;

use candle_core::{Device, Error, Result, Tensor, bail};

use crate::gpu::{self, Gpu};
use crate::simd::Isa;

/// Environment variable that caps the instruction set: `avx512`, `avx2` or `portable`.
const MAX_ISA_VARIABLE: &str = "GROUNDCAP_CPU";

/// Data type of matmul operands. Accumulation and all other arithmetic use f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// The fastest available type: bf16 on a GPU or with AVX-512 BF16, int16 with VNNI or only AVX2, otherwise f32.
    #[default]
    Auto,
    F32,
    Bf16,
}

#[derive(Debug, thiserror::Error)]
#[error("unknown precision {0:?}: use auto, f32 or bf16")]
pub struct UnknownPrecision(String);

impl FromStr for Precision {
    type Err = UnknownPrecision;

    fn from_str(name: &str) -> std::result::Result<Self, UnknownPrecision> {
        let parsed = [Self::Auto, Self::F32, Self::Bf16]
            .into_iter()
            .find(|precision| precision.to_string().eq_ignore_ascii_case(name));
        parsed.ok_or_else(|| UnknownPrecision(name.into()))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ComputeDType {
    F32,
    #[cfg(target_arch = "x86_64")]
    Bf16,
    #[cfg(target_arch = "x86_64")]
    Int16,
}

/// A device, instruction set and data type on which the operators run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend {
    pub(crate) isa: Isa,
    pub(crate) dtype: ComputeDType,
    pub(crate) gpu: Option<Gpu>,
}

impl Backend {
    /// Returns the fastest CPU backend with `precision`, limited to the instruction set in `GROUNDCAP_CPU`.
    pub fn new(precision: Precision) -> Result<Self> {
        const ISA_NAMES: [&str; 3] = ["portable", "avx2", "avx512"];
        let isa_name =
            std::env::var(MAX_ISA_VARIABLE).ok().filter(|name| !name.is_empty()).unwrap_or(ISA_NAMES[2].into());
        let Some(max_isa) = ISA_NAMES.iter().position(|name| name.eq_ignore_ascii_case(&isa_name)) else {
            bail!("{MAX_ISA_VARIABLE} is {isa_name:?}: use avx512, avx2 or portable")
        };
        let has_precision =
            |backend: &Self| precision == Precision::Auto || backend.dtype_name() == precision.to_string();
        match Self::list_cpu_backends()
            .into_iter()
            .filter(|backend| backend.isa as usize <= max_isa)
            .find(has_precision)
        {
            Some(backend) => Ok(backend),
            None => bail!("precision {precision} needs AVX-512 with bf16, which is not available: use auto or f32"),
        }
    }

    /// Returns the backend for the GPU with the zero-based index `ordinal`.
    pub fn cuda(ordinal: usize, precision: Precision) -> Result<Self> {
        Ok(Self {
            isa: Isa::Portable,
            dtype: ComputeDType::F32,
            gpu: Some(Gpu::open(ordinal, precision != Precision::F32)?),
        })
    }

    /// Whether this build has CUDA support and the driver finds a GPU.
    pub fn has_gpu() -> bool {
        gpu::is_available()
    }

    /// Returns every backend that this CPU supports, fastest first.
    pub fn list_cpu_backends() -> Vec<Self> {
        let candidates = [
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, ComputeDType::Bf16, crate::cpu::bf16::is_supported()),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, ComputeDType::Int16, crate::cpu::int16_vnni::is_supported()),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, ComputeDType::F32, crate::simd::avx512::is_supported()),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, ComputeDType::Int16, crate::simd::avx2::is_supported()),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, ComputeDType::F32, crate::simd::avx2::is_supported()),
            (Isa::Portable, ComputeDType::F32, true),
        ];
        candidates
            .into_iter()
            .filter_map(|(isa, dtype, is_supported)| is_supported.then_some(Self { isa, dtype, gpu: None }))
            .collect()
    }

    /// Returns the device that the operators' tensors must be on.
    pub fn device(&self) -> &'static Device {
        self.gpu.map_or(&Device::Cpu, Gpu::device)
    }

    /// Returns the unused memory of the GPU's allocation pool to the driver.
    pub fn release_memory(&self) -> Result<()> {
        self.gpu.map_or(Ok(()), Gpu::release_memory)
    }

    /// Returns the GPU's name, or `None` on the CPU.
    pub fn gpu_name(&self) -> Option<&'static str> {
        self.gpu.map(Gpu::name)
    }

    /// Returns the backend's GPU, or `None` on the CPU. Fails if any of `tensors` is on a different device.
    pub(crate) fn resolve_gpu(&self, tensors: &[Option<&Tensor>]) -> Result<Option<Gpu>> {
        match tensors.iter().flatten().map(|tensor| tensor.device()).find(|device| !device.same_device(self.device())) {
            Some(other) => {
                bail!(
                    "device mismatch: tensor is on {:?}, operator is on {:?}",
                    other.location(),
                    self.device().location()
                )
            }
            None => Ok(self.gpu),
        }
    }

    pub fn is_f32(&self) -> bool {
        self.dtype_name() == "f32"
    }

    /// Returns the same device and instruction set with f32 matmuls.
    pub fn with_f32(&self) -> Self {
        Self { dtype: ComputeDType::F32, gpu: self.gpu.map(Gpu::with_f32), ..*self }
    }

    /// Replaces int16 with f32, for operators that pack values before the norms needed for quantisation are known.
    pub(crate) fn without_quantisation(&self) -> Self {
        match self.dtype {
            #[cfg(target_arch = "x86_64")]
            ComputeDType::Int16 => self.with_f32(),
            _ => *self,
        }
    }

    fn dtype_name(&self) -> &'static str {
        match self.dtype {
            _ if self.gpu.is_some_and(|gpu| gpu.allows_bf16) => "bf16",
            ComputeDType::F32 => "f32",
            #[cfg(target_arch = "x86_64")]
            ComputeDType::Bf16 => "bf16",
            #[cfg(target_arch = "x86_64")]
            ComputeDType::Int16 => "int16",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let isa = match self.isa {
            _ if self.gpu.is_some() => "CUDA",
            Isa::Portable if cfg!(target_arch = "aarch64") => "NEON",
            Isa::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => "AVX-512",
        };
        write!(f, "{isa}, {}", self.dtype_name())
    }
}

/// Whether `error` is an allocation failure of the CUDA driver or cuBLAS. Smaller allocations may still succeed.
pub fn is_out_of_gpu_memory(error: &Error) -> bool {
    let message = error.to_string();
    ["CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED"].iter().any(|status| message.contains(status))
}
