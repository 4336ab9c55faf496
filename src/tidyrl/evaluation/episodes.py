"""Playing numbered episodes to their end."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from tidyrl.core.protocols import Env, Policy
from tidyrl.core.results import with_flags_filled
from tidyrl.core.step import Array
from tidyrl.envs.runner import Transition, play_steps
from tidyrl.support.progress import Progress

# Episodes played side by side. It is fixed, because a batch's size can change its rounding.
ROWS = 32


def play(
    env: Env, policy: Policy, count: int, rng: np.random.Generator | None = None
) -> dict[str, Array]:
    return with_flags_filled(tabulate(play_steps(env, policy, count, rng), count))


def counted(played: Iterable[Transition], progress: Progress) -> Iterator[Transition]:
    for transition in played:
        if transition.results:
            progress.done += len(transition.results["return"])
        yield transition


def tabulate(played: Iterable[Transition], count: int, first: int = 0) -> dict[str, Array]:
    """A table with a row for each episode: its return, its length and its last `info`."""
    table = {"return": np.zeros(count), "length": np.zeros(count)}
    for transition in played:
        for name, values in transition.results.items():
            ended = transition.episodes[transition.step.done] - first
            table.setdefault(name, np.zeros(count))[ended] = values
    return table


def warn_of_missing(table: Mapping[str, Array], warn: Callable[[str], None]) -> None:
    for name, values in with_flags_filled(table).items():
        if (missing := np.isnan(values)).all():
            warn(f"No episode gave {name!r} in its info. If it is a flag, give it as False too.")
        elif missing.any():
            warn(f"Not every episode gave a number for {name!r}. Its mean covers those that did.")
