"""Refusing what an env gives, where it would otherwise be stored as something else."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.spec import ArraySpec
from tidyrl.core.step import Array, Observation
from tidyrl.support.console import warn

# An episode this long, with no time limit, gets a warning.
LONG_EPISODE = 10_000


def warn_of_long_episode(limit: int) -> None:
    warn(
        f"An episode has run for {LONG_EPISODE:,} steps, and the env has no time limit. If it "
        f"never ends, each one takes {limit:,} steps, in validation too. Set env.max_episode_steps."
    )


def check_whole(name: str, value: Array, spec: ArraySpec) -> None:
    """Refuse fractions or values out of range in an array of bytes or categories that came as
    another type.
    """
    with np.errstate(invalid="ignore"):
        if not (wrong := value.astype(spec.dtype) != value).any():
            return
    found = f"env.id: observation {name!r} holds {value[wrong].ravel()[0]:.6g}"
    if spec.kind == "categorical":
        raise UserError(f"{found}, but its space has only whole numbers. Fix one or the other.")
    raise UserError(
        f"{found}, but its space declares bytes (uint8, 0 to 255).\n"
        "Give the bytes, which tidyrl scales itself, or declare a Box of float32."
    )


class Categories:
    def __init__(self, arrays: Mapping[str, ArraySpec]) -> None:
        self.ranges = [
            (name, np.array(array.start), np.array(array.classes, np.uint64))
            for name, array in arrays.items()
            if array.classes
        ]

    def check(self, observation: Observation, rows: Array) -> None:
        """Check the observations of `rows`, which leaves out the last one of a
        terminated episode.
        """
        for name, start, classes in self.ranges:
            values = observation[name].reshape(len(rows), -1)
            outside = (values - start).view(np.uint64) >= classes
            if outside.any() and (outside := outside & rows[:, None]).any():
                row, at = np.argwhere(outside)[0]
                where = f" at index {at}" if len(classes) > 1 else ""
                first, count = start[at], int(classes[at])
                raise UserError(
                    f"env.id: observation {name!r} is {values[row, at]}{where}, but its space, "
                    f"Discrete({count}{f', start={first}' if first else ''}), has only {first} to "
                    f"{first + count - 1}. Fix one or the other."
                )


def refuse_reward(reward: Any, remedy: str | None = None) -> NoReturn:
    size = np.size(reward)
    if size < 2:
        raise UserError(f"env.id: the reward must be one number, but it is {reward!r}.") from None
    weights = ",".join(["1"] * size)
    wrapper = f"{{name:tidyrl.envs.gym.wrappers:WeighRewards,weights:[{weights}]}}"
    remedy = remedy or f"Weigh them with: 'env.wrappers=[{wrapper}]'"
    raise UserError(
        f"env.id: the reward has {size} objectives, and must be one number.\n{remedy}"
    ) from None
