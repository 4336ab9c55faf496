"""Watching episodes in the env's own terms, beneath any filter."""

import zlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tidyrl.core.protocols import Env, Policy
from tidyrl.core.record import Record
from tidyrl.core.spec import ActionSpec, input_name
from tidyrl.core.step import RESTARTING, Action, Array, Observation, Step
from tidyrl.evaluation.statistics import Clusters

# An observation with more values than this is left out of the steps, as is any image.
WIDEST = 100
LONGEST_EPISODE = 10_000
# It keeps from half of this many decisions to all of them, spread evenly over the play.
MOST_DECISIONS = 512


class Decisions(NamedTuple):
    """What a policy was given at some of its steps."""

    observation: Observation
    action_mask: Array
    memory: Array


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A name for each element of an array, as in stock[0] and stock[1]."""
    if np.prod(shape) == 1:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]


def action_names(spec: ActionSpec) -> list[str]:
    parts = ((f"action.{part.name}".rstrip("."), part.shape) for part in spec.parts)
    return [name for part in parts for name in element_names(*part)]


def action_values(spec: ActionSpec, action: Action) -> Array:
    """The actions as the env takes them, as [N, values]."""
    return np.hstack([part.reshape(len(part), -1) for part in spec.to_parts(*action)], dtype=float)


class Logbook:
    """Records episodes, by standing in for an unfiltered env and for the policy that
    plays in it.
    """

    def __init__(self, whole_episodes: int = 0, finds_repeats: bool = False) -> None:
        """It keeps every step of the episodes with numbers below `whole_episodes`."""
        self.whole_episodes, self.finds_repeats = whole_episodes, finds_repeats
        # By episode: a row of `columns` for each step, and a checksum of all that it gave.
        self.steps: dict[int, list[Array]] = defaultdict(list)
        self.checksums: dict[int, int] = {}
        self._decisions: list[Decisions] = []
        self._count, self._stride = 0, 1

    def around(self, env: Env) -> Env:
        self.env, self.spec, self.num_envs = env, env.spec, env.num_envs
        self._episodes, self._running = np.zeros(env.num_envs, int), np.zeros(env.num_envs, bool)
        arrays = env.spec.observations.items()
        shown = {name: a.shape for name, a in arrays if a.kind != "image" and a.size <= WIDEST}
        seen = [
            element for name in shown for element in element_names(input_name(name), shown[name])
        ]
        self._shown, self.columns = list(shown), [*seen, *action_names(env.spec.action), "reward"]
        return self

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        self._seen, mask = self.env.reset(rows, episodes)
        self._episodes = np.where(rows, episodes, self._episodes)
        self._running = self._running | rows
        return self._seen, mask

    def step(self, action: Action) -> tuple[Step, Record]:
        step, record = self.env.step(action)
        acted = self._running & ~step.info.get(RESTARTING, np.False_)
        for row in np.flatnonzero(acted) if self.finds_repeats else ():
            given = b"".join(array[row].tobytes() for array in (*self._seen.values(), step.reward))
            episode = int(self._episodes[row])
            self.checksums[episode] = zlib.crc32(given, self.checksums.get(episode, 0))
        if len(kept := np.flatnonzero(acted & (self._episodes < self.whole_episodes))):
            seen = (self._seen[name].reshape(self.num_envs, -1) for name in self._shown)
            values = np.column_stack([*seen, action_values(self.spec.action, action), step.reward])
            for row in kept:
                if len(steps := self.steps[int(self._episodes[row])]) < LONGEST_EPISODE:
                    steps.append(values[row].copy())
        self._seen, self._running = step.observation, self._running & ~step.done
        return step, record

    def render(self, row: int) -> Array | None:
        return self.env.render(row)

    def close(self) -> None:
        self.env.close()

    def repeats(self) -> Clusters | None:
        """Cluster the episodes, if any was the same as another from its first step to its last."""
        clusters = Clusters(np.array([value for _, value in sorted(self.checksums.items())]))
        return clusters if len(clusters) < len(self.checksums) else None

    def watching(self, policy: Policy) -> Policy:
        self.policy, self.memory_size = policy, policy.memory_size
        return self

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        rows = np.flatnonzero(self._running)
        for row in rows[-self._count % self._stride :: self._stride]:
            seen = {name: array[row].copy() for name, array in observation.items()}
            self._decisions.append(Decisions(seen, mask[row].copy(), memory[row].copy()))
        self._count += len(rows)
        if len(self._decisions) > MOST_DECISIONS:  # An odd stride meets every row in turn.
            self._decisions, self._stride = self._decisions[::2], 2 * self._stride + 1
        return self.policy.act(observation, mask, memory, rng)

    def decisions(self) -> Decisions:
        observations, masks, memories = zip(*self._decisions, strict=True)
        seen = {
            name: np.stack([observed[name] for observed in observations])
            for name in observations[0]
        }
        return Decisions(seen, np.stack(masks), np.stack(memories))
