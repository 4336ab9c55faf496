"""What MLflow's UI is given to show."""

import pytest
from helpers import CARTPOLE, toy

from tidyrl.tracking.run_client import changes_first
from tidyrl.tracking.store import Store

GUESS = toy("Guess")


def test_runs_are_told_apart_and_a_test_score_is_listed_once(project, monkeypatch):
    first = project.train(*CARTPOLE)["run_id"]
    assert f"/#/experiments/1/runs/{first}" in project.printed
    project.run("evaluate", "checkpoint=run", "eval.episodes=2", "eval.baselines=false")
    client, (run,), (evaluation,) = project.mlflow, project.runs(), project.runs("evaluate")
    assert evaluation.info.run_name == f"evaluate {run.info.run_name}"
    scored = client.search_runs(["1"], "metrics.`test/return_mean` > 0")
    assert [each.info.run_id for each in scored] == [first]
    assert "replay.gif" in [artifact.path for artifact in client.list_artifacts(first)]
    (model,) = client.search_logged_models(["1"])
    shown = {metric.key: metric.value for metric in model.metrics}
    for name in ("best/return", "test/return_mean"):
        assert shown[name] == run.data.metrics[name]
        assert len(client.get_metric_history(first, name)) == 1

    overrides = {"ppo.epochs": 1, "env.num_envs": 4, "ppo.lr": 0.5}
    assert list(changes_first(Store(), overrides)) == ["ppo.lr", "ppo.epochs", "env.num_envs"]
    monkeypatch.setenv("DVC_EXP_NAME", "brave-owl")
    for _ in range(2):
        project.train(*CARTPOLE)
    name = f"brave-owl: {run.info.run_name}"
    assert [each.info.run_name for each in project.runs()[:2]] == [f"{name} #2", name]


def test_a_crash_is_not_mentioned_to_an_unrelated_run(project):
    (project.folder / "crash").touch()
    with pytest.raises(RuntimeError, match="the motor fell off"):
        project.run("train", *GUESS)
    assert "afresh" not in project.run("train", *toy("Counter"))
