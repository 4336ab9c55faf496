"""Convolutions and pooling, held to torch with their gradients."""

import numpy as np
import pytest
import torch
from against_torch import assert_as_in_torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F  # noqa: N812

from tidyrl.compiler.function import Compiler
from tidyrl.compiler.trace import vmap

PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))


def drawn(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) / 4 for shape in shapes]


@settings(max_examples=8, deadline=None)
@given(
    PAIRS, PAIRS, PAIRS, st.sampled_from([0, (2, 1)]), st.sampled_from([1, 3, 20]), st.booleans()
)
def test_a_convolution_of_any_geometry(kernel, stride, dilation, padding, outputs, is_turned):
    def function(x, weight, bias):
        x = x.permute(0, 3, 1, 2) if is_turned else x
        return F.conv2d(x, weight, bias, stride, padding, dilation)

    images = (3, 8, 9, 2) if is_turned else (3, 2, 8, 9)
    assert_as_in_torch(function, *drawn(images, (outputs, 2, *kernel), outputs))


def test_a_convolution_of_many_chunks_blocks_and_panels():
    images, weight = drawn((40, 20, 10, 10), (70, 20, 4, 4))
    assert_as_in_torch(lambda x, w: F.conv2d(x, w / 8), images, weight)


@pytest.mark.parametrize(
    "text",
    [
        "F.conv2d(x, w, padding='same')",
        "F.conv2d(x, w[:, :2], groups=2)",
        "F.conv2d(x[[2, 0, 0]], w)",
        "F.conv1d(x[:, :, 0], w[:, :, 0], w[:, 0, 0, 0], 2, 1)",
        "F.conv_transpose2d(x, w, w[:, 0, 0, 0], (2, 3), 1, 1)",
        "F.max_pool2d(x - x.detach() + x.mul(4).round(), 3, 2, 1)",
        "F.avg_pool2d(x, 2, padding=1)",
        "F.adaptive_avg_pool2d(x, (3, 2)) + F.adaptive_avg_pool2d(x, 1)",
        "torch.autograd.grad(F.conv2d(x, w, stride=2).tanh().sum(), (x, w), create_graph=True)",
    ],
)
def test_an_operation_on_images(text):
    function = eval(f"lambda x, w: {text}", {"F": F, "torch": torch})
    assert_as_in_torch(function, *drawn((3, 4, 6, 8), (4, 4, 3, 2)))


def test_a_population_of_convolutions_goes_to_torch():
    compiler, (images, weights) = Compiler(), drawn((2, 1, 3, 5, 5), (2, 4, 3, 2, 2))
    results = compiler.function(lambda x, w: vmap(F.conv2d, x, w))(images, weights)
    assert "convolution" in compiler.refusal
    np.testing.assert_allclose(
        results[1], F.conv2d(*map(torch.tensor, (images[1], weights[1]))), atol=1e-6
    )
