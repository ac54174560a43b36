//! The networks, their text encoders, and model directories.
//!
//! The engine runs an [`AnyModel`]. Training uses the lower-level [`VarMap`] and the [`Network`] built from it.

mod architecture;
pub mod bench;
pub mod boxes;
pub mod config_check;
pub mod d3net;
mod directory;
mod error;
pub mod gctr;
pub mod import;
mod layers;
pub mod list;
mod settings;
pub mod starter;
pub mod text;
mod trace;
mod var_builder;
pub mod var_map;

pub use architecture::{AnyModel, AnyScene, Architecture};
pub use directory::{ModelFiles, StoredModel};
pub use error::{Error, Result};
pub use gctr::captioner::Vocabulary;
pub use gctr::config::Config;
pub use gctr::cross_encoder::Sequence;
pub use gctr::input::Input;
pub use gctr::model::{Model, Scene};
pub use gctr::network::Network;
pub use groundcap_kernels::Precision;
pub use settings::{DeviceChoice, SettingFlags, Settings};
pub use trace::Trace;
pub use var_builder::Mode;
pub use var_map::VarMap;

fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}
