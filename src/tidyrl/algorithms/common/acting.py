"""Choosing actions in training and in validation, through the run's compiler."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tidyrl.compiler.function import Compiler
from tidyrl.compiler.in_place import InPlace
from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.in_place import StepArrays
from tidyrl.models.actor import Actor
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.heads import Distribution, Noise, draw_noise

Forward = Callable[[dict[str, Tensor], Tensor, Tensor], tuple[Distribution, Tensor]]


class CompiledPolicy:
    """A Policy, from an Actor's forward pass."""

    def __init__(
        self, compiler: Compiler, forward: Forward, spec: ActionSpec, memory_size: int
    ) -> None:
        self.forward, self.spec, self.memory_size = forward, spec, memory_size
        self.choose: Callable[..., Any] = compiler.function(self._choose)

    def act(
        self, observation: Observation, mask: Array, memory: Array, rng: Any = None
    ) -> tuple[Action, Array]:
        noise = draw_noise(rng, self.spec, len(mask)) if rng else ()
        discrete, continuous, memory = self.choose(observation, mask, memory, *noise)
        return Action(discrete, continuous), memory

    def _choose(
        self, observation: dict[str, Tensor], mask: Tensor, memory: Tensor, *noise: Tensor
    ) -> Any:
        distribution, memory = self.forward(observation, mask, memory)
        return *(distribution.draw(*noise) if noise else distribution.greedy()), memory


def choosing(compiler: Compiler, model: Actor, now: StepArrays, *noise: Array) -> InPlace:
    """The stage at which a model with no memory writes `now.action`. With no noise it is greedy."""
    choose: Any = CompiledPolicy(compiler, model, model.spec.action, 0).choose
    memory = no_memory(now.action_mask)
    return InPlace(choose, (now.observation, now.action_mask, memory, *noise), (now.action, memory))


class Decision(NamedTuple):
    action: Action
    log_prob: Array
    value: Array
    # The actor's, then the critic's.
    memory: Array


class Sampler:
    """Draws an actor-critic's actions, with all that learning needs to know of them."""

    def __init__(self, compiler: Compiler, model: ActorCritic) -> None:
        self.model = model
        self.sample: Any = compiler.function(self._sample)
        self.value: Any = compiler.function(self._value)

    def decide(self, observation: Observation, mask: Array, memory: Array, rng: Noise) -> Decision:
        noise = draw_noise(rng, self.model.spec.action, len(mask))
        discrete, continuous, *others = self.sample(observation, mask, memory, *noise)
        return Decision(Action(discrete, continuous), *others)

    def _sample(
        self, observation: dict[str, Tensor], mask: Tensor, memory: Tensor, *noise: Tensor
    ) -> Any:
        distribution, value, memory, _ = self.model.evaluate(observation, mask, memory)
        action = distribution.draw(*noise)
        return *action, distribution.log_prob(*action), value, memory

    def _value(self, observation: dict[str, Tensor], mask: Tensor, memory: Tensor) -> Tensor:
        return self.model.evaluate(observation, mask, memory).value


def no_memory(mask: Array) -> Array:
    return np.empty((len(mask), 0), np.float32)
