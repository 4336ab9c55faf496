"""policy.onnx: the policy in the env's own terms. docs/export.md names its tensors."""

import json
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from tidyrl.core.spec import EnvSpec, input_name
from tidyrl.envs.filters.chain import Chain
from tidyrl.exporters.mappings import Mappings
from tidyrl.exporters.tracing import trace
from tidyrl.models.actor import Actor
from tidyrl.runtime.interface import METADATA_KEY, Interface


def describe(spec: EnvSpec) -> Interface:
    """The interface of an env, before any filter."""
    observations = {
        name: {"input": input_name(name), "shape": array.shape, "dtype": array.dtype}
        | ({"classes": array.classes, "start": array.start} if array.classes else {})
        for name, array in sorted(spec.observations.items())
    }
    action = spec.action
    parts, columns = list(map(asdict, action.parts)), asdict(spec)["columns"]
    return Interface(
        observations, list(action.branches), list(action.start), parts, columns=columns
    )


def build_policy(model: Actor, chain: Chain, metadata: Mapping[str, str]) -> bytes:
    mappings, action = Mappings(chain), chain.source.action
    arrays = dict(sorted(model.spec.observations.items()))

    def forward(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        nothing = torch.zeros(0)
        observation = {name: inputs[input_name(name)] for name in arrays}
        mask = mappings.mask(inputs.get("action_mask", nothing))
        distribution, memory = model(observation, mask, inputs.get("memory_in", nothing))
        discrete, continuous = distribution.greedy()
        outputs = {}
        if action.branches:
            outputs["discrete_actions"] = mappings.discrete(discrete) + torch.tensor(action.start)
            outputs["logits"] = mappings.log_probs(distribution.log_probs)
        if action.low:
            outputs["continuous_actions"] = mappings.continuous(continuous)
        if model.memory_size:
            outputs["memory_out"] = memory
        return outputs

    example = {
        input_name(name): torch.from_numpy(np.zeros((2, *array.shape), array.dtype))
        for name, array in arrays.items()
    }
    if action.branches:
        example["action_mask"] = torch.ones(2, action.choices, dtype=torch.bool)
    if model.memory_size:
        example["memory_in"] = torch.zeros(2, model.memory_size)
    interface = describe(chain.source)
    interface.usable, interface.filters = mappings.usable.tolist(), mappings.for_runtime
    described = {key: value for key, value in asdict(interface).items() if value is not None}
    return trace(model, forward, example, {**metadata, METADATA_KEY: json.dumps(described)})
