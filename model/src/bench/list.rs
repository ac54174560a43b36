//! The benchmark of a model with a list decoder.

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use groundcap_scene::{Cloud, Grounder};

use super::{DESCRIBED_OBJECTS, Report, SENTENCE, Stage, run_stages};
use crate::starter::{ListModel, ListScene};
use crate::{Result, Settings, StoredModel};

pub fn bench_list_model(
    stored: &StoredModel,
    settings: &Settings,
    cloud: &Cloud,
    stages: &[Stage],
    repeats: NonZeroUsize,
) -> Result<Report> {
    let model = ListModel::new(stored, settings)?;
    let parameter_count = stored.parameters.parameter_count() + model.decoder.get_text_encoder().parameter_count();
    let encode =
        |cloud: &Cloud| -> Result<ListScene> { model.encode(&cloud.voxel_downsample(model.profile().voxel_size)) };
    let time_grounding = |cloud: &Cloud| -> Result<[Duration; 3]> {
        let start = Instant::now();
        let scene = encode(cloud)?;
        let encoding = start.elapsed();
        model.decoder.clear_word_cache();
        black_box(model.ground(&[&scene], SENTENCE)?);
        let total = start.elapsed();
        Ok([encoding, total - encoding, total])
    };
    let time_captioning = |cloud: &Cloud| {
        let start = Instant::now();
        let scene = encode(cloud)?;
        let objects: Vec<_> = model.list_objects(&scene)?.into_iter().cycle().take(DESCRIBED_OBJECTS).collect();
        black_box(model.describe(&scene, &objects)?);
        Ok([start.elapsed()])
    };
    let report = Report::new(&model.config.name, parameter_count, model.backend, repeats);
    run_stages(report, cloud, stages, time_grounding, time_captioning)
}
