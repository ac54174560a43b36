//! `groundcap-train`: generates rooms, trains on them and scores the result.

mod commands;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use groundcap_model::{SettingFlags, Settings};

/// Generates rooms, trains groundcap's models and scores them.
#[derive(Parser)]
#[command(name = "groundcap-train", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    flags: SettingFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Generate furnished, scanned rooms with commands and descriptions
    Synth(commands::synth::Synth),
    /// Check the downloads of ScanNet, ScanRefer and Nr3D, and store them for fit and eval
    Prepare(commands::prepare::Prepare),
    /// Train with a recipe. Rerunning the same command resumes from the checkpoint
    Fit(commands::fit::Fit),
    /// Combine the detector of one model with the list decoder of another
    Assemble(commands::assemble::Assemble),
    /// Set a model's thresholds for found, ambiguous and not_found from labelled scans
    Calibrate(commands::calibrate::Calibrate),
    /// Score a model on labelled scans or on a prepared store
    Eval(commands::eval::Eval),
    /// Score captions against references: BLEU, CIDEr, ROUGE-L and METEOR
    Score(commands::score::Score),
    /// Time one training step of the paper's network on a scan and its mirror image
    Bench(commands::bench::Bench),
    /// Print a shell completion script
    Completions { shell: Shell },
}

/// Prints the messages of groundcap's crates to standard error.
struct StderrLogger;

impl log::Log for StderrLogger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("groundcap")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            eprintln!("{}{}", if record.level() <= log::Level::Warn { "warning: " } else { "" }, record.args());
        }
    }

    fn flush(&self) {}
}

fn main() -> ExitCode {
    if log::set_logger(&StderrLogger).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
    let Arguments { command, json, flags } = Arguments::parse();
    let settings = flags.override_settings(Settings::default());
    let result = match command {
        Command::Synth(synth) => synth.run(&settings),
        Command::Prepare(prepare) => prepare.run(&settings, json),
        Command::Score(score) => score.run(&settings, json),
        Command::Fit(fit) => fit.run(&settings, json),
        Command::Assemble(assemble) => assemble.run(json),
        Command::Bench(bench) => bench.run(&settings, json),
        Command::Calibrate(calibrate) => calibrate.run(&settings, json),
        Command::Eval(eval) => eval.run(&settings, json),
        Command::Completions { shell } => print_completions(shell),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "groundcap-train", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// Prints `value` as one line of JSON if `json` is true, otherwise prints `text`.
fn print_result(json: bool, value: &impl serde::Serialize, text: impl std::fmt::Display) -> Result<()> {
    let line = if json { serde_json::to_string(value)? } else { text.to_string() };
    Ok(writeln!(std::io::stdout(), "{line}")?)
}
