"""Object selection and captioning, one scene at a time."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from backbone import Seeds
from grounding import Grounded, compute_iou_and_giou
from layers import Net
from torch import Tensor

EOS, STEPS, BEAMS = 3, 32, 5
GPT = "captioner.transformer.transformer."
# The first token of each class name. Each name ends with a separator token.
CLASS_STARTS = [1, 5, 7, 9, 11, 13, 15, 17, 21, 23, 25, 27, 29, 31, 34, 36, 38, 41, 43, 46]


def select_objects(net: Net, xyz: Tensor, boxes: Tensor, similarity: Tensor) -> Tensor:
    """Returns all query rows: the kept ones first, each group by descending objectness."""
    z = torch.stack([similarity[:, a : b - 1].sum(1) for a, b in pairwise(CLASS_STARTS)], 1)
    none, classes = net.record_tensor("select.class_logits", z).log_softmax(1)[:, 18], z[:, :18].argmax(1)
    net.record_tensor("select.objectness", 1 - none.exp())
    boxes, planes = torch.cat([boxes[:, :3], boxes[:, 3:].abs()], 1), xyz.T.contiguous()
    low, high = (boxes[:, :3] - boxes[:, 3:] / 2)[..., None], (boxes[:, :3] + boxes[:, 3:] / 2)[..., None]
    inside = (planes >= low) & (planes <= high)
    counts = net.record_tensor("select.points_inside", (inside[:, 0] & inside[:, 1] & inside[:, 2]).count_nonzero(1))
    overlapping = (
        ((compute_iou_and_giou(boxes[:, None], boxes)[0] > 0.25) & (classes[:, None] == classes)).cpu().numpy()
    )
    order, is_kept = none.argsort(), (counts >= 5).cpu().numpy()
    for i in order.tolist():
        if is_kept[i]:
            is_kept &= ~overlapping[i]
            is_kept[i] = True
    keep = net.record_tensor("select.nms_keep", torch.from_numpy(is_kept).to(z.device))
    kept = net.record_tensor("select.kept", keep & (z.argmax(1) != 18))[order]
    return torch.cat([order[kept], order[~kept]])


class Captioner:
    """The caption decoder for a subset of one scene's queries. Token ids are [objects, beams, length]."""

    def __init__(self, net: Net, seeds: Seeds, grounded: Grounded, scene: int, rows: Tensor) -> None:
        name = "captioner.feature_projector"
        x = net.layer_norm(name + ".1", net.linear(name + ".0", grounded.hidden[scene, rows])).relu_()
        self.net, self.prefix = net, net.record_tensor("caption.prefix", net.linear(name + ".3", x))
        name = "captioner.context_projector"
        table = net.linear(name + ".2", net.linear(name + ".0", seeds.features[scene]).relu_()).relu_()
        distance = (grounded.query_xyz[scene, rows, None] - seeds.xyz[scene]).square().sum(2)
        index = net.record_tensor("caption.context_index", distance.topk(128, largest=False).indices)
        self.context = net.record_tensor("caption.context_table", table)[index]
        self.cross = [net.linear(f"{GPT}h.{i}.crossattention.c_attn", table)[index] for i in range(2 * net.tuned)]
        self.past: dict[int, Tensor] = {}  # Per layer, keys and values [objects * beams, length, 512].

    def compute_logits(self, ids: Tensor, cached: bool = False) -> Tensor:
        """Returns the logits after the prefix and after each id. With `cached`, only the last, from the KV cache."""
        net, (objects, beams, length) = self.net, ids.shape
        x = F.embedding((ids[..., -1:] if cached else ids).flatten(0, 1), net.w[GPT + "wte.weight"])
        if not cached or length == 0:
            x, self.past = torch.cat([self.prefix.repeat_interleave(beams, 0)[:, None], x], 1), {}
        x = net.apply_dropout(x + net.w[GPT + "wpe.weight"][length + 1 - x.shape[1] : length + 1])
        causal = None if cached else x.new_ones((length + 1, length + 1), dtype=torch.bool).tril()
        for i in range(2):
            name = f"{GPT}h.{i}."
            q, kv = net.linear(name + "attn.c_attn", net.layer_norm(name + "ln_1", x)).split([256, 512], 2)
            if cached:
                kv = self.past[i] = torch.cat([self.past[i], kv], 1) if length else kv
            x = x + net.apply_dropout(
                net.linear(name + "attn.c_proj", net.compute_attention(q, kv[..., :256], kv[..., 256:], 4, causal))
            )
            q = net.linear(name + "crossattention.q_attn", net.layer_norm(name + "ln_cross_attn", x))
            if net.tuned:  # An object's beams share one projected context.
                q, kv = q.view(objects, -1, 256), self.cross[i]
            else:
                kv = net.linear(name + "crossattention.c_attn", self.context.repeat_interleave(beams, 0))
            y = net.compute_attention(q, kv[..., :256], kv[..., 256:], 4).reshape(x.shape)
            x = x + net.apply_dropout(net.linear(name + "crossattention.c_proj", y))
            y = F.gelu(net.linear(name + "mlp.c_fc", net.layer_norm(name + "ln_2", x)), approximate="tanh")
            x = x + net.apply_dropout(net.linear(name + "mlp.c_proj", y))
        return (
            net.linear("captioner.transformer.lm_head", net.layer_norm(GPT + "ln_f", x))
            .float()
            .unflatten(0, (objects, beams))
        )

    def compute_forced_logits(self, targets: Tensor) -> Tensor:
        return self.compute_logits(targets[:, None, :-1])[:, 0]

    def decode_greedy(self) -> Tensor:
        ids = self.prefix.new_zeros((len(self.prefix), 1, 0), dtype=torch.int64)
        for _ in range(STEPS):
            ids = torch.cat([ids, self.compute_logits(ids, self.net.tuned)[:, :, -1:].argmax(3)], 2)
        return ids.masked_fill((ids == EOS).cumsum(2) > 0, EOS)[:, 0]

    def run_beam_search(self) -> tuple[Tensor, Tensor]:
        """Returns the finished hypotheses' ids [objects, 5, 32] and scores, best first. Always runs all 32 steps."""
        ids = self.prefix.new_zeros((len(self.prefix), 1, 0), dtype=torch.int64)
        objects, finished_ids, finished_scores = torch.arange(len(ids), device=ids.device)[:, None], [], []
        for step in range(STEPS):
            logits = self.compute_logits(ids, self.net.tuned)[:, :, -1]
            if step == 0:
                top, choice = logits[:, 0].topk(BEAMS)
                scores = top.log_softmax(1)
            elif step < STEPS - 1:
                scores, choice = (scores[..., None] + logits.log_softmax(2)).flatten(1).topk(BEAMS)
            else:
                scores = scores + logits.log_softmax(2)[..., EOS]
                choice = (torch.arange(BEAMS, device=ids.device) * logits.shape[2] + EOS).expand_as(scores)
            parent, word = choice // logits.shape[2], choice % logits.shape[2]
            self.past = {
                i: kv.index_select(0, (objects * ids.shape[1] + parent).flatten()) for i, kv in self.past.items()
            }
            ids = torch.cat([ids[objects, parent], word[..., None]], 2)
            if step > 0:
                finished_ids.append(F.pad(ids, (0, STEPS - step - 1), value=EOS))
                finished_scores.append((scores / (step + 1)).masked_fill(word != EOS, -torch.inf))
                scores = scores.masked_fill(word == EOS, -torch.inf)
        scores, best = torch.cat(finished_scores, 1).flip(1).sort(dim=1, descending=True, stable=True)
        return torch.cat(finished_ids, 1).flip(1)[objects, best[:, :BEAMS]], scores[:, :BEAMS]
