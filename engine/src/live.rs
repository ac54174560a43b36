//! The live engine, which turns input events into output messages.

mod cloud_queue;
mod control;
mod detections;
mod frames;
mod freshness;
mod fusion;
mod health;
mod host;
mod ingest;
mod mapping;
mod naming;
mod navigation;
mod object_points;
mod pointing;
mod responding;
mod snapshot;
mod stops;
mod storage;

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use cloud_queue::CloudQueue;
use detections::DetectionState;
pub use frames::is_sensor_view;
use groundcap_scene::messages::{DiagnosticArray, DiagnosticStatus, Header, KeyValue, Object, ObjectArray};
use groundcap_scene::{Grounder, TransformBuffer};
use health::Health;
pub use host::{Host, Output, RequestId, Severity};
use ingest::IngestState;
use mapping::MapperState;
use naming::NamingState;
use navigation::NavigationState;
pub use navigation::{AbortCause, GoalId, NavigationResult};
use object_points::ObjectPointsState;
use pointing::PointingState;
pub use responding::Command;
use responding::CommandState;
use storage::{SaveSchedule, Storage};

use crate::label_layout::arrange_labels;
use crate::markers::{self, Highlight};
use crate::sync::lock;
use crate::{Map, ParameterError, Parameters};

const DIAGNOSTICS_PERIOD: Duration = Duration::from_secs(1);

/// Consumes clouds, transforms and commands, and publishes through its [`Host`].
///
/// [`Self::run_mapper`] and [`Self::run_responder`] do the slow work on two threads, so that commands are answered
/// from the last good map while the next is encoded. [`Self::run_until_idle`] and [`Self::ingest_clouds`] do it on
/// the caller's thread instead. No other method blocks.
pub struct Engine<G: Grounder, H: Host> {
    model: Arc<G>,
    /// No other lock is acquired while this one is held.
    parameters: Mutex<Arc<Parameters>>,
    host: H,
    state: Mutex<State<G>>,
    /// Signals any change of `state` that may give a worker a task.
    state_changed: Condvar,
    /// Held for a round of mapping, and taken before `state`.
    mapper_state: Mutex<MapperState<G>>,
    /// Held for a task of the responder, and taken before `state`.
    responder_lock: Mutex<()>,
    /// Held while `map_file` is written, and taken last before `state`.
    storage: Mutex<Storage>,
}

struct State<G: Grounder> {
    transforms: TransformBuffer,
    cloud_queue: CloudQueue,
    ingest: IngestState,
    map: Option<Arc<Map<G>>>,
    /// The objects that were last published, while there is a map.
    objects: Option<ObjectArray>,
    /// The rooms and places that were published with `objects`.
    locations: Vec<Object>,
    highlight: Highlight,
    is_mapping: bool,
    has_unmapped_points: bool,
    /// Whether a map parameter has changed since the last build.
    is_rebuild_requested: bool,
    mapping_round_count: u64,
    last_build: Duration,
    /// The number of times that the ingested clouds have been reset.
    reset_count: u64,

    detections: DetectionState,
    naming: NamingState,
    save_schedule: SaveSchedule,

    commands: CommandState,
    navigation: NavigationState,
    pointing: PointingState,
    object_points: ObjectPointsState,

    health: Health,
    next_diagnostics: Duration,
    is_active: bool,
    is_closed: bool,
}

impl<G: Grounder, H: Host> Engine<G, H> {
    pub fn new(model: G, parameters: Parameters, host: H) -> Result<Self, ParameterError> {
        parameters.validate()?;
        let (model, now) = (Arc::new(model), host.elapsed());
        let state = State {
            transforms: TransformBuffer::default(),
            cloud_queue: CloudQueue::default(),
            ingest: IngestState::new(now),
            map: None,
            objects: None,
            highlight: Highlight::default(),
            is_mapping: false,
            has_unmapped_points: false,
            is_rebuild_requested: false,
            mapping_round_count: 0,
            last_build: now,
            reset_count: 0,
            locations: Vec::new(),
            detections: DetectionState::default(),
            naming: NamingState::default(),
            save_schedule: SaveSchedule::default(),
            commands: CommandState::default(),
            navigation: NavigationState::default(),
            pointing: PointingState::default(),
            object_points: ObjectPointsState::default(),
            health: Health::default(),
            next_diagnostics: now,
            is_active: true,
            is_closed: false,
        };
        let (profile, frame) = (model.profile(), &parameters.target_frame);
        let name =
            parameters.model_directory().map_or(profile.name.clone(), |directory| directory.display().to_string());
        let startup_message = format!("ready with the model {name} on {}, in the frame {frame:?}", profile.device);
        host.publish(Output::Log(Severity::Info, startup_message));
        let mapper_state = Mutex::new(MapperState::new(&model, &parameters));
        let (state_changed, responder_lock, storage) = Default::default();
        let parameters = Mutex::new(Arc::new(parameters));
        let engine = Self {
            model,
            parameters,
            host,
            state: Mutex::new(state),
            state_changed,
            mapper_state,
            responder_lock,
            storage,
        };
        engine.load_map_file();
        Ok(engine)
    }

    pub fn host(&self) -> &H {
        &self.host
    }

    /// Returns the last successfully built map.
    pub fn map(&self) -> Option<Arc<Map<G>>> {
        lock(&self.state).map.clone()
    }

    /// Returns the objects of the map, if there is one.
    pub fn objects(&self) -> Option<ObjectArray> {
        lock(&self.state).objects.clone()
    }

    /// Discards the map with its detections and names, and all ingested clouds.
    pub fn clear(&self) {
        let mut state = lock(&self.state);
        state.reset_count += 1;
        state.cloud_queue.clear();
        state.ingest.clear_map_state();
        state.health.clear_cloud_warnings();
        state.object_points.set_layers(Vec::new());
        (state.detections, state.naming, state.locations, state.save_schedule) = Default::default();
        state.save_schedule.has_changes = true;
        (state.map, state.commands.question, state.highlight, state.has_unmapped_points) = Default::default();
        self.replace_objects(&mut state, ObjectArray { header: self.make_blank_header(), objects: Vec::new() });
        state.objects = None;
        self.state_changed.notify_all();
    }

    /// Handles timeouts and periodic outputs. The host should call it at about 10 Hz.
    pub fn tick(&self) {
        let mut state = lock(&self.state);
        if state.is_active {
            self.advance_clouds(&mut state);
        }
        self.expire_warnings(&mut state);
        if self.host.elapsed() >= state.next_diagnostics {
            state.next_diagnostics = self.host.elapsed() + DIAGNOSTICS_PERIOD;
            if state.is_active {
                self.check_costmap(&mut state);
            }
            self.host.publish(Output::Diagnostics(self.build_diagnostics(&state)));
        }
    }

    /// Runs the mapper loop until [`Self::close`].
    pub fn run_mapper(&self) {
        while self.wait_until(Self::has_mapping_work) {
            self.run_mapper_task();
            let map = lock(&self.state).map.clone();
            let is_idle = |state: &State<G>| {
                state.is_active && !state.is_closed && !self.has_mapping_work(state) && state.commands.is_empty()
            };
            map.inspect(|map| map.precompute_descriptions(|| is_idle(&lock(&self.state))));
        }
    }

    /// Runs the responder loop until [`Self::close`].
    pub fn run_responder(&self) {
        while self.wait_until(|engine, state| engine.select_task(state).is_some()) {
            self.run_responder_task();
        }
    }

    /// Runs all due tasks on the calling thread, with map builds first.
    pub fn run_until_idle(&self) {
        while self.run_mapper_task() || self.run_responder_task() {}
    }

    /// Signals both workers to exit after their current task, and saves `map_file`.
    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.state_changed.notify_all();
        if lock(&self.state).save_schedule.has_changes {
            // The error has already been logged.
            self.save_map_file().ok();
        }
    }

    /// Returns the responder's highest-priority task.
    fn select_task(&self, state: &State<G>) -> Option<fn(&Self)> {
        let tasks = [
            (self.is_next_goal_due(state), Self::advance_mission as fn(&Self)),
            (state.pointing.pending_point.is_some(), Self::describe_clicked_point),
            (self.can_answer(state), Self::answer_next_command),
            (state.are_target_points_due(), Self::publish_target_points),
        ];
        tasks.into_iter().find_map(|(is_due, task)| is_due.then_some(task))
    }

    /// Returns whether a task was due.
    fn run_responder_task(&self) -> bool {
        let _guard = lock(&self.responder_lock);
        let task = self.select_task(&lock(&self.state));
        task.map(|task| task(self)).is_some()
    }

    /// Blocks until `has_work` returns true. Returns false if the engine was closed first.
    fn wait_until(&self, has_work: fn(&Self, &State<G>) -> bool) -> bool {
        let result =
            self.state_changed.wait_while(lock(&self.state), |state| !state.is_closed && !has_work(self, state));
        !result.unwrap_or_else(PoisonError::into_inner).is_closed
    }

    fn make_blank_header(&self) -> Header {
        Header { frame_id: self.get_parameters().target_frame.clone(), ..Header::default() }
    }

    fn replace_objects(&self, state: &mut State<G>, objects: ObjectArray) {
        self.host.publish(Output::Detections((&objects).into()));
        self.host.publish(Output::Objects(objects.clone()));
        state.objects = Some(objects);
        self.publish_markers(state);
    }

    fn publish_markers(&self, state: &State<G>) {
        let objects = state.objects.as_ref().map_or(&[][..], |array| &array.objects);
        let markers =
            markers::build_markers(&self.get_parameters().target_frame, objects, &state.locations, &state.highlight);
        self.host.publish(Output::Markers(arrange_labels(markers)));
    }

    fn build_diagnostics(&self, state: &State<G>) -> DiagnosticArray {
        let (profile, health, now) = (self.model.profile(), &state.health, self.host.elapsed());
        let format_milliseconds = |time: Duration| format!("{:.1}", time.as_secs_f64() * 1e3);
        let mut values = vec![
            ("model", profile.name.clone()),
            ("device", profile.device.clone()),
            ("clouds_received", health.clouds.count.to_string()),
            ("clouds_skipped", state.cloud_queue.skipped_count.to_string()),
            ("cloud_rate_hz", format!("{:.2}", health.clouds.compute_rate(now))),
            ("cloud_points", health.cloud_points[0].to_string()),
            ("cloud_finite_points", health.cloud_points[1].to_string()),
            ("commands_received", health.commands.count.to_string()),
            ("commands_waiting", state.commands.count_pending_commands().to_string()),
            ("command_rate_hz", format!("{:.2}", health.commands.compute_rate(now))),
            ("command_latency_ms", format_milliseconds(health.command_latency)),
        ];
        if let Some(map) = &state.map {
            values.extend([
                ("map_age_s", format!("{:.1}", now.saturating_sub(health.map_built_at).as_secs_f64())),
                ("map_points", map.voxel_count().to_string()),
                ("map_tiles", map.tile_count().to_string()),
                ("map_objects", map.listed_objects().count().to_string()),
                ("map_latency_ms", format_milliseconds(health.map_latency)),
                ("tiles_encoded", health.tiles_encoded.to_string()),
            ]);
        }
        values.extend(state.navigation.is_navigator_ready.map(|is_ready| ("navigator_ready", is_ready.to_string())));
        values.extend(state.navigation.get_destination_name().map(|name| ("destination", name.into())));
        let mut status = health.to_status(state.map.is_some());
        if !state.is_active {
            (status.level, status.message) = (DiagnosticStatus::OK, "inactive".into());
        }
        (status.name, status.hardware_id) = ("groundcap".into(), profile.device.clone());
        status.values.extend(values.into_iter().map(|(key, value)| KeyValue { key: key.into(), value }));
        DiagnosticArray { header: Header { stamp: self.host.stamp(), ..Header::default() }, status: vec![status] }
    }
}
