//! The JSON that labelCloud exports, in its formats `centroid_abs`, `centroid_rel` and `vertices`.

use std::f64::consts::PI;

use groundcap_scene::OrientedBox;
use groundcap_scene::labels::{LabelledObject, Labels};
use serde::Deserialize;

/// The largest tilt of a box that is still read as upright, in degrees.
const MAX_TILT: f64 = 5.0;
/// labelCloud's controls rotate a box in steps of this many degrees.
const ROTATION_STEP: f64 = 0.5;

#[derive(Deserialize)]
pub(super) struct LabelCloudFile {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    name: String,
    #[serde(flatten)]
    geometry: Geometry,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a labelCloud object must have `centroid`, `dimensions` and `rotations`, or 8 `vertices`"
)]
enum Geometry {
    Centroid {
        centroid: Vector,
        dimensions: Dimensions,
        rotations: Vector,
    },
    /// The bottom face, then the top face in the same order.
    Vertices {
        vertices: [[f64; 3]; 8],
    },
}

#[derive(Deserialize)]
struct Vector {
    x: f64,
    y: f64,
    z: f64,
}

#[derive(Deserialize)]
struct Dimensions {
    length: f64,
    width: f64,
    height: f64,
}

#[derive(Clone, Copy)]
pub(super) enum AngleUnit {
    Degrees,
    Radians,
}

/// Infers the angle unit, which `files` do not declare: `centroid_abs` has degrees from 0 to 360, and `centroid_rel`
/// radians from -pi to pi. Returns `None` if the angles are consistent with both units, or only with a mixture.
pub(super) fn infer_angle_unit<'a>(files: impl Iterator<Item = &'a LabelCloudFile>) -> Option<AngleUnit> {
    let rotations = files.flat_map(|file| &file.objects).filter_map(|object| match &object.geometry {
        Geometry::Centroid { rotations, .. } => Some([rotations.x, rotations.y, rotations.z]),
        Geometry::Vertices { .. } => None,
    });
    let angles: Vec<f64> = rotations.flatten().collect();
    match (angles.iter().any(|&angle| angle.abs() > PI + 0.01), angles.iter().any(|&angle| angle < 0.0)) {
        (true, false) => Some(AngleUnit::Degrees),
        (false, true) => Some(AngleUnit::Radians),
        (false, false) if angles.iter().all(|angle| angle % ROTATION_STEP == 0.0) => Some(AngleUnit::Degrees),
        _ => None,
    }
}

impl LabelCloudFile {
    /// An object's id is its index.
    pub fn into_labels(self, angle_unit: Option<AngleUnit>) -> Result<Labels, String> {
        let objects = (0..).zip(self.objects).map(|(id, Object { name, geometry })| {
            let bounds = geometry.to_box(angle_unit).map_err(|cause| format!("objects[{id}]: {cause}"))?;
            Ok(LabelledObject { id, class: name, bounds, ..LabelledObject::default() })
        });
        Ok(Labels { objects: objects.collect::<Result<_, String>>()?, ..Labels::default() })
    }
}

impl Geometry {
    fn to_box(&self, angle_unit: Option<AngleUnit>) -> Result<OrientedBox, String> {
        let (bounds, cos_tilt) = match self {
            Self::Centroid { centroid, dimensions: Dimensions { length, width, height }, rotations } => {
                let to_radians = match angle_unit {
                    Some(AngleUnit::Degrees) => PI / 180.0,
                    Some(AngleUnit::Radians) => 1.0,
                    None => {
                        return Err("rotations may be in degrees or in radians: export the format `vertices`".into());
                    }
                };
                let [roll, pitch, yaw] = [rotations.x, rotations.y, rotations.z].map(|angle| angle * to_radians);
                let center = [centroid.x, centroid.y, centroid.z];
                (OrientedBox { center, size: [*length, *width, *height], yaw }, roll.cos() * pitch.cos())
            }
            Self::Vertices { vertices } => {
                let edges = [3, 1, 4].map(|corner| [0, 1, 2].map(|axis| vertices[corner][axis] - vertices[0][axis]));
                let size = edges.map(|[x, y, z]| x.hypot(y).hypot(z));
                let center = [0, 1, 2].map(|axis| vertices.iter().map(|vertex| vertex[axis]).sum::<f64>() / 8.0);
                (OrientedBox { center, size, yaw: edges[0][1].atan2(edges[0][0]) }, edges[2][2] / size[2])
            }
        };
        let tilt = cos_tilt.abs().min(1.0).acos().to_degrees();
        if tilt > MAX_TILT {
            Err(format!("the box is tilted by {tilt:.0} degrees, and must be upright"))
        } else {
            Ok(bounds)
        }
    }
}
