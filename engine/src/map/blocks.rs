//! A cloud downsampled in square blocks of its floor plan, so that only the changed blocks of the next cloud are
//! processed.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use foldhash::quality::FixedState;
use groundcap_scene::{Locator, Scan, Voxel, Voxels, select_quantile};
use nalgebra::Isometry3;
use rustc_hash::FxHashMap;

use super::grid::{CELLS_PER_BLOCK, Grid, Index, Rectangle, list_neighbours};
use super::patches::Patches;
use super::profile::{Profile, compute_profiles};
use crate::limits::{MAX_BLOCKS, MAX_EXTENT, MAX_VOXELS};

const SAMPLE_SIZE: usize = 8192;
/// A block with fewer points is treated as outliers, unless an adjacent block reaches this count.
const MIN_BLOCK_POINTS: usize = 16;

/// A scan and the transform of its points to the target frame.
pub type PosedScan<'a> = (&'a Scan, Isometry3<f64>);

/// The downsampled points of one square of the floor plan.
pub struct Block {
    /// The sum of the hashes of those points, which is independent of their order.
    pub fingerprint: u64,
    pub voxels: Arc<Voxels>,
    patches: OnceLock<Patches>,
    profiles: OnceLock<Vec<Profile>>,
}

/// The points of one block.
struct Bucket {
    fingerprint: u64,
    /// The point indices in each scan.
    point_indices: Vec<Vec<u32>>,
}

/// The points of some scans, grouped by block.
pub struct Partition<'a> {
    grid: Grid,
    locators: Vec<Locator<'a>>,
    buckets: BTreeMap<Index, Bucket>,
}

pub struct Blocks {
    pub grid: Grid,
    pub blocks: BTreeMap<Index, Arc<Block>>,
}

impl<'a> Partition<'a> {
    /// Groups the points of `scans`, transformed by `frame`, and drops isolated and remote ones. Returns `None` past `MAX_BLOCKS`.
    pub fn new(scans: &[PosedScan<'a>], frame: &Isometry3<f64>, grid: Grid) -> Option<Self> {
        let locators: Vec<_> =
            scans.iter().map(|&(scan, pose)| Locator::new(scan, frame * pose, grid.voxel_size)).collect();
        let (mut buckets, mut slots) = (Vec::<(Index, Bucket)>::new(), FxHashMap::default());
        // Consecutive points are usually in the same block.
        let (mut bounds, mut slot) = (Rectangle::default(), 0);
        for (scan_index, (&(scan, pose), locator)) in scans.iter().zip(&locators).enumerate() {
            let hash_point = make_point_hasher(scan, frame * pose);
            for point_index in 0..scan.cloud.len() {
                let Some(column) = locator.locate_column(point_index) else { continue };
                if !bounds.contains(column) {
                    let block = grid.locate_block(column);
                    (bounds, slot) =
                        (grid.get_block_bounds(block), *slots.entry((block[0], block[1])).or_insert(buckets.len()));
                    if slot == MAX_BLOCKS {
                        return None;
                    } else if slot == buckets.len() {
                        buckets.push((block, Bucket { fingerprint: 0, point_indices: vec![Vec::new(); scans.len()] }));
                    }
                }
                let bucket = &mut buckets[slot].1;
                bucket.fingerprint = bucket.fingerprint.wrapping_add(hash_point(point_index));
                bucket.point_indices[scan_index].push(point_index as u32);
            }
        }
        let is_dense: Vec<bool> = (buckets.iter())
            .map(|(_, bucket)| bucket.point_indices.iter().map(Vec::len).sum::<usize>() >= MIN_BLOCK_POINTS)
            .collect();
        let centre = [0, 1].map(|axis| {
            let dense = buckets.iter().zip(&is_dense).filter(|(_, is_dense)| **is_dense);
            select_quantile(&mut dense.map(|((block, _), _)| f64::from(block[axis])).collect::<Vec<_>>(), 0.5)
        });
        let max_distance = MAX_EXTENT / (f64::from(grid.cell_side * CELLS_PER_BLOCK) * grid.voxel_size);
        buckets.retain(|(block, _)| (0..2).all(|axis| (f64::from(block[axis]) - centre[axis]).abs() <= max_distance));
        buckets.retain(|&(block, _)| {
            list_neighbours(block, 1).any(|[x, y]| slots.get(&(x, y)).is_some_and(|&slot| is_dense[slot]))
        });
        Some(Self { grid, locators, buckets: buckets.into_iter().collect() })
    }

    pub fn count_points(&self, block: Index) -> usize {
        self.buckets[&block].point_indices.iter().map(Vec::len).sum()
    }

    /// Returns the points of a block, as one voxel per point.
    pub fn list_points(&self, block: Index) -> impl Iterator<Item = Voxel> {
        let scans = self.locators.iter().zip(&self.buckets[&block].point_indices);
        scans.flat_map(|(locator, indices)| indices.iter().filter_map(|&index| locator.locate_point(index as usize)))
    }

    /// Downsamples each block, or reuses that of `previous` if its points are unchanged. Returns `None` above
    /// `MAX_VOXELS`.
    pub fn downsample(&self, previous: Option<&Blocks>) -> Option<Blocks> {
        let (mut blocks, mut voxel_count) = (BTreeMap::new(), 0);
        for (&index, &Bucket { fingerprint, .. }) in &self.buckets {
            let block = match previous.and_then(|previous| previous.blocks.get(&index)) {
                Some(old) if old.fingerprint == fingerprint => old.clone(),
                _ => {
                    let voxels =
                        Voxels::downsample(self.list_points(index), self.grid.voxel_size, MAX_VOXELS - voxel_count)?;
                    Arc::new(Block {
                        fingerprint,
                        voxels: Arc::new(voxels),
                        patches: OnceLock::new(),
                        profiles: OnceLock::new(),
                    })
                }
            };
            voxel_count = Some(voxel_count + block.voxels.len()).filter(|&count| count <= MAX_VOXELS)?;
            blocks.insert(index, block);
        }
        Some(Blocks { grid: self.grid, blocks })
    }
}

impl Blocks {
    pub fn collect_patches(&self) -> Patches {
        Patches::concatenate(
            self.blocks.values().map(|block| block.patches.get_or_init(|| Patches::fit(&block.voxels, self.grid))),
        )
    }

    pub fn list_profiles(&self) -> impl Iterator<Item = &Profile> {
        self.blocks.values().flat_map(|block| self.get_profiles(block))
    }

    /// Samples voxels from the whole cloud, excluding outliers.
    pub fn sample_inliers(&self) -> Voxels {
        let mut sample = sample_voxels(self.blocks.values().map(|block| &*block.voxels), self.grid);
        sample.retain(|voxel| {
            let column = [voxel.cell[0], voxel.cell[1]];
            let profiles = self.get_profiles(&self.blocks[&self.grid.locate_block(column)]);
            let position = profiles.binary_search_by_key(&self.grid.locate_cell(column), |profile| profile.cell);
            position
                .is_ok_and(|position| !profiles[position].is_outlier(f64::from(voxel.cell[2]) * self.grid.voxel_size))
        });
        sample
    }

    pub fn is_occupied(&self, voxel: [i32; 3]) -> bool {
        self.blocks
            .get(&self.grid.locate_block([voxel[0], voxel[1]]))
            .is_some_and(|block| block.voxels.get(voxel).is_some())
    }

    fn get_profiles<'a>(&self, block: &'a Block) -> &'a [Profile] {
        block.profiles.get_or_init(|| compute_profiles(&block.voxels, self.grid))
    }
}

/// Hashes a point as it is stored, together with the scan's origin and pose.
fn make_point_hasher(Scan { origin, cloud, .. }: &Scan, pose: Isometry3<f64>) -> impl Fn(usize) -> u64 {
    let placement = (origin.map(f64::to_bits), pose.to_homogeneous().map(f64::to_bits));
    let state = FixedState::with_seed(FixedState::default().hash_one(placement));
    move |index| {
        let [x, y, z] = cloud.positions[index];
        let colour = cloud.colours.as_ref().map(|colours| colours[index]);
        let colour = colour.map_or(0, |[red, green, blue]| u32::from_le_bytes([red, green, blue, 1]));
        state.hash_one((x.to_bits(), y.to_bits(), z.to_bits(), colour))
    }
}

/// Samples voxels at irregular strides, since a regular one would alias with the columns of a wall.
pub fn sample_voxels<'a>(blocks: impl Iterator<Item = &'a Voxels> + Clone, grid: Grid) -> Voxels {
    let stride = blocks.clone().map(Voxels::len).sum::<usize>() / SAMPLE_SIZE + 1;
    let select_index = |run: u32| run as usize * stride + (run.wrapping_mul(0x9e37_79b9) >> 16) as usize % stride;
    let (mut indices, mut sample, mut start) = ((0..).map(select_index).peekable(), Vec::new(), 0);
    for voxels in blocks.map(Voxels::as_slice) {
        while let Some(index) = indices.next_if(|&index| index < start + voxels.len()) {
            sample.push(voxels[index - start]);
        }
        start += voxels.len();
    }
    Voxels::from_unique_voxels(sample, grid.voxel_size)
}

#[cfg(test)]
mod tests {
    use groundcap_scene::Cloud;

    use super::*;

    fn make_scattered_cloud() -> Cloud {
        let position = |index: u32| [0.618, 0.414, 0.732].map(|step: f32| (index as f32 * step).sin());
        let positions = (0..20_000).map(position).map(|[x, y, z]| [6.0 * x, 6.0 * y, 0.2 * z]).collect();
        Cloud { positions, colours: Some((0..20_000).map(|index| [index as u8, 1, 2]).collect()) }
    }

    fn build_blocks(cloud: &Cloud, frame: Isometry3<f64>, previous: Option<&Blocks>) -> Blocks {
        let scan = Scan::from(cloud.clone());
        Partition::new(&[(&scan, Isometry3::identity())], &frame, Grid::new(0.05))
            .unwrap()
            .downsample(previous)
            .unwrap()
    }

    fn join_blocks(blocks: &Blocks) -> Voxels {
        Voxels::from_unique_voxels(
            blocks.blocks.values().flat_map(|block| block.voxels.as_slice()).copied().collect(),
            0.05,
        )
    }

    #[test]
    fn downsampling_by_block_equals_downsampling_at_once() {
        let blocks = build_blocks(&make_scattered_cloud(), Isometry3::identity(), None);
        let scan = Scan::from(make_scattered_cloud());
        let locator = Locator::new(&scan, Isometry3::identity(), 0.05);
        let expected =
            Voxels::downsample((0..20_000).filter_map(|index| locator.locate_point(index)), 0.05, usize::MAX);
        assert!(blocks.blocks.len() > 20 && Some(join_blocks(&blocks)) == expected);
    }

    #[test]
    fn only_a_block_whose_points_differ_is_downsampled_again() {
        type Change = fn(&mut Cloud);
        let reverse = |cloud: &mut Cloud| {
            cloud.positions.reverse();
            cloud.colours.as_mut().unwrap().reverse();
        };
        let changes: [(Change, usize); 4] = [
            (reverse, 0),
            (|cloud| cloud.positions[7][2] += 0.001, 1),
            (|cloud| cloud.colours.as_mut().unwrap()[7][2] += 1, 1),
            (|cloud| cloud.colours.as_mut().unwrap().swap(7, 9), 2),
        ];
        let before = build_blocks(&make_scattered_cloud(), Isometry3::identity(), None);
        for (change, expected) in changes {
            let mut cloud = make_scattered_cloud();
            change(&mut cloud);
            let after = build_blocks(&cloud, Isometry3::identity(), Some(&before));
            let rebuilt = after.blocks.iter().filter(|(index, block)| !Arc::ptr_eq(block, &before.blocks[*index]));
            assert_eq!(rebuilt.count(), expected);
            assert_eq!(join_blocks(&after), join_blocks(&build_blocks(&cloud, Isometry3::identity(), None)));
        }
        let lifted = build_blocks(&make_scattered_cloud(), Isometry3::translation(0.0, 0.0, 0.1), Some(&before));
        assert!(lifted.blocks.iter().all(|(index, block)| block.voxels != before.blocks[index].voxels));
    }
}
