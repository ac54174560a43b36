//! Reads, normalises and validates label files.

use std::collections::BTreeSet;
use std::f64::consts::TAU;
use std::path::{Path, PathBuf};

use groundcap_formats::{read_json, read_labels};
use groundcap_scene::labels::Labels;
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::label_cloud::{self, LabelCloudFile};
use crate::config_check::{CheckResult, check};
use crate::{Error, Result};

/// Each key, with fragments of the names that other tools use for it.
type KeyTable = [(&'static str, &'static [&'static str])];
const FILE_KEYS: &KeyTable = &[("objects", &[]), ("commands", &["sentences", "queries", "utterances", "instructions"])];
const OBJECT_KEYS: &KeyTable = &[
    ("id", &[]),
    ("class", &[]),
    ("center", &[]),
    ("size", &[]),
    ("yaw", &["yaw", "heading", "rot", "angle", "theta", "orientation", "quat"]),
    ("partial", &["partial"]),
    ("points", &["indices", "point_range"]),
    ("colour", &["color"]),
    ("descriptions", &["caption"]),
    ("facts", &[]),
];
const COMMAND_KEYS: &KeyTable =
    &[("text", &[]), ("target", &[]), ("also", &[]), ("anchors", &["landmark"]), ("class", &[]), ("unique", &[])];
/// The minimum Jaro similarity at which an unknown key is reported as a misspelling of a known key.
const MIN_KEY_SIMILARITY: f64 = 0.9;

type Keys = std::collections::BTreeMap<String, IgnoredAny>;

/// The keys of a file, without their values.
#[derive(Deserialize)]
#[serde(expecting = "an object with a list of \"objects\"")]
struct Outline {
    objects: Vec<Keys>,
    commands: Option<Vec<Keys>>,
    #[serde(flatten)]
    others: Keys,
}

enum LabelFile {
    Native(Labels, BTreeSet<String>),
    LabelCloud(LabelCloudFile),
}

/// Returns the labels of each of `paths`, and the keys of objects and commands that are ignored.
pub(super) fn read_label_files(paths: &[PathBuf]) -> Result<(Vec<Labels>, BTreeSet<String>)> {
    let files: Vec<LabelFile> = paths.par_iter().map(|path| read_label_file(path)).collect::<Result<_>>()?;
    let angle_unit = label_cloud::infer_angle_unit(files.iter().filter_map(|file| match file {
        LabelFile::LabelCloud(file) => Some(file),
        LabelFile::Native(..) => None,
    }));
    let (mut all_labels, mut all_ignored_keys) = (Vec::new(), BTreeSet::new());
    for (path, file) in paths.iter().zip(files) {
        let make_error = |problem| Error::Labels { path: path.clone(), problem };
        let mut labels = match file {
            LabelFile::Native(labels, ignored_keys) => {
                all_ignored_keys.extend(ignored_keys);
                labels
            }
            LabelFile::LabelCloud(file) => file.into_labels(angle_unit).map_err(make_error)?,
        };
        normalise_names(&mut labels);
        validate_labels(&labels).map_err(make_error)?;
        all_labels.push(labels);
    }
    Ok((all_labels, all_ignored_keys))
}

fn read_label_file(path: &Path) -> Result<LabelFile> {
    let Outline { objects, commands, others } = read_json(path)?;
    let is_label_cloud = |object: &Keys| {
        !object.contains_key("center") && ["centroid", "vertices"].iter().any(|key| object.contains_key(*key))
    };
    if objects.iter().any(is_label_cloud) {
        return Ok(LabelFile::LabelCloud(read_json(path)?));
    }
    let labels = read_labels(path)?;
    let (mut ignored_keys, make_error) = (BTreeSet::new(), |problem| Error::Labels { path: path.into(), problem });
    if commands.is_none() {
        check_keys(&others, FILE_KEYS, &mut BTreeSet::new()).map_err(make_error)?;
    }
    for (list, items, table) in
        [("objects", objects, OBJECT_KEYS), ("commands", commands.unwrap_or_default(), COMMAND_KEYS)]
    {
        for (index, keys) in items.iter().enumerate() {
            check_keys(keys, table, &mut ignored_keys)
                .map_err(|cause| make_error(format!("{list}[{index}]: {cause}")))?;
        }
    }
    Ok(LabelFile::Native(labels, ignored_keys))
}

/// Accepts unknown `keys`, except a probable misspelling or alias of a missing key of `table`.
fn check_keys(keys: &Keys, table: &KeyTable, ignored_keys: &mut BTreeSet<String>) -> CheckResult {
    for key in keys.keys().filter(|key| !table.iter().any(|(known, _)| known == key)) {
        let lowercase = key.to_lowercase();
        let is_meant = |(known, aliases): &&(&str, &[&str])| {
            let is_similar = strsim::jaro(&lowercase, known) >= MIN_KEY_SIMILARITY;
            !keys.contains_key(*known) && (is_similar || aliases.iter().any(|alias| lowercase.contains(alias)))
        };
        if let Some((known, _)) = table.iter().find(is_meant) {
            return Err(format!("unknown key `{key}`, expected `{known}`"));
        }
        ignored_keys.insert(key.clone());
    }
    Ok(())
}

/// Normalises class and colour names: "Trash_Can" becomes "trash can", and "Gray" becomes "grey".
fn normalise_names(labels: &mut Labels) {
    let normalise = |name: &mut String| {
        *name = name.to_lowercase().replace('_', " ").split_whitespace().collect::<Vec<_>>().join(" ");
    };
    for object in &mut labels.objects {
        normalise(&mut object.class);
        if let Some(colour) = &mut object.colour {
            normalise(colour);
            *colour = colour.replace("gray", "grey");
        }
    }
    labels.commands.iter_mut().filter_map(|command| command.class.as_mut()).for_each(normalise);
}

fn validate_labels(labels: &Labels) -> CheckResult {
    let mut ids = BTreeSet::new();
    for object in &labels.objects {
        let (id, size, yaw) = (object.id, object.bounds.size, object.bounds.yaw);
        check(ids.insert(id), format_args!("several objects have the id {id}"))?;
        check(!object.class.is_empty(), format_args!("object {id}: class must not be empty"))?;
        check(size.iter().all(|&side| side >= 0.0), format_args!("object {id}: size ({size:?}) must not be negative"))?;
        check(
            yaw.abs() <= TAU + 0.01,
            format_args!("object {id}: yaw ({yaw}) must be in radians, from -2 pi to 2 pi"),
        )?;
    }
    for command in &labels.commands {
        let mut references = command.target.iter().chain(&command.also).chain(&command.anchors);
        if let Some(id) = references.find(|id| !ids.contains(id)) {
            return Err(format!("the command {:?} refers to object {id}, which is not listed", command.text));
        }
    }
    Ok(())
}
