"""Giving the local store the runs that `dvc pull` has brought."""

from contextlib import suppress
from pathlib import Path

from tidyrl.checkpoints.run_folder import RunFolder, runs_in
from tidyrl.core.errors import TidyError
from tidyrl.provenance.origin import trained_here


def pipeline_runs(artifacts: Path) -> list[RunFolder]:
    return [run for folder in ("", "seeds", "runs") for run in runs_in(artifacts / folder)]


def rebuild_pulled(artifacts: Path) -> None:
    for run in pipeline_runs(artifacts):
        with suppress(TidyError):  # The first stage to need it says what is wrong.
            if not trained_here(checkpoint := run.checkpoint("best")):
                from tidyrl.tracking.errors import tracking_errors
                from tidyrl.tracking.homes import home_of
                from tidyrl.tracking.store import Store

                with tracking_errors():
                    home_of(Store(), checkpoint)
