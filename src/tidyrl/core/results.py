"""What episodes report, and how a value that one of them lacks is counted.

An episode that gave no value has NaN. For a flag that means false. For a number it means nothing,
so a mean covers the episodes that gave one, and the share of the others stands beside it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.record import Record
from tidyrl.core.step import Array

# The return as the learner gets it, where wrappers may have changed the env's own.
WRAPPED_RETURN = "wrapped_return"
# The gradient steps so far. To rank checkpoints by them is to keep the last.
UPDATES = "updates"
# After a result's name: the share of episodes that lack it.
MISSING_RATE = "_missing_rate"
# After the name of a result that may be lacking: whether the episode gave it as true or false.
IS_FLAG = ":is_flag"
# After a key of `info` in env.metrics: the sum of its values in an episode, or the last of them.
SUM, LAST = "_sum", "_last"


def check_ranks_runs(score: str | None) -> None:
    if score == UPDATES:
        raise UserError(
            f"train.best_by={UPDATES} keeps a run's last checkpoint, and cannot say which run is "
            "better. `tidyrl evaluate` gives each run's figures."
        )


def episode_record(tables: Sequence[Mapping[str, Array]], prefix: str = "episode/") -> Record:
    """The results of finished episodes. Pool such records as needed, and then call `means_of`."""
    names = dict.fromkeys(name for table in tables for name in table)
    columns = {name: np.concatenate([t[name] for t in tables if name in t]) for name in names}
    for name in names:
        if name + IS_FLAG in names:
            missing = columns[name + MISSING_RATE] = np.isnan(columns[name])
            columns[name] = columns[name][~missing]
    return Record({prefix + name: values for name, values in columns.items()})


def means_of(record: Mapping[str, float]) -> dict[str, float]:
    """A record's means, with absent flags counted as false, and a missing rate only where it is not
    0.
    """
    means = dict(record)
    for name in (key.removesuffix(IS_FLAG) for key in record if key.endswith(IS_FLAG)):
        is_flag, missing = means.pop(name + IS_FLAG), means.pop(name + MISSING_RATE)
        if is_flag:
            means[name] *= 1 - missing
        elif missing:
            means[name + MISSING_RATE] = missing
    return means


def with_flags_filled(table: Mapping[str, Array]) -> dict[str, Array]:
    """A table of episodes in which each absent flag is 0. Only a missing number stays NaN."""
    return {
        name: false_if_absent(values) if np.any(table.get(name + IS_FLAG)) else values
        for name, values in table.items()
        if not name.endswith(IS_FLAG)
    }


def false_if_absent(flags: Array) -> Array:
    return np.where(np.isnan(flags), 0, flags)


def reported(values: Array) -> Array:
    return values[~np.isnan(values)]


def mean_reported(values: Array) -> float:
    """The mean of the episodes that gave a number, or NaN if none did."""
    return float(numbers.mean()) if len(numbers := reported(values)) else np.nan


def metric_of(score: str) -> str:
    """The result that a score names. A score has a leading minus where lower is better."""
    return score.removeprefix("-")


def sign_of(score: str) -> int:
    """1 if a higher value of this score's result is better, and -1 if a lower one is."""
    return -1 if score.startswith("-") else 1
