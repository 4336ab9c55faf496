from types import SimpleNamespace

import numpy as np
import pytest
from helpers import toy, toy_env
from hypothesis import given
from hypothesis import strategies as st

from tidyrl.algorithms.common.collector import Collector
from tidyrl.core.record import Record
from tidyrl.core.seeding import episode_seed
from tidyrl.core.step import Action
from tidyrl.runs import migrations


class Witness:
    """An Agent that always takes action 0, and notes what it sees before and after."""

    def __init__(self):
        self.seen = []

    def choose(self, observation, action_mask, first):
        self.before = (first[0], observation["obs"][0, 0])
        return Action.choice(np.zeros(len(first)))

    def observe(self, step):
        self.seen.append((*self.before, step.observation["obs"][0, 0]))


def test_finished_episodes_are_reported_once():
    collector = Collector(toy_env("Counter"))
    collector.collect(Witness(), 5)
    assert dict(collector.take_record()) == {"episode/return": 3, "episode/length": 3}
    assert (collector.runner.steps, dict(collector.take_record())) == (10, {})


@pytest.mark.parametrize("wrappers", [(), ("Autoreset",)])
def test_no_transition_crosses_episodes(wrappers):
    Collector(toy_env("Counter", wrappers=wrappers)).collect(agent := Witness(), 9)
    assert agent.seen == [(True, 0, 1), (False, 1, 2), (False, 2, 3)] * 3


def test_step_never_resets_and_a_masked_reset_leaves_other_rows():
    env, go = toy_env("Counter", num_envs=3), Action.choice(np.zeros(3))
    env.reset(np.ones(3, bool), np.arange(3))
    env.step(go)
    observation, _ = env.reset(np.array([False, True, False]), np.array([0, 7, 0]))
    assert observation["obs"].ravel().tolist() == [1, 0, 1]
    env.step(go)
    assert env.step(go)[0].terminated.tolist() == [True, False, True]
    step, _ = env.step(go)
    assert step.observation["obs"].ravel().tolist() == [3, 3, 3]
    assert (step.reward.tolist(), step.done.tolist()) == ([0, 1, 0], [False, True, False])


def test_every_action_masked_names_the_step_the_row_and_the_branch(project):
    printed = project.run("train", *toy("Stuck"), code=1)
    assert "At step 8, every action is masked in env row 0, branch 0" in printed


@pytest.mark.parametrize(("name", "diverged"), [("Guess", 0), ("Unseeded", 2)])
def test_a_replay_restores_the_env_or_counts_the_rows_that_diverge(name, diverged):
    first, second = Collector(toy_env(name)), Collector(toy_env(name))
    first.collect(Witness(), 10)
    second.load_state_dict(first.state_dict())
    assert second.diverged == diverged
    seen = (each.runner.observation["obs"] for each in (first, second))
    assert np.array_equal(*seen) == (not diverged)


def test_a_rows_episodes_do_not_follow_from_when_the_others_end():
    collector, played = Collector(toy_env("CartPole-v1", num_envs=3)), [{}, {}, {}]
    for _ in range(100):
        collector.collect(Witness(), 1)
        for row, episode in enumerate(collector.runner.episodes.tolist()):
            played[row][episode] = None
    assert [list(each)[:9] for each in played] == [list(range(row, 27, 3)) for row in range(3)]


def test_a_state_of_format_1_goes_on_with_episodes_that_were_not_played():
    first, second = Collector(toy_env("Counter")), Collector(toy_env("Counter"))
    first.collect(Witness(), 1)
    state = first.state_dict() | {"next_episode": 7}
    del state["started"]
    learner = SimpleNamespace(checkpointed=(), collector=second)
    second.load_state_dict(migrations.training_state({"experience": state}, learner)["experience"])
    second.collect(Witness(), 2)
    assert second.runner.episodes.tolist() == [8, 9]


def test_runs_and_splits_share_no_episode_seeds():
    sources = [("train", 0), ("train", 1), ("validation", 0), ("test", 0)]
    seeds = [episode_seed(split, seed, n) for split, seed in sources for n in range(1500)]
    assert len(set(seeds)) == len(seeds)
    assert episode_seed("test", 0, 5) == episode_seed("test", 99, 5)


@given(st.lists(st.lists(st.floats(-1e3, 1e3), max_size=4), min_size=1, max_size=5))
def test_merged_records_give_the_mean_of_all_samples(groups):
    merged = Record()
    for group in groups:
        merged |= Record({"x": np.array(group)})
    samples = [value for group in groups for value in group]
    assert dict(merged) == ({"x": pytest.approx(np.mean(samples), abs=1e-9)} if samples else {})
