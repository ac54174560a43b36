//! Compares the operators and networks with the outputs of the authors' implementation.
//!
//! `tests/golden/README.md` describes the golden files. Salts, sentences and row strides come from their metadata, and
//! all shapes and counts from their tensors. `GROUNDCAP_TEST_DEVICE` selects the device.

#![allow(clippy::unwrap_used)]

mod bf16;
mod caption;
mod checkpoint;
mod devices;
#[cfg(feature = "cuda")]
mod emulated;
mod golden;
#[path = "../golden/mod.rs"]
mod golden_files;
mod grounding;
mod import;
mod loss;
mod operators;
mod tiny;
#[cfg(feature = "cuda")]
mod transfers;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use groundcap_kernels::Backend;
use groundcap_model::text::{ROBERTA_BASE, TextEncoder};

/// Returns the fastest backend with f32 matmuls.
fn get_f32_backend() -> Backend {
    groundcap_kernels::testing::list_test_backends().unwrap().into_iter().find(Backend::is_f32).unwrap()
}

/// Serialises the tests that run the network, because each uses up to 2 GB and every core.
fn lock_network_tests() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

static ROBERTA: LazyLock<TextEncoder> = LazyLock::new(|| TextEncoder::load(ROBERTA_BASE, get_f32_backend()).unwrap());
