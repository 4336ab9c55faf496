"""All that a report was computed from. It lies beside the report, for `reproduce` to check."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tidyrl.core.errors import UserError
from tidyrl.runs.result import Curve, Result
from tidyrl.studies.study import Study, study_of
from tidyrl.support.files import digest, read_json, write_json
from tidyrl.support.nested import from_json, to_json
from tidyrl.user_code.imports import read_source

EVIDENCE = "evidence.json"


@dataclass(frozen=True)
class Options:
    """The options of `compare`."""

    by: list[str] = field(default_factory=list)
    metric: str | None = None
    same: list[str] = field(default_factory=list)
    references: dict[str, tuple[float, float]] | None = None
    # The runs that a study has trained, and has since taken out of its matrix.
    dropped: list[str] = field(default_factory=list)


def statistics_version() -> str:
    """A hash of the code that turns results into a report."""
    paths = sorted(Path(__file__).parent.glob("*.*"))
    return digest([read_source(str(path)).decode() for path in paths])[:12]


@dataclass(frozen=True)
class Evidence:
    runs: Sequence[Result]
    options: Options = field(default_factory=Options)
    version: str = field(default_factory=statistics_version)

    def study(self) -> Study:
        options = self.options
        study = study_of(self.runs, options.by, options.metric, options.same, options.references)
        study.absences += [f"{name} was trained, and is left out" for name in options.dropped]
        return study

    def write(self, folder: Path, study: Study) -> None:
        metrics = drawn_metrics(study)
        runs = [
            {field.name: getattr(run, field.name) for field in fields(run)}
            | {"curve": {name: run.curve(name) for name in metrics if name in run.validation}}
            for run in self.runs
        ]
        document = {"version": self.version, "options": asdict(self.options), "runs": runs}
        write_json(folder / EVIDENCE, to_json(document))


def drawn_metrics(study: Study) -> list[str]:
    return list(dict.fromkeys(ranking.problem.metric for ranking in study.rankings))


def read_evidence(folder: Path) -> Evidence:
    document = from_json(read_json(folder / EVIDENCE))
    try:
        options = TypeAdapter(Options).validate_python(document["options"])
        return Evidence(list(map(_result, document["runs"])), options, str(document["version"]))
    except (ValidationError, KeyError, TypeError):
        raise UserError(f"{folder / EVIDENCE} is damaged. Write the report again.") from None


_RESULT, _CURVES = TypeAdapter(Result), TypeAdapter(dict[str, Curve])


def _result(stored: dict[str, Any]) -> Result:
    curves = _CURVES.validate_python(stored["curve"])
    return _RESULT.validate_python(stored | {"curve": lambda name: curves.get(name, [])})
