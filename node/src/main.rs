//! The ROS 2 node: an adapter between ROS messages and the engine, which makes all decisions.

mod action;
mod background_service;
mod bond;
mod canceler;
mod clock;
mod deduplicator;
mod input;
mod lifecycle;
mod log;
mod navigator;
mod outputs;
mod parameter_services;
mod parameters;
mod qos;
mod rcl;
mod services;
mod shell;
mod topics;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use shell::SpinFlags;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

const USAGE: &str = "usage: groundcap_node [--ros-args [-p NAME:=VALUE]... [-r FROM:=TO]... [--params-file FILE]]
The topics, services and parameters are listed in docs/robot.md.";

/// The timeout for the spin thread to cancel its goal, save the map and leave the ROS graph.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(8);
/// The shutdown timeout before spinning starts, since the thread cannot respond while it loads the model.
const STARTUP_SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

static SPIN_FLAGS: SpinFlags = SpinFlags { is_spinning: AtomicBool::new(false), should_stop: AtomicBool::new(false) };

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    groundcap_kernels::disable_candle_pool();
    match std::env::args_os().nth(1) {
        Some(argument) if argument == "-h" || argument == "--help" => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        Some(argument) if argument != "--ros-args" => {
            eprintln!("error: unexpected argument {argument:?}\n{USAGE}");
            return ExitCode::from(2);
        }
        _ => {}
    }
    if let Err(error) = run_node_until_signal().await {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run_node_until_signal() -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (sender, mut spin_result) = oneshot::channel();
    std::thread::Builder::new().name("spin".into()).spawn(|| sender.send(shell::run_node(&SPIN_FLAGS)))?;
    tokio::select! {
        result = &mut spin_result => return result.context("the spin thread panicked")?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    SPIN_FLAGS.should_stop.store(true, Ordering::SeqCst);
    let timeout =
        if SPIN_FLAGS.is_spinning.load(Ordering::SeqCst) { SHUTDOWN_TIMEOUT } else { STARTUP_SHUTDOWN_TIMEOUT };
    tokio::time::timeout(timeout, spin_result).await.ok();
    Ok(())
}
