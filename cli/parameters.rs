//! The node's parameters, from its parameter files and from `-p`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use groundcap_engine::Parameters;
use groundcap_formats::ParameterFilter;
use serde_json::{Value, json};

const NODE_NAME: &str = "groundcap";

#[derive(Args)]
pub struct ParameterOptions {
    /// A parameter file of the node
    #[arg(long = "params-file", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The node's namespace, for a parameter file with sections for several namespaces
    #[arg(long, value_name = "NAMESPACE")]
    namespace: Option<String>,
    /// One parameter of the node, such as cloud_mode:=accumulate. It overrides the files
    #[arg(short = 'p', long = "param", value_name = "NAME:=VALUE", value_parser = parse_assignment)]
    assignments: Vec<(String, Value)>,
}

impl ParameterOptions {
    /// Applies the parameter files and then the `-p` assignments to `parameters`, and validates the result.
    pub fn apply_to(&self, mut parameters: Parameters) -> Result<Parameters> {
        let filter = ParameterFilter { node_name: NODE_NAME, defaults: &json!(parameters) };
        for file in &self.files {
            for (name, value) in filter.read_values(file, self.namespace.as_deref())? {
                parameters.set(&name, value).with_context(|| file.display().to_string())?;
            }
        }
        self.assignments.iter().try_for_each(|(name, value)| parameters.set(name, value.clone()))?;
        parameters.validate()?;
        Ok(parameters)
    }
}

fn parse_assignment(text: &str) -> Result<(String, Value)> {
    let (name, value) = text.split_once(":=").context("expected NAME:=VALUE, such as target_frame:=odom")?;
    Ok((name.into(), groundcap_formats::parse_parameter(value)?))
}
