//! The hyperparameters of a D3Net: the `config.json` of its model directory.

use groundcap_scene::Thresholds;
use serde::{Deserialize, Serialize};

use crate::config_check::{CheckResult, check, check_min, check_range};
use crate::gctr::config::{FILE, FORMAT_VERSION, PAPER_CLASSES};
use crate::{Error, Result};

/// The number of attention heads in the listener.
pub(super) const HEADS: usize = 4;
/// The index of the catch-all class, which follows the 17 named classes.
pub const OTHERS: usize = 17;
/// The maximum of every width and count.
const MAX_SIZE: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub format_version: u32,
    pub name: String,
    /// ScanNet's 18 classes, then any fine-grained ones.
    #[serde(default = "get_paper_classes")]
    pub classes: Vec<String>,
    pub thresholds: Thresholds,
    pub inputs: Inputs,
    pub detector: DetectorConfig,
    /// The vocabulary size, which training sets from the data.
    #[serde(default)]
    pub vocabulary: usize,
    pub word_width: usize,
    pub speaker: Option<SpeakerConfig>,
    pub listener: Option<ListenerConfig>,
    #[serde(default)]
    pub quirks: Quirks,
}

/// The detector's per-point input features, in channel order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inputs {
    pub colour: Colour,
    pub normals: Normals,
    /// The width of precomputed image features, or zero.
    pub multiview: usize,
    pub coordinates: Coordinates,
    /// The voxel size in metres to which a robot's cloud is downsampled, to match the density of the training scans.
    pub spacing: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Colour {
    None,
    /// RGB from 0 to 255.
    Raw,
    /// Zero-centred luminance and two chroma channels.
    Centred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Normals {
    None,
    /// Estimated from each point's nearest neighbours.
    Estimated,
    /// The normals of the data set's mesh. For a cloud without a mesh, normals are estimated.
    Mesh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coordinates {
    Xyz,
    /// A constant and z, which makes the features invariant to horizontal translation.
    Height,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DetectorConfig {
    pub cells_per_metre: f32,
    /// Channels per level of the backbone U-Net and of the scoring U-Net. Their first levels must be equal.
    pub widths: Vec<usize>,
    pub score_widths: Vec<usize>,
    /// Number of residual blocks per level, in both the encoder and the decoder.
    pub blocks: usize,
    /// The clustering radius, in metres.
    pub radius: f32,
    pub fewest_in_cluster: usize,
    /// The resolution of the voxel grid in which a cluster is scored.
    pub score_cells: usize,
    /// A cluster becomes a proposal if its score exceeds `least_score` and it has at least `fewest_in_proposal` points.
    pub least_score: f32,
    pub fewest_in_proposal: usize,
    /// The maximum number of proposals per scene.
    pub slots: usize,
    /// Whether each category in the training scans is a class, and unlabelled points are background.
    #[serde(default)]
    pub fine_classes: bool,
    /// Whether a proposal's class, score, box and mean colour are appended to its features.
    #[serde(default)]
    pub cues: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpeakerConfig {
    /// The graph's feature width. `hidden` is the width of the two GRU states.
    pub width: usize,
    pub hidden: usize,
    pub neighbours: usize,
    /// The maximum caption length.
    pub words: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListenerConfig {
    /// The width of the attention layers. `hidden` is the width of the GRU state.
    pub width: usize,
    pub hidden: usize,
    pub dropout: f32,
    pub class_dropout: f32,
    /// Whether self-attention among proposals has a learnt bias from the relative geometry of each pair of boxes.
    #[serde(default)]
    pub geometry: bool,
}

/// Compatibility flags that are required to reproduce the outputs of the authors' weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// Floor points are clustered too, with the class "others".
    pub floors: bool,
    /// Attention is not masked: it includes empty slots and, in the speaker, distant proposals.
    pub empty_slots: bool,
    /// The speaker uses the graph's edge features only in training.
    pub plain_context: bool,
}

fn get_paper_classes() -> Vec<String> {
    PAPER_CLASSES.split(',').map(Into::into).collect()
}

impl Inputs {
    pub(super) fn width(self) -> usize {
        3 * usize::from(self.colour != Colour::None)
            + 3 * usize::from(self.normals != Normals::None)
            + self.multiview
            + if self.coordinates == Coordinates::Xyz { 3 } else { 2 }
    }
}

impl Config {
    /// Returns the config of the released D3Net, with `vocabulary` words.
    pub fn released(vocabulary: usize) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            name: "d3net".into(),
            classes: get_paper_classes(),
            thresholds: Thresholds::uncalibrated(0.1, 0.2),
            inputs: Inputs {
                colour: Colour::None,
                normals: Normals::Mesh,
                multiview: 128,
                coordinates: Coordinates::Xyz,
                spacing: 0.02,
            },
            detector: DetectorConfig {
                cells_per_metre: 50.0,
                widths: (1..=7).map(|level| 16 * level).collect(),
                score_widths: vec![16, 32],
                blocks: 2,
                radius: 0.03,
                fewest_in_cluster: 50,
                score_cells: 14,
                least_score: 0.09,
                fewest_in_proposal: 101,
                slots: 128,
                fine_classes: false,
                cues: false,
            },
            vocabulary,
            word_width: 300,
            speaker: Some(SpeakerConfig { width: 128, hidden: 512, neighbours: 10, words: 30 }),
            listener: Some(ListenerConfig {
                width: 128,
                hidden: 256,
                dropout: 0.1,
                class_dropout: 0.5,
                geometry: false,
            }),
            quirks: Quirks { floors: true, empty_slots: true, plain_context: true },
        }
    }

    pub fn has_words(&self) -> bool {
        self.speaker.is_some() || self.listener.is_some()
    }

    /// Returns the width of a proposal's features.
    pub(super) fn proposal_width(&self) -> usize {
        self.detector.widths[0]
            + if self.detector.cues { self.classes.len() + super::proposals::EXTRA_FEATURE_COUNT } else { 0 }
    }

    /// Checks the range of each value. Loading the weights checks their shapes.
    pub(crate) fn check(&self) -> Result<()> {
        self.validate().map_err(|message| Error::malformed(FILE, message))
    }

    fn validate(&self) -> CheckResult {
        let Self { inputs, detector, thresholds, .. } = self;
        check(self.classes.starts_with(&get_paper_classes()), "classes must start with the 18 of ScanNet's benchmark")?;
        check(thresholds.is_valid(), format!("thresholds ({thresholds:?}) must be from 0 to 1"))?;
        check_range("inputs.multiview", [inputs.multiview], 0..=MAX_SIZE)?;
        check_range("inputs.spacing", [inputs.spacing], 0.001..=1.0)?;
        check_range("detector.cells_per_metre", [detector.cells_per_metre], 1.0..=1000.0)?;
        check_range("detector.radius", [detector.radius], 0.001..=1.0)?;
        check_range("detector.least_score", [detector.least_score], 0.0..=1.0)?;
        let mut sizes = vec![
            ("detector.blocks", detector.blocks),
            ("detector.fewest_in_cluster", detector.fewest_in_cluster),
            ("detector.score_cells", detector.score_cells),
            ("detector.slots", detector.slots),
        ];
        for (key, widths) in [("detector.widths", &detector.widths), ("detector.score_widths", &detector.score_widths)]
        {
            check_range(&format!("the length of {key}"), [widths.len()], 1..=12)?;
            sizes.extend(widths.iter().map(|&width| (key, width)));
        }
        let (width, score_width) = (detector.widths[0], detector.score_widths[0]);
        check(
            width == score_width,
            format!("detector.score_widths[0] ({score_width}) must equal detector.widths[0] ({width})"),
        )?;
        if self.has_words() {
            check_min("vocabulary", self.vocabulary, super::END as usize + 1)?;
            sizes.push(("word_width", self.word_width));
        }
        if let Some(SpeakerConfig { width, hidden, neighbours, words }) = self.speaker {
            sizes.extend([("speaker.width", width), ("speaker.hidden", hidden), ("speaker.neighbours", neighbours)]);
            check_range("speaker.words", [words], 1..=128)?;
        }
        if let Some(ListenerConfig { width, hidden, dropout, class_dropout, .. }) = self.listener {
            sizes.extend([("listener.width", width), ("listener.hidden", hidden)]);
            check(
                width.is_multiple_of(2 * HEADS),
                format!("listener.width ({width}) must be divisible by {}", 2 * HEADS),
            )?;
            for (key, rate) in [("dropout", dropout), ("class_dropout", class_dropout)] {
                check(
                    (0.0..1.0).contains(&rate),
                    format!("listener.{key} ({rate}) must be at least 0 and less than 1"),
                )?;
            }
        }
        sizes.into_iter().try_for_each(|(key, size)| check_range(key, [size], 1..=MAX_SIZE))
    }
}
