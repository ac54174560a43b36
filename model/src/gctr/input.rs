//! Conversion of a point cloud to the backbone's input.

use groundcap_scene::Cloud;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::gctr::config::BackboneConfig;
use crate::{Error, Result};

/// Mean RGB colour of ScanNet.
const MEAN_COLOUR: [f64; 3] = [109.8, 97.2, 83.8];
const SAMPLING_SEED: u64 = 1184;

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub positions: Vec<[f32; 3]>,
    /// RGB minus `MEAN_COLOUR`, divided by 256.
    pub colours: Option<Vec<[f32; 3]>>,
}

impl Input {
    /// Uses every point of `cloud`, or a deterministic random sample if `config.points` is set.
    pub fn new(cloud: &Cloud, config: &BackboneConfig) -> Result<Self> {
        if cloud.is_empty() {
            return Err(Error::EmptyCloud);
        }
        let resampled = config.points.map(|count| sample_points(cloud, count)).transpose()?;
        let cloud = resampled.as_ref().unwrap_or(cloud);
        let centred =
            |rgb: [u8; 3]| [0, 1, 2].map(|channel| ((f64::from(rgb[channel]) - MEAN_COLOUR[channel]) / 256.0) as f32);
        let colours = cloud.colours.as_ref().map(|colours| colours.iter().copied().map(centred).collect());
        Ok(Self { positions: cloud.positions.clone(), colours })
    }
}

/// Samples exactly `count` points of `cloud`, with replacement only if it has fewer.
pub(crate) fn sample_points(cloud: &Cloud, count: usize) -> Result<Cloud> {
    let mut rng = Pcg64Mcg::seed_from_u64(SAMPLING_SEED);
    let indices: Vec<usize> = match cloud.len() {
        0 => return Err(Error::EmptyCloud),
        points if count <= points => rand::seq::index::sample(&mut rng, points, count).into_vec(),
        points => (0..count).map(|_| rng.random_range(0..points)).collect(),
    };
    Ok(Cloud {
        positions: indices.iter().map(|&point| cloud.positions[point]).collect(),
        colours: cloud.colours.as_ref().map(|colours| indices.iter().map(|&point| colours[point]).collect()),
    })
}
