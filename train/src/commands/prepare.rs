//! `groundcap-train prepare`.

use std::path::PathBuf;

use anyhow::Result;
use groundcap_model::Settings;
use groundcap_train::data::prepare::{self, Sources};

#[derive(clap::Args)]
pub struct Prepare {
    #[command(flatten)]
    sources: Sources,
    /// The store's directory. Existing scans that are up to date are reused
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Prepare {
    pub fn run(&self, settings: &Settings, json: bool) -> Result<()> {
        settings.set_up_host();
        let summary = prepare::run(&self.sources, &self.out)?;
        crate::print_result(json, &summary, &summary)
    }
}
