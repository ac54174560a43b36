//! Reads the golden files: the committed subsets in this directory, and the full ones under `GROUNDCAP_SHARED`.

use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::path::Path;

use candle_core::{Device, Tensor};

/// Returns the content of the file at `path` under `GROUNDCAP_SHARED`.
pub fn read_shared_file(path: &str) -> Vec<u8> {
    let shared = std::env::var_os("GROUNDCAP_SHARED").unwrap_or("../shared".into());
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(shared).join(path);
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Returns the content of the entry `name` of a zip `archive`.
pub fn extract_entry(archive: &[u8], name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    zip::ZipArchive::new(Cursor::new(archive)).unwrap().by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

/// Returns the tensors and the metadata of a safetensors file.
pub fn parse_safetensors(bytes: &[u8]) -> (HashMap<String, Tensor>, HashMap<String, String>) {
    let metadata = safetensors::SafeTensors::read_metadata(bytes).unwrap().1.metadata().clone().unwrap();
    (candle_core::safetensors::load_buffer(bytes, &Device::Cpu).unwrap(), metadata)
}
