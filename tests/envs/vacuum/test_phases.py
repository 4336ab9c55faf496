from dataclasses import replace

import numpy as np
from helpers import hand_over, learner_of

from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import open_task
from tidyrl.envs.vacuum.config import VacuumConfig
from tidyrl.envs.vacuum.env import VacuumEnv
from tidyrl.envs.vacuum.generator import generate_split
from tidyrl.evaluation.episodes import play
from tidyrl.evaluation.replays import Repeater, Replays
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig

MAPS = generate_split("train", 2)


def test_each_episode_draws_its_own_settings_whatever_its_row():
    def lengths(rows):
        env = VacuumEnv(VacuumConfig(max_step=(3, 6)), MAPS, rows, "train")
        return play(env, RandomPolicy(env.spec.action), 40)["length"].tolist()

    assert lengths(3) == lengths(8)
    assert set(lengths(8)) == {3, 4, 5, 6}


def test_stagger_cuts_only_the_first_training_episode_of_each_row():
    def lengths(split):
        env = VacuumEnv(VacuumConfig(max_step=9, stagger=True, num_envs=16), MAPS, 16, split)
        return play(env, RandomPolicy(env.spec.action), 32)["length"]

    assert len(set(lengths("train")[:16])) > 4
    assert set(lengths("train")[16:]) == set(lengths("validation")) == {9}


def test_hardship_makes_a_share_of_training_games_harder_and_no_others():
    def games(split):
        env = VacuumEnv(VacuumConfig(battery_max=300, hardship=0.5), MAPS, 200, split)
        env.reset(np.ones(200, bool), np.arange(200))
        return env.games["sight"]

    train, validation = games("train"), games("validation")
    assert 70 < np.sum(train["battery_max"] < 300) < 130
    assert train["battery_max"].min() >= 150
    assert set(train["charger_count"]) == {2, 3, 4}
    assert (set(validation["battery_max"]), set(validation["charger_count"])) == ({300}, {4})


def learner():
    first = VacuumConfig(max_step=(5, 9), train_map_count=2, reward_weights={"wasted_step": -1})
    second = replace(first, max_step=11, reward_weights={"wasted_step": 1})
    env = open_task(first).make("train", 4, phases=[second])
    model = ActorCritic(env.spec, ModelConfig(hidden=(8,)))
    return learner_of(PPO, PPOConfig(rollout_steps=12), model, env, phase_starts=[80])


def test_a_phase_changes_settings_and_weights_and_a_resume_across_it_is_exact(tmp_path):
    whole, rest, records = learner(), learner(), []
    for iteration in range(5):
        records.append(whole.iterate())
        if iteration == 1:  # Now episodes of both phases are running.
            assert set(whole.collector.runner.env.phases) == {0, 1}
            hand_over(whole, rest, tmp_path)
    assert records[0]["episode/length"] <= 9 < records[-1]["episode/length"] == 11
    assert records[0]["reward/wasted_step"] < 0 < records[-1]["reward/wasted_step"]
    for _ in range(3):
        rest.iterate()
    assert not rest.diverged
    assert all(np.array_equal(whole.weights()[k], value) for k, value in rest.weights().items())


def test_a_replay_is_the_episode_that_was_scored():
    env = VacuumEnv(VacuumConfig(max_step=(10, 40)), MAPS, 4, "test")
    replays = Replays("score", keep=3)
    list(replays.listen(play_steps(env, RandomPolicy(env.spec.action), 12)))
    env = VacuumEnv(env.config, MAPS, 1, "test")
    for replay in (replays.first, *replays.worst):
        env.reset(np.ones(1, bool), np.array([replay.episode]))
        policy = Repeater(replay)
        steps = [env.step(policy.act(None, None, None)[0])[0] for _ in replay.actions]
        assert (steps[-1].done[0], steps[-1].info["score"][0]) == (True, replay.score)
