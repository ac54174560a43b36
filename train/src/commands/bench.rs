//! `groundcap-train bench`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use groundcap_model::Settings;

use crate::print_result;

#[derive(clap::Args)]
pub struct Bench {
    /// A scan file
    scan: PathBuf,
    /// The number of timed steps after one warm-up step. The median is reported
    #[arg(long, value_name = "N", default_value = "3")]
    repeats: NonZeroUsize,
    /// Time D3Net's U-Net on the scan instead
    #[arg(long)]
    d3net: bool,
}

impl Bench {
    pub fn run(&self, settings: &Settings, json: bool) -> Result<()> {
        let backend = settings.create_backend()?;
        let cloud = groundcap_formats::read_scan(&self.scan)?.cloud;
        if self.d3net {
            let report = groundcap_train::tasks::d3net::bench(&cloud, backend, self.repeats)?;
            return print_result(json, &report, &report);
        }
        let report = groundcap_train::tasks::gctr::bench(&cloud, backend, self.repeats)?;
        print_result(json, &report, &report)
    }
}
