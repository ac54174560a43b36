//! Compares whole models on the device under test with the CPU, in f32. These tests need no files.

use anyhow::Result;
use candle_core::Tensor;
use groundcap_kernels::{Backend, Precision};
use groundcap_model::text::WORD_SLOTS;
use groundcap_model::var_map::Role;
use groundcap_model::{DeviceChoice, Input, Mode, Model, Sequence, Settings, StoredModel};
use groundcap_scene::{Detection, Grounder};
use groundcap_train::data::dataset;
use groundcap_train::tasks::gctr::{SCANREFER_WEIGHTS, Sample, Target, compute_losses};
use groundcap_train::tasks::starter::{BatchBuilder, StarterTaskConfig};
use groundcap_train::trainer::optimiser::{Optimiser, OptimiserConfig, compute_gradients};
use rand::SeedableRng;

use crate::get_f32_backend;
use crate::golden::to_flat_vec;
use crate::tiny::{self, Form};

fn assert_detections_close(label: &str, actual: &[Detection], expected: &[Detection]) {
    let numbers = |detection: &Detection| {
        [&detection.bounds.center[..], &detection.bounds.size, &[detection.score.into()]].concat()
    };
    let is_same = |(a, b): (&Detection, &Detection)| {
        a.label == b.label && numbers(a).iter().zip(numbers(b)).all(|(a, b)| (a - b).abs() < 2e-3)
    };
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(is_same),
        "{label}: {actual:?}\n{expected:?}"
    );
}

#[test]
fn answers_and_captions_match() -> Result<()> {
    let (directory, rooms) = (tempfile::tempdir()?, [tiny::generate_room(1), tiny::generate_room(2)]);
    let device = if get_f32_backend().device().is_cpu() { DeviceChoice::Cpu } else { DeviceChoice::Cuda };
    for form in [Form::Paper, Form::Starter] {
        let stored = tiny::create_model(form, directory.path())?;
        let load = |device| -> Result<_> {
            let model = Model::new(&stored, &Settings { device, precision: Precision::F32, ..Settings::default() })?;
            Ok(([model.encode(&rooms[0].cloud)?, model.encode(&rooms[1].cloud)?], model))
        };
        let ((actual_scenes, model), (reference_scenes, reference)) = (load(device)?, load(DeviceChoice::Cpu)?);
        // A GPU replays one CUDA graph for the short texts, in either scene, and another for the long text.
        let long = "the chair next to the table by the window ".repeat(4);
        for text in ["the chair", &long, "go to the bed by the door", "a table"] {
            let expected = reference.ground(&reference_scenes.each_ref(), text)?;
            for (actual, expected) in model.ground(&actual_scenes.each_ref(), text)?.iter().zip(&expected) {
                assert!(expected.len() > 1);
                assert_detections_close(&format!("{form:?}, {text}"), actual, expected);
            }
        }
        assert_detections_close(
            "objects",
            &model.list_objects(&actual_scenes[0])?,
            &reference.list_objects(&reference_scenes[0])?,
        );
        let objects = &reference.ground(&[&reference_scenes[0]], "the chair")?[0];
        assert_eq!(
            model.describe(&actual_scenes[0], objects)?,
            reference.describe(&reference_scenes[0], objects)?,
            "{form:?}"
        );
    }
    Ok(())
}

#[test]
fn detected_queries_use_f32_by_default() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let device = if get_f32_backend().device().is_cpu() { DeviceChoice::Cpu } else { DeviceChoice::Cuda };
    let settings = Settings { device, ..Settings::default() };
    let get_device_name = |form| -> Result<_> {
        Ok(Model::new(&tiny::create_model(form, directory.path())?, &settings)?.profile().device.clone())
    };
    assert!(get_device_name(Form::Starter)?.contains("f32"));
    assert_eq!(get_device_name(Form::Paper)?.contains("f32"), settings.create_backend()?.is_f32());
    Ok(())
}

fn compute_paper_loss(model: &StoredModel, backend: Backend, mode: Mode) -> Result<Tensor> {
    let (config, texts) = (model.parameters.config()?, [&[1, 3, 8, 9, 4][..], &[2, 5, 14]]);
    let inputs = [
        Input::new(&tiny::generate_room(1).cloud, &config.backbone)?,
        Input::new(&tiny::generate_room(2).cloud, &config.backbone)?,
    ];
    let sample = |(input, text): (&Input, &[u32])| {
        let ([x, y, z], mut maps) = (input.positions[0], [(); 5].map(|()| vec![0.0; WORD_SLOTS]));
        maps[0][1] = 1.0;
        let is_inside = |point: &[f32; 3]| (point[0] - x).abs().max((point[1] - y).abs()) < 1.0;
        Sample {
            targets: vec![Target { bounds: [x, y, z, 2.0, 2.0, 2.0], maps: maps.into(), caption: vec![5, 9, 3] }],
            target_of_point: input.positions.iter().map(|point| is_inside(point).then_some(0)).collect(),
            tokens: text.len(),
            superpoints: None,
        }
    };
    let network = model.parameters.build_network(backend, mode)?;
    let encoded = network.encode(&inputs.each_ref())?;
    let grounded = network.ground(&encoded, &Sequence::from_token_ids(&config.load_text_encoder(backend)?, &texts)?)?;
    let batch: Vec<Sample> = inputs.iter().zip(texts).map(sample).collect();
    Ok(compute_losses(&network, &encoded.seeds, &grounded, &batch, SCANREFER_WEIGHTS)?.total)
}

fn compute_starter_loss(model: &StoredModel, backend: Backend, mode: Mode) -> Result<Tensor> {
    let (directory, config, vocabulary) = (tempfile::tempdir()?, model.parameters.config()?, &model.vocabulary);
    for (seed, room) in [1, 2].map(|seed| (seed, tiny::generate_room(seed))) {
        dataset::write(directory.path(), &seed.to_string(), &room.cloud, &room.labels)?;
    }
    let task = StarterTaskConfig {
        commands: 2,
        captions: 2,
        color_dropout: 0.0,
        distortion_strength: 0.0,
        text_noise: 0.1,
        ..Default::default()
    };
    let builder = BatchBuilder { config, vocabulary, text_encoder: &config.load_text_encoder(backend)?, backend, task };
    let (scans, rng) = (dataset::open(directory.path())?, rand_pcg::Pcg64Mcg::seed_from_u64(1));
    let terms = builder
        .load_scans(&[&scans[0], &scans[1]], rng)?
        .compute_losses(&model.parameters.build_network(backend, mode)?)?;
    Ok(Tensor::stack(&terms.into_iter().map(|term| term.value).collect::<Vec<_>>(), 0)?.sum_all()?)
}

/// Returns the loss, the gradients, and the optimiser's changes to the weights and to the running statistics.
fn run_training_step(form: Form, backend: Backend) -> Result<[Vec<f64>; 4]> {
    let directory = tempfile::tempdir()?;
    let stored = tiny::create_model(form, directory.path())?;
    let model = StoredModel { parameters: stored.parameters.into_device(backend)?, ..stored };
    let iter_role = |role| model.parameters.iter().filter(move |(_, parameter)| parameter.role == role);
    let state = || {
        [Role::Trained, Role::Statistic]
            .map(|role| iter_role(role).flat_map(|(_, parameter)| to_flat_vec(&parameter.value)).collect())
    };
    let (before, mode): ([Vec<f64>; 2], _) = (state(), Mode::Training { dropout_seed: Some(1), frozen: &[] });
    let loss = match form {
        Form::Paper => compute_paper_loss(&model, backend, mode)?,
        Form::Starter => compute_starter_loss(&model, backend, mode)?,
    };
    let gradients = compute_gradients(&loss, iter_role(Role::Trained))?;
    let config =
        OptimiserConfig { muon: true, betas: [0.9, 0.99], weight_decay: 0.1, decay_vectors: false, max_grad_norm: 1.0 };
    let mut optimiser = Optimiser::new(config, backend);
    optimiser.step(&model.parameters, &gradients, |_| 1e-2)?;
    optimiser.load_state(&model.parameters, &optimiser.get_state()?)?;
    optimiser.step(&model.parameters, &gradients, |_| 1e-2)?;
    let after: [Vec<f64>; 2] = state();
    let [weights, statistics] =
        [0, 1].map(|index| after[index].iter().zip(&before[index]).map(|(new, old)| new - old).collect());
    Ok([to_flat_vec(&loss), gradients.values().flat_map(to_flat_vec).collect(), weights, statistics])
}

#[test]
fn training_step_matches_reference_backend() -> Result<()> {
    // The last backend is the portable one, so that on a CPU the test compares two different backends.
    let reference = *Backend::list_cpu_backends().last().unwrap();
    for form in [Form::Paper, Form::Starter] {
        let results = run_training_step(form, get_f32_backend())?.into_iter().zip(run_training_step(form, reference)?);
        // AdamW takes a full-size step even for a gradient that is only rounding error.
        let bounds = [("loss", 1e-4), ("gradients", 5e-3), ("weights", 0.1), ("statistics", 1e-3)];
        for ((actual, expected), (name, bound)) in results.zip(bounds) {
            let squared_error: f64 = actual.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
            let error = (squared_error / expected.iter().map(|value| value * value).sum::<f64>()).sqrt();
            println!("{form:?}: {name}: {error:.1e}");
            assert!(actual.len() == expected.len() && error <= bound, "{form:?}: {name}: {error} is over {bound}");
        }
    }
    Ok(())
}
