"""Appliers turn a graph's outputs into a decision. A table names the one for each output."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tidyrl.runtime.interface import Interface

# As in training: greedy takes the lowest index this close to the best.
TIE = 1e-5


@dataclass
class Decision:
    """One step of a batch of agents. Row i of every array belongs to `agent_ids[i]`."""

    interface: Interface
    agent_ids: Sequence[Hashable]
    mask: np.ndarray
    rng: np.random.Generator | None  # None when acting greedily
    discrete: np.ndarray | None = None
    continuous: np.ndarray | None = None
    # What to feed each of the graph's memory inputs at the agents' next step.
    memory: dict[str, np.ndarray] = field(default_factory=dict)
    # For each row, the inputs that are far from anything in training.
    unusual: list[list[str]] = field(default_factory=list)
    # Room for the results of your own appliers.
    extra: dict[str, Any] = field(default_factory=dict)


Applier: TypeAlias = Callable[[np.ndarray, Decision], None]


def apply_continuous(tensor: np.ndarray, decision: Decision) -> None:
    decision.continuous = tensor


def apply_indices(tensor: np.ndarray, decision: Decision) -> None:
    decision.discrete = tensor.astype(np.int64)


def apply_logits(tensor: np.ndarray, decision: Decision) -> None:
    """Pick a legal choice in each branch: sampled by Gumbel-max, or else the best."""
    logits = np.where(decision.mask, tensor, -np.inf)
    if decision.rng is not None:
        logits = logits + decision.rng.gumbel(size=logits.shape)
    branches = [logits[:, columns] for columns in decision.interface.slices]
    choices = [
        (branch >= branch.max(axis=1, keepdims=True) - TIE).argmax(axis=1) for branch in branches
    ]
    decision.discrete = np.stack(choices, axis=1) + decision.interface.start


def apply_memory(input_name: str) -> Applier:
    def apply(tensor: np.ndarray, decision: Decision) -> None:
        decision.memory[input_name] = tensor

    return apply


def default_appliers() -> dict[str, Applier]:
    return {
        "continuous_actions": apply_continuous,
        "deterministic_continuous_actions": apply_continuous,
        "discrete_actions": apply_indices,
        "deterministic_discrete_actions": apply_indices,
        "logits": apply_logits,
    }
