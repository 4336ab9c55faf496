"""docs/extending.md, as a reader follows it."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, ROOT, curves, shell

import tidyrl

PAGE = (ROOT / "docs/extending.md").read_text()
SHOWN = dict(re.findall(r"\(\.\./examples/(\S+)\)\n\n```\w+\n(.*?)```", PAGE, re.S))
SHORT = ("train.total_steps=1024", "train.validate_every=512", "train.validation_episodes=2")
QUICKER = {
    "a2c.py": [],
    "td3.py": ["td3.minibatch_size=16", "td3.updates_per_step=0.1"],
    "thermostat.py": ["ppo.epochs=1", "ppo.rollout_steps=128"],
}


def follow(project, name, *more):
    Path("params.yaml" if name.endswith(".yaml") else name).write_text(SHOWN[name])
    command = re.search(r"tidyrl train(.*?)(\"\"\")?$", SHOWN[name], re.M)[1]
    return project.train(*shlex.split(command), *more)


def test_the_page_shows_the_files():
    assert len(SHOWN) == 11
    for name, text in SHOWN.items():
        assert text == (ROOT / "examples" / name).read_text(), name


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("warm_up.py", "ppo/lr"),
        ("value_head.py", "loss/ValueHead"),
        ("watchdog.py", "watchdog/behind"),
        ("curriculum.yaml", "validation/return"),
        ("thermostat.py", "validation/comfort"),
        ("a2c.py", "a2c/value_loss"),
        ("residual.py", "ppo/value_loss"),
        ("penalised.py", "ppo/policy_loss"),
        ("rnd.py", "ppo/prediction_loss"),
        ("td3.py", "td3/actor_loss"),
    ],
)
def test_an_example_runs_by_the_command_in_its_first_line(project, name, metric):
    summary = follow(project, name, *SHORT, *QUICKER.get(name, ["ppo.epochs=1"]))
    assert ("on any CPU" in project.printed) == (name != "a2c.py")
    assert summary["unprovable"] is None
    assert 1024 in curves("run")[metric]
    assert "a resume would lose it" not in project.printed


def test_the_algorithm_learns_cartpole(project):
    follow(project, "a2c.py")
    assert tidyrl.evaluate("run", [*QUICK_EVAL, "eval.episodes=20"]).metrics["return_mean"] > 475


def test_the_study_runs(project):
    Path("study.py").write_text(
        SHOWN["study.py"].replace("range(3)", "range(1)").replace("10_000", "1_000")
    )
    assert "Reproduced: identical" in shell("python study.py")
    runs = project.mlflow.search_runs(["0"], "tags.`tidyrl.kind` = 'train'")
    assert (len(runs), len({run.data.tags["mlflow.parentRunId"] for run in runs})) == (2, 1)
    assert tidyrl.load("best_policy").act([0, 0, 0, 0]) in (0, 1)
