//! Writes an MCAP file as rosbag2 would: with schemas, QoS, indexes and a summary.

use std::path::PathBuf;

use groundcap_fs::AtomicFile;
use groundcap_scene::messages::Message;
use mcap::records::MessageHeader;
use mcap::{Compression, WriteOptions, Writer};

use super::mcap::QOS_KEY;
use super::schemas;
use crate::files::with_path;
use crate::{Error, OutputFile};

const INFINITE_DURATION: &str = "\n    sec: 9223372036\n    nsec: 854775807";

/// An MCAP writer. The output file is created by [`Self::finish`].
pub struct BagWriter {
    path: PathBuf,
    writer: Writer<AtomicFile>,
}

impl BagWriter {
    pub fn new(OutputFile(file): OutputFile) -> Result<Self, Error> {
        let options = WriteOptions::new().profile("ros2").compression(Some(Compression::Lz4));
        let path = file.destination().to_owned();
        let writer = with_path(&path, || Ok(options.create(file)?))?;
        Ok(Self { path, writer })
    }

    /// Appends `message` with the log time `time`, in nanoseconds.
    pub fn write<M: Message>(&mut self, topic: &str, is_latched: bool, time: u64, message: &M) -> Result<(), Error> {
        let Self { path, writer } = self;
        with_path(path, || {
            // A schema or a channel that is added again keeps its id.
            let schema = writer.add_schema(M::TYPE_NAME, "ros2msg", schemas::build_schema(M::TYPE_NAME)?.as_bytes())?;
            let channel_id =
                writer.add_channel(schema, topic, "cdr", &[(QOS_KEY.into(), format_qos(is_latched))].into())?;
            let header = MessageHeader { channel_id, sequence: 0, log_time: time, publish_time: time };
            Ok(writer.write_to_known_channel(&header, &message.to_cdr()?)?)
        })
    }

    pub fn finish(self) -> Result<(), Error> {
        let Self { path, mut writer } = self;
        with_path(&path, || Ok(writer.finish()?))?;
        Ok(writer.into_inner().commit()?)
    }
}

/// Formats the QoS policies as integers, which Humble needs and later versions accept: keep last, reliable, automatic.
fn format_qos(is_latched: bool) -> String {
    let (depth, durability) = if is_latched { (1, 1) } else { (100, 2) };
    format!(
        "- history: 1\n  depth: {depth}\n  reliability: 1\n  durability: {durability}\n  deadline:{INFINITE_DURATION}\n  \
         lifespan:{INFINITE_DURATION}\n  liveliness: 1\n  liveliness_lease_duration:{INFINITE_DURATION}\n  \
         avoid_ros_namespace_conventions: false"
    )
}
