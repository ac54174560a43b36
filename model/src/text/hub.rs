//! Locates a model's files in a directory or in the Hugging Face cache, and downloads the missing ones.
//!
//! The cache layout and the environment variables are those of `huggingface_hub`.

mod client;
mod settings;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use client::{Client, DownloadError};
use settings::Settings;

use super::TextError;

const DEFAULT_REVISION: &str = "main";

/// Returns the directory that holds `files`: `source` itself, or the cached snapshot of the repository `source`.
///
/// `revision` is a commit hash, a branch or a tag.
pub(super) fn locate_files(source: &str, revision: Option<&str>, files: &[&str]) -> Result<PathBuf, TextError> {
    if Path::new(source).is_dir() {
        return Ok(source.into());
    }
    let settings = Settings::from_environment();
    Repository::new(&settings, source, revision)?.fetch_snapshot(files)
}

/// Returns the commit that [`locate_files`] uses, if the cache determines it. Makes no request.
pub(super) fn find_cached_commit(source: &str, revision: Option<&str>, files: &[&str]) -> Option<String> {
    let settings = Settings::from_environment();
    Repository::new(&settings, source, revision).ok().filter(|_| !Path::new(source).is_dir())?.find_cached_commit(files)
}

/// One revision of a model repository.
struct Repository<'a> {
    settings: &'a Settings,
    name: &'a str,
    revision: &'a str,
    cache_directory: PathBuf,
}

impl<'a> Repository<'a> {
    fn new(settings: &'a Settings, name: &'a str, revision: Option<&'a str>) -> Result<Self, TextError> {
        let (owner, model) = (name.split_once('/'))
            .filter(|&(owner, model)| is_valid_name(owner) && is_valid_name(model))
            .ok_or_else(|| TextError::UnknownSource(name.into()))?;
        let revision = revision.unwrap_or(DEFAULT_REVISION);
        if !is_valid_name(revision) {
            return Err(TextError::InvalidRevision(revision.into()));
        }
        let cache_directory = settings.cache_directory.join(format!("models--{owner}--{model}"));
        Ok(Self { settings, name, revision, cache_directory })
    }

    fn fetch_snapshot(&self, files: &[&str]) -> Result<PathBuf, TextError> {
        self.download_missing_files(files).map_err(|cause| TextError::Download {
            name: format!("{} (revision {})", self.name, self.revision),
            cache: self.cache_directory.clone(),
            cause: cause.to_string(),
        })
    }

    fn download_missing_files(&self, files: &[&str]) -> Result<PathBuf, DownloadError> {
        let commit = match self.find_cached_commit(files) {
            Some(commit) => commit,
            None => {
                let commit =
                    Client::new(self.settings)?.fetch_commit(&self.format_url(self.revision, "config.json"))?;
                create_directory(&self.cache_directory.join("refs"))?;
                groundcap_fs::write_file(self.get_ref_path(), &commit)?;
                commit
            }
        };
        let snapshot = self.cache_directory.join("snapshots").join(&commit);
        for file in files.iter().filter(|file| !snapshot.join(file).is_file()) {
            let client = Client::new(self.settings)?;
            create_directory(&snapshot)?;
            let title = format!("{file} of {}", self.name);
            client.download_file(&self.format_url(&commit, file), &snapshot.join(file), &title)?;
        }
        Ok(snapshot)
    }

    fn find_cached_commit(&self, files: &[&str]) -> Option<String> {
        parse_commit(self.revision)
            .or_else(|| parse_commit(&fs::read_to_string(self.get_ref_path()).ok()?))
            .or_else(|| (self.revision == DEFAULT_REVISION).then(|| self.find_only_snapshot(files))?)
    }

    /// Returns the commit of the only cached snapshot that has all `files`. A download by commit hash writes no ref, so
    /// this lets models without a pinned revision use its snapshot.
    fn find_only_snapshot(&self, files: &[&str]) -> Option<String> {
        let entries = fs::read_dir(self.cache_directory.join("snapshots")).ok()?.flatten();
        let mut complete = entries.filter(|entry| files.iter().all(|file| entry.path().join(file).is_file()));
        let (Some(snapshot), None) = (complete.next(), complete.next()) else { return None };
        parse_commit(snapshot.file_name().to_str()?)
    }

    fn get_ref_path(&self) -> PathBuf {
        self.cache_directory.join("refs").join(self.revision)
    }

    fn format_url(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{revision}/{file}", self.settings.endpoint, self.name)
    }
}

/// Whether `name` is safe as one component of a path and of a URL.
fn is_valid_name(name: &str) -> bool {
    name.starts_with(|character: char| character.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}

fn parse_commit(text: &str) -> Option<String> {
    parse_hex_digest(text.trim(), 40)
}

fn parse_hex_digest(text: &str, length: usize) -> Option<String> {
    (text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| text.to_ascii_lowercase())
}

fn create_directory(path: &Path) -> Result<(), groundcap_fs::Error> {
    fs::create_dir_all(path).map_err(|cause| groundcap_fs::Error { path: path.into(), cause })
}
