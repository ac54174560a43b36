//! Builds a stage's model, and applies its `pretrained_modules`.

use groundcap_model::StoredModel;
use groundcap_model::var_map::is_in_module;

use super::{BuildContext, Stage, TrainableModel, TrainingTask};
use crate::Result;

/// Builds the model of a stage that is not resumed. Fails if the stage would freeze randomly initialised weights.
pub(super) fn build_model(task: &dyn TrainingTask, context: &BuildContext) -> Result<TrainableModel> {
    let stage = &context.recipe.stages[context.stage_index];
    let modules = &stage.pretrained_modules;
    let model = match context.previous {
        Some(_) if modules.is_empty() => return task.build_model(context),
        None if modules.is_empty() => task.build_model(context)?,
        None => {
            return Err(
                stage.make_error(format!("pretrained_modules ({modules:?}) requires --init, such as --init starter"))
            );
        }
        Some(_) if context.recipe.model.is_none() => {
            return Err(stage.make_error(format!("pretrained_modules ({modules:?}) requires a [model] in the recipe")));
        }
        Some(source) => {
            let model = task.build_model(&BuildContext { previous: None, ..*context })?;
            load_pretrained(stage, source, &model.stored)?;
            model
        }
    };
    check_frozen_are_pretrained(stage, &model.stored)?;
    Ok(model)
}

fn load_pretrained(stage: &Stage, source: &StoredModel, target: &StoredModel) -> Result<()> {
    for (name, parameter) in
        target.parameters.iter().filter(|(name, _)| is_in_any_module(name, &stage.pretrained_modules))
    {
        let shape = parameter.value.dims();
        let value = source.parameters.get(name).ok().filter(|value| value.dims() == shape).ok_or_else(|| {
            stage.make_error(format!("pretrained_modules: the source model has no tensor {name} of shape {shape:?}"))
        })?;
        parameter.value.set(&value.detach().to_device(parameter.value.device())?)?;
    }
    Ok(())
}

fn check_frozen_are_pretrained(stage: &Stage, model: &StoredModel) -> Result<()> {
    let is_trainable = |name| stage.trainable_modules.is_empty() || is_in_any_module(name, &stage.trainable_modules);
    let is_frozen = |name| is_in_any_module(name, &stage.frozen_modules) || !is_trainable(name);
    let mut names = model.parameters.iter().map(|(name, _)| name);
    let Some(name) = names.find(|name| is_frozen(name) && !is_in_any_module(name, &stage.pretrained_modules)) else {
        return Ok(());
    };
    let advice = if stage.pretrained_modules.is_empty() { "use --init" } else { "add it to pretrained_modules" };
    Err(stage.make_error(format!("{name} is frozen but randomly initialised: {advice}")))
}

fn is_in_any_module(tensor_name: &str, modules: &[String]) -> bool {
    modules.iter().any(|module| is_in_module(tensor_name, module))
}
