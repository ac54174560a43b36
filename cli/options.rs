//! The options that several subcommands share.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use groundcap_engine::Parameters;
use groundcap_model::{AnyModel, DeviceChoice, SettingFlags, Settings};
use groundcap_scene::Grounder;

use crate::output;

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Print one compact JSON object per line
    #[arg(long, global = true)]
    pub json: bool,
    /// A model directory [default: the built-in starter model]
    #[arg(long, global = true, value_name = "DIR")]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    flags: SettingFlags,
}

impl Common {
    pub fn get_settings(&self) -> Settings {
        self.flags.override_settings(Settings::default())
    }

    /// Loads the model that `parameters` specify. The command-line flags override them.
    pub fn load_model(&self, parameters: &Parameters) -> Result<AnyModel> {
        let defaults = Settings::from_parameters(&parameters.device, &parameters.precision, parameters.threads)?;
        let settings = self.flags.override_settings(defaults);
        let model = groundcap_starter::load_model(self.model.as_deref().or(parameters.model_directory()), &settings)?;
        if cfg!(feature = "cuda") && settings.device == DeviceChoice::Auto {
            output::print_diagnostic("device", &model.profile().device);
        }
        Ok(model)
    }
}

pub fn read_commands(path: &Path) -> Result<Vec<String>> {
    let commands = groundcap_formats::read_commands(path)?;
    ensure!(!commands.is_empty(), "{}: the file holds no commands", path.display());
    Ok(commands)
}

/// Parses a number, assigns it with `set`, and validates the resulting parameters.
pub fn parse_parameter(text: &str, set: fn(&mut Parameters, f64)) -> Result<f64> {
    let (value, mut parameters) = (text.parse()?, Parameters::default());
    set(&mut parameters, value);
    parameters.validate()?;
    Ok(value)
}
