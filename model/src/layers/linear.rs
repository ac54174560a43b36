//! Linear layers, and the small modules that are built from them.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Epilogue, Linear};

use super::BatchNorm;
use crate::Result;
use crate::var_builder::VarBuilder;
use crate::var_map::Init;

pub(crate) const RELU: Epilogue = Epilogue { residual: None, row_drop: None, relu: true };

/// A linear layer's weight and bias, which can still be folded with other layers. [`LinearWeights::pack`] creates the
/// layer.
pub(crate) struct LinearWeights {
    /// `[outputs, inputs]`.
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

impl LinearWeights {
    pub fn new(weights: &VarBuilder, inputs: usize, outputs: usize) -> Result<Self> {
        let bias = weights.get_tensor("bias", &[outputs], make_fan_in_init(inputs))?;
        Ok(Self { bias: Some(bias), ..Self::without_bias(weights, inputs, outputs)? })
    }

    pub fn without_bias(weights: &VarBuilder, inputs: usize, outputs: usize) -> Result<Self> {
        Ok(Self { weight: weights.get_tensor("weight", &[outputs, inputs], make_fan_in_init(inputs))?, bias: None })
    }

    /// Loads a linear layer with a bias, and packs it.
    pub fn load_packed_linear(weights: &VarBuilder, inputs: usize, outputs: usize) -> Result<Linear> {
        Self::new(weights, inputs, outputs)?.pack(weights)
    }

    pub fn pack(&self, weights: &VarBuilder) -> Result<Linear> {
        Ok(weights.backend.create_linear(&self.weight, self.bias.as_ref())?)
    }

    pub fn get_bias_or_zeros(&self) -> Result<Tensor> {
        match &self.bias {
            Some(bias) => Ok(bias.clone()),
            None => Ok(Tensor::zeros(self.weight.dim(0)?, self.weight.dtype(), self.weight.device())?),
        }
    }

    /// Folds a subsequent `scale_shift` of `[2, outputs]` into this layer.
    pub fn fold_scale_shift(&self, scale_shift: &Tensor) -> Result<Self> {
        let scale = scale_shift.get(0)?;
        let bias = ((self.get_bias_or_zeros()? * &scale)? + scale_shift.get(1)?)?;
        Ok(Self { weight: self.weight.broadcast_mul(&scale.unsqueeze(1)?)?, bias: Some(bias) })
    }
}

fn make_fan_in_init(inputs: usize) -> Init {
    Init::Uniform((inputs as f32).sqrt().recip())
}

/// A linear layer followed by a batch norm, which is folded into it for inference.
pub(crate) struct NormedLinear {
    affine: Linear,
    unfolded: Option<BatchNorm>,
}

impl NormedLinear {
    /// `norm` is the name prefix of the batch norm's tensors.
    pub fn new(linear: LinearWeights, norm: &VarBuilder) -> Result<Self> {
        let batch_norm = BatchNorm::new(norm, linear.weight.dim(0)?)?;
        Ok(if norm.is_training() {
            Self { affine: linear.pack(norm)?, unfolded: Some(batch_norm) }
        } else {
            Self { affine: batch_norm.fold(&linear)?.pack(norm)?, unfolded: None }
        })
    }

    pub fn forward(&self, x: &Tensor, epilogue: &Epilogue) -> Result<Tensor> {
        let activation = if epilogue.relu { Activation::Relu } else { Activation::None };
        match (&self.unfolded, epilogue.residual) {
            (Some(norm), _) => norm.forward_batch(&self.affine.forward(x, Activation::None)?, epilogue),
            (None, Some(residual)) => Ok(self.affine.forward_with_residual(x, residual, activation)?),
            (None, None) => Ok(self.affine.forward(x, activation)?),
        }
    }
}

/// A multilayer perceptron: linear layers named 0, 2, 4, ..., with ReLU between them.
pub(crate) struct Mlp {
    layers: Vec<Linear>,
    last: Activation,
}

impl Mlp {
    /// `widths` lists the input width, followed by each layer's output width.
    pub fn new(weights: &VarBuilder, widths: &[usize], last: Activation) -> Result<Self> {
        let layer = |(index, &[inputs, outputs]): (usize, &[usize; 2])| {
            LinearWeights::load_packed_linear(&weights.push_prefix(2 * index), inputs, outputs)
        };
        Ok(Self { layers: widths.array_windows().enumerate().map(layer).collect::<Result<_>>()?, last })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let activation = |index: usize| if index + 1 < self.layers.len() { Activation::Relu } else { self.last };
        Ok(self
            .layers
            .iter()
            .enumerate()
            .try_fold(x.clone(), |x, (index, layer)| layer.forward(&x, activation(index)))?)
    }
}

/// A learned embedding of a position or a box.
pub(crate) struct PositionEmbedding {
    first: NormedLinear,
    second: Linear,
}

impl PositionEmbedding {
    pub fn new(weights: &VarBuilder, inputs: usize, width: usize) -> Result<Self> {
        let head = weights.push_prefix("position_embedding_head");
        Ok(Self {
            first: NormedLinear::new(LinearWeights::new(&head.push_prefix(0), inputs, width)?, &head.push_prefix(1))?,
            second: LinearWeights::load_packed_linear(&head.push_prefix(3), width, width)?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.second.forward(&self.first.forward(x, &RELU)?, Activation::None)?)
    }
}
