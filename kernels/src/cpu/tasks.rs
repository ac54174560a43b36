//! Parallel task execution. Reductions are partitioned by shape only, so results do not depend on the thread count.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use super::workers::run_on_threads;
use crate::Backend;

/// Approximate minimum number of CPU cycles that justifies an additional thread.
const MIN_CYCLES_PER_THREAD: usize = 40_000;

/// Number of f32 values in a block of rows that stays in cache between passes.
const BLOCK_VALUES: usize = 16_384;

pub fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `run_task` on every task and returns the results in task order. `cycles` estimates their total cost.
pub fn run_tasks<Task: Send, Output: Send>(
    cycles: usize,
    tasks: impl Iterator<Item = Task>,
    run_task: impl Fn(Task) -> Output + Sync,
) -> Vec<Output> {
    let tasks: Vec<Task> = tasks.collect();
    let mut results: Vec<Option<Output>> = tasks.iter().map(|_| None).collect();
    let thread_count = (1 + cycles / MIN_CYCLES_PER_THREAD).min(tasks.len());
    let queue = Mutex::new(tasks.into_iter().zip(&mut results));
    run_on_threads(thread_count, &|| {
        while let Some((task, result)) = pop_task(&queue) {
            *result = Some(run_task(task));
        }
    });
    drop(queue);
    results.into_iter().flatten().collect()
}

impl Backend {
    /// Runs two functions in parallel on the CPU. On a GPU, where launches are asynchronous, runs them sequentially.
    pub fn join<A: Send, B: Send>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if self.gpu.is_some() { (first(), second()) } else { rayon::join(first, second) }
    }

    /// Splits `item_count` independent items into one range per thread and calls `process` on each. For a long chain of
    /// small operators this avoids synchronisation and cross-core cache traffic, and an idle thread can still run tasks
    /// of another thread's operators. On a GPU, the calling thread processes a single range.
    pub fn map_partitions<Output: Send>(
        &self,
        item_count: usize,
        process: impl Fn(Range<usize>) -> Output + Sync,
    ) -> Vec<Output> {
        let partition_count = if self.gpu.is_some() { 1 } else { rayon::current_num_threads() };
        Vec::from_iter(split_range(item_count, item_count.div_ceil(partition_count).max(1)))
            .into_par_iter()
            .map(&process)
            .collect()
    }
}

fn pop_task<Queue: Iterator>(queue: &Mutex<Queue>) -> Option<Queue::Item> {
    lock_mutex(queue).next()
}

/// Splits `0..len` into consecutive ranges of length `step`.
#[inline(always)]
pub fn split_range(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start.saturating_add(step)))
}

/// Returns the rows per task of a row-wise operator on rows of `width` values.
pub fn get_block_rows(width: usize) -> usize {
    (BLOCK_VALUES / width).max(1)
}

/// Returns the rows per task of a reduction with large partial sums: up to 8 equal tasks of at least `min_rows` rows.
pub fn get_reduction_task_rows(row_count: usize, min_rows: usize) -> usize {
    let task_count = 1 << (row_count / min_rows).clamp(1, 8).ilog2();
    row_count.div_ceil(task_count).max(1)
}
