"""What a trace would freeze never gives a stale result, and what cannot compile runs in torch."""

import random
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from tidyrl.compiler.function import Compiler
from tidyrl.core.errors import UserError

X = np.arange(1, 4, dtype=np.float32)
SCALE = 1.0


class Scaled(nn.Module):
    of_class = 1.0

    def __init__(self):
        super().__init__()
        self.number, self.options, self.array = 1.0, SimpleNamespace(listed=[1.0]), np.ones(1)
        self.tensor, self.weight = torch.ones(1), nn.Parameter(torch.ones(1))
        self.leaky = nn.LeakyReLU(1.0)

    def forward(self, x):
        x = -self.leaky(-x) * self.tensor * self.weight * SCALE
        return x * self.number * self.of_class * self.options.listed[0] * float(self.array[0])


@pytest.mark.parametrize(
    "change",
    [
        "layer.number = 2",
        "layer.of_class = 2",
        "layer.options.listed[0] = 2",
        "layer.array += 1",
        "layer.tensor += 1",
        "layer.tensor = 2 * layer.tensor",
        "layer.weight.data = 2 * layer.weight.data",
        "layer.leaky.negative_slope = 2",
        "layer.register_forward_hook(lambda module, given, result: 2 * result)",
        "monkeypatch.setitem(globals(), 'SCALE', 2)",
        "monkeypatch.setattr(Scaled, 'of_class', 2)",
    ],
)
def test_the_very_next_call_follows_a_change(change, monkeypatch):
    layer, compiler = Scaled(), Compiler()
    function = compiler.function(layer)
    assert [function(X).tolist() for _ in range(2)] == [[1, 2, 3]] * 2
    assert function.traces == 1
    exec(change, globals(), {"layer": layer, "monkeypatch": monkeypatch})
    assert (function(X).tolist(), compiler.refusal) == ([2, 4, 6], None)


def test_so_it_does_in_a_closure_and_a_float_argument_is_not_frozen():
    shift = 0
    function = Compiler().function(lambda x, scale: x * scale + shift)
    assert [function(X, scale)[0] for scale in (1.0, 2.0)] == [1, 2]
    assert function.traces == 1
    shift = 5
    assert function(X, 2.0)[0] == 7


def test_what_no_name_leads_to_is_caught_by_tracing_again():
    holder, compiler = SimpleNamespace(scale=1), Compiler()
    function = compiler.function(lambda x: x.exp() * getattr(holder, "SCALE".lower()))
    function(X), compiler.check(), function(X)
    holder.scale = 2
    with pytest.raises(UserError, match=r"has since changed, near test_python_state.py:\d+"):
        compiler.check()


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()


def counting(x, memo):
    memo.calls += 1
    return x * 2 if memo.calls > 100 else x


def remembering(x, memo):
    memo.first = getattr(memo, "first", x)
    return x - memo.first


def catching(x, memo):
    try:
        return x * x.sum().item()
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, memo: x * x.sum().item(), r"item at test_python_state.py:\d+"),
        (lambda x, memo: x if x.sum() > 0 else -x, "__bool__ at"),
        (lambda x, memo: x[x > 1], "indexing by a mask"),
        (lambda x, memo: torch.fft.fft(x).real, "fft_fft at"),
        (lambda x, memo: torch.as_tensor(np.exp(x.numpy())), "numpy at"),
        (lambda x, memo: Straight.apply(x), "a backward pass of its own at test_python_state"),
        (lambda x, memo: x * (np.random.random() < 2), "the global generator"),
        (lambda x, memo: x * (random.random() < 2), "the global generator"),
        (lambda x, memo: x * (memo.rng.random() < 2), "changes as it runs: memo.rng"),
        (counting, "changes as it runs: memo.calls"),
        (catching, "item at"),
        (lambda x, memo: (y := x.outer(x).T).contiguous().add_(1) + y, "may be a view or a copy"),
        (lambda x, memo: (y := x.outer(x)).flatten().add_(1)[:3] + y, "may be a view or a copy"),
    ],
)
def test_what_cannot_compile_is_named_and_runs_in_torch(function, cause):
    memo, compiler = SimpleNamespace(calls=0, rng=np.random.default_rng(0)), Compiler()
    result = compiler.function(lambda x: function(x, memo))(X)
    assert np.array_equal(result, function(torch.tensor(X), memo))
    with pytest.raises(AssertionError, match=cause):
        raise AssertionError(compiler.refusal)


def test_a_tensor_that_is_kept_from_the_first_call_is_refused():
    memo = SimpleNamespace()
    with pytest.raises(Exception, match="kept from an earlier call"):
        Compiler("rehearsal").function(lambda x: remembering(x, memo))(X)


def test_a_constant_that_a_cache_keeps_still_works_outside_the_trace():
    ramp, compiler = lru_cache(lambda size: torch.arange(size) * 2.0), Compiler()
    assert compiler.function(lambda x: x + ramp(len(x)))(X).tolist() == [1, 4, 7]
    assert (compiler.refusal, (torch.tensor(X) + ramp(3)).tolist()) == (None, [1, 4, 7])
