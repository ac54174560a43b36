//! Converts a PyTorch checkpoint of 3DGCTR or D3Net to a model directory.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use candle_core::pickle::PthTensors;
use candle_core::{DType, Tensor};
use rayon::prelude::*;
use serde::Deserialize;

use crate::gctr::captioner::END;
use crate::{Architecture, Config, Error, StoredModel, VarMap, Vocabulary, d3net};

const WORD_TABLE: &str = "captioner.transformer.transformer.wte.weight";
/// Skipped modules: the text encoder, which is downloaded; unused stages; the mask branch; the tied output embedding.
const UNUSED_MODULES: [&str; 6] = [
    "text_encoder.",
    "backbone_net.dec_stages.0.",
    "backbone_net.dec_stages.1.",
    "x_mask.",
    "x_query.",
    "captioner.transformer.lm_head.",
];
/// Skipped buffers: batch counters, and the attention masks that some versions of `transformers` store.
const UNUSED_BUFFERS: [&str; 4] = [".num_batches_tracked", ".attn.bias", ".crossattention.bias", ".masked_bias"];
/// A tensor that any fine-tuning of the text encoder would modify, and its hash in roberta-base.
const ROBERTA_FINGERPRINT: (&str, u64) = ("text_encoder.encoder.layer.11.output.dense.bias", 0x37D4_1C03_B79F_C081);

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {} as a PyTorch checkpoint with a state_dict: {cause}", path.display())]
    Checkpoint { path: PathBuf, cause: String },
    #[error("{} is not a checkpoint of the released {network}: {cause}", path.display())]
    OtherNetwork { path: PathBuf, network: &'static str, cause: String },
    #[error("cannot load the vocabulary {}: {cause}", path.display())]
    Vocabulary { path: PathBuf, cause: String },
    #[error("the checkpoint has a captioner, so it needs the vocabulary file that it was trained with")]
    NoVocabulary,
    #[error("the checkpoint does not list its words: give --vocabulary, or --glove to find them by their vectors")]
    NoWords,
    #[error(transparent)]
    Model(#[from] Error),
}

/// The source of a checkpoint's vocabulary.
#[derive(Clone, Copy)]
pub enum Words<'a> {
    /// No source; sufficient for a checkpoint without a vocabulary.
    Unknown,
    /// The vocabulary file that the checkpoint was trained with.
    Vocabulary(&'a Path),
    /// The GloVe text file that a D3Net's word embeddings came from.
    Glove(&'a Path),
}

/// Imports `checkpoint` and writes `output_directory` atomically.
pub fn import_checkpoint(
    checkpoint: &Path,
    words: Words,
    output_directory: &Path,
) -> Result<Architecture, ImportError> {
    crate::directory::check_directory_absent_or_empty(output_directory)?;
    let tensors = read_tensors(checkpoint)?;
    let read = if tensors.contains_key(d3net::import::STEM) { d3net::import::import_model } else { import_gctr_model };
    let model = read(checkpoint, tensors, words)?;
    model.write(output_directory, &format_model_card(checkpoint, &model.parameters), DType::F32)?;
    Ok(model.parameters.architecture().clone())
}

fn import_gctr_model(
    checkpoint: &Path,
    mut tensors: HashMap<String, Tensor>,
    words: Words,
) -> Result<StoredModel, ImportError> {
    let other_network = |cause: String| ImportError::OtherNetwork { path: checkpoint.into(), network: "3DGCTR", cause };
    if tensors.keys().any(|name| name.starts_with("butd_class_embeddings")) {
        return Err(other_network("the two-stage Nr3D network requires input boxes".into()));
    }
    if tensors.remove(ROBERTA_FINGERPRINT.0).is_some_and(|tensor| hash_tensor(&tensor) != Some(ROBERTA_FINGERPRINT.1)) {
        return Err(other_network("its text encoder is not the unchanged roberta-base".into()));
    }
    let vocabulary_size = tensors.get(WORD_TABLE).and_then(|table| table.dims().first().copied());
    let vocabulary = match (vocabulary_size, words) {
        (Some(vocabulary_size), Words::Vocabulary(path)) => read_vocabulary(path, vocabulary_size)?,
        (Some(_), _) => return Err(ImportError::NoVocabulary),
        (None, _) => Vocabulary::default(),
    };
    let config = Config::paper(vocabulary_size);
    let parameters = VarMap::from_tensors(&config, tensors).map_err(|error| other_network(error.to_string()))?;
    Ok(StoredModel { parameters, vocabulary })
}

/// Reads the tensors that the model uses, and strips the name prefixes that the training code's wrappers add.
fn read_tensors(path: &Path) -> Result<HashMap<String, Tensor>, ImportError> {
    let unreadable = |error: candle_core::Error| {
        // Keep only the first line, because a backtrace may follow it.
        let cause = error.to_string().lines().next().unwrap_or_default().into();
        ImportError::Checkpoint { path: path.into(), cause }
    };
    let archive = PthTensors::new(path, Some("state_dict")).map_err(unreadable)?;
    let read = archive.tensor_infos().par_iter().filter_map(|(key, _)| {
        let name = key.trim_start_matches("module.").trim_start_matches("backbone.");
        let is_unused = UNUSED_MODULES.iter().any(|module| name.starts_with(module))
            || UNUSED_BUFFERS.iter().any(|buffer| name.ends_with(buffer));
        let tensor = (!is_unused || name == ROBERTA_FINGERPRINT.0).then(|| archive.get(key).transpose())??;
        Some(tensor.map(|tensor| (name.to_owned(), tensor)).map_err(unreadable))
    });
    read.collect()
}

pub(crate) fn read_vocabulary(path: &Path, expected: usize) -> Result<Vocabulary, ImportError> {
    #[derive(Deserialize)]
    struct File {
        idx2word: BTreeMap<usize, String>,
    }
    let failure = |cause: String| ImportError::Vocabulary { path: path.into(), cause };
    let json = fs::read(path).map_err(|error| failure(error.to_string()))?;
    let words = serde_json::from_slice::<File>(&json).map_err(|error| failure(error.to_string()))?.idx2word;
    if words.len() != expected {
        return Err(failure(format!("it has {} words, but the checkpoint was trained on {expected}", words.len())));
    }
    if !words.keys().copied().eq(0..expected) || words.get(&(END as usize)).is_none_or(|word| word != "eos") {
        return Err(failure(format!("idx2word ids must be contiguous from 0, with \"eos\" at {END}")));
    }
    Ok(words.into_values().collect::<Vec<_>>().into())
}

fn hash_tensor(tensor: &Tensor) -> Option<u64> {
    Some(hash_fnv1a(tensor.to_vec1::<f32>().ok()?.into_iter().flat_map(f32::to_le_bytes)))
}

pub(crate) fn hash_fnv1a(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3))
}

fn format_model_card(checkpoint: &Path, parameters: &VarMap) -> String {
    let (network, description) = match parameters.architecture() {
        Architecture::D3net(config) => ("D3Net", d3net::import::format_model_card(parameters, config)),
        Architecture::Gctr(config) => {
            let captions = match config.captioner {
                Some(captioner) => format!("Its captioner knows {} words.", captioner.vocabulary),
                None => "It has no captioner, so it describes objects by their class.".into(),
            };
            let (count, encoder) = (parameters.parameter_count(), &config.text_encoder);
            ("3DGCTR", format!("It has {count} weights besides its text encoder, `{encoder}`.\n{captions}"))
        }
    };
    format!(
        "# {network}\n\n\
         Imported from `{}` by `groundcap import`. {description}\n\n\
         The thresholds in `config.json` are defaults that were not calibrated for these weights.\n\
         The terms of the checkpoint and of its training data apply.\n",
        checkpoint.file_name().unwrap_or_default().display(),
    )
}
