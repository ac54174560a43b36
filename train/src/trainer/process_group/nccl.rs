//! All-reduce of GPU tensors through NCCL.

use std::cell::OnceCell;

use candle_core::cuda::cudarc::nccl::{Comm, Id, ReduceOp};
use candle_core::{CpuStorage, CudaStorage, InplaceOp1, Layout, Tensor, bail};

use super::{ProcessGroup, make_collective_error};
use crate::Result;

/// Connects on first use, when the rank's GPU is known.
#[derive(Default)]
pub(super) struct NcclCommunicator(OnceCell<Comm>);

impl NcclCommunicator {
    pub fn all_reduce(&self, values: Tensor, group: &dyn ProcessGroup) -> Result<Tensor> {
        let comm = match self.0.get() {
            Some(comm) => comm,
            None => {
                let comm = connect(&values, group)?;
                self.0.get_or_init(|| comm)
            }
        };
        values.inplace_op1(&AllReduceOp(comm))?;
        Ok(values)
    }
}

fn connect(values: &Tensor, group: &dyn ProcessGroup) -> Result<Comm> {
    let local = group.is_main_rank().then(Id::new).transpose().map_err(make_collective_error)?;
    let ids = group.all_gather(&local.map_or_else(Vec::new, |id| id.internal().to_vec()))?;
    let id = Id::uninit(ids[0].as_slice().try_into().map_err(make_collective_error)?);
    let stream = values.device().as_cuda_device()?.cuda_stream();
    stream.context().bind_to_thread().map_err(make_collective_error)?;
    Comm::from_rank(stream, group.rank(), group.world_size(), id).map_err(make_collective_error)
}

struct AllReduceOp<'a>(&'a Comm);

impl InplaceOp1 for AllReduceOp<'_> {
    fn name(&self) -> &'static str {
        "all-reduce"
    }

    fn cpu_fwd(&self, _: &mut CpuStorage, _: &Layout) -> candle_core::Result<()> {
        bail!("NCCL all-reduce requires a CUDA tensor")
    }

    fn cuda_fwd(&self, storage: &mut CudaStorage, layout: &Layout) -> candle_core::Result<()> {
        let Some((start, end)) = layout.contiguous_offsets() else { bail!("all-reduce requires a contiguous tensor") };
        let mut values = storage.as_cuda_slice_mut::<f32>()?.slice_mut(start..end);
        let status = self.0.all_reduce_in_place(&mut values, &ReduceOp::Sum);
        status.map(drop).map_err(|cause| candle_core::Error::msg(format!("NCCL failed: {cause:?}")))
    }
}
