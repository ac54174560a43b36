//! D3Net for inference, as a `Grounder`.

use groundcap_kernels::Backend;
use groundcap_scene::{Cloud, Detection, Grounder, Profile};
use rayon::prelude::*;

use super::{
    CENTRED_SHIFT, Config, END, Extras, Grouping, MAX_WORDS, Network, Proposals, Scan, Subject, Text, UNKNOWN, Voxels,
    suppress_duplicates,
};
use crate::boxes::non_max_suppression;
use crate::gctr::model::MAX_ANSWERS;
use crate::settings::{format_device_name, release_memory_on_oom};
use crate::{Error, Mode, Result, Settings, StoredModel, Vocabulary};

/// IoU threshold above which proposals of the same class are merged into one detection.
const DUPLICATE_IOU: f64 = 0.25;
const TEXT_BATCH_SIZE: usize = 32;

pub struct Model {
    pub config: Config,
    network: Network,
    vocabulary: Vocabulary,
    backend: Backend,
    profile: Profile,
}

/// An encoded cloud. A detection's `query` is its index among the proposals.
pub struct Scene {
    pub proposals: Proposals,
}

impl Model {
    pub fn new(stored: &StoredModel, settings: &Settings) -> Result<Self> {
        let (config, backend) = (stored.parameters.d3net_config()?, settings.create_backend()?);
        Ok(Self {
            config: config.clone(),
            network: stored.parameters.build_d3net(backend, Mode::Inference)?,
            vocabulary: stored.vocabulary.clone(),
            backend,
            profile: Profile {
                name: config.name.clone(),
                device: format_device_name(backend),
                voxel_size: config.inputs.spacing,
                classes: config.classes.clone(),
                thresholds: config.thresholds,
                max_list_length: None,
            },
        })
    }

    pub fn encode_scan(&self, scan: &Scan, grouping: Grouping) -> Result<Scene> {
        let voxels = Voxels::new(std::slice::from_ref(scan), &self.config, self.backend)?;
        Ok(Scene { proposals: self.network.detector.detect(&voxels, grouping, CENTRED_SHIFT)?.proposals })
    }

    /// Returns for each text the probability of each proposal, and the probability that its class is in the scene.
    pub fn compute_probabilities(&self, scene: &Scene, texts: &[&str]) -> Result<Vec<(Vec<f32>, f32)>> {
        let (listener, objects) = (self.network.listener.as_ref().ok_or(Error::NoListener)?, &scene.proposals.objects);
        if objects.is_empty() {
            return Ok(vec![(Vec::new(), 0.0); texts.len()]);
        }
        let mut answers = Vec::new();
        for texts in texts.chunks(TEXT_BATCH_SIZE) {
            let texts: Vec<Text> = texts.iter().map(|text| Text::new(0, &tokenize(&self.vocabulary, text))).collect();
            let output = listener.forward(&scene.proposals, &texts, false)?;
            let softmax = |logits| self.backend.log_softmax(logits)?.exp()?.to_vec2::<f32>();
            let scores = output.scores.narrow(1, 0, objects.len())?;
            answers.extend(softmax(&scores)?.into_iter().zip(softmax(&output.class_logits)?).map(
                |(probabilities, classes)| {
                    let is_present = |class: &usize| objects.iter().any(|object| object.class == *class);
                    (probabilities, (0..classes.len()).filter(is_present).map(|class| classes[class]).sum())
                },
            ));
        }
        Ok(answers)
    }

    /// Returns the caption of each of `proposals`, or empty strings if the model has no speaker.
    pub fn generate_captions(&self, scene: &Scene, proposals: &[usize]) -> Result<Vec<String>> {
        let Some(speaker) = self.network.speaker.as_ref().filter(|_| !proposals.is_empty()) else {
            return Ok(vec![String::new(); proposals.len()]);
        };
        let reads_edges = !self.config.quirks.plain_context;
        let subject = |&proposal: &usize| Subject { proposal, edges_of: reads_edges.then_some(proposal) };
        let subjects: Vec<Subject> = proposals.iter().map(subject).collect();
        let subjects = speaker.build_context(&scene.proposals, &speaker.build_graph(&scene.proposals)?, &subjects)?;
        Ok(speaker
            .decode_greedy(&subjects, speaker.max_words() + 1)?
            .iter()
            .map(|words| self.vocabulary.decode(words))
            .collect())
    }

    fn make_detection(&self, scene: &Scene, query: usize, score: f32) -> Detection {
        let candidate = &scene.proposals.objects[query];
        Detection {
            bounds: candidate.bounds,
            label: self.config.classes[candidate.class].clone(),
            score,
            query,
            ..Default::default()
        }
    }

    /// Sums the probabilities of duplicate proposals of one object. The listener's softmax always selects a proposal,
    /// so the scores are multiplied by the probability that the named class is present.
    fn ground_text(&self, scene: &Scene, text: &str) -> Result<Vec<Detection>> {
        // The training descriptions end with a full stop, so one is appended if it is missing.
        let lacks_full_stop = text.trim_end().ends_with(char::is_alphanumeric) && self.vocabulary.get_id(".").is_some();
        let text = format!("{text}{}", if lacks_full_stop { " ." } else { "" });
        let (probabilities, presence) = self.compute_probabilities(scene, &[&text])?.pop().unwrap_or_default();
        let is_duplicate = |&a: &usize, &b: &usize| {
            let [a, b] = [a, b].map(|query| &scene.proposals.objects[query]);
            a.class == b.class && a.bounds.compute_hull_iou(&b.bounds) > DUPLICATE_IOU
        };
        let groups =
            non_max_suppression(&Vec::from_iter(0..probabilities.len()), |&query| probabilities[query], is_duplicate);
        let merge_group = |group: &Vec<usize>| {
            self.make_detection(
                scene,
                group[0],
                group.iter().map(|&query| presence * probabilities[query]).sum::<f32>().min(1.0),
            )
        };
        let mut answers: Vec<Detection> = groups.iter().map(merge_group).collect();
        answers.sort_by(|a, b| b.score.total_cmp(&a.score));
        answers.truncate(MAX_ANSWERS);
        Ok(answers)
    }
}

impl Grounder for Model {
    type Scene = Scene;
    type Error = Error;

    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn encode(&self, cloud: &Cloud) -> Result<Scene> {
        let scan = Scan::new(cloud, Extras::default(), &self.config)?;
        release_memory_on_oom(self.backend, self.encode_scan(&scan, Grouping::Predicted))
    }

    fn ground(&self, scenes: &[&Scene], text: &str) -> Result<Vec<Vec<Detection>>> {
        scenes.par_iter().map(|scene| self.ground_text(scene, text)).collect()
    }

    fn list_objects(&self, scene: &Scene) -> Result<Vec<Detection>> {
        let objects = &scene.proposals.objects;
        Ok(suppress_duplicates(objects)
            .into_iter()
            .map(|query| self.make_detection(scene, query, objects[query].score))
            .collect())
    }

    fn describe(&self, scene: &Scene, objects: &[Detection]) -> Result<Vec<String>> {
        let captions = self.generate_captions(scene, &objects.iter().map(|object| object.query).collect::<Vec<_>>())?;
        let format_caption = |(caption, object): (&String, &Detection)| {
            let words: Vec<&str> = caption.split(' ').filter(|word| self.vocabulary.get_id(word) > Some(END)).collect();
            if words.is_empty() { object.label.clone() } else { words.join(" ").replace(" .", ".").replace(" ,", ",") }
        };
        Ok(captions.iter().zip(objects).map(format_caption).collect())
    }
}

/// Lower-cases `text`. A word outside the vocabulary is split at its punctuation, as the data sets' tokens are.
fn tokenize(vocabulary: &Vocabulary, text: &str) -> Vec<u32> {
    let (text, is_punctuation) = (text.to_lowercase(), |letter: char| !letter.is_alphanumeric());
    let id = |word: &str| vocabulary.get_id(word).filter(|&id| id > END);
    let pieces = |chunk: &str| {
        let pieces = chunk
            .split_inclusive(is_punctuation)
            .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(is_punctuation).len())));
        pieces.filter(|piece| !piece.is_empty()).take(MAX_WORDS).map(|piece| id(piece).unwrap_or(UNKNOWN)).collect()
    };
    text.split_whitespace()
        .flat_map(|chunk| id(chunk).map_or_else(|| pieces(chunk), |id| vec![id]))
        .take(MAX_WORDS)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokenize_ignores_case_whitespace_and_attached_punctuation() {
        let mut vocabulary = Vocabulary::default();
        vocabulary.add_sentences(["the l-shaped sofa ."].into_iter());
        let clean = tokenize(&vocabulary, "the l-shaped sofa .");
        assert_eq!(clean, [7, 5, 6, 4]);
        assert_eq!(tokenize(&vocabulary, " The\u{a0}L-shaped\tSOFA.\r\n"), clean);
        assert_eq!(tokenize(&vocabulary, "eos, café sofa"), [UNKNOWN, UNKNOWN, UNKNOWN, 6]);
        assert_eq!(tokenize(&vocabulary, &"sofa ".repeat(999)).len(), MAX_WORDS);
    }
}
