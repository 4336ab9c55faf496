"""A study as text for the terminal, and as CSV files, a table, a figure and one page."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from tidyrl.studies import figures, tables
from tidyrl.studies.groups import Split
from tidyrl.studies.latex import latex_table
from tidyrl.studies.study import Study
from tidyrl.studies.verdicts import Verdict
from tidyrl.support.console import readable
from tidyrl.support.files import write_csv


@dataclass
class Section:
    title: str
    table: tables.Table
    verdicts: list[str]
    # Takes whether it is for a narrow screen.
    draw: Callable[[bool], Figure] | None


class Report:
    def __init__(self, study: Study) -> None:
        self.study, self.sections, colours = study, [], figures.colours_of(study)
        self.results: list[tables.Row] = []
        self.aggregate = tables.aggregate_rows(study.methods)
        for ranking in study.rankings:
            problem, rows = ranking.problem, tables.result_rows(ranking)
            order = "lower is better" if problem.sign < 0 else "higher is better"
            self.results += rows
            self.sections.append(
                Section(
                    f"{problem.name}, by validation {problem.metric} ({order})",
                    tables.result_table(rows),
                    in_words(ranking.verdicts),
                    partial(figures.problem_figure, ranking, colours),
                )
            )
        if len(study.rankings) > 1:
            self.sections.append(
                Section(
                    f"Across {len(study.rankings)} problems",
                    tables.aggregate_table(self.aggregate),
                    [study.normalisation, *in_words(study.verdicts)],
                    partial(figures.across_figure, study, colours) if study.methods else None,
                )
            )

    def write(self, out: Path) -> None:
        study, runs = self.study, tables.run_rows(self.study)
        write_csv(out / "results.csv", self.results)
        write_csv(out / "runs.csv", runs)
        write_csv(out / "curves.csv", tables.curve_rows(study))
        if self.aggregate:
            write_csv(out / "aggregate.csv", self.aggregate)
        (out / "table.tex").write_bytes(latex_table(study, self.results, self.aggregate).encode())
        figure = figures.paper_figure(study)
        for kind in ("pdf", "svg"):
            (out / f"figure.{kind}").write_bytes(_saved(figure, kind))

        template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
        metrics = dict.fromkeys(ranking.problem.metric for ranking in study.rankings)
        page = jinja2.Template(template, autoescape=True).render(
            metrics=" and ".join(metrics),
            # The conclusion comes last in a terminal, and first on a page.
            sections=[self.sections[-1], *self.sections[:-1]],
            absences=study.absences,
            legend=tables.LEGEND,
            runs=runs,
            readable=readable,
            as_url=_as_url,
        )
        (out / "report.html").write_bytes(page.encode())


def in_words(verdicts: Mapping[Split, Verdict]) -> list[str]:
    """The verdicts in words.

    The test's is left out where it would only repeat that there is none.
    """
    chosen, tested = verdicts["validation"], verdicts.get("test")
    if tested is None or (tested.text == chosen.text and chosen.p is None):
        return [chosen.text]
    return [chosen.text, f"On test: {tested.text}"]


def _saved(figure: Figure, kind: str) -> bytes:
    """Save a figure with no date and no random ids, so that the same study gives the same files."""
    file, date = io.BytesIO(), {"pdf": "CreationDate", "svg": "Date"}[kind]
    # Publishers refuse Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "tidyrl"}):
        figure.savefig(file, format=kind, metadata={date: None})
    return file.getvalue()


def _as_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(_saved(figure, 'svg')).decode()}"
