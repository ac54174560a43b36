//! The interface between the engine and its host program.

use std::io;
use std::path::Path;
use std::time::Duration;

use groundcap_scene::messages::{
    Answer, Detection3DArray, DiagnosticArray, MarkerArray, ObjectArray, PointCloud2, PoseStamped, Time,
};

use super::GoalId;

/// The engine's clocks and output. It calls these under its lock, from any of its threads, so that outputs keep
/// their order: they must not block, and must not call the engine.
pub trait Host: Send + Sync {
    /// Returns the time of a monotonic clock, for timeouts and rates.
    fn elapsed(&self) -> Duration;

    /// Returns the ROS time, for the headers of goals and diagnostics.
    fn stamp(&self) -> Time;

    fn publish(&self, output: Output);

    /// Reads `map_file`. Unlike the methods above, this and [`Self::write_file`] may block on I/O.
    fn read_file(&self, _path: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Replaces `map_file` atomically and durably.
    fn write_file(&self, _path: &Path, _content: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Identifies a command. Ids increase in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub(super) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Info,
    Warning,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// The answer to a command. Each command receives exactly one, in order of arrival.
    Answer(Answer),
    /// The response to a request. Each request that is not cancelled gets exactly one.
    Response(RequestId, Answer),
    /// The stage that a request has reached: `queued`, then `grounding`.
    Progress(RequestId, &'static str),
    /// A sentence for speech synthesis.
    Reply(String),
    Markers(MarkerArray),
    Objects(ObjectArray),
    Detections(Detection3DArray),
    /// A goal pose that the motion policy has allowed.
    Goal(PoseStamped),
    /// The same goal for the navigator, if the host has one. It replaces the previous goal.
    Navigate(GoalId, PoseStamped),
    /// A stop command. It implies [`Self::CancelNavigation`].
    Cancel,
    /// Cancels the goal of the last [`Self::Navigate`].
    CancelNavigation,
    /// The points of the highlighted target, or an empty cloud if there is no target.
    TargetPoints(PointCloud2),
    Diagnostics(DiagnosticArray),
    Log(Severity, String),
}
