//! A process group over MPI, with NCCL for tensors on GPUs.

use std::mem::ManuallyDrop;

use candle_core::Tensor;
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

use super::ProcessGroup;
use crate::{Error, Result};

pub(super) struct MpiGroup {
    /// Dropping `universe` blocks on the other ranks, which a failed rank must avoid.
    universe: ManuallyDrop<Universe>,
    world: SimpleCommunicator,
    local_rank: usize,
    /// Dropping `nccl` calls `ncclCommAbort`, which may block unless all ranks call it.
    #[cfg(feature = "nccl")]
    nccl: ManuallyDrop<super::nccl::NcclCommunicator>,
}

impl MpiGroup {
    pub fn init() -> Result<Self> {
        // MPI starts threads, after which candle's thread pool can no longer be disabled.
        groundcap_kernels::disable_candle_pool();
        let started = mpi::initialize_with_threading(Threading::Funneled);
        let (universe, _) = started.ok_or_else(|| Error::Distributed("MPI is already initialised".into()))?;
        let world = universe.world();
        let local_rank = world.split_shared(world.rank()).rank() as usize;
        Ok(Self {
            universe: ManuallyDrop::new(universe),
            world,
            local_rank,
            #[cfg(feature = "nccl")]
            nccl: Default::default(),
        })
    }
}

impl ProcessGroup for MpiGroup {
    fn rank(&self) -> usize {
        self.world.rank() as usize
    }

    fn world_size(&self) -> usize {
        self.world.size() as usize
    }

    fn local_rank(&self) -> usize {
        self.local_rank
    }

    fn all_gather_bytes(&self, bytes: Vec<u8>) -> Vec<Vec<u8>> {
        let mut lengths = vec![0; self.world_size()];
        self.world.all_gather_into(&(bytes.len() as i32), &mut lengths[..]);
        let offsets: Vec<i32> = (0..self.world_size()).map(|rank| lengths[..rank].iter().sum()).collect();
        let mut all = vec![0_u8; lengths.iter().sum::<i32>() as usize];
        self.world
            .all_gather_varcount_into(&bytes[..], &mut PartitionMut::new(&mut all[..], &lengths[..], &offsets[..]));
        offsets.iter().zip(&lengths).map(|(&start, &length)| all[start as usize..][..length as usize].into()).collect()
    }

    fn all_reduce(&self, values: Tensor) -> Result<Tensor> {
        if self.world_size() == 1 {
            return Ok(values);
        }
        #[cfg(feature = "nccl")]
        if values.device().is_cuda() {
            return self.nccl.all_reduce(values, self);
        }
        let local = values.to_vec1::<f32>()?;
        let mut sum = vec![0.0_f32; local.len()];
        self.world.all_reduce_into(&local[..], &mut sum[..], SystemOperation::sum());
        Ok(Tensor::from_vec(sum, local.len(), values.device())?)
    }

    fn finalize(self: Box<Self>) {
        self.world.barrier();
        #[cfg(feature = "nccl")]
        drop(ManuallyDrop::into_inner(self.nccl));
        drop(ManuallyDrop::into_inner(self.universe));
    }
}
