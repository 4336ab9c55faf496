"""Putting a policy in MLflow as a model, and in the registry with its card."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mlflow.entities import LoggedModel

from tidyrl import builtin
from tidyrl.checkpoints.run_folder import run_of
from tidyrl.core.results import WRAPPED_RETURN, mean_reported
from tidyrl.core.seeding import SPLITS
from tidyrl.core.step import Array
from tidyrl.evaluation.difference import Difference
from tidyrl.exporters.graphs import example_of
from tidyrl.exporters.guard import guarded
from tidyrl.exporters.model_card import Scores, render_card, scores_table
from tidyrl.stages.trained import Trained
from tidyrl.support.nested import flatten
from tidyrl.tracking import registry
from tidyrl.tracking.attachments import fullest_test
from tidyrl.tracking.logged_model import log_model

THIS_MODEL = "this model"


def log_policy(graph: bytes, trained: Trained) -> LoggedModel:
    return log_model(
        trained.checkpoint, graph, guarded(graph), *example_of(graph, trained.exportable().task)
    )


def register(graph: bytes, trained: Trained, name: str, scores: Sequence[Scores]) -> str:
    """Returns the new version."""
    model, card = log_policy(graph, trained), _card(graph, trained, scores)
    return registry.register(trained.checkpoint, model, name, card)


def paired_figures(values: Mapping[str, Array], sign: int = 1) -> dict[str, dict[str, float]]:
    """The mean of each policy's episodes, and the lead of the first over each of the others."""
    (first, ours), figures = next(iter(values.items())), {}
    for name, theirs in values.items():
        figures[name] = {"mean": mean} if np.isfinite(mean := mean_reported(theirs)) else {}
        if missing := int(np.isnan(theirs).sum()):
            figures[name]["missing"] = missing
        if name != first:
            figures[name] |= Difference.between(sign * ours, sign * theirs).figures()
    return figures


def scores_on_test(trained: Trained) -> list[Scores]:
    """From its fullest evaluation, if it has had one."""
    metrics, score = fullest_test(trained.checkpoint), trained.task.score
    if score == WRAPPED_RETURN and "return_median" in metrics:  # The env's own has varied.
        score = "return"
    others = {name: each for name, each in sorted(metrics.items()) if isinstance(each, dict)}
    figures = {
        name: own | {k: own[f"{score}_{k}"] for k in ("mean", "missing") if f"{score}_{k}" in own}
        for name, own in {THIS_MODEL: metrics, **others}.items()
        if own.keys() & {f"{score}_mean", f"{score}_missing"}
    }
    if THIS_MODEL not in figures:
        return []
    return [scores_table(f"on {int(metrics['episodes']):,} test episodes", score, figures)]


def _card(graph: bytes, trained: Trained, scores: Sequence[Scores]) -> str:
    checkpoint, run = trained.checkpoint, run_of(trained.checkpoint)
    settings, record = checkpoint.config, run.record() if run else None
    env, (inputs, outputs) = settings["env"], example_of(graph, trained.exportable().task)
    own: dict[str, Any] = {split: env.get(split, {}).get("kwargs", {}) for split in SPLITS}
    splits = {split: env.get("kwargs", {}) | more for split, more in own.items()}
    only_taught = len(checkpoint.data) == len(flatten(settings).keys() & builtin.PATH_KEYS)
    return render_card(
        **{key: settings[key] for key in ("task", "algo", "seed", "env")},
        step=checkpoint.step,
        splits=splits if any(splits.values()) else {},
        data=checkpoint.data,
        held_out=any(own.values()) or ":" in env["kind"] or only_taught,
        scores=scores,
        inputs=inputs,
        outputs=outputs,
        parent=record and (record.parent or {}).get("run_id"),
        unprovable=record and record.unprovable,
        run_id=run and run.is_finished and checkpoint.run_id,
        weights_sha256=checkpoint.weights_sha256,
    )
