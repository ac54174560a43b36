//! The trainer on the starter's recipe, reduced to a few steps on generated rooms.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use candle_core::Tensor;
use groundcap_model::gctr::config::{CaptionerConfig, QueryConfig};
use groundcap_model::starter::is_detector_tensor;
use groundcap_model::var_map::Role;
use groundcap_model::{AnyModel, Config, Mode, Settings, StoredModel};
use groundcap_scene::{Grounder, ListedObject, OrientedBox};
use groundcap_synth::{CLASSES, Catalogue, Split};
use groundcap_train::Error;
use groundcap_train::data::dataset;
use groundcap_train::tasks::TaskConfig;
use groundcap_train::tasks::starter::{BatchBuilder, GeneratorConfig, StarterTaskConfig};
use groundcap_train::trainer::process_group::SingleProcess;
use groundcap_train::trainer::{Outcome, Recipe, Run, Stage, Start};
use rand::SeedableRng;
use tempfile::TempDir;

type TestResult<T = ()> = anyhow::Result<T>;

const TASK: StarterTaskConfig = StarterTaskConfig {
    commands: 4,
    captions: 4,
    color_dropout: 0.0,
    distortion_strength: 0.5,
    text_noise: 0.2,
    generator: None,
    validation_fraction: None,
    profile: false,
};

fn read_starter_recipe() -> TestResult<Recipe> {
    Ok(Recipe::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("recipes/starter.toml"), &[])?)
}

fn generate_rooms(count: u64) -> TestResult<TempDir> {
    let (directory, catalogue) = (tempfile::tempdir()?, Catalogue::procedural());
    for seed in 0..count {
        let room = groundcap_synth::generate(&catalogue, seed, Split::Train);
        dataset::write(directory.path(), &format!("room-{seed}"), &room.cloud, &room.labels)?;
    }
    Ok(directory)
}

/// Returns `config` with a joint decoder and a captioner.
fn to_joint_config(mut config: Config) -> Config {
    if let QueryConfig::Detected(section) = &mut config.queries {
        (section.list_decoder, section.landmarks) = (None, true);
    }
    let captioner = Config::paper(Some(0)).captioner;
    let narrow = |paper| CaptionerConfig { width: 64, feed_forward: 64, context: 10, steps: 15, beams: 3, ..paper };
    Config { captioner: captioner.map(narrow), ..config }
}

/// Returns a run of the recipe's decoder stage alone, with a narrow decoder.
fn make_decoder_run(directory: &TempDir, out: &str, steps: usize) -> TestResult<Run> {
    std::fs::write(directory.path().join("sentences.tsv"), "Turn left and walk to the big desk.\tdesk\r\n")?;
    let overrides = [
        "model.transformer = { width = 32, heads = 4, feed_forward = 64, encoder_layers = 1, decoder_layers = 1 }"
            .into(),
        format!("stage.decoder = {{ steps = {steps}, batch_size = 4, warmup_steps = 1, learning_rate = 0.02 }}"),
        "stage.decoder.task = { layouts = 2, sentences = 'sentences.tsv' }".into(),
    ];
    let mut recipe = Recipe::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("recipes/starter.toml"), &overrides)?;
    recipe.stages.retain(|stage| stage.name == "decoder");
    recipe.stages[0].validate_every = None;
    Ok(Run { recipe, data: directory.path().into(), out: directory.path().join(out), settings: Settings::default() })
}

fn load_starter_as_initial_model() -> TestResult<Start> {
    Ok(Start { model: Some(groundcap_starter::read_model(None)?), stage_index: 0 })
}

/// Returns a run of a joint model with one stage for each of `steps`, a batch size of 1 and a narrow backbone.
fn make_run(data: &TempDir, out: &str, steps: &[usize]) -> TestResult<Run> {
    let first = read_starter_recipe()?.stages.remove(0);
    let stage = |(index, &steps): (usize, &usize)| Stage {
        name: format!("stage{index}"),
        data: PathBuf::new(),
        steps: Some(steps),
        batch_size: 1,
        learning_rate: [0.005, 0.002],
        warmup_steps: 1,
        task: TaskConfig::Starter(TASK),
        ..first.clone()
    };
    let mut recipe = Recipe { stages: steps.iter().enumerate().map(stage).collect(), ..read_starter_recipe()? };
    let config = recipe.parse_model::<Config>().ok().flatten().context("the recipe has no valid [model]")?;
    let mut config = to_joint_config(config);
    config.transformer.dropout = 0.1;
    config.backbone.levels.iter_mut().for_each(|level| (level.width, level.blocks) = (level.width.min(64), 1));
    config.backbone.up_widths.fill(64);
    recipe.model = Some(toml::Table::try_from(config)?);
    Ok(Run { recipe, data: data.path().into(), out: data.path().join(out), settings: Settings::default() })
}

fn run_to_completion(run: &Run, start: Start) -> TestResult<PathBuf> {
    match run.fit(start, &SingleProcess, || false)? {
        Outcome::Finished(directory) => Ok(directory),
        Outcome::Stopped => anyhow::bail!("the run stopped unasked"),
    }
}

fn read_values(model: StoredModel) -> TestResult<BTreeMap<String, Vec<f32>>> {
    model
        .parameters
        .iter()
        .map(|(name, parameter)| Ok((name.into(), parameter.value.flatten_all()?.to_vec1()?)))
        .collect()
}

#[test]
fn recipe_classes_match_the_generator() -> TestResult {
    assert_eq!(read_starter_recipe()?.parse_model::<Config>().unwrap().unwrap().classes, CLASSES);
    Ok(())
}

#[test]
fn resuming_after_every_step_matches_an_uninterrupted_run() -> TestResult {
    let data = generate_rooms(2)?;
    let (uninterrupted, interrupted) = (make_run(&data, "straight", &[2, 2])?, make_run(&data, "broken", &[2, 2])?);
    run_to_completion(&uninterrupted, Start::default())?;
    let mut stops = 0;
    while interrupted.fit(Start::default(), &SingleProcess, || true)? == Outcome::Stopped {
        stops += 1;
    }
    assert_eq!(stops, 3);
    let state = |run: &Run| std::fs::read(run.out.join("checkpoint.safetensors"));
    assert!(state(&uninterrupted)? == state(&interrupted)?, "the checkpoints differ");
    Ok(())
}

#[test]
fn changed_run_cannot_reuse_an_output_directory() -> TestResult {
    let (data, other_data) = (generate_rooms(1)?, generate_rooms(2)?);
    let same = make_run(&data, "out", &[1])?;
    assert_eq!(run_to_completion(&same, Start::default())?, run_to_completion(&same, Start::default())?);
    for changed in
        [make_run(&data, "out", &[2])?, Run { data: other_data.path().into(), ..make_run(&data, "out", &[1])? }]
    {
        assert!(matches!(changed.fit(Start::default(), &SingleProcess, || false), Err(Error::Checkpoint { .. })));
    }
    let scan_path = data.path().join("room-0.ply");
    let mut cloud = groundcap_formats::read_scan(&scan_path)?.into_cloud();
    cloud.colours = None;
    groundcap_formats::write_ply(&scan_path, &cloud)?;
    let message = same.fit(Start::default(), &SingleProcess, || false).unwrap_err().to_string();
    assert!(message.contains("the data of stage \"stage0\" have changed"), "{message}");
    std::fs::remove_file(same.out.join("checkpoint.safetensors"))?;
    assert!(matches!(same.fit(Start::default(), &SingleProcess, || false), Err(Error::EarlierRun(_))));
    Ok(())
}

#[test]
fn recipe_and_label_errors_name_their_cause() -> TestResult {
    let data = generate_rooms(1)?;
    let run_expecting_error = |run: &Run| run.fit(Start::default(), &SingleProcess, || false).unwrap_err().to_string();
    let mut misspelt = make_run(&data, "out", &[1])?;
    misspelt.recipe.stages[0].frozen_modules = vec!["backbone".into()];
    assert!(run_expecting_error(&misspelt).contains("frozen_modules (\"backbone\")"));

    let path = data.path().join("recipe.toml");
    for (from, to, cause) in
        [("[0.9, 0.98]", "[1.0, 1.0]", "betas"), ("0.0006", "-0.1", "learning_rate (-0.1)"), ("seed", "sed", "sed")]
    {
        std::fs::write(&path, include_str!("../recipes/fine-tune.toml").replace(from, to))?;
        assert!(Recipe::read(&path, &[]).unwrap_err().to_string().contains(cause), "{cause}");
    }

    let labels = [
        (r#"{"objects": [{"id": 0, "class": "bed", "center": [900, 900, 40], "size": [1, 1, 1]}]}"#, "in metres"),
        (r#"{"objects": [], "commands": [{"text": "the bed", "traget": 0}]}"#, "missing field `target`"),
        (r#"{"objects": [], "commands": [{"text": "the bed", "target": 7}]}"#, "object 7"),
    ];
    for (json, cause) in labels {
        std::fs::write(data.path().join("room-0.json"), json)?;
        let message = run_expecting_error(&make_run(&data, "out", &[1])?);
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

#[test]
fn a_run_on_generated_rooms_resumes_exactly() -> TestResult {
    let data = tempfile::tempdir()?;
    std::fs::write(data.path().join("meshes.zip"), Catalogue::procedural().serialize()?)?;
    let train = |out: &str, is_interrupted: bool| -> TestResult<_> {
        let mut run = make_run(&data, out, &[3])?;
        let generator = Some(GeneratorConfig { seed: 0, reuse: 2, buffer_size: 2, commands: 4 });
        run.recipe.stages[0].data = "meshes.zip".into();
        run.recipe.stages[0].task = TaskConfig::Starter(StarterTaskConfig { generator, ..TASK });
        if is_interrupted {
            assert_eq!(run.fit(Start::default(), &SingleProcess, || true)?, Outcome::Stopped);
        }
        read_values(StoredModel::read(&run_to_completion(&run, Start::default())?)?)
    };
    assert!(train("uninterrupted", false)? == train("interrupted", true)?, "the weights differ");
    Ok(())
}

#[test]
fn random_initialisation_overfits_one_room() -> TestResult {
    let data = generate_rooms(1)?;
    let run = make_run(&data, "out", &[2, 23, 2])?;
    run_to_completion(&run, Start::default())?;
    let log = std::fs::read_to_string(run.out.join("log.jsonl"))?;
    let lines = log.lines().map(serde_json::from_str).collect::<Result<Vec<serde_json::Value>, _>>()?;
    for term in ["class", "box", "parts"] {
        let [first, last] = [0, 2].map(|line| lines[line][term].as_f64().unwrap());
        assert!(last < 0.8 * first, "{term} went from {first} to {last}");
    }
    Ok(())
}

#[test]
fn every_trained_tensor_of_a_joint_model_gets_a_gradient() -> TestResult {
    let (data, backend) = (generate_rooms(2)?, Settings::default().create_backend()?);
    // The decoder's losses need proposals that match objects, and so a trained detector.
    let (mut run, starter) = (make_run(&data, "out", &[1])?, groundcap_starter::read_model(None)?);
    let config = to_joint_config(starter.parameters.config()?.clone());
    for path in [0, 1].map(|index| data.path().join(format!("room-{index}.json"))) {
        let mut labels = groundcap_formats::read_labels(&path)?;
        for object in labels.objects.iter_mut().filter(|object| !config.classes.contains(&object.class)) {
            object.class.clone_from(&config.classes[0]);
        }
        groundcap_formats::write_labels(&path, &labels)?;
    }
    (run.recipe.model, run.recipe.stages[0].learning_rate) = (Some(toml::Table::try_from(config)?), [0.0; 2]);
    run.recipe.stages[0].pretrained_modules = vec!["backbone_net".into(), "dense_head".into()];
    let StoredModel { parameters, vocabulary } =
        StoredModel::read(&run_to_completion(&run, load_starter_as_initial_model()?)?)?;
    let (config, scans) = (parameters.config()?, dataset::open(data.path())?);
    let text_encoder = &config.load_text_encoder(backend)?;
    let builder = BatchBuilder { config, vocabulary: &vocabulary, text_encoder, backend, task: TASK };
    let network = parameters.build_network(backend, Mode::Training { dropout_seed: None, frozen: &[] })?;
    let terms =
        builder.load_scans(&[&scans[0], &scans[1]], rand_pcg::Pcg64Mcg::seed_from_u64(0))?.compute_losses(&network)?;
    let values: Vec<_> = terms.into_iter().map(|term| term.value).collect();
    let gradients = Tensor::stack(&values, 0)?.sum_all()?.backward()?;
    for (name, parameter) in parameters.iter().filter(|(_, parameter)| parameter.role == Role::Trained) {
        let gradient = gradients.get(&parameter.value).unwrap_or_else(|| panic!("{name} has no gradient"));
        // A bias before a batch norm or a softmax correctly gets a zero gradient.
        let size = gradient.abs()?.sum_all()?.to_scalar::<f32>()?;
        assert!(size > 0.0 || name.ends_with("bias"), "the gradient of {name} is {size}");
    }
    Ok(())
}

#[test]
fn fine_tuning_keeps_frozen_modules_unchanged() -> TestResult {
    let data = generate_rooms(1)?;
    let mut run = make_run(&data, "out", &[1])?;
    run.recipe.model = None;
    run.recipe.stages[0].frozen_modules = vec!["backbone_net".into()];
    let directory =
        run_to_completion(&run, Start { model: Some(groundcap_starter::read_model(None)?), stage_index: 0 })?;
    let (before, after) =
        (read_values(groundcap_starter::read_model(None)?)?, read_values(StoredModel::read(&directory)?)?);
    for (name, values) in before.iter().filter(|(name, _)| name.starts_with("backbone_net")) {
        assert!(*values == after[name], "{name} changed");
    }
    assert!(before["dense_head.boxes.weight"] != after["dense_head.boxes.weight"]);
    Ok(())
}

#[test]
fn pretrained_backbone_loads_into_another_network_and_resumes_without_init() -> TestResult {
    let data = generate_rooms(1)?;
    let mut run = make_run(&data, "out", &[2])?;
    let mut config = to_joint_config(groundcap_starter::read_model(None)?.parameters.config()?.clone());
    config.transformer.width = 64;
    run.recipe.model = Some(toml::Table::try_from(config)?);
    let from_starter = || groundcap_starter::read_model(None).map(|model| Start { model: Some(model), stage_index: 0 });
    for (module, start, cause) in [
        ("backbone_net", Start::default(), "--init"),
        ("decoder", from_starter()?, "has no tensor decoder."),
        ("backbone", from_starter()?, "must name a module"),
    ] {
        run.recipe.stages[0].pretrained_modules = vec![module.into()];
        assert!(run_to_completion(&run, start).is_err_and(|error| error.to_string().contains(cause)), "{module}");
    }

    run.recipe.stages[0].pretrained_modules = vec!["backbone_net".into()];
    run.recipe.stages[0].frozen_modules = vec!["decoder".into()];
    assert!(
        run_to_completion(&run, from_starter()?)
            .is_err_and(|error| error.to_string().contains("add it to pretrained_modules"))
    );
    run.recipe.stages[0].frozen_modules = vec!["backbone_net".into()];
    assert_eq!(run.fit(from_starter()?, &SingleProcess, || true)?, Outcome::Stopped);
    let after = read_values(StoredModel::read(&run_to_completion(&run, Start::default())?)?)?;
    for (name, pretrained) in read_values(groundcap_starter::read_model(None)?)? {
        assert!(!name.starts_with("backbone_net") || pretrained == after[&name], "{name} changed");
    }
    Ok(())
}

#[test]
fn fine_tuning_appends_a_class_and_keeps_existing_indices() -> TestResult {
    let data = generate_rooms(1)?;
    let path = data.path().join("room-0.json");
    let mut labels = groundcap_formats::read_labels(&path)?;
    labels.objects[0].class = "charging dock".into();
    groundcap_formats::write_labels(&path, &labels)?;
    let mut run = make_run(&data, "out", &[1])?;
    (run.recipe.model, run.recipe.stages[0].learning_rate) = (None, [0.0; 2]);
    assert!(matches!(run.fit(Start::default(), &SingleProcess, || false), Err(Error::Recipe(_))));

    let starter = || groundcap_starter::read_model(None);
    let tuned = StoredModel::read(&run_to_completion(&run, Start { model: Some(starter()?), stage_index: 0 })?)?;
    let (known, classes) = (starter()?.parameters.config()?.classes.clone(), &tuned.parameters.config()?.classes);
    assert!(classes.starts_with(&known) && classes[known.len()] == "charging dock", "{classes:?}");
    let biases = |model: &StoredModel| -> TestResult<Vec<f32>> {
        Ok(model.parameters.get("dense_head.classes.bias")?.to_vec1()?)
    };
    let mut after = biases(&tuned)?;
    after.drain(known.len()..classes.len());
    assert_eq!(after, biases(&starter()?)?);
    Ok(())
}

#[test]
fn fine_tuning_on_boxes_alone_validates_on_generated_commands() -> TestResult {
    let data = generate_rooms(2)?;
    for path in [0, 1].map(|index| data.path().join(format!("room-{index}.json"))) {
        let mut labels = groundcap_formats::read_labels(&path)?;
        labels.commands.clear();
        groundcap_formats::write_labels(&path, &labels)?;
    }
    let mut run = make_run(&data, "out", &[1])?;
    run.recipe.model = None;
    run.recipe.stages[0].validate_every = Some(1);
    run.recipe.stages[0].task = TaskConfig::Starter(StarterTaskConfig { validation_fraction: Some(0.5), ..TASK });
    let best = run_to_completion(&run, Start { model: Some(groundcap_starter::read_model(None)?), stage_index: 0 })?;
    assert!(best.ends_with("stage0-best"));
    assert_eq!(StoredModel::read(&best)?.parameters.config()?.thresholds.confident, None);
    let log: Vec<serde_json::Value> = groundcap_formats::read_json_lines(run.out.join("log.jsonl"))?;
    assert!(log[0]["step"] == 0 && log[0]["accuracy"].as_f64() > Some(0.0), "{log:?}");
    Ok(())
}

#[test]
fn decoder_stage_resumes_keeps_the_detector_and_learns_to_match_unseen_labels() -> TestResult {
    let directory = tempfile::tempdir()?;
    let run = make_decoder_run(&directory, "out", 60)?;
    assert_eq!(run.fit(load_starter_as_initial_model()?, &SingleProcess, || true)?, Outcome::Stopped);
    let model_directory = run_to_completion(&run, Start::default())?;
    let trained = read_values(StoredModel::read(&model_directory)?)?;
    for (name, values) in read_values(groundcap_starter::read_model(None)?)? {
        assert!(!is_detector_tensor(&name) || values == trained[&name], "{name} changed");
    }

    let model = AnyModel::new(&StoredModel::read(&model_directory)?, &Settings::default())?;
    let objects = [("sofa", 0.0), ("theremin", 3.0), ("chair", 6.0)].map(|(label, x)| ListedObject {
        bounds: OrientedBox::axis_aligned([x, 0.0, 0.4], [0.8; 3]),
        label: label.into(),
        score: 0.9,
        ..ListedObject::default()
    });
    for (text, expected) in [("the couch", 0), ("the theremin", 1)] {
        let probabilities = model.ground_list(&objects, text)?;
        let is_below_expected = |index: usize| index == expected || probabilities[index] < probabilities[expected];
        assert!((0..objects.len()).all(is_below_expected), "{text}: {probabilities:?}");
    }
    Ok(())
}

#[test]
fn fine_tuning_a_list_model_trains_its_detector_and_keeps_its_decoder() -> TestResult {
    let data = generate_rooms(1)?;
    let decoder_directory =
        run_to_completion(&make_decoder_run(&data, "decoder", 1)?, load_starter_as_initial_model()?)?;
    let overrides = ["stage.tuned = { steps = 1, batch_size = 1 }".into()];
    let recipe = Recipe::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("recipes/fine-tune.toml"), &overrides)?;
    let start = Start { model: Some(StoredModel::read(&decoder_directory)?), stage_index: 0 };
    let tuned_directory = run_to_completion(&Run { recipe, ..make_run(&data, "tuned", &[1])? }, start)?;
    let [before, after] =
        [&decoder_directory, &tuned_directory].map(|directory| read_values(StoredModel::read(directory)?));
    let (before, after) = (before?, after?);
    assert!(before["dense_head.boxes.weight"] != after["dense_head.boxes.weight"]);
    assert!(before.iter().all(|(name, values)| is_detector_tensor(name) || *values == after[name]));

    let joined = StoredModel::read(&tuned_directory)?.with_detector(&groundcap_starter::read_model(None)?)?;
    assert!(read_values(joined)? == before, "the original detector was not restored");
    Ok(())
}
