//! `groundcap-train calibrate`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use groundcap_model::{Settings, StoredModel};
use groundcap_train::data::dataset;
use groundcap_train::data::store::{self, Store};
use groundcap_train::eval::calibration::{
    DEFAULT_MIN_PRECISION, MIN_GOAL_COUNT, collect_samples, format_precision_curve, select_thresholds,
};

use crate::print_result;

#[derive(clap::Args)]
pub struct Calibrate {
    /// A directory of labelled scans that the model was not trained on, or a prepared store. May be repeated
    #[arg(long, value_name = "DIR", required = true)]
    data: Vec<PathBuf>,
    /// The model directory, whose config.json is updated
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// The minimum precision of the goals, from 0 to 1
    #[arg(long, value_name = "FRACTION", default_value_t = DEFAULT_MIN_PRECISION)]
    min_precision: f64,
}

impl Calibrate {
    pub fn run(&self, settings: &Settings, json: bool) -> Result<()> {
        ensure!(
            (0.0..=1.0).contains(&self.min_precision),
            "--min-precision ({}) must be from 0 to 1",
            self.min_precision
        );
        let model = groundcap_starter::load_model(Some(&self.model), settings)?;
        let (mut scans, mut exports) = (Vec::new(), Vec::new());
        for directory in &self.data {
            scans.extend(if store::is_store(directory) {
                let export = exports.push_mut(tempfile::tempdir()?);
                dataset::export_validation_split(&Store::open(directory)?, export.path())?
            } else {
                dataset::open(directory)?
            });
        }
        let samples = collect_samples(model, &scans)?;
        let thresholds = select_thresholds(&samples, self.min_precision)
            .context("calibration needs commands with a target and commands whose target is null")?;
        StoredModel::set_thresholds(&self.model, thresholds)?;
        let confident = match thresholds.confident {
            Some(confident) => confident.to_string(),
            None => {
                format!("unset: no value gives {MIN_GOAL_COUNT} goals at --min-precision, so matches need confirmation")
            }
        };
        print_result(
            json,
            &thresholds,
            format!(
                "{}\n\npresent {}, rival {}, confident {confident}",
                format_precision_curve(&samples, thresholds),
                thresholds.present,
                thresholds.rival
            ),
        )
    }
}
