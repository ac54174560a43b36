//! The training task of a model with detected queries, on labelled scans or on generated rooms.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::Tensor;
use groundcap_model::{AnyModel, Config, Settings, StoredModel, Trace};
use groundcap_scene::labels::Labels;
use groundcap_synth::Catalogue;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use super::room_stream::RoomStream;
use super::sample::Sample;
use super::{BatchBuilder, GeneratorConfig};
use crate::Result;
use crate::config_check::{CheckResult, check, check_range};
use crate::data::dataset::{self, LabelledScan};
use crate::eval::labelled_scans::{Report, evaluate_scans};
use crate::tasks::model_builder::build_model;
use crate::trainer::process_group::ProcessGroup;
use crate::trainer::{
    BuildContext, Loss, LossFn, ModelContext, NamedValues, Recipe, Stage, TrainableModel, TrainingTask,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StarterTaskConfig {
    /// Commands per room of a batch. With 0, or with a list decoder, only the detector is trained.
    #[serde(default)]
    pub commands: usize,
    /// Captions per room of a batch.
    #[serde(default)]
    pub captions: usize,
    /// The probability that a room's colours are dropped.
    pub color_dropout: f64,
    /// The strength of warping, uneven brightness and holes, from 0 to 1.
    #[serde(default)]
    pub distortion_strength: f32,
    /// The standard deviation of the noise on the text features, relative to their RMS. It improves generalisation to
    /// unseen words.
    #[serde(default)]
    pub text_noise: f32,
    /// If set, rooms are generated during training, and the stage's `data` is the generator's asset file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generator: Option<GeneratorConfig>,
    /// The fraction of the scans that is held out for validation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation_fraction: Option<f32>,
    /// Logs the time of each part of every forward pass, for which it synchronises the device.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub profile: bool,
}

impl StarterTaskConfig {
    pub(crate) fn validate(&self, stage: &Stage, recipe: &Recipe) -> CheckResult {
        recipe.parse_model::<Config>()?;
        let has_split = self.validation_fraction.is_some();
        check(
            stage.validate_every.is_some() == has_split,
            "validate_every and task.validation_fraction must be set together",
        )?;
        check_range("task.validation_fraction", self.validation_fraction, 0.001..=0.5)?;
        if let Some(generator) = self.generator {
            check(!has_split, "task.validation_fraction must not be set with task.generator")?;
            check(stage.steps.is_some(), "steps must be set with task.generator")?;
            check_range("task.generator.reuse", [generator.reuse], 1..=1000)?;
            check_range("task.generator.buffer_size", [generator.buffer_size], 1..=1_000_000)?;
            check_range("task.generator.commands", [generator.commands], 0..=1000)?;
        }
        check_range("task.color_dropout", [self.color_dropout], 0.0..=1.0)?;
        check_range("task.distortion_strength", [self.distortion_strength], 0.0..=1.0)?;
        check_range("task.text_noise", [self.text_noise], 0.0..=1.0)
    }
}

pub(crate) struct StarterTask {
    rooms: RoomSource,
    validation_scans: Vec<LabelledScan>,
    config: StarterTaskConfig,
}

enum RoomSource {
    Scans(Vec<LabelledScan>),
    Generator {
        stream: RoomStream,
        asset_path: PathBuf,
        sample_count: usize,
        /// The labels of the initial rooms, which define the caption vocabulary.
        initial_labels: Vec<Labels>,
    },
}

impl StarterTask {
    pub fn open(data_path: &Path, config: StarterTaskConfig, stage: &Stage) -> Result<Self> {
        let Some(generator) = config.generator else {
            let mut scans = dataset::open_for_training(data_path)?;
            dataset::add_missing_commands(&mut scans);
            let (scans, validation_scans) = dataset::split_scans(scans, config.validation_fraction.unwrap_or(0.0));
            return Ok(Self { rooms: RoomSource::Scans(scans), validation_scans, config });
        };
        let stream = RoomStream::new(generator, Catalogue::load(data_path)?);
        let rooms = RoomSource::Generator {
            initial_labels: stream.get_initial_rooms().iter().map(|room| room.labels.clone()).collect(),
            sample_count: stage.steps.unwrap_or_default().saturating_mul(stage.batch_size),
            asset_path: data_path.into(),
            stream,
        };
        Ok(Self { rooms, validation_scans: Vec::new(), config })
    }

    fn list_labels(&self) -> Vec<&Labels> {
        match &self.rooms {
            RoomSource::Scans(scans) => scans.iter().map(|scan| &scan.labels).collect(),
            RoomSource::Generator { initial_labels, .. } => initial_labels.iter().collect(),
        }
    }
}

impl TrainingTask for StarterTask {
    fn serialize_annotations(&self) -> serde_json::Result<String> {
        let validation_labels = self.validation_scans.iter().map(|scan| &scan.labels);
        serde_json::to_string(&self.list_labels().into_iter().chain(validation_labels).collect::<Vec<_>>())
    }

    fn list_data_files(&self) -> Vec<&Path> {
        match &self.rooms {
            RoomSource::Scans(scans) => {
                scans.iter().chain(&self.validation_scans).map(|scan| scan.path.as_path()).collect()
            }
            RoomSource::Generator { .. } => Vec::new(),
        }
    }

    fn build_model(&self, context: &BuildContext) -> Result<TrainableModel> {
        build_model(context, |config, vocabulary| {
            let objects: Vec<_> = self.list_labels().into_iter().flat_map(|labels| &labels.objects).collect();
            config.classes.extend(objects.iter().map(|object| object.class.clone()));
            let descriptions = objects.iter().flat_map(|object| &object.descriptions).map(String::as_str);
            // The first generated rooms may lack a rare class.
            let class_names = config.classes.iter().filter(|_| self.config.generator.is_some()).map(String::as_str);
            vocabulary.add_sentences(descriptions.chain(class_names).chain(["a an"]));
            Ok(())
        })
    }

    /// The metric is the top-1 accuracy on commands with a single target.
    fn run_validation(
        &self,
        model: &StoredModel,
        settings: &Settings,
        group: &dyn ProcessGroup,
    ) -> Result<NamedValues> {
        let model = Arc::new(AnyModel::new(model, settings)?);
        let counts = group.map_shards(&self.validation_scans, |scans| {
            let Report { right, commands, .. } = Report::new(&evaluate_scans(&model, scans)?, &[]);
            Ok(vec![[right, commands]])
        })?;
        let [right, commands] = [0, 1].map(|field| counts.iter().map(|count| count[field]).sum::<usize>());
        Ok(vec![("accuracy", right as f32 / commands.max(1) as f32)])
    }

    fn get_bucket_sizes(&self) -> Vec<usize> {
        match &self.rooms {
            RoomSource::Scans(scans) => vec![scans.len()],
            RoomSource::Generator { sample_count, .. } => vec![*sample_count],
        }
    }

    fn is_shuffled(&self) -> bool {
        self.config.generator.is_none()
    }

    fn describe_sample(&self, _: usize, sample: usize) -> String {
        match &self.rooms {
            RoomSource::Scans(scans) => scans[sample].path.display().to_string(),
            RoomSource::Generator { .. } => format!("generated sample {sample}"),
        }
    }

    fn load_batch<'a>(
        &'a self,
        context: ModelContext<'a>,
        _: usize,
        samples: &[usize],
        rng: Pcg64Mcg,
    ) -> Result<LossFn<'a>> {
        let (ModelContext { model, backend, .. }, text_encoder) = (context, context.get_text_encoder()?);
        let (config, vocabulary) = (model.parameters.config()?, &model.vocabulary);
        let has_joint_decoder = config.get_list_decoder().is_none();
        let task =
            StarterTaskConfig { commands: if has_joint_decoder { self.config.commands } else { 0 }, ..self.config };
        let builder = BatchBuilder { config, vocabulary, text_encoder, backend, task };
        let load_sample = |&sample: &usize, rng: &mut Pcg64Mcg| match &self.rooms {
            RoomSource::Scans(scans) => Sample::from_scan(&scans[sample], &builder, rng),
            RoomSource::Generator { stream, asset_path, .. } => {
                let room = stream.sample_room(sample, rng);
                Sample::new(&room.cloud, &room.labels, asset_path, &builder, rng)
            }
        };
        let batch = builder.collate(samples, load_sample, rng)?;
        Ok(Box::new(move |mode| {
            let trace = if self.config.profile { Trace::recording() } else { Trace::default() };
            let marker = model.parameters.get("dense_head.boxes.bias")?;
            trace.record_tensor("start", marker);
            let terms = if task.commands > 0 {
                batch.compute_losses(&model.parameters.build_traced_network(backend, mode, trace.clone())?)?
            } else {
                batch.compute_detector_losses(&model.parameters.build_detector(backend, mode, trace.clone())?)?
            };
            let values = Tensor::stack(&terms.iter().map(|term| &term.value).collect::<Vec<_>>(), 0)?;
            let weights = Tensor::from_iter(terms.iter().map(|term| term.weight as f32), backend.device())?;
            let total = (&values * weights)?.sum_all()?;
            trace.record_tensor("loss", &total);
            if self.config.profile {
                let durations = trace.get_durations().into_iter().map(|(name, time)| format!("{name} {time:.1?}"));
                log::info!("forward pass, time until each value: {}", durations.collect::<Vec<_>>().join(", "));
            }
            let device_metrics = terms.iter().map(|term| (term.name, term.value.detach())).collect();
            Ok(Loss { total, metrics: Vec::new(), device_metrics })
        }))
    }
}
