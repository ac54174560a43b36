//! `groundcap-train fit`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use groundcap_model::Settings;
use groundcap_train::trainer::process_group::init_process_group;
use groundcap_train::trainer::{Outcome, Recipe, Run, Start};

use crate::print_result;

#[derive(clap::Args)]
pub struct Fit {
    /// A recipe file, such as train/recipes/scanrefer.toml
    recipe: PathBuf,
    /// The store written by prepare, or the parent directory of the labelled-scan directories that the recipe names
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The directory for the checkpoint, the log and the trained models
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Start from a model directory, or from "starter" for the shipped weights
    #[arg(long, value_name = "MODEL")]
    init: Option<PathBuf>,
    /// Start at this stage of the recipe
    #[arg(long, value_name = "NAME", requires = "init")]
    stage: Option<String>,
    /// End after this stage
    #[arg(long, value_name = "NAME")]
    until: Option<String>,
    /// Override a recipe value with a line of TOML, such as stage.joint.epochs=30
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Fit {
    pub fn run(self, settings: &Settings, json: bool) -> Result<()> {
        let group = init_process_group()?;
        let settings = Settings { gpu: group.select_gpu(), ..*settings };
        settings.set_up_host();
        let mut recipe = Recipe::read(&self.recipe, &self.set)?;
        if let Some(name) = &self.until {
            recipe = recipe.truncate_after_stage(recipe.find_stage_index(name)?);
        }
        let init =
            self.init.map(|model| groundcap_starter::read_model((model.as_os_str() != "starter").then_some(&model)));
        let stage_index = self.stage.map_or(Ok(0), |name| recipe.find_stage_index(&name))?;
        let start = Start { model: init.transpose()?, stage_index };
        let is_interrupted = Arc::new(AtomicBool::new(false));
        let handler_flag = is_interrupted.clone();
        ctrlc::set_handler(move || handler_flag.store(true, Ordering::Relaxed))?;
        let run = Run { recipe, data: self.data, out: self.out, settings };
        let outcome = run.fit(start, &*group, || is_interrupted.load(Ordering::Relaxed))?;
        let is_main_rank = group.is_main_rank();
        group.finalize();
        match outcome {
            _ if !is_main_rank => Ok(()),
            Outcome::Finished(path) => print_result(json, &serde_json::json!({ "model": path }), path.display()),
            Outcome::Stopped => anyhow::bail!("stopped and saved: run the same command to resume"),
        }
    }
}
