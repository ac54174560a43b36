//! The dense head: each point predicts the class, colour and box of the object that it belongs to.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend, Linear};

use super::Orientation;
use crate::Result;
use crate::gctr::config::{BoxKind, DetectedConfig};
use crate::layers::{LinearWeights, NormedLinear, RELU};
use crate::var_builder::VarBuilder;

/// One row for each point of the backbone's output level.
pub struct DenseOutput {
    /// Log-probabilities of the classes, with the background last.
    pub classes: Tensor,
    /// Log-probabilities of the colour names.
    pub colours: Tensor,
    /// The regression of the axis-aligned hull: the offset to its centre, the log of its padded size, and the logit of
    /// its IoU with the ground truth.
    pub boxes: Tensor,
    /// An [`Orientation`], if the model has oriented boxes.
    pub orientations: Option<Tensor>,
}

impl DenseOutput {
    pub const BOX_WIDTH: usize = 7;
}

pub(super) struct DenseHead {
    backend: Backend,
    hidden: NormedLinear,
    classes: Linear,
    colours: Linear,
    boxes: Linear,
    orientations: Option<Linear>,
}

impl DenseHead {
    pub fn new(weights: &VarBuilder, width: usize, class_count: usize, config: &DetectedConfig) -> Result<Self> {
        let build_output =
            |name, output_width| LinearWeights::load_packed_linear(&weights.push_prefix(name), width, output_width);
        let is_oriented = config.boxes == BoxKind::Oriented;
        Ok(Self {
            backend: weights.backend,
            hidden: NormedLinear::new(
                LinearWeights::without_bias(&weights.push_prefix("hidden"), width, width)?,
                &weights.push_prefix("norm"),
            )?,
            classes: build_output("classes", class_count + 1)?,
            colours: build_output("colours", config.colours.len())?,
            boxes: build_output("boxes", DenseOutput::BOX_WIDTH)?,
            orientations: is_oriented.then(|| build_output("orientations", Orientation::WIDTH)).transpose()?,
        })
    }

    pub fn forward(&self, features: &Tensor) -> Result<DenseOutput> {
        let hidden = self.hidden.forward(features, &RELU)?;
        let project = |layer: &Linear| layer.forward(&hidden, Activation::None);
        Ok(DenseOutput {
            classes: self.backend.log_softmax(&project(&self.classes)?)?,
            colours: self.backend.log_softmax(&project(&self.colours)?)?,
            boxes: project(&self.boxes)?,
            orientations: self.orientations.as_ref().map(project).transpose()?,
        })
    }
}
