//! Selects the reader for a scan file, and converts its content to metres with z up.

use std::fs::File;
use std::path::Path;

use groundcap_fs::get_parent_directory;
use groundcap_scene::Scan;

use crate::files::{read_file, with_path};
use crate::{Appearance, Error, ErrorKind, gltf, las, mesh, npy, pcd, ply, xyz};

/// The content of a scan file, in the file's own axes and units.
#[derive(Clone, Debug, PartialEq)]
pub struct ScanFile {
    /// The points, or the vertices of a mesh.
    pub scan: Scan,
    /// Whether the format specifies y as the up axis.
    pub is_y_up: bool,
    /// The length unit of each axis: 1 unless the file declares another.
    pub metres_per_unit: [f64; 3],
    pub(crate) triangles: Vec<[u32; 3]>,
    pub(crate) appearance: Option<Appearance>,
}

/// A triangle mesh in metres with z up.
#[derive(Clone, Debug, PartialEq)]
pub struct Mesh {
    pub positions: Vec<[f32; 3]>,
    /// Indices into `positions`, in counter-clockwise order.
    pub triangles: Vec<[u32; 3]>,
    pub appearance: Appearance,
}

impl ScanFile {
    /// Selects the format by the file extension. An unknown extension is read as PLY.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str().unwrap_or_default() {
            "pcd" => read_file(path, pcd::read_pcd).map(Self::from),
            "npy" => read_file(path, npy::read_npy).map(Self::from),
            "las" | "laz" => with_path(path, || las::read_las(File::open(path)?)),
            _ if Self::is_gltf_path(path) => read_gltf_file(path),
            "xyz" | "xyzn" | "xyzrgb" | "pts" | "txt" | "asc" | "csv" | "tsv" => read_file(path, |source| {
                if source.starts_with(b"ply")? { ply::read_ply(source) } else { xyz::read_xyz(source).map(Self::from) }
            }),
            _ => read_file(path, ply::read_ply),
        }
    }

    /// Whether `path` has the extension of a glTF file, whose up axis is y.
    pub fn is_gltf_path(path: &Path) -> bool {
        path.extension()
            .is_some_and(|extension| ["glb", "gltf"].iter().any(|name| extension.eq_ignore_ascii_case(name)))
    }

    /// Indices into the stored points.
    pub fn triangles(&self) -> &[[u32; 3]] {
        &self.triangles
    }

    /// Applies `is_y_up` and `metres_per_unit`, and samples additional points on large triangles.
    pub fn into_scan(mut self) -> Scan {
        self.convert_to_z_up_metres();
        mesh::sample_triangles(&mut self.scan, &self.triangles, self.appearance.as_ref());
        self.scan
    }

    fn convert_to_z_up_metres(&mut self) {
        let [x_scale, y_scale, z_scale] = self.metres_per_unit;
        if self.metres_per_unit != [1.0; 3] {
            self.scan.apply_linear_map(|[x, y, z]| [x * x_scale, y * y_scale, z * z_scale]);
        }
        if self.is_y_up {
            self.scan.apply_linear_map(|[x, y, z]| [x, -z, y]);
        }
    }
}

impl From<Scan> for ScanFile {
    fn from(scan: Scan) -> Self {
        Self { scan, is_y_up: false, metres_per_unit: [1.0; 3], triangles: Vec::new(), appearance: None }
    }
}

/// Reads a `.glb` or `.gltf` file as one mesh, with the node transforms applied.
pub fn read_mesh(path: impl AsRef<Path>) -> Result<Mesh, Error> {
    let mut file = read_gltf_file(path.as_ref())?;
    if file.scan.cloud.len() != file.scan.stored_points {
        return Err(Error { path: path.as_ref().into(), kind: ErrorKind::NonFiniteVertex });
    }
    file.convert_to_z_up_metres();
    let ScanFile { scan, triangles, appearance, .. } = file;
    Ok(Mesh { positions: scan.into_cloud().positions, triangles, appearance: appearance.unwrap_or_default() })
}

fn read_gltf_file(path: &Path) -> Result<ScanFile, Error> {
    read_file(path, |source| gltf::read_gltf(source, get_parent_directory(path)))
}
