//! A frozen text encoder with its tokenizer.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use groundcap_kernels::{Backend, Lengths};
use tokenizers::Tokenizer;

use super::bert::{Bert, BertConfig, Family};
use super::weights::{RandomWeights, WeightFile};
use super::{TextError, hub};

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// A tokenised text, including the encoder's start and end tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Tokens {
    pub ids: Vec<u32>,
    /// Byte range of each token in the text; empty for the start and end tokens.
    pub spans: Vec<Range<usize>>,
}

/// A BERT or RoBERTa model in Hugging Face's layout.
pub struct TextEncoder {
    network: Bert,
    tokenizer: Option<Tokenizer>,
}

impl TextEncoder {
    /// `source` is a directory, or a Hugging Face repository id whose files are downloaded on first use.
    pub fn load(source: &str, backend: Backend) -> Result<Self, TextError> {
        Self::load_revision(source, None, backend)
    }

    /// Like [`Self::load`], at the commit hash, branch or tag `revision` of a Hugging Face name.
    pub fn load_revision(source: &str, revision: Option<&str>, backend: Backend) -> Result<Self, TextError> {
        let [config, tokenizer, weights] = Self::locate_files(source, revision)?;
        let config = read_config(&config)?;
        let prefix = if config.model_type == Family::Roberta { "roberta" } else { "bert" };
        let weights = Box::new(WeightFile::open(&weights, prefix)?);
        let (network, tokenizer) = rayon::join(|| Bert::new(config, weights, backend), || read_tokenizer(&tokenizer));
        Ok(Self { network: network?, tokenizer: Some(tokenizer?) })
    }

    pub(crate) fn locate_files(source: &str, revision: Option<&str>) -> Result<[PathBuf; 3], TextError> {
        let directory = hub::locate_files(source, revision, &FILES)?;
        Ok(FILES.map(|file| directory.join(file)))
    }

    /// Returns the commit hash that [`Self::load_revision`] uses, if the Hugging Face cache determines it.
    pub(crate) fn find_cached_commit(source: &str, revision: Option<&str>) -> Option<String> {
        hub::find_cached_commit(source, revision, &FILES)
    }

    /// Creates the roberta-base architecture with random weights, for benchmarks. It needs no files, and has no
    /// tokenizer.
    pub fn create_random_roberta(backend: Backend) -> Result<Self, TextError> {
        Ok(Self { network: Bert::new(BertConfig::roberta_base(), Box::new(RandomWeights), backend)?, tokenizer: None })
    }

    pub fn width(&self) -> usize {
        self.network.config.hidden_size
    }

    pub fn parameter_count(&self) -> usize {
        self.network.config.parameter_count()
    }

    pub fn tokenize(&self, text: &str) -> Result<Tokens, TextError> {
        let tokenizer = self.tokenizer.as_ref();
        let tokenizer = tokenizer.ok_or_else(|| TextError::Tokenize("a random encoder has no tokenizer".into()))?;
        let encoding = tokenizer.encode(text, true).map_err(|error| TextError::Tokenize(error.to_string()))?;
        self.check_length(encoding.len())?;
        let spans = encoding.get_offsets().iter().map(|&(start, end)| start..end).collect();
        Ok(Tokens { ids: encoding.get_ids().to_vec(), spans })
    }

    /// Returns the last hidden state, `[texts, max_length, width]`. Padding rows are computed, but masked in attention.
    pub fn encode(&self, batch: &[&[u32]]) -> Result<Tensor, TextError> {
        if batch.is_empty() {
            return Err(TextError::Empty);
        }
        batch.iter().try_for_each(|ids| self.check_length(ids.len()))?;
        self.network.forward(batch)
    }

    /// [`TextEncoder::encode`] for one text. A GPU pads it to one of a few lengths, each of which has a CUDA graph.
    pub fn encode_command(&self, ids: &[u32]) -> Result<(Tensor, Lengths), TextError> {
        self.check_length(ids.len())?;
        self.network.forward_command(ids)
    }

    fn check_length(&self, tokens: usize) -> Result<(), TextError> {
        match self.network.config.max_tokens() {
            _ if tokens == 0 => Err(TextError::Empty),
            limit if tokens > limit => Err(TextError::TooLong { tokens, limit }),
            _ => Ok(()),
        }
    }
}

fn read_config(path: &Path) -> Result<BertConfig, TextError> {
    let text = fs::read_to_string(path).map_err(|error| TextError::from_file(path, error))?;
    let config: BertConfig = serde_json::from_str(&text).map_err(|error| TextError::from_file(path, error))?;
    config.validate().map_err(|cause| TextError::from_file(path, cause))?;
    Ok(config)
}

fn read_tokenizer(path: &Path) -> Result<Tokenizer, TextError> {
    let mut tokenizer = Tokenizer::from_file(path).map_err(|error| TextError::from_file(path, error))?;
    tokenizer.with_padding(None).with_truncation(None).map_err(|error| TextError::from_file(path, error))?;
    // Tokenise "<pad>" or "[SEP]" in user input as plain text, not as special tokens.
    tokenizer.set_encode_special_tokens(true);
    Ok(tokenizer)
}

#[cfg(test)]
mod tests {
    use groundcap_kernels::Precision;

    use super::*;

    fn create_backend() -> Backend {
        Backend::new(Precision::F32).unwrap()
    }

    /// The expected values are `AutoModel.from_pretrained(NAME)(**tokens).last_hidden_state[:, 1, :3]` in
    /// `transformers`.
    #[test]
    #[ignore = "needs all-MiniLM-L6-v2"]
    fn minilm_matches_transformers_in_padded_batch() {
        let encoder = TextEncoder::load("sentence-transformers/all-MiniLM-L6-v2", create_backend()).unwrap();
        let [long, short] = ["Go to the chair by the window", "Café table"].map(|text| encoder.tokenize(text).unwrap());
        assert_eq!(short.spans, [0..0, 0..5, 6..11, 0..0]);
        let hidden = encoder.encode(&[&long.ids, &short.ids]).unwrap().to_vec3::<f32>().unwrap();
        for (text, expected) in hidden.iter().zip([[0.94638, -0.4345, -0.48695], [0.37077, -0.02016, -0.45225]]) {
            assert!(
                text[1].iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-4),
                "{:?}",
                &text[1][..3]
            );
        }
        assert!(matches!(encoder.encode(&[&[40_000]]), Err(TextError::UnknownToken { .. })));
    }

    #[test]
    fn load_error_names_the_invalid_file() {
        let directory = tempfile::tempdir().unwrap();
        let failure =
            || TextEncoder::load(directory.path().to_str().unwrap(), create_backend()).err().unwrap().to_string();
        assert!(failure().contains("config.json"));
        let config = r#"{"model_type": "bert", "hidden_size": 4, "hidden_act": "gelu", "intermediate_size": 4,
            "layer_norm_eps": 1e-5, "max_position_embeddings": 8, "num_attention_heads": 2, "num_hidden_layers": 1,
            "pad_token_id": 0, "type_vocab_size": 1, "vocab_size": 4}"#;
        fs::write(directory.path().join("config.json"), config).unwrap();
        let weights = directory.path().join("model.safetensors");
        let table = Tensor::zeros((4, 4), candle_core::DType::F32, &candle_core::Device::Cpu).unwrap();
        table.save_safetensors("embeddings.word_embeddings.weight", &weights).unwrap();
        assert!(failure().contains("model.safetensors: it has no tensor"), "{}", failure());
        fs::File::options().write(true).open(&weights).unwrap().set_len(120).unwrap();
        assert!(failure().contains("its length does not match"), "{}", failure());
    }
}
