//! Drives the engine in bag time. Every cloud is ingested, but a map is encoded only when a command needs it.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use groundcap_engine::{Command, Engine, Host, Map, Output, Parameters, Severity, Source};
use groundcap_formats::bag::{Bag, Topic};
use groundcap_model::AnyModel;
use groundcap_scene::messages::Time;

use super::events::{self, Content, Event};
use super::topics::Topics;
use crate::bag::is_static;

/// The interval between the recorded timestamps of the commands that are submitted after the bag ends.
const COMMAND_PERIOD: Duration = Duration::from_secs(1);

pub struct Player {
    engine: Engine<AnyModel, BagHost>,
    parameters: Parameters,
}

/// Supplies the bag time to the engine, and buffers its outputs.
struct BagHost(Mutex<PlaybackState>);

#[derive(Default)]
struct PlaybackState {
    /// Nanoseconds of bag time.
    now: u64,
    /// An offset that is added to the steady clock, but not to ROS time.
    extra_wait: Duration,
    published: Vec<Output>,
    unanswered_count: usize,
}

impl BagHost {
    fn lock_state(&self) -> MutexGuard<'_, PlaybackState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Host for BagHost {
    fn elapsed(&self) -> Duration {
        let state = self.lock_state();
        Duration::from_nanos(state.now) + state.extra_wait
    }

    fn stamp(&self) -> Time {
        Time::from_nanos(self.lock_state().now.try_into().unwrap_or(i64::MAX))
    }

    fn publish(&self, output: Output) {
        let mut state = self.lock_state();
        state.unanswered_count -= usize::from(matches!(output, Output::Answer(_)));
        state.published.push(output);
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        std::fs::read(path)
    }

    fn write_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        groundcap_fs::write_file(path, content).map_err(|error| error.cause)
    }
}

impl Player {
    pub fn new(model: AnyModel, parameters: Parameters, start_time: u64) -> Result<Self> {
        let host = BagHost(Mutex::new(PlaybackState { now: start_time, ..PlaybackState::default() }));
        Ok(Self { engine: Engine::new(model, parameters.clone(), host)?, parameters })
    }

    pub fn get_map(&self) -> Option<Arc<Map<AnyModel>>> {
        self.engine.map()
    }

    /// Plays the bag and then `commands`. `on_output` receives every engine output, with its bag time.
    pub fn play(
        &self,
        bag: &Bag,
        topics: &Topics,
        commands: Vec<String>,
        mut on_output: impl FnMut(u64, Output) -> Result<()>,
    ) -> Result<()> {
        let mut flush_outputs = |delay: u64| {
            let published = std::mem::take(&mut self.lock_state().published);
            let now = self.lock_state().now.saturating_add(delay);
            published.into_iter().try_for_each(|output| on_output(now, output))
        };
        let mut warned = HashSet::new();
        events::stream_events(bag, topics, |Event { topic, time, content }| {
            self.advance_time(|state| state.now = state.now.max(time));
            if let Some(warning) = self.dispatch_message(topic, topics, content.map_err(|error| error.to_string()))
                && warned.insert(warning.clone())
            {
                self.engine.host().publish(Output::Log(Severity::Warning, warning));
            }
            self.run_pending_tasks();
            flush_outputs(0)
        })?;

        // The bag has ended, so expire the transform timeout and the update period.
        let max_wait = self.parameters.transform_timeout.max(self.parameters.update_period);
        self.advance_time(|state| state.extra_wait = Duration::from_secs_f64(max_wait) + Duration::from_millis(1));
        self.engine.run_until_idle();
        flush_outputs(0)?;
        // The engine's clock stays at the bag's end, so that the robot's last pose does not expire.
        for (text, number) in commands.into_iter().zip(1..) {
            let delay = number * COMMAND_PERIOD.as_nanos() as u64;
            self.submit_command(text, Source::Command, delay);
            self.run_pending_tasks();
            flush_outputs(delay)?;
        }
        self.engine.close();
        flush_outputs(0)
    }

    fn lock_state(&self) -> MutexGuard<'_, PlaybackState> {
        self.engine.host().lock_state()
    }

    fn advance_time(&self, change: impl FnOnce(&mut PlaybackState)) {
        change(&mut self.lock_state());
        self.engine.tick();
        self.run_pending_tasks();
    }

    fn run_pending_tasks(&self) {
        let is_asked = self.lock_state().unanswered_count > 0;
        // Detections are compared with the cloud at their timestamp, so that a later removal can be detected.
        if is_asked || self.engine.has_new_detections() {
            self.engine.run_until_idle()
        } else {
            self.engine.ingest_clouds()
        }
    }

    /// Submits a command whose send time is `delay` nanoseconds after the current bag time.
    fn submit_command(&self, text: String, source: Source, delay: u64) {
        self.lock_state().unanswered_count += 1;
        let sent_at = Time::from_nanos(self.lock_state().now.saturating_add(delay).try_into().unwrap_or(i64::MAX));
        self.engine.submit_command(Command { text, source, sent_at: Some(sent_at) });
    }

    /// Passes one message to the engine. Returns a warning if it could not be decoded.
    fn dispatch_message(&self, topic: &Topic, topics: &Topics, content: Result<Content, String>) -> Option<String> {
        match content {
            Ok(Content::Cloud(cloud)) => self.engine.push_cloud(&topic.name, cloud),
            Ok(Content::Transforms(message)) => self.engine.push_transforms(&message, is_static(topic)),
            Ok(Content::Detections(message)) => self.engine.push_detections(message),
            Ok(Content::Command(text)) => {
                let source = if topics.speech.contains(&topic) { Source::Speech } else { Source::Command };
                self.submit_command(text, source, 0);
            }
            Err(error) => return Some(format!("{}: {error}, so it is skipped", topic.name)),
        }
        None
    }
}
