//! Reads rosbag2's SQLite files.

use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::{Connection, OpenFlags, Row};

use super::{MessageVisitor, Summary, Topic};
use crate::ErrorKind;

pub const MAGIC: &[u8] = b"SQLite f";

pub fn read_summary(path: &Path) -> Result<Summary, ErrorKind> {
    let mut summary = Summary { is_truncated: detect_truncation(path)?, ..Summary::default() };
    let is_truncated = summary.is_truncated;
    let database = open_database(path).map_err(|kind| if is_truncated { ErrorKind::Truncated } else { kind })?;
    for_each_row(&database, "SELECT * FROM topics", is_truncated, |row| {
        // The first versions of rosbag2 have no QoS column.
        let qos_profiles: String = row.get("offered_qos_profiles").unwrap_or_default();
        summary.channels.insert(row.get("id")?, Topic::new(row.get("name")?, row.get("type")?, &qos_profiles));
        Ok(ControlFlow::Continue(()))
    })
    .map(drop)?;
    // In a truncated file, selecting `data` excludes the incomplete messages.
    let data = if is_truncated { ", data" } else { "" };
    for_each_row(&database, &format!("SELECT topic_id, timestamp{data} FROM messages"), is_truncated, |row| {
        summary.add_messages(row.get(0)?, 1, read_timestamp(row)?);
        Ok(ControlFlow::Continue(()))
    })
    .map(|_| summary)
}

pub fn read_messages(
    path: &Path,
    is_truncated: bool,
    channels: &[i64],
    visit: MessageVisitor,
) -> Result<ControlFlow<()>, ErrorKind> {
    let channels = channels.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
    // Truncation corrupts the timestamp index, but leaves the first rows of the table readable.
    let order = if is_truncated { "id" } else { "timestamp, id" };
    let query =
        format!("SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({channels}) ORDER BY {order}");
    for_each_row(&open_database(path)?, &query, is_truncated, |row| {
        visit(row.get(0)?, read_timestamp(row)?, row.get(2)?)
    })
}

fn read_timestamp(row: &Row) -> rusqlite::Result<u64> {
    row.get(1).map(|time: i64| time.max(0) as u64)
}

/// Returns whether the database at `path` has fewer pages than its header declares.
fn detect_truncation(path: &Path) -> Result<bool, ErrorKind> {
    let (mut file, mut header) = (File::open(path)?, [0; 32]);
    file.read_exact(&mut header)?;
    let read_big_endian = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let page_size = if read_big_endian(&header[16..18]) == 1 { 1 << 16 } else { read_big_endian(&header[16..18]) };
    Ok(file.metadata()?.len() < page_size * read_big_endian(&header[28..32]))
}

fn open_database(path: &Path) -> Result<Connection, ErrorKind> {
    // `immutable` prevents lock files, but would ignore the write-ahead log that a killed recorder leaves.
    let has_wal = Path::new(&[path.as_os_str(), "-wal".as_ref()].join("".as_ref())).exists();
    let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let uri = format!("file:{escaped}?immutable={}", u8::from(!has_wal));
    let database = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    // This pragma lets SQLite open a truncated file. The connection stays read-only.
    database.pragma_update(None, "writable_schema", true)?;
    Ok(database)
}

/// If `is_truncated`, the first SQLite error ends the iteration and is not returned.
fn for_each_row(
    database: &Connection,
    query: &str,
    is_truncated: bool,
    mut visit: impl FnMut(&Row) -> Result<ControlFlow<()>, ErrorKind>,
) -> Result<ControlFlow<()>, ErrorKind> {
    let mut statement =
        database.prepare(query).map_err(|error| if is_truncated { ErrorKind::Truncated } else { error.into() })?;
    let mut rows = statement.query([])?;
    loop {
        match rows.next() {
            Ok(Some(row)) => match visit(row) {
                Ok(ControlFlow::Continue(())) => {}
                Err(ErrorKind::Sqlite(_)) if is_truncated => break,
                end => return end,
            },
            Ok(None) => break,
            Err(_) if is_truncated => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(ControlFlow::Continue(()))
}
