"""Launches points.cu through CuPy, on the default stream it shares with PyTorch."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor


@cache
def _load_kernel(name: str) -> Any:
    import cupy

    return cupy.RawKernel(Path(__file__).with_name("points.cu").read_text(), name)


def _launch(name: str, threads: int, block: int, *args: Tensor | int) -> None:
    values = tuple(np.uint64(a.data_ptr()) if isinstance(a, Tensor) else np.int32(a) for a in args)
    _load_kernel(name)((-(-threads // block),), (block,), values)


def find_nearest_neighbours(xyz: Tensor, k: int) -> Tensor:
    out = xyz.new_empty((len(xyz), k), dtype=torch.int64)
    _launch(f"knn{k}", len(xyz), 128, xyz, out, len(xyz))
    return out


def sample_farthest_points(planes: Tensor, count: int) -> Tensor:
    out = planes.new_empty(count, dtype=torch.int64)
    _launch("fps", 1024, 1024, planes, torch.full_like(planes[0], 1e10), out, planes.shape[1], count)
    return out


def query_balls(xyz: Tensor, centres: Tensor) -> Tensor:
    out = xyz.new_empty((len(centres), 2), dtype=torch.int64)
    _launch("ball", len(centres), 32, xyz, centres, out, len(xyz), len(centres))
    return out
