//! Folds a batch norm into the preceding linear layer, whose inputs are 3D offsets. The layer's bias cancels out.

use nalgebra::{Matrix3, Vector3};

use crate::graph::Gradient;
use crate::tensor_view::TensorView;

pub struct BatchNormFold {
    pub weight: TensorView,
    pub bias: TensorView,
    pub scale_shift: TensorView,
    pub mean: TensorView,
    pub covariance: TensorView,
    pub eps: f32,
}

/// Weights and statistics of one output channel of the layer.
struct Channel {
    weight: Vector3<f32>,
    /// Covariance of the inputs with this output.
    cross_covariance: Vector3<f32>,
    inverse_std: f32,
    /// The norm's scale divided by the standard deviation.
    scale: f32,
}

impl BatchNormFold {
    fn compute_channels(&self) -> (Vector3<f32>, Vec<Channel>) {
        let (weights, scale_shift, covariance) = (self.weight.read(), self.scale_shift.read(), self.covariance.read());
        let covariance = Matrix3::<f32>::from_fn(|row, column| covariance.as_matrix().row(row)[column]);
        let channel = |(index, gain): (usize, &f32)| {
            let weight = Vector3::from_row_slice(weights.as_matrix().row(index));
            let dot_row = |row: usize| (0..3).fold(0.0, |sum, axis| covariance[(row, axis)].mul_add(weight[axis], sum));
            let cross_covariance = Vector3::from([0, 1, 2].map(dot_row));
            let std = (weight.dot(&cross_covariance) + self.eps).sqrt();
            Channel { weight, cross_covariance, inverse_std: std.recip(), scale: gain / std }
        };
        (
            Vector3::from_row_slice(self.mean.read().as_slice()),
            scale_shift.as_slice().iter().enumerate().map(channel).collect(),
        )
    }

    /// Returns the folded layer, and the output means followed by the output variances.
    pub fn forward(&self) -> (Vec<f32>, Vec<f32>) {
        let ((mean, channels), bias, scale_shift) =
            (self.compute_channels(), self.bias.read(), self.scale_shift.read());
        let means = channels.iter().zip(bias.as_slice()).map(|(channel, bias)| channel.weight.dot(&mean) + bias);
        let layer = channels.iter().zip(means.clone()).enumerate().flat_map(
            |(index, (Channel { weight, scale, .. }, mean))| {
                let shift = scale_shift.as_matrix().row(1)[index] - mean * scale;
                [scale * weight.x, scale * weight.y, scale * weight.z, bias.as_slice()[index] * scale + shift]
            },
        );
        (
            layer.collect(),
            means.chain(channels.iter().map(|channel| channel.weight.dot(&channel.cross_covariance))).collect(),
        )
    }

    /// Returns the gradients of the weight, the bias, and the scale and shift.
    pub fn backward(&self, gradient: &[f32]) -> [Gradient; 3] {
        let ((mean, channels), width) = (self.compute_channels(), self.bias.width);
        let (mut grad_weight, mut grad_scale_shift) = (Vec::new(), vec![0.0; 2 * width]);
        for (index, (channel, &[x, y, z, grad_shift])) in channels.iter().zip(gradient.as_chunks().0).enumerate() {
            let centred = Vector3::new(x, y, z) - mean * grad_shift;
            let grad_gain = centred.dot(&channel.weight) * channel.inverse_std;
            grad_weight
                .extend(&((centred - channel.cross_covariance * grad_gain * channel.inverse_std) * channel.scale));
            (grad_scale_shift[index], grad_scale_shift[width + index]) = (grad_gain, grad_shift);
        }
        [grad_weight, vec![0.0; width], grad_scale_shift].map(Some)
    }
}
