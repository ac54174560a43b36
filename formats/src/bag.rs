//! ROS 2 bags: rosbag2 directories and single storage files, in MCAP or SQLite.

mod compression;
mod directory;
mod mcap;
mod schemas;
mod sqlite;
mod writer;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use groundcap_scene::messages::Message;
use tempfile::{NamedTempFile, TempPath};
pub use writer::BagWriter;

use crate::files::with_path;
use crate::{Error, ErrorKind};

const ROS1_MAGIC: &[u8] = b"#ROSBAG";

#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub name: String,
    /// The ROS type name, such as `sensor_msgs/msg/PointCloud2`.
    pub type_name: String,
    pub is_latched: bool,
    pub messages: u64,
}

/// One recorded message.
pub struct Record<'a> {
    pub topic: &'a Topic,
    /// The log time, in nanoseconds.
    pub time: u64,
    /// The CDR-serialised message.
    pub data: Vec<u8>,
}

/// A defect that does not prevent reading the rest of the bag.
#[derive(Debug, thiserror::Error)]
pub enum BagWarning {
    #[error("{0}: the file is truncated; reading its complete messages")]
    Truncated(PathBuf),
    #[error("{0}: metadata.yaml lists this file, but it does not exist; skipping it")]
    Missing(PathBuf),
    #[error("{0}; reading every storage file in the directory instead")]
    Metadata(Error),
}

/// An open bag. Only its index is in memory.
pub struct Bag {
    /// Sorted by start time.
    storage_files: Vec<StorageFile>,
    topics: Vec<Topic>,
    files: Vec<PathBuf>,
    warnings: Vec<BagWarning>,
}

/// One storage file of a bag.
struct StorageFile {
    path: PathBuf,
    /// The decompressed copy of a file that uses rosbag2's `file` compression mode.
    decompressed_copy: Option<TempPath>,
    summary: Summary,
    storage: Storage,
}

enum Storage {
    Mcap(mcap::Index),
    Sqlite,
}

/// The channels and the start time of a storage file.
#[derive(Default)]
struct Summary {
    /// By channel id.
    channels: BTreeMap<i64, Topic>,
    start_time: Option<u64>,
    is_truncated: bool,
}

/// Called with a message's channel id, log time and stored bytes.
type MessageVisitor<'a> = &'a mut dyn FnMut(i64, u64, Vec<u8>) -> Result<ControlFlow<()>, ErrorKind>;

impl Topic {
    fn new(name: String, type_name: String, qos_profiles: &str) -> Self {
        // Recorders before Jazzy write policies as numbers.
        let is_latched =
            ["durability: 1", "durability: transient_local"].iter().any(|policy| qos_profiles.contains(policy));
        Self { name, type_name, is_latched, messages: 0 }
    }

    /// Whether the topic has at least one message, and its type is `M`.
    pub fn has_messages_of<M: Message>(&self) -> bool {
        self.messages > 0 && self.type_name == M::TYPE_NAME
    }
}

impl Bag {
    /// Whether `path` is a directory, or has the file name of a bag.
    pub fn is_bag(path: &Path) -> bool {
        path.is_dir() || directory::is_storage_file(path) || path.ends_with(directory::METADATA_FILE_NAME)
    }

    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let mut warnings = Vec::new();
        let (mut files, metadata) = directory::list_files(path.as_ref(), &mut warnings)?;
        let mut storage_files = Vec::new();
        for file in &files {
            match with_path(file, || StorageFile::open(file)) {
                Ok(storage_file) => {
                    warnings.extend(storage_file.summary.is_truncated.then(|| BagWarning::Truncated(file.clone())));
                    storage_files.push(storage_file);
                }
                // A killed recorder may leave its last storage file empty.
                Err(Error { path, kind: ErrorKind::Empty | ErrorKind::Truncated }) if files.len() > 1 => {
                    warnings.push(BagWarning::Truncated(path));
                }
                Err(error) => return Err(error),
            }
        }
        storage_files.sort_by_key(|storage_file| storage_file.summary.start_time);

        let mut topics = BTreeMap::new();
        for channel in storage_files.iter().flat_map(|storage_file| storage_file.summary.channels.values()) {
            let create_topic = || Topic { messages: 0, ..channel.clone() };
            let topic = topics.entry((&channel.name, &channel.type_name)).or_insert_with(create_topic);
            topic.messages += channel.messages;
            topic.is_latched |= channel.is_latched;
        }
        let topics = topics.into_values().collect();
        files.extend(metadata);
        Ok(Self { storage_files, topics, files, warnings })
    }

    /// Sorted by name.
    pub fn topics(&self) -> &[Topic] {
        &self.topics
    }

    /// Returns the storage files and the metadata file.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn warnings(&self) -> &[BagWarning] {
        &self.warnings
    }

    /// Returns the log time of the first message, in nanoseconds.
    pub fn start_time(&self) -> u64 {
        self.storage_files.iter().find_map(|storage_file| storage_file.summary.start_time).unwrap_or(0)
    }

    /// Streams the messages of `topics`, sorted by log time, until `visit` returns `Break`.
    pub fn read<'a>(
        &self,
        topics: &[&'a Topic],
        mut visit: impl FnMut(Record<'a>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        for storage_file in &self.storage_files {
            let find_topic = |channel: &Topic| {
                topics.iter().copied().find(|topic| topic.name == channel.name && topic.type_name == channel.type_name)
            };
            let requested: BTreeMap<i64, &Topic> = storage_file
                .summary
                .channels
                .iter()
                .filter_map(|(&id, channel)| Some((id, find_topic(channel)?)))
                .collect();
            let mut forward_message = |channel, time, stored| match requested.get(&channel) {
                Some(topic) => Ok(visit(Record { topic, time, data: compression::decompress_message(stored)? })),
                None => Ok(ControlFlow::Continue(())),
            };
            let channels: Vec<i64> = requested.keys().copied().collect();
            if !channels.is_empty()
                && with_path(&storage_file.path, || storage_file.read_messages(&channels, &mut forward_message))?
                    .is_break()
            {
                break;
            }
        }
        Ok(())
    }
}

impl StorageFile {
    fn open(path: &Path) -> Result<Self, ErrorKind> {
        let (mut decompressed_copy, mut is_truncated) = (None, false);
        if read_magic(path)?.starts_with(compression::ZSTD_MAGIC) {
            let mut copy = NamedTempFile::new()?;
            is_truncated = !compression::decompress_zstd(BufReader::new(File::open(path)?), &mut copy, u64::MAX)?;
            decompressed_copy = Some(copy.into_temp_path());
        }
        let storage_path = decompressed_copy.as_deref().unwrap_or(path);
        let (mut summary, storage) = match read_magic(storage_path)? {
            start if start.is_empty() => {
                return Err(if is_truncated { ErrorKind::Truncated } else { ErrorKind::Empty });
            }
            start if start == mcap::MAGIC => {
                mcap::read_index(storage_path).map(|(summary, index)| (summary, Storage::Mcap(index)))?
            }
            start if start == sqlite::MAGIC => (sqlite::read_summary(storage_path)?, Storage::Sqlite),
            start if start.starts_with(ROS1_MAGIC) => return Err(ErrorKind::Ros1Bag),
            _ => return Err(ErrorKind::NotABag),
        };
        summary.is_truncated |= is_truncated;
        Ok(Self { path: path.into(), decompressed_copy, summary, storage })
    }

    fn read_messages(&self, channels: &[i64], visit: MessageVisitor) -> Result<ControlFlow<()>, ErrorKind> {
        let storage_path = self.decompressed_copy.as_deref().unwrap_or(&self.path);
        match &self.storage {
            Storage::Mcap(index) => index.read_messages(storage_path, channels, visit),
            Storage::Sqlite => sqlite::read_messages(storage_path, self.summary.is_truncated, channels, visit),
        }
    }
}

impl Summary {
    fn add_messages(&mut self, channel: i64, messages: u64, time: u64) {
        self.channels.entry(channel).and_modify(|topic| topic.messages += messages);
        self.start_time = Some(self.start_time.map_or(time, |start| start.min(time)));
    }
}

fn read_magic(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(8).read_to_end(&mut bytes)?;
    Ok(bytes)
}
