import gymnasium
import numpy as np
import pytest
import torch
from helpers import QUICK_EVAL, read_json

from tidyrl.algorithms.common.rollout import Rollout
from tidyrl.core.errors import UserError
from tidyrl.core.step import Action
from tidyrl.envs.atari import Lives
from tidyrl.envs.filters.actions import Buttons, Press
from tidyrl.envs.gym.config import AtariConfig
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import open_task


def game(name):
    return open_task(AtariConfig(id=f"ALE/{name}-v5", filters=("buttons", "frame_stack"))).make(
        "train", 1
    )


def test_a_step_is_four_emulator_frames_and_stays_uint8():
    env = game("Pong")
    env.reset(np.ones(1, bool), np.zeros(1, int))
    emulator = env.env.env.envs[0].unwrapped.ale
    before = emulator.getEpisodeFrameNumber()
    step, record = env.step(Action.choice([2]))
    assert emulator.getEpisodeFrameNumber() - before == 4
    assert (step.observation["obs"].shape, record["pressed/RIGHT"]) == ((1, 4, 84, 84), 1)
    assert Rollout(env.spec, 2, 1, 0, np.asarray).observation["obs"].dtype == np.uint8
    with pytest.raises(UserError, match=r"no action 6\. They are 0 to 5"):
        env.step(Action.choice([6]))

    buttons = Buttons(env.spec.action)
    assert buttons.from_tensor(torch.tensor([[1], [3]])) == [Press(1, "FIRE"), Press(3, "LEFT")]
    assert buttons.to_tensor([buttons["LEFT"], buttons[0]]).tolist() == [[3], [0]]


def test_an_episode_is_the_whole_game_with_its_raw_score():
    env = game("SpaceInvaders")
    steps = [transition.step for transition in play_steps(env, RandomPolicy(env.spec.action), 1)]
    assert sum(step.info["life_lost"][0] for step in steps) == 3
    assert max(step.reward[0] for step in steps) >= 5


def test_a_game_that_ends_on_the_press_after_a_lost_life_is_not_stepped_again():
    class Brief(gymnasium.Env):
        def get_action_meanings(self):
            return ["NOOP", "FIRE"]

        def reset(self, seed=None, options=None):
            self.script = [(2, False), (1, False), (1, True)]
            return 0, {"lives": 2}

        def step(self, action):
            lives, over = self.script.pop(0)
            return 0, 3.0, over, False, {"lives": lives}

    env = Lives(Brief())
    env.reset()
    _, reward, terminated, _, info = env.step(0)
    assert (reward, terminated, info["life_lost"]) == (6, True, True)


def test_pong_resumes_exactly_and_exports(project):
    pong = (
        "task=atari",
        "env.num_envs=2",
        "ppo.rollout_steps=8",
        "ppo.epochs=1",
        "env.max_episode_steps=25",
        "train.validation_episodes=1",
        "train.total_steps=80",
        "train.validate_every=48",
    )
    whole = project.train(*pong)
    resumed = project.train("train.resume=run/checkpoints/step-000000000048", out="rest")
    assert (resumed["resumed_from"], resumed["unprovable"]) == (48, None)
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    assert "no ONNX model" not in project.printed
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "eval.baselines=false", "out=eval")
    assert read_json("eval/metrics.json")["length_mean"] == 25


def test_a_quick_reset_gives_the_episodes_that_loading_the_rom_gives(monkeypatch):
    from tidyrl.envs import atari
    from tidyrl.envs.gym.config import AtariConfig
    from tidyrl.envs.probe import trace

    config = AtariConfig(id="ALE/Breakout-v5", kwargs={"repeat_action_probability": 0.0})
    quick = atari.AtariTask(config).make("test", 1)
    monkeypatch.setattr(atari, "_QuickReset", lambda env: env)
    slow = atari.AtariTask(config).make("test", 1)
    monkeypatch.setattr(quick.env.envs[0].unwrapped, "load_game", None)
    assert [trace(quick, first) for first in (0, 5, 0)] == [
        trace(slow, first) for first in (0, 5, 0)
    ]
    quick.close()
    slow.close()
