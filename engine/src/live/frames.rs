//! Classifies the frame of a cloud by its position in the tf tree and by its motion, never by its name.

use groundcap_scene::messages::{Header, Time};
use groundcap_scene::{Scan, TransformBuffer, TransformError};
use nalgebra::{Isometry3, Point3, Vector3};

use crate::Parameters;
use crate::map::DepthMap;

/// A correction that displaces a cloud by more than this many metres is a loop closure.
const MIN_JUMP: f64 = 0.2;
/// The distance from a cloud's centre at which a rotation's displacement is measured, in metres.
const LEVER_ARM: f64 = 3.0;
/// A frame is stationary if its pose has not changed over this period.
const STATIONARY_NANOS: i64 = 1_000_000_000;
const STATIONARY_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mobility {
    /// Rigidly attached to the target frame or to an odometry frame: registered scans, or a stationary sensor.
    Fixed,
    /// Moves with a robot.
    Moving,
    /// Separated from the target frame by one dynamic link, whose role cannot be inferred from tf.
    Unknown { is_stationary: bool },
}

/// The odometry frame of a cloud: a world-fixed frame whose pose in the target frame a localiser corrects.
#[derive(Clone, Debug)]
pub struct Anchor {
    pub frame: String,
    /// Maps the anchor frame to the target frame.
    pub pose: Isometry3<f64>,
    /// Whether the tf chain of `robot_frame` confirms that the frame is an odometry frame.
    pub is_confirmed: bool,
}

/// The result of a tf lookup for a cloud.
#[derive(Clone, Debug)]
pub struct CloudPose {
    /// Maps the cloud's frame to the target frame.
    pub pose: Isometry3<f64>,
    pub mobility: Mobility,
    pub anchor: Option<Anchor>,
}

impl CloudPose {
    pub fn lookup_placement(
        transforms: &TransformBuffer,
        parameters: &Parameters,
        header: &Header,
    ) -> Result<Self, TransformError> {
        let (target, frame, stamp) = (&parameters.target_frame, &header.frame_id, header.stamp);
        let links = transforms.list_moving_links(target, frame)?;
        // REP 105: the first moving link above the robot is its odometry, and any further ones are corrections.
        let robot_links = transforms.list_moving_links(target, &parameters.robot_frame).unwrap_or_default();
        let is_correction = |child: &str| robot_links.iter().skip(1).any(|link| link.child == child);
        if let Some(index) = links.iter().position(|link| is_correction(link.child)) {
            // The latest correction applies to all earlier clouds. Interpolation would spread a jump over several
            // clouds.
            let anchor_frame = links[index].source_side;
            let anchor_pose = transforms.lookup(target, anchor_frame, Time::default())?;
            return Ok(Self {
                pose: anchor_pose * transforms.lookup(anchor_frame, frame, stamp)?,
                mobility: if index == 0 { Mobility::Fixed } else { Mobility::Moving },
                anchor: Some(Anchor { frame: anchor_frame.into(), pose: anchor_pose, is_confirmed: true }),
            });
        }

        let pose = transforms.lookup(target, frame, stamp)?;
        let is_on_robot = transforms.is_in_subtree(frame, &parameters.robot_frame);
        let mobility = match links.len() {
            0 => Mobility::Fixed,
            1 if !is_on_robot => {
                let earlier =
                    transforms.lookup(target, frame, Time::from_nanos((stamp.nanos() - STATIONARY_NANOS).max(0)));
                let has_moved =
                    |earlier: Isometry3<f64>| (earlier.to_matrix() - pose.to_matrix()).amax() > STATIONARY_TOLERANCE;
                Mobility::Unknown { is_stationary: !earlier.is_ok_and(has_moved) }
            }
            _ => Mobility::Moving,
        };
        let anchor = links.last().filter(|_| !is_on_robot).and_then(|link| {
            let pose = transforms.lookup(target, link.source_side, stamp).ok()?;
            Some(Anchor { frame: link.source_side.into(), pose, is_confirmed: false })
        });
        Ok(Self { pose, mobility, anchor })
    }

    /// Whether `scan` is one view of a moving sensor at the origin of its frame.
    pub fn is_moving_view(&self, scan: &Scan) -> bool {
        match self.mobility {
            Mobility::Fixed => false,
            Mobility::Moving | Mobility::Unknown { is_stationary: false } => true,
            Mobility::Unknown { is_stationary: true } => is_view_from_origin(scan),
        }
    }
}

impl Anchor {
    /// Returns the motion of the target frame's contents when the anchor moves to `new_pose`, if it is a loop closure
    /// for points around `centre`.
    pub fn detect_jump(&self, new_pose: &Isometry3<f64>, center: Point3<f64>) -> Option<Isometry3<f64>> {
        let motion = new_pose * self.pose.inverse();
        let probes = (0..2).flat_map(|axis| [-LEVER_ARM, LEVER_ARM].map(|offset| center + Vector3::ith(axis, offset)));
        probes.into_iter().any(|probe| (motion * probe - probe).norm() > MIN_JUMP).then_some(motion)
    }
}

pub fn is_view_from_origin(scan: &Scan) -> bool {
    scan.origin == [0.0; 3] && DepthMap::is_view_from_origin(&scan.cloud)
}

/// Whether `scan` is one view of a moving sensor, as opposed to a map or a registered scan.
pub fn is_sensor_view(transforms: &TransformBuffer, parameters: &Parameters, header: &Header, scan: &Scan) -> bool {
    CloudPose::lookup_placement(transforms, parameters, header).is_ok_and(|cloud_pose| cloud_pose.is_moving_view(scan))
}
