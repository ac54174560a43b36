//! The robot's pose.

use std::f64::consts::{FRAC_PI_2, PI};

use groundcap_scene::messages::Object;
use nalgebra::{Isometry3, Vector3};

use crate::speech::Bearing;

/// The robot's position and heading in the map's frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RobotPose {
    pub position: [f64; 3],
    /// The heading about z, in radians.
    pub yaw: f64,
}

impl RobotPose {
    pub(crate) fn measure_distance(&self, object: &Object) -> f64 {
        object.bounds().compute_xy_distance([self.position[0], self.position[1]])
    }

    /// Returns the angle between the centre direction of one of the robot's sides and the direction of an object.
    pub(crate) fn measure_angle(&self, side: Bearing, object: &Object) -> f64 {
        let side_angle = match side {
            Bearing::Left => FRAC_PI_2,
            Bearing::Right => -FRAC_PI_2,
            Bearing::Behind => PI,
            _ => 0.0,
        };
        let direction = (object.center[1] - self.position[1]).atan2(object.center[0] - self.position[0]);
        (direction - self.yaw - side_angle).cos().acos()
    }
}

impl From<Isometry3<f64>> for RobotPose {
    fn from(pose: Isometry3<f64>) -> Self {
        let forward = pose * Vector3::x();
        Self { position: pose.translation.vector.into(), yaw: forward.y.atan2(forward.x) }
    }
}
