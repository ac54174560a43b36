//! Small random models of both architectures, with their own text encoder. They need no files.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use candle_core::Tensor;
use groundcap_model::bench::{generate_formula_parameters, generate_formula_tensor};
use groundcap_model::gctr::config::{CaptionerConfig, KeyPointConfig, LevelConfig, QueryConfig, TransformerConfig};
use groundcap_model::{Config, StoredModel, Vocabulary};
use groundcap_synth::{CLASSES, Catalogue, Room, Split, generate};
use serde_json::json;

const WIDTH: usize = 32;
const WORDS: &str = "[UNK] the a chair table bed door window next to go by every object . not mentioned is there";

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Paper,
    Starter,
}

pub fn generate_room(seed: u64) -> Room {
    let room = generate(&Catalogue::procedural(), seed, Split::Train);
    Room { cloud: room.cloud.voxel_downsample(0.2), ..room }
}

/// Creates a model, and writes its text encoder to `directory`.
pub fn create_model(form: Form, directory: &Path) -> Result<StoredModel> {
    write_text_encoder(directory)?;
    let mut vocabulary = Vocabulary::default();
    vocabulary.add_sentences([WORDS].into_iter());
    let mut config = match form {
        Form::Paper => Config::paper(Some(0)),
        Form::Starter => groundcap_starter::read_model(None)?.parameters.config()?.clone(),
    };
    (config.text_encoder, config.text_width) = (directory.display().to_string(), WIDTH);
    let level = |cell, width| LevelConfig { cell, width, blocks: 1, neighbours: 9 };
    config.backbone.levels = vec![level(0.05, 24), level(0.3, 32), level(0.7, 36)];
    (config.backbone.points, config.backbone.up_widths) = (config.backbone.points.map(|_| 1200), vec![WIDTH]);
    config.transformer = TransformerConfig {
        width: WIDTH,
        heads: 2,
        feed_forward: 24,
        encoder_layers: 2,
        decoder_layers: 2,
        dropout: 0.1,
    };
    match &mut config.queries {
        QueryConfig::KeyPoints(section) => {
            *section = KeyPointConfig { seeds: 48, ball_radius: 0.35, queries: 12, ..*section }
        }
        QueryConfig::Detected(section) => {
            (section.queries, section.landmarks, section.list_decoder) = (12, true, None);
            config.classes = CLASSES.iter().map(|&class| class.into()).collect();
        }
    }
    config.captioner = config.captioner.or(Config::paper(Some(0)).captioner).map(|section| CaptionerConfig {
        vocabulary: vocabulary.len(),
        width: WIDTH,
        feed_forward: 40,
        context: 8,
        steps: 7,
        ..section
    });
    Ok(StoredModel { parameters: generate_formula_parameters(&config, 1)?, vocabulary })
}

fn write_text_encoder(directory: &Path) -> Result<()> {
    let words: HashMap<&str, usize> = WORDS.split(' ').zip(0..).collect();
    let config = json!({
        "model_type": "bert", "hidden_size": WIDTH, "hidden_act": "gelu", "intermediate_size": WIDTH,
        "layer_norm_eps": 1e-5, "max_position_embeddings": 100, "num_attention_heads": 2, "num_hidden_layers": 1,
        "pad_token_id": 0, "type_vocab_size": 1, "vocab_size": words.len(),
    });
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"}, "model": {"type": "WordLevel", "vocab": words, "unk_token": "[UNK]"},
    });
    fs::write(directory.join("config.json"), config.to_string())?;
    fs::write(directory.join("tokenizer.json"), tokenizer.to_string())?;

    let mut shapes = Vec::new();
    for (table, rows) in [("word", words.len()), ("position", 100), ("token_type", 1)] {
        shapes.push((format!("embeddings.{table}_embeddings.weight"), vec![rows, WIDTH]));
    }
    let mut add = |name: String, weight: &[usize]| {
        shapes.extend([(format!("{name}.weight"), weight.into()), (format!("{name}.bias"), vec![WIDTH])]);
    };
    for norm in ["embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"] {
        add(format!("{norm}.LayerNorm"), &[WIDTH]);
    }
    let attention = ["self.query", "self.key", "self.value", "output.dense"].map(|part| format!("attention.{part}"));
    for layer in attention.iter().map(String::as_str).chain(["intermediate.dense", "output.dense"]) {
        add(format!("encoder.layer.0.{layer}"), &[WIDTH, WIDTH]);
    }
    let tensor = |(name, shape): (String, Vec<usize>)| Ok((name.clone(), generate_formula_tensor(&name, &shape, 1)?));
    let tensors: HashMap<String, Tensor> = shapes.into_iter().map(tensor).collect::<Result<_>>()?;
    Ok(candle_core::safetensors::save(&tensors, directory.join("model.safetensors"))?)
}
