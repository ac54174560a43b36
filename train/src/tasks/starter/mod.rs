//! The samples and losses of models with detected queries, such as the starter.
//!
//! The data loader precomputes everything that is independent of the weights, including the dense targets.

mod augment;
mod dense_loss;
mod distortion;
mod losses;
mod matching;
mod query_loss;
mod room_stream;
mod sample;
mod task;
mod text_batch;

use groundcap_kernels::Backend;
use groundcap_model::gctr::config::QueryConfig;
use groundcap_model::gctr::network::{Scores, SeedOrigin};
use groundcap_model::starter::Detector;
use groundcap_model::text::TextEncoder;
use groundcap_model::{Config, Network, Sequence, Vocabulary};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use crate::data::dataset::LabelledScan;
use crate::{Error, Result};
use dense_loss::DenseTargets;
pub use losses::LossTerm;
use matching::Matching;
pub use room_stream::GeneratorConfig;
use sample::Sample;
pub(crate) use task::StarterTask;
pub use task::StarterTaskConfig;

/// Builds augmented batches for one model.
#[derive(Clone, Copy)]
pub struct BatchBuilder<'a> {
    pub config: &'a Config,
    pub vocabulary: &'a Vocabulary,
    pub text_encoder: &'a TextEncoder,
    pub backend: Backend,
    pub task: StarterTaskConfig,
}

/// The inputs and targets of one forward pass.
pub struct Batch<'a> {
    builder: BatchBuilder<'a>,
    samples: Vec<Sample>,
    dense_targets: DenseTargets,
    /// None if the task has no commands.
    texts: Option<Sequence>,
}

fn make_query_kind_error() -> Error {
    Error::Recipe("a task of type \"starter\" needs a model with queries.detected".into())
}

impl<'a> BatchBuilder<'a> {
    /// Reads and augments `scans`.
    pub fn load_scans(self, scans: &[&LabelledScan], rng: Pcg64Mcg) -> Result<Batch<'a>> {
        self.collate(scans, |scan, rng| Sample::from_scan(scan, &self, rng), rng)
    }

    /// Calls `load_sample` on all `sources` in parallel, each with a separate RNG.
    fn collate<T: Sync>(
        self,
        sources: &[T],
        load_sample: impl Fn(&T, &mut Pcg64Mcg) -> Result<Sample> + Sync,
        mut rng: Pcg64Mcg,
    ) -> Result<Batch<'a>> {
        let seeds: Vec<u64> = sources.iter().map(|_| rng.random()).collect();
        let samples: Vec<Sample> = (sources.par_iter().zip(seeds).with_max_len(1))
            .map(|(source, seed)| load_sample(source, &mut Pcg64Mcg::seed_from_u64(seed)))
            .collect::<Result<_>>()?;
        let dense_targets = DenseTargets::new(&samples, self.config.classes.len(), self.backend.device())?;
        let texts =
            (self.task.commands > 0).then(|| text_batch::encode_texts(&samples, &self, &mut rng)).transpose()?;
        Ok(Batch { builder: self, samples, dense_targets, texts })
    }

    fn get_colour_names(&self) -> Result<&'a [String]> {
        let QueryConfig::Detected(queries) = &self.config.queries else { return Err(make_query_kind_error()) };
        Ok(&queries.colours)
    }
}

impl Batch<'_> {
    pub fn compute_detector_losses(self, detector: &Detector) -> Result<Vec<LossTerm>> {
        let (dense, _) = detector.forward(&self.samples.iter().map(|sample| &sample.input).collect::<Vec<_>>())?;
        self.dense_targets.compute_losses(&dense, self.builder.backend)
    }

    pub fn compute_losses(self, network: &Network) -> Result<Vec<LossTerm>> {
        let Self { builder: BatchBuilder { backend, task, .. }, samples, dense_targets, texts } = self;
        let inputs: Vec<_> = samples.iter().map(|sample| &sample.input).collect();
        let texts = texts.ok_or(Error::Batch("the joint decoder requires task.commands > 0"))?;
        let encoded = network.encode(&inputs)?;
        let Some(SeedOrigin::Detected(detections)) = &encoded.seeds.origin else { return Err(make_query_kind_error()) };
        let mut terms = dense_targets.compute_losses(&detections.dense, backend)?;
        let grounded = network.ground(&encoded, &texts)?;
        let Scores::Referent(scores) = &grounded.scores else { return Err(make_query_kind_error()) };
        let matchings: Vec<_> = samples
            .iter()
            .zip(&detections.objects)
            .map(|(sample, proposals)| Matching::new(sample, proposals))
            .collect();
        terms.extend(query_loss::compute_part_losses(scores, &matchings, backend)?);
        terms.extend(query_loss::compute_label_loss(scores, &matchings, backend)?);
        if let Some(captioner) = &network.captioner {
            let seeds = &encoded.seeds;
            terms.extend(query_loss::compute_caption_loss(
                captioner,
                seeds,
                &grounded,
                &matchings,
                task.captions,
                backend,
            )?);
        }
        Ok(terms)
    }
}
