//! `groundcap-train eval` on a prepared store.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use groundcap_formats::OutputFile;
use groundcap_model::{AnyModel, Settings, StoredModel, d3net};
use groundcap_train::data::store::{Dataset, Split, Store};
use groundcap_train::eval::benchmark::d3net::{self as d3net_benchmark, Evaluator};
use groundcap_train::eval::benchmark::{self, EvalOptions, Report, misses, submission};
use indicatif::ProgressBar;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "With a prepared store")]
pub struct Benchmark {
    /// [default: the store's first]
    #[arg(long)]
    dataset: Option<Dataset>,
    /// [default: val]
    #[arg(long)]
    split: Option<Split>,
    /// Evaluate only these tasks, such as grounding,captions
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    only: Vec<Task>,
    /// Use only the first N scans
    #[arg(long, value_name = "N")]
    scans: Option<NonZeroUsize>,
    /// The seed for sampling each scan's points [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Ground each target's class name in place of its sentence, as a baseline
    #[arg(long)]
    class_names_only: bool,
    /// Write the files for the ScanRefer and Scan2Cap benchmarks to this directory
    #[arg(long, value_name = "DIR", conflicts_with_all = ["scans", "class_names_only"])]
    submission: Option<PathBuf>,
    /// Use the ground-truth objects instead of a D3Net's predicted clusters
    #[arg(long, conflicts_with = "submission")]
    true_boxes: bool,
    /// The D3Net whose listener grounds a D3Net's captions, to measure their discriminability
    #[arg(long, value_name = "DIR")]
    judge: Option<PathBuf>,
    /// Match a D3Net's boxes to objects as the reference implementation does, whose GIoU omits the intersection
    #[arg(long)]
    released_matching: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Task {
    Grounding,
    Captions,
    Detection,
}

impl Benchmark {
    pub fn is_requested(&self) -> bool {
        *self != Self::default()
    }

    pub fn run(
        &self,
        data: &Path,
        model: Option<&Path>,
        html: Option<&Path>,
        settings: &Settings,
        json: bool,
    ) -> Result<()> {
        let store = Store::open(data)?;
        let model = AnyModel::new(&groundcap_starter::read_model(model)?, settings)?;
        let options = self.build_options(&store, &model)?;
        ensure!(
            html.is_none() || (options.grounding && options.split != Split::Test),
            "--html requires the grounding task and --split train or val"
        );
        let progress = ProgressBar::new(options.select_scans(&store)?.len() as u64);
        // The outputs are opened first, so that an invalid path fails before the evaluation.
        let grounding_file = self.create_submission_file(submission::GROUNDING_FILE, options.grounding)?;
        let caption_file = self.create_submission_file(submission::CAPTION_FILE, options.captions)?;
        let page = html.map(|path| OutputFile::create(path, &[])).transpose()?;
        let meteor =
            (options.captions && options.split != Split::Test).then(super::score::find_meteor_tables).flatten();

        let (predictions, results) = match &model {
            AnyModel::Gctr(_) | AnyModel::List(_) => {
                (benchmark::predict_scans(&model, &store, &options, || progress.inc(1))?, None)
            }
            AnyModel::D3net(model) => {
                let other = self
                    .judge
                    .as_deref()
                    .map(|path| d3net::Model::new(&StoredModel::read(path)?, settings))
                    .transpose()?;
                let judge = other.as_ref();
                ensure!(
                    judge.is_none_or(|judge_model| judge_model.config.listener.is_some()),
                    "the --judge model has no listener module"
                );
                let evaluator = Evaluator {
                    model,
                    judge,
                    use_gt_boxes: self.true_boxes,
                    released_matching: self.released_matching,
                };
                let results =
                    evaluator.predict_scans(&store, &options, &options.select_scans(&store)?, || progress.inc(1))?;
                (results.iter().map(|result| result.prediction.clone()).collect(), Some(results))
            }
        };
        progress.finish_and_clear();
        if let Some(file) = grounding_file {
            file.write(&submission::serialize_grounding(&store, &options, &predictions)?)?;
        }
        if let Some(file) = caption_file {
            file.write(&submission::serialize_captions(&store, &predictions)?)?;
        }
        if let Some(file) = page {
            file.write(misses::render_page(&store, &options, &predictions)?.as_bytes())?;
        }
        if let Some(results) = results {
            let report = d3net_benchmark::Report::new(&store, &options, &results, meteor.as_ref())?;
            return crate::print_result(json, &report, &report);
        }
        let report = Report::new(&store, &options, &predictions, meteor.as_ref())?;
        crate::print_result(json, &report, &report)
    }

    fn build_options(&self, store: &Store, model: &AnyModel) -> Result<EvalOptions> {
        let dataset = self.dataset.or(store.datasets().next()).unwrap_or(Dataset::ScanRefer);
        let is_selected = |task, default: bool| if self.only.is_empty() { default } else { self.only.contains(&task) };
        let (can_describe, is_baseline) = (model.can_describe(), self.class_names_only);
        let options = EvalOptions {
            split: self.split.unwrap_or(Split::Val),
            grounding: is_selected(
                Task::Grounding,
                !matches!(model, AnyModel::D3net(model) if model.config.listener.is_none()),
            ),
            captions: is_selected(Task::Captions, can_describe && !is_baseline),
            detection: is_selected(Task::Detection, !is_baseline),
            seed: self.seed.unwrap_or_default(),
            class_names_only: is_baseline,
            max_scans: self.scans.map(NonZeroUsize::get),
            captions_every_box: self.submission.is_some(),
            ..EvalOptions::new(dataset, model.fixed_point_count())
        };
        let (has_answers, is_submitted) = (options.split != Split::Test, self.submission.is_some());
        let is_for_d3net = self.true_boxes || self.released_matching || self.judge.is_some();
        ensure!(
            !is_for_d3net || matches!(model, AnyModel::D3net(_)),
            "--true-boxes, --judge and --released-matching require a D3Net model"
        );
        ensure!(self.judge.is_none() || options.captions, "--judge requires the captions task");
        ensure!(!is_baseline || options.grounding, "--class-names-only requires the grounding task");
        ensure!(can_describe || !options.captions, "the captions task requires a --model with a captioner");
        ensure!(has_answers || is_submitted, "the test split has no labels, so --split test requires --submission");
        ensure!(!is_submitted || options.grounding || options.captions, "--submission needs grounding or captions");
        Ok(options)
    }

    fn create_submission_file(&self, name: &str, is_requested: bool) -> Result<Option<OutputFile>> {
        let Some(directory) = self.submission.as_ref().filter(|_| is_requested) else { return Ok(None) };
        std::fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
        Ok(Some(OutputFile::create(&directory.join(name), &[])?))
    }
}
