//! The backbone with the dense head: a standalone detector that is independent of the decoder.

use groundcap_kernels::{Backend, Points};

use super::dense::DenseHead;
use super::votes::Votes;
use super::{DenseOutput, Proposal, VIEWS, View, proposals};
use crate::gctr::backbone::{Backbone, Pyramid};
use crate::gctr::config::{BackboneConfig, QueryConfig};
use crate::var_builder::VarBuilder;
use crate::var_map::is_in_module;
use crate::{Config, Error, Input, Result};

/// The top-level modules of the detector's tensors.
const DETECTOR_MODULES: [&str; 2] = ["backbone_net", "dense_head"];

pub fn is_detector_tensor(name: &str) -> bool {
    DETECTOR_MODULES.iter().any(|module| is_in_module(name, module))
}

pub struct Detector {
    backend: Backend,
    backbone_config: BackboneConfig,
    backbone: Backbone,
    dense_head: DenseHead,
    views: &'static [View],
    max_proposals: usize,
}

pub(super) struct DetectorOutput {
    /// The proposals, in descending order of score.
    pub proposals: Vec<Proposal>,
    /// The points of the backbone's output level, each with its log-probabilities of the colours.
    pub points: Vec<([f32; 3], Vec<f32>)>,
}

impl Detector {
    pub(crate) fn build(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let QueryConfig::Detected(section) = &config.queries else { return Err(Error::OtherNetwork("starter")) };
        let [backbone, dense_head] = DETECTOR_MODULES.map(|module| weights.push_prefix(module));
        Ok(Self {
            backend: weights.backend,
            backbone_config: config.backbone.clone(),
            backbone: Backbone::new(&backbone, &config.backbone)?,
            dense_head: DenseHead::new(&dense_head, config.backbone.output_width(), config.classes.len(), section)?,
            views: &VIEWS[..section.views.unwrap_or(1)],
            max_proposals: section.queries,
        })
    }

    /// Returns the dense head's output for a batch of scenes, and the points that its rows belong to.
    pub fn forward(&self, inputs: &[&Input]) -> Result<(DenseOutput, Points)> {
        if inputs.iter().any(|input| input.positions.is_empty()) {
            return Err(Error::EmptyCloud);
        }
        let points = Points::new(&inputs.iter().map(|input| &input.positions).collect::<Vec<_>>());
        let mut levels = Pyramid::new(&self.backbone_config, self.backend, &points)?.into_levels()?;
        let dense = self.dense_head.forward(&self.backbone.forward(inputs, &levels, None)?)?;
        Ok((dense, levels.swap_remove(self.backbone_config.output_level()).points))
    }

    pub(super) fn detect(&self, input: &Input) -> Result<DetectorOutput> {
        let mirrored: Vec<_> = self.views.iter().map(|view| view.mirror_input(input)).collect();
        let (dense, points) = self.forward(&mirrored.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let votes = Votes::download(&dense, &points, self.views, None, self.backend)?;
        let positions = &points.positions()?[points.scenes()[0].clone()];
        let colours = dense.colours.narrow(0, 0, positions.len())?.to_vec2::<f32>()?;
        Ok(DetectorOutput {
            proposals: proposals::propose_objects(&votes, &votes.scenes[0], positions, self.max_proposals),
            points: positions.iter().copied().zip(colours).collect(),
        })
    }
}
