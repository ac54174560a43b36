//! Reads the state in checkpoints of format version 1, which uses the recipe keys of that version.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::state::BestScore;
use super::{Recipe, Stage, TrainingTask};

/// Each key of version 1 with its current name.
const RENAMED_KEYS: [(&str, &str); 17] = [
    ("leg", "stage"),
    ("d3net", "model"),
    ("longest_gradient", "max_grad_norm"),
    ("rooms_per_step", "batch_size"),
    ("parts", "micro_batch_count"),
    ("rate", "learning_rate"),
    ("rate_factors", "lr_multipliers"),
    ("warm_up", "warmup_steps"),
    ("borrowed", "pretrained_modules"),
    ("frozen", "frozen_modules"),
    ("only", "trainable_modules"),
    ("lessons", "task"),
    ("tasks", "task"),
    ("colourless", "color_dropout"),
    ("wear", "distortion_strength"),
    ("true_boxes", "use_gt_boxes"),
    ("most_points", "max_points"),
];
/// The three task tables of version 1, of which a stage had one, with their current `type`.
const TASK_TYPES: [(&str, &str); 3] = [("lessons", "starter"), ("tasks", "gctr"), ("stage", "d3net")];

#[derive(Deserialize)]
pub(super) struct StateV1 {
    #[serde(rename = "leg")]
    stage: Map<String, Value>,
    #[serde(rename = "steps_done")]
    pub step: usize,
    #[serde(rename = "epoch_steps", default)]
    pub steps_per_epoch: usize,
    #[serde(rename = "inputs")]
    pub checksum: u32,
    pub best: Option<BestScore>,
}

impl StateV1 {
    pub fn migrate_stage(&self) -> serde_json::Result<Stage> {
        let mut stage = self.stage.clone();
        for (key, task_type) in TASK_TYPES {
            if let Some(Value::Object(task)) = stage.remove(key) {
                let mut task = migrate_keys(task);
                task.insert("type".into(), task_type.into());
                stage.insert("task".into(), task.into());
            }
        }
        serde_json::from_value(migrate_keys(stage).into())
    }
}

pub(super) fn find_renamed_key(old_key: &str) -> Option<&'static str> {
    RENAMED_KEYS.iter().find(|(old, _)| *old == old_key).map(|(_, new)| *new)
}

/// Renames the keys of one table, and drops its nulls, which TOML lacks.
fn migrate_keys(table: Map<String, Value>) -> Map<String, Value> {
    let entries = table.into_iter().filter(|(_, value)| !value.is_null());
    entries.map(|(key, value)| (find_renamed_key(&key).map_or(key, String::from), value)).collect()
}

/// Computes the CRC-32 that version 1 stored: of the seed, the optimiser's config and the annotations, as JSON text.
pub(super) fn compute_v1_checksum(recipe: &Recipe, task: &dyn TrainingTask) -> serde_json::Result<u32> {
    let optimiser = serde_json::to_string(&recipe.optimiser)?.replace("\"max_grad_norm\"", "\"longest_gradient\"");
    Ok(crc32fast::hash(format!("[{},{optimiser},{}]", recipe.seed, task.serialize_annotations()?).as_bytes()))
}
