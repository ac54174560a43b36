//! The training loop of one stage.

use std::num::NonZeroUsize;
use std::time::Instant;

use groundcap_kernels::Backend;

use super::loader::spawn_loader;
use super::optimiser::Optimiser;
use super::process_group::ProcessGroup;
use super::progress::ProgressLogger;
use super::provenance::{Provenance, hash_data, hash_weights};
use super::run_directory::RunDirectory;
use super::sampler::BatchSampler;
use super::state::{BestScore, ResumeState, TrainerState};
use super::step::{StepOutput, StepRunner};
use super::{ModelContext, Run, TrainableModel, TrainingTask};
use crate::{Error, Result};

const DEFAULT_STEPS_PER_CHECKPOINT: usize = 100;
const MAX_CONSECUTIVE_SKIPPED_STEPS: usize = 10;

pub(super) struct StageLoop<'a> {
    pub run: &'a Run,
    pub stage_index: usize,
    pub task: &'a dyn TrainingTask,
    pub model: &'a TrainableModel,
    pub backend: Backend,
    pub group: &'a dyn ProcessGroup,
    pub directory: &'a RunDirectory<'a>,
}

pub(super) enum StageStart {
    /// With `validates_input`, the weights at step 0 are a candidate for the best model, so the score cannot regress.
    New {
        provenance: Provenance,
        validates_input: bool,
    },
    Resumed(Box<ResumeState>),
}

impl StageLoop<'_> {
    /// Returns the final state, and whether a stop was requested.
    pub fn run(&self, start: StageStart, should_stop: &mut dyn FnMut() -> bool) -> Result<(TrainerState, bool)> {
        let Self { run: Run { recipe, out, .. }, stage_index, task, model, backend, group, .. } = *self;
        let stage = &recipe.stages[stage_index];
        let sampler = &BatchSampler {
            recipe,
            stage_index,
            bucket_sizes: task.get_bucket_sizes(),
            is_shuffled: task.is_shuffled(),
        };
        let runner = StepRunner::new(stage, &model.stored.parameters, task, group)?;
        let validates_input = matches!(start, StageStart::New { validates_input: true, .. });
        let (mut state, mut optimiser) = self.init_state(sampler, start)?;
        let context = ModelContext { model: &model.stored, text_encoder: model.text_encoder.as_ref(), backend };
        let steps = state.step..state.get_total_steps();
        let steps_per_checkpoint = recipe.steps_per_checkpoint.map_or(DEFAULT_STEPS_PER_CHECKPOINT, NonZeroUsize::get);
        let is_logging = group.is_main_rank() && !steps.is_empty();
        let mut logger = is_logging.then(|| ProgressLogger::new(&state, out)).transpose()?;
        if validates_input && stage.validate_every.is_some() {
            self.run_validation(&mut state, logger.as_mut())?;
            self.directory.save_checkpoint(&state, &model.stored, &optimiser)?;
        }

        let is_stopped = std::thread::scope(|scope| {
            let (mut skipped_steps, mut wait_start) = (0, Instant::now());
            for (step, micro_batches) in steps.clone().zip(spawn_loader(scope, task, context, sampler, steps, group)?) {
                let loader_time = wait_start.elapsed();
                let learning_rate = stage.compute_learning_rate(step, state.steps_per_epoch);
                let StepOutput { metrics, is_stopping } =
                    runner.run_step(micro_batches?, &mut optimiser, learning_rate, should_stop)?;
                state.step = step + 1;
                skipped_steps = if metrics.is_some() { 0 } else { skipped_steps + 1 };
                if let Some(logger) = &mut logger {
                    if metrics.is_none() {
                        let samples = self.describe_batch(sampler, step);
                        log::warn!("skipped step {}, whose loss or gradient is not finite: {samples}", state.step);
                    }
                    logger.record_step(&state, learning_rate, loader_time, metrics.unwrap_or_default())?;
                }
                if skipped_steps == MAX_CONSECUTIVE_SKIPPED_STEPS {
                    return Err(Error::Diverged(skipped_steps));
                }
                let is_validated = state.is_validation_due();
                if is_validated {
                    self.run_validation(&mut state, logger.as_mut())?;
                }
                let is_periodic = state.step.is_multiple_of(steps_per_checkpoint);
                if is_periodic || is_validated || is_stopping || state.is_model_due() {
                    self.check_replicas(&state)?;
                    self.directory.save_checkpoint(&state, &model.stored, &optimiser)?;
                }
                if is_stopping {
                    return Ok(true);
                }
                wait_start = Instant::now();
            }
            Ok(false)
        })?;
        Ok((state, is_stopped))
    }

    fn init_state(&self, sampler: &BatchSampler, start: StageStart) -> Result<(TrainerState, Optimiser)> {
        let (stage_index, stage) = (self.stage_index, &self.run.recipe.stages[self.stage_index]);
        let steps_per_epoch = sampler.count_steps_per_epoch();
        if steps_per_epoch == 0 {
            return Err(stage.make_error("data contains no training samples"));
        }
        let mut optimiser = Optimiser::new(self.run.recipe.optimiser, self.backend);
        let mut state = match start {
            StageStart::New { provenance, .. } => {
                TrainerState { stage_index, stage: stage.clone(), step: 0, steps_per_epoch, best: None, provenance }
            }
            StageStart::Resumed(resumed) => {
                optimiser.load_state(&self.model.stored.parameters, &resumed.optimiser)?;
                TrainerState { steps_per_epoch, ..resumed.state }
            }
        };
        if !state.provenance.data_hashes.contains_key(&stage.name) {
            state.provenance.data_hashes.insert(stage.name.clone(), hash_data(self.task)?);
        }
        self.check_replicas(&state)?;
        Ok((state, optimiser))
    }

    /// Updates `state.best`. Ties go to the later step.
    fn run_validation(&self, state: &mut TrainerState, logger: Option<&mut ProgressLogger>) -> Result<()> {
        let start = Instant::now();
        let metrics = self.task.run_validation(&self.model.stored, &self.run.settings, self.group)?;
        if let Some(&(_, score)) = metrics.first()
            && state.best.is_none_or(|best| score >= best.score)
        {
            state.best = Some(BestScore { step: state.step, score });
        }
        logger.map_or(Ok(()), |logger| logger.record_validation(state, &metrics, start.elapsed()))
    }

    /// Checks that all replicas are equal, since diverged ranks would otherwise keep averaging gradients without an
    /// error.
    fn check_replicas(&self, state: &TrainerState) -> Result<()> {
        let (group, recipe) = (self.group, &self.run.recipe);
        if group.world_size() == 1 {
            return Ok(());
        }
        group.check_equal_across_ranks(
            &self.backend.device().is_cuda(),
            "devices: each needs its own GPU, or --device cpu",
        )?;
        group.check_equal_across_ranks(
            &(recipe.seed, recipe.optimiser, state),
            "recipes, data or checkpoints: all must see the same --data, --init and --out",
        )?;
        group.check_equal_across_ranks(
            &hash_weights(&self.model.stored)?,
            "weights: all need the same --precision and CPU type",
        )
    }

    fn describe_batch(&self, sampler: &BatchSampler, step: usize) -> String {
        let names = sampler.iter_batches(step).take(1).flat_map(|batch| {
            batch.samples.into_iter().map(move |sample| self.task.describe_sample(batch.bucket, sample))
        });
        names.collect::<Vec<_>>().join(", ")
    }
}
