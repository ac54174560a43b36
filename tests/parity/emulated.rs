//! Runs the program with a missing GPU or too little GPU memory, which only the emulator can simulate.

use std::path::Path;
use std::process::{Command, Output};

use anyhow::Result;
use candle_core::DType;
use groundcap_formats::OutputFile;
use groundcap_formats::bag::BagWriter;
use groundcap_scene::messages::{Header, PointCloud2, Text, Time};
use groundcap_synth::{Catalogue, Split, generate};
use serde_json::Value;

use crate::tiny::{self, Form};

/// Replays a dense map and then a sparse one, with a command after each.
fn replay_maps(directory: &Path, device: &str, (variable, value): (&str, &str)) -> Result<(Output, Vec<Value>)> {
    let model = directory.join("model");
    if !model.exists() {
        tiny::create_model(Form::Starter, directory)?.write(&model, "", DType::F32)?;
        let mut bag = BagWriter::new(OutputFile::create(&directory.join("maps.mcap"), &[])?)?;
        let dense = generate(&Catalogue::procedural(), 1, Split::Train).cloud;
        for (cloud, time) in [dense, tiny::generate_room(1).cloud].into_iter().zip([10_000_000_000, 30_000_000_000]) {
            let header = Header { stamp: Time::from_nanos(time as i64), frame_id: "map".into() };
            bag.write("/cloud", false, time, &PointCloud2::from_scan(header, &cloud.into()))?;
            bag.write("/command", false, time + 5_000_000_000, &Text { data: "go to the chair".into() })?;
        }
        bag.finish()?;
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_groundcap"));
    command.current_dir(directory).env(variable, value);
    let output = command.args(["replay", "maps.mcap", "--json", "--model", "model", "--device", device]).output()?;
    let answers = serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<_, _>>()?;
    Ok((output, answers))
}

#[test]
#[ignore = "needs the emulated GPU"]
fn out_of_memory_error_is_recoverable() -> Result<()> {
    // The cuBLAS workspace takes 32 of the 38 MB.
    let (output, answers) = replay_maps(tempfile::tempdir()?.path(), "auto", ("EMULATED_GPU_MEGABYTES", "38"))?;
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("emulated GPU"), "{output:?}");
    assert_eq!(answers[0]["status"], "error", "{answers:?}");
    assert!(answers[0]["reply"].as_str().unwrap().contains("the GPU is out of memory"), "{answers:?}");
    assert!(!answers[1]["candidates"].as_array().unwrap().is_empty(), "{answers:?}");
    Ok(())
}

#[test]
#[ignore = "needs the emulated GPU"]
fn without_gpu_auto_uses_cpu_and_cuda_fails() -> Result<()> {
    let (directory, hidden) = (tempfile::tempdir()?, ("CUDA_VISIBLE_DEVICES", ""));
    for (device, code, message) in [("auto", 0, "cpu ("), ("cuda", 1, "CUDA finds no GPU")] {
        let (output, _) = replay_maps(directory.path(), device, hidden)?;
        assert!(
            output.status.code() == Some(code) && String::from_utf8_lossy(&output.stderr).contains(message),
            "{output:?}"
        );
    }
    Ok(())
}
