import sys
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, TINY

OLD = """
import gym, gymnasium

class Four(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self):
        self.side, self.steps = int(self.np_random.integers(2)), 0
        return self.side

    def step(self, action):
        self.steps += 1
        return self.side, float(action == self.side), self.steps == 5, {}

class Five(Four):
    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        return super().reset(), {}

    def step(self, action):
        side, reward, done, info = super().step(action)
        return side, reward, done, False, info

class HalfMoved(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    reset, step = Four.reset, Four.step

class MostlyMoved(HalfMoved):
    def reset(self):
        return super().reset(), {}

gym.envs.registry.pop("Four-v0", None)
gym.register("Four-v0", entry_point="old:Four", max_episode_steps=3)
"""


@pytest.fixture(autouse=True)
def _old_envs(project):
    Path("old.py").write_text(OLD)


@pytest.mark.parametrize(("name", "best"), [("Four", 5), ("Five", 5), ("Four-v0", 3)])
def test_an_env_for_the_old_gym_is_learnt_and_proved(project, name, best):
    summary = project.train("task=gym", f"env.id=old:{name}", *TINY, "ppo.lr=0.01")
    assert (summary["best"]["validation"]["return"], summary["unprovable"]) == (best, None)
    assert "GIF" not in project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "eval.replay=true")


def test_otherwise_the_one_line_that_it_needs_is_named(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "shimmy", None)
    for name, line in {
        "Four": "pip install shimmy",
        "HalfMoved": "return observation, {}",
        "MostlyMoved": "return observation, reward, done, False, info",
    }.items():
        assert line in project.run("train", "task=gym", f"env.id=old:{name}", code=2)
