//! The samples of an epoch on ScanRefer or Nr3D: each a scan with its texts.

use std::collections::{BTreeMap, BTreeSet};

use groundcap_model::text::TextError;
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

use super::GctrTaskConfig;
use super::scan::{Text, TrainingScan, View};
use crate::data::store::{DescribedObject, Sentence, Split, Store};
use crate::trainer::ModelContext;
use crate::{Error, Result};

/// The two buckets. A batch has either only grounding samples or only caption samples.
pub(super) const GROUNDING: usize = 0;
pub(super) const CAPTIONS: usize = 1;

pub(super) struct ScanReferDataset {
    pub store: Store,
    pub task_config: GctrTaskConfig,
    pub buckets: [Vec<Entry>; 2],
    /// Sorted by scan and object.
    pub described: Vec<DescribedObject>,
    /// Keyed by scan index.
    sentences: BTreeMap<usize, Vec<Sentence>>,
    /// The fine-grained categories of objects other than walls, floors and ceilings.
    categories: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub scan: usize,
    task: Task,
}

#[derive(Clone)]
enum Task {
    /// Indices into the scan's sentences.
    Referring(Vec<usize>),
    Detection,
    Captions,
}

impl ScanReferDataset {
    pub fn new(store: Store, task_config: GctrTaskConfig) -> Result<Self> {
        let mut sentences = BTreeMap::<_, Vec<_>>::new();
        for sentence in store.list_sentences(task_config.dataset, Split::Train)? {
            sentences.entry(sentence.scan).or_default().push(sentence.clone());
        }
        let (scans, texts) = (store.list_scans(Split::Train), task_config.texts_per_room());
        let objects = scans.iter().flat_map(|&scan| &store.scans()[scan].objects);
        let categories: BTreeSet<_> =
            objects.filter(|object| object.class.is_some()).map(|object| object.category.clone()).collect();

        // Sentences about one object are adjacent, so a sample takes its sentences at a stride.
        let referring = sentences.iter().flat_map(|(&scan, scan_sentences)| {
            let rooms = scan_sentences.len().div_ceil(texts);
            let spread =
                move |room: usize| (0..texts).map(|text| (room + text * rooms) % scan_sentences.len()).collect();
            (0..rooms).map(move |room| Entry { scan, task: Task::Referring(spread(room)) })
        });
        let detection = scans.iter().map(|&scan| Entry { scan, task: Task::Detection });
        let captions = sentences.keys().map(|&scan| Entry { scan, task: Task::Captions });
        let buckets = [
            repeat_entries(referring, task_config.referring)
                .chain(repeat_entries(detection, task_config.detection))
                .collect(),
            repeat_entries(captions, task_config.captions).collect(),
        ];
        let described = store.list_described_objects(task_config.dataset, Split::Train)?;
        Ok(Self { store, task_config, buckets, described, sentences, categories: categories.into_iter().collect() })
    }

    pub fn describe_entry(&self, Entry { scan, task }: &Entry) -> String {
        let task = match task {
            Task::Referring(chosen) => {
                format!("{:?}", chosen.iter().map(|&index| &self.sentences[scan][index].text).collect::<Vec<_>>())
            }
            Task::Detection => "(detection)".into(),
            Task::Captions => "(captions)".into(),
        };
        format!("{} {task}", self.store.scans()[*scan].id)
    }

    /// Returns the object's index in `described`, if it has descriptions.
    pub fn find_described_index(&self, scan: usize, object: usize) -> Option<usize> {
        self.described.binary_search_by_key(&(scan, object), |entry| (entry.scan, entry.object)).ok()
    }

    pub fn load(
        &self,
        entry: &Entry,
        context: ModelContext,
        rng: &mut impl Rng,
    ) -> Result<(TrainingScan<'_>, Vec<Text>)> {
        let scan_sentences = self.sentences.get(&entry.scan).map_or(&[][..], Vec::as_slice);
        let count = self.task_config.texts_per_room();
        let sentences: Vec<&Sentence> = match &entry.task {
            Task::Referring(chosen) => chosen.iter().map(|&index| &scan_sentences[index]).collect(),
            // One of the `count` texts is the prompt. The others are sentences, limited by the scan's sentence count.
            Task::Detection if self.task_config.referring > 0 => scan_sentences.sample(rng, count - 1).collect(),
            Task::Detection => Vec::new(),
            Task::Captions => return self.load_captions(entry.scan, context, rng),
        };
        let is_view_dependent = sentences.iter().any(|sentence| sentence.is_view_dependent());
        let view = View::Augmented { augmentation: self.task_config.augment, is_view_dependent };
        let room = TrainingScan::sample(&self.store, entry.scan, context.model.parameters.config()?, view, rng)?;
        let (encoder, mut texts) = (context.get_text_encoder()?, Vec::new());
        for sentence in sentences {
            match room.build_referring_text(sentence, encoder) {
                Err(Error::Text(cause @ TextError::TooLong { .. })) => {
                    log::warn!("skipped {:?}: {cause}", sentence.text)
                }
                text => texts.push(text?),
            }
        }
        while texts.len() < count {
            let is_fixed = rng.random();
            let prompt = if is_fixed {
                room.build_fixed_prompt(encoder, |_| true)
            } else {
                room.build_random_prompt(&self.categories, encoder, rng)
            };
            texts.push(prompt?);
        }
        Ok((room, texts))
    }

    fn load_captions(
        &self,
        scan: usize,
        context: ModelContext,
        rng: &mut impl Rng,
    ) -> Result<(TrainingScan<'_>, Vec<Text>)> {
        let config = context.model.parameters.config()?;
        let room = TrainingScan::sample(&self.store, scan, config, View::Plain, rng)?;
        let mut text = room.build_fixed_prompt(context.get_text_encoder()?, |object| {
            self.find_described_index(scan, object).is_some()
        })?;
        let max_length = config.captioner.map_or(0, |captioner| captioner.steps);
        for (target, &object) in text.sample.targets.iter_mut().zip(&text.objects) {
            let references = self.find_described_index(scan, object).map(|index| &self.described[index].references);
            if let Some(reference) = references.and_then(|references| references.choose(rng)) {
                let length = max_length.min(reference.split_whitespace().count() + 1);
                target.caption = context.model.vocabulary.encode(reference, length);
            }
        }
        Ok((room, vec![text]))
    }
}

fn repeat_entries(entries: impl Iterator<Item = Entry>, times: usize) -> impl Iterator<Item = Entry> {
    entries.flat_map(move |entry| std::iter::repeat_n(entry, times))
}
