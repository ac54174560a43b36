//! The dense head's loss: each point's class, colour, box, orientation and predicted IoU.

use candle_core::{Device, Tensor};
use groundcap_kernels::{Backend, Index};
use groundcap_model::starter::{Bounds, DenseOutput};

use super::losses::{ClassTargets, LossTerm, compute_weighted_sum};
use super::sample::{Object, Sample};
use crate::Result;
use crate::losses::compute_elementwise_bce;

/// A point of an object with this many points has weight 1. The weight falls with the square root of the count.
const REFERENCE_POINT_COUNT: f32 = 100.0;
const BACKGROUND_WEIGHT: f32 = 0.5;
/// The centre error is normalised by the object's size plus this many metres.
const CENTRE_TOLERANCE: f32 = 0.3;

pub(super) struct DenseTargets {
    classes: Option<ClassTargets>,
    colours: Option<ClassTargets>,
    boxes: Option<BoxTargets>,
}

/// The box targets of the foreground points. Tensors are `[channels, points]`, so that elementwise operators run along
/// the longer axis.
struct BoxTargets {
    rows: Index,
    /// `[points]`, with a sum of 1.
    weights: Tensor,
    offsets: Tensor,
    padded_sizes: Tensor,
    /// The targets, and weights that are zero where the labels are not oriented.
    orientations: [Tensor; 2],
}

struct ForegroundPoint<'a> {
    row: u32,
    position: [f32; 3],
    object: &'a Object,
    weight: f32,
}

impl DenseTargets {
    pub fn new(samples: &[Sample], class_count: usize, device: &Device) -> Result<Self> {
        let (mut classes, mut colours, mut foreground) = (Vec::new(), Vec::new(), Vec::new());
        for sample in samples {
            let mut point_counts = vec![0.0; sample.objects.len()];
            sample.output_points.iter().filter_map(|point| point.1).for_each(|object| point_counts[object] += 1.0);
            for &(position, object_index) in &sample.output_points {
                let Some(index) = object_index else {
                    classes.push((class_count as u32, BACKGROUND_WEIGHT));
                    colours.push((0, 0.0));
                    continue;
                };
                let object = &sample.objects[index];
                let weight = object.weight * f32::sqrt(REFERENCE_POINT_COUNT / (point_counts[index] + 4.0));
                foreground.push(ForegroundPoint { row: classes.len() as u32, position, object, weight });
                classes.push((object.class as u32, weight));
                colours.push(object.colour.map_or((0, 0.0), |colour| (colour as u32, weight)));
            }
        }
        Ok(Self {
            classes: ClassTargets::new(&classes, device)?,
            colours: ClassTargets::new(&colours, device)?,
            boxes: (!foreground.is_empty()).then(|| BoxTargets::new(&foreground, device)).transpose()?,
        })
    }

    pub fn compute_losses(&self, dense: &DenseOutput, backend: Backend) -> Result<Vec<LossTerm>> {
        let mut terms = Vec::new();
        for (name, weight, targets, log_probs) in
            [("class", 2.0, &self.classes, &dense.classes), ("colour", 0.3, &self.colours, &dense.colours)]
        {
            if let Some(targets) = targets {
                terms.push(LossTerm { name, weight, value: targets.compute_cross_entropy(log_probs)? });
            }
        }
        let Some(targets) = &self.boxes else { return Ok(terms) };
        let select_foreground = |output: &Tensor| backend.index_select(output, &targets.rows)?.t()?.contiguous();
        terms.extend(targets.compute_box_losses(&select_foreground(&dense.boxes)?)?);
        if let Some(predicted) = &dense.orientations {
            // The squared error makes an ambiguous direction shrink towards zero, which decoding relies on.
            let [expected, weights] = &targets.orientations;
            let value = compute_weighted_sum(&(select_foreground(predicted)? - expected)?.sqr()?, weights)?;
            terms.push(LossTerm { name: "orientation", weight: 0.5, value });
        }
        Ok(terms)
    }
}

/// Stacks the values into a tensor of shape `[N, points]`.
fn stack_columns<const N: usize>(
    points: &[ForegroundPoint],
    get_column: impl Fn(&ForegroundPoint) -> [f32; N],
    device: &Device,
) -> Result<Tensor> {
    let values: Vec<[f32; N]> = points.iter().map(get_column).collect();
    Ok(Tensor::from_vec(values.into_flattened(), (points.len(), N), device)?.t()?.contiguous()?)
}

impl BoxTargets {
    fn new(points: &[ForegroundPoint], device: &Device) -> Result<Self> {
        let total_weight = points.iter().map(|point| f64::from(point.weight)).sum::<f64>() as f32;
        let get_offset =
            |point: &ForegroundPoint| [0, 1, 2].map(|axis| point.object.hull.centre()[axis] - point.position[axis]);
        let get_orientation_weight =
            |point: &ForegroundPoint| [point.object.orientation.map_or(0.0, |_| point.weight / total_weight)];
        Ok(Self {
            rows: points.iter().map(|point| point.row).collect(),
            weights: Tensor::from_iter(points.iter().map(|point| point.weight / total_weight), device)?,
            offsets: stack_columns(points, get_offset, device)?,
            padded_sizes: stack_columns(points, |point| point.object.hull.padded_size(), device)?,
            orientations: [
                stack_columns(points, |point| point.object.orientation.unwrap_or_default().0, device)?,
                stack_columns(points, get_orientation_weight, device)?,
            ],
        })
    }

    /// `predicted` is [`DenseOutput::boxes`] of the foreground points, transposed.
    fn compute_box_losses(&self, predicted: &Tensor) -> Result<[LossTerm; 3]> {
        let Self { weights, offsets, padded_sizes: expected_size, .. } = self;
        let (distance, log_size) = ((predicted.narrow(0, 0, 3)? - offsets)?.abs()?, predicted.narrow(0, 3, 3)?);
        let centre_error = (&distance / (expected_size + f64::from(CENTRE_TOLERANCE - Bounds::PADDING))?)?;
        let box_error = ((centre_error * 2.0)? + (&log_size - expected_size.log()?)?.abs()?)?;

        let compute_volume = |sides: &Tensor| sides.get(0)? * sides.get(1)? * sides.get(2)?;
        let size = log_size.minimum(3.0)?.exp()?;
        let overlap = (((&size + expected_size)? * 0.5)? - distance)?.minimum(&size)?.minimum(expected_size)?.relu()?;
        let intersection = compute_volume(&overlap)?;
        let iou = (&intersection / ((compute_volume(&size)? + compute_volume(expected_size)?)? - &intersection)?)?;
        let quality_error = compute_elementwise_bce(&predicted.get(6)?, &iou.detach())?;
        Ok([
            LossTerm { name: "box", weight: 0.7, value: compute_weighted_sum(&box_error, weights)? },
            LossTerm { name: "overlap", weight: 1.5, value: compute_weighted_sum(&(1.0 - &iou)?, weights)? },
            LossTerm { name: "quality", weight: 1.0, value: compute_weighted_sum(&quality_error, weights)? },
        ])
    }
}
