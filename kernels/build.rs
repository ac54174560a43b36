//! With the `cuda` feature, compiles the kernels to PTX for compute_80 (Ampere, Ada) and compute_90 (Hopper and later).

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-changed=cuda");
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let compilers = ["compute_80", "compute_90"].map(|architecture| {
        Command::new("nvcc")
            .args(["-ptx", "-std=c++17", "-Werror=all-warnings", "-arch", architecture, "cuda/all.cu", "-o"])
            .arg(output_directory.join(architecture).with_extension("ptx"))
            .spawn()
    });
    compilers.into_iter().try_for_each(|compiler| match compiler.and_then(|mut compiler| compiler.wait()) {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("nvcc failed: {status}")),
        Err(error) => Err(format!("cannot run nvcc: {error}; scripts/with-cuda provides it")),
    })
}
