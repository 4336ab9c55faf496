"""A study's folder: a project whose dvc.yaml trains a matrix of tasks, experiments and seeds.

artifacts/config/CELL/   what build-env resolved for each cell, as train.yaml and evaluate.yaml
artifacts/runs/CELL/     artifacts/tests/CELL/     artifacts/report/
"""

import itertools
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tidyrl.config.yaml_files import read_yaml
from tidyrl.core.errors import UserError
from tidyrl.runs.result import Result
from tidyrl.runs.run_folder import RunFolder, runs_in
from tidyrl.support.files import read_json

AXES = ("task", "experiment", "seed")
MOST_CELLS = 2000


@dataclass(frozen=True)
class Cell:
    # By axis, in the matrix's order.
    overrides: dict[str, Any]
    artifacts: Path

    @property
    def name(self) -> str:
        """The cell's name, as DVC's ${key} has it."""
        return "-".join(map(str, self.overrides.values()))

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.artifacts / "runs" / self.name)

    def resolved(self, stage: str) -> dict[str, Any]:
        return read_yaml(self.artifacts / "config" / self.name / f"{stage}.yaml")

    def result(self) -> Result:
        from tidyrl.tracking.results import result_in, unfinished_result, with_test

        if not self.run.is_finished:
            return unfinished_result(self.name, self.settings())
        result = replace(result_in(self.run), name=self.name)
        test = self.artifacts / "tests" / self.name / "metrics.json"
        return with_test(result, read_json(test).get) if test.exists() else result

    def settings(self) -> dict[str, Any]:
        """The cell's settings as its run's record has them, less the keys that change no result."""
        resolved = self.resolved("train")
        return {k: v for k, v in resolved.items() if k not in ("overrides", "stamp", "trust")}


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.artifacts = path, path / "artifacts"
        self.report = self.artifacts / "report"

    def matrix(self) -> Any:
        train = read_yaml(self.path / "dvc.yaml").get("stages", {}).get("train")
        return train.get("matrix") if isinstance(train, dict) else None

    def cells(self) -> list[Cell]:
        matrix = self.matrix()
        if not isinstance(matrix, dict) or set(matrix) != set(AXES):
            raise UserError(f"dvc.yaml: the train stage needs a matrix of {', '.join(AXES)}.")
        for axis, values in matrix.items():
            names = list(map(str, values)) if isinstance(values, list) else []
            if not names or not all(re.fullmatch(r"[\w.-]+", name) for name in names):
                raise UserError(
                    f"dvc.yaml: {axis} must be a list of plain names, as in [a, b] or [0, 1]. "
                    "An env of your own needs a preset in conf/task."
                )
            if len(set(names)) < len(names):
                raise UserError(f"dvc.yaml: {axis} lists a value twice.")
        if (size := math.prod(map(len, matrix.values()))) > MOST_CELLS:
            raise UserError(f"dvc.yaml: the matrix has {size:,} runs. The limit is {MOST_CELLS:,}.")
        return [
            Cell(dict(zip(matrix, values, strict=True)), self.artifacts)
            for values in itertools.product(*matrix.values())
        ]

    def dropped(self) -> list[str]:
        """The cells that have been trained, and are no longer in the matrix."""
        lock = self.path / "dvc.lock"
        stages = re.findall(r"^  train@(\S+):", lock.read_text(), re.M) if lock.exists() else []
        folders = [run.path.name for run in runs_in(self.artifacts / "runs")]
        return sorted({*stages, *folders} - {cell.name for cell in self.cells()})


def study_at(ref: str) -> StudyFolder | None:
    """The study, if `ref` is its folder, or its artifacts/, runs/ or report/."""
    path = Path(ref).expanduser()
    if path.name in ("runs", "report"):
        path = path.parent
    if path.name == "artifacts":
        path = path.parent
    study = StudyFolder(path)
    return study if (path / "dvc.yaml").is_file() and study.matrix() else None
