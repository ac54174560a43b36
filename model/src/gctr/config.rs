//! The hyperparameters of a 3DGCTR, as stored in a model directory's `config.json`.

use groundcap_scene::Thresholds;
use serde::{Deserialize, Serialize};

use crate::config_check::{CheckResult, check, check_min, check_range};
use crate::list::Thesaurus;
use crate::starter::VIEWS;
use crate::{Error, Result};

pub const FORMAT_VERSION: u32 = 1;
/// The format version of a model with a list decoder, which is the latest version.
pub const LIST_FORMAT_VERSION: u32 = 2;
pub(crate) const FILE: &str = "config.json";
/// Upper bound of the point, seed and query counts.
const MAX_COUNT: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub format_version: u32,
    pub name: String,
    /// The frozen text encoder: a Hugging Face repository id or a directory.
    pub text_encoder: String,
    /// A commit hash, branch or tag of `text_encoder` on the hub. The default is `main`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_encoder_revision: Option<String>,
    pub text_width: usize,
    pub classes: Vec<String>,
    pub thresholds: Thresholds,
    pub backbone: BackboneConfig,
    pub transformer: TransformerConfig,
    pub queries: QueryConfig,
    /// If `None`, an object's description is its class name.
    pub captioner: Option<CaptionerConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackboneConfig {
    /// If set, every cloud is randomly resampled to this many points.
    pub points: Option<usize>,
    pub features: Features,
    pub position_code: PositionCodeKind,
    /// Channel group count of the stem's vector attention. If `None`, the stem uses max pooling, like the later stages.
    pub stem_groups: Option<usize>,
    /// The stem, followed by each coarser level. The stem's `cell` is the voxel size for downsampling the input.
    pub levels: Vec<LevelConfig>,
    /// Width of each upsampling stage, coarsest first. Each stage has one block.
    pub up_widths: Vec<usize>,
    /// The DropPath rate of the deepest block.
    pub drop_path: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LevelConfig {
    pub cell: f32,
    pub width: usize,
    pub blocks: usize,
    pub neighbours: usize,
}

/// The backbone's per-point input features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Features {
    Colour,
    /// Colour, a missing-colour flag, the height, and the second moments of the neighbour offsets.
    ColourAndShape,
}

/// The positional encoding of a neighbour's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PositionCodeKind {
    /// A two-layer MLP of the offset.
    Continuous,
    /// An embedding table, indexed by the offset rounded to whole cells.
    Lattice,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TransformerConfig {
    pub width: usize,
    pub heads: usize,
    pub feed_forward: usize,
    pub encoder_layers: usize,
    pub decoder_layers: usize,
    pub dropout: f32,
}

/// The source of the decoder's queries, which also determines how they are scored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueryConfig {
    /// The top-k seeds by a text-conditioned score. Each regresses its box, and is scored by similarity to the tokens.
    KeyPoints(KeyPointConfig),
    /// Text-independent proposals of a dense head. Their attention is biased by box geometry, and each has a referent
    /// score.
    Detected(DetectedConfig),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyPointConfig {
    pub seeds: usize,
    pub ball_radius: f32,
    pub queries: usize,
    pub embedding: usize,
    pub head_dropout: f32,
    /// Whether the model has the auxiliary superpoint mask branch, which only training uses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masks: bool,
    /// Whether a class logit is the sum of its tokens' logits, as in the authors' code; that biases it towards long
    /// names by an offset that no loss constrains. Otherwise it is their log-sum-exp.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub summed_class_logits: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DetectedConfig {
    /// Maximum number of proposals per scene.
    pub queries: usize,
    pub colours: Vec<String>,
    /// Whether each query receives its geometry relative to the likely anchors and distractors between decoder layers.
    #[serde(default)]
    pub landmarks: bool,
    #[serde(default, skip_serializing_if = "BoxKind::is_axis_aligned")]
    pub boxes: BoxKind,
    /// Number of mirrored views, from 1 to 4, whose votes inference fuses. Encoding time is proportional to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub views: Option<usize>,
    /// If set, the list decoder replaces the joint decoder, and `transformer` configures the list decoder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list_decoder: Option<ListDecoderConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListDecoderConfig {
    /// Lines of `names;senses;loose senses;doubtful senses`, with `|` between the items of a field. Set by training.
    #[serde(default)]
    pub thesaurus: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BoxKind {
    /// Aligned with the axes of the gravity-aligned cloud.
    #[default]
    AxisAligned,
    /// Rotated about z. The yaw is the direction of the object's front, if it has one.
    Oriented,
}

impl BoxKind {
    fn is_axis_aligned(&self) -> bool {
        *self == Self::AxisAligned
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaptionerConfig {
    pub vocabulary: usize,
    pub width: usize,
    pub heads: usize,
    pub feed_forward: usize,
    pub layers: usize,
    pub positions: usize,
    /// Number of nearest seeds that a caption cross-attends to.
    pub context: usize,
    /// Whether the context seeds come from the cross-encoder's output, instead of directly from the backbone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fused: bool,
    /// Maximum caption length, including the end token.
    pub steps: usize,
    pub beams: usize,
}

pub(crate) const PAPER_CLASSES: &str = "cabinet,bed,chair,sofa,table,door,window,bookshelf,picture,counter,desk,curtain,\
                             refrigerator,shower curtain,toilet,sink,bathtub,others";

impl Config {
    /// Returns the config of the released 3DGCTR, with a captioner of `vocabulary` words if that is given.
    pub fn paper(vocabulary: Option<usize>) -> Self {
        let level = |cell, width, blocks, neighbours| LevelConfig { cell, width, blocks, neighbours };
        Self {
            format_version: FORMAT_VERSION,
            name: "paper".into(),
            text_encoder: crate::text::ROBERTA_BASE.into(),
            text_encoder_revision: None,
            text_width: 768,
            classes: PAPER_CLASSES.split(',').map(Into::into).collect(),
            thresholds: Thresholds::uncalibrated(0.1, 0.9),
            backbone: BackboneConfig {
                points: Some(50_000),
                features: Features::Colour,
                position_code: PositionCodeKind::Continuous,
                stem_groups: Some(6),
                levels: vec![
                    level(0.02, 48, 1, 8),
                    level(0.06, 96, 2, 16),
                    level(0.15, 192, 2, 16),
                    level(0.375, 288, 6, 16),
                    level(0.9375, 288, 2, 16),
                ],
                up_widths: vec![288, 288],
                drop_path: 0.3,
            },
            transformer: TransformerConfig {
                width: 288,
                heads: 8,
                feed_forward: 256,
                encoder_layers: 3,
                decoder_layers: 6,
                dropout: 0.1,
            },
            queries: QueryConfig::KeyPoints(KeyPointConfig {
                seeds: 1024,
                ball_radius: 0.2,
                queries: 256,
                embedding: 64,
                head_dropout: 0.3,
                masks: false,
                summed_class_logits: true,
            }),
            captioner: vocabulary.map(|vocabulary| CaptionerConfig {
                vocabulary,
                width: 256,
                heads: 4,
                feed_forward: 1024,
                layers: 2,
                positions: 64,
                context: 128,
                fused: false,
                steps: 32,
                beams: 5,
            }),
        }
    }

    pub fn get_list_decoder(&self) -> Option<&ListDecoderConfig> {
        if let QueryConfig::Detected(section) = &self.queries { section.list_decoder.as_ref() } else { None }
    }

    /// Returns a copy with the detector of `source`, which can have either decoder, and with `list_decoder`.
    pub fn with_detector(&self, source: &Self, list_decoder: ListDecoderConfig) -> Result<Self> {
        let QueryConfig::Detected(section) = &source.queries else { return Err(Error::OtherNetwork("starter")) };
        let section = DetectedConfig { landmarks: false, list_decoder: Some(list_decoder), ..section.clone() };
        Ok(Self {
            classes: source.classes.clone(),
            backbone: source.backbone.clone(),
            queries: QueryConfig::Detected(section),
            thresholds: Thresholds { confident: None, ..self.thresholds },
            ..self.clone()
        })
    }

    /// Checks the constraints on the config's values. Sizes are checked later, against the shapes of the weights.
    pub(crate) fn check(&self) -> Result<()> {
        self.validate().map_err(|message| Error::malformed(FILE, message))
    }

    fn validate(&self) -> CheckResult {
        let Self { backbone, transformer, thresholds, .. } = self;
        check(!self.classes.is_empty(), "classes must not be empty")?;
        check(thresholds.is_valid(), format!("thresholds ({thresholds:?}) must be from 0 to 1"))?;
        backbone.validate()?;
        check_divisible(("transformer.width", transformer.width), ("transformer.heads", transformer.heads))?;
        check_min("transformer.encoder_layers", transformer.encoder_layers, 1)?;
        check_min("transformer.decoder_layers", transformer.decoder_layers, 1)?;
        match &self.queries {
            &QueryConfig::KeyPoints(KeyPointConfig { seeds, queries, ball_radius, .. }) => {
                check_range("queries.key_points.seeds", [seeds], 1..=MAX_COUNT)?;
                check_range("queries.key_points.queries", [queries], 1..=seeds)?;
                check(ball_radius > 0.0, format!("queries.key_points.ball_radius ({ball_radius}) must be positive"))?;
                let (up_widths, width) = (&backbone.up_widths, transformer.width);
                check(
                    backbone.output_width() == width,
                    format!("backbone.up_widths ({up_widths:?}) must end with transformer.width ({width})"),
                )?;
            }
            QueryConfig::Detected(DetectedConfig { queries, colours, views, .. }) => {
                check_range("queries.detected.queries", [*queries], 1..=MAX_COUNT)?;
                check(!colours.is_empty(), "queries.detected.colours must not be empty")?;
                check_range("queries.detected.views", *views, 1..=VIEWS.len())?;
            }
        }
        if let Some(ListDecoderConfig { thesaurus }) = self.get_list_decoder() {
            check_min("format_version", self.format_version as usize, LIST_FORMAT_VERSION as usize)?;
            check(self.captioner.is_none(), "captioner must not be set with queries.detected.list_decoder")?;
            Thesaurus::parse(thesaurus)?;
        }
        self.captioner.as_ref().map_or(Ok(()), CaptionerConfig::validate)
    }
}

impl BackboneConfig {
    fn validate(&self) -> CheckResult {
        check_range("backbone.points", self.points, 1..=MAX_COUNT)?;
        for (index, &LevelConfig { cell, neighbours, .. }) in self.levels.iter().enumerate() {
            check(cell >= 0.001, format!("backbone.levels[{index}].cell ({cell}) must be at least 0.001"))?;
            check_range(&format!("backbone.levels[{index}].neighbours"), [neighbours], 1..=64)?;
        }
        check_min("the length of backbone.levels", self.levels.len(), 2)?;
        check_range("the length of backbone.up_widths", [self.up_widths.len()], 1..=self.levels.len() - 1)?;
        let Some(groups) = self.stem_groups else { return Ok(()) };
        check(
            self.position_code == PositionCodeKind::Continuous,
            format!("backbone.stem_groups ({groups}) requires backbone.position_code \"continuous\""),
        )?;
        check_divisible(("backbone.levels[0].width", self.levels[0].width), ("backbone.stem_groups", groups))
    }
}

impl CaptionerConfig {
    fn validate(&self) -> CheckResult {
        check_divisible(("captioner.width", self.width), ("captioner.heads", self.heads))?;
        check_range("captioner.steps", [self.steps], 2..=self.positions)?;
        check_range("captioner.beams", [self.beams], 1..=self.vocabulary)?;
        check_range("captioner.context", [self.context], 1..=MAX_COUNT)
    }
}

fn check_divisible((key, value): (&str, usize), (divisor_key, divisor): (&str, usize)) -> CheckResult {
    check(
        divisor > 0 && value.is_multiple_of(divisor),
        format!("{key} ({value}) must be divisible by {divisor_key} ({divisor})"),
    )
}
