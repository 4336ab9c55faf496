"""Training inside a caller's own `mlflow.start_run()`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tidyrl.support.startup import environment_variable


@contextmanager
def under_active_run() -> Iterator[dict[str, str]]:
    """Use the caller's active run's experiment in this block. Yields the tags of a child run."""
    mlflow = sys.modules.get("mlflow")  # Without it, nobody has started a run.
    if mlflow is None or (active := mlflow.active_run()) is None:
        yield {}
        return
    # `mlflow.set_tracking_uri` sets MLFLOW_TRACKING_URI, so the store is the same already.
    with environment_variable("MLFLOW_EXPERIMENT_ID", active.info.experiment_id):
        yield {"mlflow.parentRunId": active.info.run_id}
