"""A game with the habits of real ones gives its right value, or is refused."""

import numpy as np
import pytest
from helpers import QUICK_EVAL, TINY

import tidyrl
import tidyrl.runtime

LEARNS = (*TINY, "ppo.lr=0.02", "ppo.epochs=4", "train.total_steps=1024")


def game(name, *more):
    return ("task=pettingzoo", f"env.id=pitfalls:{name}", *LEARNS, *more)


@pytest.mark.parametrize(("name", "right"), [("Shuffled", 2), ("Forbidden", 1), ("Legacy", 3)])
def test_it_learns_the_right_value(project, name, right):
    assert project.train(*game(name))["best"]["objective"] == right


def test_continuous_actions_span_their_bounds_wherever_the_policy_acts(project):
    assert project.train(*game("Cruise", "env.self_play=true"))["best"]["objective"] > -3
    seen = np.zeros(1, np.int64)
    for player in (tidyrl.load("run"), tidyrl.runtime.load(tidyrl.export("run").files[0])):
        assert player.act(seen).item() == pytest.approx(65, abs=3)
    itself = tidyrl.evaluate("run", [*QUICK_EVAL, "eval.opponent=run", "eval.opening_moves=0"])
    assert itself.metrics["draw_rate"] == 1


def test_a_clock_keeps_its_signal(project):
    summary = project.train(*game("Lookouts", "train.validation_episodes=30"))
    assert summary["best"]["objective"] > 0.9
    player = tidyrl.runtime.load(tidyrl.export("run").files[0])
    assert player.act(np.array([[2e9 - 5], [2e9 + 5]])).tolist() == [0, 1]


def test_return_is_the_games_own_beneath_its_wrappers(project):
    results = project.train(*game("Pair", "env.wrappers=[pitfalls:doubled]"))["best"]["validation"]
    assert (results["return"], results["wrapped_return"]) == (1, 2)


def test_an_agent_that_comes_back_without_having_gone_is_refused(project):
    assert "'right' has ended, and is still in `agents`" in project.refused(
        "train", *game("Revived")
    )


@pytest.mark.parametrize("books", ["last_only", "never_cleared"])
def test_rewards_that_are_not_what_last_gives_are_refused(project, books):
    assert "last() gives" in project.refused("train", *game("Ledger", f"env.kwargs.books={books}"))
    assert "mean return of 2" in project.run("check", *game("Ledger", "env.kwargs.books=both"))
