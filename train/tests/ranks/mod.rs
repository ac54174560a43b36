//! Two ranks under MPICH, each in its own network namespace.

use super::*;

/// Runs `fit` on both ranks.
fn wrap_for_two_hosts(fixture: &TrainingFixture, fit: &Command) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/two-hosts"));
    command.current_dir(fixture.path("")).arg(fit.get_program()).args(fit.get_args()).args(["--threads", "1"]);
    command
}

/// A single process averages the gradients of the same two micro-batches, and the checkpoint holds their first moments.
/// The ranks compare their weights before each checkpoint.
#[test]
fn two_ranks_match_one_process_bit_for_bit_after_a_kill() -> TestResult {
    let fixture = TrainingFixture::new()?;
    run_successfully(&mut fixture.make_fit_command("scanrefer", "alone"))?;
    let pair = || wrap_for_two_hosts(&fixture, &fixture.make_fit_command("scanrefer", "pair"));

    let mut job = pair();
    job.env("TRANSCRIPT", "killed.log");
    let mut job = fixture.spawn_until_checkpoint(&mut job, "pair")?;
    send_signal("KILL", std::fs::read_to_string(fixture.path("rank-1.pid"))?.trim())?;
    assert!(!job.wait()?.success());
    let transcript = std::fs::read_to_string(fixture.path("killed.log"))?;
    assert!(transcript.contains("BAD TERMINATION"), "{transcript}");

    assert!(run_successfully(&mut pair())?.1.contains("resuming ground"));
    let sent: u64 = std::fs::read_to_string(fixture.path("bytes-sent"))?.trim().parse()?;
    assert!(sent > fixture.path("pair/ground-best/model.safetensors").metadata()?.len(), "only {sent} bytes crossed");
    fixture.check_same_bytes("alone", "pair")
}

#[test]
fn world_size_must_divide_micro_batch_count() -> TestResult {
    let fixture = TrainingFixture::new()?;
    let output = wrap_for_two_hosts(
        &fixture,
        fixture.make_fit_command("scanrefer", "run").args(["--set", "stage.scst.micro_batch_count = 1"]),
    )
    .output()?;
    assert!(
        !output.status.success() && String::from_utf8(output.stderr)?.contains("--set stage.scst.micro_batch_count=2")
    );
    Ok(())
}
