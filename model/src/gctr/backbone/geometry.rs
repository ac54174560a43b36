//! The backbone's parameter-free geometry: the pooling hierarchy and the nearest neighbours of each level.

use groundcap_kernels::{Backend, Index, Lattice, NearestNeighbours, Neighbours, Points};
use rayon::prelude::*;

use crate::Result;
use crate::gctr::config::{BackboneConfig, LevelConfig, PositionCodeKind};

/// The points of a batch at one resolution.
pub struct Level {
    pub config: LevelConfig,
    pub points: Points,
    /// For each point of the previous level, its point index in this level. Empty at level 0.
    pub cell_of_parent: Index,
    pub nearest: NearestNeighbours,
}

/// Neighbours in the representation that the positional encoding takes.
pub(super) enum Neighbourhood {
    Continuous(Neighbours),
    Lattice(Lattice),
}

/// The pooled levels of a batch: the first phase of building its levels, which contains all host-GPU synchronisation.
pub struct Pyramid<'a> {
    config: &'a BackboneConfig,
    backend: Backend,
    finest: Level,
    coarser: Vec<(Points, Index)>,
}

impl<'a> Pyramid<'a> {
    /// Pooling and k-d tree construction are single-threaded, so the largest search runs in parallel with the pooling.
    pub fn new(config: &'a BackboneConfig, backend: Backend, input: &Points) -> Result<Self> {
        let sizes: Vec<f32> = config.levels[1..].iter().map(|level| level.cell).collect();
        let (finest, coarser) = backend.join(
            || Level::new(config.levels[0], backend, (input.clone(), Index::from(Vec::new()))),
            || backend.pool_levels(input, &sizes),
        );
        Ok(Self { config, backend, finest: finest?, coarser: coarser? })
    }

    /// Returns the levels from the finest to the coarsest.
    pub fn into_levels(self) -> Result<Vec<Level>> {
        let Self { config, backend, finest, coarser } = self;
        let coarser = coarser.into_par_iter().zip(&config.levels[1..]);
        let coarser = coarser.map(|(pooled, &config)| Level::new(config, backend, pooled));
        rayon::iter::once(Ok(finest)).chain(coarser).collect()
    }
}

impl Level {
    fn new(config: LevelConfig, backend: Backend, (points, cell_of_parent): (Points, Index)) -> Result<Self> {
        Ok(Self {
            config,
            nearest: backend.find_nearest_neighbours(&points, config.neighbours)?,
            points,
            cell_of_parent,
        })
    }

    /// Returns the neighbours of `centres`, or of every point if `centres` is `None`.
    pub(super) fn gather_neighbourhood(
        &self,
        kind: PositionCodeKind,
        centres: Option<&Index>,
    ) -> Result<Neighbourhood> {
        Ok(match kind {
            PositionCodeKind::Continuous => Neighbourhood::Continuous(self.nearest.gather_neighbours(centres)?),
            PositionCodeKind::Lattice => {
                Neighbourhood::Lattice(self.nearest.gather_lattice(centres, self.config.cell)?)
            }
        })
    }
}
