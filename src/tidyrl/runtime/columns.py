"""Between a table's own values and a graph's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# The observations of a table: its columns of numbers side by side, and its categories' indices.
NUMBERS, CATEGORIES = "obs", "categories"
# Each has a `name`, and the `values` of its categories if it has any.
Columns = Sequence[Mapping[str, Any]]


def encode(columns: Columns, obs: Any) -> dict[str, Any]:
    """Encode one row or several, given as a vector in the columns' order or by their names."""
    kinds = [CATEGORIES if column["values"] else NUMBERS for column in columns]
    if isinstance(obs, Mapping) and all(np.ndim(obs.get(kind, 0)) == 2 for kind in kinds):
        return dict(obs)  # They are the graph's own arrays.
    arrays: dict[str, list[np.ndarray]] = {}
    for column, kind, cells in zip(columns, kinds, _by_column(columns, obs), strict=True):
        arrays.setdefault(kind, []).append(_numbers(column, cells))
    return {kind: np.stack(values, axis=-1) for kind, values in arrays.items()}


def _by_column(columns: Columns, obs: Any) -> list[Any]:
    names = [column["name"] for column in columns]
    if hasattr(obs, "keys"):  # A DataFrame is no Mapping.
        folded = {str(key).strip().casefold(): key for key in obs.keys()}  # noqa: SIM118
        if not (missing := [name for name in names if name.casefold() not in folded]):
            return [obs[folded[name.casefold()]] for name in names]
        if NUMBERS not in obs:
            raise ValueError(f"Column {missing[0]!r} is missing; got {list(folded.values())}.")
        obs = obs[NUMBERS]
    rows = np.asarray(obs, object)
    if rows.ndim not in (1, 2) or rows.shape[-1] != len(names):
        raise ValueError(f"obs has shape {rows.shape}, but a row has the columns {names}.")
    return list(rows.T)


def _numbers(column: Mapping[str, Any], cells: Any) -> np.ndarray:
    name, values, cells = column["name"], column["values"], np.asarray(cells, object)
    try:
        if not values:
            return cells.astype(float)
        known = {value: index for index, value in enumerate(values)}
        is_text = isinstance(values[0], str)
        indices = [known[str(cell).strip() if is_text else float(cell)] for cell in cells.flat]
    except KeyError as error:
        raise ValueError(f"Column {name!r} has {error}, which the logs never had.") from None
    except (TypeError, ValueError):
        raise ValueError(f"Column {name!r} must hold numbers.") from None
    return np.array(indices, np.int64).reshape(cells.shape)


def decode(columns: Columns, parts: Mapping[str, np.ndarray], start: Sequence[int]) -> np.ndarray:
    """The table's own values: one for each row, or of several columns a vector in their order."""
    firsts, taken = iter(start), []
    for column in columns:
        part, values = parts[column["name"]], column["values"]
        taken.append(np.array(values, object)[part - next(firsts)] if values else part)
    has_text = any(isinstance(value, str) for column in columns for value in column["values"])
    rows = np.stack([values.astype(object) for values in taken], axis=1)
    rows = rows if has_text else np.array(rows.tolist())
    return rows[:, 0] if len(columns) == 1 else rows
