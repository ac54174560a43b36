//! One optimiser step, from the micro-batches of all ranks.
//!
//! Gradients and batch-norm statistics are both averaged over the micro-batches, so the result does not depend on which
//! rank ran which.

use std::collections::BTreeSet;

use candle_core::{Tensor, Var};
use groundcap_model::var_map::{Parameter, Role, is_in_module};
use groundcap_model::{Mode, VarMap};
use serde::{Deserialize, Serialize};

use super::loader::MicroBatch;
use super::optimiser::{Optimiser, TensorMap, compute_gradients};
use super::process_group::ProcessGroup;
use super::{Loss, Stage, TrainingTask};
use crate::{Error, Result};

pub(super) type Metrics = Vec<(String, f32)>;

pub(super) struct StepRunner<'a> {
    stage: &'a Stage,
    parameters: &'a VarMap,
    group: &'a dyn ProcessGroup,
    frozen_modules: Vec<String>,
    trainable: Vec<(&'a str, &'a Parameter)>,
    /// The running statistics of the batch norms that are not frozen.
    statistics: Vec<(&'a str, &'a Var)>,
    updates_unused_parameters: bool,
}

/// The status that each rank shares before the all-reduce.
#[derive(Serialize, Deserialize)]
struct RankStatus {
    /// False if a micro-batch failed on a value that was not finite.
    is_finite: bool,
    /// One flag per trainable tensor.
    has_gradient: Vec<bool>,
    is_stopping: bool,
}

pub(super) struct StepOutput {
    /// `None` if the step was skipped because it was not finite.
    pub metrics: Option<Metrics>,
    pub is_stopping: bool,
}

impl<'a> StepRunner<'a> {
    pub fn new(
        stage: &'a Stage,
        parameters: &'a VarMap,
        task: &dyn TrainingTask,
        group: &'a dyn ProcessGroup,
    ) -> Result<Self> {
        for (key, modules) in [
            ("pretrained_modules", &stage.pretrained_modules),
            ("frozen_modules", &stage.frozen_modules),
            ("trainable_modules", &stage.trainable_modules),
            ("lr_multipliers", &stage.lr_multipliers.keys().cloned().collect()),
        ] {
            let is_known = |module: &String| parameters.iter().any(|(name, _)| is_in_module(name, module));
            if let Some(unknown) = modules.iter().find(|module| !is_known(module)) {
                return Err(stage.make_error(format!("{key} ({unknown:?}) must name a module of the model")));
            }
        }
        let top_level: BTreeSet<String> =
            parameters.iter().filter_map(|(name, _)| Some(name.split('.').next()?.into())).collect();
        let listed = &stage.trainable_modules;
        let unlisted = top_level.into_iter().filter(|module| !listed.is_empty() && !listed.contains(module));
        let frozen_modules: Vec<String> = unlisted.chain(stage.frozen_modules.iter().cloned()).collect();
        let unfrozen =
            || parameters.iter().filter(|(name, _)| !frozen_modules.iter().any(|module| is_in_module(name, module)));
        let trainable = unfrozen().filter(|(_, parameter)| task.is_trainable(parameter.role)).collect();
        let statistics = unfrozen().filter(|(_, parameter)| parameter.role == Role::Statistic);
        let statistics = statistics.map(|(name, parameter)| (name, &parameter.value)).collect();
        let updates_unused_parameters = task.updates_unused_parameters();
        Ok(Self { stage, parameters, group, frozen_modules, trainable, statistics, updates_unused_parameters })
    }

    pub fn run_step(
        &self,
        micro_batches: Vec<MicroBatch>,
        optimiser: &mut Optimiser,
        learning_rate: f32,
        should_stop: &mut dyn FnMut() -> bool,
    ) -> Result<StepOutput> {
        let (mut sums, initial_statistics) = (TensorMap::new(), self.read_statistics()?);
        let (mut losses, mut is_finite) = (Vec::new(), true);
        for micro_batch in micro_batches {
            let result = self.accumulate_gradients(micro_batch, &mut sums);
            self.write_statistics(&initial_statistics)?;
            match result {
                Ok(loss) => losses.push(loss),
                Err(Error::NotFinite) => is_finite = false,
                Err(error) => return Err(error),
            }
        }
        let has_gradient = self.trainable.iter().map(|(name, _)| sums.contains_key(*name)).collect();
        let statuses = self.group.all_gather(&RankStatus { is_finite, has_gradient, is_stopping: should_stop() })?;
        let is_stopping = statuses.iter().any(|status| status.is_stopping);
        let skipped = StepOutput { metrics: None, is_stopping };
        if !statuses.iter().all(|status| status.is_finite) {
            return Ok(skipped);
        }
        let updates_unused = self.updates_unused_parameters && optimiser.supports_zero_gradients();
        for (index, (name, parameter)) in self.trainable.iter().enumerate() {
            let is_updated = updates_unused || statuses.iter().any(|status| status.has_gradient[index]);
            if is_updated && !sums.contains_key(*name) {
                sums.insert((*name).into(), parameter.value.zeros_like()?);
            }
        }

        let mut gradients = self.all_reduce_mean(sums)?;
        let statistics: TensorMap = initial_statistics.keys().filter_map(|name| gradients.remove_entry(name)).collect();
        let [grad_norm, statistics_norm] = optimiser.compute_norms([&gradients, &statistics])?;
        let metrics: Option<Vec<Metrics>> = self.group.all_gather(&download_metrics(losses)?)?.into_iter().collect();
        let Some(metrics) = metrics.filter(|_| grad_norm.is_finite() && statistics_norm.is_finite()) else {
            return Ok(skipped);
        };
        let get_learning_rate = |name: &str| learning_rate * self.stage.get_lr_multiplier(name);
        optimiser.apply_gradients(self.parameters, &gradients, grad_norm, get_learning_rate)?;
        self.write_statistics(&statistics)?;
        let metrics = [metrics.concat(), vec![("gradient".into(), grad_norm)]].concat();
        Ok(StepOutput { metrics: Some(metrics), is_stopping })
    }

    /// Adds the micro-batch's gradients, and the running statistics after its forward pass, to `sums`.
    fn accumulate_gradients(&self, micro_batch: MicroBatch, sums: &mut TensorMap) -> Result<Loss> {
        let MicroBatch { dropout_seed, compute_loss } = micro_batch;
        let loss = compute_loss(Mode::Training { dropout_seed: Some(dropout_seed), frozen: &self.frozen_modules })?;
        let gradients = compute_gradients(&loss.total, self.trainable.iter().copied())?;
        for (name, value) in gradients.into_iter().chain(self.read_statistics()?) {
            let sum = sums.get(&name).map_or(Ok(value.clone()), |sum| sum + value)?;
            sums.insert(name, sum);
        }
        Ok(Loss { total: loss.total.detach(), ..loss })
    }

    /// Converts this rank's sums to the mean over all micro-batches, with one all-reduce.
    fn all_reduce_mean(&self, sums: TensorMap) -> Result<TensorMap> {
        if self.stage.micro_batch_count == 1 || sums.is_empty() {
            return Ok(sums);
        }
        let flattened = Tensor::cat(&sums.values().map(Tensor::flatten_all).collect::<Result<Vec<_>, _>>()?, 0)?;
        let (mean, mut end) = ((self.group.all_reduce(flattened)? / self.stage.micro_batch_count as f64)?, 0);
        let unflattened = sums.into_iter().map(|(name, sum)| {
            end += sum.elem_count();
            Ok((name, mean.narrow(0, end - sum.elem_count(), sum.elem_count())?.reshape(sum.shape())?))
        });
        unflattened.collect()
    }

    fn read_statistics(&self) -> Result<TensorMap> {
        self.statistics.iter().map(|&(name, value)| Ok((name.into(), value.detach().copy()?))).collect()
    }

    fn write_statistics(&self, values: &TensorMap) -> Result<()> {
        self.statistics.iter().try_for_each(|(name, statistic)| Ok(statistic.set(&values[*name])?))
    }
}

/// Returns the metrics of all `losses`, or `None` if one is not finite.
fn download_metrics(losses: Vec<Loss>) -> Result<Option<Metrics>> {
    let mut values = Metrics::new();
    for Loss { total, metrics, device_metrics } in losses {
        for (name, scalar) in [("loss", total)].into_iter().chain(device_metrics) {
            values.push((name.into(), scalar.to_scalar()?));
        }
        values.extend(metrics.into_iter().map(|(name, value)| (name.into(), value)));
    }
    Ok(values.iter().all(|(_, value)| value.is_finite()).then_some(values))
}
