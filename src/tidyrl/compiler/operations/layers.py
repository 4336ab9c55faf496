"""torch.nn's layers, spelt out in torch's simpler functions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tidyrl.compiler.graph import UnsupportedError
from tidyrl.compiler.operations.table import rule


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _standardised(x: Tensor, axes: list[int], eps: float) -> Tensor:
    centred = x - x.mean(axes, keepdim=True)
    return centred * (centred.square().mean(axes, keepdim=True) + eps).rsqrt()


@rule("layer_norm", functional, kind="torch")
def layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Tensor:
    return _affine(_standardised(x, [*range(-len(shape), 0)], eps), weight, bias, shape)


@rule("rms_norm", functional, kind="torch")
def rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> Tensor:
    mean_square = x.square().mean([*range(-len(shape), 0)], keepdim=True)
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    return _affine(x * (mean_square + eps).rsqrt(), weight, None, shape)


@rule("group_norm", functional, kind="torch")
def group_norm(x: Tensor, groups: int, weight: Any, bias: Any, eps: float) -> Tensor:
    result = _standardised(x.reshape(len(x), groups, -1), [2], eps).reshape(x.shape)
    return _affine(result, weight, bias, (-1, *[1] * (x.ndim - 2)))


@rule("batch_norm", functional, kind="torch")
def batch_norm(
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    axes, shape = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    if not training:
        scale = (running_var.reshape(shape) + eps).rsqrt()
        return _affine((x - running_mean.reshape(shape)) * scale, weight, bias, shape)
    if x.numel() == x.shape[1]:
        raise ValueError("it needs more than one value for each channel")
    if running_mean is not None:
        with torch.no_grad():
            running_mean.lerp_(x.mean(axes), momentum)
            running_var.lerp_(x.var(axes), momentum)
    return _affine(_standardised(x, axes, eps), weight, bias, shape)


@rule("dropout", functional, kind="torch")
def dropout(x: Tensor, p: float, training: bool, inplace: bool = False) -> Tensor:
    if not (training and p):
        return x
    factor = (torch.rand_like(x) >= p).to(x.dtype) * (1 / (1 - p) if p < 1 else 0)
    return x.mul_(factor) if inplace else x * factor


@rule("_weight_norm", torch, kind="torch")
def weight_norm(direction: Tensor, length: Tensor, dim: int = 0) -> Tensor:
    axes = [axis for axis in range(direction.ndim) if axis != dim]
    return direction * (length / direction.norm(dim=axes, keepdim=True))


def _attention_weights(query: Tensor, key: Tensor, bias: Any, scale: float | None) -> Tensor:
    logits = query @ key.mT * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    logits = logits if bias is None else logits + bias
    # Where all is masked, nothing is attended to.
    is_open = (logits.detach() > -math.inf).any(-1, keepdim=True) if bias is not None else None
    return logits.softmax(-1) if is_open is None else logits.where(is_open, 0).softmax(-1) * is_open


def _as_bias(is_hidden: Tensor) -> Tensor:
    return is_hidden if is_hidden.is_floating_point() else torch.where(is_hidden, -math.inf, 0.0)


@rule("scaled_dot_product_attention", functional, kind="torch")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    if is_causal:
        attn_mask = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril()
    if attn_mask is not None and not attn_mask.is_floating_point():
        attn_mask = _as_bias(~attn_mask)
    return dropout(_attention_weights(query, key, attn_mask, scale), dropout_p, True) @ value


@rule("multi_head_attention_forward", functional, kind="torch")
def multi_head_attention(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor | None]:
    """torch's attention, over sequences [T, N, width]."""
    *sequences, _, heads, weight, bias, bias_k, _, adds_zeros, p, out_weight, out_bias = arguments
    if (
        bias_k is not None
        or adds_zeros
        or options["static_k"] is not None
        or sequences[0].ndim != 3
    ):
        raise UnsupportedError("attention with add_bias_kv or add_zero_attn, or with no batch")
    matrices = (
        [options[f"{name}_proj_weight"] for name in "qkv"] if weight is None else weight.chunk(3)
    )
    biases: Any = [None] * 3 if bias is None else bias.chunk(3)
    query, key, value = (
        functional.linear(x.transpose(0, 1), *parameters).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, *parameters in zip(sequences, matrices, biases, strict=True)
    )
    masks = []
    if (mask := options["attn_mask"]) is not None:
        masks.append(_as_bias(mask if mask.ndim == 2 else mask.unflatten(0, (-1, heads))))
    if (mask := options["key_padding_mask"]) is not None:
        masks.append(_as_bias(mask[:, None, None]))
    weights = _attention_weights(query, key, sum(masks) if masks else None, None)
    weights = dropout(weights, p, options["training"])
    result = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    weights = weights.mean(1) if options["average_attn_weights"] else weights
    return result.transpose(0, 1), weights if options["need_weights"] else None


@rule("gru_cell", torch, kind="torch")
def gru_cell(
    x: Tensor, hidden: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Tensor:
    reset, update, new = functional.linear(x, w_ih, b_ih).chunk(3, 1)
    hidden_reset, hidden_update, recalled = functional.linear(hidden, w_hh, b_hh).chunk(3, 1)
    new = (new + (reset + hidden_reset).sigmoid() * recalled).tanh()
    return new + (update + hidden_update).sigmoid() * (hidden - new)


@rule("lstm_cell", torch, kind="torch")
def lstm_cell(
    x: Tensor,
    memory: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Any = None,
    b_hh: Any = None,
) -> tuple[Tensor, Tensor]:
    gates = functional.linear(x, w_ih, b_ih) + functional.linear(memory[0], w_hh, b_hh)
    input_gate, forget_gate, new, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * memory[1] + input_gate.sigmoid() * new.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


@rule("gru lstm", torch, kind="torch")
def recurrent(
    x: Tensor, first: Any, parameters: Sequence[Tensor], *settings: Any
) -> tuple[Tensor, ...]:
    """torch's recurrent layers.

    An LSTM's `first` memory is a pair. Each is [layers * directions, N, width].
    """
    has_bias, layers, p, training, is_bidirectional, is_batch_first = settings
    is_lstm, directions, each = (
        not isinstance(first, Tensor),
        1 + is_bidirectional,
        2 + 2 * has_bias,
    )
    if len(parameters) != layers * directions * each:
        raise UnsupportedError("a packed sequence, or an LSTM with projections")
    steps, last = list(x.unbind(int(is_batch_first))), list[Sequence[Tensor]]()
    for layer in range(layers):
        steps, outputs = [dropout(step, p, training and layer > 0) for step in steps], []
        for order in (1, -1)[:directions]:
            own, hiddens = parameters[len(last) * each :][:each], []
            memory: Any = [part[len(last)] for part in (first if is_lstm else [first])]
            for step in steps[::order]:
                memory = (
                    lstm_cell(step, memory, *own) if is_lstm else [gru_cell(step, memory[0], *own)]
                )
                hiddens.append(memory[0])
            outputs.append(hiddens[::order])
            last.append(memory)
        steps = [torch.cat(parts, 1) for parts in zip(*outputs, strict=True)]
    return torch.stack(steps, int(is_batch_first)), *map(torch.stack, zip(*last, strict=True))


@rule("_foreach_add_", torch, kind="torch")
def add_to_each(tensors: Sequence[Tensor], number: float) -> None:
    for tensor in tensors:
        tensor.add_(number)


@rule("_fused_adamw_", torch, kind="torch")
def adamw(
    *lists: Sequence[Tensor],
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    **flags: Any,
) -> None:
    def flushed(moment: Tensor) -> Tensor:
        """Set tiny values to 0.

        A dead unit's moments decay into subnormal numbers, which some CPUs are very slow at.
        """
        return torch.where(moment.abs() < 1e-30, 0, moment)

    if any(flags.values()):
        raise UnsupportedError("AdamW with amsgrad or maximize")
    steps = torch.stack(list(lists[5])).double()
    first, second = (1 - (steps * steps.new_tensor(beta).log()).exp() for beta in (beta1, beta2))
    rates, scales = (lr / first).float(), second.rsqrt().float()
    for weight, gradient, mean, mean_square, rate, scale in zip(
        *lists[:4], rates, scales, strict=True
    ):
        mean.copy_(flushed(mean.lerp(gradient, 1 - beta1)))
        mean_square.copy_(flushed(mean_square.lerp(gradient.square(), 1 - beta2)))
        if weight_decay:
            weight.mul_(1 - lr * weight_decay)
        weight.sub_(rate * mean / (mean_square.sqrt() * scale + eps))
