//! The BERT network, of which RoBERTa is a variant. Inference only.

use std::iter::repeat;

use candle_core::{D, Tensor};
use groundcap_kernels::{Activation, Attention, Backend, CudaGraphCache, Lengths, Linear};
use rayon::prelude::*;
use serde::Deserialize;

use super::TextError;
use super::embedding::WordEmbedding;
use super::weights::WeightSource;

/// On a GPU, a command is padded to a power-of-two length of at least this many tokens.
const MIN_PADDED_LENGTH: usize = 32;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Family {
    Bert,
    /// Position ids start after the padding id, and padding tokens use the padding id as their position.
    Roberta,
}

/// The fields of Hugging Face's `config.json` that define the architecture.
#[derive(Clone, Deserialize)]
pub(super) struct BertConfig {
    pub model_type: Family,
    pub hidden_size: usize,
    hidden_act: String,
    intermediate_size: usize,
    layer_norm_eps: f64,
    max_position_embeddings: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    pad_token_id: u32,
    type_vocab_size: usize,
    vocab_size: usize,
}

impl BertConfig {
    pub fn roberta_base() -> Self {
        Self {
            model_type: Family::Roberta,
            hidden_size: 768,
            hidden_act: "gelu".into(),
            intermediate_size: 3072,
            layer_norm_eps: 1e-5,
            max_position_embeddings: 514,
            num_attention_heads: 12,
            num_hidden_layers: 12,
            pad_token_id: 1,
            type_vocab_size: 1,
            vocab_size: 50265,
        }
    }

    /// Checks that the activation and the head count are supported.
    pub fn validate(&self) -> Result<(), String> {
        let Self { hidden_act, hidden_size, num_attention_heads, .. } = self;
        if hidden_act != "gelu" {
            Err(format!("hidden_act ({hidden_act:?}) must be \"gelu\""))
        } else if hidden_size.checked_rem(*num_attention_heads) != Some(0) {
            Err(format!("hidden_size ({hidden_size}) must be divisible by num_attention_heads ({num_attention_heads})"))
        } else {
            Ok(())
        }
    }

    pub fn max_tokens(&self) -> usize {
        self.max_position_embeddings.saturating_sub(self.get_position_offset())
    }

    /// Returns the published parameter count, which includes the unused pooler layer.
    pub fn parameter_count(&self) -> usize {
        let (width, inner) = (self.hidden_size, self.intermediate_size);
        let (square, norm) = (width * (width + 1), 2 * width);
        let layer = 4 * square + 2 * width * inner + inner + width + 2 * norm;
        let table_rows = self.vocab_size + self.max_position_embeddings + self.type_vocab_size;
        table_rows * width + norm + self.num_hidden_layers * layer + square
    }

    fn get_position_offset(&self) -> usize {
        if self.model_type == Family::Roberta { self.pad_token_id as usize + 1 } else { 0 }
    }
}

pub(super) struct Bert {
    pub config: BertConfig,
    backend: Backend,
    words: WordEmbedding,
    /// Position embeddings, with the embedding of token type 0 added.
    positions: Tensor,
    embedding_norm: Tensor,
    layers: Vec<Layer>,
    commands: CudaGraphCache<Tensor>,
}

struct Layer {
    query_key_value: Linear,
    attention_output: Linear,
    attention_norm: Tensor,
    intermediate: Linear,
    output: Linear,
    output_norm: Tensor,
}

struct Loader<'a> {
    weights: &'a dyn WeightSource,
    backend: &'a Backend,
    width: usize,
}

impl Loader<'_> {
    /// Loads the tensors `names`, which all have `shape`, and concatenates them along axis 0.
    fn load_concatenated_tensors(
        &self,
        names: impl IntoIterator<Item = String>,
        shape: &[usize],
    ) -> Result<Tensor, TextError> {
        let load = |name: String| {
            Ok(Tensor::from_vec(self.weights.read_rows(&name, shape, 0..shape[0])?, shape, self.backend.device())?)
        };
        Ok(Tensor::cat(&names.into_iter().map(load).collect::<Result<Vec<_>, TextError>>()?, 0)?)
    }

    fn load_linear(&self, names: &[String], outputs: usize, inputs: usize) -> Result<Linear, TextError> {
        let weight =
            self.load_concatenated_tensors(names.iter().map(|name| format!("{name}.weight")), &[outputs, inputs])?;
        let bias = self.load_concatenated_tensors(names.iter().map(|name| format!("{name}.bias")), &[outputs])?;
        Ok(self.backend.create_linear(&weight, Some(&bias))?)
    }

    fn load_layer_norm(&self, module: &str) -> Result<Tensor, TextError> {
        let names = ["weight", "bias"].map(|part| format!("{module}.LayerNorm.{part}"));
        Ok(self.load_concatenated_tensors(names, &[self.width])?.reshape((2, self.width))?)
    }

    fn load_layer(&self, index: usize, inner: usize) -> Result<Layer, TextError> {
        let (width, name) = (self.width, |part: &str| format!("encoder.layer.{index}.{part}"));
        let projections = ["attention.self.query", "attention.self.key", "attention.self.value"].map(name);
        Ok(Layer {
            query_key_value: self.load_linear(&projections, width, width)?,
            attention_output: self.load_linear(&[name("attention.output.dense")], width, width)?,
            attention_norm: self.load_layer_norm(&name("attention.output"))?,
            intermediate: self.load_linear(&[name("intermediate.dense")], inner, width)?,
            output: self.load_linear(&[name("output.dense")], width, inner)?,
            output_norm: self.load_layer_norm(&name("output"))?,
        })
    }
}

impl Bert {
    pub fn new(config: BertConfig, weights: Box<dyn WeightSource>, backend: Backend) -> Result<Self, TextError> {
        let width = config.hidden_size;
        let loader = Loader { weights: &*weights, backend: &backend, width };
        let table = |name: &str, rows| {
            loader.load_concatenated_tensors([format!("embeddings.{name}_embeddings.weight")], &[rows, width])
        };
        let first_type = table("token_type", config.type_vocab_size)?.narrow(0, 0, 1)?;
        let layers =
            (0..config.num_hidden_layers).into_par_iter().map(|i| loader.load_layer(i, config.intermediate_size));
        Ok(Self {
            positions: table("position", config.max_position_embeddings)?.broadcast_add(&first_type)?,
            embedding_norm: loader.load_layer_norm("embeddings")?,
            layers: layers.collect::<Result<_, _>>()?,
            commands: CudaGraphCache::new(backend),
            words: WordEmbedding::load(weights, [config.vocab_size, width], backend)?,
            config,
            backend,
        })
    }

    pub fn forward(&self, batch: &[&[u32]]) -> Result<Tensor, TextError> {
        let (config, lengths) = (&self.config, Lengths::from_iter(batch.iter().map(|ids| ids.len())));
        let padded_length = lengths.iter().copied().max().unwrap_or(0);
        let get_position = |index: usize, length: usize| match config.model_type {
            Family::Roberta if index >= length => config.pad_token_id,
            _ => (config.get_position_offset() + index) as u32,
        };
        let positions =
            lengths.iter().flat_map(|&length| (0..padded_length).map(move |index| get_position(index, length)));
        let shape = (batch.len(), padded_length, config.hidden_size);
        let words = self.words.look_up_embeddings(&self.pad_ids(batch, padded_length)?.into())?.reshape(shape)?;
        let positions = self.backend.index_select(&self.positions, &positions.collect())?.reshape(shape)?;
        self.forward_layers(&words, &positions, &lengths)
    }

    /// Returns the last hidden state, whose padding rows are unspecified, and the unpadded length.
    pub fn forward_command(&self, ids: &[u32]) -> Result<(Tensor, Lengths), TextError> {
        let padded_length = match self.backend.device().is_cpu() {
            true => ids.len(),
            false => ids.len().next_power_of_two().max(MIN_PADDED_LENGTH).min(self.config.max_tokens()),
        };
        let (ids, lengths) = self.backend.upload_tokens(self.pad_ids(&[ids], padded_length)?, ids.len())?;
        let positions = self.positions.narrow(0, self.config.get_position_offset(), padded_length)?.unsqueeze(0)?;
        let transform =
            |[words]: &[Tensor; 1], [lengths]: &[Lengths; 1]| self.forward_layers(words, &positions, lengths);
        let words = self.words.look_up_embeddings(&ids)?.unsqueeze(0)?;
        Ok((self.commands.run([&words], [&lengths], transform, |hidden| Ok(hidden.copy()?))?, lengths))
    }

    /// Maps the word and position embeddings to the last hidden state.
    fn forward_layers(&self, words: &Tensor, positions: &Tensor, lengths: &Lengths) -> Result<Tensor, TextError> {
        let (width, eps) = (self.config.hidden_size, self.config.layer_norm_eps as _);
        let attention =
            Attention { heads: self.config.num_attention_heads, key_lengths: Some(lengths), ..Default::default() };
        let mut x = self.backend.add_layer_norm(words, Some(positions), &self.embedding_norm, eps)?;
        for layer in &self.layers {
            let packed = layer.query_key_value.forward(&x, Activation::None)?;
            let slice_qkv = |index: usize| packed.narrow(D::Minus1, index * width, width);
            let attended = self.backend.attention(&slice_qkv(0)?, &slice_qkv(1)?, &slice_qkv(2)?, &attention)?;
            let branch = layer.attention_output.forward(&attended, Activation::None)?;
            x = self.backend.add_layer_norm(&branch, Some(&x), &layer.attention_norm, eps)?;
            let branch = layer.output.forward(&layer.intermediate.forward(&x, Activation::Gelu)?, Activation::None)?;
            x = self.backend.add_layer_norm(&branch, Some(&x), &layer.output_norm, eps)?;
        }
        Ok(x)
    }

    /// Concatenates the texts, each padded to `padded_length`.
    fn pad_ids(&self, batch: &[&[u32]], padded_length: usize) -> Result<Vec<u32>, TextError> {
        let BertConfig { pad_token_id, vocab_size, .. } = self.config;
        let padded = batch.iter().flat_map(|ids| ids.iter().copied().chain(repeat(pad_token_id)).take(padded_length));
        let validate = |id: u32| match (id as usize) < vocab_size {
            true => Ok(id),
            false => Err(TextError::UnknownToken { id, size: vocab_size }),
        };
        padded.map(validate).collect()
    }
}
