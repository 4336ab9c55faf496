import copy

import numpy as np
import pytest
import torch
from torch import nn

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.optimisers import Adam, AdamW, Muon, polyak_update
from tidyrl.compiler.function import Compiler


def torchs_muon(network):
    hidden = network[2].weight
    others = [each for each in network.parameters() if each is not hidden]
    muon = torch.optim.Muon([hidden], 0.01, weight_decay=0.5, adjust_lr_fn="match_rms_adamw")
    return [muon, torch.optim.AdamW(others, 0.01, eps=1e-5, weight_decay=0.5)]


CASES = {
    "adam": (Adam, lambda net: [torch.optim.Adam(net.parameters(), 0.01, eps=1e-5)]),
    "adamw": (
        lambda net: AdamW(net, 0.5, (0.8, 0.9)),
        lambda net: [torch.optim.AdamW(net.parameters(), 0.01, (0.8, 0.9), 1e-5, 0.5)],
    ),
    "muon": (lambda net: Muon(net, 0.5), torchs_muon),
}


@pytest.mark.parametrize("mode", ["compiled", "torch"])
@pytest.mark.parametrize("name", CASES)
def test_clipped_steps_and_a_target_network_are_torchs(name, mode, monkeypatch):
    monkeypatch.setattr(
        torch.Tensor, "bfloat16", torch.Tensor.clone
    )  # torch's Muon would work in that.
    ours, theirs = CASES[name]
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(15, 20), nn.Tanh(), nn.Linear(20, 30), nn.Tanh())
    reference, target, first = (copy.deepcopy(network) for _ in range(3))
    setup, optimisers = Setup(network, None, compiler=Compiler(mode)), theirs(reference)
    step = setup.optimiser(ours(network), lambda x: network(x).sin().square().sum(), 0.5)
    for x in torch.randn(4, 50, 15):
        step(x.numpy(), lr=0.01)
        reference.zero_grad()
        reference(x).sin().square().sum().backward()
        norm = nn.utils.clip_grad_norm_(reference.parameters(), 0.5)
        for optimiser in optimisers:
            optimiser.step()
    assert step.take_metrics()["grad_norm"][-1] == pytest.approx(norm.item(), 1e-4)
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=1e-5, rtol=0)
    assert (network[2].weight - first[2].weight).abs().mean() > 3e-3

    setup.compile(polyak_update)(target, network, 0.25)
    expected = 0.75 * first[0].weight + 0.25 * network[0].weight
    np.testing.assert_allclose(target[0].weight.detach(), expected.detach(), atol=1e-7)
    assert setup.compiler.refusal is None
