//! Drops the duplicates that arise when several subscriptions to one topic each deliver a message.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;

/// The maximum lag of one subscription behind another.
const MAX_LAG: Duration = Duration::from_secs(5);
const MAX_HISTORY_LENGTH: usize = 16;

#[derive(Default)]
pub struct Deduplicator {
    history: VecDeque<Delivery>,
}

struct Delivery {
    hash: u64,
    received_at: Instant,
    /// One bit for each subscription that has delivered the message.
    subscription_mask: u32,
}

impl Deduplicator {
    /// Returns false if another subscription has already delivered `bytes`. A repeat on `subscription_index` itself is
    /// not a duplicate.
    pub fn insert_message(&mut self, subscription_index: usize, bytes: &[u8]) -> bool {
        let (hash, bit) = (FxBuildHasher.hash_one(bytes), 1 << subscription_index);
        self.history.retain(|delivery| delivery.received_at.elapsed() < MAX_LAG);
        let is_original = |delivery: &&mut Delivery| delivery.hash == hash && delivery.subscription_mask & bit == 0;
        if let Some(original) = self.history.iter_mut().find(is_original) {
            original.subscription_mask |= bit;
            return false;
        }
        // Messages that this subscription has yet to deliver are newer than this one, and must be able to replace it.
        self.history.retain(|delivery| delivery.subscription_mask & bit != 0);
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY_LENGTH));
        self.history.push_back(Delivery { hash, received_at: Instant::now(), subscription_mask: bit });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter_duplicates(deliveries: &[(usize, char)]) -> String {
        let mut deduplicator = Deduplicator::default();
        let accepted = deliveries.iter().filter(|&&(index, text)| deduplicator.insert_message(index, &[text as u8]));
        accepted.map(|&(_, text)| text).collect()
    }

    #[test]
    fn duplicates_are_dropped_even_when_one_subscription_lags() {
        assert_eq!(filter_duplicates(&[(0, 'a'), (1, 'a'), (0, 'b'), (0, 'c'), (1, 'b'), (1, 'c')]), "abc");
    }

    #[test]
    fn a_message_sent_twice_counts_twice() {
        assert_eq!(filter_duplicates(&[(0, 'a'), (0, 'a'), (1, 'a'), (1, 'a')]), "aa");
    }

    #[test]
    fn the_newest_message_is_delivered_last() {
        assert_eq!(filter_duplicates(&[(0, 'b'), (1, 'a'), (1, 'b')]), "bab");
    }
}
