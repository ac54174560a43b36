//! A buffer of timestamped tf transforms.

use std::collections::{BTreeMap, VecDeque};

use nalgebra::{Isometry3, Quaternion, Translation3, UnitQuaternion};

use crate::messages::{Time, TransformStamped};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const HISTORY_NANOS: i64 = 30 * NANOS_PER_SECOND;
/// The maximum age of a reordered sample, relative to the newest of its source. Older samples count as late.
pub const MAX_REORDERING_NANOS: i64 = 2 * NANOS_PER_SECOND;
/// After this many consecutive late samples, a link's history restarts from them.
const RESTART_SAMPLE_COUNT: usize = 3;
const MAX_SAMPLES: usize = 10_000;
const MAX_FRAMES: usize = 1_000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TransformError {
    #[error("no transform joins the frame {from:.80?} to {to:.80?}")]
    Unconnected { from: String, to: String },
    #[error("the transform from {from:.80?} to {to:.80?} has no sample within {seconds:.2} s of the requested time")]
    OutOfRange { from: String, to: String, seconds: f64 },
    #[error("the transform of the frame {0:.80?} is not a finite rigid motion between two frames")]
    Invalid(String),
    #[error("the tf frame count exceeds the limit of {MAX_FRAMES}")]
    TooManyFrames,
}

/// A stamp in nanoseconds, and a pose.
type Sample = (i64, Isometry3<f64>);

/// The pose of a frame in its parent.
struct Link {
    parent: String,
    is_static: bool,
    /// Samples in ascending order of stamp; never empty.
    samples: VecDeque<Sample>,
    /// The consecutive late samples since the last sample that was not late.
    late_samples: Vec<Sample>,
}

impl Link {
    fn get_latest_nanos(&self) -> i64 {
        self.samples.back().map_or(0, |sample| sample.0)
    }

    /// Returns the pose at `time` (zero for the latest), or else the nanoseconds to the nearest sample.
    fn interpolate_pose(&self, time: i64) -> Result<Isometry3<f64>, i64> {
        let time = if self.is_static || time == 0 { self.get_latest_nanos() } else { time };
        let next = self.samples.partition_point(|sample| sample.0 < time);
        match (next.checked_sub(1).map(|index| &self.samples[index]), self.samples.get(next)) {
            (_, Some(&(exact, pose))) if exact == time => Ok(pose),
            (Some((start, from)), Some((end, to))) => {
                let fraction = (time - start) as f64 / (end - start) as f64;
                Ok(from.try_lerp_slerp(to, fraction, f64::EPSILON).unwrap_or(*from))
            }
            (before, after) => Err(before.or(after).map_or(0, |nearest| (nearest.0 - time).abs())),
        }
    }

    fn insert_sample(&mut self, sample: Sample) {
        let age = self.get_latest_nanos() - sample.0;
        if age > MAX_REORDERING_NANOS {
            self.late_samples.push(sample);
        } else {
            self.late_samples.clear();
        }
        if self.late_samples.len() >= RESTART_SAMPLE_COUNT {
            return self.restart_from_late_samples();
        }
        if age > HISTORY_NANOS {
            return;
        }
        let samples = &mut self.samples;
        match samples.binary_search_by_key(&sample.0, |sample| sample.0) {
            Ok(index) => samples[index] = sample,
            Err(index) => samples.insert(index, sample),
        }
        // Keep the last sample before the history window, as the lower endpoint for interpolation.
        while samples.len() > MAX_SAMPLES || samples.get(1).is_some_and(|next| sample.0 - next.0 > HISTORY_NANOS) {
            samples.pop_front();
        }
    }

    fn restart_from_late_samples(&mut self) {
        if !self.late_samples.is_empty() {
            self.late_samples.sort_by_key(|sample| sample.0);
            self.samples = std::mem::take(&mut self.late_samples).into();
        }
    }
}

/// A non-static link on the path between two frames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MovingLink<'a> {
    /// The child frame, which identifies the link.
    pub child: &'a str,
    /// The end of the link that is nearer to the path's source frame.
    pub source_side: &'a str,
    pub latest_stamp: Time,
    /// Whether the sample that arrived last was late.
    pub has_late_samples: bool,
}

/// A buffer of static and dynamic transforms. Lookups interpolate, but never extrapolate or default to the identity.
#[derive(Default)]
pub struct TransformBuffer {
    links: BTreeMap<String, Link>,
}

impl TransformBuffer {
    /// Inserts `transform`. As in tf2, a late sample affects only its own frame, and is dropped if it predates the
    /// history.
    pub fn insert(&mut self, transform: &TransformStamped, is_static: bool) -> Result<(), TransformError> {
        let (parent, child) =
            (normalise_frame_id(&transform.header.frame_id), normalise_frame_id(&transform.child_frame_id));
        let pose =
            parse_rigid_transform(transform).filter(|_| parent != child && !parent.is_empty() && !child.is_empty());
        let sample = (transform.header.stamp.nanos(), pose.ok_or_else(|| TransformError::Invalid(child.into()))?);

        let is_full = self.links.len() >= MAX_FRAMES;
        match self.links.get_mut(child) {
            Some(link) if !is_static && !link.is_static && link.parent == parent => link.insert_sample(sample),
            None if is_full => return Err(TransformError::TooManyFrames),
            _ => {
                let link =
                    Link { parent: parent.into(), is_static, samples: [sample].into(), late_samples: Vec::new() };
                self.links.insert(child.into(), link);
            }
        }
        Ok(())
    }

    /// Handles a backward time jump to `stamp`: drops the dynamic samples later than `stamp + MAX_REORDERING_NANOS`.
    pub fn rewind_to(&mut self, stamp: Time) {
        self.links.values_mut().for_each(Link::restart_from_late_samples);
        self.links.retain(|_, link| link.is_static || link.samples[0].0 <= stamp.nanos() + MAX_REORDERING_NANOS);
        for link in self.links.values_mut().filter(|link| !link.is_static) {
            link.samples.retain(|sample| sample.0 <= stamp.nanos() + MAX_REORDERING_NANOS);
        }
    }

    /// Returns the transform that maps points of the frame `from` to the frame `to` at `time` (zero for the latest).
    pub fn lookup(&self, to: &str, from: &str, time: Time) -> Result<Isometry3<f64>, TransformError> {
        let compose = |branch: Vec<&str>| {
            let mut links = branch.into_iter().map(|frame| &self.links[frame]);
            let pose =
                links.try_fold(Isometry3::identity(), |pose, link| Ok(link.interpolate_pose(time.nanos())? * pose));
            pose.map_err(|nanos: i64| TransformError::OutOfRange {
                from: normalise_frame_id(from).into(),
                to: normalise_frame_id(to).into(),
                seconds: nanos as f64 / NANOS_PER_SECOND as f64,
            })
        };
        let [to_branch, from_branch] = self.find_branches(to, from)?;
        Ok(compose(to_branch)?.inverse() * compose(from_branch)?)
    }

    /// Returns the moving links on the path from the frame `from` to the frame `to`, in that order.
    pub fn list_moving_links<'a>(&'a self, to: &'a str, from: &'a str) -> Result<Vec<MovingLink<'a>>, TransformError> {
        let [to_branch, from_branch] = self.find_branches(to, from)?;
        let ascending = from_branch.into_iter().map(|child| (child, child));
        let descending = to_branch.into_iter().rev().map(|child| (child, self.links[child].parent.as_str()));
        let moving_links = ascending.chain(descending).filter_map(|(child, source_side)| {
            let link = &self.links[child];
            let (latest_stamp, has_late_samples) =
                (Time::from_nanos(link.get_latest_nanos()), !link.late_samples.is_empty());
            (!link.is_static).then_some(MovingLink { child, source_side, latest_stamp, has_late_samples })
        });
        Ok(moving_links.collect())
    }

    /// Whether `frame` is `ancestor` or one of its descendants.
    pub fn is_in_subtree(&self, frame: &str, ancestor: &str) -> bool {
        self.list_ancestors(frame).contains(&normalise_frame_id(ancestor))
    }

    /// Returns the ancestor chains of `to` and `from`, excluding their lowest common ancestor and the frames above it.
    fn find_branches<'a>(&'a self, to: &'a str, from: &'a str) -> Result<[Vec<&'a str>; 2], TransformError> {
        let ancestors = [self.list_ancestors(to), self.list_ancestors(from)];
        let common = ancestors[1].iter().copied().find(|frame| ancestors[0].contains(frame));
        let common = common.ok_or_else(|| TransformError::Unconnected {
            from: normalise_frame_id(from).into(),
            to: normalise_frame_id(to).into(),
        })?;
        Ok(ancestors.map(|frames| frames.into_iter().take_while(|&frame| frame != common).collect()))
    }

    /// Returns `frame` and its ancestors. The length is capped, as the links may form a cycle.
    fn list_ancestors<'a>(&'a self, frame: &'a str) -> Vec<&'a str> {
        let get_parent = |frame: &&str| self.links.get(*frame).map(|link| link.parent.as_str());
        std::iter::successors(Some(normalise_frame_id(frame)), get_parent).take(self.links.len() + 1).collect()
    }
}

/// Strips the leading slash of a ROS 1 `frame_id`, as tf2 does.
pub fn normalise_frame_id(frame_id: &str) -> &str {
    frame_id.trim_start_matches('/')
}

fn parse_rigid_transform(stamped: &TransformStamped) -> Option<Isometry3<f64>> {
    let (translation, rotation) = (<[f64; 3]>::from(stamped.transform.translation), stamped.transform.rotation);
    let rotation = Quaternion::new(rotation.w, rotation.x, rotation.y, rotation.z);
    (translation.iter().all(|value| value.is_finite()) && (rotation.norm() - 1.0).abs() < 0.1)
        .then(|| Isometry3::from_parts(Translation3::from(translation), UnitQuaternion::new_normalize(rotation)))
}

#[cfg(test)]
mod tests {
    use std::f64::consts::FRAC_PI_2;

    use nalgebra::Point3;

    use super::*;
    use crate::messages::{self, Header, Transform};

    fn make_stamp(sec: i32) -> Time {
        Time { sec, nanosec: 0 }
    }

    fn make_transform(parent: &str, child: &str, sec: i32, x: f64, yaw: f64) -> TransformStamped {
        TransformStamped {
            header: Header { stamp: make_stamp(sec), frame_id: parent.into() },
            child_frame_id: child.into(),
            transform: Transform { translation: [x, 0.0, 0.0].into(), rotation: messages::Quaternion::from_yaw(yaw) },
        }
    }

    fn make_buffer() -> TransformBuffer {
        let mut buffer = TransformBuffer::default();
        buffer.insert(&make_transform("base", "camera", 0, 1.0, 0.0), true).unwrap();
        buffer.insert(&make_transform("map", "base", 12, 2.0, 2.0 * FRAC_PI_2 - 1e-9), false).unwrap();
        buffer.insert(&make_transform("map", "base", 10, 0.0, 0.0), false).unwrap();
        buffer
    }

    #[test]
    fn chains_are_interpolated_in_both_directions() {
        let forward = make_buffer().lookup("map", "/camera", make_stamp(11)).unwrap();
        assert!((forward * Point3::origin() - Point3::new(1.0, 1.0, 0.0)).norm() < 1e-6);
        let round_trip = make_buffer().lookup("camera", "map", make_stamp(11)).unwrap() * forward;
        assert!(round_trip.translation.vector.norm() < 1e-9);
        assert_eq!(make_buffer().lookup("map", "base", make_stamp(0)).unwrap().translation.x, 2.0);
    }

    #[test]
    fn a_missing_transform_names_both_frames() {
        let unconnected = make_buffer().lookup("world", "camera", make_stamp(11)).unwrap_err().to_string();
        assert!(unconnected.contains("\"world\"") && unconnected.contains("\"camera\""));
        assert!(matches!(
            make_buffer().lookup("map", "camera", make_stamp(13)),
            Err(TransformError::OutOfRange { seconds: 1.0, .. })
        ));
    }

    #[test]
    fn a_late_transform_affects_only_its_own_frame() {
        let mut buffer = make_buffer();
        for sec in [12, 9] {
            buffer.insert(&make_transform("camera", "tag", sec, f64::from(sec), 0.0), false).unwrap();
        }
        assert_eq!(buffer.lookup("camera", "tag", make_stamp(0)).unwrap().translation.x, 12.0);
        assert_eq!(buffer.lookup("camera", "tag", make_stamp(9)).unwrap().translation.x, 9.0);
        for sec in [1, 2] {
            buffer.insert(&make_transform("camera", "tag", sec, f64::from(sec), 0.0), false).unwrap();
        }
        assert!(buffer.lookup("camera", "tag", make_stamp(12)).is_err());
        assert!(buffer.lookup("map", "camera", make_stamp(11)).is_ok());
    }

    #[test]
    fn rewinding_keeps_static_transforms_and_late_samples() {
        let mut buffer = make_buffer();
        buffer.insert(&make_transform("map", "base", 1, 5.0, 0.0), false).unwrap();
        buffer.rewind_to(make_stamp(1));
        assert_eq!(buffer.lookup("map", "camera", make_stamp(0)).unwrap().translation.x, 6.0);
        assert!(buffer.lookup("map", "camera", make_stamp(11)).is_err());
    }

    #[test]
    fn loops_and_nans_are_errors() {
        let mut buffer = make_buffer();
        assert!(buffer.insert(&make_transform("map", "arm", 0, f64::NAN, 0.0), true).is_err());
        buffer.insert(&make_transform("camera", "map", 0, 0.0, 0.0), true).unwrap();
        assert!(buffer.lookup("world", "map", make_stamp(0)).is_err());
    }
}
