"""The formats that are one ONNX file."""

import json
from collections.abc import Callable
from contextlib import closing

import numpy as np

from tidyrl.core.step import Array
from tidyrl.envs.filters.chain import Chain
from tidyrl.envs.task import Task
from tidyrl.exporters import parity
from tidyrl.exporters.exporter import Exportable, Exporter
from tidyrl.exporters.limits import with_limits
from tidyrl.exporters.policy_onnx import build_policy
from tidyrl.exporters.unity import build_unity
from tidyrl.models.actor import Actor
from tidyrl.runtime.filters import AgentFilters
from tidyrl.runtime.player import WRAPPERS_KEY, Agent, Player

ONNX_FILE = "policy.onnx"


class OnnxExporter(Exporter):
    def build(self, policy: Exportable) -> dict[str, bytes]:
        graph, played = _checked(build_policy, policy)
        return {ONNX_FILE: with_limits(graph, policy, played)}


class UnityExporter(Exporter):
    def build(self, policy: Exportable) -> dict[str, bytes]:
        return {"unity.onnx": _checked(build_unity, policy)[0]}


def _checked(
    build: Callable[[Actor, Chain, dict[str, str]], bytes], policy: Exportable
) -> tuple[bytes, dict[str, Array]]:
    """The graph, and the range of the observations on which it was checked."""
    filters = policy.task.config.filters
    metadata = {"tidyrl.run_id": policy.run_id, "tidyrl.weights_sha256": policy.weights_sha256}
    metadata |= {"tidyrl.policy": policy.name} if policy.name else {}
    if wrappers := policy.task.config.wrappers_to_apply():
        metadata[WRAPPERS_KEY] = json.dumps(wrappers)
    with closing(policy.task.make_unfiltered("validation", policy.task.rows(parity.ROWS))) as env:
        chain = Chain(filters, env.spec, 1)
        policy.model.check_fit(chain.spec)
        graph = build(policy.model, chain, metadata)
        return graph, parity.check_parity(graph, policy.model, env, filters)


def example_of(graph: bytes, task: Task) -> tuple[dict[str, Array], dict[str, Array]]:
    """The inputs and outputs of policy.onnx at the start of a real episode."""
    player = Player(graph)
    with closing(task.make_unfiltered("validation", 1)) as env:
        observation, mask = env.reset(np.ones(1, bool), np.zeros(1, np.int64))
    inputs = player.feeds(observation, mask, [Agent(AgentFilters(player.interface.filters))])
    return inputs, dict(zip(player.outputs, player.session.run(None, inputs), strict=True))
