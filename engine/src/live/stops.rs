//! Decides which commands a stop invalidates. Channels deliver independently, so a command can arrive after a stop
//! that was sent later.

use std::time::Duration;

use groundcap_scene::messages::Time;

use super::RequestId;
use crate::Source;

/// The window after a stop in which a late command is identified by its source timestamp. It bounds the effect of a
/// wrong clock.
const TIMESTAMP_WINDOW: Duration = Duration::from_secs(30);
/// Without timestamps, a command that arrives on another channel within this window after a stop may predate it.
const REORDER_WINDOW: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Arrival {
    pub id: RequestId,
    pub source: Source,
    pub sent_at: Option<Time>,
    pub received_at: Duration,
}

#[derive(Default)]
pub struct StopLog {
    /// The last stop of each source, and any recent one that was sent after it.
    stops: Vec<Arrival>,
}

impl StopLog {
    pub fn record(&mut self, stop: Arrival) {
        let is_still_relevant = |earlier: &Arrival| {
            earlier.sent_at > stop.sent_at && stop.received_at.saturating_sub(earlier.received_at) < TIMESTAMP_WINDOW
        };
        self.stops.retain(|earlier| earlier.source != stop.source || is_still_relevant(earlier));
        self.stops.push(stop);
    }

    /// Returns whether a stop arrived after the command `id`.
    pub fn has_stop_after(&self, id: RequestId) -> bool {
        self.stops.iter().any(|stop| stop.id > id)
    }

    /// Returns whether `command`, which is arriving now, may have been sent before a stop that has arrived already.
    pub fn supersedes_command(&self, command: Arrival) -> bool {
        self.stops.iter().any(|stop| {
            let (delay, is_other_source) =
                (command.received_at.saturating_sub(stop.received_at), command.source != stop.source);
            match command.sent_at.zip(stop.sent_at) {
                Some((sent_at, stop_sent_at)) => {
                    delay < TIMESTAMP_WINDOW && (sent_at < stop_sent_at || (sent_at == stop_sent_at && is_other_source))
                }
                None => delay < REORDER_WINDOW && is_other_source,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delayed_stop_does_not_replace_one_that_was_sent_later() {
        let make_arrival = |index: u64, sent_millis: i64| Arrival {
            id: RequestId(index),
            source: Source::Speech,
            sent_at: Some(Time::from_nanos(sent_millis * 1_000_000)),
            received_at: Duration::from_millis(index),
        };
        let mut log = StopLog::default();
        log.record(make_arrival(0, 300));
        log.record(make_arrival(1, 100));
        assert!(log.supersedes_command(make_arrival(2, 200)));
        assert!(!log.supersedes_command(make_arrival(2, 400)));
    }
}
