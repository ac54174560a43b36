//! A stage of a recipe: one task, trained with a new optimiser and its own learning-rate schedule.

use std::collections::BTreeMap;
use std::path::PathBuf;

use groundcap_model::var_map::is_in_module;
use serde::{Deserialize, Deserializer, Serialize};

use super::Recipe;
use crate::config_check::{CheckResult, check, check_min, check_range};
use crate::tasks::TaskConfig;
use crate::{Error, Result};

const MILESTONE_FACTOR: f32 = 0.1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub name: String,
    /// Relative to the run's data directory.
    #[serde(default)]
    pub data: PathBuf,
    /// The stage ends after `steps` or `epochs`, whichever comes first.
    pub steps: Option<usize>,
    pub epochs: Option<usize>,
    /// Scans per step, summed over all ranks.
    pub batch_size: usize,
    /// Gradient accumulation: a batch is split into this many micro-batches, which are divided among the ranks.
    #[serde(default = "get_default_micro_batch_count")]
    pub micro_batch_count: usize,
    /// Decays linearly from the first value to the second.
    #[serde(deserialize_with = "deserialize_learning_rate")]
    pub learning_rate: [f32; 2],
    /// The length of the linear warm-up.
    #[serde(default)]
    pub warmup_steps: usize,
    /// The epochs after which the learning rate is multiplied by 0.1.
    #[serde(default)]
    pub milestones: Vec<usize>,
    /// Learning-rate multipliers by module name.
    #[serde(default)]
    pub lr_multipliers: BTreeMap<String, f32>,
    /// If not empty, only these modules are loaded from the previous model, which may then be another network.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pretrained_modules: Vec<String>,
    #[serde(default)]
    pub frozen_modules: Vec<String>,
    /// If not empty, all other modules are frozen.
    #[serde(default)]
    pub trainable_modules: Vec<String>,
    /// The validation interval in epochs. If set, the stage's result is its best model instead of its last.
    pub validate_every: Option<usize>,
    #[serde(with = "type_tag")]
    pub task: TaskConfig,
}

fn get_default_micro_batch_count() -> usize {
    1
}

fn deserialize_learning_rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[f32; 2], D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a number, or two for the start and the end")]
    enum LearningRate {
        Constant(f32),
        Linear([f32; 2]),
    }
    Ok(match LearningRate::deserialize(deserializer)? {
        LearningRate::Constant(rate) => [rate; 2],
        LearningRate::Linear(rates) => rates,
    })
}

/// Equivalent to `#[serde(tag = "type")]`, except that an error about a value keeps the name of its key.
mod type_tag {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
    use toml::{Table, Value};

    use super::TaskConfig;

    pub fn serialize<S: Serializer>(task: &TaskConfig, serializer: S) -> Result<S::Ok, S::Error> {
        // Converts via a string, because `Table::try_from` would widen 0.2_f32 to 0.20000000298.
        let text = toml::to_string(task).map_err(ser::Error::custom)?;
        let variant = text.parse::<Table>().map_err(ser::Error::custom)?.into_iter().next();
        let Some((task_type, Value::Table(mut table))) = variant else { return Err(ser::Error::custom("no table")) };
        table.insert("type".into(), task_type.into());
        table.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TaskConfig, D::Error> {
        let mut table = Table::deserialize(deserializer)?;
        let task_type = table.remove("type").ok_or(de::Error::missing_field("type"))?;
        let task_type = task_type.try_into::<String>().map_err(de::Error::custom)?;
        Table::from_iter([(task_type, table.into())]).try_into().map_err(de::Error::custom)
    }
}

impl Stage {
    pub(super) fn validate(&self, recipe: &Recipe) -> CheckResult {
        let Self { name, batch_size, micro_batch_count, .. } = self;
        let is_identifier = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        check(is_identifier, "name must consist of letters, digits, - and _")?;
        check(recipe.stages.iter().filter(|other| other.name == *name).count() == 1, "name must be unique")?;
        check(self.steps.or(self.epochs).is_some(), "steps or epochs must be set")?;
        check_min("steps", self.steps, 1)?;
        check_min("epochs", self.epochs, 1)?;
        check_min("validate_every", self.validate_every, 1)?;
        check_min("batch_size", *batch_size, 1)?;
        check_min("micro_batch_count", *micro_batch_count, 1)?;
        check(
            batch_size.is_multiple_of(*micro_batch_count),
            format!("batch_size ({batch_size}) must be divisible by micro_batch_count ({micro_batch_count})"),
        )?;
        check_range("learning_rate", self.learning_rate, 0.0..=1.0)?;
        for (module, &multiplier) in &self.lr_multipliers {
            check_range(&format!("lr_multipliers.{module}"), [multiplier], 0.0..=1e6)?;
        }
        for module in &self.trainable_modules {
            check(!module.contains('.'), format!("trainable_modules ({module:?}) must name top-level modules"))?;
        }
        self.task.validate(self, recipe)
    }

    pub(super) fn make_error(&self, message: impl std::fmt::Display) -> Error {
        Error::Recipe(format!("stage {:?}: {message}", self.name))
    }

    pub(super) fn check_world_size(&self, world_size: usize) -> Result<()> {
        let Self { name, micro_batch_count, .. } = self;
        if micro_batch_count.is_multiple_of(world_size) {
            return Ok(());
        }
        Err(self.make_error(format!(
            "micro_batch_count ({micro_batch_count}) must be divisible by the number of ranks ({world_size}): \
             use --set stage.{name}.micro_batch_count={world_size}"
        )))
    }

    pub(super) fn get_total_steps(&self, steps_per_epoch: usize) -> usize {
        let epoch_limit = self.epochs.map(|epochs| epochs.saturating_mul(steps_per_epoch));
        self.steps.into_iter().chain(epoch_limit).min().unwrap_or(0)
    }

    pub(super) fn compute_learning_rate(&self, step: usize, steps_per_epoch: usize) -> f32 {
        let [first, last] = self.learning_rate;
        let warmup_factor = ((step + 1) as f32 / (self.warmup_steps + 1) as f32).min(1.0);
        let milestones_passed = self.milestones.iter().filter(|&&epoch| step / steps_per_epoch >= epoch).count();
        let linear = first + (last - first) * step as f32 / self.get_total_steps(steps_per_epoch) as f32;
        warmup_factor * linear * MILESTONE_FACTOR.powi(milestones_passed as i32)
    }

    pub(super) fn get_lr_multiplier(&self, tensor_name: &str) -> f32 {
        let matching = self.lr_multipliers.iter().filter(|(module, _)| is_in_module(tensor_name, module));
        matching.map(|(_, multiplier)| multiplier).product()
    }
}
