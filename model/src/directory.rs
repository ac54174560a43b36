//! Model directories: the config, the weights, the caption vocabulary and the model card.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use groundcap_fs::StagedPath;
use groundcap_scene::Thresholds;

use crate::gctr::config::QueryConfig;
use crate::starter::is_detector_tensor;
use crate::text::TextEncoder;
use crate::{Architecture, Config, Error, Result, VarMap, Vocabulary, gctr::config};

const WEIGHTS: &str = "model.safetensors";
/// File of the non-detector tensors of a model with detected queries, unless `WEIGHTS` contains every tensor.
const DECODER_WEIGHTS: &str = "decoder.safetensors";
const VOCABULARY: &str = "vocabulary.json";
const CARD: &str = "README.md";
const PACKED_ENCODER: &str = "text_encoder";

/// The contents of a model directory's files.
#[derive(Clone, Copy)]
pub struct ModelFiles<'a> {
    pub config: &'a [u8],
    pub weights: &'a [u8],
    pub decoder_weights: &'a [u8],
    pub vocabulary: &'a [u8],
}

/// The parameters and vocabulary of a model directory.
#[derive(Debug)]
pub struct StoredModel {
    pub parameters: VarMap,
    pub vocabulary: Vocabulary,
}

impl StoredModel {
    pub fn read(directory: &Path) -> Result<Self> {
        let read = |file| read_file(directory, file);
        let mut config = Architecture::from_json(&read(config::FILE)?)?;
        // A packed model directory contains its text encoder as a subdirectory.
        if let Architecture::Gctr(config) = &mut config
            && let Some(encoder) =
                fs::canonicalize(directory.join(&config.text_encoder)).ok().filter(|path| path.is_dir())
        {
            config.text_encoder = encoder.display().to_string();
        }
        let mut tensors = load_tensors(WEIGHTS, &read(WEIGHTS)?)?;
        if has_decoder_file(&config) && tensors.keys().all(|name| is_detector_tensor(name)) {
            tensors.extend(load_tensors(DECODER_WEIGHTS, &read(DECODER_WEIGHTS)?)?);
        }
        Self::from_parts(config, tensors, &read(VOCABULARY)?)
    }

    pub fn from_files(files: ModelFiles) -> Result<Self> {
        let mut tensors = load_tensors(WEIGHTS, files.weights)?;
        tensors.extend(load_tensors(DECODER_WEIGHTS, files.decoder_weights)?);
        Self::from_parts(Architecture::from_json(files.config)?, tensors, files.vocabulary)
    }

    fn from_parts(config: Architecture, tensors: HashMap<String, Tensor>, vocabulary: &[u8]) -> Result<Self> {
        let vocabulary: Vocabulary =
            serde_json::from_slice(vocabulary).map_err(|cause| Error::malformed(VOCABULARY, cause))?;
        let expected = config.vocabulary_size();
        if vocabulary.len() != expected {
            let cause = format!("vocabulary size is {}, but config.json requires {expected}", vocabulary.len());
            return Err(Error::malformed(VOCABULARY, cause));
        }
        Ok(Self { parameters: VarMap::from_tensors(config, tensors)?, vocabulary })
    }

    /// Writes `directory` atomically. It must be absent or empty. Matrices are stored as `matrix_dtype`, and all other
    /// tensors as f32.
    pub fn write(&self, directory: &Path, card: &str, matrix_dtype: DType) -> Result<()> {
        let mut architecture = self.parameters.architecture().clone();
        // The weights were trained on one commit of the text encoder, so the config pins it.
        if let Architecture::Gctr(config) = &mut architecture
            && let Some(commit) =
                TextEncoder::find_cached_commit(&config.text_encoder, config.text_encoder_revision.as_deref())
        {
            config.text_encoder_revision = Some(commit);
        }
        self.write_files(&architecture, &[], directory, card, matrix_dtype)
    }

    /// Like [`StoredModel::write`], and copies the text encoder into `directory`, so that it loads offline.
    pub fn pack(&self, directory: &Path, card: &str) -> Result<()> {
        let Architecture::Gctr(config) = self.parameters.architecture() else {
            return self.write(directory, card, DType::F32);
        };
        let packed = Architecture::Gctr(Config {
            text_encoder: PACKED_ENCODER.into(),
            text_encoder_revision: None,
            ..config.clone()
        });
        let encoder_files = TextEncoder::locate_files(&config.text_encoder, config.text_encoder_revision.as_deref())?;
        self.write_files(&packed, &encoder_files, directory, card, DType::F32)
    }

    fn write_files(
        &self,
        architecture: &Architecture,
        encoder_files: &[PathBuf],
        directory: &Path,
        card: &str,
        matrix_dtype: DType,
    ) -> Result<()> {
        check_directory_absent_or_empty(directory)?;
        let unwritable = |cause| Error::Unwritable { path: directory.into(), cause };
        fs::create_dir_all(groundcap_fs::get_parent_directory(directory)).map_err(unwritable)?;
        let staged = StagedPath::new(directory)?;
        let staged_path = staged.path();
        let write_all_but_weights = || -> std::io::Result<()> {
            fs::create_dir(staged_path)?;
            for file in encoder_files {
                fs::create_dir_all(staged_path.join(PACKED_ENCODER))?;
                fs::copy(file, staged_path.join(PACKED_ENCODER).join(file.file_name().unwrap_or_default()))?;
            }
            fs::write(staged_path.join(config::FILE), architecture.to_json()?)?;
            fs::write(staged_path.join(VOCABULARY), serde_json::to_string(&self.vocabulary)? + "\n")?;
            fs::write(staged_path.join(CARD), card)
        };
        write_all_but_weights().map_err(unwritable)?;
        let stored = self.parameters.iter().map(|(name, parameter)| {
            let dtype = if parameter.value.rank() > 1 { matrix_dtype } else { DType::F32 };
            Ok((name, parameter.value.detach().to_device(&Device::Cpu)?.to_dtype(dtype)?))
        });
        let mut tensors: HashMap<_, _> = stored.collect::<Result<_>>()?;
        let decoder =
            tensors.extract_if(|name, _| has_decoder_file(architecture) && !is_detector_tensor(name)).collect();
        for (file, tensors) in
            [(WEIGHTS, tensors), (DECODER_WEIGHTS, decoder)].iter().filter(|(_, tensors)| !tensors.is_empty())
        {
            candle_core::safetensors::save(tensors, staged_path.join(file))
                .map_err(|cause| unwritable(std::io::Error::other(cause)))?;
        }
        Ok(staged.commit()?)
    }

    /// Returns a model with this model's list decoder and the detector of `source`. The result is not calibrated.
    pub fn with_detector(&self, source: &Self) -> Result<Self> {
        let config = self.parameters.config()?;
        let list_decoder = config.get_list_decoder().ok_or(Error::OtherNetwork("list decoder"))?;
        let config = config.with_detector(source.parameters.config()?, list_decoder.clone())?;
        let parameters = VarMap::from_fn(&config, |request| {
            let model = if is_detector_tensor(request.name) { source } else { self };
            Ok(model.parameters.get(request.name)?.as_detached_tensor().copy()?)
        })?;
        Ok(Self { parameters, vocabulary: Vocabulary::default() })
    }

    /// Returns the model card of `directory`, or an empty string if it has none.
    pub fn read_model_card(directory: &Path) -> String {
        fs::read_to_string(directory.join(CARD)).unwrap_or_default()
    }

    /// Replaces only the `thresholds` in the `config.json` of `directory`.
    pub fn set_thresholds(directory: &Path, thresholds: Thresholds) -> Result<()> {
        let config = Architecture::from_json(&read_file(directory, config::FILE)?)?.with_thresholds(thresholds);
        let path = directory.join(config::FILE);
        let json = config.to_json().map_err(|cause| Error::Unwritable { path: path.clone(), cause: cause.into() })?;
        Ok(groundcap_fs::write_file(path, json)?)
    }
}

impl From<groundcap_fs::Error> for Error {
    fn from(groundcap_fs::Error { path, cause }: groundcap_fs::Error) -> Self {
        Self::Unwritable { path, cause }
    }
}

pub(crate) fn check_directory_absent_or_empty(directory: &Path) -> Result<()> {
    let is_free = !directory.exists() || directory.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if is_free { Ok(()) } else { Err(Error::Occupied(directory.into())) }
}

fn read_file(directory: &Path, file: &'static str) -> Result<Vec<u8>> {
    fs::read(directory.join(file)).map_err(|cause| Error::Unreadable { directory: directory.into(), file, cause })
}

fn load_tensors(file: &'static str, bytes: &[u8]) -> Result<HashMap<String, Tensor>> {
    candle_core::safetensors::load_buffer(bytes, &Device::Cpu).map_err(|cause| Error::malformed(file, cause))
}

fn has_decoder_file(architecture: &Architecture) -> bool {
    matches!(architecture, Architecture::Gctr(Config { queries: QueryConfig::Detected(_), .. }))
}
