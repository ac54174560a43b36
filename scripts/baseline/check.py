"""Compares the baseline with the full golden files of the authors' implementation."""

import json
import re
from pathlib import Path

import points
import torch
from backbone import Seeds, encode
from caption import Captioner, select_objects
from grounding import Grounded, compute_referring_score, ground
from layers import Net
from losses import Targets, compute_total_loss
from safetensors import safe_open
from torch import Tensor, nn
from weights import generate_formula_weights, load_roberta, make_trainable

Named = dict[str, Tensor]


class Golden(Named):
    def __init__(self, directory: Path, kind: str, device: str) -> None:
        with safe_open(directory / f"3dgctr-golden-{kind}.safetensors", "pt") as file:
            stored, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()
        super().__init__({name: (x if x.is_floating_point() else x.long()).to(device) for name, x in stored.items()})
        self.kind, self.salt, self.steps = kind, int(metadata["salt"]), json.loads(metadata["row_strides"])

    def compare_tensors(self, label: str, values: Named) -> bool:
        """Prints each mismatch and a summary. Errors are in units of the tolerance."""
        errors = {}
        for name in (name for name in values if name in self):
            expected, actual = self[name].double(), values[name].to(self[name].device).double()
            actual = actual.flatten(0, -2)[:: self.steps[name]] if name in self.steps else actual
            actual, tolerance = actual.reshape(expected.shape), 1e-4 * expected.abs().max().clamp(min=1)
            if re.search(r"knn|seeds\.ball|context_index|kps\.index", name):
                expected, actual = expected.sort().values, actual.sort().values
            if "grad_norm" in name:
                tolerance = torch.where(expected < 1e-6, 1e-3, 5e-3 * expected)
            elif "grad_first" in name:
                tolerance = 2e-2 * expected.abs().max()
            elif not self[name].is_floating_point():
                tolerance = expected.new_tensor(1.0 if "points_inside" in name else 1e-3)
            errors[name] = float(((actual - expected).abs() / tolerance).nan_to_num(torch.inf).max())
        wrong = {name: error for name, error in errors.items() if error > 1}
        for name, error in wrong.items():
            print(f"MISMATCH {name}: {error:.3g} x tolerance")
        worst = max(errors, key=errors.__getitem__)
        print(
            f"{self.kind}, {label}: {len(errors) - len(wrong)}/{len(errors)} match; worst {worst}, {errors[worst]:.2f}"
        )
        return not wrong


def trace_query(net: Net, seeds: Seeds, words: Tensor, order: Tensor, maps: Tensor | None = None) -> Named:
    """Returns one sentence's intermediate values, with the query rows in the golden `order` of seeds."""
    net.trace = trace = {"text.roberta": words}
    head = ground(net, seeds, words).heads[-1]
    rows = (order[:, None] == trace["kps.index"][0]).int().argmax(1)
    values = {name: x[0, rows] if name.startswith(("proposal", "layer")) else x for name, x in trace.items()}
    for kind, logits in {} if maps is None else {"semantic": head.similarity, "position": head.token_logits}.items():
        score = compute_referring_score(logits[0, rows], maps)
        values |= {f"score.{kind}": score, f"top10.{kind}": score.topk(10).indices}
    return values


def compute_grounding_values(net: Net, text: nn.Module | None, golden: Golden) -> tuple[Named, Seeds]:
    values = {"weights." + name: x.flatten()[:8] for name, x in net.w.items()}
    values["weights.sums"] = torch.stack(
        [torch.stack([x.double().sum(), x.double().abs().sum()]) for x in net.w.values()]
    )
    values["ops.fps.index"] = points.sample_farthest_points(golden["ops.fps.points"], 64)
    values["ops.knn.index"] = points.find_nearest_neighbours(golden["ops.knn.points"], 8)
    values["ops.ball.index"] = points.query_balls(golden["ops.ball.points"], golden["ops.ball.centres"])
    net.trace = values
    seeds = encode(net, golden["input.points"][None])
    for s in ("s0", "s1") if text else ("s0",):
        words = text(golden[s + ".text.ids"][None])[0] if text else golden["s0.text.roberta"][None]
        query = trace_query(net, seeds, words, golden[s + ".kps.index"], golden[s + ".maps"])
        values |= {name if name == "seeds.position" else f"{s}.{name}": x for name, x in query.items()}
    return values, seeds


def compute_caption_values(net: Net, text: nn.Module | None, golden: Golden, seeds: Seeds, xyz: Tensor) -> Named:
    values = trace_query(net, seeds, text(golden["prompt.ids"][None])[0], golden["kps.index"]) if text else {}
    if text:
        values["prompt.embedding"] = values["text.embedding"][0]
    source, net.trace, targets = golden | values, values, golden["forced.ids"]
    select_objects(net, xyz, source["layer5.boxes"], source["layer5.embedding"] @ source["prompt.embedding"].T / 0.07)
    grounded = Grounded(source["kps.logits"], seeds.xyz[:, golden["kps.index"]], source["layer5.hidden"][None], [])
    captioner = Captioner(net, seeds, grounded, 0, golden["caption.queries"])
    (ids, scores), logits = (
        captioner.run_beam_search(),
        captioner.compute_forced_logits(targets) * (targets != 0)[..., None],
    )
    values |= {
        "greedy.ids": captioner.decode_greedy(),
        "beam.ids": ids,
        "beam.best_ids": ids[:, 0],
        "beam.scores": scores,
    }
    values["forced.log_prob"] = logits.log_softmax(2).gather(2, targets[..., None])[..., 0] * (targets != 0)
    return values | {"forced.logits": logits[:2, :16], "forced.logits_every_16th_word": logits[..., ::16]}


def compute_loss_values(weights: Named, text: nn.Module, golden: Golden, room_a: Golden, case: str) -> Named:
    w = make_trainable({name: x / 8 if name.endswith("norm3.norm.weight") else x for name, x in weights.items()})
    g, batch = {name.removeprefix(case + "."): x for name, x in golden.items()}, []
    for b, (room, n) in enumerate(zip((room_a, golden), g["target.count"].tolist(), strict=True)):
        owned = room["input.instance"][:, None] == g["target.object"][b, :n]
        captions = g["target.caption_ids"][b, :n] if case == "dc" else g["text.ids"].new_zeros(n, 32)
        of_point, end = torch.where(owned.any(1), owned.int().argmax(1), -1), int(g["text.mask"][b].sum()) - 1
        batch.append(Targets(g["target.boxes"][b, :n], g["target.maps"][b, :n], captions, of_point, end))
    trace: Named = {}
    net = Net(w, training=True, trace=trace)
    seeds = encode(net, torch.stack([room_a["input.points"], golden["input.points"]]))
    grounded = ground(net, seeds, text(g["text.ids"], g["text.mask"])[0], g["text.mask"].bool())
    compute_total_loss(net, seeds, grounded, batch).backward()
    values = {
        name: x for name, x in trace.items() if not name.startswith("layer")
    }  # Their row order depends on rounding.
    norms = [-1.0 if x.grad is None or "lm_head" in name else float(x.grad.norm()) for name, x in w.items()]
    values["grad_norm_all"] = torch.tensor(norms)
    for name, x in w.items():
        if x.grad is not None:
            values |= {"grad_norm." + name: x.grad.norm(), "grad_first." + name: x.grad.flatten()[:64]}
        elif (layer := name.removesuffix(".running_mean")) != name:
            values["bn_after." + layer] = torch.stack([x, w[layer + ".running_var"]])
    return {f"{case}.{name}": x for name, x in values.items()}


def check_parity(directory: Path, device: str, offline: bool, losses: bool) -> bool:
    grounding, caption = Golden(directory, "grounding", device), Golden(directory, "caption", device)
    weights = {name: x.to(device) for name, x in generate_formula_weights(grounding.salt).items()}
    text, results = None if offline else load_roberta(pretrained=True).to(device), []
    for mode in "released", "tuned":
        net = Net(weights, tuned=mode == "tuned")
        values, seeds = compute_grounding_values(net, text, grounding)
        results.append(grounding.compare_tensors(mode, values))
        results.append(
            caption.compare_tensors(
                mode, compute_caption_values(net, text, caption, seeds, grounding["input.points"][:, :3])
            )
        )
    if losses and text:
        golden = Golden(directory, "loss", device)
        results += [
            golden.compare_tensors(c, compute_loss_values(weights, text, golden, grounding, c)) for c in ("vg", "dc")
        ]
    return all(results)
