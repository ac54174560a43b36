//! `groundcap bench`: measures a model's latency on a scan.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use groundcap_model::bench::{Bench, Stage, bench_list_model};

use crate::options::Common;
use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// A scan file in metres, from which 50,000 points are sampled
    scan: PathBuf,
    /// Time the paper's network with untrained weights, which needs no files
    #[arg(long, conflicts_with = "model")]
    paper: bool,
    /// The stages to time, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "encode,command,cold,describe")]
    only: Vec<Stage>,
    /// The number of timed runs after one warm-up run. The median is reported
    #[arg(long, value_name = "N", default_value = "3")]
    repeats: NonZeroUsize,
}

pub fn run(Arguments { scan, paper, only, repeats }: Arguments, common: &Common) -> Result<()> {
    let settings = common.get_settings();
    settings.set_up_host();
    let cloud = groundcap_formats::read_scan(&scan)?.cloud;
    let report = if paper {
        Bench::paper(settings.create_backend()?)?.run(&cloud, &only, repeats)?
    } else {
        let stored = groundcap_starter::read_model(common.model.as_deref())?;
        let config = stored.parameters.config()?;
        if config.get_list_decoder().is_some() {
            bench_list_model(&stored, &settings, &cloud, &only, repeats)?
        } else {
            let backend = config.select_backend(&settings)?;
            Bench::new(stored.parameters, backend)?.run(&cloud, &only, repeats)?
        }
    };
    Ok(if common.json { output::print_json(&report) } else { output::print_line(report) }?)
}
