//! 3DGCTR's implementation of `TrainingTask`.

use std::path::Path;

use groundcap_model::gctr::config::QueryConfig;
use groundcap_model::gctr::network::{Grounded, Seeds};
use groundcap_model::var_map::Role;
use groundcap_model::{AnyModel, Config, Input, Mode, Network, Sequence, Settings, StoredModel, Vocabulary};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::dataset::{CAPTIONS, GROUNDING, ScanReferDataset};
use super::scan::Layout;
use super::seed_boxes::compute_seed_box_loss;
use super::self_critical::ScstLoss;
use super::text_cache::{TextCache, encode_batch};
use super::{GctrTaskConfig, HeadLossTerms, Losses, Sample, compute_losses};
use crate::data::store::{CLASSES, Split, Store};
use crate::eval::benchmark::{self, EvalOptions, Report};
use crate::eval::metrics::CiderReward;
use crate::tasks::model_builder::build_model;
use crate::trainer::process_group::ProcessGroup;
use crate::trainer::{BuildContext, Loss, LossFn, ModelContext, NamedValues, TrainableModel, TrainingTask};
use crate::{Error, Result};

pub(crate) struct GctrTask {
    dataset: ScanReferDataset,
    text_cache: Option<TextCache>,
    /// Set for self-critical training.
    rewards: Option<CiderReward>,
}

/// Scans with the same number of texts each.
struct Batch {
    inputs: Vec<Input>,
    layouts: Vec<Layout>,
    /// The text encoder's output.
    texts: Sequence,
    samples: Vec<Sample>,
    /// `[text][target]`: the index among the objects that have descriptions.
    described: Vec<Vec<Option<usize>>>,
}

impl GctrTask {
    pub fn open(directory: &Path, task_config: GctrTaskConfig, has_validation: bool) -> Result<Self> {
        let store = Store::open(directory)?;
        if has_validation && store.list_sentences(task_config.dataset, Split::Val)?.is_empty() {
            return Err(Error::Recipe(format!(
                "validate_every requires validation sentences of {}",
                task_config.dataset
            )));
        }
        let dataset = ScanReferDataset::new(store, task_config)?;
        let rewards = task_config.self_critical.then(|| CiderReward::new(&dataset.described));
        Ok(Self { dataset, text_cache: (task_config.texts_per_room() > 1).then(TextCache::default), rewards })
    }

    /// Sets the branches and the caption vocabulary that this stage needs.
    fn configure_model(&self, config: &mut Config, vocabulary: &mut Vocabulary) -> Result<()> {
        let ScanReferDataset { store, task_config, .. } = &self.dataset;
        let fail = |message: &str| Err(Error::Recipe(message.into()));
        let QueryConfig::KeyPoints(queries) = &mut config.queries else {
            return fail("a task of type \"gctr\" requires [model.queries.key_points]");
        };
        queries.masks = task_config.masks;
        if config.classes != CLASSES {
            return fail("a task of type \"gctr\" requires model.classes to be the 18 of ScanNet's benchmark");
        }
        if task_config.captions == 0 {
            // The captioner is added by the first stage that trains it.
            config.captioner.take_if(|_| vocabulary.is_empty());
            return Ok(());
        }
        if config.captioner.is_none() {
            return fail("task.captions requires [model.captioner]");
        }
        if task_config.self_critical && vocabulary.is_empty() {
            return fail("task.self_critical requires a model with a trained captioner");
        }
        for word in Vec::from(store.build_vocabulary(task_config.dataset)?) {
            vocabulary.add_sentences(std::iter::once(word.as_str()));
        }
        Ok(())
    }

    fn compute_loss(
        &self,
        context: ModelContext,
        mode: Mode,
        batch: &Batch,
        weights: HeadLossTerms,
        rng: &mut Pcg64Mcg,
    ) -> Result<Loss> {
        let network = &context.model.parameters.build_network(context.backend, mode)?;
        let Some(rewards) = &self.rewards else {
            let (seeds, grounded) = batch.ground(network)?;
            let mut loss = to_logged_loss(compute_losses(network, &seeds, &grounded, &batch.samples, weights)?);
            if let Some(factor) = self.dataset.task_config.seed_boxes {
                let weights = HeadLossTerms::default().add_scaled_terms(weights, factor);
                let (value, more) = compute_seed_box_loss(&seeds, &grounded, &batch.layouts, weights)?;
                loss.total = (loss.total + more)?;
                loss.metrics.push(("seed_boxes", value));
            }
            return Ok(loss);
        };
        let inference_network = &context.model.parameters.build_network(context.backend, Mode::Inference)?;
        let (seeds, grounded) = batch.ground(inference_network)?;
        let reward = |(text, target): (usize, usize), words: &[u32]| {
            let caption = context.model.vocabulary.decode(words);
            batch.described[text][target].map_or(0.0, |object| rewards.compute_reward(object, &caption) as f32)
        };
        let baseline = self.dataset.task_config.baseline.unwrap_or_default();
        ScstLoss { inference_network, training_network: network, baseline }.compute_loss(
            &seeds,
            &grounded,
            &batch.samples,
            reward,
            rng,
        )
    }
}

impl Batch {
    fn ground(&self, network: &Network) -> Result<(Seeds, Grounded)> {
        let encoded = network.encode(&self.inputs.iter().collect::<Vec<_>>())?;
        let grounded = network.ground(&encoded, &self.texts)?;
        Ok((encoded.seeds, grounded))
    }
}

/// The metrics are the last head's terms, and the mask and caption losses if the batch has them.
fn to_logged_loss(Losses { total, heads, key_points, caption, .. }: Losses) -> Loss {
    let HeadLossTerms { position, l1, giou, semantic, mask } = heads.last().copied().unwrap_or_default();
    let always =
        [("key_points", key_points), ("l1", l1), ("giou", giou), ("position", position), ("semantic", semantic)];
    let metrics = always.into_iter().chain((mask != 0.0).then_some(("mask", mask))).collect();
    Loss { total, metrics, device_metrics: caption.into_iter().map(|loss| ("caption", loss)).collect() }
}

impl TrainingTask for GctrTask {
    fn serialize_annotations(&self) -> serde_json::Result<String> {
        serde_json::to_string(self.dataset.store.hash())
    }

    fn build_model(&self, context: &BuildContext) -> Result<TrainableModel> {
        build_model(context, |config, vocabulary| self.configure_model(config, vocabulary))
    }

    fn get_bucket_sizes(&self) -> Vec<usize> {
        [GROUNDING, CAPTIONS].map(|bucket| self.dataset.buckets[bucket].len()).into()
    }

    fn describe_sample(&self, bucket: usize, sample: usize) -> String {
        self.dataset.describe_entry(&self.dataset.buckets[bucket][sample])
    }

    fn load_batch<'a>(
        &'a self,
        context: ModelContext<'a>,
        bucket: usize,
        rooms: &[usize],
        mut rng: Pcg64Mcg,
    ) -> Result<LossFn<'a>> {
        let dataset = &self.dataset;
        let entries = rooms.iter().map(|&room| (&dataset.buckets[bucket][room], Pcg64Mcg::from_rng(&mut rng)));
        let load = |(entry, mut rng)| Ok((entry, dataset.load(entry, context, &mut rng)?));
        let loaded = entries.collect::<Vec<_>>().into_par_iter().map(load).collect::<Result<Vec<_>>>()?;
        let (mut inputs, mut layouts, mut ids, mut samples, mut described) = (vec![], vec![], vec![], vec![], vec![]);
        for (entry, (room, texts)) in loaded {
            inputs.push(room.input);
            layouts.push(room.layout);
            for text in texts {
                described.push(
                    text.objects.iter().map(|&object| dataset.find_described_index(entry.scan, object)).collect(),
                );
                ids.push(text.ids);
                samples.push(text.sample);
            }
        }
        let texts = match &self.text_cache {
            Some(text_cache) => text_cache.encode_texts(context.get_text_encoder()?, context.backend, &ids)?,
            None => encode_batch(context.get_text_encoder()?, context.backend, &ids)?,
        };
        let batch = Batch { inputs, layouts, texts, samples, described };
        let weights = dataset.task_config.get_loss_weights(bucket == CAPTIONS);
        Ok(Box::new(move |mode| self.compute_loss(context, mode, &batch, weights, &mut rng)))
    }

    /// Self-critical training also updates the captioner's position embedding.
    fn is_trainable(&self, role: Role) -> bool {
        role == Role::Trained || (role == Role::Fixed && self.rewards.is_some())
    }

    fn updates_unused_parameters(&self) -> bool {
        true
    }

    /// The first metric is CIDEr at IoU 0.5 for a stage with captions, and otherwise Acc@0.25.
    fn run_validation(
        &self,
        model: &StoredModel,
        settings: &Settings,
        group: &dyn ProcessGroup,
    ) -> Result<NamedValues> {
        let model = &AnyModel::new(model, settings)?;
        let ScanReferDataset { store, task_config, .. } = &self.dataset;
        let options = EvalOptions {
            grounding: !task_config.self_critical,
            captions: task_config.captions > 0,
            detection: false,
            max_scans: task_config.validation_scans,
            ..EvalOptions::new(task_config.dataset, model.fixed_point_count())
        };
        let predictions = group.map_shards(&options.select_scans(store)?, |scans| {
            scans.iter().map(|&scan| benchmark::predict(model, store, &options, scan)).collect()
        })?;
        let report = Report::new(store, &options, &predictions, None)?;
        let captions =
            report.captions.iter().flat_map(|scores| [("cider50", scores.at50.cider), ("cider25", scores.at25.cider)]);
        let grounding = report
            .grounding
            .iter()
            .flat_map(|scores| [("acc25", scores.overall.acc25), ("acc50", scores.overall.acc50)]);
        Ok(captions.chain(grounding).map(|(name, score)| (name, score as f32)).collect())
    }
}
