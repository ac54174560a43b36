//! METEOR's word lists, which `scripts/fetch-meteor` downloads to the user's cache directory.

use std::env;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::data::store::DataError;

/// Each line is a phrase and its paraphrases, separated by tabs.
const PARAPHRASES: &str = "paraphrases.tsv";

pub struct MeteorTables {
    directory: PathBuf,
}

impl MeteorTables {
    pub fn find() -> Option<Self> {
        let named = env::var_os("XDG_CACHE_HOME").filter(|directory| !directory.is_empty()).map(PathBuf::from);
        let directory = named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("groundcap/meteor-1.5");
        directory.is_dir().then_some(Self { directory })
    }

    fn read_table<T>(&self, file: &str, read: impl FnOnce(&PathBuf) -> io::Result<T>) -> Result<T, DataError> {
        let path = self.directory.join(file);
        read(&path).map_err(|cause| DataError::MeteorTable { path, cause })
    }

    pub(super) fn read_text(&self, file: &str) -> Result<String, DataError> {
        self.read_table(file, |path| fs::read_to_string(path))
    }

    /// Returns the paraphrases among `phrases`, in the table's order. The table is streamed, and never held in memory.
    pub(super) fn read_paraphrases<'a>(
        &self,
        phrases: &FxHashSet<&'a str>,
    ) -> Result<FxHashMap<&'a str, Vec<&'a str>>, DataError> {
        self.read_table(PARAPHRASES, |path| {
            let mut table = BufReader::with_capacity(1 << 18, File::open(path)?);
            let (mut found, mut cells) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
            while table.read_until(b'\t', &mut cells)? > 0 {
                let known = |cell: &[u8]| phrases.get(str::from_utf8(cell.trim_ascii_end()).ok()?).copied();
                if let Some(phrase) = known(&cells) {
                    cells.clear();
                    table.read_until(b'\n', &mut cells)?;
                    found.entry(phrase).or_default().extend(cells.split(|&byte| byte == b'\t').filter_map(known));
                } else {
                    table.skip_until(b'\n')?;
                }
                cells.clear();
            }
            Ok(found)
        })
    }
}

/// Yields the entries of a file with alternating key and value lines.
pub(super) fn iter_line_pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut lines = text.lines();
    std::iter::from_fn(move || lines.next().zip(lines.next()))
}
