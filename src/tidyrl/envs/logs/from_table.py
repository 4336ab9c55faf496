"""What a table's rows and columns mean: episodes, observations and actions."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.spec import ActionPart, ActionSpec, ArraySpec, Column, Columns, EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.logs.config import ColumnsConfig, LogsConfig
from tidyrl.envs.logs.episodes import Logs
from tidyrl.envs.logs.table import Table
from tidyrl.runtime.columns import CATEGORIES, NUMBERS

# An action column with at most this many whole numbers is a choice among them.
FEW_VALUES = 16
MOST_CATEGORIES = 1000
# A time step this many times the usual one is a gap. Months differ by less.
GAP = 1.5


def read_table(config: LogsConfig, spec: EnvSpec | None) -> Logs:
    """Read a table as logs.

    `spec` is that of the weights that are to read it, or else follows from it.
    """
    columns = config.columns
    texts = [columns.episode] if columns.episode else []
    if spec and spec.columns:
        known = (*spec.columns.observation, *spec.columns.action)
        if [column.name for column in known] != [*columns.observation, *columns.action]:
            raise UserError("env.columns: weights stay with the columns that they were trained on.")
        texts += [
            column.name for column in known if column.values and isinstance(column.values[0], str)
        ]
    table = Table(config.logs, columns.names, texts, columns.time)
    spec = spec if spec and spec.columns else _spec_of(table, columns)
    order, starts, terminated = _episodes(table, columns)
    lengths, has_next = np.diff(starts, append=table.rows), np.zeros(len(starts), bool)
    if is_series := len(starts) == 1:  # The oldest rows are left out, where they fill no episode.
        starts = np.arange(table.rows % config.horizon, table.rows, config.horizon)
        lengths, has_next = (
            np.full(len(starts), config.horizon),
            starts < table.rows - config.horizon,
        )
        terminated = ~has_next & terminated & bool(columns.terminated)
    return Logs(
        f"env.logs: {config.logs}",
        spec,
        _observations(table, spec, order),
        np.broadcast_to(np.True_, (table.rows, spec.action.choices)),
        _actions(table, spec, order),
        table.numbers(columns.reward)[order].astype(float),
        *(starts, lengths, terminated, has_next),
        is_series=is_series,
        ids=_ids(table, columns.episode, order, starts) if columns.episode else (),
    )


def _ids(table: Table, name: str, order: Any, starts: Array) -> list[str]:
    """Each episode's id.

    A spreadsheet may save 12 as 12.0, which must not move an episode to another split.
    """
    values, labels = table.column(name)
    return [str(labels[value]).removesuffix(".0") for value in values[order][starts].tolist()]


def _episodes(table: Table, columns: ColumnsConfig) -> tuple[Any, Array, Array]:
    """The order of the rows, and in that order each episode's first one and whether it ended."""
    ids = table.column(columns.episode).values if columns.episode else np.zeros(table.rows, bool)
    order: Any = slice(None)
    rows = np.arange(table.rows)
    if (goes_back := ids[1:] < ids[:-1]).any():  # Ids are numbered as they first appear.
        if not columns.time:
            place = table.place(int(goes_back.argmax()) + 1, str(columns.episode))
            raise table.refusal(
                f"goes back to an earlier episode at {place}. Keep each episode's rows together "
                "and in order, or name env.columns.time"
            )
        order = rows = ids.argsort(kind="stable")
    ids = ids[order]
    is_last = np.append(ids[1:] != ids[:-1], True)
    ended = is_last
    if columns.terminated:
        ended = _flags(table, columns.terminated)[order]
        if columns.episode and (too_soon := ended & ~is_last).any():
            place = table.place(rows[too_soon.argmax()], columns.terminated)
            raise table.refusal(f"ends an episode at {place}, which then has further rows")
        is_last = is_last | ended
    starts = np.flatnonzero(np.append(True, is_last[:-1]))
    if columns.time:
        times = table.numbers(columns.time)[order].astype(float)
        _check_times(table, columns.time, np.diff(times), ~is_last[:-1], rows[1:])
        if (np.diff(times[starts]) < 0).any():  # A split by time needs the episodes in order.
            ranked = times[starts].argsort(kind="stable")
            lengths = np.diff(starts, append=table.rows)[ranked]
            new_starts = lengths.cumsum() - lengths
            order = rows[np.repeat(starts[ranked] - new_starts, lengths) + np.arange(table.rows)]
            return order, new_starts, ended[is_last][ranked]
    return order, starts, ended[is_last]


def _flags(table: Table, name: str) -> Array:
    values = table.numbers(name)
    if (is_other := (values != 0) & (values != 1)).any():
        place = table.place(is_other.argmax(), name)
        raise table.refusal(f"has {values[is_other][0]:g} at {place}, which must be 0 or 1")
    return values == 1


def _check_times(table: Table, name: str, steps: Array, is_within: Array, rows: Array) -> None:
    """Refuse gaps and rows out of order.

    `steps` lead to the `rows`, and count only within an episode.
    """
    steps, rows = steps[is_within], rows[is_within]
    if (is_early := steps <= 0).any():
        raise table.refusal(
            f"has rows out of order: the time at {table.place(rows[is_early.argmax()], name)} is "
            "no later than the one before. Sort them, and remove any that are there twice"
        )
    if len(steps) and (is_gap := steps > GAP * (usual := np.median(steps))).any():
        raise table.refusal(
            f"has a gap before {table.place(rows[is_gap.argmax()], name)}, of "
            f"{steps[is_gap][0] / usual:.3g} usual steps. Begin a new episode there. If no step is "
            "missing, leave env.columns.time out"
        )


def _spec_of(table: Table, config: ColumnsConfig) -> EnvSpec:
    seen = tuple(_described(table, name, name in config.categories) for name in config.observation)
    observations = {}
    if numbers := [column.name for column in seen if not column.values]:
        is_fine = any(_needs_double(table.numbers(name)) for name in numbers)
        dtype = "float64" if is_fine else "float32"
        observations[NUMBERS] = ArraySpec((len(numbers),), dtype, precise=True)
    if classes := tuple(len(column.values) for column in seen if column.values):
        start = (0,) * len(classes)
        observations[CATEGORIES] = ArraySpec(
            (len(classes),), "int64", "categorical", classes, start
        )

    taken, parts, ends = [], [], []
    for name in config.action:
        values, labels = table.column(name)
        is_whole = not (labels or (values % 1).any())
        is_few = is_whole and len(np.unique(values)) <= FEW_VALUES and name not in config.amounts
        taken.append(column := _described(table, name, is_few or name in config.categories))
        dtype = "int64" if column.values or is_whole else "float32"
        parts.append(ActionPart(name, (), dtype, continuous=not column.values))
        if not column.values:
            ends.append((float(np.float32(values.min())), float(np.float32(values.max()))))
    choices = [column.values for column in taken if column.values]
    action = ActionSpec(
        branches=tuple(map(len, choices)),
        start=tuple(map(_first_choice, choices)),
        low=tuple(low for low, _ in ends),
        high=tuple(high for _, high in ends),
        parts=tuple(parts),
    )
    return EnvSpec(observations, action, Columns(seen, tuple(taken)))


def _described(table: Table, name: str, is_category: bool) -> Column:
    values, labels = table.column(name)
    if is_category and not labels:
        labels = [int(value) if value % 1 == 0 else value for value in np.unique(values).tolist()]
    if len(labels) > MOST_CATEGORIES:
        raise table.refusal(
            f"has {len(labels):,} categories in column {name!r}, such as {labels[0]!r}, and the "
            f"limit is {MOST_CATEGORIES:,}. Group them, or leave the column out"
        )
    if not is_category:
        _refuse_spellings(table, name, labels)
    return Column(name, tuple(sorted(labels)))


def _refuse_spellings(table: Table, name: str, labels: Sequence[Any]) -> None:
    """Refuse texts such as "sun" and "Sun", which may be one category or two."""
    first_with: dict[str, Any] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
        if (other := first_with.setdefault(plain, label)) != label:
            raise table.refusal(
                f"has both {other!a} and {label!a} in column {name!r}. Spell them alike, or if "
                "they differ, list the column in env.columns.categories"
            )


def _needs_double(values: Array) -> bool:
    """Whether float32 would keep fewer than about three digits of how the values vary."""
    return bool(0 < np.ptp(values) < 1e-4 * abs(values).max())


def _first_choice(values: Sequence[Any]) -> int:
    """The number of the first choice.

    Consecutive whole numbers are the graph's own outputs. Other choices count from 0.
    """
    first = values[0]
    is_run = isinstance(first, int) and list(values) == list(range(first, first + len(values)))
    return first if is_run else 0


def _observations(table: Table, spec: EnvSpec, order: Any) -> Observation:
    assert spec.columns
    columns = spec.columns.observation
    by_kind = {
        NUMBERS: [column for column in columns if not column.values],
        CATEGORIES: [column for column in columns if column.values],
    }
    return {
        name: _side_by_side(table, by_kind[name], order, array.dtype)
        for name, array in spec.observations.items()
    }


def _actions(table: Table, spec: EnvSpec, order: Any) -> Action:
    assert spec.columns
    columns = spec.columns.action
    return Action(
        _side_by_side(table, [column for column in columns if column.values], order, "int64"),
        _side_by_side(table, [column for column in columns if not column.values], order, "float32"),
    )


def _side_by_side(table: Table, columns: Sequence[Column], order: Any, dtype: str) -> Array:
    array = np.empty((table.rows, len(columns)), dtype)
    for place, column in enumerate(columns):
        values = _indices(table, column) if column.values else table.numbers(column.name)
        array[:, place] = values[order]
    return array


def _indices(table: Table, column: Column) -> Array:
    values, labels = table.column(column.name)
    if not labels:
        distinct, values = np.unique(values, return_inverse=True)
        labels = distinct.tolist()
    known = {value: index for index, value in enumerate(column.values)}
    indices = np.array([known.get(label, -1) for label in labels])[values]
    if indices.min() < 0:
        row = int(indices.argmin())
        raise table.refusal(
            f"has {labels[values[row]]!r} at {table.place(row, column.name)}, which the weights "
            "have never met. Train anew on this table"
        )
    return indices
