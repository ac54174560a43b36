//! One storey's points, flattened: each has its height above the local floor as its z.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use groundcap_scene::{Voxel, Voxels, select_quantile};

use super::blocks::{Block, Blocks, Partition, sample_voxels};
use super::grid::{CELLS_PER_BLOCK, Grid, Index, Rectangle, list_neighbours};
use super::regions::{Footprint, compute_footprints};
use super::terrain::{HeightField, MAX_DEPTH, MAX_STEP};

/// Points more than this many metres above their floor are discarded.
pub const MAX_HEIGHT: f64 = 4.0;
/// The maximum number of storeys within `MAX_HEIGHT` above a floor.
const MAX_STOREYS_IN_REACH: usize = 3;
/// The side of a block in cells, including a border of one cell.
const PADDED_SIDE: i32 = CELLS_PER_BLOCK + 2;
/// The search radius in cells for the floor height of a point outside the height field.
const LOOKUP_RADIUS: i32 = 5;
/// The radius in cells within which a floor bounds the height of the storey below it.
const EDGE_RADIUS: i32 = 2;

struct FlatBlock {
    /// A hash of the block's points and of the terrain under them.
    fingerprint: u64,
    voxels: Arc<Voxels>,
    footprints: Vec<Footprint>,
    /// The number of points that were kept, and of those within the storey's cells that lie below its floor.
    kept_count: usize,
    below_count: usize,
}

pub struct Storey {
    pub grid: Grid,
    pub floor: HeightField,
    blocks: BTreeMap<Index, Arc<FlatBlock>>,
}

/// The heights of a storey's floor, and of the next floor above it, over a block and a border of one cell.
struct LocalTerrain {
    grid: Grid,
    low_cell: Index,
    cells: Vec<Option<[f64; 2]>>,
}

impl Storey {
    /// Flattens the points between `floor` and the floors `above`. Shares the unchanged blocks of `previous`.
    pub fn flatten(
        floor: HeightField,
        above: &[Self],
        partition: &Partition,
        source: &Blocks,
        previous: &[Self],
    ) -> Self {
        let blocks = source.blocks.iter().filter_map(|(&index, block)| {
            let terrain = LocalTerrain::new(index, source.grid, &floor, above)?;
            let heights: Vec<_> =
                terrain.cells.iter().map(|cell| cell.map(|heights| heights.map(f64::to_bits))).collect();
            let fingerprint = FixedState::default().hash_one((block.fingerprint, heights));
            let old = previous
                .iter()
                .filter_map(|storey| storey.blocks.get(&index))
                .find(|old| old.fingerprint == fingerprint);
            Some((
                index,
                old.cloned().unwrap_or_else(|| Arc::new(terrain.flatten_block(index, block, partition, fingerprint))),
            ))
        });
        Self { grid: source.grid, blocks: blocks.collect(), floor }
    }

    pub fn count_voxels(&self) -> usize {
        self.blocks.values().map(|block| block.voxels.len()).sum()
    }

    pub fn count_points(&self) -> usize {
        self.blocks.values().map(|block| block.kept_count).sum()
    }

    pub fn count_points_below(&self) -> usize {
        self.blocks.values().map(|block| block.below_count).sum()
    }

    /// Returns the floor's z in the aligned frame at a point of the plan.
    pub fn get_floor_height(&self, point: [f64; 2]) -> f64 {
        let cell = self.grid.locate_cell(self.grid.locate_column(point));
        self.floor.find_nearest_height(cell, LOOKUP_RADIUS).unwrap_or(self.floor.level)
    }

    /// Returns the floor height at `point`, corrected by the floor points within `radius` metres, which the height
    /// field smooths.
    pub fn measure_floor_height(&self, point: [f64; 2], radius: f64) -> f64 {
        let column = self.grid.locate_column(point);
        let voxels = self.crop(Rectangle { low: column, high: column }.expand(self.grid.to_voxels(radius)));
        let heights = voxels.as_slice().iter().map(|voxel| voxels.get_position(voxel)[2]);
        let mut heights: Vec<f64> = heights.filter(|&height| height < MAX_STEP).collect();
        self.get_floor_height(point) + select_quantile(&mut heights, 0.5)
    }

    pub fn list_voxels(&self) -> impl Iterator<Item = &Voxels> + Clone {
        self.blocks.values().map(|block| &*block.voxels)
    }

    pub fn sample_voxels(&self) -> Voxels {
        sample_voxels(self.list_voxels(), self.grid)
    }

    /// A footprint on the edge of a block occurs once for each block that has a part of it.
    pub fn list_footprints(&self) -> impl Iterator<Item = &Footprint> {
        self.blocks.values().flat_map(|block| &block.footprints)
    }

    pub fn crop(&self, window: Rectangle) -> Voxels {
        let voxels = self.list_blocks_in_window(window).flat_map(|block| block.voxels.as_slice());
        Voxels::from_unique_voxels(
            voxels.filter(|voxel| window.contains([voxel.cell[0], voxel.cell[1]])).copied().collect(),
            self.grid.voxel_size,
        )
    }

    /// Returns a hash that changes when any point in or near `window` does.
    pub fn compute_fingerprint(&self, window: Rectangle) -> u64 {
        self.list_blocks_in_window(window)
            .fold(FixedState::default().hash_one(window), |sum, block| sum.wrapping_add(block.fingerprint))
    }

    fn list_blocks_in_window(&self, window: Rectangle) -> impl Iterator<Item = &FlatBlock> {
        let [low, high] = [window.low, window.high].map(|corner| self.grid.locate_block(corner));
        let strip = self.blocks.range(low..).take_while(move |(index, _)| index[0] <= high[0]);
        strip.filter(move |(index, _)| (low[1]..=high[1]).contains(&index[1])).map(|(_, block)| &**block)
    }
}

impl LocalTerrain {
    /// Returns `None` if `floor` has no cell in `block`.
    fn new(block: Index, grid: Grid, floor: &HeightField, above: &[Storey]) -> Option<Self> {
        let low_cell = block.map(|index| index * CELLS_PER_BLOCK - 1);
        let cells = (0..PADDED_SIDE.pow(2)).map(|offset| {
            let cell = [low_cell[0] + offset / PADDED_SIDE, low_cell[1] + offset % PADDED_SIDE];
            let height = floor.get(cell)?.height;
            // The storey above has points at its edge that lie outside its height field.
            let above = above.iter().take(MAX_STOREYS_IN_REACH);
            let next_floors = above.filter_map(|storey| storey.floor.find_nearest_height(cell, EDGE_RADIUS));
            Some([height, next_floors.fold(height + MAX_HEIGHT, |top, next| top.min(next - MAX_DEPTH))])
        });
        let cells: Vec<_> = cells.collect();
        cells.iter().any(Option::is_some).then_some(Self { grid, low_cell, cells })
    }

    fn get(&self, cell: Index) -> Option<[f64; 2]> {
        self.cells[((cell[0] - self.low_cell[0]) * PADDED_SIDE + cell[1] - self.low_cell[1]) as usize]
    }

    /// Returns the z of the floor and of the storey's top for the voxels of one column.
    fn resolve_column(&self, voxels: &[Voxel]) -> Option<[f64; 2]> {
        let column = [voxels[0].cell[0], voxels[0].cell[1]];
        let cell = self.grid.locate_cell(column);
        let [own_height, top] = self.get(cell)?;
        let neighbours = list_neighbours(cell, 1).filter_map(|cell| Some(self.get(cell)?[0]));
        if neighbours.clone().all(|height| height == own_height) {
            return Some([own_height, top]);
        }
        // A step can cross a cell, so each column is assigned to the floor height at which its points start.
        let lowest = neighbours.clone().fold(own_height, f64::min);
        let mut heights = voxels.iter().map(|voxel| voxel.get_position_from([0; 3])[2] * self.grid.voxel_size);
        let bottom = heights.find(|&height| height > lowest - MAX_DEPTH).unwrap_or(own_height);
        let is_at_bottom =
            |height: &f64| (height - bottom).abs() < MAX_STEP / 2.0 && (height - own_height).abs() > MAX_STEP;
        let has_own_floor = (bottom - own_height).abs() < MAX_STEP / 2.0;
        if let Some(height) = neighbours.clone().find(is_at_bottom).filter(|_| !has_own_floor) {
            return Some([height, top]);
        }
        let position = self.grid.locate_in_cell(column);
        let (weight_sum, height_sum) = list_neighbours([0, 0], 1).fold((0.0, 0.0), |sums, offset| {
            let height = self.get([cell[0] + offset[0], cell[1] + offset[1]]).map(|[height, _]| height);
            let Some(height) = height.filter(|height| (height - own_height).abs() <= MAX_STEP) else { return sums };
            let weight: f64 =
                (0..2).map(|axis| (1.0 - (position[axis] - 0.5 - f64::from(offset[axis])).abs()).max(0.0)).product();
            (sums.0 + weight, sums.1 + weight * height)
        });
        Some([height_sum / weight_sum, top])
    }

    fn flatten_block(&self, index: Index, block: &Block, partition: &Partition, fingerprint: u64) -> FlatBlock {
        let (bounds, voxel_size) = (self.grid.get_block_bounds(index), self.grid.voxel_size);
        let locate = |voxel: &Voxel| {
            ((voxel.cell[0] - bounds.low[0]) * bounds.extent(1) + voxel.cell[1] - bounds.low[1]) as usize
        };
        // For each column, the floor's z and the range of z that is kept, in voxels.
        let mut columns = vec![(0.0, f64::NEG_INFINITY..f64::NEG_INFINITY); bounds.extent(0).pow(2) as usize];
        for voxels in block.voxels.columns() {
            if let Some([floor, top]) = self.resolve_column(voxels) {
                columns[locate(&voxels[0])] = (floor / voxel_size, (floor - MAX_DEPTH) / voxel_size..top / voxel_size);
            }
        }
        let is_unchanged = block.voxels.as_slice().iter().all(|voxel| {
            let ((floor, kept), z) = (&columns[locate(voxel)], f64::from(voxel.cell[2]));
            *floor == 0.0 && kept.contains(&z) && kept.contains(&(z + 1.0))
        });
        if is_unchanged {
            let (voxels, kept_count) = (block.voxels.clone(), partition.count_points(index));
            return FlatBlock {
                fingerprint,
                footprints: compute_footprints(&voxels, self.grid),
                voxels,
                kept_count,
                below_count: 0,
            };
        }
        let (mut kept_count, mut below_count) = (0, 0);
        let points = partition.list_points(index).filter_map(|point| {
            let ((floor, kept), z) = (&columns[locate(&point)], point.get_position_from([0; 3])[2]);
            kept_count += usize::from(kept.contains(&z));
            below_count += usize::from(z < kept.start);
            kept.contains(&z).then(|| point.translate_z(-floor))
        });
        let voxels = Voxels::downsample(points, voxel_size, usize::MAX).filter(|voxels| *voxels != *block.voxels);
        let voxels = voxels.map_or_else(|| block.voxels.clone(), Arc::new);
        FlatBlock { fingerprint, footprints: compute_footprints(&voxels, self.grid), voxels, kept_count, below_count }
    }
}
