//! Converts a checkpoint of D3Net's training code to a model.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Tensor};

use super::config::{Colour, Inputs, Normals};
use super::{Config, END, WORD_TABLE, read_glove};
use crate::import::{ImportError, Words, read_vocabulary};
use crate::var_map::is_in_module;
use crate::{Error, StoredModel, VarMap, Vocabulary};

/// A tensor that only D3Net's checkpoints have.
pub(crate) const STEM: &str = "detector.backbone.0.kernel";
/// The word embedding is stored under both names.
const EMBEDDING_NAMES: [&str; 2] = ["embeddings", "speaker.caption.embeddings"];

pub(crate) fn import_model(
    checkpoint: &Path,
    mut tensors: HashMap<String, Tensor>,
    words: Words,
) -> Result<StoredModel, ImportError> {
    let make_error = |cause: String| ImportError::OtherNetwork { path: checkpoint.into(), network: "D3Net", cause };
    let table = EMBEDDING_NAMES.map(|name| tensors.remove(name)).into_iter().flatten().next();
    let mut config = Config::released(0);
    config.inputs =
        infer_inputs(tensors[STEM].dims().get(1).copied().unwrap_or(0), config.inputs).map_err(make_error)?;
    config.speaker.take_if(|_| !tensors.keys().any(|name| is_in_module(name, "speaker")));
    config.listener.take_if(|_| !tensors.keys().any(|name| is_in_module(name, "listener")));
    let mut vocabulary = Vocabulary::default();
    if config.has_words() {
        let table = table
            .filter(|tensor| tensor.rank() == 2)
            .ok_or_else(|| make_error("no rank-2 embeddings tensor".into()))?;
        config.vocabulary = table.dims()[0];
        vocabulary = match words {
            Words::Vocabulary(path) => read_vocabulary(path, config.vocabulary)?,
            Words::Glove(path) => recover_vocabulary(path, &table)?,
            Words::Unknown => return Err(ImportError::NoWords),
        };
        tensors.insert(WORD_TABLE.into(), table);
    }
    for (_, kernel) in tensors.iter_mut().filter(|(name, tensor)| name.ends_with(".kernel") && tensor.rank() == 3) {
        *kernel = kernel.flatten_to(1).map_err(Error::from)?;
    }
    let parameters = VarMap::from_tensors(config, tensors).map_err(|error| make_error(error.to_string()))?;
    Ok(StoredModel { parameters, vocabulary })
}

/// Infers the input features from the number of `channels` of the first layer.
fn infer_inputs(channels: usize, defaults: Inputs) -> Result<Inputs, String> {
    let multiview = if channels > defaults.multiview { defaults.multiview } else { 0 };
    let (colour, normals) = match channels - multiview {
        3 => (Colour::None, Normals::None),
        6 if multiview > 0 => (Colour::None, Normals::Mesh),
        6 => return Err("input channel count (6) is ambiguous: either colour or normals".into()),
        9 => (Colour::Raw, Normals::Mesh),
        _ => return Err(format!("input channel count ({channels}) matches no supported set of input features")),
    };
    Ok(Inputs { colour, normals, multiview, ..defaults })
}

/// Recovers the vocabulary by looking up each row of `table` in a GloVe file.
fn recover_vocabulary(glove: &Path, table: &Tensor) -> Result<Vocabulary, ImportError> {
    let rows = table.to_dtype(DType::F32).and_then(|table| table.to_vec2::<f32>()).map_err(Error::from)?;
    let bits = |vector: &[f32]| vector.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
    let mut words: HashMap<Vec<u32>, Option<String>> = rows.iter().map(|row| (bits(row), None)).collect();
    read_glove(
        glove,
        table.dims()[1],
        |_| true,
        |word, vector| {
            words.entry(bits(&vector)).and_modify(|known| *known = known.take().or(Some(word.into())));
        },
    )?;
    let found: Option<Vec<String>> = rows.iter().skip(END as usize + 1).map(|row| words[&bits(row)].clone()).collect();
    let cause = "the GloVe file is missing some of the checkpoint's word embeddings".into();
    let found = found.ok_or(ImportError::Vocabulary { path: glove.into(), cause })?;
    let mut special_tokens = Vocabulary::default();
    special_tokens.add_sentences(std::iter::empty());
    Ok([special_tokens.into(), found].concat().into())
}

pub(crate) fn format_model_card(parameters: &VarMap, config: &Config) -> String {
    let parts = [(config.speaker.is_some(), ", a speaker"), (config.listener.is_some(), ", a listener")];
    let parts: String = parts.into_iter().filter(|(is_there, _)| *is_there).map(|(_, part)| part).collect();
    let inputs = match config.inputs.multiview {
        0 => "It runs on a plain cloud.",
        _ => "It needs multiview features, so it runs on a prepared store and not on a plain cloud.",
    };
    format!("It has {} weights: a detector{parts}.\n{inputs}", parameters.parameter_count())
}
