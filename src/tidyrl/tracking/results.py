"""Reading runs back from MLflow or from their folders, to compare them."""

import ast
import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from mlflow.entities import Run

from tidyrl.core.errors import UserError
from tidyrl.core.results import MISSING_RATE
from tidyrl.provenance.identity import free_keys, identity_of
from tidyrl.provenance.problem import problem_hashes
from tidyrl.runs import migrations
from tidyrl.runs.result import PROBLEM_HASHES, TRAINING_HASHES, Curve, Result
from tidyrl.runs.run_folder import SUMMARY, RunFolder, run_around, runs_in
from tidyrl.runs.sweep_folder import JobReport, SweepFolder
from tidyrl.support.files import digest, read_json, relative_path
from tidyrl.support.nested import from_json, to_json
from tidyrl.tracking.attachments import fullness
from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.refs import find_run, is_registered
from tidyrl.tracking.registry import find_version
from tidyrl.tracking.store import Store, as_params, legal_characters, safe_name, store_exists
from tidyrl.tracking.sweeps import children_of, failed_jobs, is_trained


def read_results(refs: Sequence[str]) -> list[Result]:
    """Every run that these name, whether it finished or not."""
    reader = _Reader()
    with tracking_errors():
        found = [run for ref in refs for run in reader.runs_of(ref)]
    results = list({run.run_id or digest([run.name, run.began]): run for run in found}.values())
    # A repeat of a run has the same weights in the same env, and so the same test score.
    by_size = sorted(results, key=lambda run: run.test_episodes)
    tests = {_outcome(run): run.test for run in by_size}
    return [replace(run, test=tests[_outcome(run)]) for run in results]


def _outcome(run: Result) -> str:
    return digest([run.settings, run.hashes, run.weights])


class _Reader:
    def __init__(self) -> None:
        self.store: Callable[[], Store] = cache(Store)
        self.tests: Callable[[str], dict[tuple[str, str], Run]] = cache(self._fullest_tests)

    def runs_of(self, ref: str) -> list[Result]:
        if is_registered(ref):
            return self.runs_of(str(find_version(self.store(), ref, "compare").run_id))
        if os.path.exists(path := Path(ref).expanduser()) or not ref.isalnum():
            jobs = [] if run_around(path) else SweepFolder(path).jobs()
            folders = runs_in(path) or ([] if jobs else [find_run(ref, "compare")])
            there = {folder.path.name for folder in folders}
            lost = [job for job in jobs if job.status != "finished" or job.slug not in there]
            return [*map(self._of_folder, folders), *map(_of_job, lost)]
        if (run := self.store().find(ref)) is None:
            raise UserError(f"MLflow has no run or sweep {ref}. Check it and MLFLOW_TRACKING_URI.")
        kind = run.data.tags.get("tidyrl.kind")
        if kind in ("sweep", None):  # A user's own run may have children.
            children = map(self._of_run, children_of(self.store(), run))
            return [*children, *map(_of_job, failed_jobs(self.store(), run))]
        if kind != "train":
            raise UserError(f"{ref} is no training run. Leave it out.")
        return [self._of_run(run)]

    def _of_run(self, run: Run) -> Result:
        tags, info = run.data.tags, run.info
        names = (*TRAINING_HASHES, *PROBLEM_HASHES)
        hashes = {name: tags[f"tidyrl.{name}"] for name in names if f"tidyrl.{name}" in tags}
        hashes = migrations.tagged_hashes(hashes)
        settings = _settings(run.data.params, tags.get("tidyrl.portable") == "true")
        result = Result(info.run_id, info.run_name, settings, hashes, info.start_time / 1000)
        if not is_trained(run):
            cause = tags.get("tidyrl.stopped_by", "").partition("\n")[0]
            has_failed = info.status == "FAILED"
            return replace(result, status="failed" if has_failed else "unfinished", cause=cause)
        result = _finished(result, json.loads(tags["tidyrl.best"]), tags["tidyrl.best_by"])
        if test := self.tests(info.experiment_id).get((info.run_id, result.weights)):
            metrics, prefix = test.data.metrics, migrations.evaluation_prefix(test.data.metrics)
            result = with_test(result, lambda name: metrics.get(_stored(test, prefix + name)))
        return replace(result, curve=cache(partial(self._stored_curve, run)))

    def _of_folder(self, folder: RunFolder) -> Result:
        """A folder's result, with its name and its evaluations if the store knows them."""
        result = result_in(folder)
        run = self.store().find(result.run_id) if store_exists() else None
        if run is None or not is_trained(run):
            return result
        stored = self._of_run(run)
        fuller = max(stored, result, key=lambda each: each.test_episodes)
        return replace(
            result,
            run_id=stored.run_id,
            name=stored.name,
            test=fuller.test,
            test_episodes=fuller.test_episodes,
        )

    def _fullest_tests(self, experiment: str) -> dict[tuple[str, str], Run]:
        """By run and hash of weights: the evaluation with the most episodes, or the latest."""
        plain = self.store().tagged("tidyrl.test_split", "true", experiment)
        return {
            (run.data.tags["mlflow.parentRunId"], run.data.tags["tidyrl.evaluated_weights"]): run
            for run in sorted(plain, key=fullness)
        }

    def _stored_curve(self, run: Run, name: str) -> Curve:
        with tracking_errors():
            metric = _stored(run, f"validation/{name}")
            history = self.store().client.get_metric_history(run.info.run_id, metric)
        return sorted((point.step, point.value) for point in history)


def result_in(folder: RunFolder) -> Result:
    """What a run's folder says of it, with any test that its sweep's folder keeps."""
    run_spec = folder.run_spec()
    settings = _settings(as_params(run_spec.settings), run_spec.portable)
    hashes = identity_of(run_spec).hashes() | problem_hashes(folder, run_spec)
    result = Result(run_spec.run_id, relative_path(folder.path), settings, hashes)
    if not folder.is_finished:
        return replace(result, status="unfinished", began=folder.path.stat().st_mtime)
    history, summary = folder.checkpoint("final").history(), folder.path / SUMMARY

    def curve(name: str) -> Curve:
        key = f"validation/{name}"
        return [(int(row["step"]), row[key]) for row in history.curves if key in row]

    result = _finished(result, history.best, read_json(summary)["best_by"])
    test = SweepFolder(folder.path.parent).test_of(folder.path.name, run_spec.run_id)
    return replace(with_test(result, test.get), began=summary.stat().st_mtime, curve=curve)


def result_of_job(folder: Path, job: JobReport) -> Result:
    """The result of a job that has just run, in the sweep with this folder."""
    if job.status != "finished":
        return _of_job(job)
    return replace(result_in(RunFolder(folder / job.slug)), name=job.name)


def unfinished_result(name: str, settings: Mapping[str, Any]) -> Result:
    return _of_job(JobReport(name, name, 0.0, settings=to_json(settings)))


def _of_job(job: JobReport) -> Result:
    settings = _settings(as_params(from_json(job.settings)), portable=True)
    is_gone = job.status == "finished"
    return Result(
        "",
        job.name,
        settings,
        began=job.began,
        status="missing" if is_gone else job.status,
        cause="its folder is gone" if is_gone else job.error,
    )


def _finished(result: Result, best: Mapping[str, Any], best_by: str) -> Result:
    return replace(
        result,
        score=best_by,
        scored_by_wrappers="own_return" in best,
        validation=best["validation"],
        weights=best["weights_sha256"],
    )


def with_test(result: Result, figure: Callable[[str], float | None]) -> Result:
    """Add a test to a result.

    `figure` looks one up by its name in metrics.json. Results with gaps are left out.
    """
    test = {}
    for name in {name.removesuffix(MISSING_RATE) for name in result.validation}:
        for mean in (figure(f"{name}_rate"), figure(f"{name}_mean")):
            if mean is not None and not figure(f"{name}_missing"):
                test[name] = mean
    return replace(result, test=test, test_episodes=int(figure("episodes") or 0))


def _settings(params: Mapping[str, str], portable: bool) -> dict[str, Any]:
    """The settings that can change a result, as the values that MLflow has turned into text."""
    return {key: _value(text) for key, text in params.items() if key not in free_keys(portable)}


@cache
def _value(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
        return value if str(value) == text else text
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text


def _stored(run: Run, metric: str) -> str:
    return migrations.metric_name(run.data.metrics, safe_name(metric), legal_characters(metric))
