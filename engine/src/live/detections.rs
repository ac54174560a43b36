//! Queues an external detector's messages until their transform is available, and merges them into the current map.

use std::collections::VecDeque;
use std::time::Duration;

use groundcap_scene::messages::{Detection3D, Detection3DArray, Object, Pose};
use groundcap_scene::{Grounder, TransformBuffer, TransformError};
use nalgebra::{Isometry3, Quaternion, Rotation3, UnitQuaternion, Vector3};

use super::frames::CloudPose;
use super::health::WarningKey;
use super::{Engine, Host, State, lock};
use crate::Parameters;
use crate::limits::MAX_EXTERNAL_OBJECTS;
use crate::map::{DetectionError, Mapper, validate_detection};

/// The capacity of each queue. Above it, or above `MAX_EXTERNAL_OBJECTS` boxes, the oldest messages are dropped.
const MAX_QUEUE_LENGTH: usize = 256;

#[derive(Default)]
pub struct DetectionState {
    /// The messages that await their transform, each with its arrival time.
    waiting: VecDeque<(Detection3DArray, Duration)>,
    /// The detections that are ready for the mapper, in the target frame.
    ready: VecDeque<Vec<Object>>,
    /// Whether the mapper has tracks, or the map has names, that are missing from the published objects.
    has_new_tracks: bool,
    pub has_new_names: bool,
    last_refresh: Option<Duration>,
}

impl DetectionState {
    pub fn has_pending_messages(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Records the start, at `now`, of a map refresh that includes all current tracks and names.
    pub fn start_refresh(&mut self, now: Duration) {
        self.last_refresh = std::mem::take(&mut self.has_new_tracks).then_some(now).or(self.last_refresh);
        self.has_new_names = false;
    }
}

impl<G: Grounder, H: Host> Engine<G, H> {
    pub fn push_detections(&self, message: Detection3DArray) {
        let state = &mut *lock(&self.state);
        if message.detections.len() > MAX_EXTERNAL_OBJECTS {
            state.health.set_warning(
                &self.host,
                WarningKey::Detections,
                Some(format_detection_error(&DetectionError::TooMany)),
            );
        } else if state.is_active && !message.detections.is_empty() {
            state.detections.waiting.push_back((message, self.host.elapsed()));
            trim_queue(&mut state.detections.waiting, |(message, _)| message.detections.len());
            self.advance_detections(state);
        }
    }

    /// Returns whether any received detections are not yet merged into the map.
    pub fn has_new_detections(&self) -> bool {
        let detections = &lock(&self.state).detections;
        detections.has_new_tracks || !detections.ready.is_empty()
    }

    /// Converts the waiting messages whose transforms are available.
    pub(super) fn advance_detections(&self, state: &mut State<G>) {
        let (parameters, now) = (self.get_parameters(), self.host.elapsed());
        let mut warning = None;
        for (message, arrival_time) in std::mem::take(&mut state.detections.waiting) {
            match convert_message(&message, &state.transforms, &parameters) {
                Ok(objects) => {
                    let results: Vec<_> = objects.iter().map(validate_detection).collect();
                    warning = Some(results.iter().find_map(|result| result.as_ref().err()).map(format_detection_error));
                    state.detections.ready.push_back(results.into_iter().flatten().collect());
                    // The transform of an older message in the same frame can no longer become available.
                    state.detections.waiting.retain(|(old, _)| old.header.frame_id != message.header.frame_id);
                    self.state_changed.notify_all();
                }
                Err(error) => {
                    if now.saturating_sub(arrival_time).as_secs_f64() >= parameters.transform_timeout {
                        warning = Some(Some(format!(
                            "the detections cannot be placed: {error}; publish their frame on /tf or /tf_static"
                        )));
                    }
                    state.detections.waiting.push_back((message, arrival_time));
                }
            }
        }
        trim_queue(&mut state.detections.ready, Vec::len);
        if let Some(warning) = warning {
            state.health.set_warning(&self.host, WarningKey::Detections, warning);
        }
    }

    /// Returns whether detections can be merged. They are deferred until the tracks reflect a pending loop closure.
    pub(super) fn has_ready_detections(&self, state: &State<G>) -> bool {
        !state.detections.ready.is_empty() && !state.ingest.is_map_displaced
    }

    pub(super) fn ingest_detections(&self, mapper: &mut Mapper<G>) {
        let mut state = lock(&self.state);
        if !self.has_ready_detections(&state) {
            return;
        }
        let messages = std::mem::take(&mut state.detections.ready);
        state.detections.has_new_tracks = true;
        drop(state);
        let errors: Vec<_> = messages.iter().filter_map(|objects| mapper.add_detections(objects).err()).collect();
        lock(&self.state).health.set_warning(
            &self.host,
            WarningKey::DetectionLimit,
            errors.first().map(format_detection_error),
        );
    }

    /// New tracks are merged into the map once per `update_period`, and immediately if a command is queued.
    pub(super) fn is_refresh_due(&self, state: &State<G>) -> bool {
        let DetectionState { has_new_tracks, has_new_names, last_refresh, .. } = state.detections;
        let get_age = |time: Duration| self.host.elapsed().saturating_sub(time).as_secs_f64();
        let is_throttled = last_refresh.is_some_and(|time| get_age(time) < self.get_parameters().update_period);
        state.map.is_some() && (has_new_names || (has_new_tracks && !(is_throttled && state.commands.is_empty())))
    }
}

/// Returns the boxes of `message` in the target frame, each with its most probable label.
fn convert_message(
    message: &Detection3DArray,
    transforms: &TransformBuffer,
    parameters: &Parameters,
) -> Result<Vec<Object>, TransformError> {
    let get_header = |detection: &Detection3D| {
        let frame = &detection.header.frame_id;
        if frame.is_empty() || *frame == message.header.frame_id {
            message.header.clone()
        } else {
            detection.header.clone()
        }
    };
    let mut objects = Vec::new();
    for group in message.detections.chunk_by(|a, b| a.header == b.header) {
        let frame = CloudPose::lookup_placement(transforms, parameters, &get_header(&group[0]))?.pose;
        objects
            .extend(group.iter().map(|detection| convert_detection(detection, &frame, &parameters.detection_labels)));
    }
    Ok(objects)
}

/// Returns the upright box around a detection. `labels` are the names of numeric class ids. An empty id is 0.
fn convert_detection(detection: &Detection3D, frame: &Isometry3<f64>, labels: &[String]) -> Object {
    let best =
        detection.results.iter().map(|result| &result.hypothesis).rev().max_by(|a, b| a.score.total_cmp(&b.score));
    let (class_id, score) =
        best.map_or(("", 0.0), |hypothesis| (hypothesis.class_id.as_str(), hypothesis.score as f32));
    let index: Option<usize> = if class_id.is_empty() { Some(0) } else { class_id.trim().parse().ok() };
    let label = index.and_then(|index| labels.get(index)).map_or(class_id, String::as_str);
    let pose = frame * to_isometry(&detection.bbox.center);
    let rotation = pose.rotation.to_rotation_matrix();
    let heading = rotation.matrix().column(usize::from(rotation.matrix().row(2).transpose().iamax() == 0)).into_owned();
    let yaw = heading.y.atan2(heading.x);
    let size = Vector3::from(<[f64; 3]>::from(detection.bbox.size));
    let upright_size = (Rotation3::from_euler_angles(0.0, 0.0, -yaw) * rotation).matrix().abs() * size;
    let size = if size.min() < 0.0 { size } else { upright_size };
    Object {
        label: label.into(),
        score,
        center: pose.translation.vector.into(),
        size: size.into(),
        yaw,
        ..Object::default()
    }
}

/// An all-zero quaternion, which some publishers send, is treated as the identity rotation.
pub fn to_isometry(Pose { position, orientation }: &Pose) -> Isometry3<f64> {
    let quaternion = Quaternion::new(orientation.w, orientation.x, orientation.y, orientation.z);
    let rotation =
        if quaternion.norm() == 0.0 { UnitQuaternion::identity() } else { UnitQuaternion::from_quaternion(quaternion) };
    Isometry3::from_parts(<[f64; 3]>::from(*position).into(), rotation)
}

fn format_detection_error(error: &DetectionError) -> String {
    let remedy = match error {
        DetectionError::NumericLabel(_) => "list the names of the class ids in detection_labels",
        _ => "check the node that publishes them",
    };
    format!("detections are ignored: {error}; {remedy}")
}

fn trim_queue<T>(queue: &mut VecDeque<T>, count_boxes: impl Fn(&T) -> usize) {
    while queue.len() > MAX_QUEUE_LENGTH || queue.iter().map(&count_boxes).sum::<usize>() > MAX_EXTERNAL_OBJECTS {
        queue.pop_front();
    }
}
