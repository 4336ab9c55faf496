import shutil

import gymnasium
import numpy as np
import pytest
from helpers import CARTPOLE, QUICK_EVAL, ROOT, read_json, toy, toy_env

from tidyrl.core.step import Action
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.task import open_task
from tidyrl.evaluation.episodes import play


def test_the_example_has_the_physics_of_gymnasiums_cartpole(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    ours = open_task(GymConfig(id="batch_cartpole:CartPole")).make("train", 1)
    theirs, rng = gymnasium.make("CartPole-v1").unwrapped, np.random.default_rng(0)
    for episode in range(10):
        ours.reset(np.ones(1, bool), np.array([episode]))
        theirs.reset()
        theirs.state, ended = ours.env.env.state[0].copy(), False
        while not ended:
            push = int(rng.integers(2))
            step, _ = ours.step(Action.choice([push]))
            observation, reward, ended, _, _ = theirs.step(push)
            np.testing.assert_allclose(step.observation["obs"][0], observation, atol=1e-6)
            assert (step.reward[0], step.terminated[0]) == (reward, ended)


def test_the_example_trains_is_proved_and_exports(project):
    shutil.copy(ROOT / "examples/batch_cartpole.py", ".")
    project.train(*CARTPOLE, "env.id=batch_cartpole:CartPole")
    assert "batch_cartpole.py" in read_json("run/record.json")["bound_source"]
    assert "no ONNX" not in project.printed
    assert "identical" in project.run("reproduce", "run")
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL[:1])


def test_masks_metrics_and_the_time_limit_reach_the_episodes():
    env = toy_env("Tally", 3, metrics=("total",), max_episode_steps=4)
    table = play(env, RandomPolicy(env.spec.action), 5)
    assert {name: set(each) for name, each in table.items()} == {
        "return": {8},
        "length": {4},
        "total": {8},
    }


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("env.kwargs.width=2", "gave obs of shape (1, 2)"),
        ("env.kwargs.depth=2", "env.kwargs.depth"),
        ("env.wrappers=[ClipAction]", "env.wrappers"),
    ],
)
def test_mistakes_are_named(project, setting, message):
    assert message in project.refused("train", *toy("Tally", setting))
