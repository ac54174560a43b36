//! The embedded starter weights, in a separate crate so that new weights rebuild only the binaries.

use std::path::Path;

use groundcap_model::{AnyModel, ModelFiles, Result, Settings, StoredModel};

const FILES: ModelFiles = ModelFiles {
    config: include_bytes!("../model/config.json"),
    weights: include_bytes!("../model/model.safetensors"),
    decoder_weights: include_bytes!("../model/decoder.safetensors"),
    vocabulary: include_bytes!("../model/vocabulary.json"),
};
const CARD: &str = include_str!("../model/README.md");

/// Reads the model in `directory`, or the embedded starter if it is `None`.
pub fn read_model(directory: Option<&Path>) -> Result<StoredModel> {
    directory.map_or_else(|| StoredModel::from_files(FILES), StoredModel::read)
}

/// Reads the model like [`read_model`], and builds it for inference.
pub fn load_model(directory: Option<&Path>, settings: &Settings) -> Result<AnyModel> {
    AnyModel::for_clouds(&read_model(directory)?, settings)
}

/// Writes the model, its card and its text encoder to the new `output_directory`.
pub fn pack_model(directory: Option<&Path>, output_directory: &Path) -> Result<()> {
    read_model(directory)?.pack(output_directory, &directory.map_or_else(|| CARD.into(), StoredModel::read_model_card))
}
