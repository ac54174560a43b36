//! Multi-head attention.

use candle_core::{Result, Tensor, bail};

use crate::cpu::attention::{Inputs, Plan};
use crate::cpu::matrix::Matrix;
use crate::cpu::packed_attention::{self, PackedHead};
use crate::graph::{record_inference_op, record_op, requires_grad};
use crate::tensor_view::TensorView;
use crate::{Backend, Dropout, Lengths, gpu};

/// Minimum query and key count for int16 attention. Below it, quantisation costs more than the integer matmuls save.
const MIN_QUANTISED_LENGTH: usize = 128;

#[derive(Clone, Copy, Debug, Default)]
pub struct Attention<'a> {
    pub heads: usize,
    /// Number of valid keys in each batch item; the remaining keys are masked.
    pub key_lengths: Option<&'a Lengths>,
    /// Applies a causal mask, aligned so that the last query attends to every key.
    pub causal: bool,
    /// `[G, heads, queries, keys]`, added to the scaled scores. G must divide the batch size B; item b uses group b /
    /// (B / G).
    pub bias: Option<&'a Tensor>,
    /// Dropout on the attention weights.
    pub dropout: Option<Dropout>,
}

struct Operands {
    plan: Plan,
    qkv: [TensorView; 3],
    bias: Option<TensorView>,
}

impl Operands {
    fn new(backend: Backend, q: &Tensor, k: &Tensor, v: &Tensor, options: &Attention) -> Result<Self> {
        let Attention { heads, causal, .. } = *options;
        let (&[batch, queries, width], &[_, keys @ (1..), _]) = (q.dims(), k.dims()) else {
            bail!(
                "attention: q {:?} and k {:?} must be [batch, length, width], with at least one key",
                q.dims(),
                k.dims()
            )
        };
        if heads == 0 || !width.is_multiple_of(heads) {
            bail!("attention: width ({width}) must be divisible by heads ({heads})")
        }
        let key_lengths = options.key_lengths.map_or_else(|| vec![keys; batch], |lengths| lengths.to_vec());
        if key_lengths.len() != batch || key_lengths.iter().any(|&length| length > keys) {
            bail!("attention: key_lengths ({key_lengths:?}) must have {batch} entries of at most {keys}")
        }
        let groups = options.bias.and_then(|bias| bias.dims().first().copied()).unwrap_or(1);
        if !batch.is_multiple_of(groups) {
            bail!("attention: batch size ({batch}) must be divisible by the bias count ({groups})")
        }
        let bias =
            options.bias.map(|bias| TensorView::with_shape("attention: bias", bias, &[groups, heads, queries, keys]));
        let qkv = [
            TensorView::new("attention: q", q)?,
            TensorView::with_shape("attention: k", k, &[batch, keys, width])?,
            TensorView::with_shape("attention: v", v, &[batch, keys, width])?,
        ];
        let (head_size, items_per_bias, dropout) =
            (width / heads, batch / groups.max(1), Dropout::create_mask(options.dropout)?);
        let plan = Plan { backend, heads, head_size, queries, keys, key_lengths, items_per_bias, causal, dropout };
        Ok(Self { plan, qkv, bias: bias.transpose()? })
    }

    fn with_inputs<R>(&self, callback: impl FnOnce(Inputs) -> R) -> R {
        let ([q, k, v], bias) = (self.qkv.each_ref().map(TensorView::read), self.bias.as_ref().map(TensorView::read));
        let bias = bias.as_ref().map(|bias| bias.as_matrix());
        callback(Inputs { plan: &self.plan, q: q.as_matrix(), k: k.as_matrix(), v: v.as_matrix(), bias })
    }
}

/// Keys and values that are prepared once for repeated attention with a few queries. Inference only.
pub struct PackedKeyValues {
    backend: Backend,
    heads: usize,
    /// Batch size and width.
    sizes: [usize; 2],
    storage: KeyValueStorage,
}

enum KeyValueStorage {
    /// Packed once for the CPU GEMM.
    Packed(Vec<PackedHead>),
    Unpacked(Tensor, Tensor, Option<Lengths>),
}

impl PackedKeyValues {
    /// Computes [`Backend::attention`] for the queries `q`.
    pub fn attend(&self, q: &Tensor) -> Result<Tensor> {
        let (&Self { backend, heads, sizes: [batch, width], .. }, queries) = (self, q.dims3()?.1);
        let values = TensorView::with_shape("attention: q", q, &[batch, queries, width])?;
        backend.resolve_gpu(&[Some(q)])?;
        match &self.storage {
            KeyValueStorage::Packed(packed) => {
                let output =
                    packed_attention::packed_attention(packed, values.read().as_matrix(), queries, width / heads);
                record_inference_op("packed_attention", output, q.shape(), [Some(q)])
            }
            KeyValueStorage::Unpacked(k, v, lengths) => {
                backend.attention(q, k, v, &Attention { heads, key_lengths: lengths.as_ref(), ..Attention::default() })
            }
        }
    }
}

impl Backend {
    /// Prepares `k` and `v` for [`PackedKeyValues::attend`]. The arguments are those of [`Backend::attention`].
    pub fn pack_key_values(
        &self,
        k: &Tensor,
        v: &Tensor,
        heads: usize,
        key_lengths: Option<&Lengths>,
    ) -> Result<PackedKeyValues> {
        let operands = Operands::new(*self, k, k, v, &Attention { heads, key_lengths, ..Attention::default() })?;
        let storage = match self.resolve_gpu(&[Some(k), Some(v)])? {
            Some(_) => {
                let [_, k, v] = operands.qkv.map(|values| values.tensor().clone());
                KeyValueStorage::Unpacked(k, v, key_lengths.cloned())
            }
            None => KeyValueStorage::Packed(operands.with_inputs(|inputs| {
                packed_attention::pack_heads(*self, inputs.k, inputs.v, heads, &inputs.plan.key_lengths)
            })),
        };
        Ok(PackedKeyValues { backend: *self, heads, sizes: [k.dim(0)?, k.dim(2)?], storage })
    }

    /// Computes softmax(q·kᵀ / √D + bias)·v per head, for `q` of `[B, queries, heads * D]` and `k` and `v` of `[B,
    /// keys, heads * D]`. A query whose keys are all masked gives zeros.
    pub fn attention(&self, q: &Tensor, k: &Tensor, v: &Tensor, options: &Attention) -> Result<Tensor> {
        let grad_inputs = [Some(q), Some(k), Some(v), options.bias];
        let mut operands = Operands::new(*self, q, k, v, options)?;
        let Plan { queries, keys, dropout, .. } = operands.plan;
        if requires_grad(&grad_inputs) || dropout.is_some() || queries.min(keys) < MIN_QUANTISED_LENGTH {
            operands.plan.backend = self.without_quantisation();
        }
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            let Operands { plan, qkv, bias } = operands;
            let key_lengths =
                options.key_lengths.map(|lengths| lengths.to_gpu_if_padded(gpu, plan.keys)).transpose()?.flatten();
            return gpu::attention::Attention { plan, qkv, bias, key_lengths }.run(gpu, grad_inputs);
        }
        let (output, log_sum_exps) = operands.with_inputs(|inputs| inputs.forward());
        record_op(output, q.shape(), grad_inputs, |output| {
            move |gradient, [.., needs_grad_bias]| {
                let gradient = Matrix::new(&gradient, output.width);
                Ok(operands.with_inputs(|inputs| {
                    inputs.backward(output.read().as_matrix(), &log_sum_exps, gradient, needs_grad_bias)
                }))
            }
        })
    }
}
