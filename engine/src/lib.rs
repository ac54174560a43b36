//! Converts clouds and commands to answers and markers. This crate has no ROS dependency, clock or file I/O.
//!
//! For a static scan, build a [`Map`] with a [`Mapper`] and call [`Map::ground`]. For a running robot, push events to
//! an [`Engine`].

mod answer;
mod costmap;
mod label_layout;
pub mod limits;
mod live;
mod map;
mod map_file;
mod markers;
mod motion_policy;
mod parameters;
mod speech;
mod sync;

pub use answer::{AnswerJson, Question, RobotPose};
pub use groundcap_scene::messages::{Answer, Goal, Intent, Object, Status};
pub use live::{
    AbortCause, Command, Engine, GoalId, Host, NavigationResult, Output, RequestId, Severity, is_sensor_view,
};
pub use map::{
    DetectionError, DiscardedPoints, Map, MapError, MapWarning, Mapper, ModelError, NameError, ScanDiagnostics,
    StoreyRelation, StoreyReport,
};
pub use motion_policy::Source;
pub use parameters::{CloudMode, ParameterError, Parameters};
pub use speech::{referring_phrase, rephrase_as_motion_command};
