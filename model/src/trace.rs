//! Recording of a network's intermediate tensors and their timings.

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use candle_core::Tensor;

/// Intermediate tensors by name, for profiling or comparison with another implementation. The default records nothing.
#[derive(Clone, Default)]
pub struct Trace(Option<Arc<Mutex<Vec<Entry>>>>);

struct Entry {
    name: String,
    value: Tensor,
    computed_at: Instant,
}

impl Trace {
    pub fn recording() -> Self {
        Self(Some(Arc::default()))
    }

    /// Returns the last tensor that was recorded under `name`.
    pub fn get(&self, name: &str) -> Option<Tensor> {
        self.lock()?.iter().rfind(|entry| entry.name == name).map(|entry| entry.value.clone())
    }

    /// Returns, for each entry except the first, the time since the previous entry.
    pub fn get_durations(&self) -> Vec<(String, Duration)> {
        let measure = |[previous, entry]: &[Entry; 2]| (entry.name.clone(), entry.computed_at - previous.computed_at);
        self.lock().map(|entries| entries.array_windows().map(measure).collect()).unwrap_or_default()
    }

    /// Records `value` under `name`, after waiting for the device to compute it. A no-op for the default trace.
    pub fn record_tensor(&self, name: impl Display, value: &Tensor) {
        if let Some(mut entries) = self.lock() {
            // A device error is reported by the next operator.
            value.device().synchronize().ok();
            entries.push(Entry { name: name.to_string(), value: value.detach(), computed_at: Instant::now() });
        }
    }

    fn lock(&self) -> Option<MutexGuard<'_, Vec<Entry>>> {
        Some(self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
