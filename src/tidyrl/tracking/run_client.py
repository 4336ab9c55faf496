"""All that a training run asks of MLflow, in plain values that another process can send."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow.entities import Metric

from tidyrl.core.step import Array
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.files import digest
from tidyrl.tracking.errors import tracking_errors, without_passwords
from tidyrl.tracking.logged_model import log_model
from tidyrl.tracking.run_results import log_datasets, log_results, log_run_folder
from tidyrl.tracking.run_tags import Naming, name_of
from tidyrl.tracking.store import Store, as_params, safe_name


class RunClient:
    """All that a trainer asks of MLflow.

    `open` comes first, and the other methods are about the run that it has found.
    """

    store: Store
    run_id: str

    def __init__(self) -> None:
        # The steps that MLflow has of each metric; None when that must be asked.
        self.logged: dict[str, set[int]] | None = None

    @tracking_errors()
    def open(
        self, run_spec: RunSpec, known_as: str, name: str | Naming, tags: Mapping[str, str]
    ) -> str:
        """Find the run of this record, or create it. Returns its id."""
        store = self.store = Store()
        found = [run.info.run_id for run in store.tagged("tidyrl.token", run_spec.token)]
        run_id = self.run_id = found[0] if found else self._create(run_spec, name)
        # Checkpoints may name the token, or a run that has been deleted.
        earlier = {"tidyrl.stands_for": known_as} if known_as != run_id else {}
        store.describe(run_id, run_spec.settings, {**tags, **earlier})
        log_datasets(store, run_id, run_spec)
        store.client.update_run(run_id, status="RUNNING")
        if "tidyrl.stopped_by" in store.client.get_run(run_id).data.tags:
            store.client.delete_tag(run_id, "tidyrl.stopped_by")
        return self.run_id

    def _create(self, run_spec: RunSpec, naming: str | Naming) -> str:
        """Create the run.

        A name that is made here gets a number if it is taken, as in `NAME #2`.
        """
        store, marks = self.store, {"tidyrl.token": run_spec.token, "tidyrl.kind": "train"}
        if isinstance(naming, str):
            return store.create(naming, marks)
        shown = changes_first(store, naming.overrides) if naming.changes_first else naming.overrides
        name = ": ".join(filter(None, [naming.label, name_of(run_spec.settings, shown)]))
        key = digest(name)[:12]
        if namesakes := len(store.tagged("tidyrl.name", key)):
            name += f" #{namesakes + 1}"
        return store.create(name, {**marks, "tidyrl.name": key})

    @tracking_errors()
    def check_artifact_store(self) -> None:
        self.store.check_artifact_store(self.run_id)

    @tracking_errors()
    def is_deleted(self) -> bool:
        return self.store.get(self.run_id) is None

    @tracking_errors()
    def log_metrics(self, points: Sequence[tuple[str, float, int, int]]) -> None:
        """Log points, each a name, a value, a time in ms and a step.

        Steps that MLflow has are left out.
        """
        logged = self._ask_logged() if self.logged is None else self.logged
        self.logged = None  # A batch that fails may still have arrived.
        metrics = [Metric(safe_name(name), *rest) for name, *rest in points]
        if new := [metric for metric in metrics if metric.step not in logged.get(metric.key, ())]:
            self.store.client.log_batch(self.run_id, metrics=new)
        self.logged = logged

    def _ask_logged(self) -> dict[str, set[int]]:
        client = self.store.client
        return {
            name: {metric.step for metric in client.get_metric_history(self.run_id, name)}
            for name in client.get_run(self.run_id).data.metrics
        }

    @tracking_errors()
    def log_file(self, path: Path, place: str) -> None:
        self.store.client.log_artifact(self.run_id, str(path), place)

    @tracking_errors()
    def deliver(self, folder: Path, summary: Mapping[str, Any], with_buffer: bool) -> None:
        """Send the finished run's folder."""
        log_run_folder(self.store, self.run_id, folder, with_buffer)
        log_results(self.store, self.run_id, summary)

    def log_model(
        self,
        checkpoint: Checkpoint,
        graphs: Sequence[bytes],
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
    ) -> None:
        log_model(checkpoint, graphs, inputs, outputs)

    @tracking_errors()
    def end(self, status: str, cause: str | None) -> None:
        if cause:
            cause = without_passwords(cause)[:2000]
            self.store.client.set_tag(self.run_id, "tidyrl.stopped_by", cause)
        self.store.client.set_terminated(self.run_id, status)

    def url(self) -> str:
        return self.store.url_of(self.run_id)


def changes_first(store: Store, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides, beginning with those that the latest training run did not have."""
    latest = store.client.search_runs(
        [store.experiment], "tags.`tidyrl.kind` = 'train'", max_results=1
    )
    had = latest[0].data.params if latest else {}
    changed = {k: v for k, v in overrides.items() if not as_params({k: v}).items() <= had.items()}
    return changed | dict(overrides)
