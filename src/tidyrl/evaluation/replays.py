"""Keeping the actions of the first and the worst episodes, to play them again for the eye."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.runner import Transition


class Replay(NamedTuple):
    score: float
    episode: int
    actions: list[Action]


class Replays:
    first: Replay

    def __init__(self, score: str, keep: int) -> None:
        self.score, self.keep = score, keep
        self.worst: list[Replay] = []

    def listen(self, played: Iterable[Transition]) -> Iterator[Transition]:
        recent: deque[Action] = deque()
        lengths = np.zeros(1, int)
        for transition in played:
            recent.append(transition.step.action)
            lengths = lengths + transition.running
            ended = np.flatnonzero(transition.step.done)
            for row, score in zip(ended, transition.results.get(self.score, ()), strict=True):
                own = islice(recent, len(recent) - lengths[row], None)
                actions = (Action(*(part[row : row + 1] for part in action)) for action in own)
                rank = -np.inf if np.isnan(score) else float(score)
                self._consider(rank, int(transition.episodes[row]), actions)
                lengths[row] = 0
            while len(recent) > lengths.max():
                recent.popleft()
            yield transition

    def _consider(self, score: float, episode: int, actions: Iterable[Action]) -> None:
        if episode == 0 or sum(other[:2] < (score, episode) for other in self.worst) < self.keep:
            replay = Replay(score, episode, list(actions))
            self.worst = sorted([*self.worst, replay])[: self.keep]
            if episode == 0:
                self.first = replay


class Repeater:
    """A Policy that takes the actions of a Replay."""

    memory_size = 0

    def __init__(self, replay: Replay) -> None:
        self.actions = iter(replay.actions)
        self.last = replay.actions[-1]  # for an env that does not repeat its episodes

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        return next(self.actions, self.last), memory
