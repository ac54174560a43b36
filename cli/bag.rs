//! Topic selection and messages that `replay` and `inspect` share.

mod conversion;

use std::path::Path;

use anyhow::Result;
use groundcap_formats::bag::{Bag, Topic};
use groundcap_scene::messages::TfMessage;

use crate::output;

/// Opens a bag, and prints its warnings.
pub fn open_bag(path: &Path) -> Result<Bag> {
    let bag = Bag::open(path)?;
    bag.warnings().iter().for_each(|warning| output::print_diagnostic("warning", warning));
    Ok(bag)
}

/// Returns `/tf` and `/tf_static` or, if the bag has neither, their namespaced equivalents.
pub fn find_transform_topics(bag: &Bag) -> Vec<&Topic> {
    let is_tf =
        |topic: &&Topic| topic.has_messages_of::<TfMessage>() && matches!(get_base_name(topic), "tf" | "tf_static");
    let (global, namespaced): (Vec<_>, _) =
        bag.topics().iter().filter(is_tf).partition(|topic| has_topic_name(topic, get_base_name(topic)));
    if global.is_empty() { namespaced } else { global }
}

pub fn is_static(transforms: &Topic) -> bool {
    get_base_name(transforms) == "tf_static"
}

/// Returns the message for a bag without PointCloud2 messages, with a conversion for each topic that has 3D data.
pub fn describe_missing_clouds(bag: &Bag) -> String {
    let topics = || bag.topics().iter().filter(|topic| topic.messages > 0);
    let conversions: Vec<String> = topics().filter_map(conversion::describe_conversion).collect();
    if !conversions.is_empty() {
        return format!("the bag has no sensor_msgs/msg/PointCloud2 topic; {}", conversions.join("; "));
    }
    let typed_names: Vec<String> = topics().map(|topic| format!("{} [{}]", topic.name, topic.type_name)).collect();
    format!("the bag has no points: no topic carries a PointCloud2 message (its topics: {})", typed_names.join(", "))
}

pub fn has_topic_name(topic: &Topic, name: &str) -> bool {
    topic.name.trim_start_matches('/') == name.trim_start_matches('/')
}

pub fn get_base_name(topic: &Topic) -> &str {
    topic.name.rsplit('/').next().unwrap_or_default()
}

pub fn join_topic_names<'a>(topics: impl IntoIterator<Item = &'a Topic>) -> String {
    let names: Vec<&str> = topics.into_iter().map(|topic| topic.name.as_str()).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
