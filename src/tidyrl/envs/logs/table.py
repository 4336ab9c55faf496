"""Reading a CSV or Parquet file's named columns, as numbers or as categories."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.step import Array

SEPARATORS = ",;\t|"
# The header is among this many first rows.
_ROWS_SEARCHED = 100
# What someone may have meant as a number, with any separators, sign, currency or per cent.
_LIKE_A_NUMBER = (
    r"(?i)^([-+\x{2212}($€£¥ ]*[.,]?\d[\d.,' \x{a0}]*(e[-+]?\d+)?[ )%$€£¥]*|true|false)$"
)
_LIKE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"


class Cells(NamedTuple):
    # Numbers, or for a column of text, places in `labels`.
    values: Array
    labels: Sequence[Any] = ()


class Table:
    """The named columns of a CSV or Parquet file.

    Blank rows are left out. Messages count rows as a spreadsheet does.
    """

    def __init__(
        self, path: str, names: Sequence[str], texts: Sequence[str] = (), time: str | None = None
    ) -> None:
        """`texts` are read as text whatever they look like, and `time` may hold dates."""
        self.path, self.time, self.rows = path, time, 0
        self._first_row, self._blank_rows, self._has_commas = 1, list[Array](), False
        self._is_text, self._has_dates = dict.fromkeys(texts, True), False
        # Where a decimal point was first seen, and for each column a comma and whether it is clear.
        self._point: str | None = None
        self._commas, self._decimal_commas = dict[str, str](), set[str]()
        self._chunks: dict[str, list[Any]] = {name: [] for name in names}
        try:
            for batch in self._batches(Path(path).expanduser(), names):
                self._add(dict(zip(names, batch.columns, strict=True)))
        except UnicodeDecodeError:
            raise self.refusal("is not UTF-8 text. Save it as CSV UTF-8, or Parquet") from None
        except (pa.ArrowException, csv.Error, OSError) as error:
            raise self.refusal(f"cannot be read ({str(error).splitlines()[0][:200]})") from None
        if not self.rows:
            raise self.refusal("has no rows")
        self._check_decimal_marks()

    def refusal(self, what: str) -> UserError:
        return UserError(f"env.logs: {self.path} {what}.")

    def place(self, row: int, name: str) -> str:
        """Name a cell for a message. Its `row` counts from 0, and leaves blank ones out."""
        blank = sum(int((before <= row).sum()) for before in self._blank_rows)
        return f"row {self._first_row + row + blank}, column {name!r}"

    def column(self, name: str) -> Cells:
        if not self._is_text[name]:
            return Cells(np.concatenate(self._chunks[name]))
        column = pa.chunked_array(self._chunks[name]).unify_dictionaries()
        indices = np.concatenate([chunk.indices.to_numpy() for chunk in column.chunks])
        return Cells(indices, column.chunk(0).dictionary.to_pylist())

    def numbers(self, name: str) -> Array:
        values, labels = self.column(name)
        if labels:
            raise self._not_a_number(labels[values[0]], 0, name)
        return values

    def _batches(self, path: Path, names: Sequence[str]) -> Iterator[Any]:
        if path.suffix.lower() in (".parquet", ".pq"):
            file = pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20)
            header = file.schema_arrow.names
            columns = [header[place] for place in self._find(names, header)]
            yield from (batch.select(columns) for batch in file.iter_batches(columns=columns))
            return
        separator, above, header = self._header(path, names)
        self._first_row, self._has_commas = above + 2, separator != ","
        columns = list(map(str, self._find(names, header)))
        numbered = list(map(str, range(len(header))))
        yield from pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**22, skip_rows=above + 1, column_names=numbered
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: (
                    "error" if row.text.strip(f" {separator}") else "skip"
                ),
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=columns, column_types=dict.fromkeys(columns, pa.string())
            ),
        )

    def _header(self, path: Path, names: Sequence[str]) -> tuple[str, int, list[str]]:
        """The first row that has most of the names: its separator, the lines above, its cells."""
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, _ROWS_SEARCHED))
        rows = [
            (separator, above, next(csv.reader([line], delimiter=separator), []))
            for above, line in enumerate(lines)
            for separator in SEPARATORS
        ]
        if not rows:
            raise self.refusal("is empty")
        wanted = set(map(_folded, names))
        return max(rows, key=lambda row: (len(wanted & set(map(_folded, row[2]))), len(row[2])))

    def _find(self, names: Sequence[str], header: Sequence[str]) -> list[int]:
        places = []
        for name in names:
            found = [n for n, cell in enumerate(header) if cell.strip() == name]
            found = found or [n for n, cell in enumerate(header) if _folded(cell) == _folded(name)]
            if len(found) > 1:
                raise self.refusal(f"has {len(found)} columns that are called {name!r}")
            if not found:
                raise self.refusal(f"has no column {name!r}. {suggest(name, header)}".rstrip("."))
            places += found
        return places

    def _add(self, batch: dict[str, Any]) -> None:
        batch = {name: _trimmed(cells) for name, cells in batch.items()}
        is_empty = np.array([_is_empty(cells) for cells in batch.values()])
        if (is_blank := is_empty.all(axis=0)).any():
            blank = np.flatnonzero(is_blank)
            self._blank_rows.append(self.rows + blank - np.arange(len(blank)))
            batch = {name: cells.filter(~is_blank) for name, cells in batch.items()}
            is_empty = is_empty[:, ~is_blank]
        if is_empty.any():
            row, column = np.argwhere(is_empty.T)[0]
            place = self.place(self.rows + row, list(batch)[column])
            raise self.refusal(f"has an empty cell at {place}. Fill it, or leave its episode out")
        if count := is_empty.shape[1]:
            for name, cells in batch.items():
                self._chunks[name].append(self._converted(name, cells))
            self.rows += count

    def _converted(self, name: str, cells: Any) -> Any:
        is_words = cells.type == pa.string() and name not in self._is_text and _is_words(cells)
        if name == self.time and not self.rows:
            self._has_dates = is_words or pa.types.is_temporal(cells.type)
        if name == self.time and self._has_dates:
            return self._seconds(name, cells)
        if self._is_text.setdefault(name, is_words):
            return cells.dictionary_encode()
        if cells.type == pa.string():
            cells = self._parsed(name, cells)
        elif pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
            raise self.refusal(f"has {cells.type} in column {name!r}, and not numbers or text")
        is_single = cells.type == pa.float32()
        values = (cells if is_single else cells.cast(pa.float64(), safe=False)).to_numpy()
        if not (is_usable := abs(values) <= np.finfo(np.float32).max).all():
            row = int(is_usable.argmin())
            raise self._not_a_number(str(values[row]), self.rows + row, name)
        return values

    def _seconds(self, name: str, cells: Any) -> Array:
        self._is_text[name] = False
        is_text = cells.type == pa.string()
        has_zone = is_text and pc.match_substring_regex(cells[0], r":.*[-+Z]").as_py()
        kind = pa.timestamp("us", "UTC" if has_zone else None)
        try:
            return np.asarray(cells.cast(kind, safe=False).cast(pa.int64())) / 1e6
        except pa.ArrowInvalid:
            row = _first_failure(cells, kind)
            raise self.refusal(
                f"has {cells[row].as_py()!r} at {self.place(self.rows + row, name)}. A time must "
                "be a number, or a date such as 2026-01-31 14:30, whose day and month are clear"
            ) from None

    def _parsed(self, name: str, cells: Any) -> Any:
        original = cells
        if self._has_commas:
            cells = self._with_points(name, cells)
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            for word, digit in (("(?i)^false$", "0"), ("(?i)^true$", "1")):
                cells = pc.replace_substring_regex(cells, word, digit)
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            row = _first_failure(cells, pa.float64())
            raise self._not_a_number(original[row].as_py(), self.rows + row, name) from None

    def _with_points(self, name: str, cells: Any) -> Any:
        """Turn decimal commas into points, where commas do not separate cells."""

        def first_with(mark: str) -> str | None:
            row = pc.index(pc.match_substring(cells, mark), True).as_py()
            return None if row < 0 else f"{cells[row]} at {self.place(self.rows + row, name)}"

        self._point = self._point or first_with(".")
        if not (comma := first_with(",")):
            return cells
        self._commas.setdefault(name, comma)
        if name not in self._decimal_commas:
            with_comma = cells.filter(pc.match_substring(cells, ","))
            if not pc.all(pc.match_substring_regex(with_comma, _LIKE_THOUSANDS)).as_py():
                self._decimal_commas.add(name)
        return pc.replace_substring(cells, ",", ".")

    def _check_decimal_marks(self) -> None:
        if not (comma := next(iter(self._commas.values()), None)):
            return
        remedy = "Save its numbers with a decimal point, and no separator of thousands"
        if self._point:
            raise self.refusal(f"has both {comma} and {self._point}. {remedy}")
        if not self._decimal_commas:
            raise self.refusal(f"has {comma}, whose comma may mean either. {remedy}")

    def _not_a_number(self, cell: str, row: int, name: str) -> UserError:
        return self.refusal(
            f"has {cell[:40]!r} at {self.place(row, name)}, where it needs a plain, finite number"
        )


def _folded(name: str) -> str:
    return name.strip().casefold()


def _trimmed(cells: Any) -> Any:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        return pc.ascii_trim_whitespace(cells.cast(pa.string()))
    return cells


def _is_empty(cells: Any) -> Array:
    if cells.type == pa.string():
        return np.asarray(pc.equal(pc.binary_length(cells), 0).fill_null(True))
    return np.asarray(cells.is_null(nan_is_null=True))


def _is_words(cells: Any) -> bool:
    """Whether most of the first distinct values are nothing like a number."""
    distinct = cells[:1000].unique()
    numbers = pc.sum(pc.match_substring_regex(distinct, _LIKE_A_NUMBER)).as_py()
    return bool(2 * numbers < len(distinct))


def _first_failure(cells: Any, kind: Any) -> int:
    """The first cell that cannot be cast, by bisection."""
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].cast(kind)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low
