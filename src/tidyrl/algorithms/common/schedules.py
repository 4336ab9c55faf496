"""Values that change over a run."""

import math
from collections.abc import Callable
from numbers import Real
from typing import TypeAlias

from tidyrl.core.errors import UserError, suggest
from tidyrl.user_code.plugins import Named, load_named, name_and_options, with_options

# From progress, which goes from 0 at the first step to 1 at the last, to a factor.
Schedule: TypeAlias = Callable[[float], float]


def _cosine(progress: float) -> float:
    """(1 + cos(pi progress)) / 2, by a Taylor series that rounds alike on every system."""
    x, cos = math.pi / 2 * progress, 1.0
    for n in range(24, 0, -2):
        cos = 1 - cos * x * x / (n * (n - 1))
    return cos * cos


SCHEDULES: dict[str, Schedule] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": _cosine,
}


def check_schedule_name(entry: Named, key: str) -> None:
    if ":" not in (name := name_and_options(entry)[0]) and name not in SCHEDULES:
        remedy = suggest(name, [*SCHEDULES, "my_module:fn"])
        raise UserError(f"{key}={name}: there is no such schedule. {remedy}")


def load_schedule(entry: Named, key: str) -> Schedule:
    name = name_and_options(entry)[0]
    function = with_options(SCHEDULES.get(name) or load_named(name, key), key, entry, "progress")

    def checked(progress: float) -> float:
        factor = function(progress)
        if not (isinstance(factor, Real) and 0 <= float(factor) < math.inf):
            raise UserError(
                f"{key}: {name} gave {factor!r} at progress {progress:.3g}. "
                "It must give a number from 0 up."
            )
        return float(factor)

    for percent in range(100):  # An iteration never begins at 1.
        checked(percent / 100)
    return checked
