//! Opens and replaces files, and adds the path to every error.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use groundcap_fs::{AtomicFile, get_parent_directory};

use crate::{Error, ErrorKind, Source};

pub fn read_file<T>(path: &Path, parse: impl FnOnce(&mut Source) -> Result<T, ErrorKind>) -> Result<T, Error> {
    with_path(path, || parse(&mut Source::open(path)?))
}

/// Runs `operation`, and adds `path` to its error.
pub fn with_path<T>(path: &Path, operation: impl FnOnce() -> Result<T, ErrorKind>) -> Result<T, Error> {
    operation().map_err(|kind| Error { path: path.into(), kind })
}

/// A command's output file, which is validated before the command's work and replaced atomically after it.
pub struct OutputFile(pub(crate) AtomicFile);

impl OutputFile {
    /// Fails immediately if `path` is not writable, or is the same file as one of `inputs`.
    pub fn create(path: &Path, inputs: &[&Path]) -> Result<Self, Error> {
        if inputs.iter().any(|input| is_same_file(path, input)) {
            return Err(Error { path: path.into(), kind: ErrorKind::InUse });
        }
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(Error { path: path.into(), kind: ErrorKind::NotAFile });
        }
        Ok(Self(AtomicFile::create(path)?))
    }

    /// Writes `content` and commits the file.
    pub fn write(self, content: &[u8]) -> Result<(), Error> {
        self.write_with(|writer| Ok(writer.write_all(content)?))
    }

    /// Passes a writer to `serialize`, and commits the file if that succeeds.
    pub(crate) fn write_with(
        mut self,
        serialize: impl FnOnce(&mut dyn Write) -> Result<(), ErrorKind>,
    ) -> Result<(), Error> {
        serialize(&mut self.0).map_err(|kind| Error { path: self.0.destination().into(), kind })?;
        Ok(self.0.commit()?)
    }
}

/// Compares inodes or, for a file that does not exist yet, the parent's inode and the file name.
fn is_same_file(first: &Path, second: &Path) -> bool {
    let get_inode = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let is_same_inode = |first, second| get_inode(first).is_some_and(|inode| get_inode(second) == Some(inode));
    is_same_inode(first, second)
        || (first.file_name() == second.file_name()
            && is_same_inode(get_parent_directory(first), get_parent_directory(second)))
}
