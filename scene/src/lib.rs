//! Point clouds, boxes, transforms and ROS messages. This crate uses no tensors and does no file I/O.

mod cloud;
mod grounder;
pub mod labels;
pub mod messages;
mod oriented_box;
mod point_cloud2;
pub mod records;
mod scan;
mod transforms;
mod voxels;

pub use cloud::Cloud;
pub use grounder::{Attributes, COLOURS, Detection, Grounder, ListedObject, Profile, Thresholds};
pub use oriented_box::OrientedBox;
pub use scan::{Scan, select_quantile};
pub use transforms::{MAX_REORDERING_NANOS, MovingLink, TransformBuffer, TransformError, normalise_frame_id};
pub use voxels::{Locator, Voxel, Voxels};
