//! Neighbour aggregation with a learned positional encoding of the offsets. The encodings are never materialised in
//! full.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};

use crate::cpu::matrix::Matrix;
use crate::cpu::position::{EncodingInputs, pack_first_layer};
use crate::cpu::vector_attention::{self, NeighbourAttention};
use crate::cpu::{gather, neighbour_max};
use crate::gpu::{self, Gpu};
use crate::graph::{create_constant, record_op};
use crate::lazy::Lazy;
use crate::neighbour_table::{NONE, NeighbourTable};
use crate::tensor_view::TensorView;
use crate::{Backend, Index, Moments};

/// The neighbour indices of each centre, and their offsets from it.
#[derive(Clone)]
pub struct Neighbours(Arc<Neighbourhoods>);

struct Neighbourhoods {
    slots: NeighbourTable,
    offsets: Offsets,
    moments: Lazy<Moments>,
}

enum Offsets {
    Host(Vec<[f32; 3]>),
    /// Homogeneous offsets, `[neighbours, 4]`.
    Gpu(Tensor),
}

impl Neighbours {
    /// `index` and `offsets` are `[centres, k]`. An index of `u32::MAX` marks a missing neighbour, whose value and
    /// offset are zero.
    pub fn new(index: Vec<u32>, k: usize, mut offsets: Vec<[f32; 3]>) -> Self {
        offsets.iter_mut().zip(&index).filter(|(_, row)| **row == NONE).for_each(|(offset, _)| *offset = [0.0; 3]);
        Self::from_parts(index.into(), k, Offsets::Host(offsets))
    }

    pub(crate) fn from_gpu(index: Index, k: usize, offsets: Tensor) -> Self {
        Self::from_parts(index, k, Offsets::Gpu(offsets))
    }

    fn from_parts(index: Index, k: usize, offsets: Offsets) -> Self {
        Self(Arc::new(Neighbourhoods { slots: NeighbourTable::new(index, k), offsets, moments: Lazy::default() }))
    }

    fn get_host_offsets(&self) -> Result<&[[f32; 3]]> {
        let Offsets::Host(offsets) = &self.0.offsets else { bail!("neighbour offsets are on a GPU, expected the CPU") };
        Ok(offsets)
    }

    fn offsets_to_gpu(&self, gpu: Gpu) -> Result<Tensor> {
        match &self.0.offsets {
            Offsets::Gpu(offsets) => Ok(offsets.clone()),
            Offsets::Host(offsets) => {
                let values = offsets.iter().flat_map(|&[x, y, z]| [x, y, z, 1.0]).collect();
                Tensor::from_vec(values, (offsets.len(), 4), gpu.device())
            }
        }
    }

    fn validate(&self, operator: &str, row_count: usize) -> Result<&NeighbourTable> {
        let slots = &self.0.slots;
        slots.validate(operator, row_count)?;
        match &self.0.offsets {
            Offsets::Host(offsets) if offsets.len() != slots.index.len() => {
                bail!("{operator}: expected {} offsets, got {}", slots.index.len(), offsets.len())
            }
            _ => Ok(slots),
        }
    }
}

fn compute_host_moments(offsets: &[[f32; 3]]) -> Result<Moments> {
    let (mut sums, mut products) = ([0.0; 3], [[0.0; 3]; 3]);
    for offset in offsets.iter().map(|offset| offset.map(f64::from)) {
        for (axis, coordinate) in offset.into_iter().enumerate() {
            sums[axis] += coordinate;
            products[axis].iter_mut().zip(offset).for_each(|(product, other)| *product += coordinate * other);
        }
    }
    let count = offsets.len().max(1) as f64;
    let mean = sums.map(|sum| sum / count);
    let covariance = [0, 1, 2].map(|a| [0, 1, 2].map(|b| (products[a][b] / count - mean[a] * mean[b]) as f32));
    let mean = create_constant(mean.map(|mean| mean as f32).into(), 3)?;
    Ok(Moments { mean, variance: create_constant(covariance.concat(), (3, 3))?, count: offsets.len() })
}

/// A two-layer MLP of an offset: e = W·relu(first·[offset, 1]) + b.
#[derive(Clone)]
pub struct PositionalEncoding {
    backend: Backend,
    tensors: [Tensor; 3],
    values: [TensorView; 3],
}

impl Backend {
    /// Returns the mean and the `[3, 3]` covariance (as `variance`) of all offsets. They determine the statistics of
    /// any linear function of the offsets.
    pub fn compute_offset_moments(&self, neighbours: &Neighbours) -> Result<Moments> {
        let compute = || match self.gpu {
            Some(gpu) => gpu.compute_offset_moments(&neighbours.offsets_to_gpu(gpu)?),
            None => compute_host_moments(neighbours.get_host_offsets()?),
        };
        neighbours.0.moments.get_or_try_init(compute).cloned()
    }

    /// Creates an encoding from `first` (`[C, 4]`, bias last), `weight` (`[O, C]`) and `bias` (`[O]`).
    pub fn create_positional_encoding(
        &self,
        first: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
    ) -> Result<PositionalEncoding> {
        let (outputs, hidden) = weight.dims2()?;
        let values = [
            TensorView::with_shape("positional encoding: first layer", first, &[hidden, 4])?,
            TensorView::new("positional encoding: weight", weight)?,
            TensorView::with_shape("positional encoding: bias", bias, &[outputs])?,
        ];
        Ok(PositionalEncoding {
            backend: self.without_quantisation(),
            tensors: [first, weight, bias].map(Tensor::clone),
            values,
        })
    }
}

impl PositionalEncoding {
    fn output_width(&self) -> usize {
        self.values[2].width
    }

    /// Returns an operator's autograd inputs: `a`, `b` and the encoding's three parameters.
    fn collect_inputs<'a>(&'a self, a: &'a Tensor, b: Option<&'a Tensor>) -> [Option<&'a Tensor>; 5] {
        let [first, weight, bias] = self.tensors.each_ref().map(Some);
        [Some(a), b, first, weight, bias]
    }

    fn prepare_gpu_inputs(
        &self,
        grad_inputs: &[Option<&Tensor>],
        neighbours: &Neighbours,
    ) -> Result<Option<gpu::position::EncodingInputs>> {
        let Some(gpu) = self.backend.resolve_gpu(grad_inputs)? else { return Ok(None) };
        let (NeighbourTable { index, k, .. }, offsets) = (&neighbours.0.slots, neighbours.offsets_to_gpu(gpu)?);
        Ok(Some(gpu::position::EncodingInputs {
            gpu,
            layers: self.values.clone(),
            index: index.to_gpu(gpu)?.clone(),
            offsets,
            k: *k,
        }))
    }

    fn with_host_inputs<R>(&self, neighbours: &Neighbours, callback: impl FnOnce(&EncodingInputs) -> R) -> Result<R> {
        let (backend, links, offsets) = (self.backend, neighbours.0.slots.to_host()?, neighbours.get_host_offsets()?);
        let [first, weight, bias] = self.values.each_ref().map(TensorView::read);
        let (first, weight) = (pack_first_layer(first.as_matrix()), weight.as_matrix());
        Ok(callback(&EncodingInputs {
            backend,
            links,
            offsets,
            first,
            hidden: weight.width(),
            weight,
            bias: bias.as_slice(),
        }))
    }

    /// For each centre i, computes the maximum over its neighbours j of `v[j] + e[i, j]`.
    pub fn neighbour_max(&self, v: &Tensor, neighbours: &Neighbours) -> Result<Tensor> {
        let values = TensorView::with_width("neighbour_max: values", v, self.output_width())?;
        let (rows, width) = (values.rows, values.width);
        let centres = neighbours.validate("neighbour_max", rows)?.centre_count();
        let grad_inputs = self.collect_inputs(v, None);
        if let Some(encoding) = self.prepare_gpu_inputs(&grad_inputs, neighbours)? {
            return encoding.neighbour_max(grad_inputs, values);
        }
        let (output, argmax) =
            self.with_host_inputs(neighbours, |encoding| neighbour_max::forward(encoding, values.read().as_matrix()))?;
        record_op(output, (centres, width), grad_inputs, |_| {
            let (positional_encoding, neighbours) = (self.clone(), neighbours.clone());
            move |gradient, [needs_grad_v, _, needs_grad_encoding @ ..]| {
                let (gradient, needs_grad_encoding) =
                    (Matrix::new(&gradient, width), needs_grad_encoding.contains(&true));
                positional_encoding.with_host_inputs(&neighbours, |encoding| {
                    let grad_v = needs_grad_v.then(|| {
                        gather::gather_max_backward(encoding.backend.isa, encoding.links, &argmax, gradient, rows)
                    });
                    let [first, weight, bias] = if needs_grad_encoding {
                        neighbour_max::backward(encoding, &argmax, gradient)
                    } else {
                        Default::default()
                    };
                    [grad_v, None, first, weight, bias]
                })
            }
        })
    }

    /// Computes `keys[j] - queries[i] + e[i, j]`, as `[centres, k, O]`.
    pub fn compute_relations(&self, keys: &Tensor, queries: &Tensor, neighbours: &Neighbours) -> Result<Tensor> {
        let (grad_inputs, width) = (self.collect_inputs(keys, Some(queries)), self.output_width());
        let keys = TensorView::with_width("relations: keys", keys, width)?;
        let queries = TensorView::with_width("relations: queries", queries, width)?;
        let (links, rows) = (neighbours.validate("relations", keys.rows)?, [keys.rows, queries.rows]);
        if queries.rows < links.centre_count() {
            bail!("relations: expected at least {} queries, got {}", links.centre_count(), queries.rows)
        }
        if let Some(encoding) = self.prepare_gpu_inputs(&grad_inputs, neighbours)? {
            return encoding.compute_relations(grad_inputs, keys, queries);
        }
        let (keys, queries) = (keys.read(), queries.read());
        let output = self.with_host_inputs(neighbours, |encoding| {
            vector_attention::relations_forward(encoding, keys.as_matrix(), queries.as_matrix())
        })?;
        record_op(output, (links.centre_count(), links.k, width), grad_inputs, |_| {
            let (positional_encoding, neighbours) = (self.clone(), neighbours.clone());
            move |gradient, _| {
                let gradient = Matrix::new(&gradient, width);
                positional_encoding.with_host_inputs(&neighbours, |encoding| {
                    vector_attention::relations_backward(encoding, gradient, rows)
                })
            }
        })
    }

    /// Computes the sum over neighbours j of `softmax(logits)[i, j, group of c] * (v[j, c] + e[i, j, c])`, for `logits`
    /// of `[centres, k, groups]`. The weights of missing neighbours are zeroed after the softmax.
    pub fn neighbour_attention(&self, v: &Tensor, logits: &Tensor, neighbours: &Neighbours) -> Result<Tensor> {
        let (grad_inputs, width) = (self.collect_inputs(v, Some(logits)), self.output_width());
        let v = TensorView::with_width("neighbour_attention: values", v, width)?;
        let (links, groups) =
            (neighbours.validate("neighbour_attention", v.rows)?, logits.dims().last().copied().unwrap_or(1));
        let logits =
            TensorView::with_shape("neighbour_attention: logits", logits, &[links.centre_count(), links.k, groups])?;
        if !width.is_multiple_of(groups) {
            bail!("neighbour_attention: width ({width}) must be divisible by groups ({groups})")
        }
        if let Some(encoding) = self.prepare_gpu_inputs(&grad_inputs, neighbours)? {
            return encoding.neighbour_attention(grad_inputs, v, logits);
        }
        let (output, softmax) = self.with_host_inputs(neighbours, |encoding| {
            NeighbourAttention::new(encoding, v.read().as_matrix(), groups).forward(logits.read().as_matrix())
        })?;
        record_op(output, (links.centre_count(), width), grad_inputs, |_| {
            let (positional_encoding, neighbours) = (self.clone(), neighbours.clone());
            move |gradient, _| {
                let (gradient, softmax) = (Matrix::new(&gradient, width), Matrix::new(&softmax, groups));
                positional_encoding.with_host_inputs(&neighbours, |encoding| {
                    NeighbourAttention::new(encoding, v.read().as_matrix(), groups).backward(softmax, gradient)
                })
            }
        })
    }
}
