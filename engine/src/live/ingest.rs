//! The engine's handlers for clouds and transforms. They run on the caller's thread, and do not block.

use std::collections::BTreeMap;
use std::time::Duration;

use groundcap_scene::messages::{PointCloud2, TfMessage, Time};
use groundcap_scene::{Grounder, MAX_REORDERING_NANOS, TransformBuffer, TransformError, normalise_frame_id};

use super::fusion::Attachment;
use super::health::WarningKey;
use super::{Engine, Host, State};
use crate::sync::lock;
use crate::{CloudMode, Parameters};

/// The duration for which an invalid transform is reported in the diagnostics.
const TF_WARNING_PERIOD: Duration = Duration::from_secs(10);
/// The interval between queries of the cloud topics while no cloud has arrived.
const TOPIC_QUERY_PERIOD: Duration = Duration::from_secs(3);
/// Stamps that differ by more than this many seconds are assumed to come from different clocks.
const CLOCK_MISMATCH_SECONDS: f64 = 600.0;

/// The time at which a dynamic link last received a new stamp.
pub struct LinkArrival {
    pub time: Duration,
    stamp: Time,
    /// Whether it has received more than one stamp.
    pub is_advancing: bool,
}

#[derive(Default)]
pub struct IngestState {
    /// The link arrivals, keyed by child frame.
    pub link_arrivals: BTreeMap<String, LinkArrival>,
    pub latest_cloud_stamp: Time,
    /// The anchors of the map in use, with the poses that it was built with.
    pub attachments: Vec<Attachment>,
    /// Whether an anchor in `attachments` has jumped since the map was built.
    pub is_map_displaced: bool,
    pub is_map_from_before_reset: bool,
    latest_clock: Time,
    tf_warning_deadline: Duration,
    next_topic_query: Duration,
}

impl IngestState {
    pub fn new(now: Duration) -> Self {
        Self { next_topic_query: now + TOPIC_QUERY_PERIOD, ..Self::default() }
    }

    pub fn clear_map_state(&mut self) {
        (self.attachments, self.is_map_displaced, self.is_map_from_before_reset) = Default::default();
    }

    /// Updates `is_map_displaced`, and returns whether it has just become true.
    pub fn detect_loop_closure(&mut self, transforms: &TransformBuffer, parameters: &Parameters) -> bool {
        let was_displaced = self.is_map_displaced;
        self.is_map_displaced = self.attachments.iter().any(|Attachment { anchor, center }| {
            let pose = transforms.lookup(&parameters.target_frame, &anchor.frame, Time::default());
            pose.is_ok_and(|pose| anchor.detect_jump(&pose, *center).is_some())
        });
        self.is_map_displaced && !was_displaced
    }

    fn record_arrival(&mut self, child: &str, stamp: Time, time: Duration) {
        match self.link_arrivals.get_mut(child) {
            Some(arrival) if arrival.stamp == stamp && stamp != Time::default() => {}
            Some(arrival) => *arrival = LinkArrival { time, stamp, is_advancing: true },
            None => drop(self.link_arrivals.insert(child.into(), LinkArrival { time, stamp, is_advancing: false })),
        }
    }
}

impl<G: Grounder, H: Host> Engine<G, H> {
    pub fn push_cloud(&self, topic: &str, cloud: PointCloud2) {
        let mut state = lock(&self.state);
        self.detect_clock_jump(&mut state);
        state.health.clouds.record_event(self.host.elapsed());
        state.health.set_warning(&self.host, WarningKey::NoCloud, None);
        state.ingest.latest_cloud_stamp =
            Some(cloud.header.stamp).filter(|&stamp| stamp != Time::default()).unwrap_or(self.host.stamp());
        state.cloud_queue.push(topic, cloud, self.get_parameters().cloud_mode, self.host.elapsed());
        self.advance_clouds(&mut state);
    }

    pub fn push_transforms(&self, message: &TfMessage, is_static: bool) {
        let (state, now) = (&mut *lock(&self.state), self.host.elapsed());
        self.detect_clock_jump(state);
        for transform in &message.transforms {
            match state.transforms.insert(transform, is_static) {
                Ok(()) => state.ingest.record_arrival(
                    normalise_frame_id(&transform.child_frame_id),
                    transform.header.stamp,
                    now,
                ),
                Err(error) => {
                    let warning = format!("{error}, so it is ignored; check the node that publishes it");
                    state.health.set_warning(&self.host, WarningKey::Tf, Some(warning));
                    state.ingest.tf_warning_deadline = now + TF_WARNING_PERIOD;
                }
            }
        }
        if state.ingest.detect_loop_closure(&state.transforms, &self.get_parameters()) {
            state.has_unmapped_points = true;
            self.state_changed.notify_all();
        }
        if state.cloud_queue.has_pending_messages() || state.detections.has_pending_messages() {
            self.advance_clouds(state);
        }
    }

    /// Reports how many publishers a cloud topic has. In `replace` mode, several overwrite each other's maps.
    pub fn set_publisher_count(&self, topic: &str, count: usize) {
        let warning = (count > 1 && self.get_parameters().cloud_mode == CloudMode::Replace).then(|| {
            format!(
                "{topic} has {count} publishers, whose clouds replace each other; \
                 give each its own topic, and list those in cloud_topics"
            )
        });
        lock(&self.state).health.set_warning(&self.host, WarningKey::Publishers(topic.into()), warning);
    }

    /// Returns true once per `TOPIC_QUERY_PERIOD` until a cloud arrives. The host should then call
    /// [`Self::set_cloud_topics`].
    pub fn is_topic_query_due(&self) -> bool {
        let (mut state, now) = (lock(&self.state), self.host.elapsed());
        let is_due = state.health.clouds.count == 0 && now >= state.ingest.next_topic_query;
        if is_due {
            state.ingest.next_topic_query = now + TOPIC_QUERY_PERIOD;
        }
        is_due
    }

    /// Reports which topics have a publisher of clouds, for the warning that no cloud has arrived.
    pub fn set_cloud_topics(&self, mut topics: Vec<String>) {
        topics.sort();
        let warning = match topics.join(", ") {
            topics if topics.is_empty() => {
                "no cloud has arrived, and no topic carries PointCloud2; start a mapper".into()
            }
            topics => format!(
                "no cloud has arrived, though clouds are published on {topics}; \
                 unless \"cloud\" already is one of these topics, remap it to one"
            ),
        };
        let mut state = lock(&self.state);
        if state.health.clouds.count == 0 {
            state.health.set_warning(&self.host, WarningKey::NoCloud, Some(warning));
        }
    }

    pub(super) fn expire_warnings(&self, state: &mut State<G>) {
        if self.host.elapsed() >= state.ingest.tf_warning_deadline {
            state.health.set_warning(&self.host, WarningKey::Tf, None);
        }
    }

    pub(super) fn advance_clouds(&self, state: &mut State<G>) {
        self.detect_clock_jump(state);
        if let Some(stamp) = state.cloud_queue.detect_rewind(&state.transforms, &self.get_parameters()) {
            self.rewind_to(state, stamp);
        }
        state.cloud_queue.advance_queue(&state.transforms, &self.get_parameters(), self.host.elapsed());
        self.advance_detections(state);
        for (topic, error) in state.cloud_queue.list_timeouts() {
            let warning = error.map(|error| format_transform_error(topic, error));
            state.health.set_warning(&self.host, WarningKey::Transform(topic.into()), warning);
        }
        self.state_changed.notify_all();
    }

    fn detect_clock_jump(&self, state: &mut State<G>) {
        let clock = self.host.stamp();
        if std::mem::replace(&mut state.ingest.latest_clock, clock).nanos() - clock.nanos() > MAX_REORDERING_NANOS {
            self.rewind_to(state, clock);
        }
    }

    /// Handles a looped recording or a restarted simulation, after which the accumulated points may be invalid.
    fn rewind_to(&self, state: &mut State<G>, stamp: Time) {
        let warning = "time has jumped back, so the transforms from before are dropped".into();
        state.health.set_warning(&self.host, WarningKey::Tf, Some(warning));
        state.ingest.tf_warning_deadline = self.host.elapsed();
        state.transforms.rewind_to(stamp);
        state.cloud_queue.rewind_to(stamp);
        if self.get_parameters().cloud_mode == CloudMode::Accumulate {
            state.reset_count += 1;
            state.has_unmapped_points = false;
            state.ingest.clear_map_state();
            state.ingest.is_map_from_before_reset = state.map.is_some();
        }
    }
}

fn format_transform_error(topic: &str, error: &TransformError) -> String {
    match error {
        TransformError::OutOfRange { seconds: seconds @ CLOCK_MISMATCH_SECONDS.., .. } => format!(
            "the stamps of the clouds on {topic} are {seconds:.0} s away from those of tf, so either they use another \
             clock or tf has stopped; make the sensor's driver stamp with ROS time, and give all nodes the same use_sim_time"
        ),
        TransformError::OutOfRange { .. } => format!(
            "the clouds on {topic} cannot be placed: {error}; check that tf is still published, \
             and that the clocks of the sensor and of tf are synchronised"
        ),
        _ => format!(
            "the clouds on {topic} cannot be placed: {error}; publish it on /tf or /tf_static, or set target_frame"
        ),
    }
}
