//! Neighbour aggregation with a positional encoding, on a GPU.
//!
//! The encoding's second layer is a tensor core matmul, so the encodings are materialised, but only for one chunk of
//! centres at a time. The backward pass recomputes them.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::gemm::GemmInput::Plain;
use super::launch::{NULL, args, as_rows};
use crate::cpu::tasks::split_range;
use crate::graph::Output;
use crate::tensor_view::TensorView;
use crate::{Activation, Moments};

/// Maximum element count of one chunk's hidden activations or encodings.
const MAX_CHUNK_ELEMENTS: usize = 1 << 23;

/// The operator's two inputs, followed by the encoding's three parameters.
type GradInputs<'a> = [Option<&'a Tensor>; 5];

/// A positional encoding's parameters, and the neighbours that it is evaluated for.
#[derive(Clone)]
pub struct EncodingInputs {
    pub gpu: Gpu,
    /// The first layer, the weight and the bias.
    pub layers: [TensorView; 3],
    pub index: Tensor,
    /// Homogeneous offsets, `[centres * k, 4]`.
    pub offsets: Tensor,
    pub k: usize,
}

/// A contiguous range of centres.
struct Chunk<'a> {
    encoding: &'a EncodingInputs,
    centres: Range<usize>,
}

impl EncodingInputs {
    fn centre_count(&self) -> usize {
        self.index.elem_count() / self.k
    }

    fn width(&self) -> usize {
        self.layers[2].width
    }

    fn iter_chunks(&self) -> impl Iterator<Item = Chunk<'_>> {
        let step = (MAX_CHUNK_ELEMENTS / self.k / self.width().max(self.layers[1].width)).max(1);
        split_range(self.centre_count(), step).map(|centres| Chunk { encoding: self, centres })
    }

    /// Returns the gradients of the three parameters. `grad_encodings(chunk, hidden)` gives each chunk's output
    /// gradient.
    fn backward(&self, mut grad_codes: impl FnMut(&Chunk, &Tensor) -> Result<Tensor>) -> Result<[Option<Tensor>; 3]> {
        let (gpu, zeros) = (self.gpu, |layer: &TensorView| self.gpu.allocate_zeros(layer.tensor().shape(), DType::F32));
        let [first, weight, bias] = &self.layers;
        let (mut grad_first, mut grad_weight, mut grad_bias) = (zeros(first)?, zeros(weight)?, zeros(bias)?);
        for chunk in self.iter_chunks() {
            let hidden = chunk.compute_hidden_activations()?;
            let (grad_codes, grad_hidden) = (grad_codes(&chunk, &hidden)?, gpu.allocate_f32(hidden.shape())?);
            grad_weight = gpu.compute_weight_gradient(&grad_codes, &hidden, Some(grad_weight))?;
            grad_bias = gpu.compute_bias_gradient(&grad_codes, Some(grad_bias))?;
            gpu.matmul(&grad_hidden, Plain(&grad_codes), Plain(weight.tensor()), None)?;
            let grad_hidden = gpu.activation_backward(&grad_hidden, &hidden, Activation::Relu)?;
            grad_first = gpu.with_f32().compute_weight_gradient(
                &grad_hidden,
                &chunk.slice_links(&self.offsets)?,
                Some(grad_first),
            )?;
        }
        Ok([grad_first, grad_weight, grad_bias].map(Some))
    }

    pub fn neighbour_max(self, grad_inputs: GradInputs, v: TensorView) -> Result<Tensor> {
        let (gpu, k, size) = (self.gpu, self.k, [self.centre_count(), self.width()]);
        let output = Output::new(gpu, &size, grad_inputs)?;
        let argmax = gpu.allocate_uninit(&size, DType::U8)?;
        for chunk in self.iter_chunks() {
            let (encodings, target) =
                (chunk.compute_encodings(&chunk.compute_hidden_activations()?)?, chunk.slice_centres(&output.values)?);
            let arguments =
                args![target, chunk.slice_centres(&argmax)?, v, chunk.slice_index()?, k, as_rows(&encodings), NULL];
            gpu.launch_per_element("gather_max", chunk.size(), arguments)?;
        }
        let v_size = v.size();
        output.with_backward(move |gradient, _| {
            let grad_v = gpu.allocate_zeros(&v_size, DType::F32)?;
            let [first, weight, bias] = self.backward(|chunk, _| {
                let grad_codes = gpu.allocate_zeros(&chunk.link_size(), DType::F32)?;
                let (gradient, argmax) = (chunk.slice_centres(&gradient)?, chunk.slice_centres(&argmax)?);
                let arguments =
                    args![as_rows(&grad_v), as_rows(&grad_codes), gradient, argmax, chunk.slice_index()?, k, NULL];
                gpu.launch_per_element("gather_max_backward", chunk.size(), arguments)?;
                Ok(grad_codes)
            })?;
            Ok([Some(grad_v), None, first, weight, bias])
        })
    }

    pub fn compute_relations(self, grad_inputs: GradInputs, keys: TensorView, queries: TensorView) -> Result<Tensor> {
        let (gpu, k, width) = (self.gpu, self.k, self.width());
        let (output, size) =
            (Output::new(gpu, (self.centre_count(), k, width), grad_inputs)?, [self.centre_count() * k, width]);
        for chunk in self.iter_chunks() {
            chunk.write_encodings(&chunk.slice_centres(&output.values)?, &chunk.compute_hidden_activations()?)?;
        }
        gpu.launch_per_element("add_relations", size, args![output.values, keys, queries, self.index, k])?;
        let sizes = (keys.size(), queries.size());
        output.with_backward(move |gradient, _| {
            let (grad_keys, grad_queries) =
                (gpu.allocate_zeros(&sizes.0, DType::F32)?, gpu.allocate_zeros(&sizes.1, DType::F32)?);
            gpu.launch_per_element("scatter_rows", size, args![as_rows(&grad_keys), gradient, self.index, 1u32])?;
            gpu.launch_per_element(
                "relation_queries_backward",
                [self.centre_count(), width],
                args![grad_queries, as_rows(&gradient), k],
            )?;
            let [first, weight, bias] = self.backward(|chunk, _| chunk.slice_centres(&gradient))?;
            Ok([Some(grad_keys), Some(grad_queries), first, weight, bias])
        })
    }

    pub fn neighbour_attention(self, grad_inputs: GradInputs, v: TensorView, logits: TensorView) -> Result<Tensor> {
        let (gpu, k, groups, group_size) = (self.gpu, self.k, logits.width, self.width() / logits.width);
        let (output, softmax) =
            (Output::new(gpu, (self.centre_count(), self.width()), grad_inputs)?, gpu.allocate_f32(&logits.size())?);
        gpu.launch_per_element("slot_softmax", [self.centre_count(), groups], args![as_rows(&softmax), logits, k])?;
        for chunk in self.iter_chunks() {
            let (encodings, weights) =
                (chunk.compute_encodings(&chunk.compute_hidden_activations()?)?, chunk.slice_links(&softmax)?);
            let target = chunk.slice_centres(&output.values)?;
            let arguments =
                args![target, v, as_rows(&encodings), as_rows(&weights), chunk.slice_index()?, k, group_size];
            gpu.launch_per_element("neighbour_attention", chunk.size(), arguments)?;
        }
        output.with_backward(move |gradient, _| {
            let (grad_v, grad_logits) =
                (gpu.allocate_zeros(&v.size(), DType::F32)?, gpu.allocate_f32(softmax.shape())?);
            let [first, weight, bias] = self.backward(|chunk, hidden| {
                let (encodings, gradient) = (chunk.compute_encodings(hidden)?, chunk.slice_centres(&gradient)?);
                let (grad_logits, weights) = (chunk.slice_links(&grad_logits)?, chunk.slice_links(&softmax)?);
                let targets = args![as_rows(&grad_v), as_rows(&grad_logits), as_rows(&encodings)];
                let inputs = args![as_rows(&gradient), v, as_rows(&weights), chunk.slice_index()?, k, group_size];
                gpu.launch_per_element(
                    "neighbour_attention_backward",
                    [chunk.centres.len(), groups],
                    &[targets, inputs].concat(),
                )?;
                Ok(encodings)
            })?;
            Ok([Some(grad_v), Some(grad_logits), first, weight, bias])
        })
    }
}

impl Chunk<'_> {
    fn size(&self) -> [usize; 2] {
        [self.centres.len(), self.encoding.width()]
    }

    fn link_size(&self) -> [usize; 2] {
        [self.centres.len() * self.encoding.k, self.encoding.width()]
    }

    fn slice_centres(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.narrow(0, self.centres.start, self.centres.len())
    }

    fn slice_links(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.narrow(0, self.centres.start * self.encoding.k, self.centres.len() * self.encoding.k)
    }

    fn slice_index(&self) -> Result<Tensor> {
        self.slice_links(&self.encoding.index)
    }

    fn compute_hidden_activations(&self) -> Result<Tensor> {
        let EncodingInputs { gpu, layers: [first, ..], offsets, .. } = self.encoding;
        let size = [self.link_size()[0], first.rows];
        let hidden = gpu.allocate_f32(&size)?;
        gpu.launch_per_element("compute_encoding_hidden", size, args![hidden, self.slice_links(offsets)?, first])?;
        Ok(hidden)
    }

    fn write_encodings(&self, encodings: &Tensor, hidden: &Tensor) -> Result<()> {
        let EncodingInputs { gpu, layers: [_, weight, bias], .. } = self.encoding;
        gpu.launch_linear(encodings, hidden, (weight.tensor(), Some(bias.tensor())), None, Activation::None)
    }

    fn compute_encodings(&self, hidden: &Tensor) -> Result<Tensor> {
        let encodings = self.encoding.gpu.allocate_f32(&self.link_size())?;
        self.write_encodings(&encodings, hidden)?;
        Ok(encodings)
    }
}

impl Gpu {
    pub fn compute_offset_moments(self, offsets: &Tensor) -> Result<Moments> {
        let (count, sums) = (offsets.dim(0)?, self.allocate_zeros((3, 4), DType::F64)?);
        let (mean, variance) = (self.allocate_f32(3)?, self.allocate_f32((3, 3))?);
        self.launch_column_reduction("sum_offset_products", [count, sums.elem_count()], args![sums, as_rows(offsets)])?;
        self.launch_1d("compute_offset_moments", variance.elem_count(), args![mean, variance, sums, count])?;
        Ok(Moments { mean, variance, count })
    }
}
