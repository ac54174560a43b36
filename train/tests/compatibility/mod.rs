//! Tests on files of format version 1, which commit 1f98286 wrote from generated rooms. See `v1/README.md`.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use candle_core::{DType, Device, Tensor};
use serde_json::Value;

use super::{CHECKPOINT, TestResult, run_expecting_error, run_successfully};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compatibility/v1");

fn make_command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_groundcap-train"));
    command.current_dir(FIXTURES).args(arguments.split(' ')).args(["--device", "cpu", "--precision", "f32"]);
    command
}

fn read_expected_values() -> TestResult<Value> {
    Ok(groundcap_formats::read_json(Path::new(FIXTURES).join("expected.json"))?)
}

#[track_caller]
fn assert_near(actual: f64, expected: &Value, tolerance: f64) {
    let is_near = expected.as_f64().is_some_and(|expected| (actual - expected).abs() <= tolerance);
    assert!(is_near, "got {actual}, expected {expected}");
}

fn load_checkpoint(path: &Path) -> TestResult<HashMap<String, Tensor>> {
    Ok(candle_core::safetensors::load(path, &Device::Cpu)?)
}

/// Asserts that `after` is AdamW's third step from `before` with the values of `starter.toml`, for any gradient. The
/// gradient is recovered from the first moments, and determines the second moments and the weights.
fn check_adamw_step(before: &HashMap<String, Tensor>, after: &HashMap<String, Tensor>) -> TestResult {
    const BETAS: [f64; 2] = [0.9, 0.98];
    const LEARNING_RATE: f64 = 0.004;
    let read = |tensor: &Tensor| tensor.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>();
    let mut checked_count = 0;
    // Vectors have no weight decay, and Muon does not update them.
    for (name, old_weights) in before.iter().filter(|(_, tensor)| tensor.rank() == 1) {
        let key = format!("optimiser.{name}");
        let Some(old_moments) = before.get(&key) else { continue };
        let (old_moments, moments) = (read(old_moments)?, read(&after[&key])?);
        let (old_weights, weights) = (read(old_weights)?, read(&after[name])?);
        // A tensor without a gradient in this step is not updated.
        for index in (0..weights.len()).filter(|_| moments != old_moments) {
            let (first, second) = (moments[index], moments[weights.len() + index]);
            let gradient = (first - BETAS[0] * old_moments[index]) / (1.0 - BETAS[0]);
            let expected = BETAS[1] * old_moments[weights.len() + index] + (1.0 - BETAS[1]) * gradient.powi(2);
            assert!((second - expected).abs() <= 1e-3 * expected + 1e-30, "{name}: got {second}, expected {expected}");
            let update = first / (1.0 - BETAS[0].powi(3)) / ((second / (1.0 - BETAS[1].powi(3))).sqrt() + 1e-8);
            let expected = old_weights[index] - LEARNING_RATE * update;
            assert!((weights[index] - expected).abs() < 1e-5, "{name}: got {}, expected {expected}", weights[index]);
            checked_count += 1;
        }
    }
    assert!(checked_count > 500, "only {checked_count} weights were updated");
    Ok(())
}

/// With every scan truncated, the error names the one that step 3 samples.
#[test]
fn v1_starter_checkpoint_resumes_with_the_same_scan() -> TestResult {
    let (scans, out) = (tempfile::tempdir()?, tempfile::tempdir()?);
    for entry in Path::new(FIXTURES).join("scans").read_dir()? {
        let (name, bytes) = entry.and_then(|entry| Ok((entry.file_name(), std::fs::read(entry.path())?)))?;
        let length = if name.to_string_lossy().ends_with(".ply") { 400 } else { bytes.len() };
        std::fs::write(scans.path().join(name), &bytes[..length])?;
    }
    std::fs::copy(Path::new(FIXTURES).join("starter.safetensors"), out.path().join(CHECKPOINT))?;
    let mut fit = make_command("fit starter.toml");
    let message = run_expecting_error(fit.arg("--data").arg(scans.path()).arg("--out").arg(out.path()))?;
    assert!(message.contains(read_expected_values()?["starter"]["scan"].as_str().unwrap()), "{message}");
    Ok(())
}

/// Each checkpoint is at step 2 of 3. The third loss depends on the weights and the sample order, and the moments after
/// it on the optimiser's state.
#[test]
fn v1_checkpoints_resume_with_their_step_optimiser_state_and_sample_order() -> TestResult {
    for (task, data) in [("starter", "scans"), ("gctr", "store"), ("d3net", "store")] {
        let (out, expected) = (tempfile::tempdir()?, &read_expected_values()?[task]);
        std::fs::copy(Path::new(FIXTURES).join(format!("{task}.safetensors")), out.path().join(CHECKPOINT))?;
        let make_fit_command = || {
            let mut command = make_command(&format!("fit {task}.toml --data {data}"));
            command.arg("--out").arg(out.path());
            command
        };
        let message = run_expecting_error(make_fit_command().args(["--set", "optimiser.max_grad_norm = 1"]))?;
        assert!(message.contains("[optimiser]"), "{message}");
        assert!(run_successfully(&mut make_fit_command())?.1.contains("resuming only after step 2"));

        let log: Vec<Value> = groundcap_formats::read_json_lines(out.path().join("log.jsonl"))?;
        assert_eq!(log[0]["step"], 3);
        let mut tensors = load_checkpoint(&out.path().join(CHECKPOINT))?;
        assert_eq!(tensors.remove("optimiser.steps").unwrap().to_scalar::<i64>()?, 3);
        // The starter's augmentation and losses differ from those of version 1, and so does its gradient.
        if task == "starter" {
            check_adamw_step(&load_checkpoint(&Path::new(FIXTURES).join("starter.safetensors"))?, &tensors)?;
            continue;
        }
        assert_near(log[0]["loss"].as_f64().unwrap(), &expected["loss"], 1e-3);
        let mut moments_l1 = 0.0;
        for (_, moments) in tensors.iter().filter(|(name, _)| name.starts_with("optimiser.")) {
            moments_l1 += f64::from(moments.abs()?.sum_all()?.to_scalar::<f32>()?);
        }
        assert_near(moments_l1, &expected["moments_l1"], 1e-3 * moments_l1);
    }
    Ok(())
}

#[test]
fn v1_model_and_store_give_the_same_answer() -> TestResult {
    let (out, expected) = (tempfile::tempdir()?, read_expected_values()?);
    let mut eval = make_command("eval --data store --model model --only grounding --json");
    let report: Value = serde_json::from_str(&run_successfully(eval.arg("--submission").arg(out.path()))?.0)?;
    assert_eq!(report["data"], expected["store_hash"]);
    let answers: Value = groundcap_formats::read_json(out.path().join("pred.json"))?;
    for axis in 0..3 {
        assert_near(answers[0]["bbox"][0][axis].as_f64().unwrap(), &expected["first_box"][axis], 1e-3);
    }
    Ok(())
}
