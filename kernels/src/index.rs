//! Row indices that are stored on the host, on a GPU, or on both.

use std::ops::{Deref, Range};
use std::sync::Arc;

use candle_core::{Result, Tensor, bail};

use crate::gpu::Gpu;
use crate::lazy::Lazy;
use crate::neighbour_table::compute_upper_bound;

/// Returns the row range of each segment when segments of the given `lengths` are concatenated.
pub(crate) fn compute_segment_ranges(lengths: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    lengths.into_iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end)).collect()
}

/// Row indices, where [`NONE`](crate::points::NONE) marks a missing row. They stay on the device that produced them,
/// and are copied once, on first use by the other device.
#[derive(Clone)]
pub struct Index(Arc<IndexStorage>);

struct IndexStorage {
    len: usize,
    /// Exclusive upper bound of the indices.
    upper_bound: usize,
    host: Lazy<Arc<[u32]>>,
    device: Lazy<Tensor>,
}

impl Index {
    pub(crate) fn from_gpu(rows: Tensor, upper_bound: usize) -> Self {
        Self(Arc::new(IndexStorage { len: rows.elem_count(), upper_bound, host: Lazy::default(), device: rows.into() }))
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the indices on the host, downloading them on first use.
    pub fn to_host(&self) -> Result<&Arc<[u32]>> {
        self.0.host.get_or_try_init(|| Ok(self.0.device.get().map_or(Ok(Vec::new()), Tensor::to_vec1)?.into()))
    }

    pub(crate) fn to_gpu(&self, gpu: Gpu) -> Result<&Tensor> {
        self.0.device.get_or_try_init(|| Tensor::new(self.0.host.get().map_or(&[][..], Deref::deref), gpu.device()))
    }

    /// Checks that every index is below `row_count`. `argument` names the index in the error.
    pub(crate) fn check_bounds(&self, operator: &str, argument: &str, row_count: usize) -> Result<()> {
        if self.0.upper_bound > row_count {
            bail!("{operator}: {argument} {} is out of range for {row_count} rows", self.0.upper_bound - 1)
        }
        Ok(())
    }
}

impl From<Arc<[u32]>> for Index {
    fn from(rows: Arc<[u32]>) -> Self {
        Self(Arc::new(IndexStorage {
            len: rows.len(),
            upper_bound: compute_upper_bound(&rows),
            host: rows.into(),
            device: Lazy::default(),
        }))
    }
}

impl From<Vec<u32>> for Index {
    fn from(rows: Vec<u32>) -> Self {
        Arc::<[u32]>::from(rows).into()
    }
}

impl FromIterator<u32> for Index {
    fn from_iter<Rows: IntoIterator<Item = u32>>(rows: Rows) -> Self {
        rows.into_iter().collect::<Arc<[u32]>>().into()
    }
}
