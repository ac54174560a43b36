//! D3Net's implementation of `TrainingTask`.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::path::Path;

use groundcap_model::d3net::{Model, Voxels};
use groundcap_model::{Settings, StoredModel};
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::batch::{Batch, SceneTargets, TextSample};
use super::model_builder::build_model;
use super::scan::get_class_index;
use super::{D3netTaskConfig, GroundTruth, TrainingScan};
use crate::data::store::{DataError, DescribedObject, Sentence, Split, Store};
use crate::eval::benchmark::EvalOptions;
use crate::eval::benchmark::d3net::{Evaluator, Report};
use crate::trainer::process_group::ProcessGroup;
use crate::trainer::{BuildContext, LossFn, ModelContext, NamedValues, TrainableModel, TrainingTask};
use crate::{Error, Result};

pub(crate) struct D3netTask {
    store: Store,
    task_config: D3netTaskConfig,
    /// The training sentences of each scan.
    sentences: Vec<Vec<Sentence>>,
    /// Keyed by scan and object index.
    described: BTreeMap<(usize, usize), DescribedObject>,
    /// The scan index of each sample of an epoch.
    samples: Vec<usize>,
}

impl D3netTask {
    pub fn open(directory: &Path, task_config: &D3netTaskConfig, has_validation: bool) -> Result<Self> {
        let (store, dataset) = (Store::open(directory)?, task_config.dataset);
        if has_validation && store.list_sentences(dataset, Split::Val)?.is_empty() {
            return Err(Error::Recipe(format!("validate_every requires validation sentences of {dataset}")));
        }
        let (mut samples, mut sentences) = (store.list_scans(Split::Train), vec![Vec::new(); store.scans().len()]);
        if task_config.has_texts() {
            let all = store.list_sentences(dataset, Split::Train)?;
            if all.is_empty() {
                return Err(DataError::NoSentences { dataset, split: Split::Train }.into());
            }
            all.iter().for_each(|&sentence| sentences[sentence.scan].push(sentence.clone()));
            let (per_room, ratio) =
                (task_config.texts_per_room, task_config.reinforce.map_or(0.0, |reinforce| reinforce.extra_scans));
            let without_texts: Vec<usize> =
                samples.iter().copied().filter(|&scan| sentences[scan].is_empty()).collect();
            if ratio > 0.0 && without_texts.is_empty() {
                return Err(Error::Recipe(format!(
                    "task.reinforce.extra_scans ({ratio}) requires training scans without sentences of {dataset}"
                )));
            }
            let extra =
                without_texts.into_iter().cycle().take(((ratio * all.len() as f32) as usize).div_ceil(per_room));
            samples = samples
                .iter()
                .flat_map(|&scan| repeat_n(scan, sentences[scan].len().div_ceil(per_room)))
                .chain(extra)
                .collect();
        }
        let described = store
            .list_described_objects(dataset, Split::Train)?
            .into_iter()
            .map(|object| ((object.scan, object.object), object))
            .collect();
        Ok(Self { store, task_config: task_config.clone(), sentences, described, samples })
    }
}

impl TrainingTask for D3netTask {
    fn serialize_annotations(&self) -> serde_json::Result<String> {
        serde_json::to_string(self.store.hash())
    }

    fn build_model(&self, context: &BuildContext) -> Result<TrainableModel> {
        build_model(context, &self.task_config, &self.store)
    }

    fn get_bucket_sizes(&self) -> Vec<usize> {
        vec![self.samples.len()]
    }

    fn describe_sample(&self, _: usize, sample: usize) -> String {
        self.store.scans()[self.samples[sample]].id.clone()
    }

    fn load_batch<'a>(
        &'a self,
        context: ModelContext<'a>,
        _: usize,
        samples: &[usize],
        mut rng: Pcg64Mcg,
    ) -> Result<LossFn<'a>> {
        let (config, task_config) = (context.model.parameters.d3net_config()?, &self.task_config);
        let sampled = samples.iter().map(|&sample| {
            let scan = self.samples[sample];
            let sentences: Vec<&Sentence> = self.sentences[scan].sample(&mut rng, task_config.texts_per_room).collect();
            (scan, sentences, <Pcg64Mcg as rand::SeedableRng>::from_rng(&mut rng))
        });
        let rooms = sampled.collect::<Vec<_>>().into_par_iter().map(|(scan, sentences, mut rng)| {
            // Rewards use all of an object's descriptions, and not only the sampled ones.
            let is_view_dependent = match task_config.reinforce {
                Some(_) => self.sentences[scan].iter().any(Sentence::is_view_dependent),
                None => sentences.iter().copied().any(Sentence::is_view_dependent),
            };
            Ok((
                TrainingScan::load_augmented(&self.store, scan, config, (task_config, is_view_dependent), &mut rng)?,
                sentences,
            ))
        });
        let (mut truth, mut scans, mut scenes, mut texts) =
            (GroundTruth::default(), Vec::new(), Vec::new(), Vec::new());
        for (scene, (room, sentences)) in rooms.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            room.append_ground_truth(&mut truth, config);
            texts.extend(sentences.iter().filter_map(|sentence| {
                let (object, words) = (sentence.object?, sentence.tokens.split(' ').count());
                Some(TextSample {
                    scene,
                    bounds: room.boxes[object]?,
                    class: get_class_index(&room.objects[object], config),
                    ids: context.model.vocabulary.encode(&sentence.tokens, words + 1),
                    described: self.described.get(&(sentence.scan, object))?,
                })
            }));
            let objects =
                room.boxes.iter().zip(room.objects).filter_map(|(bounds, object)| Some(((*bounds)?, object.rotation)));
            scenes.push(SceneTargets { objects: objects.collect(), has_no_texts: sentences.is_empty() });
            scans.push(room.scan);
        }
        let batch = Batch { task_config, voxels: Voxels::new(&scans, config, context.backend)?, truth, scenes, texts };
        Ok(Box::new(move |mode| batch.compute_loss(context, mode, &mut rng)))
    }

    /// The first metric is mAP for a detector alone, CIDEr for a speaker, accuracy for a listener, or the sum of the
    /// last two.
    fn run_validation(
        &self,
        model: &StoredModel,
        settings: &Settings,
        group: &dyn ProcessGroup,
    ) -> Result<NamedValues> {
        let (model, Self { store, task_config, .. }) = (&Model::new(model, settings)?, self);
        let options = EvalOptions {
            grounding: task_config.listener,
            captions: task_config.trains_speaker(),
            max_scans: task_config.validation_scans,
            ..EvalOptions::new(task_config.dataset, None)
        };
        let evaluator =
            Evaluator { model, judge: None, use_gt_boxes: task_config.use_gt_boxes, released_matching: false };
        let outcomes = group.map_shards(&options.select_scans(store)?, |scans| {
            evaluator.predict_scans(store, &options, scans, || ())
        })?;
        let Report { common, matched_captions, .. } = Report::new(store, &options, &outcomes, None)?;
        let cider = matched_captions.map(|scores| ("cider50", scores.at50.cider));
        let accuracy = common.grounding.as_ref().map(|scores| ("acc50", scores.overall.acc50));
        let sum = cider.zip(accuracy).map(|(cider, accuracy)| ("sum", cider.1 + accuracy.1));
        let loose = common.grounding.map(|scores| ("acc25", scores.overall.acc25));
        let detection =
            common.detection.into_iter().flat_map(|scores| [("map50", scores.map50), ("map25", scores.map25)]);
        let scores = [sum, cider, accuracy, loose].into_iter().flatten().chain(detection);
        Ok(scores.map(|(name, score)| (name, score as f32)).collect())
    }
}
