"""env.metrics: the last value that each row's episode has given for some keys of `info`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.results import IS_FLAG, LAST, SUM, false_if_absent
from tidyrl.core.step import Array
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.copies import copying
from tidyrl.native.routine import Stage


class Metrics:
    def __init__(
        self, names: Sequence[str], flags: Collection[str], rows: int, own: Sequence[str] = ()
    ) -> None:
        """`flags` are known to be true or false, as is any name such as is_success.

        `own` are further keys, which tidyrl's wrappers give at every step.
        """
        self.values = {name: np.full(rows, np.nan) for name in (*names, *own)}
        # NAME_sum adds up the values of NAME, unless the env gives a key of that very name.
        self.sums = {name.removesuffix(SUM): name for name in names if name.endswith(SUM)}
        self.totals = {name: np.full(rows, np.nan) for name in self.sums.values()}
        # NAME_last is NAME, in a form that says so.
        self.lasts = {name.removesuffix(LAST): name for name in names if name.endswith(LAST)}
        self.names = tuple(dict.fromkeys([*self.values, *self.sums, *self.lasts]))
        self.flags = {name for name in names if name in flags or name.startswith("is_")}
        self.is_flag = {name: np.zeros(rows, bool) for name in names if name not in self.flags}

    def reset(self, rows: Array | slice) -> None:
        self.forget(rows)
        for totals in self.totals.values():
            totals[rows] = np.nan

    def forget(self, rows: Array | slice) -> None:
        """Forget the last values of these rows, but not their sums."""
        for values in self.values.values():
            values[rows] = np.nan
        for is_flag in self.is_flag.values():
            is_flag[rows] = False

    def take(self, name: str, rows: Array | slice, given: Any) -> None:
        if name in self.lasts:
            self.take(self.lasts[name], rows, given)
        try:
            if name in self.values:
                self.values[name][rows] = given
            if name in self.sums:
                totals, more = self.totals[self.sums[name]], np.asarray(given, float)
                added = np.nan_to_num(totals[rows]) + more
                totals[rows] = np.where(np.isnan(more), totals[rows], added)
        except (TypeError, ValueError):
            raise UserError(f"env.metrics: info[{name!r}] is not one number.") from None
        if name in self.is_flag:
            self.is_flag[name][rows] = np.asarray(given).dtype == bool

    def reports(self) -> dict[str, Array]:
        reports = {}
        for name, values in self.values.items():
            if name in self.totals:
                values = np.where(np.isnan(values), self.totals[name], values)
            reports[name] = false_if_absent(values) if name in self.flags else values.copy()
            if name in self.is_flag:
                reports[name + IS_FLAG] = self.is_flag[name].copy()
        return reports


class Reports:
    """Reports metrics by stages, for an `info` whose arrays are written anew at each step."""

    def __init__(self, metrics: Metrics, info: Mapping[str, Array]) -> None:
        for name, given in info.items():
            metrics.take(name, slice(None), given)
        self.arrays, self.totals = metrics.reports(), metrics.totals
        self.stepping: list[Stage] = []
        for name, values in metrics.values.items():
            own, nothing = self.arrays[name], np.full_like(values, np.nan)
            last = name.removesuffix(LAST) if name not in info else name
            self.stepping += copying(own, info.get(last, nothing))
            if name in self.totals and (summed := name.removesuffix(SUM)) in info:
                self.stepping.append(Call(_add_up, own, self.totals[name], info[summed]))
            if name in metrics.flags:
                self.stepping.append(Call(_false_if_absent, own))

    def resetting(self, rows: Array) -> list[Stage]:
        return [Call(_clear, totals, rows) for totals in self.totals.values()]


@compiled
def _add_up(values: Array, totals: Array, more: Array) -> None:
    for row in range(len(values)):
        if not np.isnan(np.float64(more[row])):
            totals[row] = (0 if np.isnan(totals[row]) else totals[row]) + more[row]
        if np.isnan(values[row]):
            values[row] = totals[row]


@compiled
def _false_if_absent(flags: Array) -> None:
    for row in range(len(flags)):
        flags[row] = 0 if np.isnan(flags[row]) else flags[row]


@compiled
def _clear(totals: Array, rows: Array) -> None:
    for row in range(len(rows)):
        totals[row] = np.nan if rows[row] else totals[row]
