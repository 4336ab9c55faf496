"""Runs that have come as folders: compare, pick, and their return to a store."""

import shutil
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, curves, read_json, shell, toy

import tidyrl
from tidyrl.config.yaml_files import read_yaml


def test_folders_are_compared_without_a_store(received):
    Path("mlflow.db").unlink()
    (group,) = tidyrl.compare(["run", "other"], out="report").groups
    scores = [read_json(f"{n}/summary.json")["best"]["objective"] for n in ("run", "other")]
    assert (group["seeds"], group["mean"]) == (2, sum(scores) / 2)
    assert len(Path("report/curves.csv").read_text().splitlines()) == 1 + 2 * 4
    assert not list(Path().glob("mlflow.db*"))


def test_pick_keeps_the_best_seed_and_reports_the_spread(received):
    summaries = [read_json(f"{name}/summary.json") for name in ("run", "other")]
    scores = [each["best"]["objective"] for each in summaries]
    received.run("pick", "other", "run", "--out=chosen")
    assert read_json("chosen/summary.json") == summaries[best := scores.index(max(scores))]
    report = read_json("chosen/seeds.json")
    assert (report["best_seed"], report["validation"]["return_min"]) == (best, min(scores))
    assert report["validation"]["return_std"] == pytest.approx(
        abs(scores[0] - scores[1]) / 2**0.5, 1e-5
    )
    received.train(*toy("Guess"), "ppo.lr=0.1", "seed=2", out="third")
    assert "in ppo.lr" in received.refused("pick", "run", "third", "--out=chosen")


def test_a_pulled_run_is_rebuilt_once_with_its_curves(received):
    Path("artifacts").mkdir()
    shutil.move("run", "artifacts/train")
    original = read_json("artifacts/train/summary.json")
    received.run("build-env", *toy("Guess"), "out=artifacts")
    (run,) = received.runs()
    history = received.mlflow.get_metric_history(run.info.run_id, "episode/return")
    expected = curves("artifacts/train")["episode/return"]
    assert {each.step: each.value for each in history} == pytest.approx(expected)
    assert run.data.metrics["best/return"] == original["best"]["objective"]

    shutil.rmtree("artifacts")
    score = tidyrl.evaluate(original["run_id"], QUICK_EVAL).metrics["return_mean"]
    (run,) = received.runs()
    assert run.data.metrics["test/return_mean"] == score


def test_a_runs_name_and_tag_show_its_overrides(project):
    Path("params.yaml").write_text("task: gym\nenv: {id: 'mine:Counter'}\nppo: {epochs: 1}\n")
    project.train("train.total_steps=1e2", "seed=3")
    (run,) = project.runs()
    assert run.info.run_name == "total_steps=100 seed=3 (Counter)"
    assert run.data.tags["overrides"] == "train.total_steps=100 ppo.epochs=1"


@pytest.mark.parametrize(
    ("option", "task"), [("--env=mine:Guess", "gym"), ("--task=pendulum", "pendulum")]
)
def test_a_project_about_another_env_has_no_vacuum_in_it(project, option, task):
    project.run("init", ".", option)
    assert shell("git grep -ilE 'vacuum|charger|maps'; git ls-files '*vacuum*'") == ""
    project.run("build-env", "out=artifacts")
    assert read_yaml(Path("artifacts/config/train.yaml"))["task"] == task
    assert "Did you mean pendulum?" in project.refused("init", "other", "--task=pendulm")
    assert not Path("other").exists()
