"""A dataset must mean what the env does, and what `record` writes must suit Minari."""

import warnings
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pitfalls
import pytest
from gymnasium import spaces, wrappers
from helpers import SMALL
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage


def write_logs(env, skip=0, jpeg=True, declared=None):
    """Random play as Minari stores it. `skip` observations are left out of each episode."""
    Path("demos").mkdir()
    observed = declared or env.observation_space
    storage = MinariStorage.new(
        Path("demos/data").absolute(), observed, env.action_space, jpeg_encoding=jpeg
    )
    env.action_space.seed(0)
    for seed in range(5):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not (steps and steps[-1][2]):
            observation, *outcome, _ = env.step(action := env.action_space.sample())
            seen.append(observation), steps.append((action, *outcome))
        columns = dict(
            zip(
                ("actions", "rewards", "terminations", "truncations"),
                map(np.array, zip(*steps, strict=True)),
                strict=True,
            )
        )
        storage.update_episodes([EpisodeBuffer(observations=np.array(seen[skip:]), **columns)])
    storage.update_metadata({"dataset_id": "demos-v0", "minari_version": minari.__version__})


def cloning(name, *more):
    return (
        "train",
        "task=gym",
        f"env.id=pitfalls:{name}",
        *SMALL["bc"],
        "train.total_steps=64",
        *more,
    )


def floats(env):
    space = spaces.Box(0, 1, (32, 32))
    return wrappers.TransformObservation(env, lambda seen: np.float32(seen / 255), space)


UNBOUNDED = spaces.Box(-np.inf, np.inf, (1,))
MISFITS = {
    "action is numbers from 0 to 50 here, and numbers from -1 to 1 there": (
        "Tap",
        lambda: write_logs(wrappers.RescaleAction(pitfalls.Tap(), np.float32(-1), np.float32(1))),
    ),
    "observation is numbers from 0 to 50 here, and numbers from -inf to inf there": (
        "Tap",
        lambda: write_logs(wrappers.NormalizeObservation(pitfalls.Tap())),
    ),
    "whole numbers from 0 to 255 here, and numbers from 0 to 1 there": (
        "Board",
        lambda: write_logs(floats(pitfalls.Board())),
    ),
    "has 4 observations, 4 actions": ("Quiz", lambda: write_logs(pitfalls.Quiz(), skip=1)),
    "their pixels are not the env's": ("Board", lambda: write_logs(pitfalls.Board())),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_dataset_whose_numbers_mean_something_else_is_refused(project, cause):
    name, write = MISFITS[cause]
    write()
    assert cause in project.refused(*cloning(name))


def test_one_that_only_leaves_its_bounds_out_is_cloned(project):
    write_logs(pitfalls.Tap(), declared=UNBOUNDED)
    project.run(*cloning("Tap"))


@pytest.mark.parametrize("jpeg", [False, True])
def test_images_are_cloned_if_they_are_exact_or_that_is_waived(project, jpeg):
    write_logs(pitfalls.Board(), jpeg=jpeg)
    project.run(*cloning("Board", f"bc.lossy_images={jpeg}"))


def test_a_recording_is_listed_in_its_namespace_and_recovers_its_env(project, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", home := str(project.folder / "minari"))
    record = ("record", "task=pendulum", "policy=random", "record.episodes=1", "env.kwargs.g=3")
    record += (
        "env.max_episode_steps=9",
        "env.wrappers=[{name:FrameStackObservation,stack_size:2}]",
    )
    assert "NAME-vN" in project.refused(*record, f"out={home}/swings")
    project.run(*record, f"out={home}/lab/swings-v2")
    with warnings.catch_warnings(action="error"):
        assert list(minari.list_local_datasets()) == ["lab/swings-v2"]
    assert minari.namespace.list_local_namespaces() == ["lab"]

    dataset = minari.load_dataset("lab/swings-v2")
    env, episode = dataset.recover_environment(), dataset[0]
    assert isinstance(env, gymnasium.Env)
    env.reset(seed=int(next(iter(dataset.storage.get_episode_metadata([0])))["seed"]))
    *_, (seen, _, _, truncated, _) = [env.step(action) for action in episode.actions]
    assert truncated
    np.testing.assert_array_equal(seen, episode.observations[-1])
