//! The relational graph: message passing from each proposal to its nearest neighbours.

use std::ops::Range;

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend, Index, Linear};
use groundcap_scene::OrientedBox;

use super::Proposals;
use super::config::SpeakerConfig;
use crate::Result;
use crate::layers::{LinearWeights, Mlp};
use crate::var_builder::VarBuilder;

/// The number of bins of the relative orientation of two objects, from 0 to 180 degrees.
pub const ORIENTATIONS: usize = 6;
/// Proposals with at least this IoU are duplicates of one object, and not neighbours.
const DUPLICATE_IOU: f64 = 0.5;

pub(super) struct GraphNetwork {
    backend: Backend,
    neighbours: usize,
    input: Linear,
    layers: Vec<Mlp>,
    orientation: (Mlp, Linear),
}

pub struct Graph {
    /// One row per proposal.
    pub nodes: Tensor,
    /// `[source, neighbour]` pairs, sorted.
    pub edges: Vec<[u32; 2]>,
    /// One row per edge.
    pub edge_features: Tensor,
    /// For each proposal: its neighbours by increasing distance, and the range of its edges.
    pub(super) nearest: Vec<Vec<u32>>,
    pub(super) edges_from: Vec<Range<usize>>,
    /// The summed incoming messages of the last layer.
    received: Tensor,
}

impl GraphNetwork {
    pub fn new(
        weights: &VarBuilder,
        inputs: usize,
        SpeakerConfig { width, neighbours, .. }: SpeakerConfig,
    ) -> Result<Self> {
        let layer = |weights: VarBuilder| {
            Mlp::new(&weights.push_prefix("map_edge"), &[2 * width, width, width], Activation::None)
        };
        Ok(Self {
            backend: weights.backend,
            neighbours,
            input: LinearWeights::load_packed_linear(&weights.push_prefix("map_input"), inputs, width)?,
            layers: weights.push_prefix("gc_layers").build_list(2, |weights, _| layer(weights))?,
            // The authors' weights have `ORIENTATIONS + 1` outputs, of which the last is unused.
            orientation: (
                layer(weights.push_prefix("edge_layer"))?,
                LinearWeights::load_packed_linear(&weights.push_prefix("edge_predict"), width, ORIENTATIONS + 1)?,
            ),
        })
    }

    /// `proposals` must not be empty.
    pub fn forward(&self, proposals: &Proposals) -> Result<Graph> {
        let (mut nearest, mut edges, mut edges_from) = (Vec::new(), Vec::new(), Vec::new());
        for (rows, row) in proposals.scenes.iter().flat_map(|rows| rows.clone().map(move |row| (rows, row))) {
            let source_box = &proposals.objects[row].bounds;
            let others = rows.clone().map(|other| (other as u32, &proposals.objects[other].bounds));
            let others = others.filter(|&(other, bounds)| {
                other as usize != row && source_box.compute_hull_iou(bounds) < DUPLICATE_IOU
            });
            let mut others: Vec<_> =
                others.map(|(other, bounds)| (other, compute_corner_distance(source_box, bounds.center))).collect();
            others.sort_by(|a, b| a.1.total_cmp(&b.1));
            let (near, start) =
                (Vec::from_iter(others.iter().take(self.neighbours).map(|neighbour| neighbour.0)), edges.len());
            edges.extend(near.iter().map(|&other| [row as u32, other]));
            edges[start..].sort_unstable();
            edges_from.push(start..edges.len());
            nearest.push(near);
        }
        let mapped = self.input.forward(&proposals.features, Activation::None)?;
        let (mut received, mut edge_features) = (mapped.zeros_like()?, mapped.zeros_like()?.narrow(0, 0, 0)?);
        if !edges.is_empty() {
            let receivers: Index = edges.iter().map(|edge| edge[1]).collect();
            received = mapped.clone();
            for layer in &self.layers {
                edge_features = self.compute_messages(layer, &received, &edges)?;
                received = self.backend.pool_sum(&edge_features, &receivers, nearest.len())?;
            }
        }
        Ok(Graph { nodes: self.backend.add(&mapped, &received)?, edges, edge_features, nearest, edges_from, received })
    }

    /// Returns `[edges, ORIENTATIONS]`. `graph` must have an edge.
    pub fn compute_orientation_logits(&self, graph: &Graph) -> Result<Tensor> {
        let messages = self.compute_messages(&self.orientation.0, &graph.received, &graph.edges)?;
        Ok(self.orientation.1.forward(&messages, Activation::None)?.narrow(1, 0, ORIENTATIONS)?)
    }

    fn compute_messages(&self, layer: &Mlp, x: &Tensor, edges: &[[u32; 2]]) -> Result<Tensor> {
        let end = |end: usize| self.backend.index_select(x, &edges.iter().map(|edge| edge[end]).collect());
        let (sender, receiver) = (end(0)?, end(1)?);
        layer.forward(&self.backend.concat_columns(&receiver, &(sender - &receiver)?)?)
    }
}

/// Returns the squared distance from the nearest corner of `bounds` to `point`.
fn compute_corner_distance(bounds: &OrientedBox, point: [f64; 3]) -> f64 {
    (0..3).map(|axis| ((point[axis] - bounds.center[axis]).abs() - bounds.size[axis] / 2.0).powi(2)).sum()
}
