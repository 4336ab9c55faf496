"""An Env whose rows are stepped in several places. It gives the results that one would."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidyrl.core.group import Group, share_of
from tidyrl.core.protocols import Env
from tidyrl.core.record import Record
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation, Step


class SharedEnv(ABC):
    spec: EnvSpec

    def __init__(self, shares: Sequence[slice]) -> None:
        self.num_envs = shares[-1].stop
        self.shares = {n: share for n, share in enumerate(shares) if share.stop > share.start}
        self.views: dict[int, tuple[Observation, Array]] = {}  # what each share last showed

    @abstractmethod
    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        """The answers of the shares that have arguments, by their numbers and in order."""

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        """Start episodes in these rows. A share with nothing to start is not asked."""
        asked = {
            number: (rows[share], episodes[share])
            for number, share in self.shares.items()
            if rows[share].any() or number not in self.views
        }
        self.views |= self.call("reset", asked)
        observations, masks = zip(*self.views.values(), strict=True)
        return _joined(observations), _joined(masks)

    def step(self, action: Action) -> tuple[Step, Record]:
        discrete, continuous = action
        asked = {
            n: (Action(discrete[share], continuous[share]),) for n, share in self.shares.items()
        }
        answers = self.call("step", asked)
        self.views = {n: (step.observation, step.action_mask) for n, (step, _) in answers.items()}
        steps, records = zip(*answers.values(), strict=True)
        _, *fields = zip(*steps, strict=True)
        return Step(action, *map(_joined, fields)), Record.of_shares(records)

    def render(self, row: int) -> None:
        return None


class RanksEnv(SharedEnv):
    """An env that ranks share.

    Each rank steps its own share, and is sent the outcomes of all the others.
    """

    def __init__(self, make: Callable[[int], Env], num_envs: int, group: Group, topic: str) -> None:
        super().__init__([share_of(num_envs, rank, group.size) for rank in range(group.size)])
        self.group, self.topic = group, topic
        share = self.shares.get(group.rank)
        self.own = make(share.stop - share.start) if share else None
        try:
            self.spec = group.broadcast(self.own and self.own.spec, "spec")
        except BaseException:
            self.close()
            raise

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        own = arguments.get(self.group.rank)
        answers = self.group.gather(own and getattr(self.own, method)(*own), self.topic)
        return {rank: answers[rank] for rank in arguments}

    def close(self) -> None:
        if self.own:
            self.own.close()


def _joined(pieces: tuple[Any, ...]) -> Any:
    if isinstance(pieces[0], dict):
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    return np.concatenate(pieces)
