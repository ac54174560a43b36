//! The order of samples, and the random number streams of a run.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::Recipe;

/// Identifies an independent stream of random numbers within a stage.
pub(super) enum RngStream {
    Weights,
    Epoch(usize),
    MicroBatch { step: usize, index: usize },
}

impl RngStream {
    pub fn create_rng(self, recipe: &Recipe, stage_index: usize) -> Pcg64Mcg {
        let (kind, counter) = match self {
            Self::Weights => (0, 0),
            Self::Epoch(epoch) => (1, epoch),
            Self::MicroBatch { step, index } => (2 + index, step),
        };
        let fold_in = |mut rng: Pcg64Mcg, key: usize| Pcg64Mcg::seed_from_u64(rng.random::<u64>() ^ key as u64);
        [stage_index, kind, counter].into_iter().fold(Pcg64Mcg::seed_from_u64(recipe.seed), fold_in)
    }
}

/// The sample indices of one step, for all ranks.
pub(super) struct Batch {
    pub bucket: usize,
    pub samples: Vec<usize>,
}

pub(super) struct BatchSampler<'a> {
    pub recipe: &'a Recipe,
    pub stage_index: usize,
    pub bucket_sizes: Vec<usize>,
    pub is_shuffled: bool,
}

impl BatchSampler<'_> {
    pub fn count_steps_per_epoch(&self) -> usize {
        self.sample_epoch(0).len()
    }

    /// Returns the endless sequence of batches from `first_step` on.
    pub fn iter_batches(&self, first_step: usize) -> impl Iterator<Item = Batch> {
        let steps_per_epoch = self.count_steps_per_epoch();
        (first_step / steps_per_epoch..).flat_map(|epoch| self.sample_epoch(epoch)).skip(first_step % steps_per_epoch)
    }

    /// Shuffles each bucket and drops its last incomplete batch, unless that is its only one.
    fn sample_epoch(&self, epoch: usize) -> Vec<Batch> {
        let stage = &self.recipe.stages[self.stage_index];
        let mut rng = RngStream::Epoch(epoch).create_rng(self.recipe, self.stage_index);
        let mut batches = Vec::new();
        for (bucket, &sample_count) in self.bucket_sizes.iter().enumerate().filter(|(_, count)| **count > 0) {
            let batch_size = stage.batch_size.min(sample_count).next_multiple_of(stage.micro_batch_count);
            let mut order: Vec<usize> = (0..sample_count).collect();
            if self.is_shuffled {
                order.shuffle(&mut rng);
            }
            let order: Vec<usize> = order.into_iter().cycle().take(sample_count.max(batch_size)).collect();
            batches.extend(order.chunks_exact(batch_size).map(|samples| Batch { bucket, samples: samples.into() }));
        }
        if self.bucket_sizes.len() > 1 {
            batches.shuffle(&mut rng);
        }
        batches
    }
}
