//! Tests of bags that are split, compressed, without metadata, unsorted or truncated.

use std::fs::{self, File};
use std::io::BufWriter;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use groundcap_formats::bag::{Bag, BagWriter};
use groundcap_formats::{Error, OutputFile};
use groundcap_scene::messages::{Message, Text};
use mcap::records::MessageHeader;
use mcap::{Compression, WriteOptions};

const TOPICS: [&str; 2] = ["/even", "/odd"];
const SCHEMA: &str = "
    CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT, type TEXT, offered_qos_profiles TEXT);
    CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER, data BLOB);
    CREATE INDEX timestamp_idx ON messages (timestamp ASC);
    INSERT INTO topics VALUES (0, '/even', 'std_msgs/msg/String', '- durability: 1'),
                              (1, '/odd', 'std_msgs/msg/String', '');";

/// Returns a message whose content is a function of `time`. Twenty messages fill one MCAP chunk.
fn create_message(time: u64) -> Text {
    Text { data: (0..9000).map(|word| format!("{:05} ", (word * word + time) % 4999)).collect() }
}

fn write_mcap(path: &Path, times: impl Iterator<Item = u64>) {
    let mut writer = BagWriter::new(OutputFile::create(path, &[]).unwrap()).unwrap();
    times.for_each(|time| writer.write(TOPICS[time as usize % 2], time % 2 == 0, time, &create_message(time)).unwrap());
    writer.finish().unwrap();
}

/// Writes with the `mcap` crate's `options`, as other recorders do.
fn write_mcap_with(options: WriteOptions, path: &Path, times: impl Iterator<Item = u64>) {
    let mut writer = options.create(BufWriter::new(File::create(path).unwrap())).unwrap();
    let schema = writer.add_schema(Text::TYPE_NAME, "ros2msg", b"string data").unwrap();
    for time in times {
        let (topic, durability) = [(TOPICS[0], "transient_local"), (TOPICS[1], "volatile")][time as usize % 2];
        let qos = [("offered_qos_profiles".into(), format!("- durability: {durability}"))];
        let channel_id = writer.add_channel(schema, topic, "cdr", &qos.into()).unwrap();
        let header = MessageHeader { channel_id, sequence: 0, log_time: time, publish_time: 0 };
        writer.write_to_known_channel(&header, &create_message(time).to_cdr().unwrap()).unwrap();
    }
}

fn write_sqlite(path: &Path, times: impl Iterator<Item = u64>, store: fn(Vec<u8>) -> Vec<u8>) {
    let database = rusqlite::Connection::open(path).unwrap();
    database.execute_batch(&format!("PRAGMA synchronous = OFF; {SCHEMA}")).unwrap();
    for time in times {
        let row = (time as i64 % 2, time as i64, store(create_message(time).to_cdr().unwrap()));
        database.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?)", row).unwrap();
    }
}

fn compress_bytes(plain: Vec<u8>) -> Vec<u8> {
    zstd::encode_all(plain.as_slice(), 1).unwrap()
}

fn compress_file(path: &Path) -> PathBuf {
    let compressed = PathBuf::from(format!("{}.zstd", path.display()));
    fs::write(&compressed, compress_bytes(fs::read(path).unwrap())).unwrap();
    compressed
}

/// Checks the content of each message, and returns the log times and the bag's warnings.
fn read_times(path: &Path) -> Result<(Vec<u64>, String), Error> {
    let (bag, mut times) = (Bag::open(path)?, Vec::new());
    bag.read(&bag.topics().iter().collect::<Vec<_>>(), |record| {
        assert_eq!(record.topic.name, TOPICS[record.time as usize % 2]);
        assert_eq!(record.topic.is_latched, record.time % 2 == 0);
        assert!(Text::from_cdr(&record.data).unwrap() == create_message(record.time));
        times.push(record.time);
        ControlFlow::Continue(())
    })?;
    Ok((times, bag.warnings().iter().map(ToString::to_string).collect()))
}

fn assert_message_times(path: &Path, times: Range<u64>, warning: &str) {
    let (read, warnings) = read_times(path).unwrap();
    assert_eq!(read, Vec::from_iter(times), "{}", path.display());
    assert!(warnings.contains(warning) && warnings.is_empty() == warning.is_empty(), "{warnings}");
}

#[test]
fn every_storage_yields_messages_in_time_order() {
    let directory = tempfile::tempdir().unwrap();
    let [mcap, sqlite, by_message] = ["a.mcap", "what? 100%.db3", "c.db3"].map(|name| directory.path().join(name));
    let topic_by_topic = || (0..50).step_by(2).chain((1..50).step_by(2));
    write_mcap(&mcap, topic_by_topic());
    write_sqlite(&sqlite, topic_by_topic(), |plain| plain);
    write_sqlite(&by_message, topic_by_topic(), compress_bytes);
    for path in [compress_file(&mcap), compress_file(&sqlite), mcap, sqlite, by_message] {
        assert_message_times(&path, 0..50, "");
        let counts: Vec<u64> = Bag::open(path).unwrap().topics().iter().map(|topic| topic.messages).collect();
        assert_eq!(counts, [25, 25]);
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 5);
}

#[test]
fn an_mcap_file_needs_no_chunks_indexes_or_summary_and_may_end_in_zeros() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.mcap");
    let plain = || WriteOptions::new().compression(None);
    for options in [
        plain(),
        plain().compression(Some(Compression::Zstd)),
        plain().use_chunks(false),
        plain().emit_message_indexes(false),
        plain().emit_chunk_indexes(false),
        plain().emit_summary_records(false),
        plain().repeat_schemas(false),
    ] {
        write_mcap_with(options, &path, (0..50).step_by(2).chain((1..50).step_by(2)));
        assert_message_times(&path, 0..50, "");
        assert!(Bag::open(&path).unwrap().topics().iter().all(|topic| topic.messages == 25));
        let mut bytes = fs::read(&path).unwrap();
        bytes.splice(bytes.len() - 37.., [0; 4096]);
        fs::write(&path, bytes).unwrap();
        assert_message_times(&path, 0..50, "truncated");
    }
}

#[test]
fn a_split_bag_is_read_with_or_without_its_metadata() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str| directory.path().join(name);
    assert!(read_times(directory.path()).unwrap_err().to_string().contains("no .mcap or .db3 file"));
    write_mcap(&file("run_9.mcap"), 0..4);
    write_mcap(&file("run_10.mcap"), 4..8);
    compress_file(&file("run_9.mcap"));
    assert_message_times(directory.path(), 0..8, "");

    let list = |names| format!("rosbag2_bagfile_information:\n  version: 4\n  relative_file_paths: [{names}]\n");
    fs::write(file("metadata.yaml"), list("run/run_9.mcap.zstd")).unwrap();
    assert_message_times(&file("metadata.yaml"), 0..4, "");
    fs::write(file("metadata.yaml"), list("run_8.mcap, run_10.mcap")).unwrap();
    assert_message_times(directory.path(), 4..8, "run_8.mcap: metadata.yaml lists this file, but it does not exist");
    fs::write(file("metadata.yaml"), "").unwrap();
    assert_message_times(directory.path(), 0..8, "reading every storage file");
    fs::write(file("run_11.mcap"), "").unwrap();
    assert_message_times(directory.path(), 0..8, "run_11.mcap: the file is truncated");
}

#[test]
fn truncated_bag_yields_its_complete_messages() {
    let directory = tempfile::tempdir().unwrap();
    let [mcap, sqlite, truncated] = ["a.mcap", "b.db3", "truncated.mcap"].map(|name| directory.path().join(name));
    write_mcap(&mcap, 0..50);
    write_sqlite(&sqlite, 0..50, |plain| plain);
    for (path, max_lost_count) in [(compress_file(&sqlite), 5), (sqlite, 3), (mcap, 20)] {
        let complete = fs::read(&path).unwrap();
        for tenths in [3, 6, 9] {
            fs::write(&truncated, &complete[..complete.len() * tenths / 10]).unwrap();
            let count = read_times(&truncated).unwrap().0.len();
            assert!(count + max_lost_count >= 5 * tenths, "{}: {count} of {}", path.display(), 5 * tenths);
            assert_message_times(&truncated, 0..count as u64, "truncated");
        }
    }
}

#[test]
fn corrupt_mcap_never_panics() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.mcap");
    let mut writer = BagWriter::new(OutputFile::create(&path, &[]).unwrap()).unwrap();
    writer.write("/command", false, 7, &Text { data: "go to the door".into() }).unwrap();
    writer.finish().unwrap();
    let complete = fs::read(&path).unwrap();
    let read_texts = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let (bag, mut texts) = (Bag::open(&path)?, Vec::new());
        let result = bag.read(&bag.topics().iter().collect::<Vec<_>>(), |record| {
            texts.push(Text::from_cdr(&record.data).unwrap().data);
            ControlFlow::Continue(())
        });
        result.map(|()| texts)
    };
    for offset in 0..complete.len() {
        for bytes in [&complete[..offset], &[&complete[..offset], &[0xff], &complete[offset + 1..]].concat()] {
            assert!(read_texts(bytes).unwrap_or_default().iter().all(|text| text == "go to the door"));
        }
    }
    for (bytes, cause) in [("", "empty"), ("#ROSBAG V2.0\n", "rosbags-convert"), ("ply\n", "not a bag")] {
        assert!(read_texts(bytes.as_bytes()).unwrap_err().to_string().contains(cause));
    }
}
