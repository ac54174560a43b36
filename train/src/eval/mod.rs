//! Evaluation on labelled scans and on prepared stores, caption metrics, and threshold calibration.

pub mod benchmark;
pub mod calibration;
mod descriptions;
pub mod detection;
pub mod labelled_scans;
pub mod metrics;
pub mod orders;
