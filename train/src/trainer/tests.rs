//! The trainer on a task with known gradients: sample n adds n + 1 to the gradient of two tensors.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Device, Tensor};
use groundcap_model::{Config, VarMap, Vocabulary};
use rand_pcg::Pcg64Mcg;

use super::process_group::SingleProcess;
use super::sampler::BatchSampler;
use super::*;
use crate::tasks::TaskConfig;

const UPDATED_TENSORS: [&str; 2] = ["dense_head.classes.bias", "backbone_net.patch_embed.proj.1.norm.bias"];
/// Each forward pass adds its samples' gradients to this running statistic, so an epoch in one batch adds 10.
const STATISTIC: &str = "backbone_net.patch_embed.proj.1.norm.running_mean";
const SAMPLE_COUNT: usize = 4;

#[derive(Clone, Copy, Default)]
struct LinearTask {
    /// The sample whose loss is NaN.
    nan_sample: Option<usize>,
    annotations: u32,
}

impl TrainingTask for LinearTask {
    fn build_model(&self, context: &BuildContext) -> Result<TrainableModel> {
        let config = Config { captioner: None, ..context.recipe.parse_model().unwrap().unwrap() };
        let mut rng = context.create_rng();
        let parameters = VarMap::from_fn(&config, |request| match context.previous {
            Some(model) => Ok(model.parameters.get(request.name)?.as_detached_tensor()),
            None => context.init_tensor(request, &mut rng),
        })?;
        let stored =
            StoredModel { parameters: parameters.into_device(context.backend)?, vocabulary: Vocabulary::default() };
        Ok(TrainableModel { stored, text_encoder: None })
    }

    fn load_batch<'a>(
        &'a self,
        context: ModelContext<'a>,
        _: usize,
        samples: &[usize],
        _: Pcg64Mcg,
    ) -> Result<LossFn<'a>> {
        let get_slope = |&sample: &usize| if Some(sample) == self.nan_sample { f64::NAN } else { sample as f64 + 1.0 };
        let (slope, parameters) = (samples.iter().map(get_slope).sum::<f64>(), &context.model.parameters);
        Ok(Box::new(move |_| {
            let statistic = parameters.get(STATISTIC)?;
            statistic.set(&(statistic.detach() + slope)?)?;
            let [first, second] = UPDATED_TENSORS.map(|name| parameters.get(name).unwrap().sum_all());
            Ok(Loss::new(((first? + second?)? * slope)?, Vec::new()))
        }))
    }

    /// The score peaks after two epochs.
    fn run_validation(&self, model: &StoredModel, _: &Settings, _: &dyn ProcessGroup) -> Result<NamedValues> {
        Ok(vec![("score", -(model.parameters.get(STATISTIC)?.to_vec1::<f32>()?[0] - 20.0).abs())])
    }

    fn get_bucket_sizes(&self) -> Vec<usize> {
        vec![SAMPLE_COUNT]
    }

    fn describe_sample(&self, _: usize, sample: usize) -> String {
        sample.to_string()
    }

    fn serialize_annotations(&self) -> serde_json::Result<String> {
        Ok(self.annotations.to_string())
    }
}

fn read_recipe(name: &str, overrides: &[String]) -> Recipe {
    Recipe::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("recipes").join(name), overrides).unwrap()
}

/// Returns a small network with AdamW, and a stage for each of `stage_keys`.
fn make_run(out: &Path, stage_keys: &[&str]) -> Run {
    let task = "task = { type = 'gctr', dataset = 'nr3d', referring = 1 }";
    let stages = (0..).zip(stage_keys).map(|(index, keys)| format!("{{ name = 'stage{index}', {task}, {keys} }}"));
    let overrides = [
        "optimiser = { muon = false, weight_decay = 0, max_grad_norm = inf }".into(),
        format!("stage = [{}]", stages.collect::<Vec<_>>().join(", ")),
    ];
    let recipe = read_recipe("starter.toml", &overrides);
    Run { recipe, data: PathBuf::new(), out: out.into(), settings: Settings::default() }
}

fn fit_linear_task(run: &Run, start: Start, task: LinearTask) -> Result<Outcome> {
    run.fit_tasks(start, &SingleProcess, &mut || false, &|_| Ok(Box::new(task)))
}

fn fit(run: &Run, nan_sample: Option<usize>) -> Result<Outcome> {
    fit_linear_task(run, Start::default(), LinearTask { nan_sample, ..LinearTask::default() })
}

fn read_first_value(file: &Path, name: &str) -> f32 {
    let tensors: HashMap<String, Tensor> = candle_core::safetensors::load(file, &Device::Cpu).unwrap();
    tensors[name].to_vec1::<f32>().unwrap()[0]
}

#[track_caller]
fn assert_error_contains(result: Result<Outcome>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn step_averages_micro_batches_and_applies_lr_multipliers() {
    let out = tempfile::tempdir().unwrap();
    let second =
        "steps = 1, batch_size = 4, micro_batch_count = 4, learning_rate = 0.001, lr_multipliers = { dense_head = 10 }";
    fit(&make_run(out.path(), &["steps = 1, batch_size = 4, learning_rate = 0", second]), None).unwrap();
    let before = StoredModel::read(&out.path().join("stage0-1")).unwrap().parameters;
    let after = out.path().join("checkpoint.safetensors");
    let get_change = |name| read_first_value(&after, name) - before.get(name).unwrap().to_vec1::<f32>().unwrap()[0];
    assert!((get_change(UPDATED_TENSORS[0]) + 0.01).abs() < 1e-5);
    assert!((get_change(UPDATED_TENSORS[1]) + 0.001).abs() < 1e-5);
    assert_eq!(get_change(STATISTIC), 2.5);
    // AdamW's first moment is a tenth of the first gradient.
    assert!((read_first_value(&after, &format!("optimiser.{}", UPDATED_TENSORS[0])) - 0.25).abs() < 1e-6);
}

#[test]
fn non_finite_step_is_skipped() {
    let out = tempfile::tempdir().unwrap();
    fit(&make_run(out.path(), &["epochs = 1, batch_size = 1, learning_rate = 0.001"]), Some(2)).unwrap();
    assert_eq!(read_first_value(&out.path().join("checkpoint.safetensors"), STATISTIC), 1.0 + 2.0 + 4.0);

    let keys = "steps = 20, batch_size = 4, micro_batch_count = 2, learning_rate = 0.001";
    assert!(matches!(fit(&make_run(&out.path().join("diverged"), &[keys]), Some(2)), Err(Error::Diverged(10))));
}

const ONE_STEP: &str = "steps = 1, batch_size = 4, learning_rate = 0";
const THREE_VALIDATED_EPOCHS: &str = "epochs = 3, batch_size = 4, learning_rate = 0, validate_every = 1";

#[test]
fn next_stage_starts_from_the_best_model_and_only_best_and_last_are_kept() {
    let out = tempfile::tempdir().unwrap();
    let run = make_run(out.path(), &[THREE_VALIDATED_EPOCHS, ONE_STEP]);
    assert_eq!(fit(&run, None).unwrap(), Outcome::Finished(out.path().join("stage1-1")));
    assert_eq!(std::fs::read_link(out.path().join("stage0-best")).unwrap(), Path::new("stage0-2"));
    assert!(!out.path().join("stage0-1").exists() && out.path().join("stage0-3").exists());
    assert_eq!(read_first_value(&out.path().join("stage1-1/model.safetensors"), STATISTIC), 30.0);
}

#[test]
fn stage_returns_its_input_if_training_lowers_the_validation_score() {
    let out = tempfile::tempdir().unwrap();
    let run = make_run(out.path(), &[THREE_VALIDATED_EPOCHS, THREE_VALIDATED_EPOCHS]);
    assert_eq!(fit(&run, None).unwrap(), Outcome::Finished(out.path().join("stage1-best")));
    assert_eq!(std::fs::read_link(out.path().join("stage1-best")).unwrap(), Path::new("stage1-0"));
    assert_eq!(read_first_value(&out.path().join("stage1-best/model.safetensors"), STATISTIC), 20.0);
}

#[test]
fn resume_rejects_a_changed_recipe_and_names_the_key() {
    let out = tempfile::tempdir().unwrap();
    let make_two_stage_run = || make_run(out.path(), &[ONE_STEP, ONE_STEP]);
    assert_eq!(fit(&make_two_stage_run(), None).unwrap(), fit(&make_two_stage_run(), None).unwrap());
    type Change = (fn(&mut Recipe), &'static str);
    let changes: [Change; 6] = [
        (
            |recipe| recipe.stages[0].learning_rate = [0.1; 2],
            "stage.stage0.learning_rate has changed from [0, 0] to [0.1, 0.1]",
        ),
        (|recipe| recipe.seed += 1, "seed has changed"),
        (|recipe| recipe.optimiser.max_grad_norm = 1.0, "optimiser.max_grad_norm has changed from inf to 1"),
        (|recipe| recipe.stages.swap(0, 1), "has moved from position 1 to 2"),
        (|recipe| recipe.stages.truncate(1), "\"stage1\", which the recipe or --until omits"),
        (|recipe| recipe.model.as_mut().unwrap()["transformer"]["dropout"] = 0.5.into(), "[model] has changed"),
    ];
    for (change, expected) in changes {
        let mut run = make_two_stage_run();
        change(&mut run.recipe);
        assert_error_contains(fit(&run, None), expected);
    }
    let other_data = LinearTask { annotations: 1, ..LinearTask::default() };
    assert_error_contains(
        fit_linear_task(&make_two_stage_run(), Start::default(), other_data),
        "data of stage \"stage0\"",
    );

    let extended = make_run(out.path(), &[ONE_STEP; 3]);
    assert_eq!(fit(&extended, None).unwrap(), Outcome::Finished(out.path().join("stage2-1")));
}

#[test]
fn resume_rejects_another_initial_model_and_the_card_names_it() {
    let directory = tempfile::tempdir().unwrap();
    let source = make_run(&directory.path().join("source"), &[ONE_STEP, ONE_STEP]);
    fit(&source, None).unwrap();
    let run = make_run(&directory.path().join("run"), &[ONE_STEP, ONE_STEP]);
    let fit_with_init = |run: &Run, name: &str, stage_index| {
        let model = Some(StoredModel::read(&source.out.join(name)).unwrap());
        fit_linear_task(run, Start { model, stage_index }, LinearTask::default())
    };
    assert_eq!(fit_with_init(&run, "stage0-1", 0).unwrap(), fit_with_init(&run, "stage0-1", 0).unwrap());
    assert_error_contains(fit_with_init(&run, "stage1-1", 0), "--init has changed from starter (weights hash");
    assert_error_contains(fit_with_init(&run, "stage0-1", 1), "--stage has changed");
    assert_error_contains(fit_with_init(&source, "stage0-1", 0), "--init has changed from random weights");
    let card = StoredModel::read_model_card(&run.out.join("stage1-1"));
    assert!(card.contains("Initial model: starter (weights hash") && card.contains("Data hash of stage `stage1`"));
}

#[test]
fn milestones_count_epochs() {
    let run = make_run(Path::new(""), &["epochs = 9, batch_size = 1, learning_rate = 1, milestones = [2, 3]"]);
    let rates = [0, 13, 14, 20, 21].map(|step| (100.0 * run.recipe.stages[0].compute_learning_rate(step, 7)).round());
    assert_eq!(rates, [100.0, 100.0, 10.0, 10.0, 1.0]);
}

#[test]
fn each_epoch_is_a_new_permutation_of_the_samples() {
    let run = make_run(Path::new(""), &["epochs = 2, batch_size = 4, micro_batch_count = 2, learning_rate = 0"]);
    let sampler = BatchSampler { recipe: &run.recipe, stage_index: 0, bucket_sizes: vec![12, 0, 1], is_shuffled: true };
    let take_epoch = |first_step| -> Vec<_> {
        sampler.iter_batches(first_step).take(4).map(|batch| (batch.bucket, batch.samples)).collect()
    };
    assert_eq!(sampler.count_steps_per_epoch(), 4);
    assert!(take_epoch(0) != take_epoch(4) && take_epoch(0)[1..] == take_epoch(1)[..3]);
    let mut samples: Vec<_> = (take_epoch(4).into_iter())
        .flat_map(|(bucket, samples)| samples.into_iter().map(move |sample| (bucket, sample)))
        .collect();
    samples.sort();
    assert_eq!(samples, (0..12).map(|sample| (0, sample)).chain([(2, 0); 2]).collect::<Vec<_>>());
}

#[test]
fn two_runs_cannot_share_an_output_directory() {
    let out = tempfile::tempdir().unwrap();
    let run = make_run(out.path(), &[ONE_STEP]);
    let _first = RunDirectory::open(&run, &SingleProcess).unwrap();
    assert!(matches!(fit(&run, None), Err(Error::Busy(_))));
}

#[test]
fn paper_recipes_have_the_published_network_and_learning_rates() {
    let overrides = ["model.queries.key_points.summed_class_logits = true".into()];
    for (dataset, rates) in [("scanrefer", [2e-4, 2e-6, 8e-6]), ("nr3d", [1e-4, 1e-6, 5e-6])] {
        let recipe = read_recipe(&format!("{dataset}.toml"), &overrides);
        assert_eq!(recipe.parse_model(), Ok(Some(Config::paper(Some(0)))));
        assert!(recipe.stages.iter().map(|stage| stage.compute_learning_rate(0, 1)).eq(rates));
        for stage in &recipe.stages {
            assert!(matches!(&stage.task, TaskConfig::Gctr(task) if task.dataset.to_string() == dataset));
        }
    }
}

#[test]
fn every_shipped_recipe_is_valid_and_round_trips_through_toml() {
    for entry in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("recipes")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_file() {
            let recipe = Recipe::read(&path, &[]).unwrap();
            assert_eq!(Recipe::from_toml(&recipe.to_toml().unwrap()).unwrap(), recipe, "{}", path.display());
        }
    }
}
