//! The settings of the node and the command line.

use std::ops::RangeInclusive;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The prefixes of the parameters that ROS declares on every node.
const ROS_PARAMETERS: [&str; 3] = ["use_sim_time", "qos_overrides", "start_type_description_service"];

/// All parameters. Lengths are in metres and times in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    /// The path of a model directory. Empty selects the built-in starter model.
    pub model: String,
    /// `auto`, `cpu` or `cuda`.
    pub device: String,
    /// `auto`, `f32` or `bf16`.
    pub precision: String,
    /// The number of inference threads, or 0 for one per core.
    pub threads: usize,
    /// Cloud topics in addition to `cloud`. The map is the union of all of them.
    pub cloud_topics: Vec<String>,
    pub cloud_mode: CloudMode,
    /// The frame of the map and of every answer. Its z axis must point up.
    pub target_frame: String,
    /// Whether to reject a map whose up axis appears not to be +z.
    pub check_up_axis: bool,
    /// The frame that "on your left" and "the nearest" refer to. Its x axis must point forward.
    pub robot_frame: String,
    /// The minimum distance from a goal to any obstacle.
    pub robot_radius: f64,
    /// Points above this height are not obstacles.
    pub robot_height: f64,
    /// Names by which the robot is addressed, at the start or the end of a command.
    pub wake_words: Vec<String>,
    /// Whether recognised speech needs one of `wake_words` to move the robot.
    pub require_wake_word: bool,
    /// The minimum score of a listed object. Commands can still find objects below it.
    pub min_object_score: f64,
    /// The time after which a cloud's missing transform is reported.
    pub transform_timeout: f64,
    /// In `accumulate` mode, the minimum time between two map updates.
    pub update_period: f64,
    /// In `accumulate` mode, points farther than this from the sensor are not added.
    pub max_range: f64,
    /// The names of the class ids 0, 1 and so on, for a detector that publishes numbers on `detections`.
    pub detection_labels: Vec<String>,
    /// The file that persists objects, ids, names and an accumulated cloud. Empty disables it.
    pub map_file: String,
    /// The `NavigateToPose` action to which the node sends its goals. Empty disables the client.
    pub navigate_action: String,
    /// Whether the node starts active. Otherwise it waits for a lifecycle manager.
    pub autostart_node: bool,
}

/// How a new cloud updates the map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CloudMode {
    /// Each cloud is a complete map, and replaces the previous cloud of its topic.
    #[default]
    Replace,
    /// Each cloud is one sensor view, and is fused with the earlier views.
    Accumulate,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ParameterError {
    #[error("bad parameter {name}: {cause}")]
    Bad { name: String, cause: String },
    #[error("{name} is {value}, but must lie between {} and {}", .range.start(), .range.end())]
    OutOfRange { name: &'static str, value: f64, range: RangeInclusive<f64> },
    #[error("target_frame is {0:?}, but must name a frame whose z axis points up, such as \"map\" or \"odom\"")]
    TargetFrame(String),
    #[error("parameter '{0}' cannot be set because it is read-only")]
    ReadOnly(String),
}

impl Default for Parameters {
    fn default() -> Self {
        Self {
            model: String::new(),
            device: "auto".into(),
            precision: "auto".into(),
            threads: 0,
            cloud_topics: Vec::new(),
            cloud_mode: CloudMode::Replace,
            target_frame: "map".into(),
            check_up_axis: true,
            robot_frame: "base_link".into(),
            robot_radius: 0.25,
            robot_height: 1.2,
            wake_words: vec!["robot".into(), "groundcap".into()],
            require_wake_word: true,
            min_object_score: 0.3,
            transform_timeout: 1.0,
            update_period: 1.0,
            max_range: 6.0,
            detection_labels: Vec::new(),
            map_file: String::new(),
            navigate_action: String::new(),
            autostart_node: true,
        }
    }
}

impl Parameters {
    /// The valid range of each real-valued parameter.
    pub const RANGES: [(&str, RangeInclusive<f64>); 6] = [
        ("robot_radius", 0.05..=1.5),
        ("robot_height", 0.2..=3.0),
        ("min_object_score", 0.0..=1.0),
        ("transform_timeout", 0.0..=30.0),
        ("update_period", 0.0..=3600.0),
        ("max_range", 0.5..=100.0),
    ];

    /// The parameters that can change while the engine runs.
    pub const DYNAMIC_NAMES: [&str; 9] = [
        "check_up_axis",
        "robot_radius",
        "robot_height",
        "wake_words",
        "require_wake_word",
        "min_object_score",
        "transform_timeout",
        "update_period",
        "max_range",
    ];

    /// Sets the parameter `name`. The parameters that ROS declares on every node are ignored.
    pub fn set(&mut self, name: &str, value: Value) -> Result<(), ParameterError> {
        if !ROS_PARAMETERS.iter().any(|prefix| name.starts_with(prefix)) {
            let mut fields = json!(self);
            fields[name] = value;
            *self = serde_json::from_value(fields)
                .map_err(|cause| ParameterError::Bad { name: name.into(), cause: cause.to_string() })?;
        }
        Ok(())
    }

    /// Returns the model directory, or `None` for the starter model.
    pub fn model_directory(&self) -> Option<&Path> {
        (!self.model.is_empty()).then(|| Path::new(&self.model))
    }

    pub fn validate(&self) -> Result<(), ParameterError> {
        let fields = json!(self);
        for (name, range) in Self::RANGES {
            // JSON has no NaN or infinity, so they arrive as null.
            let value = fields[name].as_f64().unwrap_or(f64::NAN);
            if !range.contains(&value) {
                return Err(ParameterError::OutOfRange { name, value, range });
            }
        }
        if self.target_frame.is_empty() || self.target_frame.contains("optical") {
            return Err(ParameterError::TargetFrame(self.target_frame.clone()));
        }
        Ok(())
    }
}
