"""Times D3Net's U-Net in PyTorch with spconv's CPU build, and then in groundcap, on the same voxels."""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import plyfile
import spconv
import spconv.pytorch as sparse
import torch
from torch import nn

CELLS_PER_METRE = 50
CHANNELS = 134
WIDTHS = [16, 32, 48, 64, 80, 96, 112]


def build_convolution(inputs: int, convolution: nn.Module) -> nn.Module:
    return sparse.SparseSequential(nn.BatchNorm1d(inputs, eps=1e-4), nn.ReLU(inplace=True), convolution)


def build_submanifold(inputs: int, outputs: int, level: int) -> nn.Module:
    """Returns a submanifold convolution. All convolutions of one `level` share their index map through `indice_key`."""
    return sparse.SubMConv3d(inputs, outputs, 3, padding=1, bias=False, indice_key=f"within{level}")


class Block(sparse.SparseModule):
    def __init__(self, inputs: int, outputs: int, level: int) -> None:
        super().__init__()
        self.first = build_convolution(inputs, build_submanifold(inputs, outputs, level))
        self.second = build_convolution(outputs, build_submanifold(outputs, outputs, level))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        branch = self.second(self.first(x))
        return branch.replace_feature(branch.features + self.shortcut(x.features))


class Level(sparse.SparseModule):
    def __init__(self, level: int) -> None:
        super().__init__()
        own, self.is_deepest = WIDTHS[level], level + 1 == len(WIDTHS)
        self.blocks = sparse.SparseSequential(Block(own, own, level), Block(own, own, level))
        if not self.is_deepest:
            below, key = WIDTHS[level + 1], f"down{level}"
            self.deeper = sparse.SparseSequential(
                build_convolution(own, sparse.SparseConv3d(own, below, 2, stride=2, bias=False, indice_key=key)),
                Level(level + 1),
                build_convolution(below, sparse.SparseInverseConv3d(below, own, 2, bias=False, indice_key=key)),
            )
            self.tail = sparse.SparseSequential(Block(2 * own, own, level), Block(own, own, level))

    def forward(self, x: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        skip = self.blocks(x)
        if self.is_deepest:
            return skip
        return self.tail(skip.replace_feature(torch.cat([skip.features, self.deeper(skip).features], 1)))


def measure_median_ms(work: Callable[[], object], repeats: int) -> float:
    """Returns the median time of `repeats` runs after one warm-up run."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def benchmark_spconv(scan: Path, repeats: int) -> dict[str, float]:
    vertices = plyfile.PlyData.read(scan)["vertex"]
    places = np.stack([vertices[axis] for axis in "zyx"], 1).astype(np.float32) * CELLS_PER_METRE
    cells = torch.from_numpy(np.unique((places - places.min(0)).astype(np.int32), axis=0))
    # The grid shape must be divisible by 2 at every level, or spconv drops its last cells.
    shape = [(int(last) // 64 + 1) * 64 for last in cells.max(0).values]
    sites, features = nn.functional.pad(cells, (1, 0)), torch.rand(len(cells), CHANNELS)
    network = sparse.SparseSequential(
        build_submanifold(CHANNELS, WIDTHS[0], 0), Level(0), nn.BatchNorm1d(WIDTHS[0], eps=1e-4), nn.ReLU(inplace=True)
    )

    def forward() -> torch.Tensor:
        return network(sparse.SparseConvTensor(features, sites, shape, 1)).features

    def run_forward_and_backward() -> None:
        network.zero_grad()
        forward().mean().backward()

    with torch.no_grad():
        network.eval()
        forward_ms = measure_median_ms(forward, repeats)
    network.train()
    # spconv's backward pass requests a CUDA stream even on the CPU, and does not use it.
    with mock.patch("spconv.pytorch.ops.get_current_stream", lambda: 0):
        both_ms = measure_median_ms(run_forward_and_backward, repeats)
    parameters = sum(tensor.numel() for tensor in network.parameters())
    return {"voxels": len(cells), "parameters": parameters, "forward_ms": forward_ms, "forward_backward_ms": both_ms}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench spconv", description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    theirs = benchmark_spconv(args.scan, args.repeats)
    print(f"{args.scan.name}, {args.threads} threads, median of {args.repeats}")
    print(f"{'':28}{'voxels':>8}{'weights':>9}{'forward':>16}{'with backward':>16}")
    rows = {f"PyTorch {torch.__version__.split('+')[0]}, spconv {spconv.__version__}": theirs}
    for precision in ["f32", "auto"]:
        options = f"--d3net --json --device cpu --threads {args.threads} --repeats {args.repeats}".split()
        ours = json.loads(
            subprocess.check_output([args.program, "bench", args.scan, "--precision", precision, *options])
        )
        rows[f"groundcap, {ours['path']}"] = ours
    for name, row in rows.items():
        times = [f"{row[key]:.0f} ms, {theirs[key] / row[key]:.1f}x" for key in ["forward_ms", "forward_backward_ms"]]
        print(f"{name:28}{row['voxels']:8}{row['parameters']:9}{times[0]:>16}{times[1]:>16}")


if __name__ == "__main__":
    main()
