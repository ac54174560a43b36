//! Converts nearest-neighbour lists to the offsets that positional encodings take.

use bytemuck::Pod;

use super::NONE;
use crate::cpu::buffer::allocate_uninit;
use crate::cpu::tasks::{get_block_rows, run_tasks};

/// Maximum offset, in cells along each axis, that a lattice code can represent.
pub(crate) const LATTICE_RADIUS: i32 = 3;
const LATTICE_SIDE: i32 = 2 * LATTICE_RADIUS + 1;

/// The `k` nearest neighbours of `centres`, or of every point if `centres` is `None`.
pub(crate) struct NearestNeighbours<'a> {
    pub positions: &'a [[f32; 3]],
    pub indices: &'a [u32],
    pub centres: Option<&'a [u32]>,
    pub k: usize,
}

impl NearestNeighbours<'_> {
    fn centre_count(&self) -> usize {
        self.centres.map_or(self.positions.len(), <[u32]>::len)
    }

    fn get_centre(&self, row: usize) -> u32 {
        self.centres.map_or(row as u32, |centres| centres[row])
    }

    /// Iterates over the neighbours of `centre` and their offsets. A missing neighbour has a zero offset.
    fn iter_neighbours(&self, centre: u32) -> impl Iterator<Item = (u32, [f32; 3])> {
        let origin = self.positions[centre as usize];
        self.indices[centre as usize * self.k..][..self.k].iter().map(move |&neighbour| {
            let position = self.positions.get(neighbour as usize).unwrap_or(&origin);
            (neighbour, [position[0] - origin[0], position[1] - origin[1], position[2] - origin[2]])
        })
    }

    /// Collects `transform(centre, neighbour, offset)` for every neighbour.
    fn map_neighbours<T: Pod + Send>(
        &self,
        transform: impl Fn(u32, u32, [f32; 3]) -> (u32, T) + Sync,
    ) -> (Vec<u32>, Vec<T>) {
        let (count, block) = (self.centre_count() * self.k, get_block_rows(self.k));
        let (mut index, mut values) = (allocate_uninit(count), allocate_uninit(count));
        let blocks = index.chunks_mut(block * self.k).zip(values.chunks_mut(block * self.k));
        run_tasks(4 * count, blocks.zip((0..).step_by(block)), |((index, values), first_row)| {
            for ((index, values), row) in index.chunks_mut(self.k).zip(values.chunks_mut(self.k)).zip(first_row..) {
                let centre = self.get_centre(row);
                for ((index, value), (neighbour, offset)) in
                    index.iter_mut().zip(values).zip(self.iter_neighbours(centre))
                {
                    (*index, *value) = transform(centre, neighbour, offset);
                }
            }
        });
        (index, values)
    }

    pub fn compute_offsets(&self) -> (Vec<u32>, Vec<[f32; 3]>) {
        self.map_neighbours(|_, neighbour, offset| (neighbour, offset))
    }

    /// Returns the neighbour indices, with the centre substituted for missing ones, and their lattice codes.
    pub fn compute_lattice_codes(&self, cells_per_metre: f32) -> (Vec<u32>, Vec<u32>) {
        self.map_neighbours(|centre, neighbour, offset| {
            (
                if neighbour == NONE { centre } else { neighbour },
                quantise_offset(offset.map(|coordinate| coordinate * cells_per_metre)),
            )
        })
    }

    pub fn compute_second_moments(&self) -> Vec<[f32; 6]> {
        let compute_moments = |centre| {
            let mut sums = [0.0; 6];
            for (_, [x, y, z]) in self.iter_neighbours(centre) {
                sums.iter_mut().zip([x * x, y * y, z * z, x * y, x * z, y * z]).for_each(|(sum, term)| *sum += term);
            }
            let scale = 3.0 / (sums[0] + sums[1] + sums[2] + 1e-9);
            sums.map(|sum| sum * scale)
        };
        (0..self.centre_count()).map(|row| compute_moments(self.get_centre(row))).collect()
    }
}

/// Returns the index of the [`generate_lattice_offsets`] entry nearest to `offset`, which is in cells.
fn quantise_offset(offset: [f32; 3]) -> u32 {
    let quantise = |coordinate: f32| ((coordinate + LATTICE_RADIUS as f32 + 0.5) as i32).clamp(0, LATTICE_SIDE - 1);
    offset.into_iter().fold(0, |code, coordinate| code * LATTICE_SIDE + quantise(coordinate)) as u32
}

/// Returns the offset, in cells, of each lattice code.
pub fn generate_lattice_offsets() -> Vec<[f32; 3]> {
    let offset =
        |code: i32| [2, 1, 0].map(|digit| (code / LATTICE_SIDE.pow(digit) % LATTICE_SIDE - LATTICE_RADIUS) as f32);
    (0..LATTICE_SIDE.pow(3)).map(offset).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantise_offset_rounds_and_clamps() {
        let offsets = generate_lattice_offsets();
        assert_eq!(offsets[quantise_offset([0.4, -0.6, 1.7]) as usize], [0.0, -1.0, 2.0]);
        assert_eq!(offsets[quantise_offset([-9.0, 9.0, -0.4]) as usize], [-3.0, 3.0, 0.0]);
    }
}
