//! Benchmarks the released U-Net, with random weights and image features.

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Instant;

use groundcap_kernels::Backend;
use groundcap_model::d3net::{Config, Extras, Levels, Scan, Voxels};
use groundcap_model::var_map::is_in_module;
use groundcap_model::{Mode, VarMap};
use groundcap_scene::Cloud;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::Serialize;

use crate::Result;

/// Times are medians, and include building the kernel maps of all levels.
#[derive(Debug, Serialize)]
pub struct UNetReport {
    pub path: String,
    pub voxels: usize,
    pub parameters: usize,
    pub forward_ms: f64,
    /// In training mode, with the gradient of every weight.
    pub forward_backward_ms: f64,
}

pub fn bench(cloud: &Cloud, backend: Backend, repeats: NonZeroUsize) -> Result<UNetReport> {
    let (config, rng) =
        (Config { speaker: None, listener: None, ..Config::released(0) }, &mut Pcg64Mcg::seed_from_u64(1));
    let multiview = Some((0..cloud.len() * config.inputs.multiview).map(|_| rng.random()).collect());
    let scan = Scan::new(cloud, Extras { multiview, mesh_normals: None }, &config)?;
    let mut voxels = Voxels::new(&[scan], &config, backend)?;
    let parameters = VarMap::from_fn(config.clone(), |request| request.init_tensor(rng))?.into_device(backend)?;
    let (sites, inference) = (voxels.levels.sites().clone(), parameters.build_d3net(backend, Mode::Inference)?);
    let mut median = |pass: &dyn Fn(&Voxels) -> Result<()>| -> Result<f64> {
        let mut times = Vec::new();
        for _ in 0..=repeats.get() {
            let start = Instant::now();
            voxels.levels = Levels::new(sites.clone(), config.detector.widths.len())?;
            pass(&voxels)?;
            backend.device().synchronize()?;
            times.push(1e3 * start.elapsed().as_secs_f64());
        }
        times[1..].sort_by(f64::total_cmp);
        Ok(times[1 + repeats.get() / 2])
    };
    let forward_ms = median(&|voxels| Ok(inference.detector.forward_backbone(voxels).map(drop)?))?;
    let forward_backward_ms = median(&|voxels| {
        let network = parameters.build_d3net(backend, Mode::Training { dropout_seed: None, frozen: &[] })?;
        Ok(network.detector.forward_backbone(voxels)?.mean_all()?.backward().map(drop)?)
    })?;
    let backbone =
        parameters.iter().filter(|(name, _)| is_in_module(name, "detector.backbone") && !name.contains(".running_"));
    let parameters = backbone.map(|(_, parameter)| parameter.value.elem_count()).sum();
    Ok(UNetReport {
        path: backend.to_string(),
        voxels: sites.iter().len(),
        parameters,
        forward_ms,
        forward_backward_ms,
    })
}

impl fmt::Display for UNetReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { path, voxels, parameters, forward_ms, forward_backward_ms } = self;
        writeln!(out, "D3Net's U-Net of {parameters} weights on {voxels} voxels ({path})")?;
        write!(out, "forward {forward_ms:.1} ms, forward and backward {forward_backward_ms:.1} ms")
    }
}
