//! The training task of the list decoder, on generated object lists. It needs no point clouds and no detector.

mod batch;
mod validation;

use std::path::{Path, PathBuf};

use groundcap_model::gctr::config::ListDecoderConfig;
use groundcap_model::list::{Lexicon, ListDecoder, ListNetwork};
use groundcap_model::starter::is_detector_tensor;
use groundcap_model::{Config, Settings, StoredModel, VarMap, Vocabulary};
use groundcap_synth::{LayoutPool, Split, build_thesaurus};
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::config_check::{CheckResult, check, check_range};
use crate::trainer::process_group::ProcessGroup;
use crate::trainer::{BuildContext, LossFn, ModelContext, NamedValues, Recipe, Stage, TrainableModel, TrainingTask};
use crate::{Error, Result};
use batch::Batch;

const STEPS_PER_EPOCH: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecoderTaskConfig {
    /// Commands per scene of a batch.
    pub commands: usize,
    /// The number of room layouts that scenes are composed from.
    pub layouts: usize,
    /// The mean standard deviation of the noise on word embeddings, relative to their RMS. It improves generalisation
    /// to unseen words.
    pub text_noise: f32,
    /// A file of `sentence<TAB>head noun` lines, relative to the stage's `data`, such as `scripts/lib/export_alfred.py` writes.
    /// Each scene of a batch adds one of them, which trains only the tagging of the head.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sentences: Option<PathBuf>,
}

impl DecoderTaskConfig {
    pub(crate) fn validate(&self, recipe: &Recipe) -> CheckResult {
        let has_list_decoder = recipe.parse_model::<Config>()?.is_none_or(|config| config.get_list_decoder().is_some());
        check(has_list_decoder, "a task of type \"decoder\" requires model.queries.detected.list_decoder")?;
        check_range("task.commands", [self.commands], 1..=1000)?;
        check_range("task.layouts", [self.layouts], 1..=1_000_000)?;
        check_range("task.text_noise", [self.text_noise], 0.0..=1.0)
    }

    /// Returns each sentence of the file `sentences` with its head noun.
    pub(crate) fn read_sentences(&self, directory: &Path) -> Result<Vec<[String; 2]>> {
        let Some(path) = self.sentences.as_ref().map(|name| directory.join(name)) else { return Ok(Vec::new()) };
        let parse_line = |(index, line): (usize, &str)| match line.split_once('\t') {
            Some((sentence, head)) => Ok([sentence, head].map(|field| field.trim().to_owned())),
            None => Err(Error::Labels {
                path: path.clone(),
                problem: format!("line {} has no tab between the sentence and its head noun", index + 1),
            }),
        };
        let text = std::fs::read_to_string(&path).map_err(Error::with_path(&path))?;
        let lines = text.trim_start_matches('\u{feff}').lines().enumerate();
        lines.filter(|(_, line)| !line.trim().is_empty()).map(parse_line).collect()
    }
}

pub(crate) struct DecoderTask {
    config: DecoderTaskConfig,
    layouts: LayoutPool,
    validation_layouts: LayoutPool,
    lexicon: Lexicon,
    sentences: Vec<[String; 2]>,
    batch_size: usize,
}

impl DecoderTask {
    pub fn open(directory: &Path, config: &DecoderTaskConfig, stage: &Stage) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            layouts: LayoutPool::new(config.layouts, Split::Train),
            validation_layouts: LayoutPool::new(config.layouts.div_ceil(20), Split::HeldOut),
            lexicon: Lexicon::new(&build_thesaurus())?,
            sentences: config.read_sentences(directory)?,
            batch_size: stage.batch_size,
        })
    }
}

impl TrainingTask for DecoderTask {
    /// The detector comes from `context.previous`; the detector settings of the recipe's `[model]` are ignored.
    fn build_model(&self, context: &BuildContext) -> Result<TrainableModel> {
        let previous_config = context.previous.map(|model| model.parameters.config()).transpose()?;
        let config = context.recipe.parse_model::<Config>().map_err(Error::Recipe)?;
        let config = config.or_else(|| previous_config.filter(|config| config.get_list_decoder().is_some()).cloned());
        let config =
            config.ok_or_else(|| Error::Recipe("[model] is missing, so --init must have a list decoder".into()))?;
        let list_decoder = ListDecoderConfig { thesaurus: build_thesaurus() };
        let config = config.with_detector(previous_config.unwrap_or(&config), list_decoder)?;
        let (mut rng, has_decoder) = (context.create_rng(), context.has_module(ListNetwork::MODULE));
        let parameters = VarMap::from_fn(&config, |request| match context.previous {
            Some(previous) if has_decoder || is_detector_tensor(request.name) => {
                Ok(previous.parameters.get(request.name)?.as_detached_tensor().copy()?)
            }
            _ => context.init_tensor(request, &mut rng),
        })?;
        let stored =
            StoredModel { parameters: parameters.into_device(context.backend)?, vocabulary: Vocabulary::default() };
        Ok(TrainableModel { stored, text_encoder: Some(config.load_text_encoder(context.backend)?) })
    }

    fn load_batch<'a>(
        &'a self,
        context: ModelContext<'a>,
        _: usize,
        samples: &[usize],
        mut rng: Pcg64Mcg,
    ) -> Result<LossFn<'a>> {
        let batch = Batch::sample(self, context.get_text_encoder()?, samples.len(), &mut rng)?;
        Ok(Box::new(move |mode| {
            let network = context.model.parameters.build_list_network(context.backend, mode)?;
            batch.compute_loss(&network, self.config.text_noise, rng)
        }))
    }

    fn run_validation(&self, model: &StoredModel, settings: &Settings, _: &dyn ProcessGroup) -> Result<NamedValues> {
        validation::validate_decoder(&ListDecoder::new(&model.parameters, settings)?, &self.validation_layouts)
    }

    fn get_bucket_sizes(&self) -> Vec<usize> {
        vec![STEPS_PER_EPOCH * self.batch_size]
    }

    fn is_shuffled(&self) -> bool {
        false
    }

    fn describe_sample(&self, _: usize, sample: usize) -> String {
        format!("generated scene {sample}")
    }

    fn serialize_annotations(&self) -> serde_json::Result<String> {
        serde_json::to_string(&self.sentences)
    }
}
