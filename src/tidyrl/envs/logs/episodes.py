"""Logged episodes as flat arrays, wherever they came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import psutil

from tidyrl.core.errors import UserError
from tidyrl.core.seeding import Split
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation


class Episode(NamedTuple):
    """One logged episode.

    A row for each step. All but `reward` may have one more, for the last observation.
    """

    observation: Observation
    action_mask: Array
    action: Action
    reward: Array
    terminated: bool = False


def check_memory(name: str, rows: int, spec: EnvSpec) -> None:
    """Refuse logs whose observations would not fit in memory, before they are read."""
    needed = rows * sum(array.nbytes for array in spec.observations.values())
    if needed > (there := psutil.virtual_memory().total):
        raise UserError(
            f"{name} needs {needed / 2**30:,.0f} GiB of memory, and this machine has "
            f"{there / 2**30:.0f}."
        )


@dataclass(frozen=True)
class Logs:
    """Logged episodes, end to end.

    A row holds what was seen, the action that was then taken, and its reward.
    """

    # What messages call them, with the key that names them.
    name: str
    spec: EnvSpec
    observation: Observation
    action_mask: Array
    action: Action
    reward: Array
    # For each episode: its first row, its steps, whether it really ended, and whether the row
    # after its last step shows where that led.
    starts: Array
    lengths: Array
    terminated: Array
    has_next: Array
    # The numbers of each split's episodes, if they have been split.
    splits: Mapping[Split, Array] = field(default_factory=dict)
    # Whether the episodes are consecutive parts of one series.
    is_series: bool = False
    # What the logs call each episode, if they name them.
    ids: Sequence[str] = ()

    @classmethod
    def of_episodes(cls, name: str, spec: EnvSpec, episodes: Iterable[Episode]) -> "Logs":
        if not (listed := list(episodes)):
            raise UserError(f"{name} has no steps.")
        views, masks, actions, rewards, terminated = zip(*listed, strict=True)
        rows, lengths = np.array(list(map(len, masks))), np.array(list(map(len, rewards)))
        padded = [
            np.pad(own, (0, size - len(own))) for own, size in zip(rewards, rows, strict=True)
        ]
        return cls(
            name,
            spec,
            {key: np.concatenate([view[key] for view in views]) for key in spec.observations},
            np.concatenate(masks),
            Action(*map(np.concatenate, zip(*actions, strict=True))),
            np.concatenate(padded),
            starts=rows.cumsum() - rows,
            lengths=lengths,
            terminated=np.array(terminated),
            has_next=rows > lengths,
        )

    @property
    def has_images(self) -> bool:
        return any(array.kind == "image" for array in self.spec.observations.values())

    def action_names(self) -> list[str]:
        """A name for each value of the action, part after part."""
        return [
            f"{part.name or 'action'}{list(index) or ''}"
            for part in self.spec.action.parts
            for index in np.ndindex(part.shape)
        ]

    def refusal(self, what: str) -> UserError:
        return UserError(f"{self.name} {what}.")

    def rows_of(self, episodes: Array) -> Array:
        """The rows of these episodes' steps, one episode after another."""
        lengths = self.lengths[episodes]
        shifts = self.starts[episodes] - (lengths.cumsum() - lengths)
        return np.repeat(shifts, lengths) + np.arange(lengths.sum())

    def last_rows(self, chosen: Array) -> Array:
        """For each row, whether it is the last step of an episode that is true in `chosen`."""
        marks = np.zeros(len(self.reward), bool)
        marks[(self.starts + self.lengths - 1)[chosen]] = True
        return marks

    def returns(self, episodes: Array) -> Array:
        lengths, rewards = self.lengths[episodes], self.reward[self.rows_of(episodes)]
        return np.add.reduceat(rewards.astype(float), lengths.cumsum() - lengths)

    def seen(self, rows: Array) -> Observation:
        return {name: array.take(rows, axis=0) for name, array in self.observation.items()}

    def taken(self, rows: Array) -> Action:
        return Action(*(array.take(rows, axis=0) for array in self.action))
