//! Prefetches this rank's micro-batches on background threads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread::Scope;

use rand::RngExt;
use rayon::ThreadPoolBuilder;

use super::process_group::ProcessGroup;
use super::sampler::{Batch, BatchSampler, RngStream};
use super::{LossFn, ModelContext, TrainingTask};
use crate::Result;

/// The number of steps that are prefetched concurrently for a GPU, so that one slow sample does not idle other cores.
const GPU_WORKER_COUNT: usize = 6;
/// The number of CPU cores reserved for the thread that launches kernels.
const RESERVED_CORE_COUNT: usize = 2;

pub(super) struct MicroBatch<'a> {
    pub dropout_seed: u64,
    pub compute_loss: LossFn<'a>,
}

/// Yields the micro-batches of each of `steps`, in order. The threads end when the iterator is dropped.
pub(super) fn spawn_loader<'scope, 'a: 'scope>(
    scope: &'scope Scope<'scope, '_>,
    task: &'a dyn TrainingTask,
    context: ModelContext<'a>,
    sampler: &'a BatchSampler,
    steps: Range<usize>,
    group: &dyn ProcessGroup,
) -> Result<impl Iterator<Item = Result<Vec<MicroBatch<'a>>>> + use<'a>> {
    let micro_batch_count = sampler.recipe.stages[sampler.stage_index].micro_batch_count;
    let (rank, world_size) = (group.rank(), group.world_size());
    let load_step = move |step: usize, batch: Batch| -> Result<Vec<MicroBatch<'a>>> {
        let size = batch.samples.len() / micro_batch_count;
        let load_micro_batch = |index: usize| {
            let mut rng = RngStream::MicroBatch { step, index }.create_rng(sampler.recipe, sampler.stage_index);
            let dropout_seed = rng.random();
            let compute_loss = task.load_batch(context, batch.bucket, &batch.samples[index * size..][..size], rng)?;
            Ok(MicroBatch { dropout_seed, compute_loss })
        };
        (rank..micro_batch_count).step_by(world_size).map(load_micro_batch).collect()
    };
    // A dedicated thread pool prevents queued loader tasks from delaying a step's host work while the GPU is idle.
    let is_gpu = context.backend.device().is_cuda();
    let thread_count = rayon::current_num_threads().saturating_sub(RESERVED_CORE_COUNT).max(1);
    let pool = is_gpu.then(|| ThreadPoolBuilder::new().num_threads(thread_count).build().map(Arc::new)).transpose()?;
    let worker_count = if is_gpu { GPU_WORKER_COUNT } else { 1 };
    let spawn_worker = |worker: usize| {
        let ((sender, receiver), steps, pool) = (sync_channel(1), steps.clone(), pool.clone());
        scope.spawn(move || {
            let batches = steps.clone().zip(sampler.iter_batches(steps.start));
            batches.skip(worker).step_by(worker_count).all(|(step, batch)| {
                let micro_batches = match &pool {
                    Some(pool) => pool.install(|| load_step(step, batch)),
                    None => load_step(step, batch),
                };
                sender.send(micro_batches).is_ok()
            })
        });
        receiver
    };
    let receivers: Vec<_> = (0..worker_count).map(spawn_worker).collect();
    Ok((0..).map_while(move |index: usize| receivers[index % worker_count].recv().ok()))
}
