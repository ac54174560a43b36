//! Converts a store's validation split to labelled scans, so that it can be run through the engine.

use std::collections::BTreeMap;
use std::path::Path;

use groundcap_scene::labels::{LabelledCommand, LabelledObject, Labels};
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::{LabelledScan, open, write};
use crate::Result;
use crate::data::store::{CLASSES, DataError, Dataset, OTHERS, Object, Sentence, Split, Store};

/// One command without a target is added to a scan per this number of its sentences.
const SENTENCES_PER_ABSENT_COMMAND: usize = 5;

/// Writes the validation scans that have sentences to the empty `directory`, and opens them. The data sets have no
/// sentences without a target, so each scan also receives other scans' sentences about classes that it lacks.
pub fn export_validation_split(store: &Store, directory: &Path) -> Result<Vec<LabelledScan>> {
    let dataset = store.datasets().next().unwrap_or(Dataset::ScanRefer);
    let sentences = store.list_sentences(dataset, Split::Val)?;
    if sentences.is_empty() {
        return Err(DataError::NoSentences { dataset, split: Split::Val }.into());
    }
    let mut sentences_by_scan = BTreeMap::<usize, Vec<&Sentence>>::new();
    sentences.iter().for_each(|sentence| sentences_by_scan.entry(sentence.scan).or_default().push(sentence));
    sentences_by_scan.par_iter().try_for_each(|(&scan, scan_sentences)| {
        let record = &store.scans()[scan];
        let has_absent_class = |sentence: &&Sentence| {
            let target = sentence.object.map(|object| &store.scans()[sentence.scan].objects[object]);
            target.is_some_and(|target| record.objects.iter().all(|object| get_class(object) != get_class(target)))
        };
        let absent: Vec<&Sentence> = sentences.iter().copied().filter(has_absent_class).collect();
        let absent_count = scan_sentences.len().div_ceil(SENTENCES_PER_ABSENT_COMMAND);
        let absent = absent.sample(&mut Pcg64Mcg::seed_from_u64(scan as u64), absent_count);
        let commands = scan_sentences.iter().chain(absent).map(|sentence| LabelledCommand {
            text: sentence.text.clone(),
            target: sentence.object.filter(|_| sentence.scan == scan).map(|object| object as u32),
            ..LabelledCommand::default()
        });
        let objects = (0..).zip(&record.objects).map(|(id, object)| LabelledObject {
            id,
            class: get_class(object).into(),
            bounds: object.bounds,
            ..LabelledObject::default()
        });
        let labels = Labels { objects: objects.collect(), commands: commands.collect() };
        write(directory, &record.id, &store.load_points(scan)?.select_all().cloud, &labels)
    })?;
    open(directory)
}

/// Returns the benchmark class of `object`, or its fine-grained category if it is outside the 17 named classes.
fn get_class(object: &Object) -> &str {
    object.class.filter(|&class| class != OTHERS).map_or(&object.category, |class| CLASSES[class])
}
