//! rosbag2's `file` and `message` compression modes.

use std::io::{self, BufRead, Read, Write};

use crate::ErrorKind;

pub const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// The maximum decompressed size of a chunk or a message.
pub const MAX_BYTES: u64 = 2 << 30;

/// Decompresses the available input. Returns `false` if it is truncated.
pub fn decompress_zstd(compressed: impl BufRead, output: &mut impl Write, limit: u64) -> Result<bool, ErrorKind> {
    match io::copy(&mut zstd::Decoder::with_buffer(compressed)?.take(limit), output) {
        Ok(size) if size == limit => Err(ErrorKind::TooLarge(limit)),
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        Err(error) if error.raw_os_error().is_some() => Err(error.into()),
        Err(_) => Err(ErrorKind::Compression),
    }
}

/// Decompresses a message that starts with the zstd magic number, which is never a valid CDR header.
pub fn decompress_message(stored: Vec<u8>) -> Result<Vec<u8>, ErrorKind> {
    if !stored.starts_with(ZSTD_MAGIC) {
        return Ok(stored);
    }
    let mut decompressed = Vec::new();
    decompress_zstd(stored.as_slice(), &mut decompressed, MAX_BYTES)?
        .then_some(decompressed)
        .ok_or(ErrorKind::Compression)
}
