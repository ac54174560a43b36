//! Sequence lengths of a padded batch, on the host and on the GPU.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use candle_core::{Result, Tensor};

use crate::gpu::Gpu;
use crate::neighbour_table::compute_upper_bound;
use crate::{Backend, Index};

/// The unpadded length of each item of a batch.
#[derive(Clone, Debug)]
pub struct Lengths {
    values: Arc<[usize]>,
    device: Arc<OnceLock<Tensor>>,
}

impl Lengths {
    /// Returns the lengths as a GPU tensor, uploading them on first use.
    pub(crate) fn to_device(&self, gpu: Gpu) -> Result<Tensor> {
        if let Some(tensor) = self.device.get() {
            return Ok(tensor.clone());
        }
        let tensor = Tensor::from_iter(self.iter().map(|&length| length as u32), gpu.device())?;
        Ok(self.device.get_or_init(|| tensor).clone())
    }

    /// Returns a copy whose GPU storage is `tensor`, so that a CUDA graph replay reads the current values of `tensor`.
    pub(crate) fn with_gpu_storage(&self, tensor: Tensor) -> Self {
        Self { values: self.values.clone(), device: Arc::new(tensor.into()) }
    }

    /// Returns the GPU tensor, or `None` if no masking is needed because every length equals `padded_length`.
    pub(crate) fn to_gpu_if_padded(&self, gpu: Gpu, padded_length: usize) -> Result<Option<Tensor>> {
        let is_needed = self.device.get().is_some() || self.iter().any(|&length| length < padded_length);
        is_needed.then(|| self.to_device(gpu)).transpose()
    }
}

impl Backend {
    /// Transfers the token `ids` of one padded text and its `length` to the device, in a single upload on a GPU.
    pub fn upload_tokens(&self, mut ids: Vec<u32>, length: usize) -> Result<(Index, Lengths)> {
        let lengths = Lengths::from(vec![length]);
        let Some(gpu) = self.gpu else { return Ok((ids.into(), lengths)) };
        let (id_count, upper_bound) = (ids.len(), compute_upper_bound(&ids));
        ids.push(length as u32);
        let buffer = Tensor::new(ids, gpu.device())?;
        Ok((
            Index::from_gpu(buffer.narrow(0, 0, id_count)?, upper_bound),
            lengths.with_gpu_storage(buffer.narrow(0, id_count, 1)?),
        ))
    }
}

impl Deref for Lengths {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.values
    }
}

impl From<Vec<usize>> for Lengths {
    fn from(values: Vec<usize>) -> Self {
        Self { values: values.into(), device: Arc::default() }
    }
}

impl FromIterator<usize> for Lengths {
    fn from_iter<Values: IntoIterator<Item = usize>>(values: Values) -> Self {
        Vec::from_iter(values).into()
    }
}
