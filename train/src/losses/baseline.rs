//! The reward baseline of policy-gradient training.

use serde::{Deserialize, Serialize};

/// The value that is subtracted from a beam's reward to get its advantage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    /// The reward of the greedy caption, as in the papers. If most beams score below it, the probability of all
    /// decreases.
    #[default]
    Greedy,
    /// The mean reward of the object's beams, so that their advantages sum to zero.
    Beams,
}

impl Baseline {
    /// Returns the baseline of one object's `beam_rewards`. Only `Greedy` calls `get_greedy_reward`.
    pub(crate) fn compute(self, beam_rewards: &[f32], get_greedy_reward: impl FnOnce() -> f32) -> f32 {
        match self {
            Self::Greedy => get_greedy_reward(),
            Self::Beams => beam_rewards.iter().sum::<f32>() / beam_rewards.len() as f32,
        }
    }
}
