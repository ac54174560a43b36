"""Benchmarks the baseline on a scan, with formula weights and a randomly initialised RoBERTa."""

import ctypes
import json
import platform
import re
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from backbone import Seeds, encode
from caption import CLASS_STARTS, Captioner, select_objects
from grounding import Grounded, compute_referring_score, ground
from layers import Net
from losses import Targets, compute_total_loss
from torch import Tensor
from weights import generate_formula_weights, load_roberta, make_trainable

# The token ids of a sentence (29) and of the class prompt (46).
SENTENCE = "0 8585 16 10 2933 6219 11678 3428 479 24 16 220 7 5 2799 700 13491 8 7 5 314 9 5 2103 479 479 45 2801 2"
PROMPT = """0 438 17531 594 479 3267 479 3428 479 26711 479 2103 479 1883 479 2931 479 2799 700 13491 479 2170 479
    3231 479 8429 479 23416 479 25572 479 9310 23416 479 11471 479 12045 479 11824 30326 479 643 479 45 2801 2"""
PLY_HEADER = re.compile(
    rb"ply\s+format binary_little_endian 1.0\s+(?:comment .*\s+)*element vertex ([1-9]\d*)\s+"
    rb"property float x\s+property float y\s+property float z\s+property uchar red\s+property uchar green\s+"
    rb"property uchar blue\s+(property uchar alpha\s+)?(?:element (?s:.*?))?end_header\r?\n"
)
Runs = Iterator[dict[str, np.ndarray]]  # An endless iterator of each run's wall and CPU ms, by stage.


def read_cloud(path: Path) -> Tensor:
    """Samples 50,000 points, and returns their positions and normalised colours as [1, N, 6]."""
    data = path.read_bytes()
    if not (header := PLY_HEADER.match(data)):
        raise ValueError(f"{path} is not a binary little-endian PLY of float x y z, uchar red green blue [alpha]")
    n, vertex = int(header[1]), np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 4 if header[2] else 3)])
    if len(data) < header.end() + n * vertex.itemsize:
        raise ValueError(f"{path} is truncated")
    sampled = np.frombuffer(data, vertex, n, header.end())[np.random.RandomState(1184).choice(n, 50_000, n < 50_000)]
    if not np.isfinite(sampled["xyz"]).all():
        raise ValueError(f"{path} has coordinates that are not finite")
    return torch.from_numpy(np.hstack([sampled["xyz"], (sampled["rgb"][:, :3] - (109.8, 97.2, 83.8)) / 256])).float()[
        None
    ]


def make_synthetic_targets(xyz: Tensor) -> Targets:
    """Returns eight 0.8 m boxes around points of the scan, each with a class of the prompt and a 20-word caption."""
    inside = ((xyz[:, None] - xyz[:8]).abs() <= 0.4).all(2)
    maps, captions = xyz.new_zeros(8, 5, 256), torch.zeros(8, 32, dtype=torch.int64)
    maps[range(8), 0, CLASS_STARTS[:8]] = 1
    captions[:, :20], captions[:, 20] = torch.arange(4, 164).view(8, 20), 3
    boxes = torch.cat([xyz[:8], torch.full_like(xyz[:8], 0.8)], 1)
    return Targets(boxes, maps, captions.to(xyz.device), torch.where(inside.any(1), inside.int().argmax(1), -1), 45)


class Bench:
    def __init__(self, scan: Path, device: str, mode: str) -> None:
        self.cloud, self.device, self.mode, self.tuned = read_cloud(scan), device, mode, mode == "tuned"
        if self.tuned and platform.libc_ver()[0] == "glibc":  # Reuse freed memory, as tcmalloc would.
            ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX
            ctypes.CDLL(None).mallopt(-1, -1)  # M_TRIM_THRESHOLD
        native = torch.cpu._is_avx512_bf16_supported() if device == "cpu" else torch.cuda.is_bf16_supported(False)
        self.dtype = torch.bfloat16 if self.tuned and native else torch.float32
        self.weights = {name: x.to(device) for name, x in generate_formula_weights(6).items()}
        self.net = Net(dict(self.weights), self.tuned, dtype=self.dtype)
        self.text = load_roberta(False, "sdpa" if self.tuned else "eager").to(device, self.dtype)
        self.inference = torch.inference_mode if self.tuned else torch.no_grad
        self.notes: dict[str, str] = {}

    def read_clocks(self) -> np.ndarray:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return 1e3 * np.array([time.perf_counter(), time.process_time()])

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def ground(self, net: Net, seeds: Seeds, text: str) -> Grounded:
        ids = torch.tensor([[int(i) for i in text.split()]] * len(seeds.xyz), device=self.device)
        mask = None if self.tuned else torch.ones_like(ids, dtype=torch.bool)  # The batch has no padding.
        return ground(net, seeds, self.text(ids, mask)[0], mask)

    def time_grounding(self) -> Runs:
        maps = torch.zeros(5, 256, device=self.device)
        maps[0, 7] = 1  # The main word, "chair".
        while True:
            with self.inference(), self.autocast():
                start, seeds, middle = (
                    self.read_clocks(),
                    encode(self.net, self.cloud.to(self.device)),
                    self.read_clocks(),
                )
                head = self.ground(self.net, seeds, SENTENCE).heads[-1]
                head.boxes[0, compute_referring_score(head.similarity[0], maps).argmax()].tolist()
            end = self.read_clocks()
            yield {"encode": middle - start, "command": end - middle, "cold": end - start}

    def time_captioning(self) -> Runs:
        count, scale = (32, 1) if self.tuned else (16, 16) if self.device == "cpu" else (256, 1)
        self.notes["describe"] = f"{count} queries captioned" + f", that time SCALED x{scale}" * (scale > 1)
        while True:
            with self.inference(), self.autocast():
                start, cloud = self.read_clocks(), self.cloud.to(self.device)
                grounded = self.ground(self.net, seeds := encode(self.net, cloud), PROMPT)
                head = grounded.heads[-1]
                rows, middle = (
                    select_objects(self.net, cloud[0, :, :3], head.boxes[0], head.similarity[0]),
                    self.read_clocks(),
                )
                Captioner(self.net, seeds, grounded, 0, rows[:count]).run_beam_search()[0][:32, 0].tolist()
            yield {"describe": middle - start + scale * (self.read_clocks() - middle)}

    def time_training(self) -> Runs:
        self.notes["train_step"] = "2 caption samples, 8 synthetic targets each, dropout on"
        w = make_trainable(self.weights)
        trained = [x for name, x in w.items() if x.requires_grad and "lm_head" not in name]
        optimizer = torch.optim.AdamW(trained, lr=2e-6, weight_decay=5e-4, fused=self.tuned or None)
        net = Net(w, self.tuned, training=True, dropout=True)
        clouds = torch.cat([self.cloud, self.cloud * torch.tensor([-1, 1, 1, 1, 1, 1])])  # The scan and its mirror.
        batch = [make_synthetic_targets(cloud[:, :3].to(self.device)) for cloud in clouds]
        self.text.train()
        while True:
            with self.autocast():
                start, seeds = self.read_clocks(), encode(net, clouds.to(self.device))
                loss = compute_total_loss(net, seeds, self.ground(net, seeds, PROMPT), batch)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield {"train_step": self.read_clocks() - start}


def print_report(bench: Bench, stages: list[str], repeats: int | None, as_json: bool) -> None:
    repeats, wall, cpu = repeats or (3 if bench.device == "cpu" else 10), {}, {}
    groups = {
        bench.time_grounding: ["encode", "command", "cold"],
        bench.time_captioning: ["describe"],
        bench.time_training: ["train_step"],
    }
    for runs, timed in groups.items():
        if requested := [stage for stage in timed if stage in stages]:
            samples = list(islice(runs(), 1, repeats + 1))  # Discard the warm-up run.
            for stage in requested:
                wall[stage], cpu[stage] = np.median([sample[stage] for sample in samples], 0).round(2).tolist()
    device = "cpu" if bench.device == "cpu" else torch.cuda.get_device_name()
    setting = {"mode": bench.mode, "device": device, "threads": torch.get_num_threads(), "repeats": repeats}
    setting |= {"dtype": str(bench.dtype).removeprefix("torch."), "torch": torch.__version__}
    if as_json:
        print(json.dumps(setting | {"median_ms": wall, "median_cpu_ms": cpu, "notes": bench.notes}))
        return
    print(", ".join(f"{key} {value}" for key, value in setting.items()))
    for stage in wall:
        print(f"{stage:10} {wall[stage]:9.1f} ms {cpu[stage]:9.1f} CPU ms  {bench.notes.get(stage, '')}")
