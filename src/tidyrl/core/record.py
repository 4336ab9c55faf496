"""Named values on their way to a Tracker."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from tidyrl.core import sums
from tidyrl.core.errors import UserError
from tidyrl.core.step import Array


class Record(Mapping[str, float]):
    """A map of names to means. Merging with `|` pools the samples behind each name."""

    def __init__(self, samples: Mapping[str, float | Array] | None = None) -> None:
        self.totals: dict[str, tuple[float, int]] = {}
        # Only until it is merged.
        self.samples = {name: np.asarray(values) for name, values in (samples or {}).items()}
        for name, array in self.samples.items():
            if array.size:
                self.totals[name] = (float(sums.total(array)), array.size)

    @classmethod
    def of_totals(cls, totals: Mapping[str, tuple[float, int]]) -> "Record":
        record = cls()
        record.totals = dict(totals)
        return record

    @classmethod
    def of_shares(cls, records: Sequence["Record"]) -> "Record":
        """Join the records of shares of the rows, summed as one env of them all would have, where
        it can be.
        """
        if any(record.totals and not record.samples for record in records):
            return reduce(or_, records)
        names = dict.fromkeys(name for record in records for name in record.samples)
        columns = {n: [r.samples[n].ravel() for r in records if n in r.samples] for n in names}
        return cls({name: np.concatenate(parts) for name, parts in columns.items()})

    def __or__(self, other: "Record") -> "Record":
        merged = Record.of_totals(self.totals)
        for name, (total, count) in other.totals.items():
            earlier_total, earlier_count = merged.totals.get(name, (0.0, 0))
            merged.totals[name] = (earlier_total + total, earlier_count + count)
        return merged

    def __getitem__(self, name: str) -> float:
        total, count = self.totals[name]
        return total / count

    def __iter__(self) -> Iterator[str]:
        return iter(self.totals)

    def __len__(self) -> int:
        return len(self.totals)

    def __repr__(self) -> str:
        return f"Record({dict(self)})"


def metrics_of(values: Mapping[str, Any], key: str) -> Record:
    """What the plug-in under `key` wants logged. A value may be a tensor, or several samples."""
    arrays = {}
    for name, value in values.items():
        if not isinstance(name, str) or name == "step" or name.startswith("validation/"):
            raise UserError(f"{key}: the name {name!r} is not free for a metric. Choose another.")
        arrays[name] = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        if arrays[name].dtype.kind not in "biuf":
            raise UserError(f"{key}: the metric {name} is {value!r}. It must be a number.")
    return Record(arrays)
