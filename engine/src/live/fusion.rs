//! Combines the clouds of all topics into the input of the next map, and applies loop closures.

use std::collections::BTreeMap;
use std::sync::Arc;

use groundcap_scene::Scan;
use nalgebra::{Isometry3, Point3, Vector3};

use super::frames::{Anchor, CloudPose, Mobility, is_view_from_origin};
use crate::limits::MAX_ACCUMULATED_CELLS;
use crate::map::{Accumulator, DepthMap, MapError};
use crate::{CloudMode, Parameters};

const SAMPLE_SIZE: usize = 2048;
/// A loop closure hypothesis is accepted if its exclusive point matches exceed those of the other hypothesis by
/// `EVIDENCE_RATIO`, and are at least `MIN_EVIDENCE_FRACTION` of the scan.
const EVIDENCE_RATIO: usize = 3;
const MIN_EVIDENCE_FRACTION: f64 = 0.1;

/// An anchor's pose when a set of points was registered, and the centre of those points in the target frame.
#[derive(Clone)]
pub struct Attachment {
    pub anchor: Anchor,
    pub center: Point3<f64>,
}

/// A scan, its pose in the target frame, and the anchor that it moves with.
#[derive(Clone)]
pub struct Layer {
    pub scan: Arc<Scan>,
    pub pose: Isometry3<f64>,
    pub attachment: Option<Attachment>,
}

pub enum Fusion {
    /// The last valid cloud of each topic.
    Replace(BTreeMap<String, Layer>),
    Accumulate(Box<Accumulation>),
}

pub struct Accumulation {
    accumulator: Accumulator,
    has_scans: bool,
    /// Maps the accumulator's frame to the target frame. Loop closures change it.
    pose: Isometry3<f64>,
    attachment: Option<Attachment>,
    /// For each topic in a fixed frame, its first view, or `None` once a cloud has shown that no sensor is at the origin.
    first_views: BTreeMap<String, Option<DepthMap>>,
}

impl Fusion {
    pub fn new(voxel_size: f32, parameters: &Parameters) -> Self {
        match parameters.cloud_mode {
            CloudMode::Replace => Self::Replace(BTreeMap::new()),
            CloudMode::Accumulate => Self::Accumulate(Box::new(Accumulation {
                accumulator: Accumulator::new(voxel_size, parameters.max_range, MAX_ACCUMULATED_CELLS),
                has_scans: false,
                pose: Isometry3::identity(),
                attachment: None,
                first_views: BTreeMap::new(),
            })),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Replace(layers) => layers.is_empty(),
            Self::Accumulate(accumulation) => !accumulation.has_scans,
        }
    }

    /// Restores a previously accumulated cloud. Returns false in `replace` mode, which ignores it.
    pub fn restore_cloud(&mut self, scan: Scan, pose: Isometry3<f64>) -> bool {
        let Self::Accumulate(accumulation) = self else { return false };
        accumulation.pose = pose;
        accumulation.has_scans = accumulation.accumulator.add_scan(scan, Isometry3::identity(), false).is_ok();
        accumulation.has_scans
    }

    pub fn set_max_range(&mut self, max_range: f64) {
        if let Self::Accumulate(accumulation) = self {
            accumulation.accumulator.max_range = max_range;
        }
    }

    pub fn add_scan(&mut self, topic: &str, scan: Scan, cloud_pose: CloudPose) -> Result<(), MapError> {
        match self {
            Self::Replace(layers) => {
                let attachment = attach_scan(&scan, &cloud_pose, cloud_pose.is_moving_view(&scan));
                layers.insert(topic.into(), Layer { scan: Arc::new(scan), pose: cloud_pose.pose, attachment });
                Ok(())
            }
            Self::Accumulate(accumulation) => accumulation.add_scan(topic, scan, &cloud_pose),
        }
    }

    pub fn list_layers(&self) -> Vec<Layer> {
        match self {
            Self::Replace(layers) => layers.values().cloned().collect(),
            Self::Accumulate(accumulation) => vec![Layer {
                scan: Arc::new(accumulation.accumulator.to_scan()),
                pose: accumulation.pose,
                attachment: accumulation.attachment.clone(),
            }],
        }
    }
}

impl Layer {
    /// Moves the layer with its anchor, if that has jumped to `anchor_pose`.
    pub fn follow_anchor(&mut self, anchor_pose: Isometry3<f64>) {
        if let Some(Attachment { anchor, center }) = &mut self.attachment
            && let Some(motion) = anchor.detect_jump(&anchor_pose, *center)
        {
            (self.pose, *center, anchor.pose) = (motion * self.pose, motion * *center, anchor_pose);
        }
    }
}

impl Accumulation {
    fn add_scan(&mut self, topic: &str, scan: Scan, cloud_pose: &CloudPose) -> Result<(), MapError> {
        let anchor = cloud_pose.anchor.as_ref();
        let previous = self.attachment.take_if(|old| anchor.is_some_and(|new| new.frame == old.anchor.frame));
        let mut is_anchor_retained = false;
        if let Some((old, new)) = previous.zip(anchor) {
            is_anchor_retained = old.anchor.pose == new.pose;
            if let Some(motion) = old.anchor.detect_jump(&new.pose, old.center)
                && self.has_map_moved(&scan, &cloud_pose.pose, &motion).unwrap_or(new.is_confirmed)
            {
                (self.pose, is_anchor_retained) = (motion * self.pose, true);
            }
        }
        let is_view = match cloud_pose.mobility {
            Mobility::Fixed => self.is_stationary_sensor(topic, &scan),
            Mobility::Unknown { .. } if is_anchor_retained => false,
            _ => cloud_pose.is_moving_view(&scan),
        };
        self.attachment = attach_scan(&scan, cloud_pose, is_view).or(self.attachment.take());
        self.has_scans = true;
        self.accumulator.add_scan(scan, self.pose.inverse() * cloud_pose.pose, is_view)
    }

    /// Whether the first scan after a jump matches the accumulated points transformed by `motion`, as opposed to the
    /// unmoved points, which it matches if the jump only cancels odometry drift. Returns `None` if the evidence is
    /// inconclusive.
    fn has_map_moved(&self, scan: &Scan, pose: &Isometry3<f64>, motion: &Isometry3<f64>) -> Option<bool> {
        let poses = [motion * self.pose, self.pose].map(|map_pose| map_pose.inverse() * pose);
        let matches: Vec<[bool; 2]> = sample_points(scan)
            .map(|point| poses.map(|pose| self.accumulator.is_occupied_near(pose * point)))
            .collect();
        let [moved_count, unmoved_count] =
            [[true, false], [false, true]].map(|pattern| matches.iter().filter(|&&found| found == pattern).count());
        let (max_count, min_count) = (moved_count.max(unmoved_count), moved_count.min(unmoved_count));
        (max_count > EVIDENCE_RATIO * min_count && max_count as f64 > MIN_EVIDENCE_FRACTION * matches.len() as f64)
            .then_some(moved_count > unmoved_count)
    }

    /// Whether every cloud of `topic` so far has been a view from the origin, in range and with the same field of view.
    fn is_stationary_sensor(&mut self, topic: &str, scan: &Scan) -> bool {
        let first_view = self.first_views.entry(topic.into()).or_insert_with(|| Some(DepthMap::new(&scan.cloud)));
        let in_range_count =
            sample_points(scan).filter(|point| point.coords.norm() < self.accumulator.max_range).count();
        first_view.take_if(|first_view| {
            2 * in_range_count < sample_points(scan).count()
                || !is_view_from_origin(scan)
                || !first_view.has_same_field_of_view(&DepthMap::new(&scan.cloud))
        });
        first_view.is_some()
    }
}

/// Returns the anchor that `scan` moves with. The frame of a view is the sensor's own, and so no anchor.
fn attach_scan(scan: &Scan, cloud_pose: &CloudPose, is_view: bool) -> Option<Attachment> {
    let is_sensor_frame = is_view && matches!(cloud_pose.mobility, Mobility::Unknown { .. });
    let anchor = cloud_pose.anchor.clone().filter(|_| !is_sensor_frame)?;
    let sum: Vector3<f64> = sample_points(scan).map(|point| point.coords).sum();
    Some(Attachment { anchor, center: cloud_pose.pose * Point3::from(sum / sample_points(scan).count().max(1) as f64) })
}

fn sample_points(scan: &Scan) -> impl Iterator<Item = Point3<f64>> {
    scan.positions().step_by((scan.cloud.len() / SAMPLE_SIZE) | 1).map(Point3::from)
}
