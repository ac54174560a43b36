//! Tests of every reader on valid, reformatted, truncated and corrupted files.

#![allow(clippy::unwrap_used)]

mod bags;
mod gltf;
mod las;
mod ply_pcd;
mod shared_files;
mod tables;

use std::path::Path;

use groundcap_formats::{Error, read_scan};
use groundcap_scene::Scan;

/// Writes `bytes` to a temporary file, and calls `read` with its path.
fn with_file<T>(extension: &str, bytes: impl AsRef<[u8]>, read: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::with_suffix(format!(".{extension}")).unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(file.path())
}

fn parse_scan(extension: &str, bytes: impl AsRef<[u8]>) -> Result<Scan, Error> {
    with_file(extension, bytes, |path| read_scan(path))
}

/// Asserts that reading fails with a message that contains the file name and `expected`.
#[track_caller]
fn assert_rejected(extension: &str, bytes: impl AsRef<[u8]>, expected: &str) {
    let message = parse_scan(extension, bytes).map(|scan| scan.stored_points).unwrap_err().to_string();
    assert!(message.contains(&format!(".{extension}: ")) && message.contains(expected), "{message}");
}

#[track_caller]
fn assert_near(actual: [f64; 3], expected: [f64; 3], tolerance: f64) {
    assert!((0..3).all(|axis| (actual[axis] - expected[axis]).abs() <= tolerance), "{actual:?} != {expected:?}");
}

/// Returns `text` with other line ends, whitespace and encodings.
fn encode_variants(text: &str) -> [Vec<u8>; 6] {
    [
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        format!("\u{feff}{text}").into(),
        format!("\n{}", text.replace('\n', " \t\n\n  ")).into(),
        text.trim_end().into(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ]
}
