//! Counts host-device transfers and synchronisations with the emulator.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use candle_core::DType;
use groundcap_train::data::dataset;

use crate::tiny::{self, Form};

/// Counts the driver calls by kind in a process that answers one text `command_count` times.
fn count_calls(directory: &Path, command_count: usize) -> Result<BTreeMap<String, usize>> {
    let trace = directory.join(format!("trace-{command_count}"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_groundcap"));
    command.current_dir(directory).env("EMULATED_GPU_TRACE", &trace);
    command.args(["ground", "room.ply", "--model", "model", "--device", "cuda"]);
    let output = command.args(vec!["the chair"; command_count]).output()?;
    ensure!(output.status.success(), "{output:?}");
    let mut counts = BTreeMap::new();
    for line in fs::read_to_string(trace)?.lines() {
        *counts.entry(line.split(' ').take(1).collect()).or_default() += 1;
    }
    Ok(counts)
}

#[test]
#[ignore = "needs the emulated GPU"]
fn command_makes_one_upload_one_download_and_one_synchronisation() -> Result<()> {
    let (directory, room) = (tempfile::tempdir()?, tiny::generate_room(1));
    tiny::create_model(Form::Paper, directory.path())?.write(&directory.path().join("model"), "", DType::F32)?;
    dataset::write(directory.path(), "room", &room.cloud, &room.labels)?;
    // The first command also captures the CUDA graphs.
    let (before, after) = (count_calls(directory.path(), 1)?, count_calls(directory.path(), 2)?);
    let get_count = |kind: &str| after[kind] - before[kind];
    assert_eq!(["upload", "download", "synchronisation"].map(get_count), [1; 3]);
    assert!(get_count("submission") <= 16 && get_count("allocation") <= 8, "{before:?}, {after:?}");
    Ok(())
}

/// Returns how often the training thread waits for the device in a run of `step_count` steps. Downloads with no
/// other work between them are one wait.
fn count_synchronisations(directory: &Path, step_count: usize) -> Result<usize> {
    let trace = directory.join(format!("trace-{step_count}"));
    let arguments = format!("fit recipe.toml --data store --out {step_count} --set stage.joint.steps={step_count}");
    let mut command = make_trainer_command(directory, &arguments);
    let output = command.args(["--device", "cuda"]).env("EMULATED_GPU_TRACE", &trace).output()?;
    ensure!(output.status.success(), "{output:?}");
    let calls = fs::read_to_string(trace)?;
    let calls: Vec<_> = calls.lines().filter(|line| line.ends_with("main")).collect();
    let count = |calls: &[&str], kind: &str| calls.iter().filter(|call| call.starts_with(kind)).count();
    // A download is a submission too.
    let has_work = |calls: &&[&str]| count(calls, "submission") > count(calls, "download");
    Ok(calls.split(|call| call.starts_with("synchronisation")).filter(has_work).count())
}

fn make_trainer_command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(Path::new(env!("CARGO_BIN_EXE_groundcap")).with_file_name("groundcap-train"));
    command.current_dir(directory).args(arguments.split(' '));
    command
}

#[test]
#[ignore = "needs the emulated GPU"]
fn training_step_waits_for_the_device_at_most_three_times() -> Result<()> {
    let directory = tempfile::tempdir()?;
    tiny::create_model(Form::Paper, directory.path())?;
    for arguments in [
        "synth --raw --shapes-only --rooms 1 --val-rooms 1 --out raw",
        "prepare --scannet raw/scannet --scanrefer raw/scanrefer --out store",
    ] {
        ensure!(make_trainer_command(directory.path(), arguments).output()?.status.success(), "{arguments} failed");
    }
    let included = Path::new(env!("CARGO_MANIFEST_DIR")).join("train/recipes/3dgctr/small-size.toml");
    let recipe = format!(
        r#"include = [{included:?}]
        seed = 1
        model.text_encoder = {:?}
        model.text_width = 32
        model.backbone.points = 400
        model.queries.key_points = {{ seeds = 48, queries = 32 }}
        model.captioner = {{ width = 32, context = 8, steps = 10 }}
        [[stage]]
        name = "joint"
        batch_size = 1
        learning_rate = 1e-4
        task = {{ type = "gctr", dataset = "scanrefer", captions = 2, masks = true }}"#,
        directory.path()
    );
    fs::write(directory.path().join("recipe.toml"), recipe)?;
    // Each step synchronises three times: for the point level sizes, the outputs for target matching, and the gradient
    // norm.
    assert_eq!(count_synchronisations(directory.path(), 2)? - count_synchronisations(directory.path(), 1)?, 3);
    Ok(())
}
