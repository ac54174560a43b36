"""Point operators of one scene. Positions are contiguous f32 [n, 3], indices i64, -1 is "none"."""

import numba
import numpy as np
import points_cuda
import torch
from scipy.spatial import cKDTree
from torch import Tensor

RADIUS_SQUARED = np.float32(0.2) * np.float32(0.2)


def find_nearest_neighbours(xyz: Tensor, k: int) -> Tensor:
    if xyz.is_cuda:
        return points_cuda.find_nearest_neighbours(xyz, k)
    index = cKDTree(xyz.numpy(), balanced_tree=False).query(xyz.numpy(), k, workers=torch.get_num_threads())[1]
    return torch.from_numpy(np.where(index < len(xyz), index, -1))


def pool_grid(xyz: Tensor, size: float) -> tuple[Tensor, Tensor]:
    """Returns the cell centroids, and the cell of each point."""
    # The divisor is a tensor because CUDA multiplies by the reciprocal of a scalar.
    x, y, z = ((xyz - xyz.amin(0)) / xyz.new_full((3,), size)).long().unbind(1)
    _, cell, count = torch.unique((z << 40) + (y << 20) + x, return_inverse=True, return_counts=True)
    return xyz.new_zeros(len(count), 3).index_add_(0, cell, xyz) / count[:, None], cell


def sample_farthest_points(xyz: Tensor, count: int) -> Tensor:
    """Sorts the points by tie-breaking priority, so that the kernels can select the first maximum."""
    bits = min(10, len(xyz).bit_length() - 1)
    index, bit = torch.arange(len(xyz), device=xyz.device), torch.arange(bits, device=xyz.device)
    order = ((index[:, None] >> bit & 1) << bit.flip(0)).sum(1).argsort(stable=True)
    planes = xyz[order].T.contiguous()
    return order[
        points_cuda.sample_farthest_points(planes, count)
        if xyz.is_cuda
        else torch.from_numpy(_sample_farthest_points(*planes.numpy(), count))
    ]


def query_balls(xyz: Tensor, centres: Tensor) -> Tensor:
    if xyz.is_cuda:
        return points_cuda.query_balls(xyz, centres)
    return torch.from_numpy(_query_balls(xyz.numpy(), centres.numpy()))


@numba.njit(cache=True)
def _sample_farthest_points(x: np.ndarray, y: np.ndarray, z: np.ndarray, count: int) -> np.ndarray:
    picks, nearest = np.zeros(count, np.int64), np.full(len(x), 1e10, np.float32)
    ranks = nearest.view(np.int32)  # The integer bit patterns sort like the floats, and an integer maximum vectorises.
    for s in range(1, count):
        px, py, pz = x[picks[s - 1]], y[picks[s - 1]], z[picks[s - 1]]
        for i in range(len(x)):
            nearest[i] = min(nearest[i], (x[i] - px) ** 2 + (y[i] - py) ** 2 + (z[i] - pz) ** 2)
        best, where = -1, 0
        for start in range(0, len(x), 512):
            block, top = ranks[start : start + 512], np.int32(-1)
            for i in range(len(block)):
                top = max(top, block[i])
            if top > best:
                best, where = top, start
        picks[s] = where + ranks[where : where + 512].argmax()
    return picks


@numba.njit(cache=True)
def _query_balls(xyz: np.ndarray, centres: np.ndarray) -> np.ndarray:
    out, item, d = np.full((len(centres), 2), -1), np.empty(len(xyz), np.int64), np.empty(len(xyz), np.float32)
    for c, (x, y, z) in enumerate(centres):
        n = 0
        for i in range(len(xyz)):
            d[i] = (xyz[i, 0] - x) ** 2 + (xyz[i, 1] - y) ** 2 + (xyz[i, 2] - z) ** 2
            if d[i] < RADIUS_SQUARED:
                item[n], n = i, n + 1
        for end in range(n - 1, 0, -1):
            item[0], item[end], p = item[end], item[0], 0
            while 2 * p + 1 < end:
                child = 2 * p + 1
                if child + 1 < end and d[item[child + 1]] > d[item[child]]:
                    child += 1
                if d[item[p]] > d[item[child]]:
                    break
                item[p], item[child], p = item[child], item[p], child
        out[c, 0], out[c, 1] = item[0] if n > 0 else -1, item[n // 2] if n > 1 else -1
    return out
