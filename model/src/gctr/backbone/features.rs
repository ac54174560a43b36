//! The backbone's input features.

use candle_core::Tensor;
use groundcap_kernels::Backend;
use rayon::prelude::*;

use super::Level;
use crate::gctr::config::Features;
use crate::layers::upload_matrix;
use crate::{Input, Result};

/// Heights are clamped to this many metres.
const MAX_HEIGHT: f32 = 3.0;

impl Features {
    pub(super) fn width(self) -> usize {
        match self {
            Self::Colour => 3,
            Self::ColourAndShape => 11,
        }
    }

    /// Returns the `[points, width]` features. The mean colour is substituted in a cloud without colour.
    pub(super) fn compute_features(self, inputs: &[&Input], level: &Level, backend: Backend) -> Result<Tensor> {
        if self == Self::Colour {
            return upload_matrix(&map_points(inputs, |_, colour| colour.unwrap_or_default()), backend);
        }
        let rows = map_points(inputs, |position, colour| {
            let [r, g, b] = colour.unwrap_or_default();
            // Colour variance is mostly in luminance, so the chroma channels are scaled up.
            let (brightness, red_green, blue_yellow) = (r + g + b, 8.0 * (r - g), 4.0 * (r + g - 2.0 * b));
            [brightness, red_green, blue_yellow, f32::from(colour.is_none()), position[2].clamp(0.0, MAX_HEIGHT)]
        });
        // The covariance of a point's neighbours distinguishes planes, edges and corners, and gives their direction.
        Ok(backend.concat_columns(&upload_matrix(&rows, backend)?, &level.nearest.compute_second_moments()?)?)
    }
}

/// Evaluates `compute_row(position, colour)` for every point of `inputs`, in parallel over the inputs.
fn map_points<const N: usize>(
    inputs: &[&Input],
    compute_row: impl Fn([f32; 3], Option<[f32; 3]>) -> [f32; N] + Sync,
) -> Vec<[f32; N]> {
    let mut rows = vec![[0.0; N]; inputs.iter().map(|input| input.positions.len()).sum()];
    let mut remaining = &mut rows[..];
    let chunks: Vec<_> = inputs.iter().filter_map(|input| remaining.split_off_mut(..input.positions.len())).collect();
    chunks.into_par_iter().zip(inputs).for_each(|(chunk, input)| {
        for (point, row) in chunk.iter_mut().enumerate() {
            *row = compute_row(input.positions[point], input.colours.as_ref().map(|colours| colours[point]));
        }
    });
    rows
}
