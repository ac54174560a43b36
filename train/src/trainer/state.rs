//! The position of a run within its recipe.

use std::collections::HashMap;

use candle_core::Tensor;
use serde::{Deserialize, Serialize};

use super::Stage;
use super::provenance::Provenance;

/// The interval in steps at which a stage without validation writes a model directory.
const STEPS_PER_MODEL: usize = 500;

#[derive(Clone, Serialize)]
pub(super) struct TrainerState {
    pub stage_index: usize,
    pub stage: Stage,
    /// The number of completed steps of the stage.
    pub step: usize,
    pub steps_per_epoch: usize,
    pub best: Option<BestScore>,
    pub provenance: Provenance,
}

/// The stage's highest validation score so far. Step 0 is the stage's input model.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct BestScore {
    pub step: usize,
    pub score: f32,
}

/// The state that a checkpoint restores in addition to the model.
pub(super) struct ResumeState {
    pub state: TrainerState,
    pub optimiser: HashMap<String, Tensor>,
}

impl TrainerState {
    pub fn get_total_steps(&self) -> usize {
        self.stage.get_total_steps(self.steps_per_epoch)
    }

    pub fn is_finished(&self) -> bool {
        self.step == self.get_total_steps()
    }

    pub fn is_validation_due(&self) -> bool {
        let is_due = |epochs: usize| self.step.is_multiple_of(epochs.saturating_mul(self.steps_per_epoch));
        self.stage.validate_every.is_some_and(|epochs| self.is_finished() || is_due(epochs))
    }

    pub fn is_best(&self) -> bool {
        self.best.is_some_and(|best| best.step == self.step)
    }

    /// Whether a model directory is to be written at this step.
    pub fn is_model_due(&self) -> bool {
        let is_periodic = self.stage.validate_every.is_none() && self.step.is_multiple_of(STEPS_PER_MODEL);
        is_periodic || self.is_best() || self.is_finished()
    }
}
