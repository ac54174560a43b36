"""Times the user-facing commands, at the usual input size and at 10x. `scripts/bench commands` runs it."""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rclpy
from bags import write_bag
from robot import Robot
from rooms import Room
from std_msgs.msg import String

RECIPES = Path(__file__).parents[2] / "train/recipes"
THREADS = "2"
SCALES = (1, 10)
COMMAND_COUNT = 100
IDLE_SECONDS = 5
# For each kind of model, its recipe and that recipe's stages.
RECIPE_STAGES = {
    "3DGCTR": ("scanrefer-small.toml", ["ground", "joint", "scst"]),
    "D3Net": ("d3net-small.toml", ["detector", "speaker", "listener", "joint"]),
}


@dataclass
class Measurement:
    label: str
    seconds: float
    megabytes: float | None = None


def time_process(label: str, program: str, *arguments: object) -> Measurement:
    """Measures the wall time and peak memory of `program`, from process start to exit."""
    command = ["/usr/bin/time", "--format=%M", program, *map(str, arguments), "--threads", THREADS]
    start = time.perf_counter()
    process = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{process.stderr}")
    return Measurement(label, time.perf_counter() - start, int(process.stderr.split()[-1]) / 1000)


def merge_rooms(rooms: list[Room], path: Path) -> Room:
    """Returns one scan of the rooms in two rows, with all their commands."""
    step = np.max([np.ptp(room.positions[:, :2], axis=0) for room in rooms], axis=0)
    corners = [[*(step * divmod(index, 2) - room.positions[:, :2].min(axis=0)), 0] for index, room in enumerate(rooms)]
    positions = np.concatenate([room.positions + corner for room, corner in zip(rooms, corners, strict=True)])
    commands = [command for room in rooms for command in room.labels["commands"]]
    joined = Room(path, positions, np.concatenate([room.colors for room in rooms]), {"commands": commands})
    joined.write_ply()
    return joined


def list_command_texts(room: Room) -> list[str]:
    commands = room.labels["commands"]
    return [commands[number % len(commands)]["text"] for number in range(COMMAND_COUNT)]


def time_command_line(room: Room, model: list[str]) -> Iterator[Measurement]:
    scan, commands, bag = room.path, room.path.with_suffix(".txt"), room.path.with_suffix(".db3")
    commands.write_text("\n".join(list_command_texts(room)))
    clouds = [("/cloud", room.build_cloud(stamp_seconds=index)) for index in range(10)]
    write_bag(bag, clouds + [("/command", String(data=text)) for text in list_command_texts(room)])
    yield time_process("ground", "groundcap", "ground", scan, "go to the chair by the window", *model)
    yield time_process(f"ground, {COMMAND_COUNT} commands", "groundcap", "ground", scan, "--commands", commands, *model)
    yield time_process("describe", "groundcap", "describe", scan, *model)
    yield time_process("describe --html", "groundcap", "describe", scan, "--html", scan.with_suffix(".html"), *model)
    yield time_process("inspect, a scan", "groundcap", "inspect", scan)
    yield time_process("inspect, a bag", "groundcap", "inspect", bag)
    yield time_process(f"replay, 10 clouds and {COMMAND_COUNT} commands", "groundcap", "replay", bag, *model)
    yield time_process("pack", "groundcap", "pack", "--out", scan.with_suffix(".packed"), *model)


def time_node(room: Room, model: list[str]) -> Iterator[Measurement]:
    with Robot() as robot:
        start = time.perf_counter()
        process = robot.spawn_node("-p", f"threads:={THREADS}", *(["-p", f"model:={model[1]}"] if model else []))
        publisher, cloud = robot.connect_publisher("/cloud"), room.build_cloud()
        robot.wait_until(robot.command_publisher.get_subscription_count, "the node")
        yield Measurement("node: start to subscribed", time.perf_counter() - start)
        robot.wait_for_diagnostics()
        start = time.perf_counter()
        publisher.publish(cloud)
        robot.wait_for_map()
        yield Measurement("node: cloud to described objects", time.perf_counter() - start)
        latencies = []
        for text in list_command_texts(room):
            start = time.perf_counter()
            robot.send_commands(text)
            latencies.append(time.perf_counter() - start)
            robot.spin_for(0.02)
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1000
        yield Measurement("node: command to answer, median", float(np.median(latencies)), peak)
        yield Measurement("node: command to answer, 95th percentile", float(np.percentile(latencies, 95)), peak)
        before = read_cpu_seconds(process.pid)
        robot.spin_for(IDLE_SECONDS)
        yield Measurement("node: CPU time of an idle second", (read_cpu_seconds(process.pid) - before) / IDLE_SECONDS)


def read_cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def time_trainer(scale: int, seed: int) -> Iterator[Measurement]:
    train, count, steps = "groundcap-train", 4 * scale, 3 * scale
    rooms, raw, store, captions = (Path(f"{name}-{scale}") for name in ("rooms", "raw", "store", "captions"))
    synth = ["synth", "--shapes-only", "--seed", seed, "--rooms", count]
    yield time_process("synth, 4 rooms", train, *synth, "--out", rooms)
    yield time_process("eval of the starter, 4 rooms", train, "eval", "--data", rooms)
    tuning = [RECIPES / "fine-tune.toml", "--init", "starter", "--data", rooms, "--set", f"stage.tuned.steps={steps}"]
    yield time_process("fit, the starter, 3 steps", train, "fit", *tuning, "--out", f"tuned-{scale}")
    yield time_process(
        "calibrate, 4 rooms", train, "calibrate", "--data", rooms, "--model", f"tuned-{scale}/tuned-{steps}"
    )
    yield time_process("synth --raw, 5 rooms", train, *synth, "--raw", "--out", raw)
    downloads = ["--scannet", raw / "scannet", "--scanrefer", raw / "scanrefer", "--nr3d", raw / "nr3d/nr3d.csv"]
    yield time_process("prepare, 5 rooms", train, "prepare", *downloads, "--out", store)
    for name, (recipe, stages) in RECIPE_STAGES.items():
        out, settings = f"{name}-{scale}", [f"--set=stage.{stage}.steps={steps}" for stage in stages]
        for stage in stages:
            fit = ["fit", RECIPES / recipe, "--data", store, "--out", out, "--until", stage, *settings]
            yield time_process(f"fit, {name}'s {stage}, 3 steps", train, *fit)
        model = max(Path(out).glob(f"{stages[-1]}-*"))
        yield time_process(f"eval of {name}, 1 room", train, "eval", "--data", store, "--model", model)
    sentences = [command["text"] for path in rooms.glob("*.ply") for command in Room.read_ply(path).labels["commands"]]
    items = [
        {"candidate": sentences[index - 1], "references": sentences[index : index + 5]}
        for index in range(len(sentences))
    ]
    captions.write_text(json.dumps({"items": items}))
    yield time_process("score, 4 rooms' sentences", train, "score", captions)


def print_table(measurements: list[Iterator[Measurement]]) -> None:
    def format_cells(measurement: Measurement) -> str:
        return (
            f"{1000 * measurement.seconds:10.1f} {f'{measurement.megabytes:.0f}' if measurement.megabytes else '':>6}"
        )

    for usual, large in zip(*map(list, measurements), strict=True):
        growth = f"{large.seconds / usual.seconds:7.1f}" if usual.seconds else ""
        print(f"{usual.label:44}{format_cells(usual)}{format_cells(large)}{growth}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench commands", description=__doc__)
    parser.add_argument("--seed", type=int, default=500_000, help="of the first generated room")
    parser.add_argument("--model", help="the absolute path of a model directory for the command line and the node")
    parser.add_argument("--only", choices=["command-line", "node", "trainer"])
    args = parser.parse_args()
    model = ["--model", args.model] if args.model else []

    time_process(
        "rooms", "groundcap-train", "synth", "--shapes-only", "--seed", args.seed, "--rooms", 10, "--out", "floor"
    )
    rooms = [Room.read_ply(path) for path in sorted(Path("floor").glob("*.ply"))]
    typical = sorted(rooms, key=lambda room: len(room.positions))[len(rooms) // 2]
    scans = [typical, merge_rooms(rooms, Path("floor.ply"))]
    print(f"A room of {len(typical.positions):,} points, and ten of {len(scans[1].positions):,}, on {THREADS} threads")
    print(f"{'':44}{'usual: ms':>10} {'MB':>6}{'10x: ms':>10} {'MB':>6}{'growth':>7}")
    if args.only in (None, "command-line"):
        print_table([time_command_line(scan, model) for scan in scans])
    if args.only in (None, "node"):
        rclpy.init()
        print_table([time_node(scan, model) for scan in scans])
        rclpy.shutdown()
    if args.only in (None, "trainer"):
        print_table([time_trainer(scale, args.seed) for scale in SCALES])


if __name__ == "__main__":
    main()
