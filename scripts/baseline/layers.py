"""The layers, as functions of checkpoint tensor names."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class Net:
    """Weights by name, with the execution mode."""

    w: dict[str, Tensor]
    tuned: bool = False
    training: bool = False  # Use batch statistics, and compute every head's outputs.
    dropout: bool = False
    dtype: torch.dtype = torch.float32  # The dtype of the weight matrices in tuned inference.
    trace: dict[str, Tensor] | None = None  # If given, receives intermediate values under their golden names.
    prepared: dict[str, tuple[Tensor, Tensor | None]] = field(default_factory=dict)

    def record_tensor(self, name: str, x: Tensor) -> Tensor:
        if self.trace is not None:
            self.trace[name] = x.detach()
        return x

    def apply_dropout(self, x: Tensor, p: float = 0.1) -> Tensor:
        return F.dropout(x, p) if self.dropout else x

    def linear(self, name: str, x: Tensor, bn: str = "") -> Tensor:
        """Applies a linear layer, then the batch norm `bn` if any. Tuned inference folds them on first use."""
        if name in self.prepared:
            return F.linear(x, *self.prepared[name])
        weight, bias = self.w[name + ".weight"].flatten(1), self.w.get(name + ".bias")
        if name.startswith("captioner.transformer.transformer.h."):
            weight = weight.T
        if self.training or not self.tuned:
            return self.batch_norm(bn, F.linear(x, weight, bias)) if bn else F.linear(x, weight, bias)
        if bn:
            scale = self.w[bn + ".weight"] * (self.w[bn + ".running_var"] + 1e-5).rsqrt()
            shift = self.w[bn + ".bias"] - scale * self.w[bn + ".running_mean"]
            weight, bias = weight * scale[:, None], shift if bias is None else shift + scale * bias
        self.prepared[name] = weight.to(self.dtype).contiguous(), None if bias is None else bias.to(self.dtype)
        return self.linear(name, x)

    def batch_norm(self, name: str, x: Tensor) -> Tensor:
        mean, var, weight, bias = (self.w[f"{name}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        rows = x.flatten(0, -2)
        if self.training and self.trace is not None:  # For parity checks: PyTorch sums this layout in f64 on a CPU.
            return F.batch_norm(rows.T.contiguous()[None], mean, var, weight, bias, True)[0].T.reshape(x.shape)
        return F.batch_norm(rows, mean, var, weight, bias, self.training).view(x.shape)

    def layer_norm(self, name: str, x: Tensor, eps: float = 1e-5) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.w[name + ".weight"], self.w[name + ".bias"], eps)

    def multi_head_attention(self, name: str, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        """Batch first; `mask` [B, keys] is true for real tokens."""
        weight, bias, p = self.w[name + ".in_proj_weight"], self.w[name + ".in_proj_bias"], 0.1 * self.dropout
        if not self.tuned:  # The function that nn.MultiheadAttention calls, with its default arguments.
            out = self.w[name + ".out_proj.weight"], self.w[name + ".out_proj.bias"]
            q, k, v = (x.transpose(0, 1) for x in (q, k, v))
            padding = None if mask is None else ~mask
            y, _ = F.multi_head_attention_forward(
                q, k, v, 288, 8, weight, bias, None, None, False, p, *out, True, padding
            )
            return self.apply_dropout(y.transpose(0, 1))
        if not self.training and weight.dtype != self.dtype:
            self.w[name + ".in_proj_weight"], self.w[name + ".in_proj_bias"] = (
                weight.to(self.dtype),
                bias.to(self.dtype),
            )
        q, k, v = map(F.linear, (q, k, v), weight.chunk(3), bias.chunk(3))
        y = self.compute_attention(q, k, v, 8, None if mask is None else mask[:, None, None])
        return self.apply_dropout(self.linear(name + ".out_proj", y))

    def compute_attention(self, q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
        """Attention on projected [B, length, width] inputs; `mask` is true where a key is visible."""
        q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
        width = q.shape[-1]
        if self.tuned:
            if q.is_cuda and width % 8:  # The fused CUDA kernels need a multiple of 8.
                q, k, v = (F.pad(x, (0, -width % 8)) for x in (q, k, v))
            y = F.scaled_dot_product_attention(q, k, v, mask, 0.1 * self.dropout, scale=width**-0.5)[..., :width]
        else:
            scores = q @ k.mT * width**-0.5
            y = self.apply_dropout((scores if mask is None else scores.masked_fill(~mask, -torch.inf)).softmax(-1)) @ v
        return y.transpose(1, 2).flatten(2)
