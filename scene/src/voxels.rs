//! Voxel downsampling whose result is independent of the order of the points.

use nalgebra::{Isometry3, Matrix4};
use rustc_hash::FxHashMap;

use crate::{Cloud, Scan};

/// Positions are integers in units of 1/256 of a cell, so that their sums do not depend on their order.
const FRACTION_BITS: u32 = 8;
const FRACTIONS: f64 = (1 << FRACTION_BITS) as f64;
/// The maximum absolute cell coordinate; points beyond it are dropped. The margin keeps cell arithmetic from
/// overflowing.
const MAX_CELL: f64 = (1 << 30) as f64;
/// The maximum point count per cell, which keeps the sums of bytes within 32 bits.
const MAX_COUNT: u32 = 1 << 23;
/// Points per batch. Short loops over a batch let the CPU overlap cache misses.
const BATCH_SIZE: usize = 512;
const GREY: [u8; 3] = [128; 3];

/// The mean of the points in one cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Voxel {
    pub cell: [i32; 3],
    fraction: [u8; 3],
    pub colour: Option<[u8; 3]>,
    /// The point count, saturating at 255.
    pub point_count: u8,
}

impl Voxel {
    /// Returns the position in cells, relative to the minimum corner of the cell `origin`.
    pub fn get_position_from(&self, origin: [i32; 3]) -> [f64; 3] {
        // An offset of half a fixed-point unit keeps the position strictly inside the cell.
        let within = |axis: usize| (f64::from(self.fraction[axis]) + 0.5) / FRACTIONS;
        [0, 1, 2].map(|axis| f64::from(self.cell[axis]) - f64::from(origin[axis]) + within(axis))
    }

    /// Returns the voxel translated along z by `cells`, which need not be a whole number.
    #[inline]
    pub fn translate_z(mut self, cells: f64) -> Self {
        let fractions =
            (i64::from(self.cell[2]) << FRACTION_BITS) + i64::from(self.fraction[2]) + (cells * FRACTIONS) as i64;
        (self.cell[2], self.fraction[2]) = (to_cell(fractions), fractions as u8);
        self
    }
}

/// Voxels sorted by x, then y, then z.
#[derive(Clone, Debug, PartialEq)]
pub struct Voxels {
    /// The side of a cell in metres.
    pub size: f64,
    voxels: Vec<Voxel>,
}

#[derive(Default)]
struct Sums {
    fraction: [u32; 3],
    count: u32,
    colour: [u32; 3],
    coloured: u32,
}

impl Voxels {
    /// Computes the mean of `points` in each cell. Returns `None` as soon as there are more than `limit` voxels.
    pub fn downsample(mut points: impl Iterator<Item = Voxel>, size: f64, limit: usize) -> Option<Self> {
        let mut slots = FxHashMap::<(i32, i32, i32), u32>::default();
        let mut sums = Vec::<Sums>::new();
        let (mut batch, mut batch_slots) = (Vec::with_capacity(BATCH_SIZE), Vec::with_capacity(BATCH_SIZE));
        loop {
            batch.extend(points.by_ref().take(BATCH_SIZE));
            if batch.is_empty() {
                break;
            }
            batch_slots.extend(batch.iter().map(|point| {
                let next = slots.len() as u32;
                *slots.entry(point.cell.into()).or_insert(next)
            }));
            if slots.len() > limit {
                return None;
            }
            sums.resize_with(slots.len(), Sums::default);
            batch.drain(..).zip(batch_slots.drain(..)).for_each(|(point, slot)| sums[slot as usize].add(point));
        }
        Some(Self::from_unique_voxels(
            slots.into_iter().map(|(cell, slot)| sums[slot as usize].compute_mean(cell.into())).collect(),
            size,
        ))
    }

    /// `voxels` must have distinct cells.
    pub fn from_unique_voxels(mut voxels: Vec<Voxel>, size: f64) -> Self {
        voxels.sort_by_key(|voxel| voxel.cell);
        Self { size, voxels }
    }

    pub fn as_slice(&self) -> &[Voxel] {
        &self.voxels
    }

    pub fn len(&self) -> usize {
        self.voxels.len()
    }

    pub fn is_empty(&self) -> bool {
        self.voxels.is_empty()
    }

    /// Returns the position of `voxel` in metres.
    pub fn get_position(&self, voxel: &Voxel) -> [f64; 3] {
        voxel.get_position_from([0; 3]).map(|cells| cells * self.size)
    }

    pub fn get(&self, cell: [i32; 3]) -> Option<&Voxel> {
        self.voxels.binary_search_by_key(&cell, |voxel| voxel.cell).ok().map(|index| &self.voxels[index])
    }

    /// Iterates over the vertical columns of voxels, each in ascending order of z.
    pub fn columns(&self) -> impl Iterator<Item = &[Voxel]> {
        self.voxels.chunk_by(|a, b| a.cell[..2] == b.cell[..2])
    }

    pub fn retain(&mut self, keep: impl FnMut(&Voxel) -> bool) {
        self.voxels.retain(keep);
    }

    /// Whether most voxels have a colour, and the colours vary. Mappers write a constant colour if they have none.
    pub fn has_colour(&self) -> bool {
        let colours = || self.voxels.iter().filter_map(|voxel| voxel.colour);
        let first = colours().next();
        colours().any(|colour| Some(colour) != first) && 2 * colours().count() >= self.len()
    }

    /// Converts the voxels to points, relative to the minimum corner of the cell `origin`.
    pub fn to_cloud(&self, origin: [i32; 3]) -> Cloud {
        let position = |voxel: &Voxel| voxel.get_position_from(origin).map(|cells| (cells * self.size) as f32);
        let colours = || self.voxels.iter().map(|voxel| voxel.colour.unwrap_or(GREY)).collect();
        Cloud { positions: self.voxels.iter().map(position).collect(), colours: self.has_colour().then(colours) }
    }
}

/// Maps the points of a scan to voxel cells.
pub struct Locator<'a> {
    scan: &'a Scan,
    /// Transforms the scan's coordinates to fractions of a cell.
    matrix: Matrix4<f64>,
}

impl<'a> Locator<'a> {
    /// `size` is the cell size, and `pose` transforms the scan to the grid's frame.
    pub fn new(scan: &'a Scan, pose: Isometry3<f64>, size: f64) -> Self {
        Self { scan, matrix: pose.to_homogeneous() * (FRACTIONS / size) }
    }

    /// Returns the scan's point at `index` as a voxel, or `None` if it is out of range.
    #[inline(always)]
    pub fn locate_point(&self, index: usize) -> Option<Voxel> {
        let [x, y, z] =
            [self.compute_fractions(index, 0)?, self.compute_fractions(index, 1)?, self.compute_fractions(index, 2)?];
        let colour = self.scan.cloud.colours.as_ref().map(|colours| colours[index]);
        Some(Voxel {
            cell: [to_cell(x), to_cell(y), to_cell(z)],
            fraction: [x as u8, y as u8, z as u8],
            colour,
            point_count: 1,
        })
    }

    /// Returns only the x and y coordinates of a point's cell.
    #[inline(always)]
    pub fn locate_column(&self, index: usize) -> Option<[i32; 2]> {
        Some([to_cell(self.compute_fractions(index, 0)?), to_cell(self.compute_fractions(index, 1)?)])
    }

    #[inline(always)]
    fn compute_fractions(&self, index: usize, axis: usize) -> Option<i64> {
        let (Scan { origin, cloud, .. }, matrix) = (self.scan, &self.matrix);
        let term = |at: usize| matrix[(axis, at)] * (origin[at] + f64::from(cloud.positions[index][at]));
        let exact = term(0) + term(1) + term(2) + matrix[(axis, 3)];
        // Rounding assigns a point on a cell's face to the same cell deterministically.
        (exact.abs() < MAX_CELL * FRACTIONS).then(|| (exact + 0.5_f64.copysign(exact)) as i64)
    }
}

#[inline]
fn to_cell(fractions: i64) -> i32 {
    (fractions >> FRACTION_BITS) as i32
}

impl Sums {
    fn add(&mut self, Voxel { fraction, colour, .. }: Voxel) {
        let add = |sums: &mut [u32; 3], count: &mut u32, bytes: [u8; 3]| {
            if *count < MAX_COUNT {
                *sums = [0, 1, 2].map(|index| sums[index] + u32::from(bytes[index]));
                *count += 1;
            }
        };
        add(&mut self.fraction, &mut self.count, fraction);
        if let Some(colour) = colour {
            add(&mut self.colour, &mut self.coloured, colour);
        }
    }

    fn compute_mean(&self, cell: [i32; 3]) -> Voxel {
        let mean = |sums: [u32; 3], count: u32| sums.map(|sum| ((sum + count / 2) / count) as u8);
        let colour = (self.coloured > 0).then(|| mean(self.colour, self.coloured));
        Voxel { cell, fraction: mean(self.fraction, self.count), colour, point_count: self.count.min(255) as u8 }
    }
}

impl Cloud {
    /// Returns the mean of the points in each voxel of side `size`, sorted by cell.
    pub fn voxel_downsample(&self, size: f32) -> Cloud {
        let scan = Scan::from(self.clone());
        let locator = Locator::new(&scan, Isometry3::identity(), size.into());
        let voxels = Voxels::downsample(
            (0..self.len()).filter_map(|index| locator.locate_point(index)),
            size.into(),
            usize::MAX,
        );
        voxels.map(|voxels| voxels.to_cloud([0; 3])).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_scattered_cloud() -> Cloud {
        let position = |index: u32| [0.618, 0.414, 0.732].map(|step: f32| (index as f32 * step).sin() * 0.3);
        let colours = (0..5000_u32).map(|index| [index as u8, (index / 7) as u8, 3]).collect();
        Cloud { positions: (0..5000).map(position).collect(), colours: Some(colours) }
    }

    #[test]
    fn downsampling_is_independent_of_point_order() {
        let mut reversed = make_scattered_cloud();
        reversed.positions.reverse();
        reversed.colours.as_mut().unwrap().reverse();
        assert!(reversed.voxel_downsample(0.05).len() < 2000);
        assert_eq!(reversed.voxel_downsample(0.05), make_scattered_cloud().voxel_downsample(0.05));
    }

    #[test]
    fn points_on_cell_faces_are_preserved() {
        let positions = (-200..200).map(|step| [step as f32 * 0.05, 0.0, 0.0]).collect();
        assert_eq!(Cloud { positions, colours: None }.voxel_downsample(0.05).len(), 400);
    }

    #[test]
    fn downsampling_fails_past_its_limit() {
        let scan = Scan::from(make_scattered_cloud());
        let locator = Locator::new(&scan, Isometry3::identity(), 0.05);
        let downsample =
            |limit| Voxels::downsample((0..5000).filter_map(|index| locator.locate_point(index)), 0.05, limit);
        let count = downsample(usize::MAX).unwrap().len();
        assert!(downsample(count).is_some() && downsample(count - 1).is_none());
    }

    #[test]
    fn constant_colour_counts_as_missing() {
        assert_eq!(
            Cloud { colours: Some(vec![[0; 3]; 5000]), ..make_scattered_cloud() }.voxel_downsample(0.05).colours,
            None
        );
    }
}
