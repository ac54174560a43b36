//! The input topics, and their dispatch to the engine.

use std::rc::Rc;

use anyhow::Result;
use groundcap_engine::{Command, Severity, Source};
use groundcap_scene::messages::{
    Detection3DArray, Message, OccupancyGrid, PointCloud2, PointStamped, Spoken, Text, TfMessage, Time,
};
use r2r::WrappedNativeMsgUntyped;
use serde::{Deserialize, Serialize};

use crate::clock::Clock;
use crate::input::{Input, QosMismatch};
use crate::log::Logger;
use crate::qos;
use crate::rcl::Node;
use crate::shell::{Engine, MAX_BATCH_SIZE};

#[derive(Serialize, Deserialize)]
struct ClockMessage(Time);

impl Message for ClockMessage {
    const TYPE_NAME: &'static str = "rosgraph_msgs/msg/Clock";
}

#[derive(Clone, Copy, PartialEq)]
enum SensorKind {
    Clock,
    Transforms { is_static: bool },
    ClickedPoint,
    Costmap,
    Detections,
    Cloud,
}

pub struct InputTopics {
    node: Rc<Node>,
    /// The sensor inputs. Clouds are processed last, after the transforms that they require.
    sensors: Vec<(SensorKind, Input)>,
    commands: Vec<(Source, Input)>,
    is_active: bool,
    clock: Clock,
    logger: Logger,
}

impl InputTopics {
    pub fn create(node: &Rc<Node>, cloud_topics: &[String], clock: Clock) -> Result<Self> {
        let logger = Logger::new(node);
        let mut sensors = Vec::new();
        if matches!(clock, Clock::Simulated(_)) {
            let input = Input::create(node, "/clock", ClockMessage::TYPE_NAME, qos::CLOCK, QosMismatch::Warn)?;
            sensors.push((SensorKind::Clock, input));
        }
        for (topic, qos, is_static) in [("/tf_static", qos::STATIC_TRANSFORMS, true), ("/tf", qos::TRANSFORMS, false)] {
            let input = Input::create(node, topic, TfMessage::TYPE_NAME, qos, QosMismatch::Subscribe)?;
            sensors.push((SensorKind::Transforms { is_static }, input));
        }
        for (kind, topic, type_name, qos, on_mismatch) in [
            (SensorKind::ClickedPoint, "clicked_point", PointStamped::TYPE_NAME, qos::STANDARD, QosMismatch::Warn),
            (SensorKind::Costmap, "costmap", OccupancyGrid::TYPE_NAME, qos::CLOUDS, QosMismatch::Subscribe),
            (SensorKind::Detections, "detections", Detection3DArray::TYPE_NAME, qos::STANDARD, QosMismatch::Subscribe),
        ] {
            sensors.push((kind, Input::create(node, topic, type_name, qos, on_mismatch)?));
        }
        for topic in std::iter::once("cloud").chain(cloud_topics.iter().map(String::as_str)) {
            let resolved_topic = node.resolve_name(topic)?;
            if sensors.iter().all(|(_, input)| input.resolved_topic() != resolved_topic) {
                let input = Input::create(node, topic, PointCloud2::TYPE_NAME, qos::CLOUDS, QosMismatch::Subscribe)?;
                sensors.push((SensorKind::Cloud, input));
            }
        }

        let mut command_topics = vec![(Source::Speech, "speech", Text::TYPE_NAME)];
        if WrappedNativeMsgUntyped::new_from(Spoken::TRANSCRIPTION).is_ok() {
            command_topics.push((Source::Speech, "transcription", Spoken::TRANSCRIPTION));
        } else if node.resolve_name("transcription")? != expand_relative_name(node, "transcription") {
            let warning = "built without whisper_msgs, so the topic transcription is not subscribed; \
                source its workspace, and run colcon build --cmake-force-configure";
            logger.log_message(Severity::Warning, warning);
        }
        // Created last, so that a client that discovers this subscription finds all other endpoints. A topic that is
        // also `speech` is subscribed once, and requires the wake word.
        if node.resolve_name("command")? != node.resolve_name("speech")? {
            command_topics.push((Source::Command, "command", Text::TYPE_NAME));
        }
        let mut commands = Vec::new();
        for (source, topic, type_name) in command_topics {
            commands.push((source, Input::create(node, topic, type_name, qos::COMMANDS, QosMismatch::Warn)?));
        }
        Ok(Self { node: node.clone(), sensors, commands, is_active: true, clock, logger })
    }

    /// An inactive node keeps only its command topics, on which a stop can still arrive.
    pub fn set_active(&mut self, is_active: bool) -> Result<()> {
        self.is_active = is_active;
        self.sensors.iter_mut().try_for_each(|(_, input)| input.set_active(is_active))
    }

    pub fn submit_commands(&mut self, engine: &Engine) {
        for (source, input) in &mut self.commands {
            self.logger.log_error(input.take_messages(MAX_BATCH_SIZE, |_, bytes, sent_at| {
                engine.submit_command(Command { text: Spoken::from_cdr(bytes)?.text(), source: *source, sent_at });
                Ok(())
            }));
        }
    }

    pub fn push_sensor_data(&mut self, engine: &Engine) {
        for (kind, input) in &mut self.sensors {
            let max_count = if matches!(kind, SensorKind::Cloud | SensorKind::Costmap) { 1 } else { MAX_BATCH_SIZE };
            self.logger.log_error(input.take_messages(max_count, |topic, bytes, _| {
                match *kind {
                    SensorKind::Clock => self.clock.set_simulated_time(ClockMessage::from_cdr(bytes)?.0),
                    SensorKind::Transforms { is_static } => {
                        engine.push_transforms(&TfMessage::from_cdr(bytes)?, is_static);
                    }
                    SensorKind::ClickedPoint => engine.push_clicked_point(PointStamped::from_cdr(bytes)?),
                    SensorKind::Costmap => engine.push_costmap(OccupancyGrid::from_cdr(bytes)?),
                    SensorKind::Detections => engine.push_detections(Detection3DArray::from_cdr(bytes)?),
                    SensorKind::Cloud => engine.push_cloud(topic, PointCloud2::from_cdr(bytes)?),
                }
                Ok(())
            }));
        }
    }

    /// Adapts to new publishers, and reports the cloud publishers to the engine.
    pub fn poll_graph(&mut self, engine: &Engine) -> Result<()> {
        for (_, input) in &mut self.commands {
            input.match_publishers(&self.logger)?;
        }
        if !self.is_active {
            return Ok(());
        }
        for (kind, input) in &mut self.sensors {
            let publisher_count = input.match_publishers(&self.logger)?;
            if *kind == SensorKind::Cloud {
                engine.set_publisher_count(input.resolved_topic(), publisher_count);
            }
        }
        if engine.is_topic_query_due() {
            engine.set_cloud_topics(list_cloud_topics(&self.node)?);
        }
        Ok(())
    }
}

/// Returns the full name that `topic` has without remapping.
fn expand_relative_name(node: &Node, topic: &str) -> String {
    format!("{}/{topic}", node.get_full_name().rsplit_once('/').unwrap_or_default().0)
}

fn list_cloud_topics(node: &Node) -> Result<Vec<String>> {
    // rmw refuses to query a name that is invalid in ROS, which a plain DDS peer can have.
    let has_cloud_publisher = |topic: &String| {
        let publishers = node.list_publishers(topic).unwrap_or_default();
        publishers.iter().any(|publisher| publisher.type_name == PointCloud2::TYPE_NAME)
    };
    let own_topic = node.resolve_name("~/target_points")?;
    Ok(node.list_topics()?.into_iter().filter(|topic| *topic != own_topic).filter(has_cloud_publisher).collect())
}
