//! Pooling, sampling and neighbour search on a GPU, batched over scenes.

use std::ops::Range;

use candle_core::{DType, Result, Tensor, bail};

use super::Gpu;
use super::launch::{Arguments, BLOCK, WARP, WIDE_BLOCK, args, arguments, as_rows};
use crate::Index;
use crate::index::compute_segment_ranges;
use crate::lazy::Lazy;

const SORT_TILE: usize = 2 * WIDE_BLOCK;
/// Number of floats in the CUDA structs `Bounds` and `Item`.
const BOUNDS_LEN: usize = 6;
const ITEM_LEN: usize = 4;

pub struct Cloud {
    gpu: Gpu,
    /// `[points, 3]`.
    pub positions: Tensor,
    pub scenes: Vec<Range<usize>>,
    /// Each scene's first row, followed by the total row count.
    starts: Tensor,
    /// The cell size of a pooled cloud, which has at most one point per cell.
    cell_size: Option<f32>,
    bounds: Lazy<Tensor>,
    buckets: Lazy<Buckets>,
}

struct Buckets {
    items: Tensor,
    bucket_bounds: Tensor,
    group_bounds: Tensor,
    starts: Tensor,
    groups: usize,
}

/// The `k` nearest neighbours of `centres`, or of every point if `centres` is `None`.
pub struct NearestNeighbours<'a> {
    pub cloud: &'a Cloud,
    pub indices: &'a Tensor,
    pub centres: Option<&'a Tensor>,
    pub k: usize,
}

arguments! {
    Buckets => |value, gpu, slot| {
        args![value.items, value.bucket_bounds, value.group_bounds, value.starts, value.groups].write(gpu, slot)
    };
    NearestNeighbours<'_> => |value, gpu, slot| {
        args![value.cloud.positions, value.indices, value.centres, value.k].write(gpu, slot)
    };
}

impl Cloud {
    pub fn new(gpu: Gpu, positions: Tensor, scenes: Vec<Range<usize>>) -> Result<Self> {
        let starts = Tensor::from_iter([0].into_iter().chain(scenes.iter().map(|rows| rows.end as u32)), gpu.device())?;
        Ok(Self { gpu, positions, scenes, starts, cell_size: None, bounds: Lazy::default(), buckets: Lazy::default() })
    }

    fn len(&self) -> usize {
        self.positions.dims()[0]
    }

    fn max_scene_len(&self) -> usize {
        self.scenes.iter().map(Range::len).max().unwrap_or(0)
    }

    /// Launches at least `threads` threads per scene, in blocks of `block` threads.
    fn launch(&self, name: &'static str, threads: usize, block: usize, arguments: Arguments) -> Result<()> {
        self.gpu.launch(name, [threads.div_ceil(block), self.scenes.len(), 1], block, arguments)
    }

    /// Sorts the points by their key for cells of size `cell`, or by Morton code if `cell` is 0. Returns the sorted
    /// keys and rows.
    fn sort_by_cell(&self, cell: f32) -> Result<(Tensor, Tensor)> {
        let Self { gpu, positions, starts, .. } = self;
        let bounds = self.bounds.get_or_try_init(|| {
            let bounds = gpu.allocate_f32((self.scenes.len(), BOUNDS_LEN))?;
            self.launch("compute_scene_bounds", 1, WIDE_BLOCK, args![bounds, positions, starts])?;
            Ok(bounds)
        })?;
        let (keys, order) =
            (gpu.allocate_uninit(self.len(), DType::I64)?, gpu.allocate_uninit(self.len(), DType::U32)?);
        let (max_scene_len, pairs) = (self.max_scene_len(), self.max_scene_len().next_power_of_two() / 2);
        self.launch("compute_point_keys", max_scene_len, BLOCK, args![keys, order, positions, starts, bounds, cell])?;
        let within_tiles = |ends_merge: bool| {
            self.launch("sort_tiles", max_scene_len.div_ceil(2), WIDE_BLOCK, args![keys, order, starts, ends_merge])
        };
        within_tiles(false)?;
        for half in SORT_TILE.ilog2()..max_scene_len.next_power_of_two().ilog2() {
            for stride in (SORT_TILE.ilog2()..=half).rev() {
                self.launch(
                    "sort_across_tiles",
                    pairs,
                    BLOCK,
                    args![keys, order, starts, 1u32 << stride, stride == half],
                )?;
            }
            within_tiles(true)?;
        }
        Ok((keys, order))
    }

    fn get_buckets(&self) -> Result<&Buckets> {
        self.buckets.get_or_try_init(|| {
            let (gpu, groups) = (self.gpu, self.max_scene_len().div_ceil(WIDE_BLOCK));
            let buckets = Buckets {
                items: gpu.allocate_f32((self.len(), ITEM_LEN))?,
                bucket_bounds: gpu.allocate_f32((self.scenes.len(), groups * WARP, BOUNDS_LEN))?,
                group_bounds: gpu.allocate_f32((self.scenes.len(), groups, BOUNDS_LEN))?,
                starts: self.starts.clone(),
                groups,
            };
            self.launch(
                "fill_buckets",
                self.max_scene_len(),
                WIDE_BLOCK,
                args![buckets, self.positions, self.sort_by_cell(0.0)?.1],
            )?;
            Ok(buckets)
        })
    }

    /// Pools once for each of `sizes`, and returns each level's centroids and the cell index of each point of the
    /// previous level. All levels are launched before their sizes are downloaded, so the host synchronises once.
    pub fn pool_levels(&self, sizes: &[f32]) -> Result<Vec<(Self, Index)>> {
        let mut levels: Vec<(Self, Tensor)> = Vec::new();
        for &size in sizes {
            levels.push(levels.last().map_or(self, |(cloud, _)| cloud).launch_pooling(size)?);
        }
        let mut parent_count = self.len();
        let trim_level = |(cloud, cells): (Self, Tensor)| {
            let starts: Vec<u32> = cloud.starts.to_vec1()?;
            let scenes = starts.array_windows().map(|&[start, end]| start as usize..end as usize).collect();
            let count = starts[starts.len() - 1] as usize;
            let cells = cells.narrow(0, 0, std::mem::replace(&mut parent_count, count))?;
            Ok((
                Self { positions: cloud.positions.narrow(0, 0, count)?, scenes, ..cloud },
                Index::from_gpu(cells, count),
            ))
        };
        levels.into_iter().map(trim_level).collect()
    }

    /// The result's `scenes` and `positions` have the sizes of `self`, as upper bounds. Only its `starts` are exact.
    fn launch_pooling(&self, size: f32) -> Result<(Self, Tensor)> {
        let (gpu, (keys, order), scene_count) = (self.gpu, self.sort_by_cell(size)?, self.scenes.len());
        let allocate_indices = |count: usize| gpu.allocate_uninit(count, DType::U32);
        let (local_cells, cells) = (allocate_indices(self.len())?, allocate_indices(self.len())?);
        let (counts, starts) = (allocate_indices(scene_count)?, allocate_indices(scene_count + 1)?);
        let positions = gpu.allocate_f32((self.len(), 3))?;
        self.launch("enumerate_cells", 1, WIDE_BLOCK, args![local_cells, counts, keys, self.starts])?;
        gpu.launch_1d("compute_scene_starts", scene_count + 1, args![starts, counts])?;
        let arguments = args![positions, cells, self.positions, order, local_cells, self.starts, starts];
        self.launch("compute_centroids", self.max_scene_len(), BLOCK, arguments)?;
        let (scenes, bounds, buckets) = (self.scenes.clone(), Lazy::default(), Lazy::default());
        Ok((Self { gpu, positions, scenes, starts, cell_size: Some(size), bounds, buckets }, cells))
    }

    pub fn find_nearest_neighbours(&self, k: usize) -> Result<Index> {
        let name = match k {
            ..=8 => "nearest_8",
            9..=16 => "nearest_16",
            17..=64 => "nearest_64",
            _ => bail!("find_nearest_neighbours: k ({k}) must be at most 64 on a GPU"),
        };
        let indices = self.gpu.allocate_uninit(self.len() * k, DType::U32)?;
        // Small blocks distribute a level with few points over more multiprocessors.
        self.launch(name, self.max_scene_len(), 2 * WARP, args![indices, k, self.get_buckets()?])?;
        Ok(Index::from_gpu(indices, self.len()))
    }

    /// Samples `count` points per scene by farthest point sampling. Every scene must have at least one point.
    pub fn sample_farthest_points(&self, count: usize) -> Result<(Self, Index)> {
        let (gpu, total) = (self.gpu, self.scenes.len() * count);
        let (sample_indices, distances, samples) =
            (gpu.allocate_uninit(total, DType::U32)?, gpu.allocate_f32(self.len())?, gpu.allocate_f32((total, 3))?);
        self.launch(
            "sample_farthest_points",
            1,
            WIDE_BLOCK,
            args![sample_indices, count, distances, self.positions, self.get_buckets()?],
        )?;
        gpu.launch_per_element(
            "gather_rows",
            [total, 3],
            args![samples, as_rows(&self.positions), sample_indices, 1u32, as_rows(None)],
        )?;
        Ok((
            Self::new(gpu, samples, compute_segment_ranges(self.scenes.iter().map(|_| count)))?,
            Index::from_gpu(sample_indices, self.len()),
        ))
    }

    pub fn ball_query(&self, centres: &Self, radius: f32) -> Result<Index> {
        let count_cells = |size: f32| ((2.0 * radius / size).floor() + 2.0).powi(3) as usize;
        let capacity = self.cell_size.map_or(usize::MAX, count_cells).min(self.max_scene_len());
        let pairs = self.gpu.allocate_uninit(2 * centres.len(), DType::U32)?;
        let lists = self.gpu.allocate_uninit((centres.len(), capacity), DType::I64)?;
        let inputs = args![self.positions, self.starts, centres.positions, centres.starts, radius * radius];
        let arguments = [args![pairs, lists, capacity], inputs];
        self.launch("ball_query", centres.max_scene_len() * WARP, BLOCK, &arguments.concat())?;
        Ok(Index::from_gpu(pairs, self.len()))
    }
}

impl NearestNeighbours<'_> {
    fn link_count(&self) -> usize {
        self.centres.map_or(self.cloud.len(), Tensor::elem_count) * self.k
    }

    /// Returns the neighbour indices, and their homogeneous offsets as `[centres * k, 4]`.
    pub fn compute_offsets(&self) -> Result<(Index, Tensor)> {
        let gpu = self.cloud.gpu;
        let (index, offsets) =
            (gpu.allocate_uninit(self.link_count(), DType::U32)?, gpu.allocate_f32((self.link_count(), 4))?);
        gpu.launch_1d("compute_offsets", self.link_count(), args![index, offsets, self])?;
        Ok((Index::from_gpu(index, self.cloud.len()), offsets))
    }

    /// Returns the neighbour indices and their lattice codes.
    pub fn compute_lattice_codes(&self, cells_per_metre: f32, radius: usize) -> Result<[Index; 2]> {
        let gpu = self.cloud.gpu;
        let (index, codes) =
            (gpu.allocate_uninit(self.link_count(), DType::U32)?, gpu.allocate_uninit(self.link_count(), DType::U32)?);
        gpu.launch_1d("compute_lattice_codes", self.link_count(), args![index, codes, self, cells_per_metre, radius])?;
        Ok([Index::from_gpu(index, self.cloud.len()), Index::from_gpu(codes, (2 * radius + 1).pow(3))])
    }

    pub fn compute_second_moments(&self) -> Result<Tensor> {
        let (gpu, centres) = (self.cloud.gpu, self.link_count() / self.k);
        let moments = gpu.allocate_f32((centres, 6))?;
        gpu.launch_1d("compute_second_moments", centres, args![as_rows(&moments), self])?;
        Ok(moments)
    }
}
