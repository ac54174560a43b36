//! A directory of labelled scans: each a `NAME.ply`, or another scan file, with a `NAME.json` beside it.

mod box_commands;
mod from_store;
mod label_cloud;
mod label_file;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use groundcap_formats::{read_scan, write_labels, write_ply};
use groundcap_scene::labels::{LabelledObject, Labels};
use groundcap_scene::messages::Object;
use groundcap_scene::{Cloud, Scan};
use rayon::prelude::*;

use crate::{Error, Result};
pub(crate) use box_commands::add_missing_commands;
pub use from_store::export_validation_split;

/// In order of preference, where several scan files share a name.
const SCAN_EXTENSIONS: [&str; 9] = ["ply", "pcd", "las", "laz", "npy", "obj", "glb", "xyz", "pts"];
/// At least this fraction of an object's `points` must be within `BOX_MARGIN` metres of its box.
const MIN_FRACTION_IN_BOX: f64 = 0.8;
const BOX_MARGIN: f64 = 0.15;

pub struct LabelledScan {
    /// The scan file, which is read on demand.
    pub path: PathBuf,
    pub labels: Labels,
    /// Another detector's boxes, which an evaluation adds to the map.
    pub detections: Vec<Object>,
}

/// Returns the scans of `directory` sorted by name, with their labels read and validated.
pub fn open(directory: &Path) -> Result<Vec<LabelledScan>> {
    Ok(read_directory(directory)?.0)
}

/// As [`open`]. Also checks each object's `points` against its scan, and warns of label keys that are ignored.
pub(crate) fn open_for_training(directory: &Path) -> Result<Vec<LabelledScan>> {
    let (scans, ignored_keys) = read_directory(directory)?;
    if !ignored_keys.is_empty() {
        log::warn!("{}: ignoring the label keys {}", directory.display(), Vec::from_iter(ignored_keys).join(", "));
    }
    scans.par_iter().try_for_each(LabelledScan::check_point_ranges)?;
    Ok(scans)
}

/// Returns the training scans, and `validation_fraction` of `scans`, rounded up and evenly spaced, for validation.
pub(crate) fn split_scans(
    scans: Vec<LabelledScan>,
    validation_fraction: f32,
) -> (Vec<LabelledScan>, Vec<LabelledScan>) {
    let (mut training, mut validation) = (Vec::new(), Vec::new());
    for (index, scan) in scans.into_iter().enumerate() {
        let is_held_out = (validation.len() as f32) < validation_fraction * (index + 1) as f32;
        if is_held_out { validation.push(scan) } else { training.push(scan) }
    }
    (training, validation)
}

pub fn write(directory: &Path, name: &str, cloud: &Cloud, labels: &Labels) -> Result<()> {
    // The labels are written first, so that an interrupted run leaves no scan without labels.
    write_labels(directory.join(format!("{name}.json")), labels)?;
    Ok(write_ply(directory.join(format!("{name}.ply")), cloud)?)
}

fn read_directory(directory: &Path) -> Result<(Vec<LabelledScan>, BTreeSet<String>)> {
    let (scan_paths, label_paths): (Vec<_>, Vec<_>) = list_file_pairs(directory)?.into_iter().unzip();
    let (labels, ignored_keys) = label_file::read_label_files(&label_paths)?;
    Ok((
        scan_paths
            .into_iter()
            .zip(labels)
            .map(|(path, labels)| LabelledScan { path, labels, detections: Vec::new() })
            .collect(),
        ignored_keys,
    ))
}

/// Returns the paths of each scan and of its labels. Extensions may have any case, and hidden files are skipped.
fn list_file_pairs(directory: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut files_by_stem = BTreeMap::<OsString, BTreeMap<String, PathBuf>>::new();
    for entry in std::fs::read_dir(directory).map_err(Error::with_path(directory))? {
        let path = entry.map_err(Error::with_path(directory))?.path();
        if let (Some(stem), Some(extension)) = (path.file_stem(), path.extension())
            && !stem.as_encoded_bytes().starts_with(b".")
        {
            let files = files_by_stem.entry(stem.into()).or_default();
            if let Some(other) = files.insert(extension.to_string_lossy().to_lowercase(), path.clone()) {
                return Err(Error::Labels {
                    path,
                    problem: format!("the file name differs from {} only in case", other.display()),
                });
            }
        }
    }
    let mut pairs = Vec::new();
    for mut files in files_by_stem.into_values() {
        let has_ply = files.contains_key("ply");
        match (SCAN_EXTENSIONS.iter().find_map(|extension| files.remove(*extension)), files.remove("json")) {
            (Some(scan), Some(labels)) => pairs.push((scan, labels)),
            (Some(path), None) if has_ply => {
                let problem = format!("its labels are missing: expected {}", path.with_extension("json").display());
                return Err(Error::Labels { path, problem });
            }
            (Some(path), None) => log::warn!("{}: skipped, because it has no .json beside it", path.display()),
            (None, Some(path)) => log::warn!("{}: skipped, because it has no scan file beside it", path.display()),
            (None, None) => {}
        }
    }
    pairs.sort();
    if pairs.is_empty() { Err(Error::NoScans(directory.into())) } else { Ok(pairs) }
}

impl LabelledScan {
    pub fn load_scan(&self) -> Result<Scan> {
        Ok(read_scan(&self.path)?)
    }

    /// A point range becomes invalid if the scan is cropped, downsampled or reordered after labelling.
    fn check_point_ranges(&self) -> Result<()> {
        let ranges = || self.labels.objects.iter().filter_map(|object| Some((object, object.points?)));
        if ranges().next().is_none() {
            return Ok(());
        }
        let positions = self.load_scan()?.into_cloud().positions;
        for (object, [start, end]) in ranges() {
            let cause = match positions.get(start..end) {
                None => format!("must be a range within the scan's {} points", positions.len()),
                Some(points) => {
                    let inside = points.iter().filter(|&&point| is_near_box(object, point)).count();
                    if !points.is_empty() && inside as f64 >= MIN_FRACTION_IN_BOX * points.len() as f64 {
                        continue;
                    }
                    format!("has only {inside} of its {} points in the object's box", points.len())
                }
            };
            let problem =
                format!("object {}: points ([{start}, {end}]) {cause}; remove `points` to use the box", object.id);
            return Err(Error::Labels { path: self.path.with_extension("json"), problem });
        }
        Ok(())
    }
}

fn is_near_box(object: &LabelledObject, point: [f32; 3]) -> bool {
    let ([x, y, z], bounds) = (point.map(f64::from), &object.bounds);
    bounds.compute_xy_distance([x, y]) <= BOX_MARGIN
        && (z - bounds.center[2]).abs() <= bounds.size[2] / 2.0 + BOX_MARGIN
}
