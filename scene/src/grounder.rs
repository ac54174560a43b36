//! The interface between the engine and a model.

use serde::{Deserialize, Serialize};

use crate::{Cloud, OrientedBox};

/// The colour names of [`Attributes::colours`].
pub const COLOURS: [&str; 12] =
    ["black", "white", "grey", "brown", "beige", "red", "orange", "yellow", "green", "blue", "purple", "pink"];

/// A model that detects the objects of a room-sized cloud, and grounds texts in them.
///
/// Clouds are gravity-aligned: the floor at z = 0, the walls along x and y, and the centre near x = y = 0.
///
/// Every model implements `ground`. A model with a [`Profile::max_list_length`] also grounds in any list of objects;
/// the others return an empty vector from `score_labels`, `ground_list` and `describe_list`.
pub trait Grounder: Send + Sync + 'static {
    /// The text-independent encoding of a cloud.
    type Scene: Send + Sync + 'static;
    type Error: std::error::Error + Send + Sync + 'static;

    fn profile(&self) -> &Profile;

    fn encode(&self, cloud: &Cloud) -> Result<Self::Scene, Self::Error>;

    /// Returns, for each scene, the objects that `text` may refer to, by descending score and without duplicates.
    fn ground(&self, scenes: &[&Self::Scene], text: &str) -> Result<Vec<Vec<Detection>>, Self::Error>;

    /// Returns the objects of `scene`, by descending score.
    fn list_objects(&self, scene: &Self::Scene) -> Result<Vec<Detection>, Self::Error>;

    /// Returns a description of each of `objects`, which must come from `ground` or `list_objects` on this scene.
    fn describe(&self, scene: &Self::Scene, objects: &[Detection]) -> Result<Vec<String>, Self::Error>;

    /// Measures the colours, shape and wall distances of `boxes`, which are in the frame of the scene's cloud.
    fn measure_boxes(&self, _scene: &Self::Scene, boxes: &[OrientedBox]) -> Result<Vec<Attributes>, Self::Error> {
        Ok(vec![Attributes::default(); boxes.len()])
    }

    /// Returns the relevance of each of `labels` to `text`, as its target or as an anchor, from 0 to 1: at least 0.9
    /// if `text` has the label, a synonym or a hypernym, at least 0.7 if it has a hyponym ("armchair" for `chair`), and
    /// less than 0.3 if it has nothing similar.
    fn score_labels(&self, _text: &str, _labels: &[&str]) -> Result<Vec<f32>, Self::Error> {
        Ok(Vec::new())
    }

    /// Returns, for each of `objects`, the independent probability that `text` refers to it. They need not sum to 1.
    fn ground_list(&self, _objects: &[ListedObject], _text: &str) -> Result<Vec<f32>, Self::Error> {
        Ok(Vec::new())
    }

    /// For each index in `subjects`, returns a description that distinguishes that object from the other `objects`.
    fn describe_list(&self, _objects: &[ListedObject], _subjects: &[usize]) -> Result<Vec<String>, Self::Error> {
        Ok(Vec::new())
    }
}

/// An object in the frame of the cloud that was encoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Detection {
    pub bounds: OrientedBox,
    pub label: String,
    /// The probability that the text refers to this object or, without a text, that it exists as labelled.
    pub score: f32,
    /// The model's index of the object within its scene.
    pub query: usize,
    pub attributes: Attributes,
}

/// An object from any source, as [`Grounder::ground_list`] reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListedObject {
    /// z is the height above the object's own floor. x and y have an arbitrary origin and the encoded clouds' axes.
    pub bounds: OrientedBox,
    /// An open-vocabulary English class name.
    pub label: String,
    /// The probability that the object exists as labelled.
    pub score: f32,
    pub attributes: Attributes,
}

impl From<&Detection> for ListedObject {
    fn from(Detection { bounds, label, score, attributes, .. }: &Detection) -> Self {
        Self { bounds: *bounds, label: label.clone(), score: *score, attributes: attributes.clone() }
    }
}

/// The optional properties of an object. By default all are unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attributes {
    /// Further labels, each with its probability relative to that of the object's label: 1 for an equally valid name.
    pub other_labels: Vec<(String, f32)>,
    /// Whether the box's yaw is the direction of the object's front.
    pub has_front: bool,
    /// A distribution over [`COLOURS`].
    pub colours: Option<[f32; COLOURS.len()]>,
    /// From 0 for a rectangular footprint to 1 for a round one.
    pub roundness: Option<f32>,
    /// From 0 for a convex footprint to 1 for an L-shaped one.
    pub concavity: Option<f32>,
    /// The free distance in metres from the box's hull to a wall, along +x, +y, -x and -y of the encoded cloud.
    pub wall_distances: Option<[f32; 4]>,
}

impl Attributes {
    /// Returns the name of the colour whose probability exceeds 0.5.
    pub fn find_majority_colour(&self) -> Option<&'static str> {
        self.colours?.iter().position(|&probability| probability > 0.5).map(|index| COLOURS[index])
    }
}

/// The properties of a model that determine its input and the interpretation of its scores.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: String,
    /// The names of the device and the compute data type.
    pub device: String,
    /// Clouds are downsampled to voxels of this size, in metres.
    pub voxel_size: f32,
    pub classes: Vec<String>,
    pub thresholds: Thresholds,
    /// The maximum number of objects for [`Grounder::ground_list`], or `None` if the model grounds only by scene.
    pub max_list_length: Option<usize>,
}

/// The score thresholds that decide an answer's status.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Thresholds {
    /// The status is `not_found` if the top score is below this threshold.
    pub present: f32,
    /// The status is `ambiguous` if the second-highest score exceeds this fraction of the top score.
    pub rival: f32,
    /// A top score below this calibrated threshold requires user confirmation. If `None`, every score requires it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confident: Option<f32>,
}

impl Thresholds {
    pub fn uncalibrated(present: f32, rival: f32) -> Self {
        Self { present, rival, confident: None }
    }

    /// Returns whether every threshold is in `0..=1`.
    pub fn is_valid(self) -> bool {
        [self.present, self.rival].into_iter().chain(self.confident).all(|value| (0.0..=1.0).contains(&value))
    }

    pub fn is_confident(self, score: f32) -> bool {
        self.confident.is_some_and(|confident| score >= confident)
    }

    /// Counts the top score and the scores above `rival` times the top score. `scores` must be sorted in descending
    /// order. Returns 0 if the top score is below `present`.
    pub fn count_matches(self, mut scores: impl Iterator<Item = f32>) -> usize {
        let best = scores.next().filter(|&best| best >= self.present);
        best.map_or(0, |best| 1 + scores.take_while(|&score| score > self.rival * best).count())
    }
}
