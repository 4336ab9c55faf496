"""All that loading, evaluation and export see of a model."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.models.heads import Distribution


class Actor(nn.Module, ABC):
    """The base class of a policy's network.

    Observations, legal actions and memory go in. A distribution and new memory come out.
    """

    def __init__(self, spec: EnvSpec, memory_size: int = 0) -> None:
        super().__init__()
        self.spec, self.memory_size = spec, memory_size

    @abstractmethod
    def forward(
        self, observation: dict[str, Tensor], action_mask: Tensor, memory: Tensor
    ) -> tuple[Distribution, Tensor]: ...

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.zeros(0)).device

    @torch.no_grad()
    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        distribution, new_memory = self(*self.tensors(observation, mask, memory))
        return distribution.action(rng), new_memory.cpu().numpy()

    def tensors(
        self, observation: Observation, mask: Array, memory: Array
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        named = {name: self.tensor(array) for name, array in observation.items()}
        return named, self.tensor(mask), self.tensor(memory)

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def weights(self) -> dict[str, Array]:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}

    def load_weights(self, weights: dict[str, Array]) -> None:
        own = {name: tuple(value.shape) for name, value in self.state_dict().items()}
        given = {name: array.shape for name, array in weights.items()}
        for name in sorted(own.keys() | given.keys()):
            if own.get(name) != given.get(name):
                raise UserError(
                    f"The weights do not fit this env and model: {name} is "
                    f"{given.get(name, 'absent')} in them and {own.get(name, 'absent')} here. "
                    "Keep the observations, actions and model.* that they were trained with."
                )
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def start_from(self, weights: dict[str, Array]) -> None:
        """Take over the weights of another run, which another algorithm may have trained."""
        self.load_weights(weights)

    def spec_by_policy(self, spec: EnvSpec) -> dict[str, EnvSpec]:
        """The part of an env's spec that each of `by_policy` meets."""
        return {"": spec}

    def by_policy(self) -> dict[str, "Actor"]:
        """What acts for one agent, by name. Only a model of several agents has names."""
        return {"": self}

    def check_fit(self, spec: EnvSpec) -> None:
        """Refuse an env whose shapes are not those that the policy knows."""
        if _shapes(spec) != _shapes(self.spec):
            raise UserError(
                f"With these env.* settings the env has the shapes {_shapes(spec)}, but the policy "
                f"was trained on {_shapes(self.spec)}. Change only what keeps them."
            )


def _shapes(spec: EnvSpec) -> dict[str, Any]:
    shapes = {name: array.classes or array.shape for name, array in spec.observations.items()}
    return shapes | {"actions": (spec.action.branches, len(spec.action.low))}
