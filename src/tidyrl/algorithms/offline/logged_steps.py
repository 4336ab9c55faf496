"""Logged steps as the policy would meet them, divided into training and held-out ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tidyrl.core.seeding import stream
from tidyrl.core.step import Action, Array
from tidyrl.envs.filters.chain import SHIPPED, Chain
from tidyrl.envs.filters.observations import FrameStack
from tidyrl.envs.logs.episodes import Logs, check_memory
from tidyrl.support.console import warn
from tidyrl.user_code.plugins import Named

# The held-out figures come from at most this many steps, the same ones each time.
MOST_HELD_OUT = 2**15


class Steps(NamedTuple):
    """A batch of logged steps, as arrays, which a compiled function meets as tensors."""

    observation: dict[str, Any]
    action_mask: Any
    discrete: Any
    continuous: Any


class LoggedSteps:
    """Logged steps to learn from.

    `training` and `held_out` are rows of `logs`. Every seed holds out the same episodes.
    """

    def __init__(
        self, logs: Logs, filters: Sequence[Named], held_out: float = 0, key: str = ""
    ) -> None:
        """Logs that have no splits hold this share of their episodes out, as `key` asks."""
        self.logs = logs = filtered(logs, filters)
        is_usable, rng = _is_usable(logs), stream(0, "held-out episodes")
        if logs.splits:
            training, others = logs.splits["train"], logs.splits["validation"]
        else:
            numbers = np.arange(len(logs.starts))
            if (count := max(round(held_out * len(numbers)), held_out > 0)) >= len(numbers):
                raise logs.refusal(
                    f"has too few episodes, {len(numbers)}, for {key}={held_out}. "
                    "Record more, or set that to 0"
                )
            others, training = map(np.sort, np.split(rng.permutation(numbers), [count]))
        self.training_episodes = training
        self.training, rows = (r[is_usable[r]] for r in map(logs.rows_of, (training, others)))
        self.held_out = rng.permutation(rows)[:MOST_HELD_OUT]
        if not len(self.training):
            raise logs.refusal("has no step whose action the policy could take")

    def take(self, rows: Array) -> Steps:
        return Steps(self.logs.seen(rows), self.logs.action_mask[rows], *self.logs.taken(rows))

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return self.training[rng.integers(len(self.training), size=size)]

    def minibatch(self, size: int, rng: np.random.Generator) -> Steps:
        return self.take(self.draw(size, rng))


def _is_usable(logs: Logs) -> Array:
    """For each row, whether the policy could take its action."""
    is_usable, discrete = np.ones(len(logs.reward), bool), logs.action.discrete
    for branch, columns in enumerate(logs.spec.action.slices):
        chosen = discrete[:, branch : branch + 1]
        is_legal = np.take_along_axis(logs.action_mask[:, columns], chosen, axis=1)
        is_usable &= (is_legal & (chosen >= 0))[:, 0]
    steps = is_usable[logs.rows_of(np.arange(len(logs.starts)))]
    if steps.any() and not steps.all():
        warn(
            f"{(~steps).sum():,} of the {len(steps):,} demonstrated steps are left out: their "
            "action is masked, or is not among the policy's."
        )
    return is_usable


def filtered(logs: Logs, filters: Sequence[Named]) -> Logs:
    """The logs as the policy meets them.

    tidyrl's filters of actions can take all rows at once. Any other may have state.
    """
    chain, row = Chain(filters, logs.spec, 1), np.ones(1, bool)
    spec, count = chain.spec, len(logs.reward)
    if (set(SHIPPED.values()) - {FrameStack}).issuperset(map(type, chain.filters)):
        seen, mask, _ = chain.to_policy(logs.observation, logs.action_mask, row)
        discrete, continuous = chain.inverse(logs.action)
        action = Action(discrete, continuous.astype(np.float32, copy=False))
        return replace(logs, spec=spec, observation=seen, action_mask=mask, action=action)

    check_memory(logs.name, count, spec)
    arrays = spec.observations.items()
    result = replace(
        logs,
        spec=spec,
        observation={name: np.zeros((count, *array.shape), array.dtype) for name, array in arrays},
        action_mask=np.zeros((count, spec.action.choices), bool),
        action=Action(
            np.zeros((count, len(spec.action.branches)), np.int64),
            np.zeros((count, len(spec.action.low)), np.float32),
        ),
    )
    starts = [0] if logs.is_series else logs.starts.tolist()
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], count], strict=True)):
        chain.reset(row, np.array([number]))
        for now in np.arange(start, end)[:, None]:
            seen, result.action_mask[now], _ = chain.to_policy(
                logs.seen(now), logs.action_mask[now], row
            )
            for name, array in seen.items():
                result.observation[name][now] = array
            action = chain.inverse(logs.taken(now))
            result.action.discrete[now], result.action.continuous[now] = action
            chain.to_env(action._replace(discrete=action.discrete.clip(0)), row)
    return result
