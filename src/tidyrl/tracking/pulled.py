"""Giving the local store the runs that `dvc pull` has brought."""

from contextlib import suppress
from pathlib import Path

from tidyrl.core.errors import TidyError
from tidyrl.provenance.allowlist import trained_here
from tidyrl.runs.run_folder import RunFolder, runs_in


def pipeline_runs(artifacts: Path) -> list[RunFolder]:
    return [run for folder in ("", "seeds", "runs") for run in runs_in(artifacts / folder)]


def import_pulled_runs(artifacts: Path) -> None:
    for run in pipeline_runs(artifacts):
        with suppress(TidyError):  # The first stage to need it says what is wrong.
            if not trained_here(checkpoint := run.checkpoint("best")):
                from tidyrl.tracking.errors import tracking_errors
                from tidyrl.tracking.mlflow_runs import mlflow_run_for
                from tidyrl.tracking.store import Store

                with tracking_errors():
                    mlflow_run_for(Store(), checkpoint)
