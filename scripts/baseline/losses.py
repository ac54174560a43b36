"""The training losses for ScanRefer on one device, without the mask branch or SCST."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from backbone import Seeds
from caption import Captioner
from grounding import Grounded, Head, compute_iou_and_giou
from layers import Net
from scipy.optimize import linear_sum_assignment
from torch import Tensor


class Targets(NamedTuple):
    """The ground truth of one sample."""

    boxes: Tensor  # [G, 6]
    maps: Tensor  # [G, 5, 256]: main, attribute, pronoun, relation, other
    captions: Tensor  # [G, 32], all 0 for none
    of_point: Tensor  # [N]: target row or -1
    end: int  # Position of </s>


def compute_semantic_loss(s: Tensor, maps: Tensor, weight: Tensor, end: int) -> Tensor:
    """`maps` [5, 256, L] holds each query's raw maps, zero if it is unmatched (weight 0.1)."""
    member = (maps > 0).float()
    member[0, :, end - 1 : end + 1] += (weight < 1)[:, None]
    means = (member * s).sum(2) / (member.sum(2) + 1e-6)
    a = (s * (1 + member[4])).logsumexp(1) - means[0] - 0.2 * means[1] - 0.2 * means[2] - 0.1 * means[3]
    c = member[0].sum(0) + maps[1:4].sum((0, 1)) + 1e-6
    b = s.logsumexp(0) - ((c + 1e-6).log() + (member[:4].sum(0) * s).sum(0)) / c
    token_weight = torch.zeros_like(b)
    for columns, value in zip(member.any(1), (1, 0.2, 0.2, 0.1), strict=False):
        token_weight.masked_fill_(columns, value)
    token_weight[end - 1] = 0.1
    return (weight * a * member[0].any(1)).sum() / 2 + (token_weight * b).sum() / 2


def compute_head_losses(head: Head, targets: Targets) -> tuple[Tensor, Tensor]:
    """Returns one sample's position, L1, GIoU and semantic losses, and each target's matched query."""
    with torch.no_grad():
        cost = (
            -targets.maps[:, 0] @ head.token_logits.softmax(1).T
            - 2 * compute_iou_and_giou(targets.boxes[:, None], head.boxes)[1]
        )
    rows = torch.from_numpy(linear_sum_assignment(cost.cpu().numpy())[1]).to(cost.device)
    weight = cost.new_full((256,), 0.1).index_fill_(0, rows, 1)
    maps = cost.new_zeros(256, 5, 256).index_copy_(0, rows, targets.maps).transpose(0, 1)
    y = 0.6 * maps[0] + 0.2 * maps[1] + 0.2 * maps[2] + 0.1 * maps[3]
    y[:, 255] += weight < 1
    position = (weight[:, None] * y * ((y + 1e-6).log() - head.token_logits.log_softmax(1))).sum()
    delta, giou = (head.boxes[rows] - targets.boxes).abs(), compute_iou_and_giou(head.boxes[rows], targets.boxes)[1]
    alignment = compute_semantic_loss(head.similarity, maps[..., : head.similarity.shape[1]], weight, targets.end)
    return torch.stack([position, delta[:, :3].sum() + 0.2 * delta[:, 3:].sum(), (1 - giou).sum(), alignment]), rows


def label_key_points(xyz: Tensor, owner: Tensor, boxes: Tensor) -> Tensor:
    own = owner == torch.arange(len(boxes), device=xyz.device)[:, None]
    distance = ((xyz - boxes[:, None, :3]) / (boxes[:, None, 3:] + 1e-6)).square().sum(2).masked_fill(~own, torch.inf)
    return (torch.zeros_like(own).scatter_(1, distance.topk(5, largest=False).indices, True) & own).any(0)


def compute_total_loss(net: Net, seeds: Seeds, grounded: Grounded, batch: list[Targets]) -> Tensor:
    terms, labels, caption, words = [], [], seeds.xyz.new_zeros(()), 0
    for b, targets in enumerate(batch):
        with torch.autocast(seeds.xyz.device.type, enabled=False):
            results = [compute_head_losses(Head(*(x[b] for x in head)), targets) for head in grounded.heads]
        terms.append(torch.stack([sums for sums, _ in results]))
        labels.append(label_key_points(seeds.xyz[b], targets.of_point[seeds.index[b]], targets.boxes))
        if (described := targets.captions.any(1)).any():
            ids = targets.captions[described]
            logits = Captioner(net, seeds, grounded, b, results[-1][1][described]).compute_forced_logits(ids)
            caption = caption + F.cross_entropy(logits.flatten(0, 1), ids.flatten(), ignore_index=0, reduction="sum")
            words += int(ids.count_nonzero())
    per_head = torch.stack(terms).sum(0).T / sum(len(targets.boxes) for targets in batch)
    position, l1, giou, alignment = map(
        net.record_tensor, ("loss.position", "loss.l1", "loss.giou", "loss.semantic"), per_head
    )
    label = net.record_tensor("kps.labels", torch.stack(labels)).float()
    bce = F.binary_cross_entropy_with_logits(grounded.kps_logits, label, reduction="none")
    kps = net.record_tensor(
        "loss.kps", ((0.75 - 0.5 * label) * (grounded.kps_logits.sigmoid() - label).square() * bce).mean()
    )
    heads = (0.5 * position + 5 * l1 + giou + 0.5 * alignment).mean()
    return net.record_tensor(
        "loss.total", 8 * kps + heads + 5 * net.record_tensor("loss.caption", caption / (words + 1e-6))
    )
