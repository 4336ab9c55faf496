"""Reading finished runs back from MLflow or from their folders, to compare them."""

import json
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mlflow.entities import Run

from tidyrl.checkpoints.run_folder import SUMMARY, RunFolder, runs_in
from tidyrl.core.errors import UserError, suggest
from tidyrl.core.results import MISSING_RATE
from tidyrl.evaluation.comparison import HASHED, Curve, Result
from tidyrl.provenance.identity import free_keys, identity_of
from tidyrl.support.files import digest, read_json
from tidyrl.tracking.attachments import fullness
from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.refs import find_run, is_registered
from tidyrl.tracking.registry import find_version
from tidyrl.tracking.store import Store, as_params, legal_characters, safe_name, store_exists
from tidyrl.tracking.sweeps import finished_children, is_trained


class _Finished(NamedTuple):
    """A finished run, in the store or in a folder."""

    run_id: str
    name: str
    began: float
    settings: dict[str, str]
    best: dict[str, Any]
    best_by: str
    source: Run | RunFolder


def read_results(refs: Sequence[str], metric: str | None) -> tuple[list[Result], str]:
    """The runs' results, oldest first, and the metric: by default what picked their checkpoints."""
    open_store = cache(Store)
    with tracking_errors():
        runs = {run.run_id: run for ref in refs for run in _runs_of(open_store, ref)}
        if not runs:
            raise UserError("None of these runs has finished, so there is nothing to compare.")
        metric = _choose_metric(list(runs.values()), metric)
        name = metric.removeprefix("-")
        stored = [run.source for run in runs.values() if isinstance(run.source, Run)]
        tests = _test_scores(open_store(), stored, name) if stored else {}
        # A repeat of a run has the same weights in the same env, and so the same test score.
        shared = {
            _key(runs[run_id], weights): v
            for (run_id, weights), v in tests.items()
            if run_id in runs
        }
        results = [
            Result(
                run_id=run.run_id,
                name=run.name,
                settings=run.settings,
                validation=run.best["validation"].get(name),
                test=shared.get(_key(run, run.best["weights_sha256"])),
                curve=_curve(open_store, run.source, f"validation/{name}"),
                missing=run.best["validation"].get(name + MISSING_RATE, 0.0),
            )
            for run in sorted(runs.values(), key=lambda run: run.began)
        ]
    return results, metric


def _key(run: _Finished, weights_sha256: str) -> str:
    return digest([run.settings, weights_sha256])


def _runs_of(open_store: Callable[[], Store], ref: str) -> list[_Finished]:
    if is_registered(ref):
        return _runs_of(open_store, str(find_version(open_store(), ref, "compare").run_id))
    if os.path.exists(os.path.expanduser(ref)) or not ref.isalnum():
        folders = runs_in(Path(ref)) or [find_run(ref, "compare")]
        return [_of_folder(open_store() if store_exists() else None, each) for each in folders]
    store = open_store()
    if (run := store.find(ref)) is None:
        raise UserError(f"MLflow has no run or sweep {ref}. Check the id and MLFLOW_TRACKING_URI.")
    if run.data.tags.get("tidyrl.kind") in ("sweep", None):  # A user's own run may have children.
        return list(map(_of_run, finished_children(store, run)))
    if not is_trained(run):
        raise UserError(f"{ref} is no finished training run. Finish it, or leave it out.")
    return [_of_run(run)]


def _of_run(run: Run) -> _Finished:
    """Its settings are its identity without the machine. Earlier releases tagged less of that."""
    tags, info = run.data.tags, run.info
    hashes = {key: tags[f"tidyrl.{key}"] for key in HASHED if f"tidyrl.{key}" in tags}
    best, best_by = json.loads(tags["tidyrl.best"]), tags["tidyrl.best_by"]
    began, portable = info.start_time / 1000, tags.get("tidyrl.portable") == "true"
    settings = _that_matter(run.data.params | hashes, portable)
    return _Finished(info.run_id, info.run_name, began, settings, best, best_by, run)


def _of_folder(store: Store | None, folder: RunFolder) -> _Finished:
    """The store is preferred where it has the run, because it also knows its evaluations."""
    if not folder.is_finished:
        raise UserError(f"{folder.path} is no finished training run. Finish it, or leave it out.")
    record, summary = folder.record(), folder.path / SUMMARY
    if store and (run := store.find(record.run_id)) and is_trained(run):
        return _of_run(run)
    settings = _that_matter(
        as_params(record.settings) | identity_of(record).hashes(), record.portable
    )
    best, best_by = folder.checkpoint("final").history().best, read_json(summary)["best_by"]
    name, began = os.path.relpath(folder.path), summary.stat().st_mtime
    return _Finished(record.run_id, name, began, settings, dict(best), best_by, folder)


def _that_matter(settings: dict[str, str], portable: bool) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key not in free_keys(portable)}


def _choose_metric(runs: Sequence[_Finished], given: str | None) -> str:
    ranked_by = {run.best_by for run in runs}
    own = [run.best["validation"].get("return") for run in runs]
    by_default = all("own_return" in run.best or run.best_by == "return" for run in runs)
    if by_default and len(set(own)) > 1:  # The env's own return varies after all.
        ranked_by = {"return"}
    if given is None and len(ranked_by) > 1:
        raise UserError(f"The runs were ranked by {sorted(ranked_by)}. Choose one with --metric.")
    metric = (given or ranked_by.pop()).replace("validation/", "")
    shared = set.intersection(*(_validated(run) for run in runs))
    if metric.removeprefix("-") not in shared:
        metric = metric.removesuffix("_mean").removesuffix("_rate")
    if (name := metric.removeprefix("-")) not in shared:
        raise UserError(f"--metric: not every run validated {name!r}. {suggest(name, shared)}")
    return metric


def _validated(run: _Finished) -> set[str]:
    """The names of its results, also those for which no episode gave a number."""
    return {name.removesuffix(MISSING_RATE) for name in run.best["validation"]}


def _test_scores(store: Store, runs: Sequence[Run], name: str) -> dict[tuple[str, str], float]:
    """By run and hash of weights: the fullest whole result on the unchanged test split."""
    scores = {}
    for experiment in {run.info.experiment_id for run in runs}:
        for run in sorted(store.tagged("tidyrl.test_split", "true", experiment), key=fullness):
            if _stored_name(run, f"test/{name}_missing") in run.data.metrics:
                continue
            for key in (_stored_name(run, f"test/{name}_{end}") for end in ("mean", "rate")):
                if key in run.data.metrics:
                    tags = run.data.tags
                    scores[tags["mlflow.parentRunId"], tags["tidyrl.evaluated_weights"]] = (
                        run.data.metrics[key]
                    )
    return scores


def _stored_name(run: Run, metric: str) -> str:
    earlier = legal_characters(metric)
    return safe_name(metric) if safe_name(metric) in run.data.metrics else earlier


def _curve(open_store: Callable[[], Store], run: Run | RunFolder, metric: str) -> Curve:
    if isinstance(run, RunFolder):
        rows = run.checkpoint("final").history().curves
        return [(int(row["step"]), row[metric]) for row in rows if metric in row]
    history = open_store().client.get_metric_history(run.info.run_id, _stored_name(run, metric))
    return sorted((each.step, each.value) for each in history)
