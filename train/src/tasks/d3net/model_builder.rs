//! Builds a D3Net for a stage, with its classes, its vocabulary and the modules trained up to that stage.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use candle_core::{Device, Tensor};
use groundcap_model::d3net::{Config, END, WORD_TABLE, read_glove};
use groundcap_model::{StoredModel, VarMap, Vocabulary};

use super::{D3netTask, D3netTaskConfig};
use crate::data::store::{OTHERS, Split, Store};
use crate::trainer::{BuildContext, Recipe, TrainableModel};
use crate::{Error, Result};

/// Each top-level module is either loaded whole from the previous model or initialised.
pub(super) fn build_model(context: &BuildContext, task: &D3netTaskConfig, store: &Store) -> Result<TrainableModel> {
    let mut config = build_config(context, task, store)?;
    let mut vocabulary = context.previous.map(|model| model.vocabulary.clone()).unwrap_or_default();
    let mut embedding = None;
    if vocabulary.is_empty() && config.has_words() {
        vocabulary = store.build_vocabulary(task.dataset)?;
        if let Some(glove) = &task.glove {
            embedding = Some(load_embedding(&mut vocabulary, glove, config.word_width)?);
        }
    }
    config.vocabulary = vocabulary.len();
    // Training changes the scores, so an earlier calibration no longer holds.
    config.thresholds.confident = None;

    let mut rng = context.create_rng();
    let parameters = VarMap::from_fn(config, |request| {
        let module = request.name.split('.').next().unwrap_or_default();
        match (context.previous.filter(|_| context.has_module(module)), &embedding) {
            (Some(previous), _) => Ok(previous.parameters.get(request.name)?.as_detached_tensor()),
            (None, Some(embedding)) if request.name == WORD_TABLE => Ok(embedding.clone()),
            (None, _) => context.init_tensor(request, &mut rng),
        }
    })?;
    let stored = StoredModel { parameters: parameters.into_device(context.backend)?, vocabulary };
    Ok(TrainableModel { stored, text_encoder: None })
}

/// The speaker and the listener are each added by the first stage that trains them.
fn build_config(context: &BuildContext, task: &D3netTaskConfig, store: &Store) -> Result<Config> {
    let require = |holds: bool, message: &str| if holds { Ok(()) } else { Err(Error::Recipe(message.into())) };
    let known = context.previous.map(|model| model.parameters.d3net_config()).transpose()?;
    let config = context.recipe.parse_model::<Config>().map_err(Error::Recipe)?.or_else(|| known.cloned());
    let mut config = config.ok_or_else(|| Error::Recipe("[model] is missing, so --init is required".into()))?;
    let had_speaker = known.is_some_and(|known| known.speaker.is_some());
    let had_listener = known.is_some_and(|known| known.listener.is_some());
    config.speaker.take_if(|_| !had_speaker && !task.speaker);
    config.listener.take_if(|_| !had_listener && !task.listener);
    config.quirks.plain_context &= !task.trains_speaker();
    require(known.is_none_or(|known| known.inputs == config.inputs), "model.inputs must equal the initial model's")?;
    require(task.reinforce.is_none() || had_speaker, "task.reinforce requires a model with a trained speaker")?;
    require(
        !task.trains_speaker() || config.speaker.is_some(),
        "task.speaker and task.reinforce require [model.speaker]",
    )?;
    require(!task.listener || config.listener.is_some(), "task.listener requires [model.listener]")?;
    require(
        had_listener || !task.reinforce.is_some_and(|reinforce| reinforce.has_listener_reward()),
        "task.reinforce.location and task.reinforce.class require a model with a trained listener",
    )?;
    match known {
        Some(known) => config.classes.clone_from(&known.classes),
        None if config.detector.fine_classes => {
            let objects = store.list_scans(Split::Train).into_iter().flat_map(|scan| &store.scans()[scan].objects);
            let finer: BTreeSet<&String> =
                objects.filter(|object| object.class == Some(OTHERS)).map(|object| &object.category).collect();
            let finer: Vec<String> = finer.into_iter().filter(|name| !config.classes.contains(name)).cloned().collect();
            config.classes.extend(finer);
        }
        None => {}
    }
    Ok(config)
}

/// Checks the GloVe file and the store of a stage.
pub(crate) fn check_inputs(task: &D3netTaskConfig, recipe: &Recipe, directory: &Path) -> Result<()> {
    if let Some((glove, config)) = task.glove.as_ref().zip(recipe.parse_model::<Config>().map_err(Error::Recipe)?) {
        read_glove(glove, config.word_width, |_| false, |_, _| ())?;
    }
    D3netTask::open(directory, task, false).map(drop)
}

/// Removes the words that are missing from GloVe from `vocabulary`. A missing special token gets the vector of "unk".
fn load_embedding(vocabulary: &mut Vocabulary, glove: &Path, width: usize) -> Result<Tensor> {
    let mut vectors = HashMap::new();
    read_glove(
        glove,
        width,
        |word| vocabulary.get_id(word).is_some(),
        |word, vector| {
            vectors.entry(word.to_owned()).or_insert(vector);
        },
    )?;
    let kept = (0..).zip(Vec::from(vocabulary.clone())).filter(|(id, word)| *id <= END || vectors.contains_key(word));
    let words: Vec<String> = kept.map(|(_, word)| word).collect();
    if words.len() <= END as usize + 1 {
        return Err(Error::Recipe(format!("{} has none of the descriptions' words", glove.display())));
    }
    let unknown = vectors.get("unk").cloned().unwrap_or_else(|| vec![0.0; width]);
    let table = words.iter().flat_map(|word| vectors.get(word).unwrap_or(&unknown)).copied().collect();
    let table = Tensor::from_vec(table, (words.len(), width), &Device::Cpu)?;
    *vocabulary = words.into();
    Ok(table)
}
