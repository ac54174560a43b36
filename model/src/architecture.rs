//! A common interface to the two architectures that a model directory can contain.

use groundcap_scene::{Attributes, Cloud, Detection, Grounder, ListedObject, OrientedBox, Profile, Thresholds};
use serde::{Deserialize, Serialize};

use crate::gctr::config::{FILE, LIST_FORMAT_VERSION};
use crate::starter::{ListModel, ListScene};
use crate::{Config, Error, Model, Result, Scene, Settings, StoredModel, d3net};

/// The contents of a model directory's `config.json`. Only a D3Net config has a `detector` key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Architecture {
    Gctr(Config),
    D3net(d3net::Config),
}

impl From<&Config> for Architecture {
    fn from(config: &Config) -> Self {
        Self::Gctr(config.clone())
    }
}

impl From<d3net::Config> for Architecture {
    fn from(config: d3net::Config) -> Self {
        Self::D3net(config)
    }
}

impl Architecture {
    pub(crate) fn from_json(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Kind {
            format_version: u32,
            detector: Option<serde::de::IgnoredAny>,
        }
        let malformed = |cause| Error::malformed(FILE, cause);
        match serde_json::from_slice(json).map_err(malformed)? {
            Kind { format_version: found, .. } if found > LIST_FORMAT_VERSION => {
                Err(Error::TooNew { found, newest: LIST_FORMAT_VERSION })
            }
            Kind { detector: Some(_), .. } => serde_json::from_slice(json).map(Self::D3net).map_err(malformed),
            Kind { detector: None, .. } => serde_json::from_slice(json).map(Self::Gctr).map_err(malformed),
        }
    }

    pub(crate) fn to_json(&self) -> serde_json::Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Gctr(config) => &config.name,
            Self::D3net(config) => &config.name,
        }
    }

    /// Returns the size of the caption vocabulary.
    pub(crate) fn vocabulary_size(&self) -> usize {
        match self {
            Self::Gctr(config) => config.captioner.map_or(0, |captioner| captioner.vocabulary),
            Self::D3net(config) => config.vocabulary,
        }
    }

    /// Whether the configs are equal apart from `name`, `thresholds`, and a text encoder revision that only one has.
    pub fn is_same_network(&self, other: &Self) -> bool {
        match (self, other.clone()) {
            (Self::Gctr(config), Self::Gctr(other)) => {
                let text_encoder_revision = match (&config.text_encoder_revision, &other.text_encoder_revision) {
                    (Some(_), Some(revision)) => Some(revision.clone()),
                    (revision, _) => revision.clone(),
                };
                *config
                    == Config {
                        name: config.name.clone(),
                        thresholds: config.thresholds,
                        text_encoder_revision,
                        ..other
                    }
            }
            (Self::D3net(config), Self::D3net(other)) => {
                *config == d3net::Config { name: config.name.clone(), thresholds: config.thresholds, ..other }
            }
            _ => false,
        }
    }

    pub(crate) fn with_thresholds(self, thresholds: Thresholds) -> Self {
        match self {
            Self::Gctr(config) => Self::Gctr(Config { thresholds, ..config }),
            Self::D3net(config) => Self::D3net(d3net::Config { thresholds, ..config }),
        }
    }
}

/// A loaded model of either architecture.
pub enum AnyModel {
    Gctr(Box<Model>),
    List(Box<ListModel>),
    D3net(Box<d3net::Model>),
}

pub enum AnyScene {
    Gctr(Box<Scene>),
    List(Box<ListScene>),
    D3net(d3net::Scene),
}

impl AnyModel {
    pub fn new(stored: &StoredModel, settings: &Settings) -> Result<Self> {
        Ok(match stored.parameters.architecture() {
            Architecture::Gctr(config) if config.get_list_decoder().is_some() => {
                Self::List(ListModel::new(stored, settings)?.into())
            }
            Architecture::Gctr(_) => Self::Gctr(Model::new(stored, settings)?.into()),
            Architecture::D3net(_) => Self::D3net(d3net::Model::new(stored, settings)?.into()),
        })
    }

    /// Returns the number of input points that the network was trained on, if it is fixed.
    pub fn fixed_point_count(&self) -> Option<usize> {
        if let Self::Gctr(model) = self { model.config.backbone.points } else { None }
    }

    pub fn can_describe(&self) -> bool {
        match self {
            Self::Gctr(model) => model.config.captioner.is_some(),
            Self::List(_) => true,
            Self::D3net(model) => model.config.speaker.is_some(),
        }
    }

    /// Like [`AnyModel::new`], but fails if the model requires input features that a robot's point cloud does not
    /// provide.
    pub fn for_clouds(stored: &StoredModel, settings: &Settings) -> Result<Self> {
        match stored.parameters.architecture() {
            Architecture::D3net(config) if config.inputs.multiview > 0 => {
                Err(Error::NoMultiview(config.inputs.multiview))
            }
            _ => Self::new(stored, settings),
        }
    }
}

impl AnyScene {
    fn as_gctr(&self) -> Result<&Scene> {
        if let Self::Gctr(scene) = self { Ok(scene) } else { Err(Error::OtherNetwork("3DGCTR")) }
    }

    fn as_list(&self) -> Result<&ListScene> {
        if let Self::List(scene) = self { Ok(scene) } else { Err(Error::OtherNetwork("list decoder")) }
    }

    fn as_d3net(&self) -> Result<&d3net::Scene> {
        if let Self::D3net(scene) = self { Ok(scene) } else { Err(Error::OtherNetwork("D3Net")) }
    }
}

impl Grounder for AnyModel {
    type Scene = AnyScene;
    type Error = Error;

    fn profile(&self) -> &Profile {
        match self {
            Self::Gctr(model) => model.profile(),
            Self::List(model) => model.profile(),
            Self::D3net(model) => model.profile(),
        }
    }

    fn encode(&self, cloud: &Cloud) -> Result<AnyScene> {
        match self {
            Self::Gctr(model) => model.encode(cloud).map(|scene| AnyScene::Gctr(scene.into())),
            Self::List(model) => model.encode(cloud).map(|scene| AnyScene::List(scene.into())),
            Self::D3net(model) => model.encode(cloud).map(AnyScene::D3net),
        }
    }

    fn ground(&self, scenes: &[&AnyScene], text: &str) -> Result<Vec<Vec<Detection>>> {
        match self {
            Self::Gctr(model) => {
                model.ground(&scenes.iter().map(|scene| scene.as_gctr()).collect::<Result<Vec<_>>>()?, text)
            }
            Self::List(model) => {
                model.ground(&scenes.iter().map(|scene| scene.as_list()).collect::<Result<Vec<_>>>()?, text)
            }
            Self::D3net(model) => {
                model.ground(&scenes.iter().map(|scene| scene.as_d3net()).collect::<Result<Vec<_>>>()?, text)
            }
        }
    }

    fn list_objects(&self, scene: &AnyScene) -> Result<Vec<Detection>> {
        match self {
            Self::Gctr(model) => model.list_objects(scene.as_gctr()?),
            Self::List(model) => model.list_objects(scene.as_list()?),
            Self::D3net(model) => model.list_objects(scene.as_d3net()?),
        }
    }

    fn describe(&self, scene: &AnyScene, objects: &[Detection]) -> Result<Vec<String>> {
        match self {
            Self::Gctr(model) => model.describe(scene.as_gctr()?, objects),
            Self::List(model) => model.describe(scene.as_list()?, objects),
            Self::D3net(model) => model.describe(scene.as_d3net()?, objects),
        }
    }

    fn measure_boxes(&self, scene: &AnyScene, boxes: &[OrientedBox]) -> Result<Vec<Attributes>> {
        let Self::List(model) = self else { return Ok(vec![Attributes::default(); boxes.len()]) };
        model.measure_boxes(scene.as_list()?, boxes)
    }

    fn score_labels(&self, text: &str, labels: &[&str]) -> Result<Vec<f32>> {
        if let Self::List(model) = self { model.score_labels(text, labels) } else { Ok(Vec::new()) }
    }

    fn ground_list(&self, objects: &[ListedObject], text: &str) -> Result<Vec<f32>> {
        if let Self::List(model) = self { model.ground_list(objects, text) } else { Ok(Vec::new()) }
    }

    fn describe_list(&self, objects: &[ListedObject], subjects: &[usize]) -> Result<Vec<String>> {
        if let Self::List(model) = self { model.describe_list(objects, subjects) } else { Ok(Vec::new()) }
    }
}
