//! `geometry_msgs` and `tf2_msgs`.

use serde::{Deserialize, Serialize};

use super::Header;

messages! {
    /// `geometry_msgs/Vector3`, also used for `geometry_msgs/Point`, which has the same fields.
    #[derive(Copy)]
    Vector3 {
        x: f64,
        y: f64,
        z: f64,
    }

    #[derive(Copy)]
    Pose {
        position: Vector3,
        orientation: Quaternion,
    }

    PoseStamped = "geometry_msgs/msg/PoseStamped" {
        header: Header,
        pose: Pose,
    }

    PointStamped = "geometry_msgs/msg/PointStamped" {
        header: Header,
        point: Vector3,
    }

    PoseWithCovariance {
        pose: Pose,
        covariance: [[f64; 6]; 6],
    }

    #[derive(Copy)]
    Transform {
        translation: Vector3,
        rotation: Quaternion,
    }

    TransformStamped {
        header: Header,
        child_frame_id: String,
        transform: Transform,
    }

    TfMessage = "tf2_msgs/msg/TFMessage" {
        transforms: Vec<TransformStamped>,
    }
}

/// The default is the identity rotation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quaternion {
    pub x: f64,
    pub y: f64,
    pub z: f64,
    pub w: f64,
}

impl Quaternion {
    pub fn from_yaw(yaw: f64) -> Self {
        let (z, w) = (yaw / 2.0).sin_cos();
        Self { x: 0.0, y: 0.0, z, w }
    }
}

impl Default for Quaternion {
    fn default() -> Self {
        Self::from_yaw(0.0)
    }
}

impl Pose {
    /// Creates a pose with a rotation about z only.
    pub fn from_position_and_yaw(position: impl Into<Vector3>, yaw: f64) -> Self {
        Self { position: position.into(), orientation: Quaternion::from_yaw(yaw) }
    }
}

impl From<[f64; 3]> for Vector3 {
    fn from([x, y, z]: [f64; 3]) -> Self {
        Self { x, y, z }
    }
}

impl From<Vector3> for [f64; 3] {
    fn from(Vector3 { x, y, z }: Vector3) -> Self {
        [x, y, z]
    }
}
