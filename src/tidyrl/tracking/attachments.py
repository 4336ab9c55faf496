"""What later stages add to a training run in MLflow."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from mlflow.entities import Metric, Run

from tidyrl.provenance.identity import identity_of
from tidyrl.runs import migrations
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.files import read_json
from tidyrl.support.nested import flatten
from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.mlflow_runs import mlflow_run_for
from tidyrl.tracking.run_results import log_model_scores
from tidyrl.tracking.store import Store, safe_name

REPLAY = "pictures/replay.gif"


def log_evaluation(
    checkpoint: Checkpoint | None,
    settings: Mapping[str, Any],
    metrics: Mapping[str, Any],
    out: Path,
    files: Sequence[str],
    plain: bool,
) -> None:
    """Log an evaluation as a child run, because a run's params cannot change.

    A `plain` one is greedy play on the unchanged test split.
    """
    store, tags = Store(), {"tidyrl.kind": "evaluate", "mlflow.source.name": "tidyrl evaluate"}
    name, step, prefix = f"evaluate {settings['policy'] or settings['task']}", 0, "test"
    with tracking_errors():
        if checkpoint and settings["policy"]:  # The checkpoint lent its env, and did not play.
            tags["tidyrl.env_of_run"] = checkpoint.run_id
        elif checkpoint:
            home = store.client.get_run(mlflow_run_for(store, checkpoint))
            name, step, prefix = f"evaluate {home.info.run_name}", checkpoint.step, "evaluation"
            tags |= {
                "mlflow.parentRunId": home.info.run_id,
                "tidyrl.evaluated_weights": checkpoint.weights_sha256,
            }
            if plain:
                tags["tidyrl.test_split"] = "true"
                _show_on_run(
                    store, home, checkpoint, metrics, out / REPLAY if REPLAY in files else None
                )
        if checkpoint and settings["eval"]["env"] == "current":
            name, tags["tidyrl.env"] = f"{name} in today's env", "current"
        _log_child(store, name, tags, settings, _metrics(prefix, metrics, step), out, files)


def _show_on_run(
    store: Store,
    run: Run,
    checkpoint: Checkpoint,
    metrics: Mapping[str, Any],
    replay: Path | None,
) -> None:
    """Show the best checkpoint's replay and fullest test on the training run, and on its models."""
    run_id, best = run.info.run_id, json.loads(run.data.tags.get("tidyrl.best", "{}"))
    if best.get("weights_sha256") != checkpoint.weights_sha256:
        return
    if replay:
        store.client.log_artifact(run_id, str(replay))
    if metrics["episodes"] >= run.data.metrics.get("test/episodes", 0):
        own = {k: v for k, v in metrics.items() if not isinstance(v, Mapping)}
        store.client.log_batch(run_id, _metrics("test", own, checkpoint.step))
        log_model_scores(store, run_id)


def fullness(evaluation: Run) -> tuple[float, int]:
    """What ranks evaluations: the one with the most episodes counts, and then the latest."""
    metrics = evaluation.data.metrics
    episodes = metrics.get(f"{migrations.evaluation_prefix(metrics)}episodes", 0)
    return episodes, evaluation.info.start_time


def fullest_test(checkpoint: Checkpoint) -> tuple[dict[str, Any], dict[str, str]]:
    """The metrics.json of a checkpoint's fullest plain evaluation, and the UI's link to
    each plot.
    """
    store = Store()
    with tracking_errors(), tempfile.TemporaryDirectory() as folder:
        if (home := store.find(checkpoint.run_id)) is None:
            return {}, {}
        weights, experiment = checkpoint.weights_sha256, home.info.experiment_id
        plain = [
            run
            for run in store.tagged("tidyrl.evaluated_weights", weights, experiment)
            if run.data.tags.get("mlflow.parentRunId") == home.info.run_id
            and "tidyrl.test_split" in run.data.tags
            and run.info.status == "FINISHED"
        ]
        if not plain:
            return {}, {}
        run_id = max(plain, key=fullness).info.run_id
        metrics = read_json(Path(store.client.download_artifacts(run_id, "metrics.json", folder)))
        paths = [artifact.path for artifact in store.client.list_artifacts(run_id, "pictures")]
    return metrics, {Path(p).name: f"get-artifact?path={p}&run_uuid={run_id}" for p in paths}


def earlier_attempts(candidate: Checkpoint, pair: str) -> list[dict[str, Any]]:
    """What each earlier promotion of this candidate against this holder asked, oldest first."""
    store = Store()
    with tracking_errors():
        home = store.find(candidate.run_id)
        runs = store.tagged("tidyrl.pair", pair, home.info.experiment_id) if home else []
    return [json.loads(run.data.tags["tidyrl.asked"]) for run in reversed(runs)]


def log_promotion(
    candidate: Checkpoint,
    evidence: Mapping[str, Any],
    pair: str,
    asked: Mapping[str, Any],
    out: Path,
    files: Sequence[str],
) -> None:
    store, settings, promoted = Store(), evidence["settings"], evidence["promoted"]
    with tracking_errors():
        tags = {
            "tidyrl.kind": "promote",
            "tidyrl.promoted": str(promoted).lower(),
            "tidyrl.pair": pair,
            "tidyrl.asked": json.dumps(asked),
            "mlflow.source.name": "tidyrl promote",
            "mlflow.parentRunId": mlflow_run_for(store, candidate),
            "mlflow.note.content": evidence["reason"],
        }
        metrics = _metrics("promotion", evidence["scores"], candidate.step)
        name = f"{'promoted to' if promoted else 'refused'} {settings['name']}@{settings['alias']}"
        run_id = _log_child(store, name, tags, settings, metrics, out, files)
        if promoted:
            version = settings["name"], settings["version_after"]
            store.client.set_model_version_tag(*version, "tidyrl.promotion_run", run_id)


def log_reproduction(
    run_spec: RunSpec,
    verdict: str,
    text: str,
    covered: Sequence[tuple[int, int]],
    asked: Mapping[str, Any],
    checker: Mapping[str, Any],
) -> None:
    """Log a verdict below the run, if the store has it.

    A folder that may be forged never becomes one.
    """
    store = Store()
    with tracking_errors():
        tags = {
            "tidyrl.kind": "reproduce",
            "tidyrl.verdict": verdict,
            "tidyrl.checked_run": run_spec.run_id[:100],
            "tidyrl.identity": identity_of(run_spec).key,
            "tidyrl.covered": ", ".join(f"{first}-{last}" for first, last in covered) or "nothing",
            "mlflow.source.name": "tidyrl reproduce",
            **flatten(checker, "checker."),
        }
        if run_spec.checkpoints:
            tags["tidyrl.checked_weights"] = run_spec.checkpoints[-1]["weights_sha256"][:64]
        if home := store.find(run_spec.run_id):
            tags["mlflow.parentRunId"] = home.info.run_id
        run_id = store.create(f"reproduce: {verdict}", tags)
        store.describe(run_id, asked, {})
        steps = {"steps": sum(last - first for first, last in covered)}
        store.client.log_batch(run_id, _metrics("reproduced", steps, 0))
        store.client.log_text(run_id, f"{text}\n", "verdict.txt")
        store.client.set_terminated(run_id)


def log_exports(checkpoint: Checkpoint, out: Path, files: Sequence[str]) -> None:
    store = Store()
    with tracking_errors():
        under = PurePosixPath(f"export/step-{checkpoint.step}")
        _log_files(store, mlflow_run_for(store, checkpoint), out, files, under)


def _metrics(prefix: str, figures: Mapping[str, Any], step: int) -> list[Metric]:
    now, numbers = int(time.time() * 1000), flatten(figures, f"{prefix}/").items()
    return [Metric(safe_name(k), v, now, step) for k, v in numbers if not isinstance(v, str)]


def _log_child(
    store: Store,
    name: str,
    tags: Mapping[str, str],
    settings: Mapping[str, Any],
    metrics: Sequence[Metric],
    out: Path,
    files: Sequence[str],
) -> str:
    run_id = store.create(name, tags)
    store.describe(run_id, settings, {})
    store.client.log_batch(run_id, metrics)
    _log_files(store, run_id, out, files, PurePosixPath())
    store.client.set_terminated(run_id)
    return run_id


def _log_files(
    store: Store, run_id: str, out: Path, files: Sequence[str], under: PurePosixPath
) -> None:
    """Log these files one by one, because the user may keep files of their own beside them."""
    for name in files:
        folder = (under / name).parent
        store.client.log_artifact(run_id, str(out / name), str(folder) if folder.parts else None)
