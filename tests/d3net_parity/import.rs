//! Runs `groundcap import` and `ground` on checkpoints that contain the tensors of the authors' parameter table.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use candle_core::Tensor;
use groundcap_model::d3net::Config;
use groundcap_model::import::{Words, import_checkpoint};
use groundcap_model::{Architecture, StoredModel};
use groundcap_synth::{Catalogue, Split};

use crate::checkpoint;
use crate::golden::{Golden, to_flat_vec};
use crate::golden_files::read_shared_file;

/// Generates the table's tensors for a model with `channels` input channels.
fn generate_tensors(golden: &Golden, channels: usize) -> Vec<(String, Tensor)> {
    let table = String::from_utf8(read_shared_file("d3net/d3net-parameters.tsv")).unwrap();
    let table =
        table.replace("[V", &format!("[{}", golden.read_vocabulary().len())).replace(",134,", &format!(",{channels},"));
    let tensor = |line: &str| {
        let fields: Vec<&str> = line.split('\t').collect();
        let shape: Vec<usize> = fields[1].split(['[', ',', ']']).filter_map(|size| size.parse().ok()).collect();
        (fields[0].to_owned(), golden.generate_weight(fields[0], &shape))
    };
    table.lines().skip(1).map(tensor).collect()
}

/// Returns whether the program succeeded, and its stdout and stderr.
fn run_groundcap(directory: &Path, arguments: &str) -> Result<(bool, String)> {
    let output =
        Command::new(env!("CARGO_BIN_EXE_groundcap")).current_dir(directory).args(arguments.split(' ')).output()?;
    Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

#[test]
#[ignore = "needs the golden files"]
fn checkpoint_imports_and_grounds() -> Result<()> {
    let (golden, directory) = (Golden::open(), tempfile::tempdir()?);
    let (words, file) = (Vec::<String>::from(golden.read_vocabulary()), |name: &str| directory.path().join(name));
    let ids: std::collections::BTreeMap<_, _> = words.iter().enumerate().collect();
    fs::write(file("words.json"), serde_json::json!({ "idx2word": ids }).to_string())?;
    let vectors = golden.generate_weight("embeddings", &[words.len(), 300]).to_vec2::<f32>()?;
    let line = |(word, vector): (&String, Vec<f32>)| {
        vector.iter().fold(word.clone(), |line, value| format!("{line} {value}")) + "\n"
    };
    fs::write(file("glove.txt"), words.iter().zip(vectors).skip(4).rev().map(line).collect::<String>())?;
    groundcap_formats::write_ply(
        file("room.ply"),
        &groundcap_synth::generate(&Catalogue::procedural(), 1, Split::Train).cloud,
    )?;

    checkpoint::write_checkpoint(&file("plain.ckpt"), &generate_tensors(&golden, 9));
    assert!(run_groundcap(directory.path(), "import plain.ckpt --out plain")?.1.contains("--vocabulary, or --glove"));
    assert!(run_groundcap(directory.path(), "import plain.ckpt --glove glove.txt --out plain")?.0);
    let (imported, expected) = (StoredModel::read(&file("plain"))?, golden.generate_parameters());
    assert_eq!(imported.vocabulary, golden.read_vocabulary());
    assert_eq!(imported.parameters.iter().count(), expected.iter().count());
    for ((name, actual), (_, expected)) in imported.parameters.iter().zip(expected.iter()) {
        assert_eq!(to_flat_vec::<f32>(&actual.value), to_flat_vec::<f32>(&expected.value), "{name}");
    }
    let (is_answered, answer) = run_groundcap(directory.path(), "ground room.ply chair --model plain --json")?;
    assert!(is_answered && answer.contains(r#""status""#) && !answer.contains(r#""status":"error""#), "{answer}");

    let mut released = generate_tensors(&golden, 134);
    checkpoint::write_checkpoint(&file("released.ckpt"), &released);
    assert!(run_groundcap(directory.path(), "import released.ckpt --vocabulary words.json --out released")?.0);
    assert_eq!(StoredModel::read(&file("released"))?.parameters.d3net_config()?, &Config::released(words.len()));
    let (is_answered, answer) = run_groundcap(directory.path(), "ground room.ply chair --model released")?;
    assert!(!is_answered && answer.contains("needs 128 multiview features"), "{answer}");

    released.retain(|(name, _)| name.starts_with("detector."));
    checkpoint::write_checkpoint(&file("detector.ckpt"), &released);
    let detector_only = import_checkpoint(&file("detector.ckpt"), Words::Unknown, &file("detector"))?;
    assert!(matches!(detector_only, Architecture::D3net(config) if !config.has_words()));
    released.retain(|(name, _)| name != "detector.sem_seg.bias");
    checkpoint::write_checkpoint(&file("broken.ckpt"), &released);
    let message = import_checkpoint(&file("broken.ckpt"), Words::Unknown, &file("broken")).unwrap_err().to_string();
    assert!(message.contains("released D3Net") && message.contains("detector.sem_seg.bias"), "{message}");
    Ok(())
}
