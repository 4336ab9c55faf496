"""Any number of agents may be about to act, and each number of rows needs code of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tidyrl.algorithms.common.acting import CompiledPolicy, Sampler
from tidyrl.compiler.function import Compiler
from tidyrl.compiler.trees import map_tree
from tidyrl.core.step import Array, Observation
from tidyrl.models.actor_critic import ActorCritic


def rounded_up(count: int, least: int = 1) -> int:
    """Round up to a power of two."""
    return max(least, 1 << (count - 1).bit_length())


def _padded(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(observation: Observation, mask: Array, *others: Array) -> Any:
        rows = np.arange(rounded_up(len(mask), 16))
        filled = map_tree(
            lambda each: each.take(rows, 0, mode="clip"), (observation, mask, *others)
        )
        return map_tree(lambda each: each[: len(mask)], function(*filled))

    return call


def sampler_for(compiler: Compiler, model: ActorCritic) -> Sampler:
    sampler = Sampler(compiler, model)
    sampler.sample, sampler.value = _padded(sampler.sample), _padded(sampler.value)
    return sampler


def policy_for(compiler: Compiler, model: ActorCritic) -> CompiledPolicy:
    policy = CompiledPolicy(compiler, model, model.spec.action, model.memory_size)
    policy.choose = _padded(policy.choose)
    return policy
