//! The node's parameters: their overrides at start-up, and their values and descriptors as ROS messages.

use anyhow::{Context, Result};
use groundcap_engine::{Parameters, Severity};
use groundcap_formats::ParameterFilter;
use r2r::rcl_interfaces::msg::{FloatingPointRange, ParameterDescriptor, ParameterType, ParameterValue};
use serde::Serialize;
use serde_json::{Value, json};

use crate::log::Logger;
use crate::rcl::Node;

const USE_SIM_TIME: &str = "use_sim_time";
/// XML launch files cannot omit a `<param>`, so the project's launch files use this name if its argument is empty.
const LAUNCH_PLACEHOLDER: &str = "unset";

const DESCRIPTIONS: &[(&str, &str)] = &[
    ("model", "A model directory. Empty for the built-in starter"),
    ("device", "auto, cpu or cuda"),
    ("precision", "auto, f32 or bf16"),
    ("threads", "Threads for the model; 0 for one per core"),
    ("cloud_topics", "PointCloud2 topics besides cloud. The latest cloud of each is part of the map"),
    ("cloud_mode", "replace for whole maps, accumulate for raw sensor frames"),
    ("target_frame", "The frame of the map and of every answer. Its z axis must point up"),
    ("check_up_axis", "Whether to refuse a map whose up axis does not seem to be z"),
    ("robot_frame", "The frame for \"on your left\" and \"the nearest\". Its x axis must point forward"),
    ("robot_radius", "A goal's minimum distance from every obstacle, in metres"),
    ("robot_height", "The height above which points are no obstacle, in metres"),
    ("wake_words", "The names by which speech addresses the robot"),
    ("require_wake_word", "Whether a command on speech or transcription needs a wake word to move the robot"),
    ("min_object_score", "The minimum score of a listed object"),
    ("transform_timeout", "How long a cloud waits for its transform before that is reported, in seconds"),
    ("update_period", "The minimum time between map updates from detections or accumulated clouds, in seconds"),
    ("max_range", "In accumulate mode, the maximum distance of a point from the sensor, in metres"),
    ("detection_labels", "The names of numeric class ids on detections"),
    ("map_file", "The file that keeps ids, names, detections and an accumulated cloud. Empty for none"),
    ("navigate_action", "The NavigateToPose action to which goals are sent. Empty for none"),
    ("autostart_node", "Whether to start active, or to wait for a lifecycle manager"),
    (USE_SIM_TIME, "Whether to take the time from /clock"),
];

#[derive(Default, Serialize)]
pub struct NodeParameters {
    #[serde(flatten)]
    pub engine: Parameters,
    pub use_sim_time: bool,
}

impl NodeParameters {
    /// Applies the overrides of the process's arguments to the defaults.
    pub fn load(node: &Node, logger: &Logger) -> Result<Self> {
        let mut parameters = Self::default();
        let (full_name, defaults) = (node.get_full_name(), json!(parameters));
        let (namespace, node_name) = full_name.rsplit_once('/').unwrap_or_default();
        let filter = ParameterFilter { node_name, defaults: &defaults };
        let selection = filter.select_values(&node.get_parameter_overrides()?, namespace);
        for (name, value) in selection.values {
            match name.as_str() {
                LAUNCH_PLACEHOLDER => {}
                USE_SIM_TIME => {
                    let use_sim_time = value.as_bool();
                    parameters.use_sim_time = use_sim_time.with_context(|| {
                        format!("invalid parameter {USE_SIM_TIME}: expected true or false, got {value}")
                    })?;
                }
                _ => parameters.engine.set(&name, value)?,
            }
        }
        parameters.engine.validate()?;
        if !selection.ignored_names.is_empty() {
            let names = selection.ignored_names.join(", ");
            logger.log_message(Severity::Warning, &format!("ignoring unknown parameters set for all nodes: {names}"));
        }
        Ok(parameters)
    }

    pub fn describe_parameters(&self) -> Vec<(ParameterDescriptor, ParameterValue)> {
        let describe_field = |(name, value): (&String, &Value)| {
            let value = convert_value(value);
            let description = DESCRIPTIONS.iter().find(|(key, _)| key == name).map(|&(_, text)| text);
            let ranges = Parameters::RANGES.into_iter().filter(|(key, _)| key == name);
            let descriptor = ParameterDescriptor {
                name: name.clone(),
                type_: value.type_,
                description: description.unwrap_or_default().into(),
                read_only: !Parameters::DYNAMIC_NAMES.contains(&name.as_str()),
                floating_point_range: ranges
                    .map(|(_, range)| FloatingPointRange {
                        from_value: *range.start(),
                        to_value: *range.end(),
                        step: 0.0,
                    })
                    .collect(),
                ..Default::default()
            };
            (descriptor, value)
        };
        json!(self).as_object().into_iter().flatten().map(describe_field).collect()
    }
}

fn convert_value(value: &Value) -> ParameterValue {
    let mut message = ParameterValue::default();
    if let Some(value) = value.as_bool() {
        (message.type_, message.bool_value) = (ParameterType::PARAMETER_BOOL as u8, value);
    } else if let Some(value) = value.as_i64() {
        (message.type_, message.integer_value) = (ParameterType::PARAMETER_INTEGER as u8, value);
    } else if let Some(value) = value.as_f64() {
        (message.type_, message.double_value) = (ParameterType::PARAMETER_DOUBLE as u8, value);
    } else if let Some(value) = value.as_str() {
        (message.type_, message.string_value) = (ParameterType::PARAMETER_STRING as u8, value.into());
    } else if let Ok(values) = serde_json::from_value(value.clone()) {
        (message.type_, message.string_array_value) = (ParameterType::PARAMETER_STRING_ARRAY as u8, values);
    }
    message
}

/// Returns null for a type that no parameter has.
pub fn convert_to_json(message: &ParameterValue) -> Value {
    match message.type_ {
        type_ if type_ == ParameterType::PARAMETER_BOOL as u8 => json!(message.bool_value),
        type_ if type_ == ParameterType::PARAMETER_INTEGER as u8 => json!(message.integer_value),
        type_ if type_ == ParameterType::PARAMETER_DOUBLE as u8 => json!(message.double_value),
        type_ if type_ == ParameterType::PARAMETER_STRING as u8 => json!(message.string_value),
        type_ if type_ == ParameterType::PARAMETER_STRING_ARRAY as u8 => json!(message.string_array_value),
        _ => Value::Null,
    }
}
