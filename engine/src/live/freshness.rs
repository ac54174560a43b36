//! Whether the map and the robot's pose are current. Static transforms and latched maps never expire.

use std::time::Duration;

use groundcap_scene::messages::Time;
use groundcap_scene::{Grounder, MovingLink};
use nalgebra::Isometry3;

use super::State;
use super::health::WarningKey;
use crate::Parameters;

const MAX_POSE_AGE: Duration = Duration::from_secs(5);

/// The reason why the current map is stale. Each message is a clause of a spoken reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Staleness {
    #[error("the last cloud could not be used")]
    CloudRejected,
    #[error("I cannot tell where the newest clouds belong")]
    TransformMissing,
    #[error("my position has just been corrected")]
    LoopClosure,
    #[error("time has jumped back")]
    TimeReset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoseError {
    Unknown,
    Expired,
}

impl<G: Grounder> State<G> {
    /// Returns the cause if newer data contradicts the map or has failed to replace it.
    pub fn get_map_staleness(&self) -> Option<Staleness> {
        match self.health.get_blocker() {
            Some((WarningKey::Transform(_), _)) => Some(Staleness::TransformMissing),
            Some((WarningKey::Cloud(_) | WarningKey::Map, _)) => Some(Staleness::CloudRejected),
            _ if self.ingest.is_map_from_before_reset => Some(Staleness::TimeReset),
            _ => self.ingest.is_map_displaced.then_some(Staleness::LoopClosure),
        }
    }

    /// Returns the latest pose of `robot_frame`, given the ROS time `stamp` and the steady time `now`.
    pub fn get_robot_pose(
        &self,
        parameters: &Parameters,
        stamp: Time,
        now: Duration,
    ) -> Result<Isometry3<f64>, PoseError> {
        let (target, robot) = (&parameters.target_frame, &parameters.robot_frame);
        let is_current = |link: &MovingLink| {
            let get_age = |reference: Time| reference.nanos() - link.latest_stamp.nanos();
            let max_age = MAX_POSE_AGE.as_nanos() as i64;
            let Some(arrival) = self.ingest.link_arrivals.get(link.child) else { return false };
            // A recording that is played without simulated time has only old stamps, so its cloud stamps are used as
            // the clock.
            let is_on_cloud_clock = arrival.is_advancing && get_age(self.ingest.latest_cloud_stamp) <= max_age;
            let is_unstamped = link.latest_stamp == Time::default();
            now.saturating_sub(arrival.time) <= MAX_POSE_AGE
                && (get_age(stamp) <= max_age || is_on_cloud_clock || is_unstamped)
        };
        let links = self.transforms.list_moving_links(target, robot).map_err(|_| PoseError::Unknown)?;
        if !links.iter().all(is_current) {
            return Err(PoseError::Expired);
        }
        self.transforms.lookup(target, robot, Time::default()).map_err(|_| PoseError::Unknown)
    }
}
