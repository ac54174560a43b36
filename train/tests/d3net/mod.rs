//! D3Net's four stages with every input and option, reduced to a few steps.

use std::fs;
use std::process::Command;

use candle_core::{Device, Tensor};
use groundcap_model::StoredModel;
use groundcap_model::d3net::WORD_TABLE;
use groundcap_train::data::store::Store;
use groundcap_train::tasks::TaskConfig;
use serde_json::{Value, json};

use super::{TestResult, TrainingFixture};

const PREPARE: &str = "prepare --scannet raw/scannet --scanrefer raw/scanrefer --out rich";
const EXTRAS: &str = "--mesh-normals --multiview features --scan2cad cad";
/// An untrained detector yields no proposals, so the later stages use the ground-truth boxes.
const TINY: &str = r#"
    model.inputs = { normals = "mesh", multiview = 2 }
    model.detector = { cells_per_metre = 5, widths = [8, 8], score_widths = [8], score_cells = 3, slots = 40 }
    model = { word_width = 2, quirks.empty_slots = true, speaker = { width = 8, hidden = 8, words = 5 } }
    model.listener = { width = 8, hidden = 8, dropout = 0.1 }
    stage.detector = { steps = 1, task = { elastic = true, max_points = 9000 } }
    stage.speaker = { steps = 1, frozen_modules = [], task = { use_gt_boxes = true, texts_per_room = 4, glove = "glove.txt" } }
    stage.listener = { steps = 1, frozen_modules = ["detector"], task = { use_gt_boxes = true, texts_per_room = 4 } }
    stage.joint = { steps = 3, frozen_modules = ["listener"], task = { use_gt_boxes = true, texts_per_room = 4 } }
    stage.joint.task = { listener = false, reinforce = { beams = 3, samples = 3, extra_scans = 1 } }"#;

/// Returns whether the command succeeded, its standard output and its standard error.
fn run_command(command: &mut Command) -> TestResult<(bool, String, String)> {
    let output = command.output()?;
    Ok((output.status.success(), String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

fn assert_fails_with(command: &mut Command, cause: &str) -> TestResult {
    let (is_done, _, messages) = run_command(command)?;
    assert!(!is_done && messages.contains(cause), "{messages}");
    Ok(())
}

fn capture_output(command: &mut Command) -> TestResult<String> {
    let (is_done, output, messages) = run_command(command)?;
    assert!(is_done, "{messages}");
    Ok(output)
}

/// Adds D3Net's optional inputs to the fixture, and removes all sentences of its second scan.
fn write_extras(fixture: &TrainingFixture) -> TestResult {
    let (store, half) = (Store::open(&fixture.path("store"))?, 0.5_f32.sqrt());
    let first = &store.scans()[0].id;
    ["features", "cad"].into_iter().try_for_each(|directory| fs::create_dir(fixture.path(directory)))?;
    for scan in store.scans() {
        let features = Tensor::arange(0, 2 * scan.points as u32, &Device::Cpu)?.to_dtype(candle_core::DType::F32)?;
        (features.reshape(((), 2))? / 1024.0)?.write_npy(fixture.path(format!("features/{}.npy", scan.id)))?;
    }
    let models = [[1.0, 0.0, 0.0, 0.0], [half, 0.0, 0.0, half]].repeat(20);
    let models: Vec<Value> = models.iter().map(|rotation| json!({ "trs": { "rotation": rotation } })).collect();
    fs::write(
        fixture.path("cad/full_annotations.json"),
        json!([{ "id_scan": first, "aligned_models": models }]).to_string(),
    )?;
    let links: serde_json::Map<_, _> = (0..40).map(|model| (model.to_string(), json!(model))).collect();
    fs::write(fixture.path("cad/aligned_cad2inst_id.json"), json!({ first: links }).to_string())?;
    fs::write(fixture.path("glove.txt"), "zebra 9 9\nis 1 2\nunk 3 4\nthe 5 6\na 7 8\n")?;
    let sentences = fixture.path("raw/scanrefer/ScanRefer_filtered_train.json");
    let mut records: Vec<Value> = serde_json::from_slice(&fs::read(&sentences)?)?;
    records.retain(|record| record["scene_id"] == **first);
    Ok(fs::write(sentences, serde_json::to_vec(&records)?)?)
}

fn make_fit_command(fixture: &TrainingFixture, data: &str, out: &str) -> Command {
    let mut command = fixture.make_command(&format!("fit --data {data} --out {out}"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/recipes/d3net-small.toml"));
    command.args(TINY.trim().lines().flat_map(|line| ["--set", line]));
    command
}

#[test]
fn all_stages_run_on_every_input_and_update_only_their_trainable_modules() -> TestResult {
    let fixture = TrainingFixture::new()?;
    write_extras(&fixture)?;
    capture_output(&mut fixture.make_command(&format!("{PREPARE} {EXTRAS}")))?;
    let store = Store::open(&fixture.path("rich"))?;
    let (points, turned) = (store.load_points(0)?, store.scans()[0].objects[3].rotation.unwrap_or_default());
    assert_eq!(points.gather_multiview(&[512], 2), Some(vec![1.0, 1025.0 / 1024.0]));
    assert!(
        points.normals().is_some_and(|all| all.iter().filter(|normal| normal[2].abs() > 0.9).count() > all.len() / 10)
    );
    assert_eq!(turned.map(f32::round), [0.0, -1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]);

    capture_output(&mut make_fit_command(&fixture, "rich", "run"))?;
    let changed = |before: &str, after: &str| {
        fixture.list_changed_modules(&format!("run/{before}-best"), &format!("run/{after}"))
    };
    assert_eq!(changed("detector", "speaker-1")?, ["detector", "speaker", "wte"]);
    assert_eq!(changed("speaker", "listener-1")?, ["listener"]);
    assert_eq!(changed("listener", "joint-3")?, ["detector", "speaker"]);
    let log = fs::read_to_string(fixture.path("run/log.jsonl"))?;
    assert!(["orientation", "policy", "sample_location"].iter().all(|metric| log.contains(metric)), "{log}");
    let model = StoredModel::read(&fixture.path("run/joint-best"))?;
    let vectors = model.parameters.get(WORD_TABLE)?.to_vec2::<f32>()?;
    assert_eq!(Vec::from(model.vocabulary.clone())[..5], ["pad_", "unk", "sos", "eos", "the"]);
    assert_eq!((model.vocabulary.len(), &vectors[2][..], &vectors[4][..]), (7, &[3.0, 4.0][..], &[5.0, 6.0][..]));

    let eval = |options: &str| fixture.make_command(&format!("eval --model run/joint-best --json {options}"));
    let report: Value =
        serde_json::from_str(&capture_output(&mut eval("--data rich --true-boxes --judge run/listener-best"))?)?;
    assert_eq!(report["matched_captions"]["at0"], report["matched_captions"]["at50"]);
    assert!(report["discriminability"]["overall"].is_number() && report["grounding"]["overall"]["count"] != 0);
    capture_output(&mut eval("--data rich --released-matching --submission sent"))?;
    assert_eq!(fs::read_dir(fixture.path("sent"))?.count(), 2);

    assert_fails_with(&mut eval("--data store"), "prepared with --mesh-normals")?;
    assert_fails_with(
        make_fit_command(&fixture, "store", "other").args(["--init", "run/listener-best", "--stage", "joint"]),
        "extra_scans (1) requires",
    )?;
    assert_fails_with(
        make_fit_command(&fixture, "rich", "other").args(["--init", "run/detector-best", "--stage", "joint"]),
        "a trained speaker",
    )?;
    assert_fails_with(
        make_fit_command(&fixture, "rich", "other").args(["--set", "stage.speaker.task.glove=lost.txt"]),
        "lost.txt as GloVe",
    )?;
    assert!(!fixture.path("other/log.jsonl").exists());
    assert_fails_with(
        make_fit_command(&fixture, "rich", "other").args(["--init", "starter"]),
        "expected a D3Net model",
    )?;
    Tensor::zeros((5, 2), candle_core::DType::F32, &Device::Cpu)?
        .write_npy(fixture.path("features/scene0001_00.npy"))?;
    assert_fails_with(
        &mut fixture.make_command(&format!("{PREPARE} {EXTRAS}")),
        "scene0001_00.npy: its shape is [5, 2]",
    )
}

#[test]
fn the_full_recipes_have_the_released_network() -> TestResult {
    for name in ["scanrefer", "nr3d"] {
        let path = format!("{}/recipes/d3net-{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let recipe = groundcap_train::trainer::Recipe::read(path.as_ref(), &[])?;
        let (actual, released) = (
            recipe
                .parse_model::<groundcap_model::d3net::Config>()
                .unwrap()
                .map(|config| (config.detector, config.speaker, config.listener)),
            groundcap_model::d3net::Config::released(0),
        );
        assert_eq!(actual, Some((released.detector, released.speaker, released.listener)));
        assert!(
            recipe
                .stages
                .iter()
                .all(|stage| matches!(&stage.task, TaskConfig::D3net(task) if task.dataset.to_string() == name))
        );
    }
    Ok(())
}
