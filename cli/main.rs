//! The `groundcap` CLI, which runs the node's engine on scan files and bags.

mod bag;
mod bench;
mod describe;
mod ground;
mod html;
mod import;
mod inspect;
mod options;
mod output;
mod pack;
mod parameters;
mod replay;
mod scan;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use options::Common;

/// Finds and describes the object that a sentence refers to in a point cloud.
#[derive(Parser)]
#[command(
    name = "groundcap",
    version,
    after_help = "Example:\n  groundcap ground room.ply \"go to the chair by the window\""
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Find the object that each text refers to, and a goal pose beside it
    Ground(ground::Arguments),
    /// List and describe the objects of a scan
    Describe(describe::Arguments),
    /// Replay a ROS 2 bag through the node's engine, and compare the answers with expected ones
    Replay(replay::Arguments),
    /// Report the statistics of a scan or a bag, whether it is usable, and suggested fixes
    Inspect(inspect::Arguments),
    /// Measure a model's latency on a scan
    Bench(bench::Arguments),
    /// Convert a PyTorch checkpoint of the original 3DGCTR or D3Net code to a model directory
    Import(import::Arguments),
    /// Copy a model and its text encoder into one directory, for offline use
    Pack(pack::Arguments),
    /// Print a shell completion script
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    let result = match command {
        Command::Ground(arguments) => ground::run(arguments, &common),
        Command::Describe(arguments) => describe::run(arguments, &common),
        Command::Replay(arguments) => replay::run(arguments, &common),
        Command::Inspect(arguments) => inspect::run(arguments, &common),
        Command::Bench(arguments) => bench::run(arguments, &common),
        Command::Import(arguments) => import::run(arguments, &common),
        Command::Pack(arguments) => pack::run(arguments, &common),
        Command::Completions { shell } => print_completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The consumer closed the pipe, as `head` does.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_diagnostic("error", format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "groundcap", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
