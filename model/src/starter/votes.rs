//! The dense head's predictions on the host, ranked by score.

use std::ops::Range;

use candle_core::{D, Tensor};
use groundcap_kernels::{Backend, Index, Points};
use rayon::prelude::*;

use super::views::View;
use super::{Bounds, DenseOutput, Orientation};
use crate::Result;

/// Votes below this score form proposals only if the scene has fewer than `MIN_PROPOSAL_COUNT` proposals.
pub(super) const MIN_VOTE_SCORE: f32 = 0.04;
/// The range of a box's sides: the minimum in metres, and the log of the maximum.
const MIN_SIDE: f32 = 0.02;
const MAX_LOG_SIDE: f32 = 3.0;
/// The expected vote count of a fully scanned object after subsampling, and the sampling rate of low-scoring votes.
const SAMPLED_VOTES_PER_OBJECT: f32 = 64.0;
const LOW_SCORE_SAMPLING_RATE: f32 = 1.0 / 64.0;
/// 2³² divided by the golden ratio. Its multiples are a low-discrepancy sequence.
const GOLDEN_RATIO_STEP: u32 = 0x9E37_79B9;

/// One point's prediction.
pub(super) struct Vote {
    /// The point's row in the backbone's output.
    pub point: u32,
    /// The probability that the point is on an object, times the predicted IoU of its box.
    pub score: f32,
    pub bounds: Bounds,
    /// The number of points that the vote represents.
    pub weight: f32,
    /// The vote's row index in the tables of [`Votes`].
    table_row: usize,
    view: View,
}

pub(super) struct Votes {
    /// `[scene][vote]`, by descending score.
    pub scenes: Vec<Vec<Vote>>,
    classes: HostMatrix,
    colours: HostMatrix,
    orientations: Option<HostMatrix>,
}

struct HostMatrix {
    width: usize,
    values: Vec<f32>,
}

impl HostMatrix {
    fn download(matrix: &Tensor) -> Result<Self> {
        Ok(Self { width: matrix.dim(1)?, values: matrix.detach().flatten_all()?.to_vec1()? })
    }

    fn get_row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }
}

impl Votes {
    /// `points` has each of `views` of each scene.
    ///
    /// With `subsampling_cell`, the spacing of `points` in metres, large objects are represented by a weighted sample of
    /// their votes. That bounds the download and the clustering time of a training step.
    pub fn download(
        dense: &DenseOutput,
        points: &Points,
        views: &[View],
        subsampling_cell: Option<f32>,
        backend: Backend,
    ) -> Result<Self> {
        let background = dense.classes.detach().narrow(D::Minus1, dense.classes.dim(1)? - 1, 1)?.force_contiguous()?;
        let (background, boxes) = (HostMatrix::download(&background)?, HostMatrix::download(&dense.boxes)?);
        let positions = points.positions()?;
        let decode_view = |(rows, &view): (&Range<usize>, &View)| {
            let (boxes, background, weight) = (&boxes, &background.values, 1.0 / views.len() as f32);
            rows.clone()
                .map(move |row| Vote::decode(row, positions[row], boxes.get_row(row), background[row], view, weight))
        };
        let rank_scene = |view_rows: &[Range<usize>]| {
            let mut votes: Vec<Vote> = view_rows.iter().zip(views).flat_map(decode_view).collect();
            if let Some(cell) = subsampling_cell {
                votes.retain_mut(|vote| vote.point as usize == view_rows[0].start || vote.subsample(cell));
            }
            votes.sort_by(|a, b| b.score.total_cmp(&a.score));
            votes
        };
        let mut scenes: Vec<Vec<Vote>> = points.scenes().par_chunks(views.len()).map(rank_scene).collect();
        scenes.iter_mut().flatten().enumerate().for_each(|(row, vote)| vote.table_row = row);

        let rows: Index = scenes.iter().flatten().map(|vote| vote.point).collect();
        let download_rows = |matrix: &Tensor| HostMatrix::download(&backend.index_select(&matrix.detach(), &rows)?);
        Ok(Self {
            scenes,
            classes: download_rows(&dense.classes)?,
            colours: download_rows(&dense.colours)?,
            orientations: dense.orientations.as_ref().map(download_rows).transpose()?,
        })
    }

    /// Returns the class log-probabilities of the vote, excluding the background class.
    pub fn get_class_log_probs(&self, vote: &Vote) -> &[f32] {
        &self.classes.get_row(vote.table_row)[..self.classes.width - 1]
    }

    pub fn get_colour_log_probs(&self, vote: &Vote) -> &[f32] {
        self.colours.get_row(vote.table_row)
    }

    pub fn get_orientation(&self, vote: &Vote) -> Option<Orientation> {
        let values = self.orientations.as_ref()?.get_row(vote.table_row).try_into().ok()?;
        Some(vote.view.mirror_orientation(Orientation(values)))
    }
}

impl Vote {
    fn decode(
        point: usize,
        position: [f32; 3],
        prediction: &[f32],
        background_log_prob: f32,
        view: View,
        weight: f32,
    ) -> Self {
        let decode_side = |column: usize| (prediction[column].min(MAX_LOG_SIDE).exp() - Bounds::PADDING).max(MIN_SIDE);
        let centre = [0, 1, 2].map(|axis| position[axis] + prediction[axis]);
        Self {
            point: point as u32,
            score: (1.0 - background_log_prob.exp()) * crate::sigmoid(prediction[6]),
            bounds: view.mirror_bounds(Bounds::new(centre, [3, 4, 5].map(decode_side))),
            weight,
            table_row: 0,
            view,
        }
    }

    /// Returns whether the vote is kept, and sets its importance weight.
    fn subsample(&mut self, cell: f32) -> bool {
        let uniform = self.point.wrapping_mul(GOLDEN_RATIO_STEP) as f32 / u32::MAX as f32;
        if self.score < MIN_VOTE_SCORE {
            return uniform < LOW_SCORE_SAMPLING_RATE;
        }
        let [x, y, z] = self.bounds.size();
        let visible_cell_count = (x * y + y * z + z * x) / (cell * cell);
        self.weight = (visible_cell_count / SAMPLED_VOTES_PER_OBJECT).max(1.0);
        uniform * self.weight <= 1.0
    }
}
