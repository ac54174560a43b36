"""The backbone, from points to seed features. The scenes of a batch are stacked along the point axis."""

from typing import NamedTuple

import points
import torch
import torch.nn.functional as F
from layers import Net
from torch import Tensor


class Seeds(NamedTuple):
    index: Tensor  # [B, 1024]
    xyz: Tensor  # [B, 1024, 3]
    features: Tensor  # [B, 1024, 288]


def concatenate_indices(indices: list[Tensor], scenes: list[Tensor]) -> Tensor:
    """Converts per-scene indices to rows of the stacked scenes."""
    return torch.cat([torch.where(x < 0, x, x + sum(map(len, scenes[:b]))) for b, x in enumerate(indices)])


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """Gathers rows of x, whose last row must be the one for index -1."""
    return x.index_select(0, index.flatten() % len(x)).unflatten(0, index.shape)


def append_zero_row(x: Tensor) -> Tensor:
    return F.pad(x, (0, 0, 0, 1))


def find_neighbours(net: Net, level: int, scenes: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Returns the neighbour indices [n, k] and offsets [n, k, 3]."""
    xyz = net.record_tensor(f"level{level}.xyz", torch.cat(scenes))
    index = net.record_tensor(
        f"level{level}.knn",
        concatenate_indices([points.find_nearest_neighbours(p, 16 if level else 8) for p in scenes], scenes),
    )
    return index, (gather_rows(append_zero_row(xyz), index) - xyz[:, None]) * (index >= 0)[..., None]


def apply_linear_bn_relu(net: Net, name: str, x: Tensor) -> Tensor:
    return net.linear(name + ".0", x, name + ".1.norm").relu_()


def aggregate_neighbours(net: Net, name: str, h: Tensor, index: Tensor, offsets: Tensor) -> Tensor:
    v, stem, parts = append_zero_row(net.linear(name + ".linear_v", h)), "patch_embed" in name, []
    if stem:
        q, k = (
            apply_linear_bn_relu(net, name + ".linear_q", h),
            append_zero_row(apply_linear_bn_relu(net, name + ".linear_k", h)),
        )
    step = 1024 if net.tuned and not net.training and h.is_cpu else len(h)  # Chunks stay in the CPU's cache.
    for rows in (slice(start, start + step) for start in range(0, len(h), step)):
        e = net.linear(name + ".linear_p_bias.3", apply_linear_bn_relu(net, name + ".linear_p_bias", offsets[rows]))
        values = gather_rows(v, index[rows]).add_(e)
        if stem:
            w = apply_linear_bn_relu(net, name + ".weight_encoding", gather_rows(k, index[rows]) - q[rows, None] + e)
            w = net.linear(name + ".weight_encoding.3", w).softmax(1) * (index[rows] >= 0)[..., None]
            parts.append((values.unflatten(2, (6, 8)) * w[..., None]).sum(1).flatten(1))
        else:
            parts.append(values.max(1).values if net.training else values.amax(1))
    return torch.cat(parts)


def apply_blocks(net: Net, stage: str, x: Tensor, near: tuple[Tensor, Tensor], drop_paths: list[float]) -> Tensor:
    for j, p in enumerate(drop_paths):
        name = f"{stage}.blocks.blocks.{j}"
        a = aggregate_neighbours(net, name + ".attn", net.linear(name + ".fc1", x, name + ".norm1.norm").relu_(), *near)
        y = net.linear(name + ".fc3", net.batch_norm(name + ".norm2.norm", a).relu_(), name + ".norm3.norm")
        x = (x + (y * net.apply_dropout(torch.ones_like(y[:, :1]), p) if net.dropout else y)).relu_()
    return x


def encode(net: Net, cloud: Tensor) -> Seeds:
    """`cloud` is [B, N, 6]: position and normalised colour."""
    levels, cells = [list(cloud[..., :3].contiguous())], []
    near = [find_neighbours(net, 0, levels[0])]
    x = net.record_tensor(
        "level0.embed", apply_linear_bn_relu(net, "backbone_net.patch_embed.proj", cloud[..., 3:].flatten(0, 1))
    )
    skips = [net.record_tensor("level0.features", apply_blocks(net, "backbone_net.patch_embed", x, near[0], [0.0]))]
    for level, (size, first, end) in enumerate([(0.06, 0, 2), (0.15, 2, 4), (0.375, 4, 10), (0.9375, 10, 12)], 1):
        name, pooled = f"backbone_net.enc_stages.{level - 1}", [points.pool_grid(p, size) for p in levels[-1]]
        levels.append([xyz for xyz, _ in pooled])
        cells.append(
            net.record_tensor(
                f"level{level}.cell_of_parent", concatenate_indices([cell for _, cell in pooled], levels[-1])
            )
        )
        near.append(find_neighbours(net, level, levels[-1]))
        x = net.linear(name + ".down.fc", skips[-1], name + ".down.norm.norm").relu_()
        x = x.new_zeros(len(near[-1][0]), x.shape[1]).scatter_reduce(0, cells[-1][:, None].expand_as(x), x, "amax")
        x = apply_blocks(
            net, name, net.record_tensor(f"level{level}.pooled", x), near[-1], [0.3 * t / 11 for t in range(first, end)]
        )
        skips.append(net.record_tensor(f"level{level}.features", x))
    for level, p in (3, 0.3), (2, 0.2):
        name = f"backbone_net.dec_stages.{level}"
        x = apply_linear_bn_relu(net, name + ".up.proj", x)[cells[level]] + apply_linear_bn_relu(
            net, name + ".up.proj_skip", skips[level]
        )
        x = net.record_tensor(
            f"level{level}.decoded",
            apply_blocks(net, name, net.record_tensor(f"level{level}.unpooled", x), near[level], [p]),
        )
    index = net.record_tensor("seeds.index", torch.stack([points.sample_farthest_points(p, 1024) for p in levels[0]]))
    xyz = net.record_tensor("seeds.xyz", cloud[..., :3].take_along_dim(index[..., None], 1).contiguous())
    ball = net.record_tensor(
        "seeds.ball", concatenate_indices(list(map(points.query_balls, levels[2], xyz)), levels[2])
    )
    return Seeds(
        index,
        xyz,
        net.record_tensor("seeds.features", gather_rows(append_zero_row(x), ball).amax(1)).unflatten(0, index.shape),
    )
