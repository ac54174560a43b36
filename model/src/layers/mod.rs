//! The layers that all networks share.

mod attention;
mod dropout;
mod linear;
mod norm;

pub(crate) use attention::{AttentionBlock, FeedForwardBlock, Keys};
pub(crate) use dropout::Dropout;
pub(crate) use linear::{LinearWeights, Mlp, NormedLinear, PositionEmbedding, RELU};
pub(crate) use norm::{BatchNorm, LayerNorm};

use candle_core::Tensor;
use groundcap_kernels::Backend;

use crate::Result;

/// Copies `rows` to a `[rows, N]` tensor on the device of `backend`.
pub(crate) fn upload_matrix<const N: usize>(rows: &[[f32; N]], backend: Backend) -> Result<Tensor> {
    Ok(Tensor::from_slice(rows.as_flattened(), (rows.len(), N), backend.device())?)
}
