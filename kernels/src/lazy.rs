//! A lazily initialised value with a fallible initialiser.

use std::sync::{Mutex, OnceLock};

use candle_core::Result;

use crate::cpu::tasks::lock_mutex;

pub struct Lazy<T> {
    value: OnceLock<T>,
    init_lock: Mutex<()>,
}

impl<T> Lazy<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn get_or_try_init(&self, init: impl FnOnce() -> Result<T>) -> Result<&T> {
        let _guard = lock_mutex(&self.init_lock);
        match self.value.get() {
            Some(value) => Ok(value),
            None => init().map(|value| self.value.get_or_init(|| value)),
        }
    }
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), init_lock: Mutex::default() }
    }
}

impl<T> From<T> for Lazy<T> {
    fn from(value: T) -> Self {
        Self { value: value.into(), init_lock: Mutex::default() }
    }
}
