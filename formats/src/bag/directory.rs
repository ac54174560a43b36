//! Lists the storage files of a bag directory.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::BagWarning;
use crate::files::{self, with_path};
use crate::{Error, ErrorKind};

pub const METADATA_FILE_NAME: &str = "metadata.yaml";
const EXTENSIONS: [&str; 4] = ["mcap", "db3", "zstd", "bag"];

#[derive(Deserialize)]
struct Metadata {
    rosbag2_bagfile_information: Information,
}

#[derive(Deserialize)]
struct Information {
    relative_file_paths: Vec<PathBuf>,
}

pub fn is_storage_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// Returns the storage files, and the metadata file if there is one.
pub fn list_files(path: &Path, warnings: &mut Vec<BagWarning>) -> Result<(Vec<PathBuf>, Option<PathBuf>), Error> {
    let directory = match path.parent() {
        _ if path.is_dir() => path,
        Some(parent) if path.ends_with(METADATA_FILE_NAME) => &Path::new(".").join(parent),
        _ => return Ok((vec![path.into()], None)),
    };
    let metadata = Some(directory.join(METADATA_FILE_NAME)).filter(|metadata| metadata.exists());
    let listed = metadata.as_deref().map(|metadata| read_metadata_paths(metadata, directory)).transpose();
    let listed = listed.unwrap_or_else(|error| {
        warnings.push(BagWarning::Metadata(error));
        None
    });
    let (mut files, missing): (Vec<_>, Vec<_>) = listed.into_iter().flatten().partition(|file| file.exists());
    if files.is_empty() {
        files = with_path(directory, || find_storage_files(directory))?;
    } else {
        warnings.extend(missing.into_iter().map(BagWarning::Missing));
    }
    Ok((files, metadata))
}

fn read_metadata_paths(metadata: &Path, directory: &Path) -> Result<Vec<PathBuf>, Error> {
    let metadata: Metadata = files::read_file(metadata, |source| Ok(serde_norway::from_str(&source.read_text()?)?))?;
    let paths = metadata.rosbag2_bagfile_information.relative_file_paths;
    // Early versions of rosbag2 prefix the paths with the directory name.
    Ok(paths.iter().filter_map(|path| path.file_name()).map(|name| directory.join(name)).collect())
}

fn find_storage_files(directory: &Path) -> Result<Vec<PathBuf>, ErrorKind> {
    let mut files = directory.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, ErrorKind>>()?;
    // Playing a compressed bag leaves a decompressed copy beside each file.
    files.retain(|file| {
        is_storage_file(file)
            && !Some(file.with_extension("")).is_some_and(|copy| is_storage_file(&copy) && copy.exists())
    });
    files.sort();
    if files.is_empty() { Err(ErrorKind::NoBagFiles) } else { Ok(files) }
}
