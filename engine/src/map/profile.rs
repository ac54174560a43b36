//! The vertical distribution of the points over one terrain cell, and the horizontal surfaces in it.

use std::ops::Range;

use groundcap_scene::Voxels;

use super::grid::{Grid, Index};

const BIN_HEIGHT: f64 = 0.05;
/// A cell is divided into this many subcells along each side, one bit of a mask each.
const SUBCELLS: f64 = 4.0;
/// The minimum number of a cell's 16 subcells that a surfel covers. A cloud with 10 cm spacing reaches it.
const MIN_COVERAGE: u32 = 4;
/// The number of bins, above the two that a surfel spans, in which its subcells must be empty.
const CLEARANCE_BINS: i32 = 3;
/// A point is an outlier if its cell has fewer occupied subcells than this within `OUTLIER_RADIUS` metres of its height.
const MIN_SUPPORT: u32 = 3;
const OUTLIER_RADIUS: f64 = 0.25;

/// The points within one height interval.
#[derive(Clone, Copy)]
struct Bin {
    index: i32,
    subcell_mask: u16,
    point_count: u32,
}

/// A horizontal surface element with free space directly above it.
#[derive(Clone, Copy, Debug)]
pub struct Surfel {
    pub height: f64,
    /// The number of its subcells, out of 16.
    pub coverage: u32,
    pub point_count: u32,
}

pub struct Profile {
    pub cell: Index,
    /// The bins and the surfels, both in ascending order of height.
    bins: Vec<Bin>,
    pub surfels: Vec<Surfel>,
}

/// The fields of a voxel that a profile uses.
struct Entry {
    cell: Index,
    bin: Bin,
    height: f64,
}

/// Returns the profile of each occupied cell, sorted by cell.
pub fn compute_profiles(voxels: &Voxels, grid: Grid) -> Vec<Profile> {
    let mut entries = Vec::with_capacity(voxels.len());
    for voxels_of_column in voxels.columns() {
        let column = [voxels_of_column[0].cell[0], voxels_of_column[0].cell[1]];
        let (cell, [x, y]) =
            (grid.locate_cell(column), grid.locate_in_cell(column).map(|fraction| (fraction * SUBCELLS) as u32));
        entries.extend(voxels_of_column.iter().map(|voxel| {
            let height = voxels.get_position(voxel)[2];
            let bin = Bin {
                index: locate_bin(height),
                subcell_mask: 1 << (4 * x + y),
                point_count: voxel.point_count.into(),
            };
            Entry { cell, bin, height }
        }));
    }
    entries.sort_by_key(|entry| (entry.cell, entry.bin.index));
    entries.chunk_by(|a, b| a.cell == b.cell).map(Profile::new).collect()
}

impl Profile {
    fn new(entries: &[Entry]) -> Self {
        let merge = |run: &[Entry]| Bin {
            index: run[0].bin.index,
            subcell_mask: run.iter().fold(0, |mask, entry| mask | entry.bin.subcell_mask),
            point_count: run.iter().map(|entry| entry.bin.point_count).sum(),
        };
        let bins = entries.chunk_by(|a, b| a.bin.index == b.bin.index).map(merge).collect();
        let mut profile = Self { cell: entries[0].cell, bins, surfels: Vec::new() };
        for (position, bin) in profile.bins.iter().enumerate() {
            let merge_masks = |offsets: Range<i32>| {
                let bins = profile.bins[position..].iter().take_while(|other| other.index < bin.index + offsets.end);
                bins.filter(|other| other.index >= bin.index + offsets.start)
                    .fold(0, |mask, other| mask | other.subcell_mask)
            };
            let mask = merge_masks(0..2) & !merge_masks(2..2 + CLEARANCE_BINS);
            if mask.count_ones() < MIN_COVERAGE || is_collinear(mask) {
                continue;
            }
            let members = entries[entries.partition_point(|entry| entry.bin.index < bin.index)..].iter();
            let members = members.take_while(|entry| entry.bin.index < bin.index + 2);
            let (point_count, moment) =
                members.filter(|entry| entry.bin.subcell_mask & mask != 0).fold((0, 0.0), |sums, entry| {
                    (sums.0 + entry.bin.point_count, sums.1 + f64::from(entry.bin.point_count) * entry.height)
                });
            let surfel = Surfel { height: moment / f64::from(point_count), coverage: mask.count_ones(), point_count };
            match profile.surfels.last_mut().filter(|last| surfel.height - last.height < 2.0 * BIN_HEIGHT) {
                Some(last) if last.point_count < surfel.point_count => *last = surfel,
                Some(_) => {}
                None => profile.surfels.push(surfel),
            }
        }
        profile
    }

    /// Returns the number of points from `heights.start` to `heights.end` above `base`.
    pub fn count_points(&self, base: f64, heights: Range<f64>) -> u32 {
        self.select_bins(base, heights).iter().map(|bin| bin.point_count).sum()
    }

    /// Returns the number of occupied subcells within `heights` above `base`, which is robust to the point density.
    pub fn count_subcells(&self, base: f64, heights: Range<f64>) -> u32 {
        self.select_bins(base, heights).iter().map(|bin| bin.subcell_mask.count_ones()).sum()
    }

    pub fn is_outlier(&self, height: f64) -> bool {
        self.count_subcells(height, -OUTLIER_RADIUS..OUTLIER_RADIUS) < MIN_SUPPORT
    }

    /// Whether the profile contains any inlier.
    pub fn has_inliers(&self) -> bool {
        self.bins.iter().any(|bin| !self.is_outlier(f64::from(bin.index) * BIN_HEIGHT))
    }

    /// Returns the bins whose centres lie in the interval.
    fn select_bins(&self, base: f64, heights: Range<f64>) -> &[Bin] {
        let [start, end] = [heights.start, heights.end].map(|height| {
            let index = locate_bin(base + height + BIN_HEIGHT / 2.0);
            self.bins.partition_point(|bin| bin.index < index)
        });
        &self.bins[start..end.max(start)]
    }
}

fn locate_bin(height: f64) -> i32 {
    (height / BIN_HEIGHT).floor() as i32
}

/// Whether the subcells form one row or one column, as the top edge of a wall does.
fn is_collinear(mask: u16) -> bool {
    (0..4).any(|line| mask == 0x000f << (4 * line) || mask == 0x1111 << line)
}
