//! Neighbour tables, which map each centre to its input rows, and their inverse.

use std::sync::{Arc, OnceLock};

use candle_core::{Result, bail};

use crate::Index;

/// Sentinel index of a missing row.
pub const NONE: u32 = u32::MAX;

/// Maximum neighbours per centre, because an argmax slot is stored in one byte.
const MAX_SLOTS: usize = 256;

/// Returns the largest index plus one, ignoring [`NONE`].
pub fn compute_upper_bound(index: &[u32]) -> usize {
    index.iter().map(|row| row.wrapping_add(1)).max().unwrap_or(0) as usize
}

/// A `[centres, k]` table with a row index, or [`NONE`], in each slot.
pub struct NeighbourTable {
    pub index: Index,
    pub k: usize,
    links: OnceLock<HostNeighbourTable>,
}

impl NeighbourTable {
    pub fn new(index: Index, k: usize) -> Self {
        Self { index, k, links: OnceLock::new() }
    }

    /// Validates the table against `row_count`. Must succeed before any other method is called.
    pub fn validate(&self, operator: &str, row_count: usize) -> Result<()> {
        let (len, k) = (self.index.len(), self.k);
        if !(1..=MAX_SLOTS).contains(&k) || !len.is_multiple_of(k) || u32::try_from(len).is_err() {
            bail!("{operator}: k ({k}) must be in 1..={MAX_SLOTS} and divide the index count ({len})")
        }
        self.index.check_bounds(operator, "index", row_count)
    }

    pub fn centre_count(&self) -> usize {
        self.index.len() / self.k
    }

    pub fn to_host(&self) -> Result<&HostNeighbourTable> {
        let index = self.index.to_host()?;
        Ok(self.links.get_or_init(|| HostNeighbourTable::new(index.clone(), self.k)))
    }
}

/// Host copy of a [`NeighbourTable`].
pub struct HostNeighbourTable {
    pub index: Arc<[u32]>,
    pub k: usize,
    inverse: OnceLock<InverseTable>,
}

/// For each row, the slots that reference it, in CSR layout. It lets a backward pass gather instead of scatter.
pub struct InverseTable {
    starts: Vec<u32>,
    /// `[centre, slot]` pairs.
    entries: Vec<[u32; 2]>,
}

impl HostNeighbourTable {
    pub fn new(index: Arc<[u32]>, k: usize) -> Self {
        Self { index, k, inverse: OnceLock::new() }
    }

    pub fn centre_count(&self) -> usize {
        self.index.len() / self.k
    }

    #[inline(always)]
    pub fn get_neighbours(&self, centre: usize) -> &[u32] {
        &self.index[centre * self.k..][..self.k]
    }

    pub fn get_inverse(&self) -> &InverseTable {
        self.inverse.get_or_init(|| {
            let upper_bound = compute_upper_bound(&self.index);
            let mut starts = vec![0u32; upper_bound + 2];
            self.index.iter().filter(|&&row| row != NONE).for_each(|&row| starts[row as usize + 2] += 1);
            (2..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
            let mut entries = vec![[0; 2]; starts[upper_bound + 1] as usize];
            for (centre, rows) in self.index.chunks(self.k).enumerate() {
                for (slot, &row) in rows.iter().enumerate().filter(|(_, row)| **row != NONE) {
                    let next = &mut starts[row as usize + 1];
                    entries[*next as usize] = [centre as u32, slot as u32];
                    *next += 1;
                }
            }
            InverseTable { starts, entries }
        })
    }
}

impl InverseTable {
    /// Returns the `[centre, slot]` pairs that reference `row`, in ascending order.
    #[inline(always)]
    pub fn get_references(&self, row: usize) -> &[[u32; 2]] {
        match self.starts.get(row..row + 2) {
            Some(&[start, end]) => &self.entries[start as usize..end as usize],
            _ => &[],
        }
    }
}
