"""Figures that could be wrong in silence."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_EVAL, VACUUM, read_json, toy

from tidyrl.config.yaml_files import read_yaml
from tidyrl.core.seeding import episode_seed


def reporting(*reports):
    settings = {"env": {"metrics": list(reports[0]), "kwargs": {"reports": reports}}}
    Path("params.yaml").write_text(json.dumps(settings))
    return toy("Reporting", "train.validation_episodes=40")


def test_a_function_acts_in_the_envs_own_units_and_is_not_the_checkpoints_result(project):
    summary = project.train(*toy("Aim"))
    project.run("evaluate", "checkpoint=run", "policy=mine:perfect_aim", *QUICK_EVAL, "out=eval")
    assert read_json("eval/metrics.json")["return_mean"] == pytest.approx(0, abs=1e-5)
    (logged,) = project.runs("evaluate")
    assert logged.data.tags["tidyrl.env_of_run"] == summary["run_id"]
    assert not {"mlflow.parentRunId", "tidyrl.test_split"} & logged.data.tags.keys()


@pytest.mark.parametrize(
    "arguments", [(), ("env.kwargs.prices={0:5,1:5}",), ("env.kwargs.prices.0=5",)]
)
def test_number_keys_stay_numbers(project, arguments):
    prices = {(): "{0: 5, 1: 5}", ("env.kwargs.prices.0=5",): "{0: 0, 1: 5}"}.get(arguments, "{}")
    Path("params.yaml").write_text(f"env:\n  kwargs:\n    prices: {prices}\n")
    assert project.train(*toy("PriceList"), *arguments)["best"]["objective"] == 15
    project.run("build-env", *toy("PriceList"), *arguments, "out=built")
    assert read_yaml(Path("built/config/train.yaml"))["env"]["kwargs"] == {"prices": {0: 5, 1: 5}}
    Path("params.yaml").unlink()
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "out=eval")
    assert read_json("eval/metrics.json")["return_mean"] == 15


def test_a_flag_that_only_some_episodes_give_is_averaged_over_all(project):
    def share(split, count):
        return np.mean([(episode_seed(split, 0, n) >> 2) % 4 == 0 for n in range(count)])

    summary = project.train(*reporting({"is_success": 1}, {}, {}, {}))
    assert summary["best"]["validation"]["is_success"] == share("validation", 40)
    assert "Warning" not in project.printed
    curve = project.mlflow.get_metric_history(summary["run_id"], "episode/is_success")
    assert np.mean([point.value for point in curve]) == pytest.approx(0.25, abs=0.1)
    project.run("evaluate", "checkpoint=run", "eval.episodes=400", "out=eval")
    mean = read_json("eval/metrics.json")["is_success_mean"]
    assert mean == share("test", 400) == pytest.approx(0.25, abs=0.05)


def test_an_infinite_metric_is_named(project):
    project.train(*reporting({"gap": "inf"}, {"gap": 1}))
    assert "validation/gap is infinite" in project.printed
    assert "gap is infinite" in project.run("evaluate", "checkpoint=run", "eval.episodes=9")


def test_search_plays_whole_episodes_whatever_stagger_says(project):
    search = ("algo=pgpe", "env.stagger=true", "env.max_step=20", "train.total_steps=320")
    summary = project.train(*[each for each in VACUUM if not each.startswith("ppo.")], *search)
    lengths = project.mlflow.get_metric_history(summary["run_id"], "episode/length")
    assert {point.value for point in lengths} == {20}


def test_an_extension_can_drop_phases(project):
    phases = "train.phases=[{step:64,env:{max_step:30}},{step:128,env:{max_step:20}}]"
    project.train(*VACUUM, phases, out="parent")
    summary = project.train("train.resume=parent", "train.total_steps=896", "train.phases=[]")
    lengths = project.mlflow.get_metric_history(summary["run_id"], "episode/length")
    assert (summary["unprovable"], lengths[-1].value) == (None, 40)
