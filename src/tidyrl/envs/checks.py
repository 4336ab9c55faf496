"""Guards on what an env hands to a policy."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from tidyrl.core.errors import TidyError
from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Array, Observation
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.routine import Stage, When


class BadValueError(TidyError):
    """A value that nothing can be learnt from."""


class EnvStoppedError(BadValueError):
    """An env has hung, or its process has died."""


@contextmanager
def saying_when(when: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        raise type(error)(f"{when()}, {error}.") from None
    except Exception as error:
        error.add_note(f"{when()}.")
        raise


def check_finite(arrays: Observation, what: str) -> None:
    for name, array in arrays.items():
        # The sum of squares is the quickest test, but huge values fail it too.
        suspect = array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array))
        if suspect and not np.isfinite(array).all():
            index = tuple(np.argwhere(~np.isfinite(array))[0])
            value = "NaN" if np.isnan(array[index]) else "infinite"
            raise BadValueError(f"{what.format(name)} is {value} in env row {index[0]}")


def checking_finite(arrays: Observation, what: str) -> list[Stage]:
    return [
        When(Call(_has_non_finite, array.reshape(-1)), [partial(check_finite, arrays, what)])
        for array in arrays.values()
        if array.dtype.kind == "f"
    ]


def checking_view(
    spec: ActionSpec, observation: Observation, mask: Array, running: Array
) -> list[Stage]:
    """Make the stages that check a view. Every running row needs a legal action in each branch."""
    stages, stuck = checking_finite(observation, "observation {!r}"), np.zeros(2, np.int64)

    def refuse() -> None:
        raise BadValueError(f"every action is masked in env row {stuck[0]}, branch {stuck[1]}")

    if spec.branches:
        branches = np.array(spec.branches, np.int64)
        stages.append(When(Call(_find_stuck, mask, branches, running, stuck), [refuse]))
    return stages


@compiled
def _has_non_finite(values: Array) -> bool:
    found = False
    for i in range(len(values)):
        found |= not np.isfinite(values[i])
    return found


@compiled
def _find_stuck(mask: Array, branches: Array, running: Array, stuck: Array) -> bool:
    """Whether a row has no legal action in a branch. The first such pair goes into `stuck`."""
    start = 0
    for branch in range(len(branches)):
        for row in range(len(running)):
            choice = start
            while choice < start + branches[branch] and not mask[row, choice]:
                choice += 1
            if running[row] and choice == start + branches[branch]:
                stuck[0], stuck[1] = row, branch
                return True
        start += branches[branch]
    return False
