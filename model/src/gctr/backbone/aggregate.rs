//! Neighbour aggregation: max pooling or grouped vector attention, with a positional encoding.

use candle_core::Tensor;
use groundcap_kernels::points::generate_lattice_offsets;
use groundcap_kernels::{Activation, Backend, Linear, Neighbours, PositionalEncoding};

use super::create_normed_linear;
use super::geometry::Neighbourhood;
use crate::Result;
use crate::gctr::config::PositionCodeKind;
use crate::layers::{BatchNorm, LinearWeights, Mlp, NormedLinear, RELU, upload_matrix};
use crate::var_builder::VarBuilder;

/// Hidden width of the MLP that computes the lattice embedding table.
const TABLE_HIDDEN: usize = 48;

pub(super) struct Aggregate {
    backend: Backend,
    value: Linear,
    pooling: Pooling,
}

enum Pooling {
    Max(OffsetEncoding),
    /// Max pooling, with one row of this table as the encoding of each lattice offset.
    LatticeMax(Tensor),
    Attention(Box<GroupedAttention>),
}

impl Aggregate {
    /// Uses grouped vector attention if `groups` is given, and max pooling otherwise.
    pub fn new(weights: &VarBuilder, width: usize, kind: PositionCodeKind, groups: Option<usize>) -> Result<Self> {
        let encoding = weights.push_prefix("linear_p_bias");
        let pooling = match (kind, groups) {
            (_, Some(groups)) => Pooling::Attention(Box::new(GroupedAttention::new(weights, width, groups)?)),
            (PositionCodeKind::Continuous, None) => Pooling::Max(OffsetEncoding::new(
                &encoding,
                width,
                vec![LinearWeights::new(&encoding.push_prefix(3), width, width)?],
            )?),
            (PositionCodeKind::Lattice, None) => {
                let network = Mlp::new(&encoding, &[3, TABLE_HIDDEN, width], Activation::None)?;
                Pooling::LatticeMax(network.forward(&upload_matrix(&generate_lattice_offsets(), weights.backend)?)?)
            }
        };
        Ok(Self {
            backend: weights.backend,
            value: LinearWeights::load_packed_linear(&weights.push_prefix("linear_v"), width, width)?,
            pooling,
        })
    }

    pub fn forward(&self, x: &Tensor, neighbours: &Neighbourhood) -> Result<Tensor> {
        let values = self.value.forward(x, Activation::None)?;
        match (&self.pooling, neighbours) {
            (Pooling::Max(encoding), Neighbourhood::Continuous(neighbours)) => {
                encoding.with_encodings(neighbours, |encodings| Ok(encodings[0].neighbour_max(&values, neighbours)?))
            }
            (Pooling::Attention(attention), Neighbourhood::Continuous(neighbours)) => {
                attention.forward(x, &values, neighbours)
            }
            (Pooling::LatticeMax(table), Neighbourhood::Lattice(neighbours)) => {
                Ok(self.backend.lattice_max(&values, table, neighbours)?)
            }
            _ => Err(candle_core::Error::msg("neighbourhood does not match backbone.position_code").into()),
        }
    }
}

/// An MLP of an offset: linear, batch norm and ReLU, then one or more output layers. The batch norm is always folded
/// into the first layer, in training from the offsets' moments, so no points × neighbours × channels tensor is
/// allocated.
enum OffsetEncoding {
    Folded(Vec<PositionalEncoding>),
    Training { backend: Backend, first: LinearWeights, norm: BatchNorm, output_layers: Vec<LinearWeights> },
}

impl OffsetEncoding {
    fn new(weights: &VarBuilder, width: usize, output_layers: Vec<LinearWeights>) -> Result<Self> {
        let (first, norm) = (
            LinearWeights::new(&weights.push_prefix(0), 3, width)?,
            BatchNorm::new(&weights.push_prefix("1.norm"), width)?,
        );
        Ok(if weights.is_training() {
            Self::Training { backend: weights.backend, first, norm, output_layers }
        } else {
            let first = norm.fold(&first)?;
            let first = Tensor::cat(&[&first.weight, &first.get_bias_or_zeros()?.unsqueeze(1)?], 1)?;
            Self::Folded(create_encodings(weights.backend, &first, &output_layers)?)
        })
    }

    /// Calls `apply` with one positional encoding per output layer.
    fn with_encodings(
        &self,
        neighbours: &Neighbours,
        apply: impl FnOnce(&[PositionalEncoding]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match self {
            Self::Folded(encodings) => apply(encodings),
            Self::Training { backend, first, norm, output_layers } => apply(&create_encodings(
                *backend,
                &norm.fold_batch(first, &backend.compute_offset_moments(neighbours)?)?,
                output_layers,
            )?),
        }
    }
}

fn create_encodings(
    backend: Backend,
    first: &Tensor,
    output_layers: &[LinearWeights],
) -> Result<Vec<PositionalEncoding>> {
    output_layers
        .iter()
        .map(|output_layer| {
            Ok(backend.create_positional_encoding(first, &output_layer.weight, &output_layer.get_bias_or_zeros()?)?)
        })
        .collect()
}

/// Point Transformer V2's grouped vector attention. The first layer of its weight encoding is linear, so it is applied
/// separately to keys, queries and the positional encoding, and each point pair stores only one value per group.
struct GroupedAttention {
    query: NormedLinear,
    key: NormedLinear,
    to_groups: Linear,
    /// The positional encoding of the values, and its projection by the weight encoding's first layer.
    encoding: OffsetEncoding,
    norm: BatchNorm,
    logits: Linear,
}

impl GroupedAttention {
    fn new(weights: &VarBuilder, width: usize, groups: usize) -> Result<Self> {
        let (encoding, weight_encoding) =
            (weights.push_prefix("linear_p_bias"), weights.push_prefix("weight_encoding"));
        let (output_layer, to_groups) = (
            LinearWeights::new(&encoding.push_prefix(3), width, width)?,
            LinearWeights::new(&weight_encoding.push_prefix(0), width, groups)?,
        );
        let bias = (to_groups.weight.broadcast_mul(&output_layer.get_bias_or_zeros()?)?.sum(1)?
            + to_groups.get_bias_or_zeros()?)?;
        let grouped = LinearWeights { weight: to_groups.weight.matmul(&output_layer.weight)?, bias: Some(bias) };
        Ok(Self {
            query: create_normed_linear(&weights.push_prefix("linear_q"), width, width)?,
            key: create_normed_linear(&weights.push_prefix("linear_k"), width, width)?,
            to_groups: LinearWeights { bias: None, ..to_groups }.pack(weights)?,
            encoding: OffsetEncoding::new(&encoding, width, vec![output_layer, grouped])?,
            norm: BatchNorm::new(&weight_encoding.push_prefix("1.norm"), groups)?,
            logits: LinearWeights::load_packed_linear(&weight_encoding.push_prefix(3), groups, groups)?,
        })
    }

    fn forward(&self, x: &Tensor, values: &Tensor, neighbours: &Neighbours) -> Result<Tensor> {
        let queries = self.to_groups.forward(&self.query.forward(x, &RELU)?, Activation::None)?;
        let keys = self.to_groups.forward(&self.key.forward(x, &RELU)?, Activation::None)?;
        self.encoding.with_encodings(neighbours, |encodings| {
            let relations = self.norm.forward_relu(&encodings[1].compute_relations(&keys, &queries, neighbours)?)?;
            Ok(encodings[0].neighbour_attention(
                values,
                &self.logits.forward(&relations, Activation::None)?,
                neighbours,
            )?)
        })
    }
}
