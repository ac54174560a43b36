//! `groundcap-train score`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use groundcap_model::Settings;
use groundcap_train::eval::metrics::{Item, MeteorTables, Scores};

#[derive(clap::Args)]
pub struct Score {
    /// A JSON file: {"items": [{"candidate": "a red chair", "references": ["the red chair"]}]}
    file: PathBuf,
}

#[derive(serde::Deserialize)]
#[serde(expecting = "an object with a list of \"items\"")]
struct Captions {
    items: Vec<Item>,
}

/// Returns METEOR's tables, or logs how to download them.
pub fn find_meteor_tables() -> Option<MeteorTables> {
    let tables = MeteorTables::find();
    if tables.is_none() {
        eprintln!("warning: METEOR is skipped because its tables are missing: run scripts/fetch-meteor");
    }
    tables
}

impl Score {
    pub fn run(&self, settings: &Settings, json: bool) -> Result<()> {
        settings.set_up_host();
        let Captions { items } = groundcap_formats::read_json(&self.file)?;
        let scores =
            Scores::compute(&items, find_meteor_tables().as_ref()).with_context(|| self.file.display().to_string())?;
        let bleu = (1..).zip(scores.bleu).map(|(order, score)| (format!("BLEU-{order}"), Some(score)));
        let others = [("CIDEr", Some(scores.cider)), ("ROUGE-L", Some(scores.rouge_l)), ("METEOR", scores.meteor)];
        let lines = bleu.chain(others.map(|(name, score)| (name.into(), score)));
        let lines: Vec<_> = lines.filter_map(|(name, score)| Some(format!("{name:8}{:7.2}", 100.0 * score?))).collect();
        crate::print_result(json, &scores, lines.join("\n"))
    }
}
