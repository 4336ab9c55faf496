"""Putting a policy in MLflow as a model, and in the registry with its card."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tidyrl import builtin
from tidyrl.config.roles import builtin_keys
from tidyrl.core.keys import Role
from tidyrl.core.requirements import Requirement
from tidyrl.core.results import WRAPPED_RETURN, metric_of, sign_of
from tidyrl.core.seeding import SPLITS
from tidyrl.core.step import Array
from tidyrl.evaluation.difference import Difference
from tidyrl.evaluation.playing import ONE_PERIOD, replays_data
from tidyrl.evaluation.statistics import Clusters, compliance, summarise
from tidyrl.exporters.graphs import example_of
from tidyrl.loading.serving import servable
from tidyrl.loading.trained import Trained
from tidyrl.release.model_card import Scores, render_card, scores_table
from tidyrl.runs.run_folder import run_of
from tidyrl.support.console import readable
from tidyrl.support.nested import flatten
from tidyrl.tracking import registry
from tidyrl.tracking.attachments import fullest_test
from tidyrl.tracking.logged_model import log_model

THIS_MODEL = "this model"


def register(
    graphs: Sequence[bytes],
    trained: Trained,
    name: str,
    scores: Sequence[Scores],
    tags: Mapping[str, str] | None = None,
) -> str:
    """Register a model, and return its version.

    The list of versions shows the first of the scores.
    """
    model, card = log_model(*servable(graphs, trained)), _card(graphs[0], trained, scores)
    shown = {"score": f"{scores[0].score} {scores[0].rows[0].mean} {scores[0].title}"}
    return registry.register(trained.checkpoint, model, name, card, shown | dict(tags or {}))


def paired_figures(
    tables: Mapping[str, Mapping[str, Array]],
    best_by: str,
    requirements: Sequence[Requirement] = (),
    clusters: Clusters | None = None,
) -> dict[str, dict[str, float]]:
    """The figures of each policy's episodes, and the lead of the first over each of the others."""
    score, sign = metric_of(best_by), sign_of(best_by)
    (first, ours), figures = next(iter(tables.items())), {}
    for name, table in tables.items():
        known = [requirement for requirement in requirements if requirement.name in table]
        figures[name] = summarise(table, score, (), clusters) | compliance(table, known)
        if name != first:
            lead = Difference.between(sign * ours[score], sign * table[score], clusters)
            figures[name] |= lead.figures()
    return figures


def scores_on_test(trained: Trained) -> list[Scores]:
    """The scores of its fullest evaluation, if it has had one."""
    metrics, _ = fullest_test(trained.checkpoint)
    score = _score_in(metrics, trained)
    others = {name: value for name, value in sorted(metrics.items()) if isinstance(value, dict)}
    figures = {
        name: own
        for name, own in {THIS_MODEL: metrics, **others}.items()
        if own.keys() & {f"{score}_mean", f"{score}_missing"}
    }
    if THIS_MODEL not in figures:
        return []
    caveats = caveats_of(trained, metrics.get("distinct_episodes"), metrics.get("groups"))
    return [scores_table(f"on {int(metrics['episodes']):,} test episodes", score, figures, caveats)]


def caveats_of(trained: Trained, distinct: int | None, groups: int | None) -> list[str]:
    caveats = [f"Intervals count only the {distinct:,} distinct episodes."] if distinct else []
    caveats += [f"Intervals are over {groups:,} groups of episodes."] if groups else []
    return caveats + ([ONE_PERIOD] if replays_data(trained.task.config, trained.checkpoint) else [])


def _score_in(metrics: Mapping[str, Any], trained: Trained) -> str:
    has_varied = trained.task.score == WRAPPED_RETURN and "return_median" in metrics
    return "return" if has_varied else trained.task.score


def _card(graph: bytes, trained: Trained, scores: Sequence[Scores]) -> str:
    metrics, links = fullest_test(trained.checkpoint)
    mean = f"{_score_in(metrics, trained)}_mean"
    splits_by = {
        key.removeprefix("by_"): {k: readable(v.get(mean, np.nan)) for k, v in groups.items()}
        for key, groups in metrics.items()
        if key.startswith("by_") and isinstance(groups, dict) and mean not in groups
    }
    checkpoint, run = trained.checkpoint, run_of(trained.checkpoint)
    settings, run_spec = checkpoint.config, run.run_spec() if run else None
    env, (inputs, outputs) = settings["env"], example_of(graph, trained.exportable().task)
    own: dict[str, Any] = {split: env.get(split, {}).get("kwargs", {}) for split in SPLITS}
    splits = {split: env.get("kwargs", {}) | more for split, more in own.items()}
    of_algorithms = flatten({key: settings[key] for key in builtin.ALGORITHMS if key in settings})
    only_taught = len(checkpoint.data) == len(of_algorithms.keys() & builtin_keys(Role.PATH))
    return render_card(
        **{key: settings[key] for key in ("task", "algo", "seed", "env")},
        step=checkpoint.step,
        splits=splits if any(splits.values()) else {},
        data=checkpoint.data,
        held_out=trained.task.makes_splits_apart() or ":" in env["kind"] or only_taught,
        require=settings["train"].get("require"),
        scores=scores,
        splits_by=splits_by,
        influence=list(metrics.get("influence", ()))[:3],
        pictures=[links[name] for name in ("steps.png", "inputs.png") if name in links],
        policies=list(trained.model.by_policy()),
        wrappers=trained.task.config.wrappers_to_apply(),
        inputs=inputs,
        outputs=outputs,
        parent=run_spec and (run_spec.parent or {}).get("run_id"),
        unprovable=run_spec and run_spec.unprovable,
        run_id=run and run.is_finished and checkpoint.run_id,
        weights_sha256=checkpoint.weights_sha256,
    )
