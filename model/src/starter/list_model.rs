//! A detector with a list decoder, as a `Grounder`.

use groundcap_kernels::Backend;
use groundcap_scene::{Attributes, COLOURS, Cloud, Detection, Grounder, ListedObject, OrientedBox, Profile};

use super::Proposal;
use super::detector::{Detector, DetectorOutput};
use super::surface::Surface;
use crate::gctr::config::QueryConfig;
use crate::gctr::key_points::top_k_indices;
use crate::gctr::model::{MAX_ANSWERS, suppress_duplicates};
use crate::list::{ListDecoder, describe_objects};
use crate::settings::release_memory_on_oom;
use crate::{Config, Error, Input, Mode, Result, Settings, StoredModel, Trace};

/// The maximum number of alternative labels per object, and their minimum probability relative to the top label's.
const MAX_OTHER_LABELS: usize = 7;
const MIN_LABEL_RATIO: f32 = 0.008;
/// The score threshold below which [`calibrate_score`] is the identity.
const CALIBRATION_PIVOT: f32 = 0.3;

pub struct ListModel {
    pub config: Config,
    pub detector: Detector,
    pub decoder: ListDecoder,
    pub(crate) backend: Backend,
    profile: Profile,
}

/// The detections of one point cloud, and the surface points for measuring the attributes of other boxes.
pub struct ListScene {
    /// In descending order of score. An object's `query` is its index in this list.
    objects: Vec<Detection>,
    surface: Surface,
}

/// Converts a proposal's score to a probability by doubling its log-odds relative to `CALIBRATION_PIVOT`. The raw score
/// includes the predicted IoU, so it stays below 0.8 even for a correct detection.
fn calibrate_score(score: f32) -> f32 {
    let to_logit = |probability: f32| (probability / (1.0 - probability)).ln();
    score.max(crate::sigmoid(2.0 * to_logit(score) - to_logit(CALIBRATION_PIVOT)))
}

impl ListScene {
    fn to_listed_objects(&self) -> Vec<ListedObject> {
        self.objects.iter().map(ListedObject::from).collect()
    }
}

impl ListModel {
    pub fn new(stored: &StoredModel, settings: &Settings) -> Result<Self> {
        let config = stored.parameters.config()?;
        let backend = config.select_backend(settings)?;
        Ok(Self {
            config: config.clone(),
            detector: stored.parameters.build_detector(backend, Mode::Inference, Trace::default())?,
            decoder: ListDecoder::new(&stored.parameters, settings)?,
            backend,
            profile: config.build_profile(backend),
        })
    }

    /// Reorders `probabilities` from the config's colours to [`COLOURS`].
    fn to_colour_distribution(&self, probabilities: impl Fn(usize) -> f32) -> [f32; COLOURS.len()] {
        let QueryConfig::Detected(section) = &self.config.queries else { return Default::default() };
        COLOURS.map(|name| section.colours.iter().position(|known| known == name).map_or(0.0, &probabilities))
    }

    fn encode_scene(&self, cloud: &Cloud) -> Result<ListScene> {
        let DetectorOutput { proposals, points } = self.detector.detect(&Input::new(cloud, &self.config.backbone)?)?;
        let has_colour = cloud.colours.is_some();
        let colours = points.iter().filter(|_| has_colour);
        let colours = colours
            .map(|(position, log_probs)| (*position, self.to_colour_distribution(|index| log_probs[index].exp())));
        let surface = Surface::new(&cloud.positions, colours);
        let build_detection = |proposal: &Proposal| {
            let (bounds, classes) = (proposal.to_oriented_box(), &self.config.classes);
            let ranked = top_k_indices(&proposal.classes, classes.len().min(1 + MAX_OTHER_LABELS));
            let get_ratio = |class: u32| proposal.classes[class as usize] / proposal.classes[ranked[0] as usize];
            let other_labels = ranked[1..].iter().map(|&class| (classes[class as usize].clone(), get_ratio(class)));
            let attributes = Attributes {
                other_labels: other_labels.filter(|(_, ratio)| *ratio >= MIN_LABEL_RATIO).collect(),
                has_front: proposal.has_front(),
                colours: has_colour.then(|| self.to_colour_distribution(|index| proposal.colours[index])),
                ..surface.measure_box(&bounds)
            };
            let score = calibrate_score(proposal.score * proposal.classes[ranked[0] as usize]);
            Detection { bounds, label: classes[ranked[0] as usize].clone(), score, query: 0, attributes }
        };
        let detections = proposals.iter().map(build_detection).collect();
        let mut objects = suppress_duplicates(detections, usize::MAX);
        objects.iter_mut().enumerate().for_each(|(index, object)| object.query = index);
        // Prefetching the label embeddings reduces the latency of the first command.
        let labels = objects.iter().flat_map(|object| {
            object.attributes.other_labels.iter().map(|(label, _)| label.as_str()).chain([object.label.as_str()])
        });
        self.decoder.prefetch(&[], &labels.collect::<Vec<_>>())?;
        Ok(ListScene { objects, surface })
    }
}

impl Grounder for ListModel {
    type Scene = ListScene;
    type Error = Error;

    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn encode(&self, cloud: &Cloud) -> Result<ListScene> {
        release_memory_on_oom(self.backend, self.encode_scene(cloud))
    }

    fn ground(&self, scenes: &[&ListScene], text: &str) -> Result<Vec<Vec<Detection>>> {
        let ground_in_scene = |scene: &&ListScene| {
            let scored = scene.objects.iter().zip(self.decoder.ground(&scene.to_listed_objects(), text)?);
            let answers = scored.map(|(object, score)| Detection { score, ..object.clone() });
            Ok(suppress_duplicates(answers.collect(), MAX_ANSWERS))
        };
        scenes.iter().map(ground_in_scene).collect()
    }

    fn list_objects(&self, scene: &ListScene) -> Result<Vec<Detection>> {
        Ok(scene.objects.clone())
    }

    fn describe(&self, scene: &ListScene, objects: &[Detection]) -> Result<Vec<String>> {
        self.describe_list(&scene.to_listed_objects(), &objects.iter().map(|object| object.query).collect::<Vec<_>>())
    }

    fn measure_boxes(&self, scene: &ListScene, boxes: &[OrientedBox]) -> Result<Vec<Attributes>> {
        Ok(boxes.iter().map(|bounds| scene.surface.measure_box(bounds)).collect())
    }

    fn score_labels(&self, text: &str, labels: &[&str]) -> Result<Vec<f32>> {
        self.decoder.score_labels(text, labels)
    }

    fn ground_list(&self, objects: &[ListedObject], text: &str) -> Result<Vec<f32>> {
        self.decoder.ground(objects, text)
    }

    fn describe_list(&self, objects: &[ListedObject], subjects: &[usize]) -> Result<Vec<String>> {
        Ok(describe_objects(objects, subjects))
    }
}
