//! Data sets, losses, the trainer and evaluation.

pub mod data;
mod error;
pub mod eval;
pub mod losses;
pub mod tasks;
#[cfg(test)]
mod testing;
pub mod trainer;

use groundcap_model::config_check;

pub use error::{Error, Result};
