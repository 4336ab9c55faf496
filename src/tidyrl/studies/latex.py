"""A study's table for a paper: a row for each group, and a column for each problem."""

from collections.abc import Sequence

from tidyrl.studies.groups import Split
from tidyrl.studies.study import Study
from tidyrl.studies.tables import LEGEND, Row, estimate

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
)


def latex_table(study: Study, results: Sequence[Row], aggregate: Sequence[Row]) -> str:
    """The study's table in LaTeX.

    Of the test scores if every run has one. A figure is bold only where its group is ahead.
    """
    is_tested = all("test" in ranking.verdicts for ranking in study.rankings)
    split: Split = "test" if is_tested else "validation"
    prefix = "test_" if is_tested else ""
    columns = []
    for ranking in study.rankings:
        problem = ranking.problem
        heading = _text(problem.name) + (r" $\downarrow$" if problem.sign < 0 else "")
        rows = {row["group"]: row for row in results if row["task"] == problem.name}
        columns.append((heading, rows, f"{prefix}mean", ranking.verdicts[split].winner))
    if aggregate:
        rows = {row["group"]: row for row in aggregate}
        columns.append(("Normalised IQM", rows, f"{prefix}iqm", study.verdicts[split].winner))

    labels = dict.fromkeys(row["group"] for row in (*aggregate, *results))
    body = [
        [_text(label)]
        + [_cell(rows.get(label, {}), name, label == winner) for _, rows, name, winner in columns]
        for label in labels
    ]
    return "\n".join(
        [
            f"% The mean over seeds of each best checkpoint's {split} score. {study.normalisation}",
            f"% {LEGEND} Bold is surely ahead.",
            rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
            r"\hline",
            _line(["", *(column[0] for column in columns)]),
            r"\hline",
            *map(_line, body),
            r"\hline",
            "\\end{tabular}\n",
        ]
    )


def _cell(row: Row, name: str, is_ahead: bool) -> str:
    if name not in row:
        return "--"
    value, _, spread = estimate(row, name, 3).replace("-", "$-$").partition(" ")
    absent = [f"{row[key]} {key}" for key in ("failed", "unfinished", "missing") if row[key]]
    remarks = ", ".join(filter(None, [spread, *absent]))
    value = rf"\textbf{{{value}}}" if is_ahead else value
    return rf"{value} {{\scriptsize {remarks}}}" if remarks else value


def _text(text: str) -> str:
    """Escape a text, in braces, since a row that began with [ or * would be an option
    of the last.
    """
    return f"{{{text.translate(_ESCAPES)}}}"


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
