//! Integer geometry of the floor plan: rectangles of voxel columns, and their grouping into cells and blocks.

/// The side of a terrain cell in metres.
pub const CELL_SIDE: f64 = 0.2;
pub const CELL_AREA: f64 = CELL_SIDE * CELL_SIDE;
/// The number of terrain cells along a side of a block.
pub const CELLS_PER_BLOCK: i32 = 12;
/// The side of a planar patch in metres.
const PATCH_SIDE: f64 = 0.3;
const UNBOUNDED: i32 = (1 << 30) + (1 << 29);

/// The x and y index of a voxel column, of a terrain cell or of a block.
pub type Index = [i32; 2];

/// A rectangle of voxel columns, from `low` (inclusive) to `high` (exclusive).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rectangle {
    pub low: Index,
    pub high: Index,
}

impl Rectangle {
    pub const PLANE: Self = Self { low: [-UNBOUNDED; 2], high: [UNBOUNDED; 2] };

    pub fn expand(self, margin: i32) -> Self {
        Self { low: self.low.map(|low| low - margin), high: self.high.map(|high| high + margin) }
    }

    #[inline]
    pub fn contains(&self, column: Index) -> bool {
        (0..2).all(|axis| (self.low[axis]..self.high[axis]).contains(&column[axis]))
    }

    pub fn centre(&self) -> Index {
        [0, 1].map(|axis| self.low[axis].midpoint(self.high[axis]))
    }

    pub fn intersect(self, other: Self) -> Self {
        Self {
            low: [0, 1].map(|axis| self.low[axis].max(other.low[axis])),
            high: [0, 1].map(|axis| self.high[axis].min(other.high[axis])),
        }
    }

    pub fn extent(&self, axis: usize) -> i32 {
        self.high[axis] - self.low[axis]
    }
}

/// How voxel columns are grouped into terrain cells and blocks.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The voxel size, in metres.
    pub voxel_size: f64,
    /// The side length of a terrain cell, in voxels.
    pub cell_side: i32,
    pub patch_side: i32,
    /// The offset of the groups in voxels, so that a surface at zero is not split between two groups.
    pub offset: i32,
}

impl Grid {
    pub fn new(voxel_size: f64) -> Self {
        let patch_side = ((PATCH_SIDE / voxel_size).round() as i32).max(3);
        Self {
            voxel_size,
            cell_side: ((CELL_SIDE / voxel_size).round() as i32).max(2),
            patch_side,
            offset: patch_side / 2,
        }
    }

    /// Converts `metres` to the nearest integer number of voxels.
    pub fn to_voxels(self, metres: f64) -> i32 {
        (metres / self.voxel_size).round() as i32
    }

    pub fn locate_column(self, point: [f64; 2]) -> Index {
        point.map(|coordinate| {
            (coordinate / self.voxel_size).floor().clamp(-f64::from(UNBOUNDED), UNBOUNDED.into()) as i32
        })
    }

    #[inline]
    pub fn locate_cell(self, column: Index) -> Index {
        column.map(|column| (column + self.offset).div_euclid(self.cell_side))
    }

    #[inline]
    pub fn locate_block(self, column: Index) -> Index {
        column.map(|column| (column + self.offset).div_euclid(self.cell_side * CELLS_PER_BLOCK))
    }

    /// Returns the position of a column's centre within its cell, from 0 to 1 along each axis.
    #[inline]
    pub fn locate_in_cell(self, column: Index) -> [f64; 2] {
        column.map(|column| {
            (f64::from((column + self.offset).rem_euclid(self.cell_side)) + 0.5) / f64::from(self.cell_side)
        })
    }

    pub fn get_block_bounds(self, block: Index) -> Rectangle {
        let side = self.cell_side * CELLS_PER_BLOCK;
        let low = block.map(|index| index * side - self.offset);
        Rectangle { low, high: low.map(|low| low + side) }
    }
}

/// Returns the indices within `radius` of `centre` along both axes, `centre` included.
#[inline]
pub fn list_neighbours([x, y]: Index, radius: i32) -> impl Iterator<Item = Index> + Clone {
    (x - radius..=x + radius).flat_map(move |x| (y - radius..=y + radius).map(move |y| [x, y]))
}

/// Returns the four indices that share an edge with `centre`.
#[inline]
pub fn list_adjacent_cells([x, y]: Index) -> [Index; 4] {
    [[x - 1, y], [x + 1, y], [x, y - 1], [x, y + 1]]
}

/// Converts an f32 voxel size to the f64 of its decimal form, so that distant voxels align with the source map's grid.
pub fn to_exact_voxel_size(voxel_size: f32) -> f64 {
    (f64::from(voxel_size) * 1e6).round() / 1e6
}
