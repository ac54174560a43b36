"""Weights that are derived from tensor names, the text encoder, and the authors' file formats."""

import csv
import json
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import RobertaConfig, RobertaModel, logging

WTE = "captioner.transformer.transformer.wte.weight"
BRANCH_ENDS = "fc3 linear_p_bias.3 ffn.3 ffn_lv.3 ffn_vl.3 c_proj center_residual_head.net.8 size_pred_head.net.8"
GAINS = {"out_proj": 0.125, "patch_embed.proj.0": 8.0} | dict.fromkeys(BRANCH_ENDS.split(), 0.375)


def read_parameter_table() -> list[tuple[str, tuple[int, ...], str]]:
    """Returns the name, shape and role of every tensor."""
    rows = csv.DictReader(Path(__file__).with_name("parameters.tsv").read_text().splitlines(), delimiter="\t")
    return [(r["name"], tuple(int(n) for n in r["shape"].split("x") if n.isdigit()), r["role"]) for r in rows]


def generate_formula_tensor(name: str, shape: tuple[int, ...], salt: int) -> np.ndarray:
    """Returns one float tensor, before rounding to f32."""
    h = 0xCBF29CE484222325
    for byte in f"{salt}:{name}".encode():
        h = (h ^ byte) * 0x100000001B3 % 2**64
    z = np.arange(1, np.prod(shape) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(h)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    u = ((z >> np.uint64(40)) / 2**23 - 1).reshape(shape)
    if name == WTE:
        return u * np.where(np.arange(shape[0]) == 3, 0.75, 0.25)[:, None]
    rules = {"running_var": (1, 0.25), "running_mean": (0, 0.1), "wpe.weight": (0, 1), "ln_f.weight": (0, 1.5)}
    if len(shape) == 1:
        rules |= {"size_pred_head.net.8.bias": (1, 0.1), "weight": (1, 0.1), "": (0, 0.05)}
    for ending, (offset, scale) in rules.items():
        if name.endswith(ending):
            return offset + scale * u
    gpt = name.startswith("captioner.transformer.")
    fan_in = shape[0 if gpt else 1]
    if not gpt and fan_in > 6:
        u = u - u.sum(1, keepdims=True) / fan_in
    return next((g for end, g in GAINS.items() if name.endswith(end + ".weight")), 1.5) * np.sqrt(3 / fan_in) * u


def generate_formula_weights(salt: int) -> dict[str, Tensor]:
    """Returns every tensor outside the text encoder, in table order."""
    weights: dict[str, Tensor] = {}
    for name, shape, role in read_parameter_table():
        if name.endswith("num_batches_tracked"):
            weights[name] = torch.tensor(0)
        elif not name.startswith("text_encoder."):
            weights[name] = (
                weights[WTE] if role == "tied" else torch.from_numpy(generate_formula_tensor(name, shape, salt)).float()
            )
    return weights


def make_trainable(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns a copy in which the tensors that stage 2 trains require gradients."""
    roles = {name: role for name, _, role in read_parameter_table()}
    copy = {name: x.clone().requires_grad_(roles[name] == "trained") for name, x in weights.items()}
    return copy | {"captioner.transformer.lm_head.weight": copy[WTE]}


def load_roberta(pretrained: bool, attention: str = "eager") -> nn.Module:
    """Returns frozen roberta-base, or its architecture with random weights (needs no files)."""
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.manual_seed(0)
    if pretrained:
        model = RobertaModel.from_pretrained("FacebookAI/roberta-base", attn_implementation=attention)
    else:
        sizes = {"vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1}
        model = RobertaModel(RobertaConfig(**sizes, layer_norm_eps=1e-5, attn_implementation=attention), False)
    return model.eval().requires_grad_(False)


def write_checkpoint(path: Path, salt: int) -> None:
    """Writes formula weights and the real RoBERTa in the format of the authors' multi-GPU training."""
    tensors = generate_formula_weights(salt) | load_roberta(pretrained=True).state_dict(prefix="text_encoder.")
    stand_in = nn.Parameter(torch.zeros(4))  # Gives the optimizer a small, non-empty state.
    optimizer = torch.optim.AdamW([stand_in], lr=2e-4, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [10, 20])
    stand_in.sum().backward()
    optimizer.step()
    state = OrderedDict((f"module.backbone.{name}", tensors[name]) for name, _, _ in read_parameter_table())
    vars(state)["_metadata"] = OrderedDict({"": {"version": 1}})  # Like any nn.Module's state_dict.
    content = {
        "epoch": 1,
        "state_dict": state,
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "scaler": {"scale": 65536.0, "growth_factor": 2.0, "backoff_factor": 0.5, "growth_interval": 2000},
        "best_metric_value": np.float64(0.5),
    }
    path.touch()  # Reports an unwritable path as an OSError.
    torch.save(content, path)


def write_vocabulary(path: Path) -> None:
    words = dict(enumerate(["pad_", "unk", "sos", "eos", *(f"w{i}" for i in range(4, 3433))]))
    path.write_text(json.dumps({"word2idx": {word: i for i, word in words.items()}, "idx2word": words}))
