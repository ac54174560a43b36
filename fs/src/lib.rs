//! Atomic, durable replacement of files and directories.
//!
//! After a crash or a power failure, the destination holds either its old content or all of the new content. Once
//! `commit` has returned, the new content is on disk.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// An I/O error, with the destination path.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {path}: {cause}")]
pub struct Error {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// Atomically replaces the file at `path` with `content`.
pub fn write_file(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<(), Error> {
    let staged = StagedPath::new(&path)?;
    with_path(path.as_ref(), || fs::write(staged.path(), content))?;
    staged.commit()
}

/// Atomically renames `source`, whose content must be on disk already, and syncs the parent of `destination`.
pub fn rename(source: &Path, destination: &Path) -> Result<(), Error> {
    with_path(destination, || {
        fs::rename(source, destination)?;
        sync_directory(get_parent_directory(destination))
    })
}

/// Returns the directory that contains `path`, which is `.` for a bare file name.
pub fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A temporary path at which the caller creates a file, a directory tree or a symbolic link.
///
/// [`Self::commit`] renames it to the destination. Dropping it without a commit deletes it.
pub struct StagedPath {
    destination: PathBuf,
    temporary_path: PathBuf,
    staging_directory: TempDir,
}

impl StagedPath {
    /// Creates a private staging directory in the parent of `destination`, which must exist.
    pub fn new(destination: impl AsRef<Path>) -> Result<Self, Error> {
        let path = destination.as_ref();
        with_path(path, || {
            let parent = get_parent_directory(path);
            let staging_directory =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
            Ok(Self {
                destination: path.into(),
                temporary_path: staging_directory.path().join("content"),
                staging_directory,
            })
        })
    }

    /// Returns the temporary path. Nothing exists there until the caller creates it.
    pub fn path(&self) -> &Path {
        &self.temporary_path
    }

    /// Syncs the content, renames it to the destination and syncs the parent directory.
    ///
    /// As with `rename(2)`, a directory replaces only an empty directory. A file keeps the permissions of the file
    /// that it replaces. New files get the umask's default, even if a library created them with mode 0600.
    pub fn commit(self) -> Result<(), Error> {
        with_path(&self.destination, || {
            let permissions = match fs::metadata(&self.destination) {
                Ok(replaced) if replaced.is_file() => replaced.permissions(),
                _ => File::create(self.staging_directory.path().join("umask"))?.metadata()?.permissions(),
            };
            sync_tree(&self.temporary_path, &permissions)
        })?;
        rename(&self.temporary_path, &self.destination)
    }
}

/// A buffered writer that replaces its destination on [`Self::commit`].
///
/// The data is in an unlinked file until then, so a process that is killed during a long write leaves no file behind.
pub struct AtomicFile {
    destination: PathBuf,
    writer: BufWriter<File>,
}

impl AtomicFile {
    /// Fails immediately if the parent directory of `destination` is not writable.
    pub fn create(destination: impl AsRef<Path>) -> Result<Self, Error> {
        let path = destination.as_ref();
        let file = with_path(path, || tempfile::tempfile_in(get_parent_directory(path)))?;
        Ok(Self { destination: path.into(), writer: BufWriter::with_capacity(1 << 16, file) })
    }

    pub fn destination(&self) -> &Path {
        &self.destination
    }

    pub fn commit(mut self) -> Result<(), Error> {
        let staged = StagedPath::new(&self.destination)?;
        with_path(&self.destination, || {
            self.writer.rewind()?;
            io::copy(self.writer.get_mut(), &mut File::create_new(staged.path())?)
        })?;
        staged.commit()
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.writer.seek(position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.writer.stream_position()
    }
}

fn with_path<T>(path: &Path, operation: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
    operation().map_err(|cause| Error { path: path.into(), cause })
}

/// Sets `file_permissions` on every file under `path`, and syncs the files and directories.
fn sync_tree(path: &Path, file_permissions: &Permissions) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path(), file_permissions))?;
        sync_directory(path)?;
    } else if metadata.is_file() {
        let file = File::open(path)?;
        // FAT rejects chmod, and gives all files the same mode.
        if metadata.permissions() != *file_permissions {
            file.set_permissions(file_permissions.clone())?;
        }
        file.sync_all()?;
    }
    Ok(())
}

fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // CIFS and some FUSE file systems do not implement fsync for directories.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_entries(directory: &TempDir) -> usize {
        fs::read_dir(directory).unwrap().count()
    }

    fn get_mode(path: impl AsRef<Path>) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn file_is_replaced_only_on_commit_and_keeps_its_permissions() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("map.json");
        write_file(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();

        let mut file = AtomicFile::create(&path).unwrap();
        file.write_all(b"new").unwrap();
        file.flush().unwrap();
        assert_eq!((fs::read(&path).unwrap(), count_entries(&directory)), (b"old".into(), 1));
        file.commit().unwrap();
        assert_eq!((fs::read(&path).unwrap(), count_entries(&directory)), (b"new".into(), 1));
        assert_eq!(get_mode(&path), 0o600);
    }

    #[test]
    fn directory_is_created_with_default_permissions_and_never_replaces_files() {
        let directory = tempfile::tempdir().unwrap();
        let (path, reference) = (directory.path().join("model"), directory.path().join("reference"));
        fs::write(&reference, "").unwrap();
        let stage_directory = |content: &str| {
            let staged = StagedPath::new(&path).unwrap();
            fs::create_dir(staged.path()).unwrap();
            fs::write(staged.path().join("weights"), content).unwrap();
            fs::set_permissions(staged.path().join("weights"), Permissions::from_mode(0o400)).unwrap();
            staged
        };
        drop(stage_directory("uncommitted"));
        assert_eq!(count_entries(&directory), 1);

        stage_directory("first").commit().unwrap();
        assert_eq!(get_mode(path.join("weights")), get_mode(&reference));
        assert_eq!(stage_directory("second").commit().unwrap_err().path, path);
        assert_eq!((fs::read(path.join("weights")).unwrap(), count_entries(&directory)), (b"first".into(), 2));
    }

    #[test]
    fn symbolic_link_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let link = directory.path().join("best");
        for target in ["step-1", "step-2"] {
            let staged = StagedPath::new(&link).unwrap();
            std::os::unix::fs::symlink(target, staged.path()).unwrap();
            staged.commit().unwrap();
            assert_eq!(fs::read_link(&link).unwrap(), Path::new(target));
        }
    }

    #[test]
    fn error_names_the_destination() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("missing/map.json");
        let message = write_file(&path, "").unwrap_err().to_string();
        assert!(message.starts_with(&format!("cannot write {}: No such file", path.display())), "{message}");
    }
}
