"""Whether a report's files say what its evidence does."""

import csv
import math
import re
import tempfile
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from tidyrl.studies.evidence import Evidence
from tidyrl.studies.report import Report

_PICTURE = re.compile(r"data:image/[^\"]*")


def table_differences(folder: Path, evidence: Evidence) -> tuple[list[str], list[str]]:
    """What differs, and the figures that could not be checked, since libraries draw differently."""
    differences, figures = [], []
    with tempfile.TemporaryDirectory(prefix="tidyrl-report-") as name:
        Report(evidence.study()).write(Path(name))
        for ours in sorted(Path(name).iterdir()):
            theirs = folder / ours.name
            if not theirs.is_file():
                differences.append(f"{theirs} is gone")
            elif ours.stem == "figure":
                if ours.read_bytes() != theirs.read_bytes():
                    figures.append(str(theirs))
            else:
                compare = _cells if ours.suffix == ".csv" else _lines
                differences += list(compare(theirs, ours))[:3]
    return differences, figures


def _text(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig", errors="replace").splitlines()


def _cells(theirs: Path, ours: Path) -> Iterator[str]:
    written, (header, *rows) = (
        list(filter(None, csv.reader(_text(theirs)))),
        csv.reader(_text(ours)),
    )
    if len(written) != len(rows) + 1:
        yield f"{theirs} has {len(written) - 1} rows, where its runs give {len(rows)}"
        return
    for line, (found, due) in enumerate(zip(written, [header, *rows], strict=True), start=1):
        for column, cell, right in zip_longest(header, found, due, fillvalue=""):
            if not _is_same(cell, right):
                yield f"{theirs}, line {line}: {column} is {cell!r}, where its runs give {right!r}"


def _is_same(cell: str, right: str) -> bool:
    """Whether a cell is right. Another machine may round an interval's last digits differently."""
    try:
        return cell == right or math.isclose(float(cell), float(right), rel_tol=1e-11)
    except ValueError:
        return False


def _lines(theirs: Path, ours: Path) -> Iterator[str]:
    pairs = zip_longest(_text(theirs), _text(ours), fillvalue="")
    for line, (found, due) in enumerate(pairs, start=1):
        if _PICTURE.sub("", found) != _PICTURE.sub("", due):
            yield f"{theirs}, line {line} is not what its runs give"
