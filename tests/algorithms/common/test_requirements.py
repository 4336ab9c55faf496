import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, TINY, drawn, toy, toy_env
from hypothesis import given
from hypothesis import strategies as st

from tidyrl.algorithms.common.lagrangian import Costs
from tidyrl.algorithms.common.replay_buffer import ReplayBuffer
from tidyrl.core.requirements import Requirement, requirements_of
from tidyrl.envs.in_place import StepArrays
from tidyrl.native.routine import Routine

THROTTLE = ("task=gym", "env.id=pitfalls:Throttle", "env.metrics=[heat_sum,used,gentle]")
PPO = ("train.total_steps=16000", "ppo.rollout_steps=16", "ppo.epochs=4", "model.hidden=[16]")
SAC = ("algo=sac", "train.total_steps=4000", "model.hidden=[16,16]", "sac.minibatch_size=32")
SAC += ("sac.lr=3e-3", "sac.learning_starts=200", "sac.gamma=0.95")


@pytest.mark.parametrize(
    ("algorithm", "requirement"),
    [(PPO, "heat_sum<=2"), (PPO, "gentle>=0.75"), (SAC, "heat_sum<=2")],
    ids=["ppo-each-step", "ppo-at-the-end", "sac-each-step"],
)
def test_training_uses_what_a_requirement_allows_and_no_more(project, algorithm, requirement):
    settings = (*THROTTLE, *algorithm, "train.validation_episodes=1")
    best = project.train(*settings, f"train.require=['{requirement}']")["best"]["validation"]
    rows = list(csv.DictReader(Path("run/validation.csv").read_text().splitlines()))
    assert best["heat_sum"] == pytest.approx(best["used"])
    assert 1.2 < best["used"] <= 2  # Left alone, it would use 8.
    assert float(rows[-1]["used"]) < 2.6
    assert best["return"] == max(float(row["return"]) for row in rows if float(row["used"]) <= 2)


def test_an_easy_period_in_validation_does_not_loosen_a_requirement(project):
    winter = ("env.validation.kwargs.warmth=0.25", "train.validation_episodes=1")
    best = project.train(*THROTTLE, *PPO, *winter, "train.require=['heat_sum<=2']")["best"]
    assert 1 < best["validation"]["used"] <= 2  # Validation alone would allow 8.


def test_a_bound_on_a_cost_at_each_step_is_not_held_against_its_last_value(project):
    def train(name, code=0):
        settings = ("task=gym", "env.id=pitfalls:Throttle", *TINY, f"env.metrics=[{name}]")
        return project.run("train", *settings, f"train.require=['{name}<=2']", code=code)

    assert "write heat_sum for its sum over an episode, or heat_last" in train("heat", code=2)
    assert "heat_last 0." in train("heat_last")


def test_a_buffer_charges_every_step_its_episodes_cost_also_after_a_resume():
    spec = toy_env("Counter").spec
    buffer, again = (ReplayBuffer(spec, 300, 1, costs=1) for _ in range(2))
    now = StepArrays(spec, 1)
    now.first[:], now.reward[:] = True, 1
    begin, add = Routine(buffer.beginning(now)), Routine(buffer.adding(now))
    for episode in range(400):
        begin.run()
        for end in (0, 0, episode):
            add.run()
            buffer.add_costs(now.first, Costs(np.array([[0.5]]), np.array([[end]])))
    again.load_state_dict(buffer.state_dict())
    buffer.prices[:] = again.prices[:] = 2
    ours, theirs = drawn(buffer, 999, 1), drawn(again, 999, 1)
    assert ours.reward.tolist() == theirs.reward.tolist()
    assert set(ours.reward.tolist()) == {1 - 2 * (0.5 + episode) for episode in range(325, 400)}


@pytest.mark.parametrize("algorithm", [(), SMALL["dqn"]], ids=["ppo", "dqn"])
def test_the_multipliers_resume_exactly(project, algorithm):
    required = ("env.metrics=[is_success]", "train.require=['is_success<=0.1','length>=3']")
    project.resumes_exactly(*algorithm, *required)
    last = list(csv.DictReader(Path("run/curves.csv").read_text().splitlines()))[-1]
    assert float(last["multiplier/is_success"]) > float(last["multiplier/length"]) == 0


def test_it_is_said_when_nothing_meets_them(project):
    impossible = (*THROTTLE, *TINY, "train.require=['used<=-1']")
    best = project.train(*impossible)["best"]
    assert "No checkpoint meets train.require. The closest misses used<=-1 (" in project.printed
    rows = csv.DictReader(Path("run/validation.csv").read_text().splitlines())
    assert best["validation"]["used"] == min(float(row["used"]) for row in rows)
    assert "No seed meets train.require" in project.run("pick", "run", "--out=picked")
    assert "This setting misses used<=-1" in project.run("compare", "run")
    extension = ("train.resume=run", "train.total_steps=1024", "train.require=[]")
    assert "train.require" in project.refused("train", *extension)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lenght<=3", "Did you mean length?"),
        ("length=3", "NAME>=NUMBER"),
        ("length<=0,5", "NUMBER"),
    ],
)
def test_a_mistake_is_named(project, text, message):
    assert message in project.refused("train", *toy("Guess"), f"train.require=['{text}']")


@given(st.sampled_from([1, -1]), st.floats(allow_nan=False, allow_infinity=False))
def test_a_requirement_reads_back_and_its_bound_meets_it(sign, bound):
    (read,) = requirements_of([str(written := Requirement("min service", sign, bound))])
    assert (read, read.shortfall({"min service": bound})) == (written, 0)
    assert read.shortfall({"min service": bound, "min service_missing_rate": 0.1}) > 1
