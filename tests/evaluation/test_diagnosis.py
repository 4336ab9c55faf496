"""Each finding has an env that brings it about, and its remedy mends that env."""

import re
import shlex

import numpy as np
import pytest
from helpers import QUICK_EVAL, read_json

from tidyrl.core.spec import ActionSpec
from tidyrl.evaluation.diagnosis import Evidence, Played, diagnose

PLAIN = (
    *("task=gym", "algo=plain_ppo", "ppo.rollout_steps=32", "ppo.epochs=4", "model.hidden=[32]"),
    *("ppo.lr=3e-3", "ppo.minibatch_size=128", "ppo.gamma=0.98", "ppo.gae_lambda=0.92"),
    *("model.log_std=-0.5", "train.total_steps=8192"),
)
# The words of a finding, the env and its settings, and a score that only the remedy reaches.
AILMENTS = {
    "still improving": (
        "Table",
        "ppo.lr=2e-3 ppo.lr_schedule=constant train.total_steps=6144",
        7.7,
    ),
    "doing nothing": ("Investment", "train.total_steps=16384", 1.9),
    "No reward was found": (
        "Corridor",
        "env.kwargs.far=32 env.max_episode_steps=48 train.total_steps=16384",
        0.99,
    ),
    "time limit": ("Corridor", "env.kwargs.far=5 env.max_episode_steps=4", 0.99),
    "Exploration collapsed": ("SafeArm", "ppo.lr=1e-2", 0.9),
    "on their bounds": ("Dial", "env.filters=[]", -0.05),
    "explains nothing": ("Recall", "", 0.99),
    "with sampled actions": ("Blind", "", 0.99),
    "by heart": ("Leak", "", 5.5),
}


@pytest.mark.parametrize("words", AILMENTS)
def test_a_poor_run_says_why_and_what_mends_it(project, words):
    env, settings, mended = AILMENTS[words]
    arguments = (*PLAIN, f"env.id=ailing:{env}", *settings.split())
    before = project.train(*arguments)["best"]["validation"]["return"]
    (line,) = [line for line in project.printed.splitlines() if words in line] or [project.printed]
    assert words in line
    advice = line.partition(" Try ")[2].replace("[...]", "[signal]").replace(",", " ")
    remedy = [word for word in shlex.split(advice) if re.match(r"\w+\.\w+=", word)]
    after = project.train(*arguments, *remedy, out="mended")["best"]["validation"]["return"]
    assert before < mended <= after
    assert words not in project.printed


def test_a_run_that_learns_has_no_diagnosis_and_one_can_be_declined(project):
    project.train(*PLAIN, "env.id=mine:Guess")
    assert "iagnosis" not in project.printed
    project.train(*PLAIN, "env.id=ailing:Recall", "train.diagnose=false")
    assert "iagnosis" not in project.printed


def test_a_constant_that_lacks_the_score_is_not_held_against_a_run(project):
    timed = ("env.id=ailing:Timed", "env.kwargs.far=3", "env.max_episode_steps=12")
    ranked = ("env.metrics=[arrival]", "train.best_by=-arrival")
    assert project.train(*PLAIN, *timed, *ranked)["best"]["validation"]["arrival"] == 3
    assert "iagnosis" not in project.printed


def test_a_run_of_few_long_episodes_has_one(project):
    long = ("env.id=mine:Counter", "env.kwargs.length=120", "train.validation_episodes=1")
    project.train(*PLAIN, *long)
    assert "No reward was found" in project.printed


def test_the_best_constant_action_is_a_baseline(project):
    prices = ("task=gym", "env.id=mine:PriceList", "env.kwargs.prices={0:1,1:5}")
    printed = project.run("evaluate", *prices, "policy=random", *QUICK_EVAL, "out=e")
    assert "constant always takes the action 1." in printed
    assert read_json("e/metrics.json")["constant"]["return_mean"] == 15


def test_a_constant_that_never_ends_an_episode_is_left_out(project):
    endless = ("task=gym", "env.id=ailing:Alternate")
    project.run("evaluate", *endless, "policy=random", *QUICK_EVAL, "out=e")
    assert {"random", "constant"} & read_json("e/metrics.json").keys() == {"random"}


def test_amounts_are_constant_at_the_envs_own_zero(project):
    printed = project.run(
        "evaluate", "task=gym", "env.id=ailing:Order", "policy=random", *QUICK_EVAL
    )
    assert "constant always takes the action [0]." in printed


@pytest.mark.parametrize(
    ("scores", "cut_off", "symptoms"),
    [
        ([500] * 16, 1, []),
        ([500] * 15 + [468], 15 / 16, []),
        ([500] * 10 + [200] * 6, 10 / 16, ["rising"]),
        (range(484, 500), 1, ["rising"]),
    ],
)
def test_a_score_that_the_time_limit_caps_is_not_still_rising(scores, cut_off, symptoms):
    curve, none = np.linspace(20, 490, 40), np.zeros(0)
    played = Played(np.array(scores), cut_off, on_bounds=0)
    run = Evidence("return", 1, ActionSpec.choice(2), *[curve] * 4, none, none, greedy=played)
    assert [finding.symptom for finding in diagnose(run)] == symptoms
