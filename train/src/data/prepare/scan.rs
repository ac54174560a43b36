//! One raw scan of ScanNet: its mesh, its alignment, and the segments that make up its objects.

use std::path::{Path, PathBuf};

use groundcap_formats::{ScanFile, read_text};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::labels::{self, LabelTable};
use super::{ErrorList, ExtraSources, InputError, Sources, extras};
use crate::data::store::{Arrays, NO_OBJECT, Object, ScanRecord, Split, compute_bounding_box, map_nyu40_to_class};

const MESH: &str = "_vh_clean_2.ply";
const INFO: &str = ".txt";
const SEGMENTS: &str = "_vh_clean_2.0.010000.segs.json";
const GROUPS: &str = ".aggregation.json";
/// Increment this when the stored format of a scan changes, so that existing files are rewritten.
const REVISION: u32 = 1;

/// The first three rows of a 4 x 4 matrix.
type Alignment = [[f64; 4]; 3];
const IDENTITY: Alignment = [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]];

pub struct RawScan<'a> {
    directory: PathBuf,
    id: &'a str,
    split: Split,
    extras: &'a ExtraSources,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Segmentation {
    seg_indices: Vec<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Aggregation {
    seg_groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    object_id: u32,
    label: String,
    segments: Vec<i64>,
}

pub fn get_split_directory(scannet: &Path, split: Split) -> PathBuf {
    scannet.join(if split == Split::Test { "scans_test" } else { "scans" })
}

impl<'a> RawScan<'a> {
    pub fn new(sources: &'a Sources, id: &'a str, split: Split) -> Self {
        Self { directory: get_split_directory(&sources.scannet, split).join(id), id, split, extras: &sources.extras }
    }

    fn get_path(&self, suffix: &str) -> PathBuf {
        self.directory.join(format!("{}{suffix}", self.id))
    }

    /// Returns a hash of the raw files' sizes and modification times and of the options. Fails if a file is missing.
    pub fn compute_fingerprint(&self, table: &LabelTable) -> Result<String, ErrorList> {
        if !self.directory.is_dir() {
            let problem = format!("it is missing, but listed in scannetv2_{}.txt", self.split);
            return Err(ErrorList(vec![InputError::new(&self.directory, problem)]));
        }
        let suffixes: &[&str] = if self.split == Split::Test { &[MESH] } else { &[MESH, INFO, SEGMENTS, GROUPS] };
        let mut errors = ErrorList::default();
        let state = |path: PathBuf| {
            let state = path.metadata().and_then(|file| Ok((file.len(), file.modified()?)));
            errors.record_error(state.map_err(|cause| InputError::new(&path, cause)))
        };
        let states: Vec<_> = suffixes
            .iter()
            .map(|suffix| self.get_path(suffix))
            .chain(self.extras.get_multiview_path(self.id))
            .map(state)
            .collect();
        let normals = if self.extras.mesh_normals { " normals" } else { "" };
        let source = format!("{REVISION} {} {} {} {states:?}{normals}", self.id, self.split, table.hash);
        if errors.0.is_empty() { Ok(blake3::hash(source.as_bytes()).to_string()) } else { Err(errors) }
    }

    pub fn read(&self, table: &LabelTable) -> Result<(ScanRecord, Arrays), ErrorList> {
        let mut errors = ErrorList::default();
        let (arrays, objects) = self.read_arrays_and_objects(table, &mut errors).ok_or(errors)?;
        let (points, hash) = (arrays.positions.len(), arrays.hash());
        Ok((
            ScanRecord {
                id: self.id.into(),
                split: self.split,
                points,
                objects,
                hash,
                extras_hash: arrays.hash_extras(),
            },
            arrays,
        ))
    }

    fn read_arrays_and_objects(&self, table: &LabelTable, errors: &mut ErrorList) -> Option<(Arrays, Vec<Object>)> {
        let mesh = errors.record_error(self.read_mesh());
        if self.split == Split::Test {
            return Some((errors.record_error(self.build_unlabelled_arrays(mesh?, IDENTITY))?, Vec::new()));
        }
        let alignment = errors.record_error(self.read_alignment());
        let (segmentation, aggregation) =
            (errors.record_error(self.read_json(SEGMENTS)), errors.record_error(self.read_json(GROUPS)));
        let mut arrays = errors.record_error(self.build_unlabelled_arrays(mesh?, alignment?))?;
        let members = errors.record_error(self.renumber_segments(&segmentation?, &mut arrays))?;
        let objects = errors.record_error(self.assign_objects(aggregation?, &members, table, &mut arrays))?;
        Some((arrays, objects))
    }

    fn read_json<T: DeserializeOwned>(&self, suffix: &str) -> Result<T, InputError> {
        let path = self.get_path(suffix);
        serde_json::from_str(&read_text(&path)?).map_err(|cause| InputError::new(&path, cause))
    }

    fn read_mesh(&self) -> Result<ScanFile, InputError> {
        let path = self.get_path(MESH);
        let file = ScanFile::read(&path)?;
        match &file.scan {
            scan if scan.stored_points == 0 => Err(InputError::new(&path, "the mesh has no vertices")),
            scan if scan.cloud.len() < scan.stored_points => {
                Err(InputError::new(&path, "some vertices are not finite"))
            }
            scan if scan.cloud.colours.is_none() => Err(InputError::new(&path, "the mesh has no vertex colours")),
            _ => Ok(file),
        }
    }

    fn build_unlabelled_arrays(&self, mesh: ScanFile, alignment: Alignment) -> Result<Arrays, InputError> {
        let align = |[x, y, z]: [f64; 3]| alignment.map(|[a, b, c, d]| (a * x + b * y + c * z + d) as f32);
        let (positions, count) = (mesh.scan.positions().map(align).collect(), mesh.scan.stored_points);
        let normals = self.extras.mesh_normals.then(|| extras::compute_mesh_normals(&self.get_path(MESH), &mesh));
        let multiview = self.extras.get_multiview_path(self.id).map(|path| extras::read_multiview(&path, count));
        Ok(Arrays {
            positions,
            colours: mesh.scan.cloud.colours.unwrap_or_default(),
            objects: vec![NO_OBJECT; count],
            segments: vec![0; count],
            normals: normals.transpose()?.unwrap_or_default(),
            multiview: multiview.transpose()?.unwrap_or_default(),
        })
    }

    fn read_alignment(&self) -> Result<Alignment, InputError> {
        let path = self.get_path(INFO);
        let text = read_text(&path)?;
        let mut entries = text.split(['\n', '\r']).filter_map(|line| line.split_once('='));
        let (_, value) = (entries.find(|(key, _)| key.trim() == "axisAlignment"))
            .ok_or_else(|| InputError::new(&path, "it has no axisAlignment; download the file from ScanNet v2"))?;
        let numbers: Vec<f64> = value.split_whitespace().map(|word| word.parse().unwrap_or(f64::NAN)).collect();
        match numbers.as_chunks() {
            (&[x, y, z, _], []) if numbers.iter().all(|number| number.is_finite()) => Ok([x, y, z]),
            _ => Err(InputError::new(&path, "its axisAlignment is not 16 numbers")),
        }
    }

    /// Renumbers the segments from 0, and returns the vertices of each by its id in the file.
    fn renumber_segments(
        &self,
        file: &Segmentation,
        arrays: &mut Arrays,
    ) -> Result<FxHashMap<i64, Vec<usize>>, InputError> {
        let (listed, vertices) = (file.seg_indices.len(), arrays.positions.len());
        if listed != vertices {
            let problem = format!("it is for {listed} vertices, but the mesh has {vertices}");
            return Err(InputError::new(&self.get_path(SEGMENTS), problem));
        }
        let mut members = FxHashMap::<i64, Vec<usize>>::default();
        for (vertex, &segment) in file.seg_indices.iter().enumerate() {
            let unused = members.len() as u32;
            let members = members.entry(segment).or_default();
            arrays.segments[vertex] = members.first().map_or(unused, |&first| arrays.segments[first]);
            members.push(vertex);
        }
        Ok(members)
    }

    /// Assigns each vertex its object index. A segment in several groups belongs to the last.
    fn assign_objects(
        &self,
        file: Aggregation,
        members: &FxHashMap<i64, Vec<usize>>,
        table: &LabelTable,
        arrays: &mut Arrays,
    ) -> Result<Vec<Object>, InputError> {
        let make_error = |problem: String| InputError::new(&self.get_path(GROUPS), problem);
        if file.seg_groups.len() > NO_OBJECT.into() {
            return Err(make_error(format!("the object count must be at most {NO_OBJECT}")));
        }
        let mut objects: Vec<Object> = Vec::new();
        let (mut object_of_segments, mut object_of_id) = (FxHashMap::default(), FxHashMap::default());
        for Group { object_id: id, label, mut segments } in file.seg_groups {
            segments.sort_unstable();
            segments.dedup();
            if let Some(segment) = segments.iter().find(|segment| !members.contains_key(segment)) {
                return Err(make_error(format!("object {id} references segment {segment}, which has no vertices")));
            }
            let vertices = || segments.iter().flat_map(|segment| &members[segment]);
            let Some(bounds) = compute_bounding_box(vertices().map(|&vertex| arrays.positions[vertex])) else {
                continue;
            };
            let index = *object_of_segments.entry(segments.clone()).or_insert(objects.len());
            if object_of_id.insert(id, index).is_some_and(|earlier| earlier != index) {
                return Err(make_error(format!("several objects have the id {id}")));
            }
            if let Some(earlier) = objects.get_mut(index) {
                earlier.repeated_as.push(id);
                continue;
            }
            let unknown = || make_error(format!("the label \"{label:.60}\" of object {id} is not in {}", labels::FILE));
            let row = table.get(&label).ok_or_else(unknown)?;
            vertices().for_each(|&vertex| arrays.objects[vertex] = index as u16);
            let (category, nyu40, class) = (row.category.clone(), row.nyu40id, map_nyu40_to_class(row.nyu40id));
            objects.push(Object { id, repeated_as: Vec::new(), label, category, nyu40, class, bounds, rotation: None });
        }
        Ok(objects)
    }
}
