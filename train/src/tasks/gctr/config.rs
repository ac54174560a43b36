//! The config of a task of type "gctr".

use serde::{Deserialize, Serialize};

use super::{HeadLossTerms, SCANREFER_WEIGHTS};
use crate::config_check::{CheckResult, check, check_min, check_range};
use crate::data::augment::Augmentation;
use crate::data::store::Dataset;
use crate::losses::Baseline;
use crate::trainer::{Recipe, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GctrTaskConfig {
    pub dataset: Dataset,
    /// How many times per epoch each sentence is grounded.
    #[serde(default)]
    pub referring: usize,
    /// How many times per epoch each scan's objects are detected with a prompt of class names.
    #[serde(default)]
    pub detection: usize,
    /// How many times per epoch the objects of each scan with descriptions are captioned.
    #[serde(default)]
    pub captions: usize,
    /// Whether captions are trained with CIDEr rewards (SCST) instead of teacher forcing.
    #[serde(default)]
    pub self_critical: bool,
    /// The reward baseline. Default: greedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// Whether the mask branch is trained too.
    #[serde(default)]
    pub masks: bool,
    /// The number of texts that share one forward pass of the backbone. Default: 1.
    pub texts_per_room: Option<usize>,
    /// The multiplier of the heads' losses, relative to the key-point and caption losses. Default: 1.
    pub head_weight: Option<f32>,
    /// The weights of a head's loss terms. Default: the paper's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<HeadLossTerms>,
    /// The multiplier of the box loss of all queries whose seeds lie on objects. The paper has no such loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed_boxes: Option<f32>,
    /// The maximum number of validation scans.
    pub validation_scans: Option<usize>,
    /// Applies to referring and detection samples.
    #[serde(default)]
    pub augment: Augmentation,
}

/// The maximum number of repeats per epoch, and of texts per scan.
const MAX_COUNT: usize = 1000;

impl GctrTaskConfig {
    pub(crate) fn validate(&self, stage: &Stage, recipe: &Recipe) -> CheckResult {
        let Self { referring, detection, captions, .. } = *self;
        recipe.parse_model::<groundcap_model::Config>()?;
        check_range("task.referring", [referring], 0..=MAX_COUNT)?;
        check_range("task.detection", [detection], 0..=MAX_COUNT)?;
        check_range("task.captions", [captions], 0..=MAX_COUNT)?;
        check(referring + detection + captions > 0, "task.referring, task.detection and task.captions are all 0")?;
        check_range("task.texts_per_room", self.texts_per_room, 1..=MAX_COUNT)?;
        check_min("task.validation_scans", self.validation_scans, 1)?;
        let trains_only_captioner =
            referring + detection == 0 && !self.masks && stage.trainable_modules == ["captioner"];
        check(
            !self.self_critical || trains_only_captioner,
            "task.self_critical requires trainable_modules = [\"captioner\"], and no referring, detection or masks",
        )?;
        check(self.baseline.is_none() || self.self_critical, "task.baseline requires task.self_critical = true")?;
        let weights =
            self.weights.iter().flat_map(|terms| [terms.position, terms.l1, terms.giou, terms.semantic, terms.mask]);
        check_range("task.weights", weights, 0.0..=100.0)?;
        check_range("task.head_weight", self.head_weight, 0.0..=100.0)?;
        check_range("task.seed_boxes", self.seed_boxes, 0.0..=100.0)?;
        self.augment.validate()
    }

    pub(super) fn texts_per_room(&self) -> usize {
        self.texts_per_room.unwrap_or(1)
    }

    /// Caption batches use ScanRefer's weights on either data set.
    pub(super) fn get_loss_weights(&self, has_captions: bool) -> HeadLossTerms {
        let weights = match self.dataset {
            Dataset::Nr3d if !has_captions => HeadLossTerms { position: 1.0, semantic: 1.0, ..SCANREFER_WEIGHTS },
            _ => SCANREFER_WEIGHTS,
        };
        HeadLossTerms::default().add_scaled_terms(self.weights.unwrap_or(weights), self.head_weight.unwrap_or(1.0))
    }
}
