//! Reranks an object's captions, to select a valid caption whose grounding result is that object.

use std::collections::{BTreeSet, HashMap};

use groundcap_scene::Detection;

use super::{Model, Scene, suppress_duplicates};
use crate::gctr::network::Scores;
use crate::starter::{CaptionValidator, DetectedObject};
use crate::{Result, Sequence};

/// A description is accepted once its object's score exceeds every other object's by this margin.
const MIN_MARGIN: f32 = 0.4;

/// One object's candidate descriptions, and the index and margin of the best one so far.
struct Candidates {
    query: usize,
    statements: Vec<String>,
    best: usize,
    margin: f32,
}

impl Model {
    /// For each object, returns the first valid description whose grounding selects the object by at least
    /// `MIN_MARGIN`, or otherwise the description with the largest margin.
    pub(super) fn rerank_captions<'a>(
        &self,
        scene: &Scene,
        colours: &[String],
        captions: impl Iterator<Item = (&'a Detection, Vec<String>)>,
    ) -> Result<Vec<String>> {
        let detected = |detection: &Detection| DetectedObject {
            detection: detection.clone(),
            colour: scene.colours[detection.query].map(|index| colours[index].clone()),
        };
        let detected: Vec<DetectedObject> = scene.queries.iter().map(detected).collect();
        let objects = scene.objects.iter().map(|&query| &detected[query]).collect();
        let validator = CaptionValidator { objects, classes: &self.config.classes, colours };
        let candidate = |(&Detection { query, .. }, captions): (&Detection, Vec<String>)| {
            // Without distractors, the class name alone identifies the object.
            let margin = if validator.iter_distractors(&detected[query]).next().is_some() { f32::MIN } else { 1.0 };
            Candidates { query, statements: validator.list_statements(&detected[query], &captions), best: 0, margin }
        };
        let mut candidates: Vec<Candidates> = captions.map(candidate).collect();

        let mut answers = HashMap::new();
        for round in 0..candidates.iter().map(|candidate| candidate.statements.len()).max().unwrap_or(0) {
            let is_pending =
                |candidate: &&mut Candidates| candidate.margin < MIN_MARGIN && round < candidate.statements.len();
            let pending: Vec<_> = candidates.iter_mut().filter(is_pending).collect();
            self.ground_uncached_texts(
                scene,
                pending.iter().map(|candidate| &candidate.statements[round]),
                &mut answers,
            )?;
            for candidate in pending {
                let margin = compute_margin(&answers[&candidate.statements[round]], candidate.query);
                if margin > candidate.margin {
                    (candidate.best, candidate.margin) = (round, margin);
                }
            }
        }
        Ok(candidates.into_iter().map(|mut candidate| candidate.statements.swap_remove(candidate.best)).collect())
    }

    /// Grounds the `texts` that are missing from `answers` in one batch, and inserts the results.
    fn ground_uncached_texts<'a>(
        &self,
        scene: &Scene,
        texts: impl Iterator<Item = &'a String>,
        answers: &mut HashMap<String, Vec<Detection>>,
    ) -> Result<()> {
        let uncached: Vec<_> =
            texts.filter(|&text| !answers.contains_key(text)).collect::<BTreeSet<_>>().into_iter().collect();
        if uncached.is_empty() {
            return Ok(());
        }
        let tokens = uncached.iter().map(|text| self.text_encoder.tokenize(text)).collect::<Result<Vec<_>, _>>()?;
        let ids: Vec<&[u32]> = tokens.iter().map(|tokens| &tokens.ids[..]).collect();
        let grounded = self.network.ground(&scene.encoded, &Sequence::from_token_ids(&self.text_encoder, &ids)?)?;
        if let Scores::Referent(scores) = &grounded.scores {
            for (index, text) in uncached.into_iter().enumerate() {
                answers.insert(
                    text.clone(),
                    suppress_duplicates(scene.with_scores(scores.get_referent_probabilities(index)?), usize::MAX),
                );
            }
        }
        Ok(())
    }
}

/// Returns the score of `query` minus the highest other score. `answers` must be in descending order of score.
fn compute_margin(answers: &[Detection], query: usize) -> f32 {
    let score = |is_query: bool| {
        answers.iter().find(|answer| (answer.query == query) == is_query).map_or(0.0, |answer| answer.score)
    };
    score(true) - score(false)
}
