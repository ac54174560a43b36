//! Sources of a text encoder's weights. They are read in row ranges, so the whole file is never in memory.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::TextError;

pub(super) trait WeightSource: Send + Sync {
    /// Reads `rows` of the tensor `name`, which must have the given `shape`.
    fn read_rows(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, TextError>;
}

/// A safetensors file.
pub(super) struct WeightFile {
    path: PathBuf,
    file: File,
    header: Metadata,
    data_start: u64,
    /// Prefix of the encoder's tensor names in a model that was saved with a task head.
    prefix: &'static str,
}

impl WeightFile {
    pub fn open(path: &Path, prefix: &'static str) -> Result<Self, TextError> {
        let open = || {
            let mut file = File::open(path)?;
            let mut length = [0; 8];
            file.read_exact(&mut length)?;
            let length = u64::from_le_bytes(length);
            let header: Metadata = serde_json::from_reader(io::BufReader::new((&file).take(length)))?;
            let data_start = length.saturating_add(8);
            if data_start.checked_add(header.data_len() as u64) != Some(file.metadata()?.len()) {
                return Err(io::Error::other("its length does not match its header; delete it and fetch it again"));
            }
            Ok(Self { path: path.into(), file, header, data_start, prefix })
        };
        open().map_err(|error| TextError::from_file(path, error))
    }
}

impl WeightSource for WeightFile {
    fn read_rows(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, TextError> {
        let failure = |cause: String| TextError::from_file(&self.path, cause);
        let info = self.header.info(name).or_else(|| self.header.info(&format!("{}.{name}", self.prefix)));
        let info = info.ok_or_else(|| failure(format!("it has no tensor {name}")))?;
        if info.shape != shape || info.dtype != Dtype::F32 {
            return Err(failure(format!("{name} is {:?} {:?}, expected F32 {shape:?}", info.dtype, info.shape)));
        }
        let width: usize = shape[1..].iter().product();
        let mut values = vec![0.0; rows.len() * width];
        let offset = self.data_start + (info.data_offsets.0 + rows.start * width * size_of::<f32>()) as u64;
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut values), offset).map_err(|e| failure(e.to_string()))?;
        Ok(values)
    }
}

/// Deterministic random weights at the scale of a newly initialised BERT.
pub(super) struct RandomWeights;

impl WeightSource for RandomWeights {
    fn read_rows(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, TextError> {
        let seed = name.bytes().fold(rows.start as u64, |seed, byte| seed.wrapping_mul(257) ^ u64::from(byte));
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        let mean = if name.ends_with("LayerNorm.weight") { 1.0 } else { 0.0 };
        let count = rows.len() * shape[1..].iter().product::<usize>();
        Ok((0..count).map(|_| mean + 0.07 * (rng.random::<f32>() - 0.5)).collect())
    }
}
