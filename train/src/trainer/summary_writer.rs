//! Writes scalars to TensorBoard event files: protocol buffers in checksummed records.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use prost::Message;

use crate::{Error, Result};

const SESSION_START: i32 = 1;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(super) struct SummaryWriter {
    path: PathBuf,
    file: File,
}

impl SummaryWriter {
    /// Creates an event file in `directory`. TensorBoard discards the events of earlier files from `first_step` on.
    pub fn create(directory: &Path, first_step: usize) -> Result<Self> {
        let path = directory.join(format!("events.out.tfevents.{:.6}.groundcap", get_wall_time()));
        let file = fs::create_dir_all(directory).and_then(|()| File::create(&path)).map_err(Error::with_path(&path))?;
        let mut writer = Self { path, file };
        writer.write_event(0, Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        writer.write_event(
            first_step,
            Event { session_log: Some(SessionLog { status: SESSION_START }), ..Event::default() },
        )?;
        Ok(writer)
    }

    pub fn add_scalars(&mut self, step: usize, scalars: impl Iterator<Item = (String, f32)>) -> Result<()> {
        let value = scalars.map(|(tag, value)| Scalar { tag, simple_value: Some(value) }).collect();
        self.write_event(step, Event { summary: Some(Summary { value }), ..Event::default() })
    }

    fn write_event(&mut self, step: usize, event: Event) -> Result<()> {
        let event = Event { wall_time: get_wall_time(), step: step as i64, ..event };
        self.file.write_all(&frame_record(&event.encode_to_vec())).map_err(Error::with_path(&self.path))
    }
}

fn get_wall_time() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn frame_record(data: &[u8]) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (data.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), data, &checksum(data)].concat()
}

#[cfg(test)]
mod tests {
    /// The bytes are those of TensorBoard's `RecordWriter`.
    #[test]
    fn record_framing_matches_tensorboard() {
        assert_eq!(
            super::frame_record(b"loss"),
            [4, 0, 0, 0, 0, 0, 0, 0, 66, 69, 82, 4, 108, 111, 115, 115, 193, 95, 243, 242]
        );
    }
}
