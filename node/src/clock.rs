//! The clock for message stamps.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use groundcap_scene::messages::Time;

/// ROS time: the system time, or the latest time on `/clock`.
#[derive(Clone)]
pub enum Clock {
    System,
    Simulated(Arc<AtomicI64>),
}

impl Clock {
    pub fn now(&self) -> Time {
        Time::from_nanos(match self {
            Self::System => SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i64),
            Self::Simulated(nanos) => nanos.load(Ordering::Relaxed),
        })
    }

    /// Returns [`Self::now`] as r2r's `Time` message.
    pub fn get_r2r_stamp(&self) -> r2r::builtin_interfaces::msg::Time {
        let Time { sec, nanosec } = self.now();
        r2r::builtin_interfaces::msg::Time { sec, nanosec }
    }

    pub fn set_simulated_time(&self, time: Time) {
        if let Self::Simulated(nanos) = self {
            nanos.store(time.nanos(), Ordering::Relaxed);
        }
    }
}
