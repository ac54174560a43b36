//! Generates rooms online during training, so that no data set is stored.
//!
//! Generating a room costs far more than augmenting one, so one sample in `reuse` is a new room, and the others replay
//! recent rooms. A sample depends only on its index and RNG, never on the cache.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use groundcap_synth::{Catalogue, Room, Split};
use rand::{Rng, RngExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// If the generator panics on a seed, it is retried with this offset added to the seed.
const RETRY_SEED_OFFSET: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GeneratorConfig {
    /// The seed of the first room.
    #[serde(default)]
    pub seed: u32,
    /// The mean number of samples that a room is used for.
    pub reuse: usize,
    /// The number of recent rooms that are replayed, and kept in memory.
    pub buffer_size: usize,
    /// The maximum number of commands generated for a room.
    pub commands: usize,
}

pub(super) struct RoomStream {
    config: GeneratorConfig,
    catalogue: Catalogue,
    cache: Mutex<BTreeMap<usize, Arc<Room>>>,
}

impl RoomStream {
    pub fn new(config: GeneratorConfig, catalogue: Catalogue) -> Self {
        Self { config, catalogue, cache: Mutex::default() }
    }

    fn count_initial_rooms(&self) -> usize {
        self.config.buffer_size.div_ceil(8)
    }

    /// Returns the rooms that initially fill the replay buffer.
    pub fn get_initial_rooms(&self) -> Vec<Arc<Room>> {
        (0..self.count_initial_rooms()).into_par_iter().with_max_len(1).map(|index| self.get_room(index)).collect()
    }

    pub fn sample_room(&self, sample_index: usize, rng: &mut impl Rng) -> Arc<Room> {
        self.get_room(self.sample_room_index(sample_index, rng))
    }

    fn sample_room_index(&self, sample_index: usize, rng: &mut impl Rng) -> usize {
        let GeneratorConfig { reuse, buffer_size, .. } = self.config;
        let newest = self.count_initial_rooms() + sample_index / reuse;
        if sample_index.is_multiple_of(reuse) {
            return newest;
        }
        // Other workers may still be generating the latest rooms.
        rng.random_range(newest.saturating_sub(buffer_size)..newest - self.count_initial_rooms() / 2)
    }

    fn get_room(&self, index: usize) -> Arc<Room> {
        if let Some(room) = self.lock_cache().get(&index) {
            return room.clone();
        }
        let generate =
            |seed| groundcap_synth::generate_with_commands(&self.catalogue, seed, Split::Train, self.config.commands);
        let seed = u64::from(self.config.seed) + index as u64;
        let room =
            catch_unwind(AssertUnwindSafe(|| generate(seed))).unwrap_or_else(|_| generate(seed + RETRY_SEED_OFFSET));
        let (room, mut cache) = (Arc::new(room), self.lock_cache());
        cache.insert(index, room.clone());
        if cache.len() > self.config.buffer_size + self.count_initial_rooms() {
            cache.pop_first();
        }
        room
    }

    fn lock_cache(&self) -> MutexGuard<'_, BTreeMap<usize, Arc<Room>>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn every_room_is_sampled_about_reuse_times() {
        let config = GeneratorConfig { seed: 0, reuse: 8, buffer_size: 64, commands: 0 };
        let (stream, mut rng) =
            (RoomStream::new(config, Catalogue::procedural()), rand_pcg::Pcg64Mcg::seed_from_u64(0));
        let mut counts = [0; 1008];
        (0..8000).for_each(|sample| counts[stream.sample_room_index(sample, &mut rng)] += 1);
        assert!(counts[100..900].iter().all(|count| (1..24).contains(count)), "{counts:?}");
        assert!((6200..6600).contains(&counts[100..900].iter().sum::<usize>()));
    }
}
