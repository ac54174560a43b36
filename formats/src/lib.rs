//! Readers and writers for scans, meshes, bags, labels, command files and the HTML view.

mod appearance;
pub mod bag;
mod columns;
mod detections;
mod error;
mod files;
mod gltf;
mod html;
mod las;
mod mesh;
mod npy;
mod parameter_file;
mod pcd;
mod ply;
mod scan_file;
mod source;
mod xyz;

use std::path::Path;

use groundcap_scene::labels::Labels;
use groundcap_scene::{Cloud, Scan};
use serde::de::DeserializeOwned;

pub use appearance::{Appearance, Material, Texture, WrapMode};
pub use detections::read_detections;
pub use error::{Error, ErrorKind};
pub use files::OutputFile;
pub use html::View;
pub use parameter_file::{ParameterFilter, ParameterSection, ParameterSelection, parse_parameter};
pub use scan_file::{Mesh, ScanFile, read_mesh};
use source::Source;

/// Reads a scan file as points in metres with z up.
pub fn read_scan(path: impl AsRef<Path>) -> Result<Scan, Error> {
    ScanFile::read(path).map(ScanFile::into_scan)
}

/// Writes a binary PLY file.
pub fn write_ply(path: impl AsRef<Path>, cloud: &Cloud) -> Result<(), Error> {
    OutputFile::create(path.as_ref(), &[])?.write_with(|writer| Ok(ply::write_cloud(writer, cloud)?))
}

pub fn read_text(path: impl AsRef<Path>) -> Result<String, Error> {
    files::read_file(path.as_ref(), Source::read_text)
}

pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T, Error> {
    files::read_file(path.as_ref(), |source| Ok(serde_json::from_reader(std::io::BufReader::new(source))?))
}

pub fn read_labels(path: impl AsRef<Path>) -> Result<Labels, Error> {
    read_json(path)
}

pub fn write_labels(path: impl AsRef<Path>, labels: &Labels) -> Result<(), Error> {
    OutputFile::create(path.as_ref(), &[])?.write_with(|writer| Ok(serde_json::to_writer(writer, labels)?))
}

/// Returns the trimmed, non-blank lines of a text file.
pub fn read_commands(path: impl AsRef<Path>) -> Result<Vec<String>, Error> {
    let text = read_text(path)?;
    Ok(text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect())
}

/// Deserializes each line of a JSON Lines file.
pub fn read_json_lines<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<Vec<T>, Error> {
    files::read_file(path.as_ref(), |source| {
        Ok(serde_json::Deserializer::from_str(&source.read_text()?).into_iter().collect::<Result<_, _>>()?)
    })
}
