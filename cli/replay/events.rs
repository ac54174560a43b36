//! Streams a bag's messages in playback order. A background thread reads and decodes them.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use groundcap_formats::bag::{Bag, Record, Topic};
use groundcap_scene::messages::{CdrError, Detection3DArray, Message, PointCloud2, Spoken, TfMessage};

use super::topics::Topics;
use crate::bag::is_static;

/// Events are sent in batches of at least this many bytes, so that small messages do not fill the channel.
const BATCH_BYTES: usize = 1 << 18;
const BATCHES_AHEAD: usize = 4;

pub struct Event<'a> {
    pub topic: &'a Topic,
    /// Nanoseconds of bag time.
    pub time: u64,
    pub content: Result<Content, CdrError>,
}

pub enum Content {
    Cloud(PointCloud2),
    Transforms(TfMessage),
    Detections(Detection3DArray),
    Command(String),
}

/// Calls `on_event` with the latched messages, stamped with the bag's start time, and then with the others in time
/// order.
pub fn stream_events<'a>(bag: &Bag, topics: &Topics<'a>, on_event: impl FnMut(Event<'a>) -> Result<()>) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, batches) = sync_channel(BATCHES_AHEAD);
        let reader =
            scope.spawn(move || read_events(bag, topics, &mut Batcher { sender, events: Vec::new(), bytes: 0 }));
        batches.into_iter().flatten().try_for_each(on_event)?;
        reader.join().map_err(|_| anyhow!("the bag reader thread panicked"))?
    })
}

struct Batcher<'a> {
    sender: SyncSender<Vec<Event<'a>>>,
    events: Vec<Event<'a>>,
    bytes: usize,
}

impl<'a> Batcher<'a> {
    /// Returns `Break` if the receiver has been dropped.
    fn push(&mut self, event: Event<'a>, bytes: usize) -> ControlFlow<()> {
        self.events.push(event);
        self.bytes += bytes + size_of::<Event>();
        if self.bytes >= BATCH_BYTES && !self.flush() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn flush(&mut self) -> bool {
        self.bytes = 0;
        self.sender.send(std::mem::take(&mut self.events)).is_ok()
    }
}

fn read_events<'a>(bag: &Bag, topics: &Topics<'a>, batcher: &mut Batcher<'a>) -> Result<()> {
    let at_start = |record: &Record<'a>| Event { time: bag.start_time(), ..decode(record) };
    let statics: Vec<&Topic> = topics.transforms.iter().copied().filter(|topic| is_static(topic)).collect();
    let mut frames = HashSet::new();
    bag.read(&statics, |record| {
        let mut event = at_start(&record);
        // Later transforms of the same frame are sent at their recorded time.
        if let Ok(Content::Transforms(message)) = &mut event.content {
            message.transforms.retain(|transform| frames.insert(transform.child_frame_id.clone()));
        }
        batcher.push(event, record.data.len())
    })?;
    let mut latched: Vec<&Topic> = topics.clouds.iter().copied().filter(|topic| topic.is_latched).collect();
    for &topic in &latched {
        bag.read(&[topic], |record| {
            batcher.push(at_start(&record), record.data.len())?;
            ControlFlow::Break(())
        })?;
    }
    let result =
        bag.read(&[&topics.transforms[..], &topics.clouds, &topics.detections, &topics.commands].concat(), |record| {
            let is_sent = latched.extract_if(.., |topic| *topic == record.topic).count() > 0;
            if is_sent { ControlFlow::Continue(()) } else { batcher.push(decode(&record), record.data.len()) }
        });
    batcher.flush();
    Ok(result?)
}

fn decode<'a>(&Record { topic, time, ref data }: &Record<'a>) -> Event<'a> {
    let content = match topic.type_name.as_str() {
        PointCloud2::TYPE_NAME => PointCloud2::from_cdr(data).map(Content::Cloud),
        TfMessage::TYPE_NAME => TfMessage::from_cdr(data).map(Content::Transforms),
        Detection3DArray::TYPE_NAME => Detection3DArray::from_cdr(data).map(Content::Detections),
        _ => Spoken::from_cdr(data).map(|spoken| Content::Command(spoken.text())),
    };
    Event { topic, time, content }
}
