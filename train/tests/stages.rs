//! End-to-end tests from raw files to scores, on the small recipes reduced to a few steps.

mod compatibility;
mod d3net;
#[cfg(feature = "mpi")]
mod ranks;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;
use groundcap_model::StoredModel;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tempfile::TempDir;

type TestResult<T = ()> = anyhow::Result<T>;

const CHECKPOINT: &str = "checkpoint.safetensors";
const TINY: &str = "
    steps_per_checkpoint = 1
    model.backbone.points = 1500
    model.transformer.dropout = 0.1
    model.queries.key_points = { seeds = 64, queries = 16 }
    model.captioner = { width = 32, context = 8, steps = 10 }
    stage.ground = { steps = 4, batch_size = 2, micro_batch_count = 2, task = { masks = true, texts_per_room = 2 } }
    stage.joint = { epochs = 1, batch_size = 2, micro_batch_count = 2 }
    stage.joint.task = { referring = 0, detection = 1, captions = 2, texts_per_room = 1 }
    stage.scst = { steps = 2, batch_size = 2, micro_batch_count = 2, validate_every = 1 }";

/// A temporary directory with a store of two training and two validation scans.
struct TrainingFixture(TempDir);

impl TrainingFixture {
    fn new() -> TestResult<Self> {
        let fixture = Self(tempfile::tempdir()?);
        run_successfully(&mut fixture.make_command("synth --raw --shapes-only --rooms 2 --val-rooms 2 --out raw"))?;
        run_successfully(&mut fixture.make_command(
            "prepare --scannet raw/scannet --scanrefer raw/scanrefer --nr3d raw/nr3d/nr3d.csv --out store",
        ))?;
        Ok(fixture)
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn make_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_groundcap-train"));
        command.current_dir(self.0.path()).args(arguments.split(' ')).args(["--device", "cpu"]);
        command
    }

    fn make_fit_command(&self, dataset: &str, out: &str) -> Command {
        let mut command = self.make_command(&format!("fit --data store --out {out}"));
        command.arg(format!("{}/recipes/{dataset}-small.toml", env!("CARGO_MANIFEST_DIR")));
        command.args(TINY.trim().lines().flat_map(|line| ["--set", line]));
        command
    }

    /// Spawns `fit`, and returns once it has written a new checkpoint to `out` or has exited.
    fn spawn_until_checkpoint(&self, fit: &mut Command, out: &str) -> TestResult<Child> {
        let written = || self.path(out).join(CHECKPOINT).metadata().and_then(|metadata| metadata.modified()).ok();
        let (before, mut child) = (written(), fit.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?);
        while written() == before && child.try_wait()?.is_none() {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(child)
    }

    /// Returns the modules of the model `after` that are missing from `before` or have different values in it.
    fn list_changed_modules(&self, before: &str, after: &str) -> TestResult<Vec<String>> {
        let (before, after) = (StoredModel::read(&self.path(before))?, StoredModel::read(&self.path(after))?);
        let values =
            |model: &StoredModel, name| model.parameters.get(name).ok()?.flatten_all().ok()?.to_vec1::<f32>().ok();
        let changed = after.parameters.iter().filter(|(name, _)| values(&before, *name) != values(&after, *name));
        let mut modules: Vec<String> = changed.filter_map(|(name, _)| Some(name.split_once('.')?.0.into())).collect();
        modules.dedup();
        Ok(modules)
    }

    fn check_same_bytes(&self, first: &str, second: &str) -> TestResult {
        let models = ["ground", "joint", "scst"].map(|stage| format!("{stage}-best/model.safetensors"));
        for file in models.iter().map(String::as_str).chain([CHECKPOINT]) {
            let read = |out: &str| std::fs::read(self.path(out).join(file));
            ensure!(read(first)? == read(second)?, "{file} differs");
        }
        Ok(())
    }
}

/// Returns the standard output and error.
fn run_successfully(command: &mut Command) -> TestResult<(String, String)> {
    let output = command.stdout(Stdio::piped()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

fn run_expecting_error(command: &mut Command) -> TestResult<String> {
    let output = command.output()?;
    ensure!(output.status.code() == Some(1), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

fn send_signal(name: &str, process: impl std::fmt::Display) -> TestResult {
    run_successfully(Command::new("sh").args(["-c", &format!("kill -{name} {process}")])).map(drop)
}

#[test]
fn prepare_fit_and_eval_run_on_nr3d() -> TestResult {
    let fixture = TrainingFixture::new()?;
    let (model, _) =
        run_successfully(fixture.make_fit_command("nr3d", "run").args(["--set", "model.captioner.fused = true"]))?;
    assert_eq!(model.trim(), "run/scst-best");

    let log = std::fs::read_to_string(fixture.path("run/log.jsonl"))?;
    let log = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let highest = |stage: &str, metric: &str| {
        log.iter().filter(|line| line["stage"] == stage).filter_map(|line| line[metric].as_f64()).reduce(f64::max)
    };
    assert!(highest("ground", "mask") > Some(0.0) && highest("joint", "mask").is_none());
    assert!(highest("joint", "caption") > Some(0.0) && highest("scst", "gradient") > Some(0.0));

    let (report, _) =
        run_successfully(&mut fixture.make_command("eval --data store --dataset nr3d --model run/scst-best --json"))?;
    let cider = serde_json::from_str::<Value>(&report)?["captions"]["at50"]["cider"].as_f64().unwrap();
    assert!((cider - highest("scst", "cider50").unwrap()).abs() < 1e-6);

    assert_eq!(fixture.list_changed_modules("run/joint-best", "run/scst-2")?, ["captioner"]);
    Ok(())
}

#[test]
fn interrupted_and_killed_run_gives_identical_bytes() -> TestResult {
    let (fixture, mut rng) = (TrainingFixture::new()?, rand_pcg::Pcg64Mcg::seed_from_u64(1));
    let start = Instant::now();
    run_successfully(&mut fixture.make_fit_command("scanrefer", "straight"))?;
    let max_delay = start.elapsed() / 8;

    let child = fixture.spawn_until_checkpoint(&mut fixture.make_fit_command("scanrefer", "broken"), "broken")?;
    send_signal("INT", child.id())?;
    assert!(String::from_utf8(child.wait_with_output()?.stderr)?.contains("stopped and saved"));
    for _ in 0..5 {
        let mut child =
            fixture.spawn_until_checkpoint(&mut fixture.make_fit_command("scanrefer", "broken"), "broken")?;
        std::thread::sleep(max_delay.mul_f32(rng.random::<f32>().powi(2)));
        child.kill()?;
        child.wait()?;
    }
    assert!(
        run_successfully(fixture.make_fit_command("scanrefer", "broken").args(["--threads", "1"]))?
            .1
            .contains("resuming")
    );
    fixture.check_same_bytes("straight", "broken")
}

#[test]
fn stage_two_runs_standalone_and_trains_only_the_captioner() -> TestResult {
    let fixture = TrainingFixture::new()?;
    run_successfully(fixture.make_fit_command("scanrefer", "first").args(["--until", "ground"]))?;
    let frozen = [
        "--init",
        "first/ground-best",
        "--stage",
        "joint",
        "--until",
        "joint",
        "--set",
        "stage.joint.trainable_modules=['captioner']",
    ];
    run_successfully(fixture.make_fit_command("scanrefer", "second").args(frozen))?;
    assert_eq!(fixture.list_changed_modules("first/ground-best", "second/joint-3")?, ["captioner"]);
    Ok(())
}

#[test]
fn eval_on_labelled_scans_counts_only_boxes_that_match_their_label() -> TestResult {
    let fixture = TrainingFixture(tempfile::tempdir()?);
    run_successfully(&mut fixture.make_command("synth --shapes-only --easy --rooms 2 --commands 12 --out rooms"))?;
    let evaluate = || -> TestResult<Value> {
        Ok(serde_json::from_str(&run_successfully(&mut fixture.make_command("eval --data rooms --json"))?.0)?)
    };
    let report = evaluate()?;
    assert!(report["acc25"].as_f64() > Some(0.25) && report["acc25"].as_f64() >= report["acc50"].as_f64(), "{report}");

    for name in ["rooms/room-00000.json", "rooms/room-00001.json"] {
        let mut labels = groundcap_formats::read_labels(fixture.path(name))?;
        labels.objects.iter_mut().for_each(|object| object.bounds.center[0] += 50.0);
        groundcap_formats::write_labels(fixture.path(name), &labels)?;
    }
    let shifted = evaluate()?;
    assert!(shifted["commands"] == report["commands"] && shifted["right"] == 0 && shifted["acc25"] == 0.0, "{shifted}");
    Ok(())
}

#[test]
fn calibrate_accepts_a_store() -> TestResult {
    let fixture = TrainingFixture::new()?;
    groundcap_starter::read_model(None)?.write(&fixture.path("model"), "", candle_core::DType::F16)?;
    let (output, _) = run_successfully(&mut fixture.make_command("calibrate --data store --model model --json"))?;
    let config: Value = groundcap_formats::read_json(fixture.path("model/config.json"))?;
    assert_eq!(config["thresholds"], serde_json::from_str::<Value>(&output)?);
    Ok(())
}

/// A file size limit simulates a write error on a full disk.
#[test]
fn failed_checkpoint_write_names_the_file_and_keeps_the_earlier_one() -> TestResult {
    let fixture = TrainingFixture::new()?;
    run_successfully(fixture.make_fit_command("scanrefer", "run").args(["--until", "ground"]))?;
    let (fit, checkpoint) =
        (fixture.make_fit_command("scanrefer", "run"), std::fs::read(fixture.path("run").join(CHECKPOINT))?);
    let mut limited = Command::new("sh");
    limited.current_dir(fixture.path("")).args(["-c", "trap '' XFSZ; ulimit -f 100; exec \"$@\"", "sh"]);
    let message = run_expecting_error(limited.arg(fit.get_program()).args(fit.get_args()))?;
    assert!(message.contains("run/checkpoint.safetensors"), "{message}");
    assert!(std::fs::read(fixture.path("run").join(CHECKPOINT))? == checkpoint);
    Ok(())
}

#[test]
fn recipe_errors_name_the_key() -> TestResult {
    let fixture = TrainingFixture::new()?;
    let mistakes = [
        ("stage.jiont.learning_rate = 0.1", "unknown stage \"jiont\""),
        ("stage.joint.task.caption = 1", "unknown field `caption`"),
        ("stage.ground.task.dataset=sr3d", "unknown variant `sr3d`"),
        ("model.transformer.width = 48", "up_widths"),
        ("stage.ground.micro_batch_count = 3", "batch_size (2) must be divisible by micro_batch_count (3)"),
        ("stage.ground.frozen_modules = ['backbone_net']", "is frozen but randomly initialised"),
        ("stage.scst.trainable_modules = []", "self_critical"),
        ("stage.ground.lr_multipliers.backbone = 2", "lr_multipliers (\"backbone\")"),
        ("stage.joint.task.captions = 'many'", "captions"),
        ("stage.joint.task.type = 'detr'", "unknown variant `detr`"),
        ("stage.joint.rooms_per_step = 2", "`rooms_per_step` is now `batch_size`"),
        ("leg.joint.steps = 2", "`leg` is now `stage`"),
    ];
    for (change, cause) in mistakes {
        let message = run_expecting_error(fixture.make_fit_command("scanrefer", "run").args(["--set", change]))?;
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

#[test]
fn synth_replaces_no_file_and_can_be_repeated() -> TestResult {
    let fixture = TrainingFixture(tempfile::tempdir()?);
    let user_files = ["room-00000.ply", "room-00000.json", "room-00001.ply"].map(|name| fixture.path(name));
    user_files.iter().try_for_each(|path| std::fs::write(path, "user data"))?;
    for _ in 0..2 {
        run_successfully(&mut fixture.make_command("synth --shapes-only --rooms 3 --out ."))?;
        for path in &user_files {
            assert_eq!(std::fs::read_to_string(path)?, "user data");
        }
        for name in ["room-00000-1.ply", "room-00001-1.json", "room-00002.ply"] {
            assert!(fixture.path(name).exists(), "{name}");
        }
        assert_eq!(fixture.0.path().read_dir()?.count(), user_files.len() + 6);
    }
    Ok(())
}
