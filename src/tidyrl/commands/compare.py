"""compare: group runs by their problem and their settings, and say which group is best."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError
from rich import box
from rich.console import Console
from rich.table import Table

from tidyrl.config.yaml_files import read_yaml
from tidyrl.core.errors import UserError
from tidyrl.runs.output import Output
from tidyrl.studies.evidence import Evidence, Options
from tidyrl.studies.matrix import study_at
from tidyrl.studies.report import Report, Section, in_words
from tidyrl.studies.tables import LEGEND
from tidyrl.support.console import say
from tidyrl.support.project import out_folder
from tidyrl.tracking.results import read_results
from tidyrl.tracking.sweeps import attach_report, sweep_folder

PRINTED_ROWS = 30


@dataclass(frozen=True)
class Comparison:
    groups: list[dict[str, Any]]  # the rows of results.csv: by problem, and best first
    aggregate: list[dict[str, Any]]  # the rows of aggregate.csv, best first
    best_run: str | None  # the id of the best run in the best group, if there is one problem
    verdict: str
    out: Path


def compare(
    refs: Sequence[str],
    by: Sequence[str] = (),
    metric: str | None = None,
    same: Sequence[str] = (),
    reference: Path | Mapping[str, Any] | None = None,
    out: Path | None = None,
) -> Comparison:
    references = None if reference is None else _references(reference)
    studies = {ref: found for ref in refs if (found := study_at(ref))}
    runs = [cell.result() for found in studies.values() for cell in found.cells()]
    runs += read_results([ref for ref in refs if ref not in studies])
    dropped = [name for found in studies.values() for name in found.dropped()]
    evidence = Evidence(runs, Options(_keys(by), metric, _keys(same), references, dropped))
    report, out = Report(study := evidence.study()), out_folder(out, "compare")
    with Output(out).claimed() as output:
        report.write(output.staging("compare"))
        evidence.write(output.staging("compare"), study)
        files = output.publish()
    if len(refs) == 1 and (sweep := sweep_folder(refs[0])):
        sweep.note_report(out)

    if len(study.rankings) > 1:
        say(f"These runs are of {len(study.rankings)} problems, whose scores are not comparable.\n")
    for section in report.sections:
        _print(section)
    if study.absences:
        say("\n  ".join(["Not in these scores:", *study.absences[:PRINTED_ROWS]]))
        _say_more(len(study.absences))
    say(f"{LEGEND}\nReport: {out / 'report.html'}")
    attach_report(refs, out, files)
    first, *others = study.rankings
    best_run = None if others else first.groups[0].runs[0].run_id
    verdict = " ".join(in_words(study.verdicts))
    return Comparison(report.results, report.aggregate, best_run, verdict, out)


def _keys(options: Sequence[str]) -> list[str]:
    return [key for option in options for key in option.split(",")]


def _references(given: Path | Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    scores = read_yaml(given) if isinstance(given, Path) else given
    try:
        return TypeAdapter(dict[str, tuple[FiniteFloat, FiniteFloat]]).validate_python(scores)
    except ValidationError as error:
        raise UserError(
            f"--reference: {error.errors()[0]['loc'][0]} needs two scores, which count as 0 and "
            "as 1, as in `cartpole: [22, 500]`."
        ) from None


def _print(section: Section) -> None:
    say(f"{section.title}:")
    if section.table.rows:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for heading in section.table.headings:
            table.add_column(heading, overflow="fold")
        for row in section.table.rows[:PRINTED_ROWS]:
            table.add_row(*row)
        width = None if sys.stdout.isatty() else 200
        Console(markup=False, emoji=False, highlight=False, width=width).print(table)
        _say_more(len(section.table.rows))
    say("\n".join([*section.verdicts, ""]))


def _say_more(rows: int) -> None:
    if rows > PRINTED_ROWS:
        say(f"The other {rows - PRINTED_ROWS} are in the report.")
