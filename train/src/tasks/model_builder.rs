//! Builds a 3DGCTR-style network for a stage: resizes its class head and token embedding, and adds missing modules.

use candle_core::Tensor;
use groundcap_model::var_map::is_in_module;
use groundcap_model::{Config, StoredModel, VarMap, Vocabulary};

use crate::trainer::{BuildContext, TrainableModel};
use crate::{Error, Result};

/// The modules that a stage may add to a trained model.
const OPTIONAL_MODULES: [&str; 5] = ["captioner", "dense_head.orientations", "landmarks", "x_mask", "x_query"];

/// Builds the recipe's model with the weights of `context.previous`, if any. Known classes and words keep their
/// indices, and new ones are initialised. `configure` adds the task's classes, words and branches.
pub(crate) fn build_model(
    context: &BuildContext,
    configure: impl FnOnce(&mut Config, &mut Vocabulary) -> Result<()>,
) -> Result<TrainableModel> {
    let previous = context.previous;
    let previous_config = previous.map(|model| model.parameters.config()).transpose()?;
    let config = context.recipe.parse_model::<Config>().map_err(Error::Recipe)?.or_else(|| previous_config.cloned());
    let mut config = config.ok_or_else(|| Error::Recipe("[model] is missing, so --init is required".into()))?;
    if let Some(previous_config) = previous_config.filter(|previous| previous.text_encoder == config.text_encoder) {
        config.text_encoder_revision = config.text_encoder_revision.or(previous_config.text_encoder_revision.clone());
    }
    let mut vocabulary = previous.map_or_else(Vocabulary::default, |model| model.vocabulary.clone());
    let mut classes = previous_config.map_or_else(Vec::new, |config| config.classes.clone());
    let (known_classes, known_words) = (classes.len(), vocabulary.len());

    configure(&mut config, &mut vocabulary)?;
    for class in &config.classes {
        if !classes.contains(class) {
            classes.push(class.clone());
        }
    }
    if previous.is_some() && classes.len() > known_classes {
        log::info!("new classes: {}", classes[known_classes..].join(", "));
    }
    config.classes = classes;
    // Training changes the scores, so an earlier calibration no longer holds.
    config.thresholds.confident = None;
    match &mut config.captioner {
        Some(captioner) => captioner.vocabulary = vocabulary.len(),
        None => vocabulary = Vocabulary::default(),
    }

    let added_modules: Vec<&str> = OPTIONAL_MODULES.into_iter().filter(|name| !context.has_module(name)).collect();
    let mut rng = context.create_rng();
    let parameters = VarMap::from_fn(&config, |request| {
        let initialised = context.init_tensor(request, &mut rng)?;
        let is_added = added_modules.iter().any(|module| is_in_module(request.name, module));
        let Some(previous) = previous.filter(|_| !is_added) else { return Ok(initialised) };
        let trained = previous.parameters.get(request.name)?.detach().to_device(initialised.device())?;
        Ok(if request.name.ends_with("wte.weight") {
            resize_embedding(trained, &initialised, known_words, vocabulary.len() - known_words)?
        } else {
            resize_embedding(trained, &initialised, known_classes, config.classes.len() - known_classes)?
        })
    })?;
    let stored = StoredModel { parameters: parameters.into_device(context.backend)?, vocabulary };
    Ok(TrainableModel { stored, text_encoder: Some(config.load_text_encoder(context.backend)?) })
}

/// Inserts `count` slices of `initialised` into `trained` at `index`, on the axis where `initialised` is longer by
/// `count`. Returns `trained` unchanged if there is no such axis.
fn resize_embedding(trained: Tensor, initialised: &Tensor, index: usize, count: usize) -> candle_core::Result<Tensor> {
    let mut lengths = trained.dims().iter().zip(initialised.dims());
    let Some(axis) = lengths.position(|(&old, &new)| count > 0 && index <= old && new == old + count) else {
        return Ok(trained);
    };
    let tail = trained.narrow(axis, index, trained.dim(axis)? - index)?;
    Tensor::cat(&[trained.narrow(axis, 0, index)?, initialised.narrow(axis, index, count)?, tail], axis)?.contiguous()
}
