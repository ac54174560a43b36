//! Fuses sensor views into one cloud of bounded size, with free-space carving.

use groundcap_scene::Scan;
use nalgebra::{Isometry3, Point3, Vector3};
use rustc_hash::FxHashMap;

use super::MapError;
use super::depth_map::{DepthMap, MIN_RANGE};

/// A block is a cube with a side of 8 cells.
const BLOCK_BITS: u32 = 3;
const BLOCK_SIDE: i32 = 1 << BLOCK_BITS;
/// The minimum cell count of a block in the capacity accounting, which covers the memory of its index.
const BLOCK_COST: usize = 16;
/// The maximum absolute cell coordinate. Points beyond it are dropped.
const MAX_CELL: f64 = (1 << 30) as f64;
/// The maximum weight of a cell's running mean, in points.
const MAX_WEIGHT: u8 = 64;
/// A cell is removed after this many consecutive free-space observations.
const MAX_MISSES: u8 = 3;

#[derive(Default)]
struct Cell {
    /// The position in cells, relative to the block's corner.
    position: Vector3<f32>,
    colour: Option<Vector3<f32>>,
    weight: u8,
    misses: u8,
    /// The cell's offset in the block's index.
    offset: u16,
}

struct Block {
    corner: [i32; 3],
    cells: Vec<Cell>,
    /// For each offset in the block, the one-based index of its cell, or zero if it is empty.
    index: Box<[u16; 1 << (3 * BLOCK_BITS)]>,
    last_view: u64,
}

/// The points of a view, grouped into consecutive runs within one block.
struct Hits {
    points: Vec<Hit>,
    /// The block index and the start offset of each run.
    runs: Vec<(usize, usize)>,
}

/// A point of a view, and the cell that contains it.
struct Hit {
    offset: u16,
    /// The position in cells, relative to the block's corner.
    position: Vector3<f32>,
    colour: Option<[u8; 3]>,
}

pub struct Accumulator {
    cell_size: f64,
    pub max_range: f64,
    capacity: usize,
    blocks: Vec<Block>,
    block_indices: FxHashMap<[i32; 3], usize>,
    view_count: u64,
}

impl Accumulator {
    /// Cells are half as wide as the model's voxels, so that rotating the map leaves no empty voxels.
    pub fn new(voxel_size: f32, max_range: f64, capacity: usize) -> Self {
        let cell_size = super::grid::to_exact_voxel_size(voxel_size) / 2.0;
        Self { cell_size, max_range, capacity, blocks: Vec::new(), block_indices: FxHashMap::default(), view_count: 0 }
    }

    /// Adds a view. If `is_sensor_view`, the sensor is at its origin, and cells in its free space are removed.
    pub fn add_scan(&mut self, mut scan: Scan, pose: Isometry3<f64>, is_sensor_view: bool) -> Result<(), MapError> {
        if is_sensor_view {
            scan = scan.into_cloud().into();
        }
        self.view_count += 1;
        let ranges = if is_sensor_view { [MIN_RANGE, self.max_range as f32] } else { [0.0, f32::INFINITY] };
        let hits = self.locate_points(&scan, &pose, ranges);
        let outcome = hits.map(|hits| self.apply_hits(hits, is_sensor_view.then(|| DepthMap::new(&scan.cloud)), &pose));
        self.evict_blocks();
        outcome
    }

    /// Returns one point for each cell, in the accumulator's frame.
    pub fn to_scan(&self) -> Scan {
        let cells = || self.blocks.iter().flat_map(|block| block.cells.iter().map(move |cell| (block.corner, cell)));
        let point = |(corner, cell): ([i32; 3], &Cell)| {
            ((Vector3::from(corner).cast::<f64>() + cell.position.cast()) * self.cell_size).into()
        };
        let positions: Vec<[f64; 3]> = cells().map(point).collect();
        let bytes = |colour: Option<Vector3<f32>>| {
            colour.map_or([128; 3], |colour| colour.map(|mean| (mean + 0.5) as u8).into())
        };
        let has_colour = cells().any(|(_, cell)| cell.colour.is_some());
        let colours = has_colour.then(|| cells().map(|(_, cell)| bytes(cell.colour)).collect());
        Scan::from_doubles(&positions, colours)
    }

    /// Whether the cell at `point`, or a cell adjacent to it along an axis, is occupied.
    pub fn is_occupied_near(&self, point: Point3<f64>) -> bool {
        let centre =
            point.coords.map(|coordinate| (coordinate / self.cell_size).floor().clamp(-MAX_CELL, MAX_CELL) as i32);
        (0..3).flat_map(|axis| [-1, 0, 1].map(|step| centre + Vector3::ith(axis, step))).any(|cell| {
            let [x, y, z] = cell.map(|coordinate| coordinate & (BLOCK_SIDE - 1)).into();
            let block = self.block_indices.get(&<[i32; 3]>::from(cell.map(|coordinate| coordinate & -BLOCK_SIDE)));
            block.is_some_and(|&block| self.blocks[block].index[((x * BLOCK_SIDE + y) * BLOCK_SIDE + z) as usize] != 0)
        })
    }

    /// Finds the cells of the points whose distance from the scan's origin lies within `ranges`.
    fn locate_points(&mut self, scan: &Scan, pose: &Isometry3<f64>, ranges: [f32; 2]) -> Result<Hits, MapError> {
        let rotation = pose.rotation.to_rotation_matrix().into_inner() / self.cell_size;
        // The shift makes every coordinate positive, so that truncation rounds down.
        let shift = (pose * Point3::from(scan.origin)).coords / self.cell_size + Vector3::repeat(MAX_CELL);
        let squared_ranges = ranges[0] * ranges[0]..=ranges[1] * ranges[1];
        // Consecutive points are usually in the same block.
        let (mut hits, mut last) = (Hits { points: Vec::with_capacity(scan.cloud.len()), runs: Vec::new() }, None);
        for (index, &[x, y, z]) in scan.cloud.positions.iter().enumerate() {
            let along =
                |i| rotation[(i, 0)] * f64::from(x) + rotation[(i, 1)] * f64::from(y) + rotation[(i, 2)] * f64::from(z);
            let exact = [along(0) + shift.x, along(1) + shift.y, along(2) + shift.z];
            let is_in_reach = exact.iter().all(|value| (0.0..2.0 * MAX_CELL).contains(value));
            if !is_in_reach || !squared_ranges.contains(&(x * x + y * y + z * z)) {
                continue;
            }
            let [i, j, k] = [exact[0] as i32, exact[1] as i32, exact[2] as i32];
            let corner = (i & -BLOCK_SIDE, j & -BLOCK_SIDE, k & -BLOCK_SIDE);
            if last.replace(corner) != Some(corner) {
                let block = self.get_or_insert_block(<[i32; 3]>::from(corner).map(|cell| cell - MAX_CELL as i32))?;
                hits.runs.push((block, hits.points.len()));
            }
            let offset = ((i - corner.0) * BLOCK_SIDE + j - corner.1) * BLOCK_SIDE + k - corner.2;
            let within = |axis: usize, corner: i32| (exact[axis] - f64::from(corner)) as f32;
            let position = Vector3::new(within(0, corner.0), within(1, corner.1), within(2, corner.2));
            let colour = scan.cloud.colours.as_ref().map(|colours| colours[index]);
            hits.points.push(Hit { offset: offset as u16, position, colour });
        }
        Ok(hits)
    }

    /// Returns the index of the block at `corner`, which it creates if necessary.
    fn get_or_insert_block(&mut self, corner: [i32; 3]) -> Result<usize, MapError> {
        let block = *self.block_indices.entry(corner).or_insert_with(|| {
            self.blocks.push(Block { corner, cells: Vec::new(), index: Box::new([0; _]), last_view: 0 });
            self.blocks.len() - 1
        });
        self.blocks[block].last_view = self.view_count;
        if self.blocks.len() / 2 > self.capacity / BLOCK_COST { Err(MapError::TooLarge) } else { Ok(block) }
    }

    /// Carves each block and then fuses its points, so that its cells are loaded into the cache once.
    fn apply_hits(&mut self, Hits { points, runs }: Hits, depths: Option<DepthMap>, pose: &Isometry3<f64>) {
        let ends = runs.iter().skip(1).map(|run| run.1).chain([points.len()]);
        let mut runs: Vec<_> =
            runs.iter().zip(ends).map(|(&(block, start), end)| (block, &points[start..end])).collect();
        runs.sort_by_key(|run| run.0);
        let mut runs = runs.into_iter().peekable();

        let to_sensor = pose.inverse();
        let step = to_sensor.rotation.to_rotation_matrix().into_inner() * self.cell_size;
        let (small_step, max_range) = (step.cast::<f32>(), self.max_range as f32);
        let to_middle = small_step * Vector3::repeat(BLOCK_SIDE as f32 / 2.0);
        let radius = to_middle.norm();
        for (block_index, block) in self.blocks.iter_mut().enumerate() {
            let corner =
                (step * Vector3::from(block.corner).cast::<f64>() + to_sensor.translation.vector).cast::<f32>();
            if let Some(depths) = &depths
                && (corner + to_middle).norm() < max_range + radius
                && depths.may_cover(corner + to_middle, radius)
            {
                block.carve_cells(|position| depths.is_free_space(corner + small_step * position));
            }
            while let Some((_, hits)) = runs.next_if(|run| run.0 == block_index) {
                hits.iter().for_each(|hit| block.get_or_insert_cell(hit.offset).fuse_hit(hit));
            }
        }
    }

    /// Evicts the empty blocks and, above the capacity, the least recently observed ones.
    fn evict_blocks(&mut self) {
        let before = self.blocks.len();
        self.blocks.retain(|block| !block.cells.is_empty());
        let cost = |block: &Block| block.cells.len().max(BLOCK_COST);
        let mut total: usize = self.blocks.iter().map(cost).sum();
        if total > self.capacity {
            self.blocks.sort_by_key(|block| std::cmp::Reverse(block.last_view));
        }
        while total > self.capacity {
            total -= self.blocks.pop().map_or(total, |block| cost(&block));
        }
        if self.blocks.len() < before {
            self.block_indices.clear();
            self.block_indices.extend(self.blocks.iter().map(|block| block.corner).zip(0..));
        }
    }
}

impl Block {
    /// Returns the cell at `offset`, which it creates if necessary.
    fn get_or_insert_cell(&mut self, offset: u16) -> &mut Cell {
        let number = &mut self.index[usize::from(offset)];
        if *number == 0 {
            self.cells.push(Cell { offset, ..Cell::default() });
            *number = self.cells.len() as u16;
        }
        &mut self.cells[usize::from(*number) - 1]
    }

    fn carve_cells(&mut self, is_seen_through: impl Fn(Vector3<f32>) -> bool) {
        self.cells.iter_mut().for_each(|cell| cell.misses += u8::from(is_seen_through(cell.position)));
        if self.cells.iter().any(|cell| cell.misses >= MAX_MISSES) {
            self.cells.retain(|cell| cell.misses < MAX_MISSES);
            self.index.fill(0);
            self.cells.iter().zip(1..).for_each(|(cell, number)| self.index[usize::from(cell.offset)] = number);
        }
    }
}

impl Cell {
    fn fuse_hit(&mut self, hit: &Hit) {
        self.weight = (self.weight + 1).min(MAX_WEIGHT);
        self.misses = 0;
        let gain = 1.0 / f32::from(self.weight);
        self.position += (hit.position - self.position) * gain;
        if let Some([red, green, blue]) = hit.colour {
            let new = Vector3::new(red.into(), green.into(), blue.into());
            self.colour = Some(self.colour.map_or(new, |old| old + (new - old) * gain));
        }
    }
}

#[cfg(test)]
mod tests {
    use groundcap_scene::Cloud;

    use super::*;

    /// Returns a depth view along x of a wall at 3 m, optionally with a board at 1.5 m in front of it.
    fn make_view(with_board: bool) -> Scan {
        let pixel = |index: i32| {
            let [y, z] = [index % 100, index / 100].map(|pixel| (pixel - 50) as f32 / 100.0);
            let depth = if with_board && y.abs() < 0.2 && z.abs() < 0.2 { 1.5 } else { 3.0 };
            [depth, y * depth, z * depth]
        };
        Cloud { positions: (0..10_000).map(pixel).chain([[0.0; 3], [9.0, 0.0, 8.0]]).collect(), colours: None }.into()
    }

    fn count_points(accumulator: &Accumulator, xs: std::ops::Range<f64>) -> usize {
        accumulator.to_scan().positions().filter(|point| xs.contains(&point[0])).count()
    }

    #[test]
    fn free_space_cells_are_carved_and_occluded_cells_are_kept() {
        let mut accumulator = Accumulator::new(0.05, 6.0, usize::MAX);
        let pose = Isometry3::translation(10.0, 0.0, 0.0);
        accumulator.add_scan(make_view(false), pose, true).unwrap();
        (0..5).for_each(|_| accumulator.add_scan(make_view(true), pose, true).unwrap());
        assert_eq!(count_points(&accumulator, 12.9..13.1), 10_000);
        assert!(count_points(&accumulator, 11.4..11.6) > 400);
        (0..3).for_each(|_| accumulator.add_scan(make_view(false), pose, true).unwrap());
        assert_eq!(count_points(&accumulator, 0.0..100.0), 10_000);
    }

    #[test]
    fn least_recently_observed_blocks_are_evicted_at_capacity() {
        let mut accumulator = Accumulator::new(0.05, 6.0, 25_000);
        for stop in 0..4 {
            accumulator
                .add_scan(make_view(false), Isometry3::translation(f64::from(stop) * 20.0, 0.0, 0.0), true)
                .unwrap();
        }
        assert_eq!((count_points(&accumulator, 0.0..10.0), count_points(&accumulator, 40.0..70.0)), (0, 20_000));
        assert!(count_points(&accumulator, 0.0..70.0) <= 25_000);
    }

    #[test]
    fn scattered_view_is_rejected_without_side_effects() {
        let mut accumulator = Accumulator::new(0.05, 6.0, 25_000);
        accumulator.add_scan(make_view(false), Isometry3::identity(), true).unwrap();
        let before = accumulator.to_scan();
        let positions = (0..10_000).map(|index| [3.0, (index % 100) as f32, (index / 100) as f32]).collect();
        let scattered = Cloud { positions, colours: None }.into();
        assert_eq!(accumulator.add_scan(scattered, Isometry3::identity(), false), Err(MapError::TooLarge));
        assert_eq!(accumulator.to_scan(), before);
    }
}
