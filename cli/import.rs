//! `groundcap import`: converts a PyTorch checkpoint to a model directory.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use groundcap_model::import::{Words, import_checkpoint};

use crate::options::Common;
use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// A checkpoint of 3DGCTR or D3Net, saved by PyTorch
    checkpoint: PathBuf,
    /// The vocabulary, for a checkpoint that has a captioner, a speaker or a listener
    #[arg(long, value_name = "FILE")]
    vocabulary: Option<PathBuf>,
    /// For D3Net, the GloVe text file to use instead of --vocabulary
    #[arg(long, value_name = "FILE", conflicts_with = "vocabulary")]
    glove: Option<PathBuf>,
    /// The model directory to create
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(Arguments { checkpoint, vocabulary, glove, out }: Arguments, common: &Common) -> Result<()> {
    let words = vocabulary.as_deref().map(Words::Vocabulary).or(glove.as_deref().map(Words::Glove));
    import_checkpoint(&checkpoint, words.unwrap_or(Words::Unknown), &out)?;
    Ok(output::print_model_directory(&out, common.json)?)
}
