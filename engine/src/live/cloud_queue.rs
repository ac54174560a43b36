//! Queues clouds, first until their transform is available, then until the mapper dequeues them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use groundcap_scene::messages::{PointCloud2, Time};
use groundcap_scene::{MAX_REORDERING_NANOS, MovingLink, TransformBuffer, TransformError};

use super::frames::CloudPose;
use crate::{CloudMode, Parameters};

/// The capacity of each topic's two queues, in sensor views and in bytes.
const MAX_VIEWS: usize = 32;
const MAX_BYTES: usize = 256 << 20;
/// The timeout of a cloud's transform lookup, if newer clouds keep arriving.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ResolvedCloud {
    pub topic: String,
    pub cloud: PointCloud2,
    pub cloud_pose: CloudPose,
}

#[derive(Default)]
struct TopicQueue {
    /// The clouds that await their transform, each with its arrival time.
    waiting: VecDeque<(PointCloud2, Duration)>,
    ready: VecDeque<(PointCloud2, CloudPose)>,
    /// The newest stamp of a cloud that got its transform.
    max_resolved_stamp: Time,
    /// The time since which every transform lookup has failed.
    blocked_since: Option<Duration>,
    /// The lookup error, once the failures have lasted for `transform_timeout`.
    timeout_error: Option<TransformError>,
}

#[derive(Default)]
pub struct CloudQueue {
    topics: BTreeMap<String, TopicQueue>,
    /// The number of clouds that were dropped and superseded by newer clouds.
    pub skipped_count: u64,
}

impl CloudQueue {
    pub fn push(&mut self, topic: &str, cloud: PointCloud2, mode: CloudMode, now: Duration) {
        let waiting = &mut self.topics.entry(topic.into()).or_default().waiting;
        let previous_length = waiting.len();
        // Clouds from before a backward time jump, and those whose transform has timed out, would block the queue.
        waiting.retain(|(old, arrival_time)| {
            old.header.stamp <= cloud.header.stamp && now.saturating_sub(*arrival_time) < QUEUE_TIMEOUT
        });
        self.skipped_count += (previous_length - waiting.len()) as u64;
        waiting.push_back((cloud, now));
        // The oldest is retained: if tf lags the clouds, its transform becomes available first.
        while waiting.len() > 2
            && (mode == CloudMode::Replace || exceeds_capacity(waiting.iter().map(|waiting| &waiting.0)))
        {
            waiting.remove(1);
            self.skipped_count += 1;
        }
    }

    /// Returns the stamp of a queued cloud if it and a transform of its tf chain have both jumped backwards in time.
    pub fn detect_rewind(&self, transforms: &TransformBuffer, parameters: &Parameters) -> Option<Time> {
        self.topics.values().find_map(|topic| {
            let header = &topic.waiting.back()?.0.header;
            let is_late = |stamp: Time| topic.max_resolved_stamp.nanos() - stamp.nanos() > MAX_REORDERING_NANOS;
            let links = transforms.list_moving_links(&parameters.target_frame, &header.frame_id).ok()?;
            let has_rewound = |link: &MovingLink| link.has_late_samples || is_late(link.latest_stamp);
            (header.stamp != Time::default() && is_late(header.stamp) && links.iter().any(has_rewound))
                .then_some(header.stamp)
        })
    }

    /// Discards the stamps from before a backward jump in time to `stamp`.
    pub fn rewind_to(&mut self, stamp: Time) {
        self.topics.values_mut().for_each(|topic| topic.max_resolved_stamp = topic.max_resolved_stamp.min(stamp));
    }

    /// Marks the clouds whose transform is available as ready. The others stay, as a latched map is sent only once.
    pub fn advance_queue(&mut self, transforms: &TransformBuffer, parameters: &Parameters, now: Duration) {
        for topic in self.topics.values_mut() {
            let mut lookup_error = None;
            for (cloud, arrival_time) in std::mem::take(&mut topic.waiting) {
                match CloudPose::lookup_placement(transforms, parameters, &cloud.header) {
                    Ok(cloud_pose) => {
                        topic.max_resolved_stamp = topic.max_resolved_stamp.max(cloud.header.stamp);
                        self.skipped_count += topic.waiting.drain(..).count() as u64;
                        topic.ready.push_back((cloud, cloud_pose));
                        (topic.blocked_since, lookup_error) = (None, None);
                    }
                    Err(error) => {
                        topic.waiting.push_back((cloud, arrival_time));
                        lookup_error = Some(error);
                    }
                }
            }
            let is_latest_only = parameters.cloud_mode == CloudMode::Replace;
            while topic.ready.len() > 1
                && (is_latest_only || exceeds_capacity(topic.ready.iter().map(|ready| &ready.0)))
            {
                topic.ready.pop_front();
                self.skipped_count += 1;
            }
            topic.blocked_since = lookup_error.as_ref().map(|_| topic.blocked_since.unwrap_or(now));
            let wait_time = now.saturating_sub(topic.blocked_since.unwrap_or(now));
            topic.timeout_error = lookup_error.filter(|_| wait_time.as_secs_f64() >= parameters.transform_timeout);
        }
    }

    /// Returns each topic whose transform has timed out, with the lookup error.
    pub fn list_timeouts(&self) -> impl Iterator<Item = (&str, Option<&TransformError>)> {
        self.topics.iter().map(|(name, topic)| (name.as_str(), topic.timeout_error.as_ref()))
    }

    pub fn has_pending_messages(&self) -> bool {
        self.topics.values().any(|topic| !topic.waiting.is_empty())
    }

    pub fn has_ready_clouds(&self) -> bool {
        self.topics.values().any(|topic| !topic.ready.is_empty())
    }

    /// Whether a cloud is ready, or is waiting for a transform that has not timed out.
    pub fn expects_cloud(&self) -> bool {
        self.has_ready_clouds()
            || self.topics.values().any(|topic| !topic.waiting.is_empty() && topic.timeout_error.is_none())
    }

    pub fn take_ready_clouds(&mut self) -> Vec<ResolvedCloud> {
        let clouds = self.topics.iter_mut().flat_map(|(name, topic)| {
            topic.ready.drain(..).map(|(cloud, cloud_pose)| ResolvedCloud { topic: name.clone(), cloud, cloud_pose })
        });
        clouds.collect()
    }

    pub fn clear(&mut self) {
        self.topics.values_mut().for_each(|topic| *topic = TopicQueue::default());
    }
}

fn exceeds_capacity<'a>(clouds: impl ExactSizeIterator<Item = &'a PointCloud2>) -> bool {
    clouds.len() > MAX_VIEWS || clouds.map(|cloud| cloud.data.len()).sum::<usize>() > MAX_BYTES
}
