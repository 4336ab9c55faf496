"""The baseline that does nothing: one action, whatever it sees."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np

from tidyrl.core.results import mean_reported, with_flags_filled
from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import Task
from tidyrl.evaluation.episodes import tabulate

# Nothing says which discrete action is the idle one, so each of the first few is tried.
TRIED_CHOICES, TRIAL_EPISODES = 6, 2
# An action is dropped if its episodes take longer than this, and than twice the policy's longest.
# An env with no time limit may never end under it.
PATIENCE = 1000


class Constant(NamedTuple):
    """An action of the env without its filters."""

    spec: ActionSpec
    discrete: tuple[int, ...]
    continuous: tuple[float, ...]

    def in_words(self) -> str:
        parts = self.spec.to_parts(np.array([self.discrete], int), np.array([self.continuous]))
        return ", ".join(np.array2string(part[0], threshold=8, separator=", ") for part in parts)


class ConstantPolicy:
    """Takes one action at every step. Where its choice is illegal, it takes the first legal one."""

    memory_size = 0

    def __init__(self, action: Constant) -> None:
        self.action = action

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        spec, choices, values = self.action
        discrete = np.empty((len(mask), len(choices)), np.int64)
        for branch, (columns, choice) in enumerate(zip(spec.slices, choices, strict=True)):
            legal = mask[:, columns]
            discrete[:, branch] = np.where(legal[:, choice], choice, legal.argmax(axis=1))
        return Action(discrete, np.tile(np.array(values, np.float32), (len(mask), 1))), memory


def best_constant(task: Task, longest: float = np.inf) -> Constant | None:
    """The constant action that does best in validation.

    `longest` is the policy's longest episode.
    """
    scores, rows = {}, task.rows(TRIAL_EPISODES)
    limit = max(PATIENCE, 2 * longest) * TRIAL_EPISODES / rows
    with closing(task.unfiltered().make("validation", rows)) as env:
        for action in _candidates(env.spec.action):
            played = play_steps(env, ConstantPolicy(action), TRIAL_EPISODES)
            within = islice(played, int(limit)) if np.isfinite(limit) else played
            table = with_flags_filled(tabulate(within, TRIAL_EPISODES))
            if table["length"].all():
                scores[action] = np.nan_to_num(mean_reported(table[task.score]), nan=-np.inf)
    return max(scores, key=scores.__getitem__, default=None)


def _candidates(spec: ActionSpec) -> Iterator[Constant]:
    """The constant actions to try.

    Amounts are as near to 0 as their bounds allow. All branches make the same choice.
    """
    amounts = tuple(np.clip(0.0, np.array(spec.low), np.array(spec.high)).tolist())
    for choice in range(min(max(spec.branches, default=1), TRIED_CHOICES)):
        yield Constant(spec, tuple(min(choice, count - 1) for count in spec.branches), amounts)
