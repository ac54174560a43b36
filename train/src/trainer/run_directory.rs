//! A run's output directory. Only the main rank writes to it.
//!
//! A model directory is written after its checkpoint, and again on resumption if the run died in between.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use candle_core::DType;
use groundcap_fs::StagedPath;
use groundcap_model::StoredModel;

use super::checkpoint::{self, Checkpoint};
use super::optimiser::Optimiser;
use super::process_group::ProcessGroup;
use super::state::TrainerState;
use super::{Run, Stage};
use crate::{Error, Result};

pub(super) struct RunDirectory<'a> {
    run: &'a Run,
    /// The directory's lock file, held by the main rank.
    lock: Option<File>,
}

impl<'a> RunDirectory<'a> {
    pub fn open(run: &'a Run, group: &dyn ProcessGroup) -> Result<Self> {
        if !group.is_main_rank() {
            return Ok(Self { run, lock: None });
        }
        fs::create_dir_all(&run.out).map_err(Error::with_path(&run.out))?;
        let path = run.out.join(".lock");
        let lock = File::create(&path).map_err(Error::with_path(path))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Error::Busy(run.out.clone())),
            // Some cluster file systems do not support file locks.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self { run, lock: Some(lock) }),
        }
    }

    pub fn is_writer(&self) -> bool {
        self.lock.is_some()
    }

    /// Returns `None` for a new run, and an error if the directory has models but no checkpoint.
    pub fn read_checkpoint(&self) -> Result<Option<Checkpoint>> {
        let (path, stages) = (self.get_checkpoint_path(), &self.run.recipe.stages);
        if path.exists() {
            return checkpoint::read_checkpoint(&path).map(Some);
        }
        let mut entries = fs::read_dir(&self.run.out).into_iter().flatten().flatten().map(|entry| entry.path());
        let stale_model = entries.find(|path| stages.iter().any(|stage| is_stage_model_path(stage, path)));
        stale_model.map_or(Ok(None), |path| Err(Error::EarlierRun(path)))
    }

    pub fn make_mismatch_error(&self, cause: impl Display) -> Error {
        Error::Checkpoint { path: self.get_checkpoint_path(), problem: format!("{cause}; use another --out") }
    }

    pub fn save_checkpoint(&self, state: &TrainerState, model: &StoredModel, optimiser: &Optimiser) -> Result<()> {
        if !self.is_writer() {
            return Ok(());
        }
        checkpoint::write_checkpoint(&self.get_checkpoint_path(), &self.run.recipe, state, model, optimiser)?;
        self.publish_model(state, model)
    }

    /// Returns the directory of the model that is the result of a finished stage.
    pub fn get_result_path(&self, state: &TrainerState) -> PathBuf {
        let suffix = state.best.map_or(state.step.to_string(), |_| "best".into());
        self.run.out.join(format_model_name(&state.stage, suffix))
    }

    fn get_checkpoint_path(&self) -> PathBuf {
        self.run.out.join("checkpoint.safetensors")
    }

    /// Writes the model directory of this step if one is due, and updates the link to the best model.
    pub fn publish_model(&self, state: &TrainerState, model: &StoredModel) -> Result<()> {
        let path = self.run.out.join(format_model_name(&state.stage, state.step));
        if state.is_model_due() && !path.exists() {
            // The next stage loads the best model's directory, so that model is saved as f32.
            let dtype = if state.best.is_some() { DType::F32 } else { DType::F16 };
            model.write(&path, &self.format_card(state, model)?, dtype)?;
        }
        let Some(best) = state.best else { return Ok(()) };
        let (link, target) = (self.get_result_path(state), PathBuf::from(format_model_name(&state.stage, best.step)));
        self.update_best_link(&state.stage, &link, &target)
    }

    /// Points `link` at `target` atomically, then removes the previous best model.
    fn update_best_link(&self, stage: &Stage, link: &Path, target: &Path) -> Result<()> {
        let previous = fs::read_link(link).ok();
        if previous.as_deref() == Some(target) {
            return Ok(());
        }
        let staged = StagedPath::new(link)?;
        std::os::unix::fs::symlink(target, staged.path()).map_err(Error::with_path(link))?;
        staged.commit()?;
        let previous = previous.filter(|name| name.components().count() == 1 && is_stage_model_path(stage, name));
        let previous = previous.map(|name| self.run.out.join(name)).filter(|path| path.exists());
        previous.map_or(Ok(()), |path| fs::remove_dir_all(&path).map_err(Error::with_path(path)))
    }

    fn format_card(&self, state: &TrainerState, model: &StoredModel) -> Result<String> {
        let TrainerState { stage, step, provenance, .. } = state;
        let mut lines = vec![
            format!("# {}\n", model.parameters.architecture().name()),
            format!(
                "Trained by `groundcap-train fit` up to step {step} of stage `{}` of the recipe below.\n",
                stage.name
            ),
            format!("- Program: groundcap-train {}, commit {}", env!("CARGO_PKG_VERSION"), env!("GROUNDCAP_COMMIT")),
            format!("- Initial model: {}", provenance.describe_initial_model()),
        ];
        lines
            .extend(provenance.data_hashes.iter().map(|(name, hash)| format!("- Data hash of stage `{name}`: {hash}")));
        lines.push(format!("\n```toml\n{}```\n", self.run.recipe.to_toml()?));
        Ok(lines.join("\n"))
    }
}

fn format_model_name(stage: &Stage, suffix: impl Display) -> String {
    format!("{}-{suffix}", stage.name)
}

fn is_stage_model_path(stage: &Stage, path: &Path) -> bool {
    let step = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&format_model_name(stage, "")));
    step.is_some_and(|step| step.parse::<usize>().is_ok())
}
