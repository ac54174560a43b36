//! Collective operations between the processes that train one model.

#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "nccl")]
mod nccl;

use candle_core::Tensor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Every rank must call the collective operations in the same order.
pub trait ProcessGroup {
    fn rank(&self) -> usize;

    fn world_size(&self) -> usize;

    /// Returns the index among the ranks on this host.
    fn local_rank(&self) -> usize;

    /// Returns the `bytes` of every rank, in rank order.
    fn all_gather_bytes(&self, bytes: Vec<u8>) -> Vec<Vec<u8>>;

    /// Returns the element-wise sum of every rank's f32 vector.
    fn all_reduce(&self, values: Tensor) -> Result<Tensor>;

    /// Waits for the other ranks. A failing rank exits without calling this, so that the launcher ends the job.
    fn finalize(self: Box<Self>) {}
}

/// Joins the ranks that `mpirun` or `srun` started. Without the feature `mpi`, the group is this process.
pub fn init_process_group() -> Result<Box<dyn ProcessGroup>> {
    cfg_select! {
        feature = "mpi" => Ok(Box::new(mpi::MpiGroup::init()?)),
        _ => Ok(Box::new(SingleProcess)),
    }
}

impl dyn ProcessGroup + '_ {
    /// Whether this is the rank that writes files and logs progress.
    pub fn is_main_rank(&self) -> bool {
        self.rank() == 0
    }

    /// Returns this rank's CUDA device ordinal.
    pub fn select_gpu(&self) -> usize {
        let visible_count = cfg_select! {
            feature = "cuda" => candle_core::cuda::cudarc::driver::CudaContext::device_count().unwrap_or(0) as usize,
            _ => 0,
        };
        map_rank_to_gpu(self.local_rank(), visible_count)
    }

    /// Returns the `value` of every rank, in rank order.
    pub(crate) fn all_gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let gathered = self.all_gather_bytes(serde_json::to_vec(value)?);
        gathered.iter().map(|bytes| serde_json::from_slice(bytes).map_err(make_collective_error)).collect()
    }

    /// Runs `map_shard` on this rank's contiguous shard of `items`, and returns the results of all ranks in order.
    pub(crate) fn map_shards<T, U: Serialize + DeserializeOwned>(
        &self,
        items: &[T],
        map_shard: impl FnOnce(&[T]) -> Result<Vec<U>>,
    ) -> Result<Vec<U>> {
        let [start, end] = [self.rank(), self.rank() + 1].map(|rank| rank * items.len() / self.world_size());
        Ok(self.all_gather(&map_shard(&items[start..end])?)?.into_iter().flatten().collect())
    }

    pub(super) fn barrier(&self) -> Result<()> {
        self.all_gather(&()).map(drop)
    }

    /// Fails unless `value` is equal on all ranks. `description` completes "ranks 0 and 1 have different".
    pub(super) fn check_equal_across_ranks(&self, value: &impl Serialize, description: &str) -> Result<()> {
        let gathered = self.all_gather_bytes(serde_json::to_vec(value)?);
        let mismatch = gathered.iter().position(|bytes| *bytes != gathered[0]);
        mismatch
            .map_or(Ok(()), |rank| Err(Error::Distributed(format!("ranks 0 and {rank} have different {description}"))))
    }
}

/// A launcher exposes to each rank either all GPUs of its host or, as with Slurm's `--gpus-per-task=1`, only one.
fn map_rank_to_gpu(local_rank: usize, visible_count: usize) -> usize {
    local_rank % visible_count.max(1)
}

fn make_collective_error(cause: impl std::fmt::Debug) -> Error {
    Error::Distributed(format!("a collective operation failed: {cause:?}"))
}

pub struct SingleProcess;

impl ProcessGroup for SingleProcess {
    fn rank(&self) -> usize {
        0
    }

    fn world_size(&self) -> usize {
        1
    }

    fn local_rank(&self) -> usize {
        0
    }

    fn all_gather_bytes(&self, bytes: Vec<u8>) -> Vec<Vec<u8>> {
        vec![bytes]
    }

    fn all_reduce(&self, values: Tensor) -> Result<Tensor> {
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rank_selects_a_visible_gpu() {
        let ordinals = [(1, 1), (1, 4), (3, 4), (1, 0)].map(|(rank, visible)| super::map_rank_to_gpu(rank, visible));
        assert_eq!(ordinals, [0, 1, 3, 0]);
    }
}
