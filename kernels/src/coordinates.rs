//! Coordinates of sparse voxel grids, and the kernel maps of sparse convolutions.

use std::sync::{Arc, OnceLock};

use candle_core::{Result, bail};

use crate::Index;
use crate::cpu::sparse::Block;
use crate::neighbour_table::NONE;

const AXIS_BITS: usize = 14;
const AXIS_MASK: i64 = (1 << AXIS_BITS) - 1;
const MAX_BATCH_SIZE: u32 = 1 << 20;
/// Maximum coordinate on an axis. The next value is reserved, so that a neighbour offset never wraps to a valid key.
pub const MAX_COORDINATE: u32 = AXIS_MASK as u32 - 1;

/// A voxel's x, y and z coordinates, and its batch index. Voxels of different batch items are never neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VoxelCoordinate {
    pub batch_index: u32,
    pub cell: [u32; 3],
}

impl VoxelCoordinate {
    fn to_key(self) -> i64 {
        self.cell.iter().rev().fold(i64::from(self.batch_index), |key, &value| key << AXIS_BITS | i64::from(value))
    }

    fn from_key(key: i64) -> Self {
        let cell = [0, 1, 2].map(|axis| (key >> (axis * AXIS_BITS) & AXIS_MASK) as u32);
        Self { batch_index: (key >> (3 * AXIS_BITS)) as u32, cell }
    }
}

/// Unique coordinates, sorted by batch index, z, y and x. Each corresponds to one feature row.
#[derive(Clone)]
pub struct SparseCoordinates {
    keys: Vec<i64>,
}

impl SparseCoordinates {
    /// Sorts and deduplicates `coordinates`. Also returns the row index of each input coordinate.
    pub fn from_coordinates(coordinates: impl IntoIterator<Item = VoxelCoordinate>) -> Result<(Self, Vec<u32>)> {
        let validate = |(coordinate, index): (VoxelCoordinate, u32)| {
            if coordinate.batch_index >= MAX_BATCH_SIZE || coordinate.cell.iter().any(|&value| value > MAX_COORDINATE) {
                bail!("{coordinate:?}: cell must be at most {MAX_COORDINATE} and batch_index below {MAX_BATCH_SIZE}")
            }
            Ok((coordinate.to_key(), index))
        };
        let mut order = coordinates.into_iter().zip(0..).map(validate).collect::<Result<Vec<_>>>()?;
        order.sort_unstable_by_key(|&(key, _)| key);
        let (mut keys, mut rows) = (Vec::new(), vec![0; order.len()]);
        for duplicates in order.chunk_by(|a, b| a.0 == b.0) {
            duplicates.iter().for_each(|&(_, index)| rows[index as usize] = keys.len() as u32);
            keys.push(duplicates[0].0);
        }
        Ok((Self { keys }, rows))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = VoxelCoordinate> {
        self.keys.iter().map(|&key| VoxelCoordinate::from_key(key))
    }

    /// Returns `[coordinates, 27]`: the row at each offset in -1..=1 per axis, with x varying fastest.
    pub(crate) fn build_neighbour_table(&self) -> Vec<u32> {
        let mut table = vec![NONE; 27 * self.keys.len()];
        // The keys are sorted, so the start index of each of the nine lines along x increases monotonically.
        let mut starts = [0; 9];
        let steps: [i64; 9] = std::array::from_fn(|line| {
            ((line as i64 / 3 - 1) << (2 * AXIS_BITS)) + ((line as i64 % 3 - 1) << AXIS_BITS) - 1
        });
        for (key, lines) in self.keys.iter().zip(table.as_chunks_mut::<27>().0) {
            for ((start, step), line) in starts.iter_mut().zip(steps).zip(lines.as_chunks_mut::<3>().0) {
                let first = key + step;
                *start += self.keys[*start..].iter().take_while(|&&other| other < first).count();
                for (row, other) in (*start as u32..).zip(&self.keys[*start..]).take_while(|(_, key)| **key < first + 3)
                {
                    line[(other - first) as usize] = row;
                }
            }
        }
        table
    }

    /// Returns the kernel map of a 3 x 3 x 3 submanifold convolution.
    pub fn build_submanifold_map(&self) -> KernelMap {
        let table = Table::new(self.build_neighbour_table(), 27);
        KernelMap { forward: table.clone(), backward: table, is_mirrored: true }
    }

    /// Returns the coordinates at half the resolution, and the kernel map of the 2 x 2 x 2 strided convolution to them.
    pub fn downsample(&self) -> Result<(Self, KernelMap)> {
        let (coarse, parents) = Self::from_coordinates(
            self.iter()
                .map(|coordinate| VoxelCoordinate { cell: coordinate.cell.map(|value| value / 2), ..coordinate }),
        )?;
        let (mut down, mut up) = (vec![NONE; 8 * coarse.keys.len()], vec![NONE; 8 * parents.len()]);
        for ((row, coordinate), parent) in self.iter().enumerate().zip(parents) {
            let offset = coordinate.cell.iter().rev().fold(0, |offset, value| 2 * offset + *value as usize % 2);
            down[8 * parent as usize + offset] = row as u32;
            up[8 * row + offset] = parent;
        }
        Ok((coarse, KernelMap { forward: Table::new(down, 8), backward: Table::new(up, 8), is_mirrored: false }))
    }
}

/// For each output row of a convolution, the input row at each kernel offset.
#[derive(Clone)]
pub struct KernelMap {
    pub(crate) forward: Arc<Table>,
    /// For each input row, the output row at each kernel offset.
    pub(crate) backward: Arc<Table>,
    /// Whether `backward` lists the offsets in reverse order.
    pub(crate) is_mirrored: bool,
}

impl KernelMap {
    /// Returns the map of the transposed convolution, which upsamples if this map downsamples.
    pub fn transpose(&self) -> Self {
        Self { forward: self.backward.clone(), backward: self.forward.clone(), ..*self }
    }
}

pub(crate) struct Table {
    /// `[rows, offsets]`.
    pub index: Index,
    pub offsets: usize,
    blocks: OnceLock<Vec<Block>>,
}

impl Table {
    fn new(index: Vec<u32>, offsets: usize) -> Arc<Self> {
        Arc::new(Self { index: index.into(), offsets, blocks: OnceLock::new() })
    }

    pub fn row_count(&self) -> usize {
        self.index.len() / self.offsets
    }

    /// Returns the blocked layout that the CPU reads. It is built once, and shared by all convolutions of a level.
    pub fn get_blocks(&self) -> Result<&[Block]> {
        let index = self.index.to_host()?;
        Ok(self.blocks.get_or_init(|| Block::from_table(index, self.offsets)))
    }
}
