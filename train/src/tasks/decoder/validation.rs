//! Validates the list decoder on generated scenes with held-out layouts, sentence frames and names.

use groundcap_model::list::ListDecoder;
use groundcap_synth::{LayoutPool, ListScene};
use rayon::prelude::*;

use super::batch::extract_phrase;
use crate::Result;
use crate::trainer::NamedValues;

const SCENE_COUNT: u64 = 200;
const COMMANDS_PER_SCENE: usize = 6;
const CONFIDENT_PROBABILITY: f32 = 0.7;

struct Outcome {
    has_referent: bool,
    is_right: bool,
    is_confident: bool,
}

/// `accuracy` is over the commands whose target is listed. `precision` and `recall` are those of confident answers.
pub(super) fn validate_decoder(decoder: &ListDecoder, layouts: &LayoutPool) -> Result<NamedValues> {
    let sample_scene = |seed| layouts.sample_scene(seed, COMMANDS_PER_SCENE);
    let scenes: Vec<ListScene> = (0..SCENE_COUNT).into_par_iter().map(sample_scene).collect();
    let commands: Vec<_> =
        scenes.iter().flat_map(|scene| scene.commands.iter().map(move |command| (scene, command))).collect();
    let labels = scenes.iter().flat_map(|scene| &scene.objects).map(|object| object.label.as_str());
    let texts = commands.iter().map(|(_, command)| command.text.as_str());
    decoder.prefetch(&texts.collect::<Vec<_>>(), &labels.collect::<Vec<_>>())?;
    let outcomes = commands.par_iter().map(|(scene, command)| {
        let (probabilities, referents) =
            (decoder.ground(&scene.objects, &extract_phrase(&command.text))?, &command.mentions[0].referents);
        let best = probabilities.iter().zip(referents).max_by(|a, b| a.0.total_cmp(b.0));
        Ok(Outcome {
            has_referent: referents.contains(&1.0),
            is_right: best.is_some_and(|(_, &target)| target == 1.0),
            is_confident: best.is_some_and(|(&probability, _)| probability >= CONFIDENT_PROBABILITY),
        })
    });
    let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
    let count = |predicate: fn(&Outcome) -> bool| outcomes.iter().filter(|outcome| predicate(outcome)).count() as f32;
    let (answerable_count, found_count) =
        (count(|outcome| outcome.has_referent).max(1.0), count(|outcome| outcome.is_right && outcome.is_confident));
    Ok(vec![
        ("accuracy", count(|outcome| outcome.is_right) / answerable_count),
        ("precision", found_count / count(|outcome| outcome.is_confident).max(1.0)),
        ("recall", found_count / answerable_count),
    ])
}
