"""Runs each benchmark in a separate process, and prints a table of run times and peak memory."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

INFERENCE = ["encode", "command", "cold", "describe"]
TRAINING = ["train_step"]


def measure_command(command: list[str | Path]) -> tuple[dict[str, Any], float]:
    """Returns the JSON that a command prints, and its peak resident memory in MB."""
    print("running", *command, file=sys.stderr)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"error: {command[0]} exited with status {process.returncode}")
    return json.loads(output), usage.ru_maxrss * 1024 / 1e6


def measure_graphs(baseline: Path, scan: Path) -> dict[str, float]:
    """Returns the baseline's `command` in ms as a CUDA graph, without and with torch.compile."""
    command: list[str | Path] = [sys.executable, baseline.with_name("graph_bench.py"), scan]
    variants = {"command, graph": command, "command, compiled": [*command, "--compile"]}
    return {label: measure_command(variant)[0]["command_ms"] for label, variant in variants.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench pytorch", description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--repeats", default="3")
    args = parser.parse_args()

    common = [args.scan, "--json", "--device", args.device, "--threads", args.threads, "--repeats", args.repeats]
    baseline = [sys.executable, args.baseline, "bench", "--mode", "tuned", *common]
    rows = []
    for name, stages, command in [
        ("inference", INFERENCE, [args.binaries / "groundcap", "bench", "--paper", *common]),
        ("training", TRAINING, [args.binaries / "groundcap-train", "bench", *common]),
    ]:
        theirs, their_memory = measure_command([*baseline, "--only", ",".join(stages)])
        ours, our_memory = measure_command(command)
        rows += [(f"{stage}, ms", theirs["median_ms"][stage], ours[f"{stage}_ms"]) for stage in stages]
        if args.device == "cuda" and "command" in stages:
            graphs = measure_graphs(args.baseline, args.scan)
            rows += [(f"{label}, ms", time, ours["command_ms"]) for label, time in graphs.items()]
        rows.append((f"{name} peak, MB", their_memory, our_memory))

    print(f"{ours['processor']}, {args.threads} threads, median of {args.repeats}, {args.scan.name}")
    print(f"PyTorch {theirs['torch']} in {theirs['dtype']}; groundcap on {ours['kernels']}")
    print(f"{'':22}{'PyTorch':>10}{'groundcap':>11}{'ratio':>8}")
    for label, their_value, our_value in rows:
        print(f"{label:22}{their_value:10.2f}{our_value:11.2f}{their_value / our_value:8.2f}")


if __name__ == "__main__":
    main()
