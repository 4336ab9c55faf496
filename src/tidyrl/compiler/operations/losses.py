"""torch.nn's losses, spelt out in torch's simpler functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tidyrl.compiler.graph import UnsupportedError
from tidyrl.compiler.operations.table import rule


def _loss(terms: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Registers the terms of torch's loss of that name. Options that they lack must be unset."""

    def loss(x: Tensor, target: Tensor, reduction: str = "mean", **options: Any) -> Tensor:
        values = terms(
            x, target, **{name: option for name, option in options.items() if option is not None}
        )
        if reduction == "batchmean":
            return values.sum() / len(x)
        if reduction == "mean" and "ignore_index" in options and not target.is_floating_point():
            return values.sum() / (target != options["ignore_index"]).sum()
        return values if reduction == "none" else getattr(values, reduction)()

    rule(terms.__name__, functional, kind="torch")(loss)
    return terms


@_loss
def mse_loss(x: Tensor, target: Tensor) -> Tensor:
    return (x - target).square()


@_loss
def l1_loss(x: Tensor, target: Tensor) -> Tensor:
    return (x - target).abs()


@_loss
def huber_loss(x: Tensor, target: Tensor, delta: float) -> Tensor:
    error = (x - target).abs()
    return torch.where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta))


@_loss
def smooth_l1_loss(x: Tensor, target: Tensor, beta: float) -> Tensor:
    return huber_loss(x, target, beta) / beta if beta else l1_loss(x, target)


@_loss
def nll_loss(x: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    if x.ndim < 2:
        raise UnsupportedError("a loss with no batch")
    counts = target != ignore_index
    return torch.where(counts, -x.gather(1, (target * counts).unsqueeze(1)).squeeze(1), 0)


@_loss
def cross_entropy(x: Tensor, target: Tensor, ignore_index: int, label_smoothing: float) -> Tensor:
    log_probs = x.log_softmax(1)
    if target.is_floating_point():
        loss, even = -(log_probs * target).sum(1), -log_probs.mean(1)
    else:
        loss = nll_loss(log_probs, target, ignore_index)
        even = -log_probs.mean(1) * (target != ignore_index)
    return loss.lerp(even, label_smoothing) if label_smoothing else loss


@_loss
def kl_div(x: Tensor, target: Tensor, log_target: bool) -> Tensor:
    return target.exp() * (target - x) if log_target else target.xlogy(target) - target * x


@_loss
def binary_cross_entropy_with_logits(x: Tensor, target: Tensor) -> Tensor:
    return functional.softplus(x) - target * x


@_loss
def binary_cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    def log(p: Tensor) -> Tensor:  # torch stops it at -100.
        return torch.where(p > 0, p.where(p > 0, 1).log(), -100).clamp(min=-100)

    return -(target * log(x) + (1 - target) * log(1 - x))
