//! The format of `map_file`.
//!
//! The first line is `groundcap-map VERSION CRC32`, with the checksum of all that follows in hexadecimal. The second
//! is JSON. The rest is the accumulated cloud: three little-endian f32 per point, and then three bytes of colour per point.

use std::borrow::Cow;

use groundcap_scene::{Cloud, Scan};
use nalgebra::{Isometry3, Quaternion, UnitQuaternion};
use serde::{Deserialize, Serialize};

use crate::limits::MAX_NAMES;
use crate::map::{Names, ObjectMemory};

const MAGIC: &str = "groundcap-map";
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum MapFileError {
    #[error("it is not a map file of groundcap")]
    NotAMapFile,
    #[error("its format version is {0:.20}, expected {FORMAT_VERSION}")]
    Version(String),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("its frame is {actual:.80?}, but target_frame is {expected:?}")]
    Frame { actual: String, expected: String },
    #[error("reading the file failed: {0}")]
    Io(#[from] std::io::Error),
}

pub struct MapFile<'a> {
    pub frame: Cow<'a, str>,
    pub names: Cow<'a, Names>,
    pub memory: Cow<'a, ObjectMemory>,
    /// The accumulated cloud, and its pose in `frame`.
    pub cloud: Option<(Cow<'a, Scan>, Isometry3<f64>)>,
}

#[derive(Serialize, Deserialize)]
struct Metadata<'a> {
    frame: Cow<'a, str>,
    names: Cow<'a, Names>,
    objects: Cow<'a, ObjectMemory>,
    cloud: Option<CloudMetadata>,
}

#[derive(Serialize, Deserialize)]
struct CloudMetadata {
    point_count: usize,
    has_colour: bool,
    origin: [f64; 3],
    translation: [f64; 3],
    /// A quaternion as x, y, z and w.
    rotation: [f64; 4],
}

impl MapFile<'_> {
    pub fn encode(self) -> serde_json::Result<Vec<u8>> {
        let cloud = self.cloud.as_ref().map(|(scan, pose)| CloudMetadata {
            point_count: scan.cloud.len(),
            has_colour: scan.cloud.colours.is_some(),
            origin: scan.origin,
            translation: pose.translation.vector.into(),
            rotation: pose.rotation.coords.into(),
        });
        let mut body =
            serde_json::to_vec(&Metadata { frame: self.frame, names: self.names, objects: self.memory, cloud })?;
        body.push(b'\n');
        if let Some((scan, _)) = &self.cloud {
            body.extend(scan.cloud.positions.as_flattened().iter().flat_map(|value| value.to_le_bytes()));
            body.extend(scan.cloud.colours.as_deref().unwrap_or_default().as_flattened());
        }
        body.splice(..0, format!("{MAGIC} {FORMAT_VERSION} {:08x}\n", crc32fast::hash(&body)).into_bytes());
        Ok(body)
    }

    pub fn decode(bytes: &[u8], target_frame: &str) -> Result<Self, MapFileError> {
        let make_error = |cause: &str| MapFileError::Damaged(cause.into());
        let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
        let (header, body) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        match str::from_utf8(header).unwrap_or_default().splitn(3, ' ').collect::<Vec<_>>()[..] {
            [MAGIC, version, _] if version.parse() != Ok(FORMAT_VERSION) => {
                return Err(MapFileError::Version(version.into()));
            }
            [MAGIC, _, checksum] if u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(body)) => {}
            [MAGIC, ..] => return Err(make_error("the CRC32 in the header does not match the content")),
            _ => return Err(MapFileError::NotAMapFile),
        }
        let mut parts = body.splitn(2, |&byte| byte == b'\n');
        let Metadata { frame, names, objects, cloud } =
            serde_json::from_slice(parts.next().unwrap_or_default()).map_err(|error| make_error(&error.to_string()))?;
        if frame != target_frame {
            return Err(MapFileError::Frame { actual: frame.into(), expected: target_frame.into() });
        } else if names.iter().count() > MAX_NAMES || !objects.is_valid() {
            return Err(make_error("objects is invalid, or names exceeds the maximum length"));
        }
        let points = parts.next().unwrap_or_default();
        let cloud =
            cloud.map(|metadata| metadata.decode_cloud(points).ok_or_else(|| make_error("the cloud data is invalid")));
        Ok(Self { frame, names, memory: objects, cloud: cloud.transpose()? })
    }
}

impl CloudMetadata {
    fn decode_cloud(&self, bytes: &[u8]) -> Option<(Cow<'static, Scan>, Isometry3<f64>)> {
        let (positions, colours) = bytes.split_at_checked(self.point_count.checked_mul(12)?)?;
        let values: Vec<f32> = positions.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        let is_valid = colours.len() == 3 * self.point_count * usize::from(self.has_colour)
            && values.iter().all(|value| value.is_finite());
        let cloud = Cloud {
            positions: values.as_chunks().0.to_vec(),
            colours: self.has_colour.then(|| colours.as_chunks().0.to_vec()),
        };
        let rotation = UnitQuaternion::try_new(Quaternion::from(self.rotation), 0.5).filter(|_| is_valid)?;
        Some((
            Cow::Owned(Scan { origin: self.origin, ..cloud.into() }),
            Isometry3::from_parts(self.translation.into(), rotation),
        ))
    }
}
