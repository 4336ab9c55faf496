"""A dataset's steps as the policy would meet them, divided into training and held-out ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import psutil

from tidyrl.algorithms.bc.dataset import Episode
from tidyrl.core.errors import UserError
from tidyrl.core.seeding import stream
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.filters.chain import SHIPPED, Chain
from tidyrl.envs.filters.observations import FrameStack
from tidyrl.support.console import warn
from tidyrl.support.plugins import Named

# The held-out figures come from at most this many steps, the same ones each time.
MOST_HELD_OUT = 2048


class Steps(NamedTuple):
    observation: Observation
    action_mask: Array
    discrete: Array
    continuous: Array

    def take(self, rows: Array) -> "Steps":
        observation, *others = self
        seen = {name: array.take(rows, axis=0) for name, array in observation.items()}
        return Steps(seen, *(array.take(rows, axis=0) for array in others))


class Source(Protocol):
    """Episodes in the terms of an env with this spec."""

    spec: EnvSpec
    steps: int

    def __iter__(self) -> Iterator[Episode]: ...

    def refusal(self, what: str) -> UserError: ...


class Demonstrations:
    """Every seed holds out the same episodes, so that their losses can be compared."""

    def __init__(self, dataset: Source, filters: Sequence[Named], held_out: float) -> None:
        self.steps, episodes = _read(dataset, Chain(filters, dataset.spec, 1))
        rng, numbers = stream(0, "held-out episodes"), np.unique(episodes)
        count = max(round(held_out * len(numbers)), held_out > 0)
        if count >= len(numbers):
            raise dataset.refusal(
                f"has too few episodes, {len(numbers)}, for bc.held_out={held_out}. "
                "Record more, or set that to 0"
            )
        is_held_out = np.isin(episodes, rng.permutation(numbers)[:count])
        self.training = np.flatnonzero(~is_held_out)
        self.held_out = self.steps.take(
            rng.permutation(np.flatnonzero(is_held_out))[:MOST_HELD_OUT]
        )

    def minibatch(self, size: int, rng: np.random.Generator) -> Steps:
        return self.steps.take(self.training[rng.integers(len(self.training), size=size)])


def _read(dataset: Source, chain: Chain) -> tuple[Steps, Array]:
    """All steps whose action the policy could take, and the episode of each."""
    spec, total, count = chain.spec, dataset.steps, 0
    needed = total * sum(array.nbytes for array in spec.observations.values())
    if needed > (there := psutil.virtual_memory().total):
        raise dataset.refusal(
            f"needs {needed / 2**30:,.0f} GiB of memory, and this machine has {there / 2**30:.0f}"
        )
    steps = Steps(
        {
            name: np.zeros((total, *each.shape), each.dtype)
            for name, each in spec.observations.items()
        },
        np.zeros((total, spec.action.choices), bool),
        np.zeros((total, len(spec.action.branches)), np.int64),
        np.zeros((total, len(spec.action.low)), np.float32),
    )
    episodes, starts = np.zeros(total, np.int64), [each.start for each in spec.action.slices]
    for number, episode in enumerate(dataset):
        observation, mask, action = _filtered(episode, chain, number)
        legal = np.take_along_axis(mask, action.discrete + np.array(starts, int), axis=1)
        kept = (legal & (action.discrete >= 0)).all(axis=1)
        if (end := count + int(kept.sum())) > total:
            raise dataset.refusal("has more steps than its metadata.json says")
        columns = [*(steps.observation[name] for name in observation), *steps[1:]]
        for column, values in zip(columns, [*observation.values(), mask, *action], strict=True):
            column[count:end] = values[kept]
        episodes[count:end], count = number, end
    if not count:
        raise dataset.refusal("has no step whose action the policy could take")
    if count < total:
        warn(
            f"{total - count:,} of the {total:,} demonstrated steps are left out: their action is "
            "masked, or is not among the policy's."
        )
    return steps, episodes[:count]


def _filtered(episode: Episode, chain: Chain, number: int) -> Episode:
    """tidyrl's filters of actions can take an episode at once. Any other may have state."""
    row, stateless = np.ones(1, bool), set(SHIPPED.values()) - {FrameStack}
    if stateless.issuperset(map(type, chain.filters)):
        seen, mask, _ = chain.to_policy(episode.observation, episode.action_mask, row)
        return Episode(seen, mask, chain.inverse(episode.action))
    chain.reset(row, np.array([number]))
    steps = []
    for time in range(len(episode.action_mask)):
        now = slice(time, time + 1)
        observation = {name: array[now] for name, array in episode.observation.items()}
        seen, mask, _ = chain.to_policy(observation, episode.action_mask[now], row)
        action = chain.inverse(Action(*(each[now] for each in episode.action)))
        chain.to_env(action._replace(discrete=action.discrete.clip(0)), row)
        steps.append((seen, mask, action))
    views, masks, actions = zip(*steps, strict=True)
    seen = {name: np.concatenate([view[name] for view in views]) for name in views[0]}
    joined = map(np.concatenate, zip(*actions, strict=True))
    return Episode(seen, np.concatenate(masks), Action(*joined))
