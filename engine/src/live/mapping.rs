//! The mapper thread, which ingests the ready clouds, and builds and publishes maps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Object, ObjectArray, Time};
use nalgebra::Isometry3;

use super::cloud_queue::ResolvedCloud;
use super::frames::{Mobility, is_view_from_origin};
use super::fusion::{Attachment, Fusion, Layer};
use super::health::WarningKey;
use super::{Engine, Host, Output, Severity, State};
use crate::map::{FIRST_ROOM_ID, Map, MapError, Mapper, check_scans};
use crate::markers::Highlight;
use crate::sync::lock;
use crate::{CloudMode, Parameters};

/// The stored and finite point counts of a cloud, or the reason why it was rejected.
type IngestResult = Result<[usize; 2], String>;
type BuildResult<G> = Result<Arc<Map<G>>, MapError>;

/// The recent history of a topic's clouds, in `replace` mode.
#[derive(Default)]
struct TopicHistory {
    /// The number of consecutive clouds that were views of a moving sensor.
    view_count: usize,
    /// The frames of the last three clouds.
    frames: [String; 3],
}

/// The state that only the mapper's thread accesses.
pub struct MapperState<G: Grounder> {
    pub mapper: Mapper<G>,
    pub fusion: Fusion,
    histories: BTreeMap<String, TopicHistory>,
    stamp: Time,
    /// The engine's reset count when this state was created.
    reset_count: u64,
}

impl TopicHistory {
    /// Returns a warning if the clouds of `topic` are not successive versions of one map.
    fn diagnose_replacement(&self, topic: &str) -> Option<String> {
        let [first, second, third] = &self.frames;
        if first == third && second != third {
            return Some(format!(
                "the clouds on {topic} alternate between the frames {second:.80?} and {third:.80?}, and replace each \
                 other; give each publisher its own topic, and list those in cloud_topics"
            ));
        }
        (self.view_count > 1).then(|| {
            format!(
                "each cloud on {topic} is one view of a moving sensor, and replaces the last; \
                 to fuse them into a map, set cloud_mode:=accumulate"
            )
        })
    }
}

impl<G: Grounder> MapperState<G> {
    pub fn new(model: &Arc<G>, parameters: &Parameters) -> Self {
        Self {
            mapper: Mapper::new(model.clone(), parameters),
            fusion: Fusion::new(model.profile().voxel_size, parameters),
            histories: BTreeMap::new(),
            stamp: Time::default(),
            reset_count: 0,
        }
    }

    fn ingest_cloud(&mut self, ResolvedCloud { topic, cloud, cloud_pose }: ResolvedCloud) -> IngestResult {
        let scan = cloud.to_scan().map_err(|error| error.to_string())?;
        check_scans(&[(&scan, cloud_pose.pose)]).map_err(|error| error.to_string())?;
        let point_counts = [scan.stored_points, scan.cloud.len()];
        if matches!(self.fusion, Fusion::Replace(_)) {
            let history = self.histories.entry(topic.clone()).or_default();
            let is_view = cloud_pose.is_moving_view(&scan)
                && (cloud_pose.mobility == Mobility::Moving || is_view_from_origin(&scan));
            history.view_count = if is_view { history.view_count + 1 } else { 0 };
            history.frames.rotate_left(1);
            history.frames[2].clone_from(&cloud.header.frame_id);
        }
        self.fusion.add_scan(&topic, scan, cloud_pose).map_err(|error| error.to_string())?;
        self.stamp = cloud.header.stamp;
        Ok(point_counts)
    }

    fn format_map_error(&self, error: &MapError) -> String {
        let is_single_view = self.histories.values().any(|history| history.view_count > 0);
        match error {
            MapError::Model(_) => error.to_string(),
            _ if is_single_view => "the cloud is one view of a moving sensor, and shows too little of the room; \
                                    to fuse the views into a map, set cloud_mode:=accumulate"
                .into(),
            MapError::UpAxis(_) => format!("{error}; check tf and target_frame, or set check_up_axis to false"),
            _ => error.to_string(),
        }
    }
}

impl<G: Grounder> State<G> {
    /// Names that were taught while `map` was being built apply to it too.
    fn replace_map(&mut self, map: Arc<Map<G>>) {
        let is_current = |object: &Object| object.id >= FIRST_ROOM_ID || map.get_object(object.id).is_some();
        if !self.highlight.objects.iter().all(is_current) {
            self.highlight = Highlight::default();
        }
        let names = &self.naming.names;
        self.map = Some(if Arc::ptr_eq(names, &map.names) { map } else { Arc::new(map.with_names(names.clone())) });
    }
}

impl<G: Grounder, H: Host> Engine<G, H> {
    pub(super) fn has_mapping_work(&self, state: &State<G>) -> bool {
        let has_input =
            state.cloud_queue.has_ready_clouds() || self.has_ready_detections(state) || state.is_rebuild_requested;
        (state.is_active && (has_input || self.is_build_due(state) || self.is_refresh_due(state)))
            || self.is_save_due(state)
    }

    fn is_build_due(&self, state: &State<G>) -> bool {
        let period = Duration::from_secs_f64(self.get_parameters().update_period);
        let is_displaced = state.ingest.is_map_displaced;
        let is_throttled =
            self.get_parameters().cloud_mode == CloudMode::Accumulate && state.map.is_some() && !is_displaced;
        state.has_unmapped_points && !(is_throttled && self.host.elapsed().saturating_sub(state.last_build) < period)
    }

    /// Ingests the clouds that are ready, and builds a map if one is due. Returns whether a task was due.
    pub(super) fn run_mapper_task(&self) -> bool {
        let mut mapper_state = lock(&self.mapper_state);
        let mut state = lock(&self.state);
        if !self.has_mapping_work(&state) {
            return false;
        } else if self.is_save_due(&state) {
            drop(state);
            // The error has already been logged.
            self.save_map_file().ok();
            return true;
        }
        let start_time = self.host.elapsed();
        state.is_mapping = true;
        let is_rebuild = std::mem::take(&mut state.is_rebuild_requested);
        drop(state);

        let reset_count = self.ingest_ready_clouds(&mut mapper_state);
        let is_due = self.is_build_due(&lock(&self.state)) || (is_rebuild && !mapper_state.fusion.is_empty());
        let mut state = lock(&self.state);
        let is_refresh = !is_due && self.is_refresh_due(&state);
        let names = (is_due || is_refresh).then(|| {
            state.detections.start_refresh(start_time);
            state.naming.names.clone()
        });
        drop(state);
        names.into_iter().for_each(|names| mapper_state.mapper.set_names(names));
        let build = is_due.then(|| self.build_map(&mut mapper_state));
        let built = build.as_ref().and_then(|(result, layers, _)| Some((result.as_ref().ok()?.clone(), &layers[..])));
        // Detections and names are applied to the last valid map even if a build fails.
        let refreshed =
            ((is_due || is_refresh) && built.is_none()).then(|| mapper_state.mapper.refresh_objects()).flatten();
        let is_new = built.is_some() || refreshed.is_some();
        if is_new {
            self.record_map_for_saving(&mapper_state.mapper, built.map(|(_, layers)| layers), reset_count);
        }

        let mut state = lock(&self.state);
        if let Some(map) = refreshed.filter(|_| state.reset_count == reset_count) {
            state.replace_map(map);
        }
        if let Some((result, layers, motion)) = build.filter(|_| state.reset_count == reset_count) {
            (state.has_unmapped_points, state.last_build) = (false, start_time);
            state.health.tiles_encoded = mapper_state.mapper.tiles_encoded();
            state.health.has_model_failed = matches!(result, Err(MapError::Model(_)));
            let warning = result.as_ref().err().map(|error| mapper_state.format_map_error(error));
            state.health.set_warning(&self.host, WarningKey::Map, warning);
            if let Ok(map) = result {
                if let Some(motion) = &motion {
                    Arc::make_mut(&mut state.naming.names).transform_by(motion);
                    state.navigation.transform_by(motion);
                }
                self.install_map(&mut state, map, layers);
            }
        }
        let map = state.map.clone().filter(|_| is_new);
        state.is_mapping = false;
        state.mapping_round_count += 1;
        drop(state);
        self.state_changed.notify_all();

        // Commands are answered from the new map while its objects are being described.
        if let Some(map) = map {
            let objects = map.objects();
            let mut locations = map.list_rooms();
            locations.extend(map.list_places());
            self.update_unless_reset(reset_count, |state| {
                state.locations = locations;
                self.publish_objects(state, &map, objects);
            });
        }
        true
    }

    /// Ingests the clouds that are ready, without building a map.
    pub fn ingest_clouds(&self) {
        self.ingest_ready_clouds(&mut lock(&self.mapper_state));
    }

    /// Ingests the ready clouds into `mapper_state`, and returns its updated reset count.
    fn ingest_ready_clouds(&self, mapper_state: &mut MapperState<G>) -> u64 {
        let mut state = lock(&self.state);
        let (clouds, reset_count) = (state.cloud_queue.take_ready_clouds(), state.reset_count);
        drop(state);
        if std::mem::replace(&mut mapper_state.reset_count, reset_count) != reset_count {
            mapper_state.mapper.reset();
            mapper_state.histories.clear();
            mapper_state.fusion = Fusion::new(self.model.profile().voxel_size, &self.get_parameters());
        }
        mapper_state.mapper.set_parameters(&self.get_parameters());
        mapper_state.fusion.set_max_range(self.get_parameters().max_range);
        for cloud in clouds {
            let (topic, has_wrong_row_step) = (cloud.topic.clone(), cloud.cloud.has_stale_row_step());
            let result = mapper_state.ingest_cloud(cloud);
            let warning = mapper_state.histories.get(&topic).and_then(|history| history.diagnose_replacement(&topic));
            self.update_unless_reset(reset_count, |state| {
                state.health.set_warning(&self.host, WarningKey::CloudMode(topic.clone()), warning);
                self.record_cloud(state, topic, result, has_wrong_row_step);
            });
        }
        self.ingest_detections(&mut mapper_state.mapper);
        reset_count
    }

    /// Builds a map with the latest pose of each anchor, and also returns its layers and any loop closure.
    fn build_map(&self, mapper_state: &mut MapperState<G>) -> (BuildResult<G>, Vec<Layer>, Option<Isometry3<f64>>) {
        let mut layers = mapper_state.fusion.list_layers();
        let state = lock(&self.state);
        let look_up_latest =
            |frame: &str| state.transforms.lookup(&self.get_parameters().target_frame, frame, Time::default()).ok();
        for layer in &mut layers {
            let anchor_pose = layer.attachment.as_ref().and_then(|attachment| look_up_latest(&attachment.anchor.frame));
            anchor_pose.into_iter().for_each(|pose| layer.follow_anchor(pose));
        }
        let motion = state
            .ingest
            .attachments
            .iter()
            .find_map(|Attachment { anchor, center }| anchor.detect_jump(&look_up_latest(&anchor.frame)?, *center));
        drop(state);
        let scans: Vec<_> = layers.iter().map(|layer| (&*layer.scan, layer.pose)).collect();
        let result = mapper_state.mapper.build(&scans, mapper_state.stamp, motion);
        (result, layers, motion)
    }

    /// Applies `update` unless the map was cleared after the work began.
    fn update_unless_reset(&self, reset_count: u64, update: impl FnOnce(&mut State<G>)) {
        let mut state = lock(&self.state);
        if state.reset_count == reset_count {
            update(&mut state);
        }
    }

    fn record_cloud(&self, state: &mut State<G>, topic: String, result: IngestResult, has_wrong_row_step: bool) {
        if let Ok(point_counts) = result {
            state.health.cloud_points = point_counts;
        }
        state.has_unmapped_points |= result.is_ok();
        let warning = (has_wrong_row_step && result.is_ok())
            .then(|| format!("the clouds on {topic} have a wrong row_step, expected width * point_step; ignoring it"));
        state.health.set_warning(&self.host, WarningKey::RowStep(topic.clone()), warning);
        let warning = result.err().map(|cause| format!("the last cloud on {topic} was refused: {cause}"));
        state.health.set_warning(&self.host, WarningKey::Cloud(topic), warning);
    }

    fn install_map(&self, state: &mut State<G>, map: Arc<Map<G>>, layers: Vec<Layer>) {
        let now = self.host.elapsed();
        (state.health.map_built_at, state.health.map_latency) = (now, now.saturating_sub(state.last_build));
        if state.map.is_none() {
            let (points, tiles, objects) = (map.voxel_count(), map.tile_count(), map.listed_objects().count());
            let line = format!("the map is ready (points: {points}, tiles: {tiles}, objects: {objects})");
            self.host.publish(Output::Log(Severity::Info, line));
        }
        let warnings: Vec<String> = map.warnings().iter().map(ToString::to_string).collect();
        state.health.set_warning(
            &self.host,
            WarningKey::Quality,
            (!warnings.is_empty()).then(|| warnings.join(". Also, ")),
        );
        state.replace_map(map);
        state.ingest.clear_map_state();
        state.ingest.attachments = layers.iter().filter_map(|layer| layer.attachment.clone()).collect();
        state.object_points.set_layers(layers);
        // An anchor may have jumped during the build.
        state.has_unmapped_points = state.ingest.detect_loop_closure(&state.transforms, &self.get_parameters());
    }

    fn publish_objects(&self, state: &mut State<G>, map: &Map<G>, described: Result<Vec<Object>, crate::ModelError>) {
        state.health.set_warning(
            &self.host,
            WarningKey::Descriptions,
            described.as_ref().err().map(ToString::to_string),
        );
        let mut objects =
            described.unwrap_or_else(|_| map.listed_objects().map(|listed| listed.object.clone()).collect());
        if let Ok(pose) = state.get_robot_pose(&self.get_parameters(), self.host.stamp(), self.host.elapsed()) {
            let robot_objects =
                map.listed_objects().filter(|listed| map.contains_robot(listed, pose.translation.vector.into()));
            robot_objects.for_each(|entry| objects.retain(|object| object.id != entry.object.id));
        }
        self.replace_objects(state, ObjectArray { header: map.header().clone(), objects });
    }
}
