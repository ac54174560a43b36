//! The tf tree of a bag, merged over all timestamps.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::Result;
use groundcap_formats::bag::{Bag, Record, Topic};
use groundcap_scene::TransformBuffer;
use groundcap_scene::messages::{Message, TfMessage};
use groundcap_scene::normalise_frame_id;

use crate::bag::{find_transform_topics, is_static};
use crate::output;

#[derive(Default)]
pub struct Frames {
    parents: BTreeMap<String, String>,
    /// For each topic, its links as `parent -> child`.
    edges: BTreeMap<String, BTreeSet<String>>,
}

impl Frames {
    /// Also returns the static transforms, which are valid from the start of the bag.
    pub fn read(bag: &Bag) -> Result<(Self, TransformBuffer)> {
        let (mut frames, mut statics, mut errors) = (Self::default(), TransformBuffer::default(), BTreeMap::new());
        bag.read(&find_transform_topics(bag), |record| {
            if let Err(error) = frames.add(&record, &mut statics) {
                errors.entry(&record.topic.name).or_insert(error);
            }
            ControlFlow::Continue(())
        })?;
        errors.iter().for_each(|(topic, error)| output::print_diagnostic("warning", format_args!("{topic}: {error}")));
        Ok((frames, statics))
    }

    fn add(&mut self, record: &Record, statics: &mut TransformBuffer) -> Result<()> {
        let edges = self.edges.entry(record.topic.name.clone()).or_default();
        for link in TfMessage::from_cdr(&record.data)?.transforms {
            let [parent, child] = [&link.header.frame_id, &link.child_frame_id].map(|id| normalise_frame_id(id));
            if edges.insert(format!("{parent} -> {child}")) {
                let mut scratch = TransformBuffer::default();
                if is_static(record.topic) { &mut *statics } else { &mut scratch }.insert(&link, true)?;
                self.parents.insert(child.into(), parent.into());
            }
        }
        Ok(())
    }

    pub fn list_edges(&self, topic: &Topic) -> Option<Vec<String>> {
        self.edges.get(&topic.name).map(|edges| edges.iter().cloned().collect())
    }

    /// Returns the root of the tree that contains `frame`. The depth is capped, as the links may form a cycle.
    pub fn find_root<'a>(&'a self, frame: &'a str) -> &'a str {
        let parent = |frame: &&str| self.parents.get(*frame).map(String::as_str);
        let ancestors = std::iter::successors(Some(normalise_frame_id(frame)), parent);
        ancestors.take(self.parents.len() + 1).last().unwrap_or(frame)
    }

    pub fn are_connected(&self, a: &str, b: &str) -> bool {
        self.find_root(a) == self.find_root(b)
    }
}
