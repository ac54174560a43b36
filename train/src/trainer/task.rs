//! The interface between the trainer and a model with its data and losses.

use std::path::Path;

use candle_core::Tensor;
use groundcap_kernels::Backend;
use groundcap_model::text::TextEncoder;
use groundcap_model::var_map::{Role, TensorRequest, is_in_module};
use groundcap_model::{Mode, Settings, StoredModel};
use rand::Rng;
use rand_pcg::Pcg64Mcg;

use super::Recipe;
use super::process_group::ProcessGroup;
use super::sampler::RngStream;
use crate::Result;

pub(crate) trait TrainingTask: Sync {
    /// Builds the model for this stage on the training device, with the weights of `context.previous` if any.
    fn build_model(&self, context: &BuildContext) -> Result<TrainableModel>;

    /// Reads and augments `samples` of `bucket`. Runs ahead of the training step, so it must not read the weights.
    fn load_batch<'a>(
        &'a self,
        context: ModelContext<'a>,
        bucket: usize,
        samples: &[usize],
        rng: Pcg64Mcg,
    ) -> Result<LossFn<'a>>;

    /// Returns the validation metrics, equal on every rank. The highest value of the first selects the best model.
    fn run_validation(&self, model: &StoredModel, settings: &Settings, group: &dyn ProcessGroup)
    -> Result<NamedValues>;

    /// Returns the number of samples per epoch in each bucket. All samples of a batch come from one bucket.
    fn get_bucket_sizes(&self) -> Vec<usize>;

    /// Whether each epoch has a random order. Otherwise a bucket's samples come in ascending order, as from a stream.
    fn is_shuffled(&self) -> bool {
        true
    }

    /// Identifies a sample in log messages.
    fn describe_sample(&self, bucket: usize, sample: usize) -> String;

    /// Returns JSON that changes when the annotations do. Together with `list_data_files` it makes the data hash.
    fn serialize_annotations(&self) -> serde_json::Result<String>;

    /// Returns the input files whose content `serialize_annotations` does not cover.
    fn list_data_files(&self) -> Vec<&Path> {
        Vec::new()
    }

    fn is_trainable(&self, role: Role) -> bool {
        role == Role::Trained
    }

    /// Whether a parameter that a step does not use gets a zero gradient, so that momentum and weight decay apply.
    fn updates_unused_parameters(&self) -> bool {
        false
    }
}

/// The inputs of [`TrainingTask::build_model`].
#[derive(Clone, Copy)]
pub(crate) struct BuildContext<'a> {
    pub recipe: &'a Recipe,
    pub stage_index: usize,
    /// The model of the previous stage, of `--init` or of the checkpoint.
    pub previous: Option<&'a StoredModel>,
    pub backend: Backend,
}

impl BuildContext<'_> {
    /// Returns the generator for this stage's weight initialisation.
    pub fn create_rng(&self) -> Pcg64Mcg {
        RngStream::Weights.create_rng(self.recipe, self.stage_index)
    }

    /// Samples the initial value of a tensor, scaled by the recipe's `initial_scales`.
    pub fn init_tensor(&self, request: &TensorRequest, rng: &mut impl Rng) -> groundcap_model::Result<Tensor> {
        let scales = self.recipe.initial_scales.iter().filter(|(suffix, _)| request.name.ends_with(*suffix));
        Ok((request.init_tensor(rng)? * scales.map(|(_, scale)| scale).product::<f64>())?)
    }

    /// Whether `previous` has a tensor in `module`.
    pub fn has_module(&self, module: &str) -> bool {
        self.previous.is_some_and(|model| model.parameters.iter().any(|(name, _)| is_in_module(name, module)))
    }
}

pub(crate) struct TrainableModel {
    /// The config and weights, which training updates in place.
    pub stored: StoredModel,
    /// Frozen, and not part of checkpoints. `None` for a model with its own word embedding.
    pub text_encoder: Option<TextEncoder>,
}

/// The model being trained, as passed to a batch's loader and loss function.
#[derive(Clone, Copy)]
pub(crate) struct ModelContext<'a> {
    pub model: &'a StoredModel,
    pub text_encoder: Option<&'a TextEncoder>,
    pub backend: Backend,
}

impl<'a> ModelContext<'a> {
    pub fn get_text_encoder(self) -> Result<&'a TextEncoder> {
        self.text_encoder.ok_or(crate::Error::Batch("the model has no text encoder"))
    }
}

/// Scalars for the log, by name.
pub(crate) type NamedValues = Vec<(&'static str, f32)>;

pub(crate) struct Loss {
    pub total: Tensor,
    pub metrics: NamedValues,
    /// Detached scalars, which the step downloads with the gradient norm, so that a GPU is not left idle for them.
    pub device_metrics: Vec<(&'static str, Tensor)>,
}

impl Loss {
    pub fn new(total: Tensor, metrics: NamedValues) -> Self {
        Self { total, metrics, device_metrics: Vec::new() }
    }
}

/// A loaded micro-batch. Calling it runs the forward pass with the current weights.
pub(crate) type LossFn<'a> = Box<dyn FnOnce(Mode) -> Result<Loss> + Send + 'a>;
