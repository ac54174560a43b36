//! `groundcap inspect` for a bag: a report for each topic.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::Result;
use groundcap_engine::Parameters;
use groundcap_formats::bag::{Bag, Topic};
use groundcap_scene::TransformBuffer;
use groundcap_scene::messages::{Message, PointCloud2, TfMessage};
use serde::Serialize;

use super::clouds::{CloudInspector, CloudReport};
use super::frames::Frames;
use super::{Row, print_rows};
use crate::bag::{describe_missing_clouds, find_transform_topics, is_static};
use crate::output;

#[derive(Serialize)]
struct TopicReport<'a> {
    topic: &'a str,
    #[serde(rename = "type")]
    type_name: &'a str,
    messages: u64,
    latched: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tf_edges: Option<Vec<String>>,
    #[serde(flatten)]
    clouds: Option<CloudReport>,
}

pub fn run(path: &Path, parameters: &Parameters, json: bool) -> Result<()> {
    let bag = crate::bag::open_bag(path)?;
    let (frames, mut transforms) = Frames::read(&bag)?;
    let mut clouds = read_clouds(&bag, &frames, &mut transforms, parameters)?;
    match clouds.len() {
        0 => output::print_diagnostic("warning", describe_missing_clouds(&bag)),
        1 => {}
        _ => output::print_diagnostic("note", "the bag has several cloud topics, so replay needs --cloud TOPIC"),
    }
    for topic in bag.topics() {
        let report = TopicReport {
            topic: &topic.name,
            type_name: &topic.type_name,
            messages: topic.messages,
            latched: topic.is_latched,
            tf_edges: frames.list_edges(topic),
            clouds: topic
                .has_messages_of::<PointCloud2>()
                .then(|| clouds.remove(topic.name.as_str()))
                .flatten()
                .map(CloudInspector::into_report),
        };
        if json { output::print_json(&report) } else { report.print_text() }?;
    }
    Ok(())
}

fn read_clouds<'a>(
    bag: &'a Bag,
    frames: &'a Frames,
    transforms: &mut TransformBuffer,
    parameters: &'a Parameters,
) -> Result<BTreeMap<&'a str, CloudInspector<'a>>> {
    let topics: Vec<&Topic> = bag.topics().iter().filter(|topic| topic.has_messages_of::<PointCloud2>()).collect();
    let mut inspectors: BTreeMap<&str, CloudInspector> =
        topics.iter().map(|&topic| (topic.name.as_str(), CloudInspector::new(topic, frames, parameters))).collect();
    bag.read(&[topics, find_transform_topics(bag)].concat(), |record| {
        if let Some(clouds) = inspectors.get_mut(record.topic.name.as_str()) {
            clouds.add(&record.data);
        } else if let Ok(message) = TfMessage::from_cdr(&record.data) {
            // `Frames::read` has already reported the invalid transforms.
            message.transforms.iter().for_each(|link| drop(transforms.insert(link, is_static(record.topic))));
        }
        inspectors.values_mut().for_each(|clouds| clouds.process_queue(transforms));
        ControlFlow::Continue(())
    })?;
    Ok(inspectors)
}

impl TopicReport<'_> {
    fn print_text(&self) -> std::io::Result<()> {
        let Self { topic, type_name, messages, .. } = self;
        let latched = if self.latched { ", latched" } else { "" };
        output::print_line(output::sanitise_text(&format!("{topic}  {type_name}, messages: {messages}{latched}")))?;
        let edges = self.tf_edges.iter().flatten().map(|edge| -> Row { ("tf", Some(edge.clone())) });
        print_rows(edges.chain(self.clouds.iter().flat_map(CloudReport::to_rows)), "  ")
    }
}
