//! Selects the input topics of a bag.

use anyhow::{Result, bail};
use clap::Args;
use groundcap_engine::Parameters;
use groundcap_formats::bag::{Bag, Topic};
use groundcap_scene::messages::{Detection3DArray, ObjectArray, PointCloud2, Spoken, Text};

use crate::bag::{describe_missing_clouds, find_transform_topics, get_base_name, has_topic_name, join_topic_names};

#[derive(Args)]
pub struct TopicOptions {
    /// A PointCloud2 topic of the map. Several topics are merged [default: the bag's only one]
    #[arg(long, value_name = "TOPIC")]
    cloud: Vec<String>,
    /// A topic of programmatic commands [default: /command, in any namespace]
    #[arg(long, value_name = "TOPIC")]
    command_topic: Vec<String>,
    /// A topic of recognised speech, on which a motion command requires a wake word [default: /speech and
    /// /transcription, in any namespace]
    #[arg(long, value_name = "TOPIC")]
    speech_topic: Vec<String>,
    /// A Detection3DArray topic of another detector [default: /detections, in any namespace but the node's own]
    #[arg(long, value_name = "TOPIC")]
    detections_topic: Vec<String>,
}

pub struct Topics<'a> {
    pub clouds: Vec<&'a Topic>,
    /// All text command topics, including those in `speech`.
    pub commands: Vec<&'a Topic>,
    pub speech: Vec<&'a Topic>,
    pub detections: Vec<&'a Topic>,
    pub transforms: Vec<&'a Topic>,
}

impl TopicOptions {
    pub fn select_topics<'a>(&self, bag: &'a Bag, parameters: &Parameters) -> Result<Topics<'a>> {
        let mut clouds: Vec<&Topic> =
            bag.topics().iter().filter(|topic| topic.has_messages_of::<PointCloud2>()).collect();
        if clouds.is_empty() {
            bail!(describe_missing_clouds(bag));
        }
        let mut named = [&self.cloud[..], &parameters.cloud_topics].concat();
        if self.cloud.is_empty() {
            // The node subscribes to its default cloud topic in addition to `cloud_topics`.
            let is_other = |topic: &&Topic| !named.iter().any(|name| has_topic_name(topic, name));
            let others: Vec<&Topic> = clouds.iter().copied().filter(is_other).collect();
            match others[..] {
                [] => {}
                [only] => named.push(only.name.clone()),
                _ if !named.is_empty() && others.iter().any(|topic| topic.name == "/cloud") => {
                    named.push("/cloud".into())
                }
                _ => bail!("the bag has several cloud topics; choose with --cloud: {}", join_topic_names(others)),
            }
        }
        clouds = select_topics_by_name(&clouds, &named, "clouds")?;
        let is_text = |topic: &&Topic| topic.has_messages_of::<Text>() || topic.type_name == Spoken::TRANSCRIPTION;
        let mut commands: Vec<&Topic> = bag.topics().iter().filter(is_text).collect();
        let named = [&self.command_topic[..], &self.speech_topic].concat();
        if named.is_empty() {
            commands.retain(|topic| matches!(get_base_name(topic), "command" | "speech" | "transcription"));
        } else {
            commands = select_topics_by_name(&commands, &named, "text")?;
        }
        // The node's speech topics are treated as speech under either flag, so that replay applies the same motion
        // policy.
        let is_speech = |topic: &&Topic| {
            topic.type_name == Spoken::TRANSCRIPTION
                || matches!(get_base_name(topic), "speech" | "transcription")
                || self.speech_topic.iter().any(|name| has_topic_name(topic, name))
        };
        let speech = commands.iter().copied().filter(is_speech).collect();
        let mut detections: Vec<&Topic> =
            bag.topics().iter().filter(|topic| topic.has_messages_of::<Detection3DArray>()).collect();
        if self.detections_topic.is_empty() {
            // The node publishes its own objects on `~/detections`, beside `~/objects`.
            let is_output = |topic: &Topic| {
                let sibling = topic.name.replace("/detections", "/objects");
                topic.name.ends_with("groundcap/detections")
                    || bag.topics().iter().any(|other| other.name == sibling && other.has_messages_of::<ObjectArray>())
            };
            detections.retain(|topic| get_base_name(topic) == "detections" && !is_output(topic));
        } else {
            detections = select_topics_by_name(&detections, &self.detections_topic, "detections")?;
        }
        Ok(Topics { clouds, commands, speech, detections, transforms: find_transform_topics(bag) })
    }
}

fn select_topics_by_name<'a>(choices: &[&'a Topic], named: &[String], content: &str) -> Result<Vec<&'a Topic>> {
    if let Some(name) = named.iter().find(|name| !choices.iter().any(|topic| has_topic_name(topic, name))) {
        bail!("the bag has no {content} on {name}; the choices are: {}", join_topic_names(choices.iter().copied()));
    }
    Ok(choices.iter().copied().filter(|topic| named.iter().any(|name| has_topic_name(topic, name))).collect())
}
