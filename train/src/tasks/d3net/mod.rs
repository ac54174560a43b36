//! D3Net's four training stages: their samples, losses and rewards, and a benchmark of its U-Net.

mod batch;
mod bench;
mod config;
mod detection;
mod language;
mod model_builder;
mod reinforce;
mod scan;
mod task;
mod warp;

pub use bench::{UNetReport, bench};
pub use config::{D3netTaskConfig, ReinforceConfig};
pub use detection::{DetectionLoss, GroundTruth};
pub use language::{Rotation, Target, compute_caption_loss, compute_listener_losses, compute_orientation_loss};
pub(crate) use model_builder::check_inputs;
pub use reinforce::{Reinforce, ReinforceOutput, Rollout};
pub(crate) use scan::TrainingScan;
pub(crate) use task::D3netTask;
