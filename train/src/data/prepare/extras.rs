//! Inputs that only D3Net uses: mesh normals, multiview features, and Scan2CAD's rotations.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use candle_core::{DType, Tensor};
use groundcap_formats::{ScanFile, read_json};
use half::f16;
use serde::Deserialize;

use super::InputError;
use crate::data::store::ScanRecord;

const ALIGNMENTS: &str = "full_annotations.json";
const LINKS: &str = "aligned_cad2inst_id.json";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "For D3Net")]
pub struct ExtraSources {
    /// Also store the normals of each mesh
    #[arg(long)]
    pub mesh_normals: bool,
    /// A directory with a SCAN.npy of image features for each scan, with a row for each vertex
    #[arg(long, value_name = "DIR")]
    pub multiview: Option<PathBuf>,
    /// The directory with Scan2CAD's full_annotations.json and Scan2Cap's aligned_cad2inst_id.json
    #[arg(long, value_name = "DIR")]
    pub scan2cad: Option<PathBuf>,
}

impl ExtraSources {
    pub(super) fn get_multiview_path(&self, id: &str) -> Option<PathBuf> {
        self.multiview.as_ref().map(|directory| directory.join(format!("{id}.npy")))
    }
}

fn normalise(vector: [f32; 3]) -> [f32; 3] {
    let length = vector.iter().map(|along| along * along).sum::<f32>().sqrt() + 1e-8;
    vector.map(|along| along / length)
}

/// Computes vertex normals as D3Net's reference implementation does: before alignment, and from the last face per
/// vertex and corner index.
pub(super) fn compute_mesh_normals(path: &Path, mesh: &ScanFile) -> Result<Vec<[f32; 3]>, InputError> {
    let positions = &mesh.scan.cloud.positions;
    if mesh.triangles().is_empty() {
        return Err(InputError::new(path, "--mesh-normals requires faces, but the mesh has none"));
    }
    let mut corners = vec![[[0.0; 3]; 3]; positions.len()];
    for triangle in mesh.triangles() {
        let [Some(a), Some(b), Some(c)] = triangle.map(|vertex| positions.get(vertex as usize)) else {
            return Err(InputError::new(path, "a face has a vertex index that is out of range"));
        };
        let normal =
            [(1, 2), (2, 0), (0, 1)].map(|(i, j)| (b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i]));
        (0..3).for_each(|corner| corners[triangle[corner] as usize][corner] = normalise(normal));
    }
    Ok(corners.into_iter().map(|[a, b, c]| normalise([0, 1, 2].map(|axis| a[axis] + b[axis] + c[axis]))).collect())
}

/// Returns the features as row-major f16 bit patterns.
pub(super) fn read_multiview(path: &Path, vertices: usize) -> Result<Vec<u16>, InputError> {
    let make_error =
        |error: candle_core::Error| InputError::new(path, error.to_string().lines().next().unwrap_or_default());
    let features = Tensor::read_npy(path).map_err(make_error)?;
    if !matches!(*features.dims(), [rows, width] if rows == vertices && width > 0) {
        return Err(InputError::new(
            path,
            format!("its shape is {:?}, but the mesh has {vertices} vertices", features.dims()),
        ));
    }
    let values =
        features.to_dtype(DType::F16).and_then(|tensor| tensor.flatten_all()?.to_vec1::<f16>()).map_err(make_error)?;
    if !values.iter().all(|value| value.is_finite()) {
        return Err(InputError::new(path, "values must be finite and within the f16 range (65504)"));
    }
    Ok(values.into_iter().map(f16::to_bits).collect())
}

#[derive(Deserialize)]
struct Alignments {
    id_scan: String,
    aligned_models: Vec<Aligned>,
}

#[derive(Deserialize)]
struct Aligned {
    trs: Pose,
}

#[derive(Deserialize)]
struct Pose {
    /// A quaternion: w, x, y, z.
    rotation: [f32; 4],
}

/// Sets the `rotation` of each object that Scan2CAD aligns a CAD model with.
pub(super) fn add_rotations(directory: &Path, scans: &mut [ScanRecord]) -> Result<(), InputError> {
    let links: HashMap<String, HashMap<usize, i64>> = read_json(directory.join(LINKS))?;
    let mut count = 0;
    for Alignments { id_scan, aligned_models } in read_json::<Vec<Alignments>>(directory.join(ALIGNMENTS))? {
        let Some((scan, links)) = scans.iter_mut().find(|scan| scan.id == id_scan).zip(links.get(&id_scan)) else {
            continue;
        };
        for (model, Aligned { trs }) in aligned_models.into_iter().enumerate() {
            let object = scan.objects.iter_mut().find(|object| links.get(&model) == Some(&object.id.into()));
            if let Some((object, rotation)) = object.zip(quaternion_to_matrix(trs.rotation)) {
                (object.rotation, count) = (Some(rotation), count + 1);
            }
        }
    }
    if count == 0 {
        Err(InputError::new(&directory.join(LINKS), "no CAD model maps to an object of the prepared scans"))
    } else {
        Ok(())
    }
}

fn quaternion_to_matrix([w, x, y, z]: [f32; 4]) -> Option<[f32; 9]> {
    let rows = [
        [w * w + x * x - y * y - z * z, 2.0 * (x * y - w * z), 2.0 * (x * z + w * y)],
        [2.0 * (x * y + w * z), w * w - x * x + y * y - z * z, 2.0 * (y * z - w * x)],
        [2.0 * (x * z - w * y), 2.0 * (y * z + w * x), w * w - x * x - y * y + z * z],
    ];
    let square = w * w + x * x + y * y + z * z;
    square.is_normal().then(|| std::array::from_fn(|at| rows[at / 3][at % 3] / square))
}
