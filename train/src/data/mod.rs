//! Training data: directories of labelled scans, prepared stores of ScanNet, and augmentation.

pub mod augment;
pub mod dataset;
pub(crate) mod pose;
pub mod prepare;
pub mod scannet_export;
pub mod store;
