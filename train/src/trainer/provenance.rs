//! The inputs of a run other than its recipe: the initial model and the data.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use groundcap_model::StoredModel;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Start, TrainingTask};
use crate::{Error, Result};

const HASH_DIGITS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Provenance {
    pub initial_model: Option<ModelDigest>,
    pub first_stage_index: usize,
    /// By stage name, for each stage that has started.
    pub data_hashes: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ModelDigest {
    pub name: String,
    pub weights_hash: String,
}

impl Provenance {
    pub fn new(start: &Start) -> Result<Self> {
        let initial_model = start.model.as_ref().map(|model| -> Result<_> {
            Ok(ModelDigest { name: model.parameters.architecture().name().into(), weights_hash: hash_weights(model)? })
        });
        let initial_model = initial_model.transpose()?;
        Ok(Self { initial_model, first_stage_index: start.stage_index, data_hashes: BTreeMap::new() })
    }

    pub fn describe_initial_model(&self) -> String {
        match &self.initial_model {
            Some(ModelDigest { name, weights_hash }) => format!("{name} (weights hash {weights_hash})"),
            None => "random weights".into(),
        }
    }
}

pub(super) fn hash_weights(model: &StoredModel) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for (_, parameter) in model.parameters.iter() {
        hasher.update(bytemuck::cast_slice(&parameter.value.flatten_all()?.to_vec1::<f32>()?));
    }
    Ok(format_hash(&hasher))
}

/// Hashes content only, so that the data may be moved or copied.
pub(super) fn hash_data(task: &dyn TrainingTask) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(task.serialize_annotations()?.as_bytes());
    for file_hash in task.list_data_files().into_par_iter().map(hash_file).collect::<Result<Vec<_>>>()? {
        hasher.update(file_hash.as_bytes());
    }
    Ok(format_hash(&hasher))
}

fn hash_file(path: &Path) -> Result<blake3::Hash> {
    File::open(path)
        .and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()))
        .map_err(Error::with_path(path))
}

fn format_hash(hasher: &blake3::Hasher) -> String {
    hasher.finalize().to_hex()[..HASH_DIGITS].into()
}
