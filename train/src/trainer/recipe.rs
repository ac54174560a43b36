//! A recipe: the model to build, the optimiser, and the stages of training.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::migration::find_renamed_key;
use super::optimiser::OptimiserConfig;
use super::{Stage, overlay};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub seed: u64,
    /// The checkpoint interval in steps. Default: 100.
    pub steps_per_checkpoint: Option<NonZeroUsize>,
    /// The model's config, which each stage's task parses. Default: the config of the initial model.
    pub model: Option<toml::Table>,
    /// Multipliers of initial tensor values, by suffix of the tensor name.
    #[serde(default)]
    pub initial_scales: BTreeMap<String, f64>,
    pub optimiser: OptimiserConfig,
    #[serde(rename = "stage")]
    pub stages: Vec<Stage>,
}

impl Recipe {
    /// Each of `overrides` is a line of TOML, such as `stage.joint.learning_rate = 1e-4`.
    pub fn read(path: &Path, overrides: &[String]) -> Result<Self> {
        let recipe = overlay::read_merged_recipe(path, overrides)?.try_into::<Self>();
        let recipe = recipe.map_err(|cause| Error::Recipe(format_parse_error(&cause)))?;
        recipe.optimiser.validate().map_err(Error::Recipe)?;
        for stage in &recipe.stages {
            stage.validate(&recipe).map_err(|message| stage.make_error(message))?;
        }
        Ok(recipe)
    }

    /// Parses `[model]`, if the recipe has one.
    pub fn parse_model<T: DeserializeOwned>(&self) -> Result<Option<T>, String> {
        let config = self.model.clone().map(toml::Table::try_into).transpose();
        config.map_err(|cause| format!("[model]: {}", join_lines(&cause)))
    }

    pub fn find_stage_index(&self, name: &str) -> Result<usize> {
        overlay::find_stage_index(name, self.stages.iter().map(|stage| stage.name.as_str())).map_err(Error::Recipe)
    }

    /// Returns the recipe without the stages after `stage_index`.
    pub fn truncate_after_stage(&self, stage_index: usize) -> Self {
        Self { stages: self.stages[..=stage_index].into(), ..self.clone() }
    }

    pub(super) fn to_toml(&self) -> Result<String> {
        Ok(toml::to_string(self)?)
    }

    pub(super) fn from_toml(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|cause| Error::Recipe(format_parse_error(&cause)))
    }
}

fn format_parse_error(cause: &toml::de::Error) -> String {
    let unknown_key = cause.message().strip_prefix("unknown field `").and_then(|rest| rest.split('`').next());
    match unknown_key.and_then(|key| Some((key, find_renamed_key(key)?))) {
        Some((old, new)) => format!("the key `{old}` is now `{new}`; CHANGELOG.md lists all renamed keys"),
        None => join_lines(cause),
    }
}

fn join_lines(cause: &toml::de::Error) -> String {
    cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
