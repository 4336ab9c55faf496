"""Baselines, and old weights in today's env."""

import csv
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_EVAL, read_json, set_params, toy
from hypothesis import given
from hypothesis import strategies as st

from tidyrl.evaluation.difference import Difference


def test_listed_baselines_are_paired_with_the_policy(received):
    Path("rules.py").write_text(
        "def policy(observation, above=100): return int(observation[0] > above)\n"
    )
    listed = "eval.baselines=[mine:perfect_guess,rules:policy]"
    printed = received.run("evaluate", "checkpoint=run", "eval.episodes=40", listed, "out=e")
    metrics = read_json("e/metrics.json")
    assert "random" not in metrics
    assert metrics["perfect_guess"]["return_mean"] == 7
    with Path("e/episodes.csv").open() as file:
        gains = [float(r["return"]) - float(r["rules_policy_return"]) for r in csv.DictReader(file)]
    assert metrics["rules_policy"]["difference_mean"] == pytest.approx(np.mean(gains))
    assert metrics["rules_policy"]["difference_ci95_low"] > 0
    assert f"It did better in {sum(each > 0 for each in gains)} of 40 episodes" in printed
    assert "The policy beats rules_policy by" in printed


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ("[scripted]", "eval.baselines=scripted: use random, constant or my_module:function"),
        ("[mine:absent]", "mine defines no absent"),
        ("[parts:prefers_one]", "must take (observation, mask)"),
        ("random", "true, false, or a list"),
    ],
)
def test_a_wrong_baseline_is_refused_before_training(project, listed, cause):
    assert cause in project.refused("build-env", *toy("Guess"), f"eval.baselines={listed}")


@given(st.lists(st.integers(-1000, 1000), min_size=8, max_size=30), st.integers(-3, 3))
def test_the_luck_of_an_episode_cancels(luck, lead):
    difference = Difference.between(np.array(luck) + lead, np.array(luck, float))
    assert difference[:3] == (lead, lead, lead)
    verb = {1: "A beats b by", -1: "A loses to b by", 0: "equally well"}[np.sign(lead)]
    assert verb in difference.in_words("a", "b", "return")


def test_a_lead_within_the_noise_is_called_that():
    noise = Difference.between(np.array([1.0, -1] * 10 + [1]), np.zeros(21))
    assert "may be chance" in noise.in_words("a", "b", "return")
    assert "cannot tell" in Difference.between(np.ones(1), np.zeros(1)).in_words("a", "b", "x")


def test_old_weights_play_in_todays_code_data_and_settings(project):
    Path("prize.txt").write_text("1")
    Path("net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, shapes): super().__init__()\n"
        "    def forward(self, inputs): return inputs['obs']\n"
    )
    settings = (*toy("Market"), "env.kwargs.prize=prize.txt", "model.encoder=net:Net", "ppo.lr=0.1")
    run_id = project.train(*settings)["run_id"]

    def score(*more):
        project.printed = project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "out=e", *more)
        return read_json("e/metrics.json")["return_mean"]

    def edit(name, old, new):
        Path(f"{name}.py").write_text(Path(f"{name}.py").read_text().replace(old, new))
        sys.modules.pop(name, None)

    recorded = score()
    assert recorded > 5
    Path("prize.txt").write_text("2")
    edit("mine", "PRIZE = 1.0", "PRIZE = 10.0")
    assert score("eval.env=current") == pytest.approx(20 * recorded)
    assert "mine.py has changed; prize.txt has changed" in project.printed
    assert read_json("e/metrics.json")["env"] == "current"
    assert project.runs("evaluate")[0].data.tags["tidyrl.env"] == "current"
    assert project.mlflow.get_run(run_id).data.metrics["test/return_mean"] == recorded

    Path("params.yaml").touch()
    Path("other.txt").write_text("3")
    set_params("task=gym", "env.id=mine:Market", "env.kwargs.prize=other.txt")
    assert score("eval.env=current") == pytest.approx(30 * recorded)

    # The policy's own code stays as it was recorded.
    edit("net", "return inputs", "return -inputs")
    assert "net.py" in project.refused("evaluate", "checkpoint=run", "eval.env=current")
    assert score("eval.env=current", "trust=true") == pytest.approx(30 * recorded)
