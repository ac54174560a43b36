//! Runs an operator's tasks on threads of rayon's pool.
//!
//! Thread wake-up latency is comparable to the run time of a small operator. A worker therefore spin-waits briefly for
//! the next job, and the caller never waits for a worker that has not started.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::yield_now;
use std::time::{Duration, Instant};

use super::tasks::lock_mutex;

const SPIN_DURATION: Duration = Duration::from_micros(300);

struct Job {
    task: &'static (dyn Fn() + Sync),
    free_slots: usize,
}

/// Whether a caller currently owns [`JOB`].
static IS_BUSY: AtomicBool = AtomicBool::new(false);
static JOB: Mutex<Option<Job>> = Mutex::new(None);
static JOB_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Number of workers that are queued or running, and number of those that are executing the job.
static SPAWNED_WORKERS: AtomicUsize = AtomicUsize::new(0);
static ACTIVE_WORKERS: AtomicUsize = AtomicUsize::new(0);
static FINISHED: Condvar = Condvar::new();
static PANIC: Mutex<Option<Box<dyn Any + Send>>> = Mutex::new(None);

/// Calls `task` on this thread and on any workers that start before it returns, on at most `thread_count` threads.
pub fn run_on_threads(thread_count: usize, task: &(dyn Fn() + Sync)) {
    let free_slots = if thread_count > 1 { thread_count.min(rayon::current_num_threads()) - 1 } else { 0 };
    if free_slots == 0 || IS_BUSY.swap(true, SeqCst) {
        return task();
    }
    for _ in SPAWNED_WORKERS.load(SeqCst)..free_slots {
        SPAWNED_WORKERS.fetch_add(1, SeqCst);
        rayon::spawn(run_worker);
    }
    // SAFETY: workers copy the reference and increment `ACTIVE_WORKERS` while holding the `JOB` lock. Before it returns
    // or unwinds, this function clears `JOB` and waits until `ACTIVE_WORKERS` is 0.
    let shared = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(task) };
    *lock_mutex(&JOB) = Some(Job { task: shared, free_slots });
    JOB_COUNT.fetch_add(1, SeqCst);
    let caller_panic = catch_unwind(AssertUnwindSafe(task)).err();
    *lock_mutex(&JOB) = None;
    wait_for_workers();
    let panic = caller_panic.or(lock_mutex(&PANIC).take());
    IS_BUSY.store(false, SeqCst);
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
}

/// Spins briefly, then blocks. Yielding instead would cost one time slice per operator on a loaded machine.
fn wait_for_workers() {
    let start = Instant::now();
    while ACTIVE_WORKERS.load(SeqCst) > 0 && start.elapsed() < SPIN_DURATION {
        std::hint::spin_loop();
    }
    drop(
        FINISHED
            .wait_while(lock_mutex(&JOB), |_| ACTIVE_WORKERS.load(SeqCst) > 0)
            .unwrap_or_else(PoisonError::into_inner),
    );
}

fn run_worker() {
    let (mut last_job_count, mut idle_since) = (None, Instant::now());
    while idle_since.elapsed() < SPIN_DURATION {
        let job_count = Some(JOB_COUNT.load(SeqCst));
        if std::mem::replace(&mut last_job_count, job_count) == job_count {
            yield_now();
        } else if let Some(task) = acquire_slot() {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(task)) {
                *lock_mutex(&PANIC) = Some(panic);
            }
            release_slot();
            idle_since = Instant::now();
        }
    }
    SPAWNED_WORKERS.fetch_sub(1, SeqCst);
}

fn acquire_slot() -> Option<&'static (dyn Fn() + Sync)> {
    let mut guard = lock_mutex(&JOB);
    let job = guard.as_mut()?;
    job.free_slots = job.free_slots.checked_sub(1)?;
    ACTIVE_WORKERS.fetch_add(1, SeqCst);
    Some(job.task)
}

fn release_slot() {
    let guard = lock_mutex(&JOB);
    ACTIVE_WORKERS.fetch_sub(1, SeqCst);
    drop(guard);
    FINISHED.notify_one();
}

#[cfg(test)]
mod tests {
    use super::super::tasks::run_tasks;

    #[test]
    fn panic_propagates_to_caller_and_pool_stays_usable() {
        for failing in 0..20 {
            assert!(
                std::panic::catch_unwind(|| run_tasks(usize::MAX, 0..20, |task| assert_ne!(task, failing))).is_err()
            );
            assert_eq!(run_tasks(usize::MAX, 0..1000, |task| task), (0..1000).collect::<Vec<_>>());
        }
    }
}
