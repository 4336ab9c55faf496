"""Each operation and its gradient against torch, and then whole graphs of them."""

import copy
import math

import numpy as np
import pytest
import torch
from against_torch import assert_alike, assert_as_in_torch, compiled, in_torch, with_gradients
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import distributions as D  # noqa: N812
from torch import nn
from torch.nn import functional as F  # noqa: N812

from tidyrl.compiler.differentiate import RULES
from tidyrl.compiler.function import Compiler
from tidyrl.compiler.trace import vmap

# Each takes x and y of [rows, 6], and whole numbers i of [rows] from 0 to 5.
GROUPS = {
    "arithmetic": [
        *("x + y", "x - 2 * y", "3 - x", "x * y[0]", "x / (y.abs() + 1)", "2 / (x * x + 1)", "-x"),
        *("x.add(y, alpha=3)", "x**3", "x**0", "(x * x + 1) ** -0.5", "(x.abs() + 1) ** y", "2**x"),
        *("x.lerp(y, 0.3)", "x.addcmul(x, y, value=2)", "x.addcdiv(x, y.exp())", "x % 0.7"),
        *(
            "x.double() * y",
            "i / 4",
            "i * x[:, 0]",
            "(i - 3) // 2",
            "(i - 3) % 4",
            "i.float() // 2",
        ),
    ],
    "functions": [
        *("x.exp()", "x.expm1()", "x.abs().log1p()", "(x * x + 0.1).log()", "(x * x + 1).log2()"),
        *("(x * x + 1).sqrt()", "(x * x + 1).rsqrt()", "x.tanh()", "x.sigmoid()", "x.erf()"),
        *("(9 * x).sin()", "(9 * x).cos()", "(x.tanh() * 0.9).atanh()", "x.logaddexp(y)"),
        *("x.sign()", "x.floor()", "x.ceil()", "x.round()", "x.trunc()", "(x * x + 1).log10()"),
        *("x.double().tanh()", "x.double().exp()", "x.double().sin()", "x.xlogy(y * y + 1)"),
    ],
    "choices": [
        *("x.clamp(-0.5, 0.5)", "x.clamp(min=y)", "x.clamp_max(0)", "x.maximum(y)", "x.minimum(x)"),
        *("torch.max(x, y)", "torch.where(x > y, x, 0.0)", "x.where(y <= 0, y)", "x != y"),
        *("x.masked_fill((y < 0) & ~(x >= 1) | (x == y), -9)", "(x / 0).isinf()", "x.isnan()"),
        *("(x.detach() / 0).nan_to_num(posinf=3, neginf=-3)", "x.logical_xor(y > 0)", "x.long()"),
        *(
            "(x > 0) * y",
            "(x > 0) + (y > 0)",
            "x.tril()",
            "x.triu(1)",
            "x.to(torch.int32)",
            "x.to(device=x.device).type(torch.double)",
            "(x * 2).flatten().relu_()",
        ),
    ],
    "activations": [
        *(f"F.{name}(3 * x)" for name in ("relu", "relu6", "elu", "selu", "celu", "gelu", "silu")),
        *(f"F.{name}(3 * x)" for name in ("mish", "leaky_relu", "softplus", "softsign", "glu")),
        *(f"F.{name}(3 * x)" for name in ("logsigmoid", "hardtanh", "hardsigmoid", "hardswish")),
        *("F.gelu(x, approximate='tanh')", "F.prelu(x, y[0])", "F.softplus(30 * x, beta=2)"),
        *("x.softmax(1)", "F.log_softmax(50 * x, dim=-1)", "x.softmax(0)", "F.normalize(x)"),
    ],
    "reductions": [
        *("x.sum()", "x.sum(0)", "x.mean(1, keepdim=True)", "x.mean((0, 1))", "x.var()", "i.sum()"),
        *("x.std(1)", "x.var(0, unbiased=False)", "x.amax(1)", "x.round().amin(0)", "x.max()"),
        *("x.max(1)", "x.min(dim=0, keepdim=True)", "x.argmax(1)", "x.round().argmin()", "i.max()"),
        *("x.logsumexp(1)", "x.norm()", "(0 * x).norm(dim=1)", "x.norm(1, 1)", "(x > 1).any(1)"),
        *("(x > -2).all()", "x.cumsum(1)", "x.cumprod(1)", "x.prod(1)", "x.sort(1)", "x.topk(2)"),
        *("torch.linalg.vector_norm(x, 3, dim=1)", "F.cosine_similarity(x, y)", "x.argsort(1)"),
    ],
    "shapes": [
        *("x.T * 2", "x.reshape(-1)", "x.T.reshape(3, -1)", "x.view(-1, 2, 3).permute(2, 0, 1)"),
        *("x[:, None].expand(-1, 3, -1)", "x[0]", "x[..., 1:5:2]", "x[-1, -2]", "x[:, :0]"),
        *("x.split(4, 1)", "x.chunk(3, -1)", "x.unbind(1)", "torch.cat([x, y[:, :2], x], 1)"),
        *("torch.stack([x, y], -1).flatten(1)", "torch.cat([x, y])[1:]", "x.repeat(2, 3)"),
        *("x.repeat_interleave(2, 1)", "x.flip(0, 1)", "x.roll(2, 1)", "F.pad(x, (1, 2, 0, 1))"),
        *(
            "x[:, :4] * x[:, 2:]",
            "x.unflatten(1, (3, 2)).movedim(0, 2).squeeze()",
            "x.detach() * x",
        ),
    ],
    "indices": [
        *("x.gather(1, i[:, None])", "x[torch.arange(len(x)), i]", "x[:, [0, 0, -1]]", "x.T[i]"),
        *("x.index_select(1, i)", "x.view(-1, 2, 3)[:, i % 2, i % 3]", "F.one_hot(i, 6)"),
        *("x.view(-1, 2, 3)[i % 2, :, i % 3]", "F.embedding(i, x.T, padding_idx=2)"),
        *(
            "x.scatter(1, i[:, None], y[:, :1])",
            "x.scatter_add(1, i[:, None].expand(-1, 2), y[:, :2])",
        ),
        *("x.index_add(0, i % 2, y)", "x.repeat(1, 7).gather(1, 7 * i[:, None])"),
        "x.take_along_dim(i[:1, None], 1)",
    ],
    "products": [
        *("x @ y.T", "x.T @ y", "x @ y[0]", "x[0] @ y[0]", "F.linear(x, y, x[:, 0])"),
        *("x.view(-1, 2, 3) @ y.view(-1, 3, 2)", "x.view(-1, 2, 3) @ y[:2].view(3, 4)"),
        *("torch.einsum('ni,mi->mn', x, y)", "x[0].outer(y[0])", "x.double() @ y.double().T"),
        *("torch.addmm(x[0], x.T, y, beta=2, alpha=3)", "x[:, ::2] @ y[:, ::2].T"),
    ],
    "losses": [
        *(f"F.{name}(x, y)" for name in ("mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss")),
        *("F.cross_entropy(x, i, ignore_index=2, label_smoothing=0.1)", "F.nll_loss(x, i)"),
        *(
            "F.cross_entropy(x, y.softmax(1), reduction='none')",
            "F.mse_loss(x, y, reduction='sum')",
        ),
        *("F.kl_div(x, y.softmax(1), reduction='batchmean')", "F.layer_norm(x, (6,), y[0], y[1])"),
        *("F.binary_cross_entropy_with_logits(x, y.sigmoid())", "F.rms_norm(x, (6,), y[0])"),
        "F.binary_cross_entropy(x.sigmoid(), y.sigmoid())",
    ],
    "distributions": [
        *("D.Normal(x, y.exp()).log_prob(x * y)", "D.Normal(x, y.exp()).entropy()"),
        *("D.Categorical(logits=x).log_prob(i)", "D.Categorical(x.softmax(1)).entropy()"),
        *("D.kl_divergence(D.Normal(x, 1.0), D.Normal(y, x.exp()))",),
        *("D.kl_divergence(D.Categorical(logits=x), D.Categorical(logits=y))",),
        *("D.Independent(D.Normal(x, 2.0), 1).log_prob(y)",),
        *("D.Bernoulli(logits=x).log_prob((y > 0).float())",),
        "D.TransformedDistribution(D.Normal(x, 1.0), D.TanhTransform()).log_prob(0.9 * y.tanh())",
    ],
    "creation": [
        *("x + torch.ones(6) + torch.zeros_like(x) + x.new_full((1,), 2)", "torch.eye(3)"),
        *(
            "x * torch.tensor([1, 2, 3, 4, 5, 6.0])",
            "torch.linspace(-1, 2, 7)",
            "x.new_zeros(2, 0)",
        ),
        *("torch.arange(0.5, 3, 0.7)", "torch.full((2,), 3)", "torch.as_tensor(np.ones(6)) * x"),
        *("vmap(lambda a, b: (a.view(2, 3) @ b.view(3, 2)).flatten()[[1, 2]], x, y)",),
    ],
}


def evaluate(texts):
    names = {"torch": torch, "F": F, "D": D, "np": np, "vmap": vmap}
    functions = [eval(f"lambda x, y, i: {text}", names) for text in texts]
    return lambda *arguments: [function(*arguments) for function in functions]


def inputs(rows, seed=0):
    rng = np.random.default_rng(seed)
    return *rng.standard_normal((2, rows, 6), np.float32), rng.integers(6, size=rows)


@pytest.mark.parametrize("text", [text for texts in GROUPS.values() for text in texts])
def test_an_operation_and_its_gradient_are_torchs(text):
    assert_as_in_torch(evaluate([text]), *inputs(19))


def test_those_cover_every_rule_for_a_gradient(monkeypatch):
    used = set()
    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, lambda *a, n=name, r=rule: used.add(n) or r(*a))

    texts = [text for name in ("functions", "choices", "activations") for text in GROUPS[name]]
    texts += ["x.amax()", "x.T[i]", "x.index_add(0, i % 2, y)", "torch.cat([x, y]).flatten()"]
    texts.append("F.conv1d(x[None], y[None])")
    Compiler("rehearsal").function(with_gradients(evaluate(texts)))(*inputs(3))
    assert used >= RULES.keys() - {"track"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sin", "cos", "sqrt"]
)
def test_a_function_is_right_to_a_few_places_and_at_its_edges(name, dtype):
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], 4000) * 10 ** rng.uniform(-12, 1.9, 4000)
    x = np.array([*x, 0, np.inf, -np.inf, np.nan, -1, 1e3, -1e3, np.finfo(dtype).tiny / 8], dtype)
    ours, true = compiled(getattr(torch, name), x), in_torch(getattr(torch, name), x.astype(float))
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(ours, true.astype(dtype), 6 * np.finfo(dtype).eps, 1e-37)


@settings(max_examples=12, deadline=None)
@given(*[st.sampled_from([1, 2, 7, 16, 17, 48, 65, 130, 300])] * 3, st.booleans(), st.booleans())
def test_a_product_of_any_shape_and_layout(rows, columns, terms, turns_left, turns_right):
    rng = np.random.default_rng(0)
    left, right = (
        torch.tensor(rng.standard_normal((n, terms), np.float32)) for n in (rows, columns)
    )
    left = left.T.contiguous().T if turns_left else left
    right = right.T.contiguous().T if turns_right else right
    assert_as_in_torch(lambda a, b: (a @ b.T, a.sum(0), b.amax(1)), left, right)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        self.plain = nn.MultiheadAttention(4, 2, kdim=3, vdim=3)

    def forward(self, x):
        hidden = self.layer(x, src_key_padding_mask=torch.arange(5) > x[:, :1, 0].abs() * 3)
        causal = F.scaled_dot_product_attention(x, x, hidden, is_causal=True)
        return hidden, causal, self.plain(x, x[..., 1:], x[..., :3])


LAYERS = {
    "attention": Attention,
    "batch norm": lambda: nn.BatchNorm1d(5),
    "batch norm at rest": lambda: nn.BatchNorm1d(5).eval(),
    "group norm": lambda: nn.GroupNorm(1, 5),
    "gru": lambda: nn.GRU(4, 3, 2, batch_first=True),
    "lstm": lambda: nn.LSTM(4, 3, bidirectional=True),
    "cells": lambda: nn.Sequential(nn.Flatten(), nn.GRUCell(20, 3), nn.LSTMCell(3, 2, bias=False)),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
    "in place": lambda: nn.Sequential(nn.Linear(4, 9), nn.ReLU(inplace=True), nn.Linear(9, 2)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_torchs_results_gradients_and_buffers(name):
    torch.manual_seed(0)
    ours, x = LAYERS[name](), np.random.default_rng(0).standard_normal((3, 5, 4), np.float32)
    theirs = copy.deepcopy(ours)
    results = [
        (
            run(with_gradients(layer, list(layer.parameters())), x),
            [b.numpy() for b in layer.buffers()],
        )
        for run, layer in ((compiled, ours), (in_torch, theirs))
    ]
    assert_alike(*results)


def test_work_in_place_is_seen_through_every_view():
    def function(x, y, i):
        z = x * 1
        column, rest = z[:, 0], z[:, 1:]
        column += y[:, 0]
        z[1:, 2:4] = y[1:, :2].exp()
        z[y > 1] = 7
        rest.mul_(2).T[0].zero_()
        return z, column, rest.clone().add_(1), x

    assert_as_in_torch(function, *inputs(5))


def test_a_gradient_has_a_gradient():
    def penalty(x, y, i):
        (slope,) = torch.autograd.grad((x @ y.T).tanh().sum(), x, create_graph=True)
        return slope.square()

    assert_as_in_torch(penalty, *inputs(5))


def test_state_is_read_before_any_of_it_is_written():
    def swap(a, b, c):
        old = a.clone()
        a.copy_(b + 1), b.copy_(old), c.copy_(c.T + c)
        return old, a

    results = []
    for run in (compiled, in_torch):
        state = torch.arange(3 * 400.0).view(3, 20, 20).unbind()
        state = [each.clone() for each in state]
        results.append((run(lambda state=state: swap(*state)), [each.numpy() for each in state]))
    assert_alike(*results)


STEPS = [
    *("x + y", "x * y.tanh()", "x - y.mean(0)", "x.softmax(1) * 3", "F.layer_norm(x, (6,))"),
    *("torch.cat([x[:, 3:], y[:, :3]], 1)", "x.T.reshape(x.shape)", "x.flip(0)", "F.gelu(x)"),
    *("x @ (y.T @ x).tanh() / 6", "x[i % len(x)]", "x.maximum(y)", "x.where(y > 0, x.sin())"),
    *("x - x.gather(1, i[:, None])", "x.view(-1, 2, 3).sum(1).repeat(1, 2) / 2", "x.detach() - y"),
    *("torch.stack([x, y]).amax(0)", "x.cumsum(1) / 3", "x.clone().relu_()", "x / y.norm()"),
]


@pytest.mark.parametrize("seed", range(25))
def test_a_random_graph_is_torchs(seed):
    rng = np.random.default_rng(seed)
    steps = [(evaluate([rng.choice(STEPS)]), rng.integers(-min(n + 2, 4), 0, 2)) for n in range(14)]

    def graph(x, y, i):
        values = [x, y]
        for step, (first, second) in steps:
            values += step(values[first], values[second] + 0.01, i)
        return values[-3:]

    x, y, i = inputs(int(rng.choice([2, 16, 37, 200])), seed)
    assert_as_in_torch(graph, x, y, i, tolerance=2e-4)


def test_random_numbers_have_their_distributions_and_follow_torchs_seed():
    def draws(x):
        weights = torch.tensor([1.0, 0, 3]).expand(len(x), 3)
        normal, chosen = D.Normal(x, 2.0).rsample(), D.Categorical(weights).sample()
        return torch.rand_like(x), normal, F.dropout(x, 0.25), chosen, torch.randint(2, 5, x.shape)

    x = np.ones(40_000, np.float32)
    runs = [(torch.manual_seed(seed), compiled(draws, x))[1] for seed in (0, 0, 1)]
    assert all(map(np.array_equal, runs[0], runs[1]))
    assert not any(map(np.array_equal, *runs[1:]))
    moments = [(each.mean(), each.var()) for each in runs[0]]
    true = [(1 / 2, 1 / 12), (1, 4), (1, 1 / 3), (1.5, 0.75), (3, 2 / 3)]
    np.testing.assert_allclose(moments, true, 0.03)
    assert abs(np.corrcoef(runs[0]) - np.eye(5)).max() < 0.02
    assert (abs(runs[0][1] - 1) > 4).mean() == pytest.approx(math.erfc(math.sqrt(2)), rel=0.1)


@pytest.mark.parametrize("text", ["x.gather(1, i[:, None] + 1)", "x[:, i - 7]", "F.one_hot(i, 5)"])
def test_an_index_out_of_range_is_an_error(text):
    with pytest.raises(IndexError, match="out of range, at <string>:1"):
        compiled(evaluate([text]), *inputs(50))
