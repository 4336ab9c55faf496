"""The formats that are one ONNX file."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import onnx
from gymnasium.spaces import Box

from tidyrl.algorithms.algorithm import ranges_in
from tidyrl.algorithms.common.ranges import ends_of
from tidyrl.core.step import Array
from tidyrl.envs.capabilities import WithAgents, logs_of, spaces_of
from tidyrl.envs.filters.chain import Chain
from tidyrl.envs.gym.spaces import leaves, name_of
from tidyrl.envs.task import Task
from tidyrl.exporters import parity
from tidyrl.exporters.exporter import Exportable, Exporter
from tidyrl.exporters.policy_onnx import build_policy
from tidyrl.exporters.unity import build_unity
from tidyrl.models.actor import Actor
from tidyrl.runtime.filters import AgentFilters
from tidyrl.runtime.interface import METADATA_KEY
from tidyrl.runtime.player import WRAPPERS_KEY, Agent, Player
from tidyrl.support.state import load_state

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


def with_limits(graph: bytes, policy: Exportable, played: dict[str, Array]) -> bytes:
    """Add each input's bounds and usual range to a graph.

    `played` has the range of the export's own check, which shows a bound that is not kept.
    """
    if isinstance(policy.task, WithAgents):  # Training saw all agents' observations as one.
        return graph
    model = onnx.load_from_string(graph)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    interface, trained = json.loads(metadata[METADATA_KEY]), ranges_in(load_state(policy.folder))
    if logs := logs_of(policy.task):
        trained = {name: ends_of([logs.observation[name]]) for name in played}
    spaces = [leaf for space in spaces_of(policy.task)[:1] for leaf in leaves(space, "observation")]
    boxes = {name_of(keys) or "obs": space for keys, space in spaces if isinstance(space, Box)}
    for name, about in interface["observations"].items():
        if name in played and name in trained:
            seen = _of_one_frame(trained[name], played[name].shape[1:])
            about["seen"] = _listed(ends_of([seen, played[name]]))
        if name in played and name in boxes:
            bounds = np.stack([boxes[name].low, boxes[name].high]).astype(float)
            if "seen" not in about:
                is_kept = np.stack([bounds[0] <= played[name][0], bounds[1] >= played[name][1]])
                bounds = np.where(is_kept.T, bounds.T, [-np.inf, np.inf]).T
            about["bounds"] = _listed(bounds)
    onnx.helper.set_model_props(model, metadata | {METADATA_KEY: json.dumps(interface)})
    return model.SerializeToString()


def _of_one_frame(ends: Array, shape: tuple[int, ...]) -> Array:
    """The range of one frame.

    Stacked frames lie along new axes in front, or else along the last one.
    """
    if ends.ndim == 1 + len(shape) and shape:
        ends = np.moveaxis(ends.reshape(*ends.shape[:-1], -1, shape[-1]), -2, 1)
    return ends.reshape(-1, *shape)


def _listed(ends: Array) -> list[Any]:
    """The range as lists of finite numbers, since JSON has no infinity."""
    return np.nan_to_num(ends.astype(float)).tolist()
