//! Reports a stage's progress to the log, to `log.jsonl` and to TensorBoard.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::HumanDuration;

use super::state::TrainerState;
use super::step::Metrics;
use super::summary_writer::SummaryWriter;
use crate::{Error, Result};

const LOG_INTERVAL_STEPS: usize = 25;
const MAX_LOG_INTERVAL: Duration = Duration::from_mins(2);

pub(super) struct ProgressLogger {
    log_path: PathBuf,
    log_file: File,
    summary_writer: SummaryWriter,
    /// The time and the step at which this process started the stage.
    start_time: Instant,
    start_step: usize,
    window: Window,
}

/// The steps since the last log line.
struct Window {
    start_time: Instant,
    step_count: u32,
    /// Time spent waiting for the loader.
    loader_time: Duration,
    /// The name, sum and count of each metric.
    totals: Vec<(String, f32, f32)>,
}

impl Window {
    fn new() -> Self {
        Self { start_time: Instant::now(), step_count: 0, loader_time: Duration::ZERO, totals: Vec::new() }
    }
}

impl ProgressLogger {
    pub fn new(state: &TrainerState, output_directory: &Path) -> Result<Self> {
        let log_path = output_directory.join("log.jsonl");
        let log_file =
            File::options().create(true).append(true).open(&log_path).map_err(Error::with_path(&log_path))?;
        let summary_directory = output_directory.join("curves").join(&state.stage.name);
        let summary_writer = SummaryWriter::create(&summary_directory, state.step + 1)?;
        let (start_time, start_step) = (Instant::now(), state.step);
        Ok(Self { log_path, log_file, summary_writer, start_time, start_step, window: Window::new() })
    }

    /// Accumulates `metrics`, and reports their means at the end of each window.
    pub fn record_step(
        &mut self,
        state: &TrainerState,
        learning_rate: f32,
        loader_time: Duration,
        metrics: Metrics,
    ) -> Result<()> {
        let window = &mut self.window;
        for (name, value) in metrics {
            match window.totals.iter_mut().find(|total| total.0 == name) {
                Some((_, sum, count)) => (*sum, *count) = (*sum + value, *count + 1.0),
                None => window.totals.push((name, value, 1.0)),
            }
        }
        window.step_count += 1;
        window.loader_time += loader_time;
        let is_overdue = window.start_time.elapsed() > MAX_LOG_INTERVAL;
        if !(state.step.is_multiple_of(LOG_INTERVAL_STEPS) || state.is_finished() || is_overdue) {
            return Ok(());
        }

        let Window { start_time, step_count, loader_time, totals } = std::mem::replace(window, Window::new());
        let [seconds, loader_seconds] =
            [start_time.elapsed(), loader_time].map(|time| (time / step_count).as_secs_f32());
        let seconds_per_step = self.start_time.elapsed().as_secs_f64() / (state.step - self.start_step) as f64;
        let remaining = Duration::try_from_secs_f64(seconds_per_step * (state.get_total_steps() - state.step) as f64);
        let remaining = HumanDuration(remaining.unwrap_or(Duration::MAX));
        let mut means: Vec<_> = totals.iter().map(|(name, sum, count)| (name.as_str(), sum / count)).collect();
        log_metrics(state, &format!("{seconds:.3} s a step, {remaining} left"), &means);
        means.extend([("rate", learning_rate), ("seconds", seconds), ("loader_seconds", loader_seconds)]);
        self.write_metrics(state, "training", &means)
    }

    pub fn record_validation(
        &mut self,
        state: &TrainerState,
        metrics: &[(&str, f32)],
        elapsed: Duration,
    ) -> Result<()> {
        self.window.start_time += elapsed;
        log_metrics(state, if state.is_best() { "validation, the best so far" } else { "validation" }, metrics);
        self.write_metrics(state, "validation", metrics)
    }

    fn write_metrics(&mut self, state: &TrainerState, tag_prefix: &str, metrics: &[(&str, f32)]) -> Result<()> {
        let mut record = serde_json::json!({ "stage": state.stage.name, "step": state.step });
        metrics.iter().for_each(|&(name, value)| record[name] = value.into());
        self.log_file.write_all(format!("{record}\n").as_bytes()).map_err(Error::with_path(&self.log_path))?;
        let scalars = metrics.iter().map(|(name, value)| (format!("{tag_prefix}/{name}"), *value));
        self.summary_writer.add_scalars(state.step, scalars)
    }
}

fn log_metrics(state: &TrainerState, status: &str, metrics: &[(&str, f32)]) {
    let metrics: String = metrics.iter().map(|(name, value)| format!(" {name} {value:.3}")).collect();
    log::info!("{} {}/{}, {status}:{metrics}", state.stage.name, state.step, state.get_total_steps());
}
