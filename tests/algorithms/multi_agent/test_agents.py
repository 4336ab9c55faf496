import re
import shutil
from itertools import islice
from pathlib import Path

import games
import numpy as np
import pytest
from helpers import ROOT, TINY, curves, hand_over, learner_for, read_json, trained_to_the_end
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import api_test
from ranks import finish, start

import tidyrl
import tidyrl.runtime
from tidyrl.algorithms.multi_agent.learner import sequences
from tidyrl.envs.pettingzoo.match import Match
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import PolicyAgent, play_steps
from tidyrl.evaluation.episodes import play
from tidyrl.support.state import load_state

QUICK = ("eval.replay=false", "eval.episodes=40")


def game(name, *settings):
    return ("task=pettingzoo", f"env.id=games:{name}", *TINY, "model.hidden=[16]", *settings)


NIM = game("Nim", "env.self_play=true", "ppo.pool_every=100", "ppo.pool_size=2")
LEARN = ("env.num_envs=16", "ppo.lr=0.02", "ppo.epochs=4", "ppo.minibatch_size=128")


def closed_moves(learner, steps):
    """For each agent's moves: what it saw, what they earned, and how they are valued after."""
    learner.collector.collect(learner, steps)
    (moves,) = (each.moves for each in learner.learners.values())
    seen, columns = moves.take_closed()
    turns, anything = {"obs": np.arange(9, dtype="f4")[:, None]}, np.ones((9, 2), bool)
    value_at = moves.sampler.value(turns, anything, np.zeros((9, 0), "f4"))
    following = [np.isclose(value_at, each).argmax() or None for each in columns["next_value"]]
    rows = zip(
        columns["stream"],
        seen["obs"][:, 0],
        columns["reward"],
        columns["ended"],
        following,
        strict=True,
    )
    return [tuple(row) for row in rows]


@pytest.mark.filterwarnings("ignore")
def test_nim_keeps_to_pettingzoos_rules():
    api_test(games.Nim(), num_cycles=20)


def test_a_move_earns_all_until_that_agents_next_and_waits_through_an_update():
    learner, _ = learner_for(*game("Script", "env.num_envs=1"))
    # The agent, the turn, its reward, whether it was the last, and the turn that is valued next.
    assert closed_moves(learner, 3) == [(1, 1, 10, False, 2)]
    assert closed_moves(learner, 2) == [
        (0, 0, 1 + 2 + 4 + 8, False, 4),
        (0, 4, 16, True, None),
        (1, 2, 20 - 40, True, None),
        (2, 3, 0.5 - 1, True, None),
    ]
    assert learner.collector.take_record()["episode/return"] == pytest.approx((31 + 90 - 0.5) / 3)


def test_a_time_limit_values_what_every_waiting_agent_sees():
    learner, _ = learner_for(*game("Script", "env.num_envs=1", "env.max_episode_steps=2"))
    assert closed_moves(learner, 2) == [(0, 0, 3, True, 2), (1, 1, 10, True, 2)]


@pytest.mark.parametrize("lingers", [False, True])
def test_agents_join_late_and_leave_early_and_are_then_not_asked(lingers):
    settings = ("env.num_envs=1", f"env.kwargs.lingers={lingers}", "env.metrics=[tired]")
    learner, _ = learner_for(*game("Shifts", *settings))
    assert closed_moves(learner, 5) == [
        *((0, 0, 1, False, 1), (0, 1, 1, True, None)),
        *((1, time, 1, time == 3, time + 1) for time in range(4)),
        *((2, 3, 1, False, 4), (2, 4, 1, True, None)),
    ]
    record = learner.collector.take_record()
    assert (record["episode/return"], record["episode/tired"]) == ((2 + 4 + 2) / 3, 1)


@pytest.mark.parametrize("mask", ["observation", "info"])
def test_the_losers_last_move_gets_its_loss(mask):
    learner, _ = learner_for(*NIM, f"env.kwargs.mask={mask}", "ppo.pool_share=0", "env.num_envs=1")
    learner.collector.collect(learner, 16)
    _, moves = learner.learners["agents"].moves.take_closed()
    first, second = (moves["reward"][moves["ended"] & (moves["stream"] == n)] for n in (0, 1))
    assert len(first) > 1
    assert (first * second == -1).all()
    assert not moves["reward"][~moves["ended"]].any()


@given(st.lists(st.integers(1, 20), min_size=1, max_size=6), st.integers(1, 8))
def test_a_sequence_is_consecutive_moves_of_one_agent(counts, longest):
    streams = np.repeat(np.arange(len(counts)), counts)
    order = sequences(streams, longest)
    assert (np.diff(order, axis=0) == 1).all()
    assert (streams[order] == streams[order[0]]).all()
    long_enough = np.array(counts)[streams] >= len(order)
    assert set(order.flat) == set(np.flatnonzero(long_enough))


def test_self_play_solves_nim_and_its_rating_rises():
    settings = ("train.total_steps=12000", "ppo.pool_every=2000", "ppo.entropy_coef=0.1")
    learner, make = learner_for(*NIM, *LEARN, *settings, "env.opponents=[games:perfect_nim]")
    assert trained_to_the_end(learner)["self_play/rating"] > 50
    assert list(learner.pool.members) == [5, 6]
    # The first side can win unless there are 8 stones, and the second only then.
    results = play(make("test", 8), learner.policy, 200)
    assert (results["win"] == (results["return"] > 0)).all()
    assert 0.7 < results["win"][::2].mean() < 0.9
    assert 0.1 < results["win"][1::2].mean() < 0.3


def test_the_pools_moves_are_not_learnt_from():
    learner, _ = learner_for(*NIM, "ppo.pool_share=1", "env.num_envs=50")
    learner.collector.collect(learner, 2)
    moves = learner.learners["agents"].moves
    assert moves.count == 50
    assert 10 < np.count_nonzero(moves.columns["stream"][:50] % 2) < 40  # from both seats


@pytest.mark.parametrize(("central", "low", "high"), [(True, 0.9, 1), (False, -1, 0.3)])
def test_two_policies_learn_to_talk_and_a_central_critic_sees_the_state(central, low, high):
    settings = ("env.kwargs.luck=2", f"env.central_critic={central}", "train.total_steps=8000")
    learner, make = learner_for(*game("Signal", *LEARN, *settings, "ppo.entropy_coef=0"))
    assert low < trained_to_the_end(learner)["ppo/archer/explained_variance"] < high
    results = play(make("test", 8), learner.model, 100)
    assert results["return_caller"].mean() == results["return"].mean() > 0.75


def test_each_agent_has_a_memory_of_its_own():
    settings = ("model.memory=gru", "model.memory_size=8", "train.total_steps=5000")
    learner, make = learner_for(*game("Secret", *LEARN, *settings))
    trained_to_the_end(learner)
    for policy in (learner.policy, learner.model):
        assert play(make("test", 8), policy, 50)["return"].mean() == 1


@pytest.mark.parametrize(
    "arguments",
    [
        (*NIM, "model.memory=lstm"),
        (*NIM, "ppo.fast_path=false", "env.groups={values:[first]}"),
        game("Signal", "env.central_critic=true"),
        game("Script"),
    ],
)
def test_two_halves_give_the_weights_of_the_whole(tmp_path, arguments):
    whole, half, rest = (learner_for(*arguments)[0] for _ in range(3))
    for learner in [whole, half] * 5:
        learner.iterate()
    hand_over(half, rest, tmp_path)
    records = [dict(learner.iterate()) for learner in (whole, rest) * 3]
    np.testing.assert_equal(records[-1], records[-2])
    np.testing.assert_equal(whole.weights(), rest.weights())


def test_self_play_resumes_is_proved_and_plays_others(project):
    whole = project.train(*NIM, out="whole")
    assert "on any CPU" in project.printed
    assert read_json("whole/final/checkpoint.json")["needs"] == ["policies"]
    assert len(load_state(Path("whole/final"))["pool"]["members"]) == 2
    Path("crash").touch()
    with pytest.raises(RuntimeError, match="the table fell over"):
        project.train(*NIM)
    Path("crash").unlink()
    summary = project.train(*NIM)
    assert (summary["resumed_from"], summary["weights_sha256"]) == (256, whole["weights_sha256"])
    assert curves("run") == curves("whole")
    assert tidyrl.reproduce("run", sample=1)

    grouped = (
        "env.groups={x:[first],y:[second]}",
        "train.total_steps=8000",
        "ppo.entropy_coef=0.1",
    )
    project.train(*NIM, *LEARN, *grouped, "train.validate_every=8000", out="good")
    even = ("env.kwargs.stones=[9,10]", "eval.opening_moves=0", "eval.baselines=false")
    mirror = tidyrl.evaluate("good", [*QUICK, *even, "eval.opponent=good"]).metrics
    assert (mirror["win_rate"], mirror["draw_rate"], mirror["loss_rate"]) == (0.5, 0, 0.5)
    assert (
        tidyrl.evaluate("good", [*QUICK, *even, "eval.opponent=games:takes_one"]).metrics[
            "win_rate"
        ]
        == 1
    )
    assert "test/win_rate" not in project.runs()[0].data.metrics

    match = ["eval.episodes=1000", "eval.opening_moves=1"]
    assert tidyrl.promote("run", "nim", match)
    promotion = tidyrl.promote("good", "nim", match)
    assert promotion
    scores = read_json(promotion.out / "decision.json")["scores"]
    assert scores["candidate"]["mean"] == -scores["holder"]["mean"] > 0
    assert not tidyrl.promote("good", "nim", match)


@pytest.mark.parametrize("name", ["Signal", "Secret"])
def test_the_exports_play_whole_games_as_evaluation_does(project, name):
    settings = ("model.memory=gru", "model.memory_size=4", f"env.central_critic={name == 'Signal'}")
    project.train(*game(name, *settings, "ppo.lr=0.05"))
    files = tidyrl.export("run", ["out=export"]).files
    expected = ["archer/policy.onnx", "caller/policy.onnx"] if name == "Signal" else ["policy.onnx"]
    assert [path.relative_to("export").as_posix() for path in files] == expected
    players = {path.parent.name: tidyrl.runtime.load(path) for path in files}
    evaluated = tidyrl.evaluate("run", [*QUICK, "eval.baselines=false"]).episodes["return"]

    env, returns = getattr(games, name)(), []
    for seed in read_json("run/env/splits.json")["test"][:40]:
        (seen, _), earned = env.reset(seed=seed), 0
        for player in players.values():
            player.reset()
        while env.agents:
            actions = {}
            for group, player in players.items():
                ids = [each for each in reversed(env.agents) if group in (each[:-2], "export")]
                acted = player.act(np.array([seen[each] for each in ids]), agent_ids=ids)
                actions |= zip(ids, acted, strict=True)
            seen, rewards, *_ = env.step(actions)
            earned += np.mean(list(rewards.values()))
        returns.append(earned)
    np.testing.assert_allclose(returns, evaluated, atol=1e-4)
    assert set(returns) == {1} if name == "Secret" else len(set(returns)) > 1

    policy = tidyrl.load("run")
    if name == "Signal":
        with pytest.raises(tidyrl.UserError, match=r"Use policy\[NAME\]"):
            policy.act(1)
        assert policy["caller"].act(1) in (0, 1)
    else:
        assert policy.act(np.zeros((3, 1))).shape == (3,)


def test_workers_and_ranks_change_nothing(project):
    alone = project.train(*NIM, out="alone")["weights_sha256"]
    assert project.train(*NIM, "env.workers=2", out="workers")["weights_sha256"] == alone
    finish(start(2, [*NIM, "out=ranks"]))
    assert curves("ranks") == curves("alone")


def test_check_knows_the_agents_and_warns_of_a_game_without_sides(project):
    printed = project.run("check", "task=pettingzoo", "env.id=classic/tictactoe-v3")
    for text in ("take turns", "player plays player_1, player_2", "among 9", "env.self_play=true"):
        assert text in printed
    printed = project.run("check", *game("Signal"))
    assert "archer: 1 continuous" in printed
    assert "self_play" not in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (game("Nim", "algo=dqn"), "These would do: ppo."),
        (game("Nim", "env.id=classic/tictacto-v3"), "Did you mean classic/tictactoe-v3?"),
        (game("Nim", "env.id=mine:Guess"), "must give an AECEnv or a ParallelEnv"),
        (game("Nim", "env.groups={x:[frist]}"), "no agent is 'frist'. Did you mean first?"),
        (game("Nim", "env.groups={x:[first],y:['*']}"), "first is in both x and y"),
        (game("Signal", "env.groups={all:['*']}"), "have different spaces"),
        (game("Nim", "env.central_critic=true"), "has no state()"),
        (game("Script", "env.self_play=true"), "List those of one side in env.first_side"),
        (game("Nim", "env.opponents=[games:takes_one]"), "need env.self_play=true"),
        (game("Nim", "env.filters=[sticky]"), "env.filters is for one agent"),
        (("task=gym", "env.id=games:Nim"), "It must give a gymnasium.Env"),
    ],
)
def test_a_mistake_is_named(project, arguments, cause):
    assert cause in project.refused("train", *arguments)


def test_an_opponent_with_memory_sees_its_positions_in_the_opening(project):
    class Counting(RandomPolicy):
        def act(self, observation, mask, memory, rng=None):
            return super().act(observation, mask, memory[:, :0], rng)[0], memory + 1

    def opponent(layout, rng):
        policy = Counting(layout.spec.action, rng)
        policy.memory_size = 1
        return PolicyAgent(policy, 1)

    games = learner_for(*NIM, "env.kwargs.stones=[9,10]")[1]("train", 1)
    match, ours = Match(games, "test", [opponent], 2), RandomPolicy(games.spec.action)
    for _ in islice(play_steps(match, ours, 1), 2):
        pass
    assert match.players[0][1].memory.tolist() == [[1]]


def test_the_docs_lead_from_a_game_to_a_player(project):
    page = (ROOT / "docs/agents.md").read_text()
    shutil.copy(ROOT / "examples/nim.py", ".")
    for line in re.findall(r"```sh\n(.*?)```", page, re.S)[1].splitlines():
        project.run(*line.split()[1:])
    # Perfect play wins three games of four from the first seat, and one from the second.
    assert read_json("test/metrics.json")["win_rate"] == pytest.approx(0.5, abs=0.1)
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert project.capfd.readouterr().out.count("wins") == 1
