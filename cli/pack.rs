//! `groundcap pack`: writes a self-contained model directory for offline use.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::options::Common;
use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// The model directory to create
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(Arguments { out }: Arguments, common: &Common) -> Result<()> {
    groundcap_starter::pack_model(common.model.as_deref(), &out)?;
    Ok(output::print_model_directory(&out, common.json)?)
}
