"""An env that runs in place gives the bytes, and the errors, of the Python loop."""

import subprocess
import sys
import zlib

import gymnasium
import numpy as np
import pytest
from helpers import ROOT, learner_for

from tidyrl.core.errors import TidyError
from tidyrl.core.step import Action
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.task import open_task
from tidyrl.envs.trace import Trace
from tidyrl.native.routine import Routine

BOTH = ("Everything", "EverythingInPython")
METRICS = "env.metrics=[cost,cost_sum,cost_last,is_big,is_absent]"


def learner_on(name, *settings):
    small = ("env.num_envs=3", "ppo.rollout_steps=50", "ppo.epochs=2", METRICS)
    return learner_for("task=gym", f"env.id=compiled:{name}", *small, *settings)[0]


def everything_about(learner):
    records = [learner.iterate().totals for _ in range(3)]
    turns, finished = learner.collector.trace.take(), list(learner.collector.log.finished())
    return records, learner.weights(), learner.training_state(), tuple(turns), finished


@pytest.mark.parametrize("setting", ["seed=0", "model.memory=gru", "env.filters=[frame_stack]"])
def test_it_gives_the_bytes_of_the_python_loop(setting):
    ours, theirs = (everything_about(learner_on(name, setting)) for name in BOTH)
    assert {"episode/cost_sum", "episode/cost_last", "episode/is_big"} < ours[0][0].keys()
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(("name", "is_native"), [(BOTH[0], True), (BOTH[1], False)])
def test_a_longer_rollout_makes_no_more_python_calls(name, is_native):
    def calls(steps):
        rollouts, events = learner_on(name, f"ppo.rollout_steps={steps}").rollouts, []
        rollouts.collect()
        sys.setprofile(lambda frame, event, _: event == "call" and events.append(frame))
        rollouts.collect()
        sys.setprofile(None)
        return len(events)

    assert (calls(400) - calls(20) < 20) == is_native


def test_a_state_passes_between_both_ways_of_running():
    first, second = map(learner_on, BOTH)
    for giver, taker in ((first, second), (second, first)):
        giver.iterate()
        taker.restore(giver.weights(), giver.training_state())
        assert not taker.diverged
    np.testing.assert_equal(first.iterate().totals, second.iterate().totals)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "observation 'level' is NaN in env row 1"),
        (2, "observation 'turn' is 3"),
        (3, "every action is masked in env row 1, branch 0"),
        (4, "the reward is infinite in env row 1"),
        (5, "its own"),
    ],
)
def test_a_fault_gives_the_error_of_the_python_loop(fault, message):
    errors = set()
    for name in BOTH:
        with pytest.raises((TidyError, KeyError), match=message) as raised:
            learner_on(name, f"env.kwargs.fault={fault}").iterate()
        errors.add(str(raised.value))
    assert len(errors) == 1


@pytest.mark.slow
def test_a_hang_stops_the_run():
    script = "from envs.test_compiled import *; learner_on(BOTH[0], *sys.argv[1:]).iterate()"
    command = [sys.executable, "-c", script, "env.kwargs.fault=6", "env.timeout=1"]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=200)
    assert "env row 0 gave no answer in 1 s" in done.stderr


@pytest.mark.parametrize("width", [1, 8, 21])
def test_the_traces_hash_is_zlibs(width):
    data, trace = np.random.default_rng(0).integers(256, size=(5, width), dtype=np.uint8), Trace()
    rows = np.array([True, False, True, True, False])
    Routine(trace.adding([data]) + trace.adding([data], rows)).run()
    assert trace.hash == zlib.crc32(data.tobytes() + data[rows].tobytes())


def test_the_example_has_the_physics_of_gymnasiums_pendulum(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    ours = open_task(GymConfig(id="batch_pendulum:Pendulum")).make("train", 1)
    theirs, rng = gymnasium.make("Pendulum-v1").unwrapped, np.random.default_rng(0)
    for episode in range(5):
        ours.reset(np.ones(1, bool), np.array([episode]))
        theirs.reset()
        for _ in range(200):
            theirs.state = np.array([ours.env.env.angle[0], ours.env.env.seen[0, 2]])
            torque = rng.normal(episode - 2, 2, (1, 1)).astype(np.float32)
            step, _ = ours.step(Action(np.zeros((1, 0), np.int64), torque))
            observation, reward, *_ = theirs.step(torque[0])
            np.testing.assert_allclose(step.observation["obs"][0], observation, atol=1e-5)
            assert step.reward[0] == pytest.approx(reward)
        assert step.truncated[0]
