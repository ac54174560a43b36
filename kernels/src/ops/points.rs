//! Batched versions of the operators of [`crate::points`], on any device.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{Result, Tensor, bail};
use rayon::prelude::*;

use crate::gpu::points::Cloud;
use crate::gpu::{self, Gpu};
use crate::graph::create_constant;
use crate::index::compute_segment_ranges;
use crate::lazy::Lazy;
use crate::points::{self, LATTICE_RADIUS, NONE};
use crate::{Backend, Index, Lattice, Neighbours};

/// The concatenated positions of a batch of scenes; indices refer to rows of the concatenation. Like an [`Index`], they
/// stay on the device that produced them until the other device reads them.
#[derive(Clone)]
pub struct Points(Arc<PointStorage>);

struct PointStorage {
    scenes: Vec<Range<usize>>,
    host: Lazy<Vec<[f32; 3]>>,
    device: Lazy<Cloud>,
}

impl Points {
    pub fn new(scenes: &[impl AsRef<[[f32; 3]]>]) -> Self {
        let scenes: Vec<&[[f32; 3]]> = scenes.iter().map(AsRef::as_ref).collect();
        let rows = compute_segment_ranges(scenes.iter().map(|scene| scene.len()));
        Self(Arc::new(PointStorage { scenes: rows, host: scenes.concat().into(), device: Lazy::default() }))
    }

    fn from_gpu((cloud, index): (Cloud, Index)) -> (Self, Index) {
        (
            Self(Arc::new(PointStorage { scenes: cloud.scenes.clone(), host: Lazy::default(), device: cloud.into() })),
            index,
        )
    }

    /// Returns the row range of each scene.
    pub fn scenes(&self) -> &[Range<usize>] {
        &self.0.scenes
    }

    /// Returns the total point count over all scenes.
    pub fn count(&self) -> usize {
        self.scenes().last().map_or(0, |rows| rows.end)
    }

    /// Returns the positions on the host, downloading them on first use.
    pub fn positions(&self) -> Result<&[[f32; 3]]> {
        let download = |cloud: &Cloud| Ok(cloud.positions.flatten_all()?.to_vec1()?.as_chunks().0.to_vec());
        Ok(self.0.host.get_or_try_init(|| self.0.device.get().map_or(Ok(Vec::new()), download))?)
    }

    fn to_gpu(&self, gpu: Gpu) -> Result<&Cloud> {
        self.0.device.get_or_try_init(|| {
            let values = self.0.host.get().map_or(&[][..], |positions| positions.as_flattened());
            Cloud::new(gpu, Tensor::from_slice(values, (self.count(), 3), gpu.device())?, self.0.scenes.clone())
        })
    }

    /// Calls `process(scene_index, positions)` for every scene in parallel.
    fn map_scenes<T: Send>(&self, process: impl Fn(usize, &[[f32; 3]]) -> T + Sync) -> Result<Vec<T>> {
        let positions = self.positions()?;
        Ok(self.scenes().par_iter().enumerate().map(|(scene, rows)| process(scene, &positions[rows.clone()])).collect())
    }

    /// Converts per-scene indices to rows of the concatenation.
    fn concatenate_indices(&self, indices: &[Vec<u32>]) -> Index {
        let mut concatenated = Vec::with_capacity(indices.iter().map(Vec::len).sum());
        for (indices, rows) in indices.iter().zip(self.scenes()) {
            concatenated
                .extend(indices.iter().map(|&index| if index == NONE { NONE } else { index + rows.start as u32 }));
        }
        concatenated.into()
    }
}

/// The `k` nearest neighbours of each point within its scene.
#[derive(Clone)]
pub struct NearestNeighbours {
    backend: Backend,
    points: Points,
    indices: Index,
    k: usize,
}

impl Backend {
    /// Returns the positions as a `[points, 3]` tensor on this device.
    pub fn get_position_tensor(&self, points: &Points) -> Result<Tensor> {
        match self.gpu {
            Some(gpu) => Ok(points.to_gpu(gpu)?.positions.clone()),
            None => create_constant(points.positions()?.as_flattened().to_vec(), (points.count(), 3)),
        }
    }

    /// Applies [`points::grid_pool`] with each of `sizes` in order. Returns each level's centroids, and the centroid
    /// index of each point of the previous level.
    pub fn pool_levels(&self, points: &Points, sizes: &[f32]) -> Result<Vec<(Points, Index)>> {
        if let Some(size) = sizes.iter().find(|size| size.is_nan() || **size <= 0.0) {
            bail!("pool_levels: cell size ({size}) must be positive")
        }
        if let Some(gpu) = self.gpu {
            return Ok(points.to_gpu(gpu)?.pool_levels(sizes)?.into_iter().map(Points::from_gpu).collect());
        }
        let mut levels: Vec<(Points, Index)> = Vec::new();
        for &size in sizes {
            let finer = levels.last().map_or(points, |(points, _)| points);
            let pooled = finer.map_scenes(|_, scene| points::grid_pool(scene, size))?.into_iter();
            let (centroids, cells): (Vec<_>, Vec<_>) =
                pooled.map(|cells| (cells.centroids, cells.cell_of_point)).unzip();
            let centroids = Points::new(&centroids);
            levels.push((centroids.clone(), centroids.concatenate_indices(&cells)));
        }
        Ok(levels)
    }

    /// Batched [`points::find_nearest_neighbours`]. Devices may break distance ties differently.
    pub fn find_nearest_neighbours(&self, points: &Points, k: usize) -> Result<NearestNeighbours> {
        let indices = match self.gpu {
            _ if k == 0 => bail!("find_nearest_neighbours: k (0) must be at least 1"),
            Some(gpu) => points.to_gpu(gpu)?.find_nearest_neighbours(k)?,
            None => {
                points.concatenate_indices(&points.map_scenes(|_, scene| points::find_nearest_neighbours(scene, k))?)
            }
        };
        Ok(NearestNeighbours { backend: *self, points: points.clone(), indices, k })
    }

    /// Returns `count` points per scene from [`points::sample_farthest_points`], and their row indices.
    pub fn sample_farthest_points(&self, points: &Points, count: usize) -> Result<(Points, Index)> {
        if points.scenes().iter().any(Range::is_empty) {
            bail!("sample_farthest_points: a scene has no points")
        }
        if let Some(gpu) = self.gpu {
            return points.to_gpu(gpu)?.sample_farthest_points(count).map(Points::from_gpu);
        }
        let sampled = points.map_scenes(|_, scene| {
            let indices = points::sample_farthest_points(scene, count);
            (indices.iter().map(|&index| scene[index as usize]).collect(), indices)
        })?;
        let (positions, indices): (Vec<Vec<_>>, Vec<_>) = sampled.into_iter().unzip();
        Ok((Points::new(&positions), points.concatenate_indices(&indices)))
    }

    /// Batched [`points::ball_query`]. `centres` must have one set of points per scene.
    pub fn ball_query(&self, points: &Points, centres: &Points, radius: f32) -> Result<Index> {
        if points.scenes().len() != centres.scenes().len() {
            bail!("ball_query: expected centres for {} scenes, got {}", points.scenes().len(), centres.scenes().len())
        }
        if let Some(gpu) = self.gpu {
            return points.to_gpu(gpu)?.ball_query(centres.to_gpu(gpu)?, radius);
        }
        let centre_positions = centres.positions()?;
        let query = |scene: usize, positions: &_| {
            points::ball_query(positions, &centre_positions[centres.scenes()[scene].clone()], radius)
        };
        Ok(points.concatenate_indices(&points.map_scenes(query)?))
    }
}

impl NearestNeighbours {
    /// Returns the `[points, k]` indices, padded with [`NONE`] where a scene has fewer than `k` points.
    pub fn indices(&self) -> &Index {
        &self.indices
    }

    fn to_host<'a>(&'a self, centres: Option<&'a Index>) -> Result<points::NearestNeighbours<'a>> {
        let centres = centres.map(|centres| Ok::<_, candle_core::Error>(&**centres.to_host()?)).transpose()?;
        if centres.into_iter().flatten().any(|&centre| centre as usize >= self.points.count()) {
            bail!("centre index is out of range for {} points", self.points.count())
        }
        Ok(points::NearestNeighbours {
            positions: self.points.positions()?,
            indices: self.indices.to_host()?,
            centres,
            k: self.k,
        })
    }

    fn to_gpu<'a>(&'a self, gpu: Gpu, centres: Option<&'a Index>) -> Result<gpu::points::NearestNeighbours<'a>> {
        let upload = |centres: &'a Index| {
            centres.check_bounds("neighbours", "centre", self.points.count()).and(centres.to_gpu(gpu))
        };
        let centres = centres.map(upload).transpose()?;
        Ok(gpu::points::NearestNeighbours {
            cloud: self.points.to_gpu(gpu)?,
            indices: self.indices.to_gpu(gpu)?,
            centres,
            k: self.k,
        })
    }

    /// Returns the neighbours and offsets of `centres`, or of every point if `centres` is `None`.
    pub fn gather_neighbours(&self, centres: Option<&Index>) -> Result<Neighbours> {
        if let Some(gpu) = self.backend.gpu {
            let (index, offsets) = self.to_gpu(gpu, centres)?.compute_offsets()?;
            return Ok(Neighbours::from_gpu(index, self.k, offsets));
        }
        let (index, offsets) = self.to_host(centres)?.compute_offsets();
        Ok(Neighbours::new(index, self.k, offsets))
    }

    /// Like [`NearestNeighbours::gather_neighbours`], with each offset quantised to a row of
    /// [`points::generate_lattice_offsets`].
    pub fn gather_lattice(&self, centres: Option<&Index>, cell_size: f32) -> Result<Lattice> {
        if let Some(gpu) = self.backend.gpu {
            let [index, codes] =
                self.to_gpu(gpu, centres)?.compute_lattice_codes(cell_size.recip(), LATTICE_RADIUS as usize)?;
            return Ok(Lattice::new(index, self.k, codes));
        }
        let (index, codes) = self.to_host(centres)?.compute_lattice_codes(cell_size.recip());
        Ok(Lattice::new(index, self.k, codes))
    }

    /// Returns `[points, 6]`: the second moments xx, yy, zz, xy, xz and yz of each point's offsets, scaled to a trace
    /// of 3.
    pub fn compute_second_moments(&self) -> Result<Tensor> {
        match self.backend.gpu {
            Some(gpu) => self.to_gpu(gpu, None)?.compute_second_moments(),
            None => {
                create_constant(self.to_host(None)?.compute_second_moments().into_flattened(), (self.points.count(), 6))
            }
        }
    }
}
