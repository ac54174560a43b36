//! `groundcap-train eval`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use groundcap_formats::{OutputFile, read_detections};
use groundcap_model::Settings;
use groundcap_scene::Grounder;
use groundcap_train::data::{dataset, store};
use groundcap_train::eval::detection::{DetectionReport, detect_objects, render_miss_page};
use groundcap_train::eval::labelled_scans::{Report, ScanResult, evaluate_scans};

use crate::print_result;

#[derive(clap::Args)]
pub struct Eval {
    /// A directory of NAME.ply scans, each with its NAME.json, or a prepared store
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// A model directory [default: the shipped starter]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// A directory with an external detector's boxes as NAME.json for each scan. --data provides the ground truth
    #[arg(long, value_name = "DIR")]
    detections: Option<PathBuf>,
    /// Print each answer with its target as JSON, before the summary
    #[arg(long)]
    each: bool,
    /// Write an HTML page with images of the misses
    #[arg(long, value_name = "FILE", conflicts_with = "class_names_only")]
    html: Option<PathBuf>,
    #[command(flatten)]
    benchmark: super::benchmark::Benchmark,
}

#[derive(serde::Serialize)]
struct FullReport {
    #[serde(flatten)]
    answers: Report,
    detection: DetectionReport,
}

impl Eval {
    pub fn run(&self, settings: &Settings, json: bool) -> Result<()> {
        if store::is_store(&self.data) || self.benchmark.is_requested() {
            anyhow::ensure!(!self.each, "--each is for labelled scans; with a store, use --submission or --html");
            anyhow::ensure!(self.detections.is_none(), "--detections is for labelled scans, and not for a store");
            return self.benchmark.run(&self.data, self.model.as_deref(), self.html.as_deref(), settings, json);
        }
        let model = Arc::new(groundcap_starter::load_model(self.model.as_deref(), settings)?);
        let mut scans = dataset::open(&self.data)?;
        if let Some(directory) = &self.detections {
            for scan in &mut scans {
                scan.detections =
                    read_detections(directory.join(scan.path.with_extension("json").file_name().unwrap_or_default()))?;
            }
        }
        // The page is opened first, so that an invalid path fails before the evaluation.
        let page = self.html.as_deref().map(|path| OutputFile::create(path, &[])).transpose()?;
        let results = evaluate_scans(&model, &scans)?;
        if self.each {
            results
                .iter()
                .flat_map(ScanResult::iter_commands)
                .try_for_each(|result| print_result(true, &result, ""))?;
        }
        let (detections, classes) = (detect_objects(&model, &scans)?, &model.profile().classes);
        if let Some(page) = page {
            page.write(render_miss_page(&detections, classes)?.as_bytes())?;
        }
        let report = FullReport {
            answers: Report::new(&results, classes),
            detection: DetectionReport::new(&detections, classes),
        };
        print_result(json, &report, format_args!("{}\n\n{}", report.answers, report.detection))
    }
}
