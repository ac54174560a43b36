"""The cross-encoder and the decoder, from seed features and text to boxes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from backbone import Seeds
from layers import Net
from torch import Tensor


class Head(NamedTuple):
    boxes: Tensor  # [B, 256, 6], raw sizes
    token_logits: Tensor  # [B, 256, 256]
    similarity: Tensor  # [B, 256, L]: u.t / 0.07


class Grounded(NamedTuple):
    kps_logits: Tensor  # [B, 1024]
    query_xyz: Tensor  # [B, 256, 3]
    hidden: Tensor  # [B, 256, 288]
    heads: list[Head]  # Tuned inference keeps only the last head.


def encode_position(net: Net, name: str, x: Tensor) -> Tensor:
    name += ".position_embedding_head"
    return net.linear(name + ".3", net.linear(name + ".0", x, name + ".1").relu_())


def apply_ffn(net: Net, name: str, norm: str, x: Tensor) -> Tensor:
    return net.layer_norm(
        norm, x + net.apply_dropout(net.linear(name + ".3", net.apply_dropout(net.linear(name + ".0", x).relu_())))
    )


def project_embedding(net: Net, kind: str, x: Tensor) -> Tensor:
    name = "contrastive_align_projection_" + kind
    return F.normalize(
        net.linear(name + ".4", net.linear(name + ".2", net.linear(name + ".0", x).relu_()).relu_()).float(), dim=-1
    )


def apply_mlp(net: Net, name: str, x: Tensor) -> Tensor:
    for i in 0, 4:
        x = net.apply_dropout(net.linear(f"{name}.net.{i}", x, f"{name}.net.{i + 1}").relu_(), 0.3)
    return net.linear(name + ".net.8", x).float()


def fuse_features(net: Net, seeds: Seeds, words: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    v, p = seeds.features, net.record_tensor("seeds.position", encode_position(net, "pos_embed", seeds.xyz))
    t = net.record_tensor(
        "text.projected",
        net.apply_dropout(net.layer_norm("text_projector.1", net.linear("text_projector.0", words), 1e-12)),
    )
    for i in range(3):
        parts = "self_attention_visual", "self_attention_lang", "cross_layer"
        visual, lang, cross = (f"cross_encoder.layers.{i}.{part}." for part in parts)
        v = net.layer_norm(
            visual + "norm1", v + net.multi_head_attention(visual + "self_attn", placed := v + p, placed, v)
        )
        t = net.layer_norm(lang + "norm1", t + net.multi_head_attention(lang + "self_attn", t, t, t, mask))
        new_t = net.layer_norm(cross + "norm_lv", t + net.multi_head_attention(cross + "cross_lv", t, v, v))
        new_v = net.layer_norm(cross + "norm_vl", v + net.multi_head_attention(cross + "cross_vl", v + p, t, t, mask))
        t = net.record_tensor(f"encoder{i}.text", apply_ffn(net, cross + "ffn_lv", cross + "norm_lv2", new_t))
        v = net.record_tensor(f"encoder{i}.seeds", apply_ffn(net, cross + "ffn_vl", cross + "norm_vl2", new_v))
    return v, t


def ground(net: Net, seeds: Seeds, words: Tensor, mask: Tensor | None = None) -> Grounded:
    """`words` is RoBERTa's last hidden state; `mask` [B, L] is true for real tokens."""
    v, t = fuse_features(net, seeds, words, mask)
    text, x, heads = net.record_tensor("text.embedding", project_embedding(net, "text", t)), v, []
    for i in 1, 2:
        x = net.linear(f"points_obj_cls.conv{i}", x, f"points_obj_cls.bn{i}").relu_()
    logits = net.record_tensor("kps.logits", net.linear("points_obj_cls.conv3", x)[..., 0].float())
    index = net.record_tensor("kps.index", logits.topk(256).indices)[..., None]
    xyz, features = seeds.xyz.take_along_dim(index, 1), v.take_along_dim(index, 1)

    def predict_boxes(name: str, label: str, x: Tensor, q: Tensor) -> Tensor:
        net.record_tensor(label + ".hidden", q)
        boxes = torch.cat(
            [xyz + apply_mlp(net, name + ".center_residual_head", x), apply_mlp(net, name + ".size_pred_head", x)], 2
        )
        if net.training or not net.tuned or label == "layer5":
            tokens = net.record_tensor(label + ".token_logits", apply_mlp(net, name + ".sem_cls_scores_head", x))
            u = net.record_tensor(label + ".embedding", project_embedding(net, "image", q))
            with torch.autocast(u.device.type, enabled=False):
                heads.append(Head(boxes, tokens, u @ text.mT / 0.07))
        return net.record_tensor(label + ".boxes", boxes.detach())

    q = net.linear("decoder_query_proj", features)
    boxes = predict_boxes("proposal_head", "proposal", features, q)
    for i in range(6):
        name = f"decoder.{i}."
        e = encode_position(net, name + "self_posembed", boxes)
        q = net.layer_norm(name + "norm1", q + net.multi_head_attention(name + "self_attn", placed := q + e, placed, q))
        q = net.layer_norm(name + "norm_l", q + net.multi_head_attention(name + "cross_l", q + e, t, t, mask))
        q = net.layer_norm(name + "norm_v", q + net.multi_head_attention(name + "cross_v", q + e, v, v))
        q = apply_ffn(net, name + "ffn", name + "norm2", q)
        boxes = predict_boxes(f"prediction_heads.{i}", f"layer{i}", q, q)
    return Grounded(logits, xyz, q, heads)


def compute_referring_score(logits: Tensor, maps: Tensor) -> Tensor:
    """Returns each query's score from one sample's similarities or token logits, and its [5, 256] word maps."""
    weights = (maps[0] > 0) + maps[1:4].sum(0) - maps[4]
    return (logits.softmax(-1) * weights[: logits.shape[-1]]).sum(-1)


def compute_iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the IoU and GIoU of boxes that broadcast against each other."""
    (a_size, b_size) = a[..., 3:].clamp(min=1e-6), b[..., 3:].clamp(min=1e-6)
    a_low, a_high = a[..., :3] - a_size / 2, a[..., :3] + a_size / 2
    b_low, b_high = b[..., :3] - b_size / 2, b[..., :3] + b_size / 2
    shared = (a_high.minimum(b_high) - a_low.maximum(b_low)).clamp(min=0).prod(-1)
    hull = (a_high.maximum(b_high) - a_low.minimum(b_low)).prod(-1)
    union = a_size.prod(-1) + b_size.prod(-1) - shared
    return shared / union, shared / union - (hull - union) / hull
