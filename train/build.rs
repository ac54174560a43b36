//! Sets `GROUNDCAP_COMMIT`, which model cards record.

use std::process::Command;

fn main() {
    // Watching the sources instead of Git's HEAD avoids a rebuild after a commit that does not affect training.
    for directory in [".", "synth", "../engine", "../formats", "../kernels", "../model", "../scene"] {
        println!("cargo::rerun-if-changed={directory}/src");
    }
    let output = Command::new("git").args(["describe", "--always", "--dirty", "--exclude=*"]).output();
    let commit = output.ok().filter(|output| output.status.success()).map(|output| output.stdout);
    println!(
        "cargo::rustc-env=GROUNDCAP_COMMIT={}",
        String::from_utf8_lossy(commit.as_deref().unwrap_or(b"unknown")).trim()
    );
}
