//! Replaces `driver.rs` in builds without CUDA. The types are uninhabited, so no driver can be constructed.

use candle_core::{Device, Result, Tensor, bail};

use super::gemm::Gemm;
use super::launch::ArgumentBuffer;

pub enum Driver {}

pub enum Graph {}

pub fn is_available() -> bool {
    false
}

impl Driver {
    pub fn open(_: usize) -> Result<Self> {
        bail!("this build of groundcap has no CUDA support: use the device cpu, or build it with the feature cuda")
    }

    pub fn device(&self) -> &Device {
        match *self {}
    }

    pub fn name(&self) -> &str {
        match *self {}
    }

    pub fn get_address(&self, _: &Tensor) -> Result<u64> {
        match *self {}
    }

    pub fn release_memory(&self) -> Result<()> {
        match *self {}
    }

    pub fn launch(&self, _: &'static str, _: [u32; 3], _: u32, _: &mut [ArgumentBuffer]) -> Result<()> {
        match *self {}
    }

    pub fn run_gemm(&self, _: &Gemm) -> Result<bool> {
        match *self {}
    }

    pub fn capture<T>(&self, _: impl FnOnce() -> T) -> Result<(Graph, T)> {
        match *self {}
    }

    pub fn replay(&self, _: &Graph) -> Result<()> {
        match *self {}
    }
}
