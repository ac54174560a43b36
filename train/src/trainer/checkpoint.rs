//! The checkpoint file, from which a run resumes bit for bit.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use candle_core::{Device, Tensor};
use groundcap_fs::StagedPath;
use groundcap_model::{Architecture, StoredModel, VarMap, Vocabulary};
use serde::{Deserialize, Serialize};

use super::Recipe;
use super::migration::StateV1;
use super::optimiser::Optimiser;
use super::provenance::Provenance;
use super::state::{BestScore, TrainerState};
use crate::{Error, Result};

const FORMAT_VERSION: u32 = 2;
const HEADER_TENSOR: &str = "header";
const OPTIMISER_PREFIX: &str = "optimiser.";

/// Stored as JSON in a tensor of bytes.
#[derive(Serialize, Deserialize)]
struct Header {
    format_version: u32,
    #[serde(flatten)]
    state: SavedState,
    config: Architecture,
    vocabulary: Vocabulary,
}

#[derive(Serialize, Deserialize)]
pub(super) enum SavedState {
    #[serde(rename = "place", skip_serializing)]
    V1(StateV1),
    #[serde(rename = "state")]
    V2(StateV2),
}

#[derive(Serialize, Deserialize)]
pub(super) struct StateV2 {
    /// The recipe up to and including the current stage, as TOML.
    pub recipe: String,
    pub step: usize,
    pub steps_per_epoch: usize,
    pub best: Option<BestScore>,
    pub provenance: Provenance,
}

pub(super) struct Checkpoint {
    pub model: StoredModel,
    pub state: SavedState,
    pub optimiser: HashMap<String, Tensor>,
}

pub(super) fn write_checkpoint(
    path: &Path,
    recipe: &Recipe,
    state: &TrainerState,
    model: &StoredModel,
    optimiser: &Optimiser,
) -> Result<()> {
    let TrainerState { stage_index, step, steps_per_epoch, best, provenance, .. } = state.clone();
    let recipe = recipe.truncate_after_stage(stage_index).to_toml()?;
    let header = Header {
        format_version: FORMAT_VERSION,
        state: SavedState::V2(StateV2 { recipe, step, steps_per_epoch, best, provenance }),
        config: model.parameters.architecture().clone(),
        vocabulary: model.vocabulary.clone(),
    };
    let header = Tensor::new(serde_json::to_vec(&header)?, &Device::Cpu)?;
    let mut tensors = HashMap::from([(HEADER_TENSOR.to_owned(), header)]);
    tensors.extend(model.parameters.iter().map(|(name, parameter)| (name.to_owned(), parameter.value.detach())));
    let optimiser_state = optimiser.get_state()?.into_iter();
    tensors.extend(optimiser_state.map(|(name, tensor)| (format!("{OPTIMISER_PREFIX}{name}"), tensor)));
    let staged = StagedPath::new(path)?;
    candle_core::safetensors::save(&tensors, staged.path())
        .map_err(io::Error::other)
        .map_err(Error::with_path(path))?;
    Ok(staged.commit()?)
}

pub(super) fn read_checkpoint(path: &Path) -> Result<Checkpoint> {
    #[derive(Deserialize)]
    struct Version {
        format_version: u32,
    }
    let make_error =
        |problem: &dyn std::fmt::Display| Error::Checkpoint { path: path.into(), problem: problem.to_string() };
    let mut tensors = candle_core::safetensors::load(path, &Device::Cpu).map_err(|cause| make_error(&cause))?;
    let json = tensors.remove(HEADER_TENSOR).ok_or_else(|| make_error(&"the header tensor is missing"))?.to_vec1()?;
    let Version { format_version } = serde_json::from_slice(&json).map_err(|cause| make_error(&cause))?;
    if format_version > FORMAT_VERSION {
        return Err(make_error(&format!("format_version ({format_version}) must be at most {FORMAT_VERSION}")));
    }
    let Header { state, config, vocabulary, .. } = serde_json::from_slice(&json).map_err(|cause| make_error(&cause))?;
    let optimiser = tensors.extract_if(|name, _| name.starts_with(OPTIMISER_PREFIX));
    let optimiser = optimiser.map(|(name, tensor)| (name[OPTIMISER_PREFIX.len()..].to_owned(), tensor)).collect();
    let model = StoredModel { parameters: VarMap::from_tensors(config, tensors)?, vocabulary };
    Ok(Checkpoint { model, state, optimiser })
}
