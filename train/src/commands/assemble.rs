//! `groundcap-train assemble`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use candle_core::DType;
use groundcap_model::StoredModel;

use crate::print_result;

#[derive(clap::Args)]
pub struct Assemble {
    /// The model directory that has the detector, or "starter" for the shipped weights
    #[arg(long, value_name = "MODEL")]
    detector: PathBuf,
    /// The model directory that has the list decoder, or "starter"
    #[arg(long, value_name = "MODEL")]
    decoder: PathBuf,
    /// The output model directory
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

fn read_model(path: &Path) -> groundcap_model::Result<StoredModel> {
    groundcap_starter::read_model((path.as_os_str() != "starter").then_some(path))
}

impl Assemble {
    pub fn run(self, json: bool) -> Result<()> {
        let model = read_model(&self.decoder)?.with_detector(&read_model(&self.detector)?)?;
        let (detector, decoder) = (self.detector.display(), self.decoder.display());
        let card = format!("# Assembled model\n\nThe detector of `{detector}` with the list decoder of `{decoder}`.\n");
        model.write(&self.out, &card, DType::F16)?;
        print_result(json, &serde_json::json!({ "model": self.out }), self.out.display())
    }
}
