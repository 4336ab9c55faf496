"""The twin of an ActorCritic as a Policy: compiled kernels, working on the model's very memory.

Nothing here lets torch round a number, so the results are the same on every CPU.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.algorithms.common.compiled_inputs import CompiledInputs
from tidyrl.core.step import Action, Array, Observation
from tidyrl.kernels import acting
from tidyrl.kernels.layers import LAYER
from tidyrl.kernels.network import Network
from tidyrl.kernels.noise import RowNoise
from tidyrl.kernels.statistics import orthonormalise
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.heads import TIE


class CompiledPolicy:
    def __init__(self, model: ActorCritic) -> None:
        self.model, self.inputs, action = model, CompiledInputs(model.inputs), model.spec.action
        self.memory_size = model.memory_size
        self.bounds = np.array([action.low, action.high], np.float32)
        weights = join_memory([each for each in model.parameters() if each.requires_grad])
        self.network = Network(
            weights=weights,
            source=self.inputs.source,
            scaling=self.inputs.scaling,
            actor=layers_of(model.actor, model.heads.linear),
            critic=layers_of(model.critic, getattr(model, "value", None)),
            recurrent=model.memory_size > 0,
            shared=model.config.critic == "shared",
            tanh=model.config.activation == "tanh",
            per_action=_per_action(model),
            edges=np.cumsum([0, *action.branches]),
            log_std=int(model.heads.log_std.storage_offset()),
        )
        # [1, weights] for all rows, or [rows, weights] to give each row an actor of its own.
        self.members = weights[None]

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        assert rng is None, "It plays greedily. CompiledBackend samples."
        memory = memory.copy()
        seen = (self.inputs.flat(observation), np.ascontiguousarray(mask), memory)
        return Action(*acting.greedy(self.network, self.members, *seen, self.bounds, TIE)), memory


def draw_weights(model: nn.Module, rng: np.random.Generator) -> None:
    """The twin of `encoders.orthogonal`, for all of a new model's layers."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            weight = layer.weight.detach().numpy()
            wide = weight if layer.out_features <= layer.in_features else weight.T
            rows = RowNoise(rng, len(wide)).standard_normal(wide.shape)
            orthonormalise(rows)
            wide[:] = vars(layer)["gain"] * rows


def join_memory(tensors: Sequence[Tensor]) -> Array:
    """Move the tensors, transposed, into one flat vector, and return numpy's view of it."""
    flat = torch.cat([tensor.detach().t().flatten() for tensor in tensors])
    for tensor, part in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
        tensor.data = part.view(tensor.shape[::-1]).t()
    return flat.numpy()


def layers_of(*modules: nn.Module | None) -> Array:
    """Where their dense layers lie, once `join_memory` has moved them."""
    inner = (each for module in modules if module for each in module.modules())
    dense = [each for each in inner if isinstance(each, nn.Linear)]
    starts = ((each.weight.storage_offset(), each.bias.storage_offset()) for each in dense)
    sizes = ((each.in_features, each.out_features) for each in dense)
    return np.array([a + b for a, b in zip(starts, sizes, strict=True)], LAYER)


def _per_action(model: ActorCritic) -> Array:
    """The inputs that PerActionEncoder joins for each action."""
    if not model.actor.action_width:
        return np.zeros((0, 0), np.uint32)
    parts, start = [], 0
    for shape in model.inputs.shapes.values():
        indices = start + np.arange(math.prod(shape)).reshape(shape)
        parts.append(np.broadcast_to(indices, (model.spec.action.choices, shape[-1])))
        start += indices.size
    return np.ascontiguousarray(np.hstack(parts), np.uint32)
