//! The four files of a ScanNet scan, made from a generated room.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use groundcap_synth::Room;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::json;

use crate::data::store::compute_bounding_box;

/// The first groups of every scan. The room's objects follow, so an object's id is not its row among the boxes.
pub const SURFACES: [&str; 2] = ["floor", "wall"];
/// Unlabelled points within this many metres of the floor or of the room's outline are labelled floor or wall.
const SURFACE_DEPTH: f32 = 0.08;
/// A segment is the points of one group in a voxel of this size, in metres.
const SEGMENT_SIDE: f32 = 0.25;

/// The vertices of each segment, by group and voxel.
type Segments = BTreeMap<(Option<usize>, [i32; 3]), Vec<usize>>;

/// Returns the file name suffix and the content of each file.
pub fn build_files(id: &str, room: &Room, seed: u64) -> [(&'static str, Vec<u8>); 4] {
    let mut rng = Pcg64Mcg::seed_from_u64(seed);
    let (sin, cos) = rng.random_range(0.0..TAU).sin_cos();
    let [x, y, z] = [5.0, 5.0, 0.2].map(|max_offset| -rng.random_range(0.0..max_offset));
    let alignment = [cos, -sin, 0.0, x, sin, cos, 0.0, y, 0.0, 0.0, 1.0, z, 0.0, 0.0, 0.0, 1.0];
    let alignment: String = alignment.iter().map(|number| format!("{number:.6} ")).collect();
    let unalign = |position: [f32; 3]| {
        let [a, b, c] = position.map(f64::from);
        [cos * (a - x) + sin * (b - y), cos * (b - y) - sin * (a - x), c - z].map(|value| value as f32)
    };

    let segments = compute_segments(room);
    // As in ScanNet, a segment's id is one of its vertices.
    let mut segment_of_vertex = vec![0; room.cloud.len()];
    segments.values().for_each(|members| members.iter().for_each(|&vertex| segment_of_vertex[vertex] = members[0]));
    let labels = SURFACES.into_iter().chain(room.labels.objects.iter().map(|object| object.class.as_str()));
    let group = |(index, label)| {
        let segment_ids =
            segments.iter().filter(|((group, _), _)| *group == Some(index)).map(|(_, members)| members[0]);
        json!({"id": index, "objectId": index, "segments": segment_ids.collect::<Vec<_>>(), "label": label})
    };
    let segmentation = json!({
        "params": {"kThresh": "0.010000", "segMinVerts": "20"},
        "sceneId": id,
        "segIndices": segment_of_vertex,
    });
    let aggregation = json!({
        "sceneId": format!("scannet.{id}"),
        "appId": "Aggregator.v2",
        "segGroups": labels.enumerate().map(group).collect::<Vec<_>>(),
        "segmentsFile": format!("scannet.{id}_vh_clean_2.0.010000.segs.json"),
    });
    [
        ("_vh_clean_2.ply", serialize_mesh(room, unalign, &segments)),
        (".txt", format!("axisAlignment = {alignment}\nsceneType = Misc.\n").into()),
        ("_vh_clean_2.0.010000.segs.json", segmentation.to_string().into()),
        (".aggregation.json", format!("{aggregation:#}").into()),
    ]
}

fn compute_segments(room: &Room) -> Segments {
    let positions = &room.cloud.positions;
    let outline = compute_bounding_box(positions.iter().copied()).unwrap_or_default();
    let surface = |position: &[f32; 3]| {
        let inset = |axis: usize| outline.size[axis] / 2.0 - (f64::from(position[axis]) - outline.center[axis]).abs();
        [position[2], inset(0).min(inset(1)) as f32].iter().position(|&depth| depth < SURFACE_DEPTH)
    };
    let mut groups: Vec<Option<usize>> = positions.iter().map(surface).collect();
    for (index, object) in room.labels.objects.iter().enumerate() {
        let [start, end] = object.points.unwrap_or_default();
        groups[start..end].fill(Some(SURFACES.len() + index));
    }
    let mut segments = Segments::new();
    for (vertex, (position, group)) in positions.iter().zip(groups).enumerate() {
        segments.entry((group, position.map(|value| (value / SEGMENT_SIDE).floor() as i32))).or_default().push(vertex);
    }
    segments
}

fn serialize_mesh(room: &Room, unalign: impl Fn([f32; 3]) -> [f32; 3], segments: &Segments) -> Vec<u8> {
    let positions = &room.cloud.positions;
    let faces: Vec<[usize; 3]> = segments.values().flat_map(|members| build_faces(positions, members)).collect();
    let header = format!(
        "ply\nformat binary_little_endian 1.0\ncomment VCGLIB generated\nelement vertex {}\nproperty float x\n\
         property float y\nproperty float z\nproperty uchar red\nproperty uchar green\nproperty uchar blue\n\
         property uchar alpha\nelement face {}\nproperty list uchar int vertex_indices\nend_header\n",
        positions.len(),
        faces.len()
    );
    let mut bytes = header.into_bytes();
    for (&position, &[red, green, blue]) in positions.iter().zip(room.cloud.colours.iter().flatten()) {
        bytes.extend(unalign(position).map(f32::to_le_bytes).as_flattened());
        bytes.extend([red, green, blue, u8::MAX]);
    }
    for face in faces {
        bytes.push(3);
        bytes.extend(face.map(|vertex| (vertex as i32).to_le_bytes()).as_flattened());
    }
    bytes
}

/// Connects each vertex of a segment to its two nearest neighbours. The mesh is not watertight.
fn build_faces(positions: &[[f32; 3]], members: &[usize]) -> Vec<[usize; 3]> {
    let face = |&vertex: &usize| {
        let squared_distance =
            |other: usize| (0..3).map(|axis| (positions[other][axis] - positions[vertex][axis]).powi(2)).sum();
        let mut others: Vec<(f32, usize)> =
            members.iter().filter(|&&other| other != vertex).map(|&other| (squared_distance(other), other)).collect();
        (others.len() > 1).then(|| {
            others.select_nth_unstable_by(1, |a, b| a.0.total_cmp(&b.0));
            [vertex, others[0].1, others[1].1]
        })
    };
    members.iter().filter_map(face).collect()
}
