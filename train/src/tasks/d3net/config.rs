//! The config of a task of type "d3net".

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config_check::{CheckResult, check, check_min, check_range};
use crate::data::augment::Augmentation;
use crate::data::store::Dataset;
use crate::losses::Baseline;
use crate::trainer::{Recipe, Stage};

/// The detector's loss is always included, unless the stage freezes the detector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct D3netTaskConfig {
    pub dataset: Dataset,
    /// Whether the speaker is trained with teacher forcing.
    #[serde(default)]
    pub speaker: bool,
    /// Whether the listener is trained on the descriptions and, with `reinforce`, on the speaker's samples.
    #[serde(default)]
    pub listener: bool,
    /// If set, the speaker is trained with REINFORCE.
    pub reinforce: Option<ReinforceConfig>,
    /// The number of descriptions that share one forward pass of the detector.
    #[serde(default = "get_default_texts_per_room")]
    pub texts_per_room: usize,
    /// Whether the ground-truth objects replace the detector's clusters.
    #[serde(default)]
    pub use_gt_boxes: bool,
    /// GloVe's text file, for the first stage that has a vocabulary. Without it, the word embedding is random.
    pub glove: Option<PathBuf>,
    /// In the detector's loss, a point's weight is its object's point count to the power of `-balance`.
    #[serde(default)]
    pub balance: f32,
    #[serde(default)]
    pub augment: Augmentation,
    /// Whether elastic distortion is applied.
    #[serde(default)]
    pub elastic: bool,
    /// A larger scan is cropped to this many points.
    pub max_points: Option<usize>,
    /// The maximum number of validation scans.
    pub validation_scans: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReinforceConfig {
    /// The beam width. The best `samples` captions of the search are rewarded.
    pub beams: usize,
    pub samples: usize,
    /// The reward weights of the listener's location and class losses. CIDEr's weight is 1.
    pub location: f32,
    pub class: f32,
    /// The reward baseline.
    pub baseline: Baseline,
    /// The number of objects from scans without descriptions that are captioned per description.
    #[serde(default)]
    pub extra_scans: f32,
}

fn get_default_texts_per_room() -> usize {
    8
}

impl ReinforceConfig {
    fn validate(self) -> CheckResult {
        let Self { beams, samples, location, class, baseline, extra_scans } = self;
        check_range("task.reinforce.beams", [beams], 1..=16)?;
        check_range("task.reinforce.samples", [samples], 1..=beams)?;
        check_range("task.reinforce.location", [location], 0.0..=100.0)?;
        check_range("task.reinforce.class", [class], 0.0..=100.0)?;
        check_range("task.reinforce.extra_scans", [extra_scans], 0.0..=100.0)?;
        check(
            baseline == Baseline::Greedy || samples > 1,
            format!("task.reinforce.samples ({samples}) must be at least 2 with baseline = \"beams\""),
        )?;
        check(
            extra_scans == 0.0 || self.has_listener_reward(),
            format!("task.reinforce.extra_scans ({extra_scans}) requires location or class to be greater than 0"),
        )
    }

    pub(super) fn has_listener_reward(self) -> bool {
        self.location > 0.0 || self.class > 0.0
    }
}

impl D3netTaskConfig {
    pub(crate) fn validate(&self, stage: &Stage, recipe: &Recipe) -> CheckResult {
        recipe.parse_model::<groundcap_model::d3net::Config>()?;
        check(stage.pretrained_modules.is_empty(), "pretrained_modules must be empty for a task of type \"d3net\"")?;
        check_range("task.texts_per_room", [self.texts_per_room], 1..=1000)?;
        check_min("task.validation_scans", self.validation_scans, 1)?;
        check_min("task.max_points", self.max_points, 1000)?;
        check_range("task.balance", [self.balance], 0.0..=1.0)?;
        self.augment.validate()?;
        self.reinforce.map_or(Ok(()), ReinforceConfig::validate)
    }

    pub(super) fn trains_speaker(&self) -> bool {
        self.speaker || self.reinforce.is_some()
    }

    pub(super) fn has_texts(&self) -> bool {
        self.trains_speaker() || self.listener
    }
}
