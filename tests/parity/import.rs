//! Import of checkpoints in the authors' format.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use candle_core::{DType, Device, Tensor};
use groundcap_model::StoredModel;
use groundcap_model::bench::generate_formula_tensor;
use groundcap_model::import::{Words, import_checkpoint};
use groundcap_scene::Cloud;

use crate::golden::{Golden, read_parameter_table, to_flat_vec};
use crate::{ROBERTA, checkpoint, get_f32_backend, grounding};

const WORD_TABLE: &str = "captioner.transformer.transformer.wte.weight";

fn write_vocabulary(path: &Path, size: usize) {
    let words = ["pad_", "unk", "sos", "eos"].map(String::from).into_iter().chain((4..size).map(|id| format!("w{id}")));
    let words: std::collections::HashMap<usize, String> = words.enumerate().collect();
    fs::write(path, serde_json::json!({ "idx2word": words }).to_string()).unwrap();
}

fn run_groundcap(arguments: &[&dyn AsRef<std::ffi::OsStr>]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_groundcap")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// If `GROUNDCAP_CHECKPOINT` is set, it names a PyTorch-written checkpoint with the golden weights, which is used
/// instead.
#[test]
#[ignore = "needs the golden files and roberta-base"]
fn imported_checkpoint_matches_golden_and_grounds() {
    let _guard = crate::lock_network_tests();
    let (golden, directory, table) = (Golden::open("grounding"), tempfile::tempdir().unwrap(), read_parameter_table());
    let [written, vocabulary, model, scan] =
        ["a.pth", "words.json", "model", "room.ply"].map(|name| directory.path().join(name));
    let checkpoint = env::var_os("GROUNDCAP_CHECKPOINT").map_or_else(
        || {
            let tensor = |name: &str, shape| generate_formula_tensor(name, shape, golden.read_salt()).unwrap();
            let tensors =
                table.iter().map(|row| (format!("module.backbone.{}", row.name), tensor(&row.name, &row.shape)));
            checkpoint::write_checkpoint(&written, &tensors.collect::<Vec<_>>());
            written.clone()
        },
        Into::into,
    );
    write_vocabulary(&vocabulary, table.iter().find(|row| row.name == WORD_TABLE).unwrap().shape[0]);
    run_groundcap(&[&"import", &checkpoint, &"--vocabulary", &vocabulary, &"--out", &model]);
    grounding::check_grounding(&golden, &StoredModel::read(&model).unwrap().parameters, get_f32_backend(), &ROBERTA);

    let colours = Some(to_flat_vec::<u8>(golden.get("input.rgb")).as_chunks().0.to_vec());
    groundcap_formats::write_ply(&scan, &Cloud { positions: golden.read_input().positions, colours }).unwrap();
    let answer = run_groundcap(&[&"ground", &scan, &"go to the chair by the window", &"--model", &model, &"--json"]);
    let answer: serde_json::Value = serde_json::from_str(&answer).unwrap();
    assert!(answer["candidates"][0]["description"].as_str().is_some_and(|words| !words.is_empty()), "{answer}");
}

#[test]
fn invalid_checkpoint_reports_cause_and_writes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let [path, vocabulary, output_directory] = ["a.pth", "words.json", "model"].map(|name| directory.path().join(name));
    let assert_rejected = |vocabulary: Option<&Path>, cause: &str| {
        let message = import_checkpoint(&path, vocabulary.map_or(Words::Unknown, Words::Vocabulary), &output_directory)
            .unwrap_err()
            .to_string();
        assert!(message.contains(cause), "{message}");
        assert!(!output_directory.exists());
    };
    let write = |name: &str, shape: &[usize]| {
        checkpoint::write_checkpoint(
            &path,
            &[(format!("backbone.{name}"), Tensor::ones(shape, DType::F32, &Device::Cpu).unwrap())],
        );
    };
    assert_rejected(None, "a.pth");
    fs::write(&path, "not an archive").unwrap();
    assert_rejected(None, "as a PyTorch checkpoint");
    write("butd_class_embeddings.weight", &[2, 2]);
    assert_rejected(None, "two-stage");
    write("text_encoder.encoder.layer.11.output.dense.bias", &[768]);
    assert_rejected(None, "unchanged roberta-base");

    write(WORD_TABLE, &[6, 256]);
    assert_rejected(None, "needs the vocabulary");
    write_vocabulary(&vocabulary, 5);
    assert_rejected(Some(&vocabulary), "it has 5 words, but the checkpoint was trained on 6");
    write_vocabulary(&vocabulary, 6);
    assert_rejected(Some(&vocabulary), "is missing from the model's weights");
    let message = import_checkpoint(&path, Words::Vocabulary(&vocabulary), directory.path()).unwrap_err().to_string();
    assert!(message.contains("already exists"), "{message}");
}
