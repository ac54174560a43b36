//! Runtime settings of a model: device, precision and thread count.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use groundcap_kernels::{Backend, Precision};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub device: DeviceChoice,
    /// Zero-based GPU index.
    pub gpu: usize,
    pub precision: Precision,
    /// Thread count; `None` means one per core.
    pub threads: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum DeviceChoice {
    // A GPU if this build has CUDA support and finds one, otherwise the CPU.
    #[default]
    Auto,
    Cpu,
    Cuda,
}

// Command-line flags that both programs share. clap would use a doc comment here as the programs' description.
#[derive(Args, Clone, Copy)]
pub struct SettingFlags {
    /// Device that runs the model [default: auto]
    #[arg(long, global = true)]
    device: Option<DeviceChoice>,
    /// Data type of the model's matrix multiplications [default: auto]
    #[arg(long, global = true, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["auto", "f32", "bf16"]).try_map(|name| Precision::from_str(&name)))]
    precision: Option<Precision>,
    /// Number of threads [default: one per core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroU16>,
}

impl SettingFlags {
    /// Returns `defaults`, overridden by the flags that were given.
    pub fn override_settings(self, defaults: Settings) -> Settings {
        Settings {
            device: self.device.unwrap_or(defaults.device),
            precision: self.precision.unwrap_or(defaults.precision),
            threads: self.threads.map(|count| count.get().into()).or(defaults.threads),
            ..defaults
        }
    }
}

impl Settings {
    /// Parses the node parameters `device`, `precision` and `threads`. A `threads` of 0 means one per core.
    pub fn from_parameters(device: &str, precision: &str, threads: usize) -> Result<Self> {
        let invalid = |name, cause: &dyn fmt::Display| Error::BadSetting { name, cause: cause.to_string() };
        Ok(Self {
            device: DeviceChoice::from_str(device, false)
                .map_err(|_| invalid("device", &format!("unknown device {device:?}: choose auto, cpu or cuda")))?,
            gpu: 0,
            precision: precision.parse().map_err(|cause| invalid("precision", &cause))?,
            threads: (threads > 0).then_some(threads),
        })
    }

    /// Configures this process's thread pool and allocator.
    pub fn set_up_host(&self) {
        groundcap_kernels::configure_allocator();
        groundcap_kernels::set_thread_count(self.threads);
    }

    /// Calls [`Settings::set_up_host`], and creates the backend for `device` and `precision`.
    pub fn create_backend(&self) -> Result<Backend> {
        self.set_up_host();
        let on_gpu = self.device == DeviceChoice::Cuda || (self.device == DeviceChoice::Auto && Backend::has_gpu());
        Ok(if on_gpu { Backend::cuda(self.gpu, self.precision) } else { Backend::new(self.precision) }?)
    }
}

/// Formats the device name, the instruction set and the data type.
pub(crate) fn format_device_name(backend: Backend) -> String {
    format!("{} ({backend})", backend.gpu_name().unwrap_or("cpu"))
}

/// Releases the GPU's memory pool if `result` is an out-of-memory error, so that other processes can allocate again.
pub(crate) fn release_memory_on_oom<T>(backend: Backend, result: Result<T>) -> Result<T> {
    if let Err(Error::OutOfGpuMemory) = result {
        backend.release_memory()?;
    }
    result
}
