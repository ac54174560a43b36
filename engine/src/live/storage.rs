//! Restores the object map from `map_file`, and keeps that file up to date.

use std::borrow::Cow;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use groundcap_scene::{Grounder, Scan};
use nalgebra::Isometry3;

use super::fusion::Layer;
use super::health::WarningKey;
use super::{Engine, Host, Output, Severity, State, lock};
use crate::CloudMode;
use crate::map::{Mapper, ObjectMemory};
use crate::map_file::{MapFile, MapFileError};

/// Changes other than names are written at most this often, and at most at this mean rate, to limit flash wear.
const MIN_SAVE_PERIOD: Duration = Duration::from_secs(2);
const MAX_BYTES_PER_SECOND: f64 = 500e3;

/// The content of the next write, except the names. The mapper updates it, so a write never waits for a build.
#[derive(Default)]
pub struct Storage {
    /// Whether `map_file` exists but failed to load, in which case it is never overwritten.
    is_read_only: bool,
    memory: ObjectMemory,
    cloud: Option<(Arc<Scan>, Isometry3<f64>)>,
    /// The engine's reset count that `memory` and `cloud` belong to.
    reset_count: u64,
    /// The last written header line of the file, which contains its checksum.
    written_header: Vec<u8>,
}

#[derive(Default)]
pub struct SaveSchedule {
    pub has_changes: bool,
    earliest_time: Duration,
}

impl<G: Grounder, H: Host> Engine<G, H> {
    pub(super) fn load_map_file(&self) {
        let parameters = self.get_parameters();
        let path = &parameters.map_file;
        let result = match (!path.is_empty()).then(|| self.host.read_file(Path::new(path))) {
            None => return,
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => return,
            Some(Ok(bytes)) if bytes.is_empty() => return,
            Some(bytes) => {
                bytes.map_err(MapFileError::from).and_then(|bytes| MapFile::decode(&bytes, &parameters.target_frame))
            }
        };
        let (mut mapper_state, mut storage, mut state) =
            (lock(&self.mapper_state), lock(&self.storage), lock(&self.state));
        match result {
            Ok(MapFile { names, memory, cloud, .. }) => {
                let line = format!(
                    "loaded map_file {path} (names: {}, objects: {})",
                    names.iter().count(),
                    memory.count_objects()
                );
                self.host.publish(Output::Log(Severity::Info, line));
                (state.naming.names, storage.memory) = (Arc::new(names.into_owned()), memory.into_owned());
                storage.cloud = cloud.map(|(scan, pose)| (Arc::new(scan.into_owned()), pose));
                mapper_state.mapper.restore_memory(storage.memory.clone());
                if let Some((scan, pose)) = &storage.cloud {
                    state.has_unmapped_points = mapper_state.fusion.restore_cloud(Scan::clone(scan), *pose);
                }
            }
            Err(error) => {
                storage.is_read_only = true;
                let warning = format!(
                    "map_file {path} is not used, and nothing is saved, as {error}; rename it, or change map_file"
                );
                state.health.set_warning(&self.host, WarningKey::MapFile, Some(warning));
            }
        }
    }

    /// Records the state of `mapper`, and the `layers` of a new cloud, for the next write.
    pub(super) fn record_map_for_saving(&self, mapper: &Mapper<G>, layers: Option<&[Layer]>, reset_count: u64) {
        let parameters = self.get_parameters();
        if parameters.map_file.is_empty() {
            return;
        }
        let mut storage = lock(&self.storage);
        if std::mem::replace(&mut storage.reset_count, reset_count) != reset_count {
            storage.cloud = None;
        }
        storage.memory = mapper.get_memory().clone();
        if let Some([layer]) = layers.filter(|_| parameters.cloud_mode == CloudMode::Accumulate) {
            storage.cloud = Some((layer.scan.clone(), layer.pose));
        }
        lock(&self.state).save_schedule.has_changes = true;
    }

    pub(super) fn is_save_due(&self, state: &State<G>) -> bool {
        state.save_schedule.has_changes && self.host.elapsed() >= state.save_schedule.earliest_time
    }

    /// Writes `map_file`, if it is set and its content has changed. An error is a clause of a spoken reply.
    pub(super) fn save_map_file(&self) -> Result<(), &'static str> {
        let (parameters, mut storage) = (self.get_parameters(), lock(&self.storage));
        let mut state = lock(&self.state);
        state.save_schedule.has_changes = false;
        if parameters.map_file.is_empty() || storage.is_read_only {
            return if storage.is_read_only { Err("my map file could not be loaded") } else { Ok(()) };
        } else if storage.reset_count != state.reset_count {
            storage.memory.clear();
            storage.cloud = None;
        }
        let names = state.naming.names.clone();
        drop(state);

        let file = MapFile {
            frame: Cow::Borrowed(&parameters.target_frame),
            names: Cow::Borrowed(&names),
            memory: Cow::Borrowed(&storage.memory),
            cloud: storage.cloud.as_ref().map(|(scan, pose)| (Cow::Borrowed(&**scan), *pose)),
        };
        let mut byte_count = 0;
        let result = file.encode().map_err(std::io::Error::from).and_then(|bytes| {
            let header: Vec<u8> = bytes.iter().copied().take_while(|&byte| byte != b'\n').collect();
            if header != storage.written_header {
                byte_count = bytes.len();
                self.host.write_file(Path::new(&parameters.map_file), &bytes)?;
                storage.written_header = header;
            }
            Ok(())
        });
        let state = &mut *lock(&self.state);
        let period = MIN_SAVE_PERIOD.max(Duration::from_secs_f64(byte_count as f64 / MAX_BYTES_PER_SECOND));
        state.save_schedule.earliest_time = self.host.elapsed() + period;
        state.save_schedule.has_changes |= result.is_err();
        let warning = result
            .as_ref()
            .err()
            .map(|error| format!("cannot write map_file {}: {error}; check its directory", parameters.map_file));
        state.health.set_warning(&self.host, WarningKey::MapFile, warning);
        result.map_err(|_| "I cannot write my map file")
    }
}
