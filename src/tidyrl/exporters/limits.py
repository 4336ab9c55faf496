"""Writing into policy.onnx what its inputs may be: their bounds, and the range that was seen."""

import json
from typing import Any

import numpy as np
import onnx
from gymnasium.spaces import Box

from tidyrl.algorithms.algorithm import ranges_in
from tidyrl.algorithms.common.ranges import ends_of
from tidyrl.core.step import Array
from tidyrl.envs.capabilities import WithAgents, logs_of, spaces_of
from tidyrl.envs.gym.spaces import leaves, name_of
from tidyrl.exporters.exporter import Exportable
from tidyrl.runtime.interface import METADATA_KEY
from tidyrl.support.state import load_state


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
