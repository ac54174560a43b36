//! Resumes from a checkpoint, unless an input that its weights depend on has changed.

use groundcap_model::StoredModel;
use toml::Value;

use super::checkpoint::{Checkpoint, SavedState, StateV2};
use super::migration::{StateV1, compute_v1_checksum};
use super::provenance::{Provenance, hash_data};
use super::run_directory::RunDirectory;
use super::state::{ResumeState, TrainerState};
use super::{BuildContext, Recipe, Run, Stage, TaskFactory, TrainableModel, TrainingTask};
use crate::Result;

/// Returns `None` if the run has no checkpoint. `requested` holds the `--init` and `--stage` of this command.
pub(super) fn load_checkpoint(
    run: &Run,
    directory: &RunDirectory,
    requested: &Provenance,
    open_task: TaskFactory,
) -> Result<Option<(StoredModel, ResumeState)>> {
    let Some(Checkpoint { model, state, optimiser }) = directory.read_checkpoint()? else { return Ok(None) };
    let checker = Checker { recipe: &run.recipe, directory, requested, open_task };
    let state = match state {
        SavedState::V1(saved) => checker.restore_v1(&saved)?,
        SavedState::V2(saved) => checker.restore_v2(saved)?,
    };
    if directory.is_writer() {
        log::info!("resuming {} after step {}", state.stage.name, state.step);
        directory.publish_model(&state, &model)?;
    }
    Ok(Some((model, ResumeState { state, optimiser })))
}

/// Builds the model from the checkpoint's weights in `context.previous`, which must be of the recipe's network.
pub(super) fn rebuild_model(
    task: &dyn TrainingTask,
    context: &BuildContext,
    directory: &RunDirectory,
) -> Result<TrainableModel> {
    let model = task.build_model(context)?;
    let architecture = model.stored.parameters.architecture();
    if !context.previous.is_some_and(|saved| saved.parameters.architecture().is_same_network(architecture)) {
        return Err(directory.make_mismatch_error("[model] has changed"));
    }
    Ok(model)
}

struct Checker<'a> {
    recipe: &'a Recipe,
    directory: &'a RunDirectory<'a>,
    requested: &'a Provenance,
    open_task: TaskFactory<'a>,
}

impl Checker<'_> {
    fn restore_v2(&self, saved: StateV2) -> Result<TrainerState> {
        let StateV2 { recipe, step, steps_per_epoch, best, provenance } = saved;
        let mut saved_recipe = Recipe::from_toml(&recipe)?;
        let saved_stages = std::mem::take(&mut saved_recipe.stages);
        // `rebuild_model` compares the models, and the checkpoint interval does not affect the weights.
        let Recipe { model, steps_per_checkpoint, .. } = saved_recipe.clone();
        let current_recipe = Recipe { model, steps_per_checkpoint, stages: Vec::new(), ..self.recipe.clone() };
        self.check_config_unchanged("", &saved_recipe, &current_recipe)?;
        self.check_initial_model_and_stage(&provenance)?;

        let mut stage = None;
        for (index, saved_stage) in saved_stages.into_iter().enumerate().skip(provenance.first_stage_index) {
            let found_index = self.check_stage(&saved_stage)?;
            if found_index != index {
                let (name, before, after) = (&saved_stage.name, index + 1, found_index + 1);
                return self.fail_with_mismatch(format!("stage {name:?} has moved from position {before} to {after}"));
            }
            stage = Some((index, saved_stage));
        }
        let Some((stage_index, stage)) = stage else { return self.fail_with_mismatch("the saved recipe has no stage") };
        let state = TrainerState { stage_index, stage, step, steps_per_epoch, best, provenance };
        for (index, stage) in self.recipe.stages.iter().enumerate() {
            if let Some(expected) = state.provenance.data_hashes.get(&stage.name)
                && let Some(task) = self.open_task_if_present(index, &state)?
                && hash_data(&*task)? != *expected
            {
                return self.fail_with_mismatch(format!("the data of stage {:?} have changed", stage.name));
            }
        }
        Ok(state)
    }

    /// Version 1 recorded only the current stage, so the provenance is taken from this command.
    fn restore_v1(&self, saved: &StateV1) -> Result<TrainerState> {
        let (stage, StateV1 { step, steps_per_epoch, best, checksum, .. }) = (saved.migrate_stage()?, saved);
        let (stage_index, mut provenance) = (self.check_stage(&stage)?, self.requested.clone());
        provenance.first_stage_index = provenance.first_stage_index.min(stage_index);
        let state = TrainerState {
            stage_index,
            stage,
            step: *step,
            steps_per_epoch: *steps_per_epoch,
            best: *best,
            provenance,
        };
        if let Some(task) = self.open_task_if_present(stage_index, &state)?
            && compute_v1_checksum(self.recipe, &*task)? != *checksum
        {
            return self.fail_with_mismatch(format!(
                "seed, [optimiser] or the data of stage {:?} have changed",
                state.stage.name
            ));
        }
        Ok(state)
    }

    /// A command without `--init` resumes a run from any initial model.
    fn check_initial_model_and_stage(&self, saved: &Provenance) -> Result<()> {
        let Some(requested_model) = &self.requested.initial_model else { return Ok(()) };
        if saved.initial_model.as_ref().is_none_or(|model| model.weights_hash != requested_model.weights_hash) {
            let [before, after] = [saved, self.requested].map(Provenance::describe_initial_model);
            return self.fail_with_mismatch(format!("--init has changed from {before} to {after}"));
        }
        let [before, after] = [saved, self.requested].map(|provenance| provenance.first_stage_index + 1);
        if before != after {
            return self.fail_with_mismatch(format!("--stage has changed from position {before} to {after}"));
        }
        Ok(())
    }

    /// Returns the index of the recipe's stage that equals `saved`.
    fn check_stage(&self, saved: &Stage) -> Result<usize> {
        let Ok(index) = self.recipe.find_stage_index(&saved.name) else {
            return self.fail_with_mismatch(format!(
                "the run includes stage {:?}, which the recipe or --until omits",
                saved.name
            ));
        };
        self.check_config_unchanged(&format!("stage.{}", saved.name), saved, &self.recipe.stages[index])?;
        Ok(index)
    }

    fn check_config_unchanged<T: serde::Serialize>(&self, key: &str, saved: &T, current: &T) -> Result<()> {
        let (saved, current) = (Value::try_from(saved)?, Value::try_from(current)?);
        find_difference(key, Some(&saved), Some(&current))
            .map_or(Ok(()), |difference| self.fail_with_mismatch(difference))
    }

    /// The data of a finished stage may have been deleted, unless it is the recipe's last.
    fn open_task_if_present(&self, index: usize, state: &TrainerState) -> Result<Option<Box<dyn TrainingTask>>> {
        let is_finished = index < state.stage_index || state.is_finished();
        let task = (self.open_task)(&self.recipe.stages[index]);
        if is_finished && index + 1 < self.recipe.stages.len() { Ok(task.ok()) } else { task.map(Some) }
    }

    fn fail_with_mismatch<T>(&self, cause: impl std::fmt::Display) -> Result<T> {
        Err(self.directory.make_mismatch_error(cause))
    }
}

/// Describes the first value under `key` that differs.
fn find_difference(key: &str, saved: Option<&Value>, current: Option<&Value>) -> Option<String> {
    if let (Some(Value::Table(saved)), Some(Value::Table(current))) = (saved, current) {
        return saved.keys().chain(current.keys()).find_map(|name| {
            find_difference(format!("{key}.{name}").trim_start_matches('.'), saved.get(name), current.get(name))
        });
    }
    let [before, after] = [saved, current].map(|value| value.map_or("unset".into(), format_value));
    (saved != current).then(|| format!("{key} has changed from {before} to {after}"))
}

/// A recipe's floats are f32, and would print with spurious digits as f64.
fn format_value(value: &Value) -> String {
    match value {
        Value::Float(number) => (*number as f32).to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(format_value).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}
