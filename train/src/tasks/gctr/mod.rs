//! 3DGCTR's three training stages: their samples, matching and losses, and a benchmark of one step.

mod bench;
mod caption;
mod config;
mod dataset;
mod giou;
mod head;
mod key_points;
mod loss;
mod mask;
mod scan;
mod seed_boxes;
mod self_critical;
mod semantic;
mod targets;
mod task;
mod text_cache;

pub use bench::bench;
pub use config::GctrTaskConfig;
pub use head::HeadLossTerms;
pub use loss::{Losses, SCANREFER_WEIGHTS, compute_losses};
pub use targets::{Sample, Superpoints, Target};
pub(crate) use task::GctrTask;
