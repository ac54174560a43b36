//! A scan's safetensors file: named arrays with one row per point.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, cast_slice, try_cast_slice};
use groundcap_kernels::points::compute_bounds;
use groundcap_scene::{Cloud, OrientedBox};
use half::f16;
use memmap2::Mmap;
use rand::{Rng, RngExt};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::{Deserialize, Serialize};

use super::{DataError, ScanRecord};
use crate::{Error, Result};

/// The object index of a point that belongs to no object.
pub const NO_OBJECT: u16 = u16::MAX;
const HEADER_KEY: &str = "groundcap";
/// The name, dtype and width of each required array, in the order of [`Arrays::as_bytes`].
const LAYOUT: [(&str, Dtype, usize); 4] =
    [("positions", Dtype::F32, 3), ("colours", Dtype::U8, 3), ("objects", Dtype::U16, 1), ("segments", Dtype::U32, 1)];

/// The name and dtype of each optional array.
const EXTRAS: [(&str, Dtype); 2] = [("normals", Dtype::F32), ("multiview", Dtype::F16)];

pub(crate) fn get_scan_path(store: &Path, id: &str) -> PathBuf {
    store.join("scans").join(format!("{id}.safetensors"))
}

/// A scan's points before they are stored.
pub(crate) struct Arrays {
    pub positions: Vec<[f32; 3]>,
    pub colours: Vec<[u8; 3]>,
    pub objects: Vec<u16>,
    pub segments: Vec<u32>,
    /// `normals` and `multiview` may be empty. `multiview` holds f16 bit patterns.
    pub normals: Vec<[f32; 3]>,
    pub multiview: Vec<u16>,
}

/// Metadata by which `prepare` reuses a file without reading the raw scan again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    /// The fingerprint of the raw files.
    pub source: String,
    pub record: ScanRecord,
}

/// The memory-mapped points of one scan.
pub struct Points {
    file: Mmap,
    /// The byte ranges of the required arrays, then of the optional ones.
    arrays: [Range<usize>; 6],
    header: String,
}

/// A subset of a scan's points, in sampling order.
#[derive(Clone, Debug, PartialEq)]
pub struct SampledPoints {
    pub cloud: Cloud,
    pub objects: Vec<u16>,
    pub segments: Vec<u32>,
}

fn hash_arrays<const N: usize>(arrays: [&[u8]; N]) -> String {
    let mut hasher = blake3::Hasher::new();
    for array in arrays {
        hasher.update(array);
    }
    hasher.finalize().to_string()
}

fn hash_extras(extras: [&[u8]; 2]) -> Option<String> {
    extras.iter().any(|array| !array.is_empty()).then(|| hash_arrays(extras))
}

impl Arrays {
    fn as_bytes(&self) -> [&[u8]; 4] {
        [cast_slice(&self.positions), cast_slice(&self.colours), cast_slice(&self.objects), cast_slice(&self.segments)]
    }

    pub fn hash(&self) -> String {
        hash_arrays(self.as_bytes())
    }

    fn extras_as_bytes(&self) -> [&[u8]; 2] {
        [cast_slice(&self.normals), cast_slice(&self.multiview)]
    }

    pub fn hash_extras(&self) -> Option<String> {
        hash_extras(self.extras_as_bytes())
    }

    pub fn serialize(&self, header: &Header) -> Result<Vec<u8>, SafeTensorError> {
        let view = |((name, dtype, width), bytes)| {
            Ok((name, TensorView::new(dtype, vec![self.positions.len(), width], bytes)?))
        };
        let extras = EXTRAS.into_iter().zip(self.extras_as_bytes()).filter(|(_, bytes)| !bytes.is_empty());
        let extras = extras.map(|((name, dtype), bytes)| {
            ((name, dtype, 8 * bytes.len() / dtype.bitsize() / self.positions.len()), bytes)
        });
        let views = LAYOUT
            .into_iter()
            .zip(self.as_bytes())
            .chain(extras)
            .map(view)
            .collect::<Result<Vec<_>, SafeTensorError>>()?;
        safetensors::serialize(views, Some(HashMap::from([(HEADER_KEY.into(), serde_json::to_string(header)?)])))
    }
}

impl Points {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::with_path(path))?;
        #[expect(unsafe_code, reason = "there is no safe way to map a file")]
        // SAFETY: a store's files are replaced by renaming, and never written in place.
        let file = unsafe { Mmap::map(&file) }.map_err(Error::with_path(path))?;
        Ok(Self::from_mmap(file).ok_or_else(|| DataError::Damaged(path.into()))?)
    }

    fn from_mmap(file: Mmap) -> Option<Self> {
        let (header_length, metadata) = SafeTensors::read_metadata(&file).ok()?;
        let start = size_of::<u64>() + header_length;
        let count = *metadata.info(LAYOUT[0].0)?.shape.first().filter(|&&count| count > 0)?;
        let range = |(name, dtype, width): (&str, Dtype, usize)| {
            let array = metadata.info(name).filter(|array| array.dtype == dtype && array.shape == [count, width])?;
            let range = start + array.data_offsets.0..start + array.data_offsets.1;
            range.start.is_multiple_of(dtype.bitsize() / 8).then_some(range)
        };
        let [positions, colours, objects, segments] = LAYOUT.map(range);
        let [normals, multiview] = EXTRAS.map(|(name, dtype)| match metadata.info(name) {
            Some(array) => range((name, dtype, if name == EXTRAS[0].0 { 3 } else { *array.shape.last()? })),
            None => Some(0..0),
        });
        let header = metadata.metadata().as_ref()?.get(HEADER_KEY)?.clone();
        Some(Self { arrays: [positions?, colours?, objects?, segments?, normals?, multiview?], header, file })
    }

    pub(crate) fn header(&self) -> Option<Header> {
        serde_json::from_str(&self.header).ok()
    }

    /// Whether the arrays match the hashes in `record`.
    pub(crate) fn matches_record(&self, record: &ScanRecord) -> bool {
        hash_arrays([0, 1, 2, 3].map(|index| self.get_array(index))) == record.hash
            && hash_extras([4, 5].map(|index| self.get_array(index))) == record.extras_hash
    }

    fn get_array<T: Pod>(&self, index: usize) -> &[T] {
        // Sizes and alignment were checked on opening.
        try_cast_slice(&self.file[self.arrays[index].clone()]).unwrap_or_default()
    }

    /// Axis-aligned, in metres. Never empty.
    pub fn positions(&self) -> &[[f32; 3]] {
        self.get_array(0)
    }

    pub fn colours(&self) -> &[[u8; 3]] {
        self.get_array(1)
    }

    /// Returns the index of each point's object, or [`NO_OBJECT`].
    pub fn objects(&self) -> &[u16] {
        self.get_array(2)
    }

    /// ScanNet's superpoints, numbered from 0.
    pub fn segments(&self) -> &[u32] {
        self.get_array(3)
    }

    /// Returns the mesh's normals before alignment, if they were stored.
    pub fn normals(&self) -> Option<&[[f32; 3]]> {
        Some(self.get_array(4)).filter(|normals| !normals.is_empty())
    }

    /// Returns the image features of `rows`, if they were stored with `width` channels.
    pub fn gather_multiview(&self, rows: &[usize], width: usize) -> Option<Vec<f32>> {
        let all = Some(self.get_array::<u16>(5)).filter(|all| all.len() == width * self.positions().len())?;
        Some(
            rows.iter()
                .flat_map(|row| &all[row * width..][..width])
                .map(|&bits| f16::from_bits(bits).to_f32())
                .collect(),
        )
    }

    /// Samples exactly `count` points, with replacement only if the scan has fewer.
    pub fn sample(&self, count: usize, rng: &mut impl Rng) -> SampledPoints {
        let stored = self.positions().len();
        let sampled: Vec<usize> = if count <= stored {
            rand::seq::index::sample(rng, stored, count).into_vec()
        } else {
            (0..count).map(|_| rng.random_range(0..stored)).collect()
        };
        self.select(&sampled)
    }

    pub fn select_all(&self) -> SampledPoints {
        self.select(&Vec::from_iter(0..self.positions().len()))
    }

    pub(crate) fn select(&self, rows: &[usize]) -> SampledPoints {
        fn gather<T: Copy>(array: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().map(|&row| array[row]).collect()
        }
        SampledPoints {
            cloud: Cloud { positions: gather(self.positions(), rows), colours: Some(gather(self.colours(), rows)) },
            objects: gather(self.objects(), rows),
            segments: gather(self.segments(), rows),
        }
    }
}

impl SampledPoints {
    /// Returns the bounding box of each of `object_count` objects among these points, or `None` if it has no point.
    pub fn compute_boxes(&self, object_count: usize) -> Vec<Option<OrientedBox>> {
        let mut members = vec![Vec::new(); object_count];
        for (&position, &object) in self.cloud.positions.iter().zip(&self.objects) {
            if let Some(members) = members.get_mut(usize::from(object)) {
                members.push(position);
            }
        }
        members.into_iter().map(compute_bounding_box).collect()
    }
}

pub(crate) fn compute_bounding_box(points: impl IntoIterator<Item = [f32; 3]>) -> Option<OrientedBox> {
    let [low, high] = Some(compute_bounds(points)).filter(|[low, high]| low[0] <= high[0])?;
    // Values rounded to micrometres are short in JSON, and round-trip exactly.
    let each = |value: fn(f64, f64) -> f64| {
        [0, 1, 2].map(|axis| (value(low[axis].into(), high[axis].into()) * 1e6).round() / 1e6)
    };
    Some(OrientedBox::axis_aligned(each(|low, high| (low + high) / 2.0), each(|low, high| high - low)))
}
