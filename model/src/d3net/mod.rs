//! D3Net: a detector that clusters points into proposals, a speaker that captions them and a listener that grounds
//! text.

pub mod config;
mod detector;
mod glove;
mod graph;
mod gru;
pub(crate) mod import;
mod listener;
mod model;
mod normals;
mod proposals;
mod scan;
mod speaker;
mod unet;

use candle_core::Tensor;

pub use crate::gctr::captioner::{END, PADDING, START, UNKNOWN};
pub use config::Config;
pub use detector::{BACKGROUND_LABELS, BackboneOutput, CENTRED_SHIFT, Cluster, Detector, DetectorOutput, Grouping};
pub use glove::read_glove;
pub use graph::{Graph, ORIENTATIONS};
pub use listener::{Listener, ListenerOutput, Text};
pub use model::{Model, Scene};
pub use proposals::{Proposal, Proposals, suppress_duplicates};
pub use scan::{Extras, Scan, Voxels};
pub use speaker::{CaptionContext, Speaker, Subject};
pub use unet::Levels;

use crate::Result;
use crate::var_builder::VarBuilder;
use crate::var_map::{Init, Role};

/// The name of the frozen word embedding, which the speaker and the listener share.
pub const WORD_TABLE: &str = "wte.weight";
/// The listener truncates a text to this many words.
pub const MAX_WORDS: usize = 126;
/// The logit of a masked position, whose softmax weight is zero.
const MASKED_LOGIT: f32 = -1e9;

pub struct Network {
    pub detector: Detector,
    pub speaker: Option<Speaker>,
    pub listener: Option<Listener>,
}

impl Network {
    pub(crate) fn build(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let shape = [config.vocabulary, config.word_width];
        let table =
            || weights.push_prefix("wte").get_tensor_with_role("weight", &shape, Init::Normal(1.0), Role::Fixed);
        let words = config.has_words().then(table).transpose()?.as_ref().map(Tensor::detach);
        let speaker = config.speaker.zip(words.clone());
        let speaker = speaker
            .map(|(module_config, words)| Speaker::new(&weights.push_prefix("speaker"), config, module_config, words));
        let listener = config.listener.zip(words);
        let listener = listener.map(|(module_config, words)| {
            Listener::new(&weights.push_prefix("listener"), config, module_config, words)
        });
        Ok(Self {
            detector: Detector::new(&weights.push_prefix("detector"), config)?,
            speaker: speaker.transpose()?,
            listener: listener.transpose()?,
        })
    }
}
