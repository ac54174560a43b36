//! A simulator for the engine: a generated home, a depth camera and a mock of Nav2. It does not depend on ROS.

mod camera;
mod demo;
mod evaluation;
mod floor_grid;
mod recording;
mod simulation;

use anyhow::Result;
use clap::Parser;

/// Drives a simulated robot through generated homes.
#[derive(Parser)]
enum Subcommand {
    /// Maps a home from depth frames, executes commands, and writes a replay
    Demo(demo::Arguments),
    /// Counts the engine's goals that a grid planner reaches
    Evaluate(evaluation::Arguments),
}

fn main() -> Result<()> {
    groundcap_kernels::disable_candle_pool();
    match Subcommand::parse() {
        Subcommand::Demo(arguments) => demo::run_demo(&arguments),
        Subcommand::Evaluate(arguments) => evaluation::evaluate_goals(&arguments),
    }
}
