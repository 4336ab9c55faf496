"""unity.onnx: the policy as a version 3 model of Unity ML-Agents."""

import json
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from tidyrl.core.errors import UserError
from tidyrl.core.spec import ArraySpec, EnvSpec
from tidyrl.core.step import Array, Observation
from tidyrl.envs.filters.actions import HUGE
from tidyrl.envs.filters.chain import Chain
from tidyrl.exporters.mappings import Mappings
from tidyrl.exporters.tracing import trace
from tidyrl.models.actor import Actor
from tidyrl.models.inputs import Pixels
from tidyrl.runtime.unity import CONSTANTS

VERSION = 3


def to_sensors(spec: EnvSpec, observation: Observation) -> dict[str, Array]:
    """Observations as Unity sends them: flat floats by name, and images NCHW in [0, 1]."""
    sensors = {}
    for index, (name, array) in enumerate(sorted(spec.observations.items())):
        values = torch.from_numpy(observation[name])
        if array.kind == "image":
            values = Pixels(array)(values)
        elif array.kind != "per_action":
            values = values.reshape(len(values), -1)
        sensors[f"obs_{index}"] = values.float().contiguous().numpy()
    return sensors


def _from_sensor(array: ArraySpec, values: Tensor) -> Tensor:
    if array.dtype == "float64":
        raise UserError(
            "unity: ML-Agents sends float32, which would lose this env's observations. "
            "Subtract their offset in the env, or rescale them."
        )
    if array.kind == "image" and len(array.shape) == 4:
        raise UserError(
            "unity: ML-Agents has no sensor with four axes. Use the frame_stack filter."
        )
    if array.kind == "image":
        return (values.permute(0, 2, 3, 1) if array.channels_last else values) * array.brightest
    return values.long() if array.kind == "categorical" else values


def action_range(chain: Chain) -> tuple[Array, Array]:
    """The centre and the half-width of what Unity's [-1, 1] stands for, in the env's units."""
    env, policy = chain.source.action, chain.spec.action
    reach = Mappings(chain).continuous(torch.tensor([policy.low, policy.high])).numpy()
    declared = np.array([env.low, env.high])
    low, high = np.where(abs(declared) < HUGE, declared, reach)
    if (high - low > HUGE).any():
        raise UserError(
            "export.formats: Unity's actions lie in [-1, 1], and this env's have no bounds. "
            "Train with env.filters=[{name:clip,low:-1,high:1}]."
        )
    return (high + low) / 2, np.where(high > low, (high - low) / 2, 1)


def build_unity(model: Actor, chain: Chain, metadata: Mapping[str, str]) -> bytes:
    mappings, action = Mappings(chain), chain.source.action
    for described in mappings.for_runtime:
        raise UserError(
            f"export.formats: unity.onnx cannot carry the filter {described['name']}. "
            "Train without it, or export onnx alone."
        )
    arrays = sorted(model.spec.observations.items())
    centre, half = action_range(chain) if action.low else (np.zeros(0), np.zeros(0))

    def to_unit(values: Tensor) -> Tensor:
        return (mappings.continuous(values) - values.new_tensor(centre)) / values.new_tensor(half)

    def forward(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        observation = {
            name: _from_sensor(array, inputs[f"obs_{index}"])
            for index, (name, array) in enumerate(arrays)
        }
        mask = mappings.mask(inputs["action_masks"]) > 0.5 if action.branches else torch.zeros(0)
        memory = inputs["recurrent_in"][:, 0] if model.memory_size else torch.zeros(0)
        distribution, memory = model(observation, mask, memory)
        discrete, continuous = distribution.greedy()
        outputs = {
            "version_number": _constant([VERSION]),
            "memory_size": _constant([model.memory_size]),
        }
        if action.low:
            noise = torch.randn_like(distribution.mean) * distribution.log_std.exp()
            outputs["continuous_actions"] = to_unit(distribution.clip(distribution.mean + noise))
            outputs["continuous_action_output_shape"] = _constant([len(action.low)])
            outputs["deterministic_continuous_actions"] = to_unit(continuous)
        if action.branches:
            uniform = torch.rand_like(distribution.log_probs).clamp(1e-20, 1 - 1e-7)
            noisy = distribution._replace(log_probs=distribution.log_probs - (-uniform.log()).log())
            outputs["discrete_actions"] = mappings.discrete(noisy.greedy()[0])
            outputs["discrete_action_output_shape"] = _constant([list(action.branches)])
            outputs["deterministic_discrete_actions"] = mappings.discrete(discrete)
        if model.memory_size:
            outputs["recurrent_out"] = memory[:, None]
        return outputs

    zeros = {name: np.zeros((2, *array.shape), array.dtype) for name, array in arrays}
    example = {name: torch.from_numpy(v) for name, v in to_sensors(model.spec, zeros).items()}
    if action.branches:
        example["action_masks"] = torch.ones(2, action.choices)
    if model.memory_size:
        example["recurrent_in"] = torch.zeros(2, 1, model.memory_size)
    notes = {
        "tidyrl.observations": json.dumps([name for name, _ in arrays]),
        "tidyrl.action_range": json.dumps({"centre": centre.tolist(), "half_width": half.tolist()}),
    }
    with torch.random.fork_rng(devices=[]):
        return trace(model, forward, example, {**metadata, **notes}, CONSTANTS)


def _constant(values: list[int] | list[list[int]]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
