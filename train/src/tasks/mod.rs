//! The trainable models. Each has one directory here, and one variant of [`TaskConfig`].

pub mod d3net;
pub mod decoder;
pub mod gctr;
mod model_builder;
pub mod starter;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::config_check::CheckResult;
use crate::trainer::{Recipe, Stage, TrainingTask};

/// The `task` table of a stage. Its `type` key selects the variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskConfig {
    Gctr(gctr::GctrTaskConfig),
    Starter(starter::StarterTaskConfig),
    Decoder(decoder::DecoderTaskConfig),
    D3net(d3net::D3netTaskConfig),
}

impl TaskConfig {
    /// Checks the task's values, alone and against `stage` and the recipe's `[model]`. Reads no data.
    pub(crate) fn validate(&self, stage: &Stage, recipe: &Recipe) -> CheckResult {
        match self {
            Self::Gctr(config) => config.validate(stage, recipe),
            Self::Starter(config) => config.validate(stage, recipe),
            Self::Decoder(config) => config.validate(recipe),
            Self::D3net(config) => config.validate(stage, recipe),
        }
    }

    /// Checks the input files of a later stage, so that an invalid file fails the run before earlier stages are
    /// trained.
    pub(crate) fn check_inputs(&self, recipe: &Recipe, directory: &Path) -> Result<()> {
        match self {
            // The data of these tasks may be generated while the earlier stages run.
            Self::Gctr(_) | Self::Starter(_) => Ok(()),
            Self::Decoder(config) => config.read_sentences(directory).map(drop),
            Self::D3net(config) => d3net::check_inputs(config, recipe, directory),
        }
    }

    /// Opens the task's data in `directory`.
    pub(crate) fn open(&self, stage: &Stage, directory: &Path) -> Result<Box<dyn TrainingTask>> {
        let has_validation = stage.validate_every.is_some();
        Ok(match self {
            Self::Gctr(config) => Box::new(gctr::GctrTask::open(directory, *config, has_validation)?),
            Self::Starter(config) => Box::new(starter::StarterTask::open(directory, *config, stage)?),
            Self::Decoder(config) => Box::new(decoder::DecoderTask::open(directory, config, stage)?),
            Self::D3net(config) => Box::new(d3net::D3netTask::open(directory, config, has_validation)?),
        })
    }
}
