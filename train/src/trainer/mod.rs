//! The training loop, which accesses models and data only through `TrainingTask`.
//!
//! The random numbers of a step depend only on the recipe's seed, the stage index and the step.

mod checkpoint;
mod loader;
mod migration;
pub mod optimiser;
mod overlay;
mod pretrained;
pub mod process_group;
mod progress;
mod provenance;
mod recipe;
mod resume;
mod run_directory;
mod sampler;
mod stage;
mod stage_loop;
mod state;
mod step;
mod summary_writer;
mod task;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use groundcap_model::{Settings, StoredModel};

pub use recipe::Recipe;
pub use stage::Stage;
pub(crate) use task::{BuildContext, Loss, LossFn, ModelContext, NamedValues, TrainableModel, TrainingTask};

use crate::{Error, Result};
use process_group::ProcessGroup;
use provenance::Provenance;
use run_directory::RunDirectory;
use stage_loop::{StageLoop, StageStart};

pub struct Run {
    pub recipe: Recipe,
    /// The directory that each stage's `data` is relative to.
    pub data: PathBuf,
    /// The directory for the checkpoint, the logs and the models.
    pub out: PathBuf,
    pub settings: Settings,
}

/// The starting point of a run without a checkpoint.
#[derive(Default)]
pub struct Start {
    /// `None` for randomly initialised weights.
    pub model: Option<StoredModel>,
    pub stage_index: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The model directory of the last stage.
    Finished(PathBuf),
    /// Stopped on request, after writing a checkpoint.
    Stopped,
}

/// Opens the data of a stage.
type TaskFactory<'a> = &'a dyn Fn(&Stage) -> Result<Box<dyn TrainingTask>>;

impl Run {
    /// Trains until the recipe ends, or until `should_stop`, which is polled in every step, is true on any rank.
    pub fn fit(
        &self,
        start: Start,
        group: &dyn ProcessGroup,
        mut should_stop: impl FnMut() -> bool,
    ) -> Result<Outcome> {
        self.fit_tasks(start, group, &mut should_stop, &|stage| stage.task.open(stage, &self.data.join(&stage.data)))
    }

    fn fit_tasks(
        &self,
        start: Start,
        group: &dyn ProcessGroup,
        should_stop: &mut dyn FnMut() -> bool,
        open_task: TaskFactory,
    ) -> Result<Outcome> {
        let (recipe, backend) = (&self.recipe, self.settings.create_backend()?);
        if cfg!(feature = "cuda") {
            log::info!("device: {} ({backend})", backend.gpu_name().unwrap_or("cpu"));
        }
        let directory = &RunDirectory::open(self, group)?;
        let mut provenance = Provenance::new(&start)?;
        let (Start { mut model, stage_index: first_index }, mut resumed) =
            match resume::load_checkpoint(self, directory, &provenance, open_task)? {
                Some((model, resumed)) => {
                    (Start { model: Some(model), stage_index: resumed.state.stage_index }, Some(resumed))
                }
                None => (start, None),
            };
        recipe.stages.iter().skip(first_index).try_for_each(|stage| stage.check_world_size(group.world_size()))?;
        for stage in recipe.stages.iter().skip(first_index + 1).filter(|_| resumed.is_none()) {
            stage.task.check_inputs(recipe, &self.data.join(&stage.data))?;
        }

        for (stage_index, stage) in recipe.stages.iter().enumerate().skip(first_index) {
            let is_last = stage_index + 1 == recipe.stages.len();
            let state = match resumed.take() {
                Some(resumed) if resumed.state.is_finished() && !is_last => resumed.state,
                resumed => {
                    let task = &*open_task(stage)?;
                    let context = BuildContext { recipe, stage_index, previous: model.as_ref(), backend };
                    let (trainable, start) = match resumed {
                        Some(resumed) => {
                            (resume::rebuild_model(task, &context, directory)?, StageStart::Resumed(Box::new(resumed)))
                        }
                        None => {
                            let validates_input = model.is_some() && stage.pretrained_modules.is_empty();
                            (pretrained::build_model(task, &context)?, StageStart::New { provenance, validates_input })
                        }
                    };
                    let stage_loop =
                        StageLoop { run: self, stage_index, task, model: &trainable, backend, group, directory };
                    let (state, is_stopped) = stage_loop.run(start, should_stop)?;
                    if is_stopped && !(is_last && state.is_finished()) {
                        return Ok(Outcome::Stopped);
                    }
                    model = Some(trainable.stored);
                    state
                }
            };
            if is_last {
                return Ok(Outcome::Finished(directory.get_result_path(&state)));
            }
            if state.best.is_some() {
                group.barrier()?;
                model = Some(StoredModel::read(&directory.get_result_path(&state))?);
            }
            provenance = state.provenance;
        }
        Err(Error::Recipe("at least one [[stage]] is required".into()))
    }
}
