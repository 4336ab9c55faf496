"""Envs work as they were written, or are refused with the cause and the remedy."""

import re
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import habits
import numpy as np
import psutil
import pytest
from helpers import QUICK_EVAL, TINY, curves, free_port, read_json, wait_for

import tidyrl
import tidyrl.runtime
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.task import open_task
from tidyrl.envs.traits import EnvTraits

LEARNS = ("ppo.lr=0.03", "ppo.epochs=4", "ppo.gamma=0.5")
CRASHES = "train.callbacks=[parts:Crashes]"


def habit(name, *more):
    return ("task=gym", f"env.id=habits:{name}", *TINY, *more)


def habits_of(name, **settings):
    return open_task(GymConfig(id=f"habits:{name}", **settings)).find_traits()


def resumed(project, *settings):
    Path("crash").touch()
    with pytest.raises(RuntimeError, match="the motor fell off"):
        project.train(*settings, CRASHES)
    Path("crash").unlink()
    summary = project.train(*settings, CRASHES)
    assert summary["resumed_from"] >= 128
    return summary


def score(run="run"):
    return tidyrl.evaluate(run, QUICK_EVAL).metrics["return_mean"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Coin", EnvTraits(precise={})),
        ("Tidy", EnvTraits(precise={})),
        ("SeedsNumpy", EnvTraits(precise={}, generators=("numpy",))),
        ("SeedsNothing", EnvTraits(precise={}, generators=("random", "torch"))),
        pytest.param("Singleton", EnvTraits(precise={}, shares_state=True), marks=pytest.mark.slow),
    ],
)
def test_the_probe_finds_each_habit_and_no_other(project, name, expected):
    import torch  # noqa: F401, as training has

    assert habits_of(name) == expected
    assert project.capfd.readouterr().err == ""


def test_check_says_what_a_run_would_meet(project):
    Path("prize.txt").write_text("2")
    printed = project.run("check", "task=gym", "env.id=mine:Market", "env.filters=[frame_stack]")
    for line in (
        r"Observations +obs: 4x1 numbers",
        r"Actions +a choice among 2",
        r"100 episodes of 7 to 7 steps",
        r"rewards from 0 to 2 ",
        r"Data +prize.txt\n",
        r"Traits +none",
        r"Resume +exact\nProof +yes",
    ):
        assert re.search(line, printed), printed
    assert not list(Path().glob("outputs"))


@pytest.mark.parametrize("name", ["SeedsNumpy", "SeedsNothing"])
def test_global_generators_give_one_result_however_it_is_run(project, name):
    whole = project.train(*habit(name), CRASHES, "env.workers=2", out="whole")
    summary = resumed(project, *habit(name))
    assert (summary["weights_sha256"], summary["unprovable"]) == (whole["weights_sha256"], None)
    assert name == "SeedsNumpy" or tidyrl.reproduce("run")


def test_each_row_has_its_own_draws_and_the_callers_are_left_alone(project):
    task = open_task(GymConfig(id="habits:SeedsNothing")).probed()
    np.random.seed(1)
    with closing(task.make("test", 64)) as env:
        sides = env.reset(np.ones(64, bool), np.arange(64) // 2)[0]["obs"].reshape(32, 2)
    assert (sides[:, 0] == sides[:, 1]).all()
    assert set(sides[:, 0]) == {-1, 1}
    assert np.random.random() == np.random.RandomState(1).random()


def test_copies_that_share_state_train_as_if_they_did_not(project):
    apart = project.train(*habit("SharedTable"), *LEARNS, "env.num_envs=2")
    plain = project.train(*habit("Coin"), *LEARNS, "env.num_envs=2", out="plain")
    assert apart["best"] == plain["best"]
    assert score() == 6


def test_with_one_env_no_second_copy_is_ever_alive(project):
    one = (*LEARNS, "seed=1", "env.num_envs=1", f"env.kwargs.ports=[{free_port()}]")
    summary = resumed(project, *habit("OwnsPort"), *one)
    unbroken = project.train(*habit("Coin"), *one[:-1], "train.validate_every=512", out="plain")
    assert (summary["weights_sha256"], summary["unprovable"]) == (unbroken["weights_sha256"], None)
    project.run("evaluate", "checkpoint=run", "eval.episodes=5", "out=e")
    assert read_json("e/metrics.json")["return_mean"] == 6
    assert Path("e/pictures/replay.gif").exists()
    project.run("export", "checkpoint=run")
    assert tidyrl.reproduce("run")


def test_more_copies_need_a_port_each(project):
    ports = f"env.kwargs.ports={list({free_port() for _ in range(12)})}"
    message = project.refused("train", *habit("OwnsPort"), ports)
    assert all(each in message for each in ("already in use", "env.num_envs=1", "TIDYRL_ENV_INDEX"))
    phases = "train.phases=[{step:100,env:{max_episode_steps:5}}]"
    project.train(*habit("OwnsPort"), ports, "env.kwargs.by_index=true", phases)


@pytest.mark.parametrize("ending", ["exit", "error", "kill"])
def test_an_envs_processes_never_outlive_the_run(project, ending):
    settings = habit("HasReferee", f"env.workers={0 if ending == 'kill' else 2}")
    if ending == "kill":
        Path("hold").touch()
        process = project.start("train", *settings)
        wait_for(Path("held").exists, process)
        process.send_signal(signal.SIGKILL)
        process.wait()
    elif ending == "error":
        Path("fail").touch()
        with pytest.raises(RuntimeError, match="the referee left"):
            project.train(*settings)
    else:
        assert project.train(*settings)["unprovable"] is None

    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids = [int(path.name.split("-")[1]) for path in Path().glob("referee-*")]
    assert len(pids) >= 4
    wait_for(lambda: not any(map(alive, pids)), seconds=20)


@pytest.mark.parametrize(
    "role", ["_become_worker(psutil.Process().parent())", "stack.enter_context(deferred_signals())"]
)
def test_an_envs_child_that_is_terminated_at_once_ends(role):
    script = f"""
import contextlib, multiprocessing, os, psutil, time
from tidyrl.envs.workers import _become_worker
from tidyrl.support.signals import deferred_signals
os.register_at_fork(after_in_child=lambda: time.sleep(0.3))  # as on a busy machine
stack = contextlib.ExitStack()
{role}
child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(3,))
child.start(), child.terminate(), child.join()
print(child.exitcode)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "-15\n"


def test_a_process_is_ended_with_its_copy_unless_later_copies_need_it(project):
    def referees():
        pids = {int(path.name.split("-")[1]) for path in Path().glob("referee-*")}
        children = psutil.Process().children(recursive=True)
        return [each for each in children if each.pid in pids and each.status() != "zombie"]

    project.run("build-env", *habit("NeverCloses"))
    wait_for(lambda: not referees(), seconds=20)
    assert project.train(*habit("OneReferee"))["unprovable"] is None
    (kept,) = referees()
    kept.kill()


@pytest.mark.parametrize("after", [5, 10_000])
def test_a_curriculum_of_the_envs_own_is_warned_of_however_late_it_acts(project, after):
    printed = project.run("build-env", *habit("GetsHarder"), f"env.kwargs.after={after}")
    assert all(each in printed for each in ("survives reset", "not exact", "train.phases"))


def test_a_rare_leak_from_one_episode_to_the_next_is_found(project, monkeypatch):
    monkeypatch.setattr("tidyrl.envs.gym.kept_state.SECONDS", 60)
    assert "survives reset, in StickyHand.last" in habits_of("StickyHand").not_replayable


def test_an_endless_episode_is_warned_of_unless_it_has_a_limit(project, monkeypatch):
    monkeypatch.setattr("tidyrl.envs.gym.probe.PATIENCE_SECONDS", 60)
    assert "Set env.max_episode_steps" in project.run("build-env", *habit("NeverEnds"))
    assert "Warning" not in project.run(
        "build-env", *habit("NeverEnds"), "env.max_episode_steps=50000"
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            "Misnumbered",
            "observation 'side' is 3, but its space, Discrete(2, start=1), has only 1 to 2",
        ),
        ("Misnumbered env.kwargs.only_in_training=true", "observation 'side' is 3"),
        ("Dimmed env.kwargs.top=0.5", "holds 0.5, but its space declares bytes"),
        ("Dimmed env.kwargs.top=256", "holds 256, but its space declares bytes"),
        ("Talks env.observe=[coins]", "has no part 'coins'. Did you mean coin?"),
        ("Coin env.observe=[coin]", "has no parts"),
    ],
)
def test_values_that_would_be_stored_wrongly_are_refused(project, settings, cause):
    assert cause in project.refused("train", *habit(*settings.split()))


def test_values_that_lose_nothing_are_accepted(project):
    assert habits_of("Dimmed", kwargs={"top": 200}) == EnvTraits(precise={})
    assert habits_of("Misnumbered", kwargs={"only_at_the_end": True}) == EnvTraits(precise={})


@pytest.mark.parametrize(("name", "best"), [("TwoGoals", 9), ("Talks", 6)])
def test_the_remedy_that_is_printed_works(project, name, best):
    remedy = shlex.split(project.refused("train", *habit(name)).rpartition(": ")[2])
    assert project.train(*habit(name), *remedy, *LEARNS)["best"]["objective"] == best
    if name == "Talks":
        assert tidyrl.load("run").act({"coin": [1.0], "mission": "guess"}) == 1


@pytest.mark.parametrize(
    ("how", "workers", "said"),
    [
        ("hang", 0, "env row 2 gave no answer in 0.5 s. If it is only slow, raise env.timeout"),
        ("hang", 1, "env row 2 gave no answer in 0.5 s"),
        ("die", 1, "the process of env row 2 died with exit code 9"),
    ],
)
def test_a_hang_or_a_death_is_reported_with_its_row_and_step(project, how, workers, said):
    settings = habit("Stalls", f"env.kwargs.how={how}", f"env.workers={workers}", "env.timeout=0.5")
    assert f"At step 80, {said}" in project.run("train", *settings, code=1)


@pytest.mark.parametrize(
    ("settings", "best"),
    [
        ("Film env.kwargs.channels_last=true", 6),
        ("Film env.kwargs.channels_last=false", 6),
        ("Dial", 0),
    ],
)
def test_stacked_colour_frames_and_whole_number_actions_are_learnt_and_exported(
    project, settings, best
):
    project.train(
        *habit(*settings.split()), "ppo.lr=3e-3", "ppo.epochs=8", "train.total_steps=1024"
    )
    assert score() == best
    model = tidyrl.load("run").model
    assert best == 0 or model.inputs.shapes == {"obs": (6, 6, 7)}
    assert tidyrl.export("run").files


def test_weights_that_read_four_axes_as_a_vector_keep_doing_so(project, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("tidyrl.envs.gym.spaces._is_image", lambda space: False)
        project.train(*habit("Film"), "env.kwargs.channels_last=true")
    assert tidyrl.export("run").files
    assert (
        project.train("train.resume=run", "train.total_steps=640", out="more")["unprovable"] is None
    )
    assert tidyrl.load("more").model.inputs.shapes == {"obs": (252,)}


MODES = ["NEXT_STEP", "SAME_STEP", "DISABLED"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "source", ["synced", "Simulator", pytest.param("without_shared_memory", marks=pytest.mark.slow)]
)
def test_no_transition_of_a_vector_env_crosses_episodes(project, source, mode):
    from tidyrl.algorithms.algorithm import Setup
    from tidyrl.algorithms.common.collector import Collector
    from tidyrl.algorithms.common.rollout_collector import RolloutCollector
    from tidyrl.models.actor_critic import ActorCritic
    from tidyrl.models.config import ModelConfig

    stack = {"name": "frame_stack", "frames": 2}
    config = GymConfig(id=f"habits:{source}", num_envs=3, filters=(stack,), metrics=("end",))
    task = open_task(replace(config, kwargs={"mode": mode, "game": "Clock"}))
    with closing(task.make("train", 3)) as env:
        model, collector = ActorCritic(env.spec, ModelConfig(normalise=False)), Collector(env)
        rollout = RolloutCollector(Setup(model, collector), 40).collect()
    real, (before, now) = (
        ~rollout.restarting,
        rollout.observation["obs"][..., 0].transpose(2, 0, 1),
    )
    assert (rollout.reward == real).all()
    assert collector.runner.steps == real.sum()
    for row in range(3):
        expected, rows = 0, real[:, row]
        for seen, older, ended in zip(
            now[rows, row], before[rows, row], rollout.ended[rows, row], strict=True
        ):
            assert (seen, older) == (expected, max(expected - 1, 0))
            expected = 0 if ended else expected + 1
    record = collector.take_record()
    assert record["episode/length"] == record["episode/return"] == record["episode/end"]

    # A time limit bootstraps from the episode's own last observation.
    t, row = np.argwhere(rollout.truncated)[0]
    last = {"obs": np.float32([[[now[t, row]], [now[t, row] + 1]]])}
    value = model.evaluate(
        *model.tensors(last, np.ones((1, 2), bool), np.zeros((1, 0), np.float32))
    ).value
    assert rollout.next_value[t, row] == pytest.approx(value.item(), abs=1e-5)
    assert not rollout.batch(np.ones((40, 3))).advantage[~real.ravel()].any()


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_env_learns_and_is_proved_where_it_can_be_replayed(project, mode):
    plain = project.train(*habit("Coin"), *LEARNS, CRASHES, out="plain")
    synced = resumed(project, *habit("synced"), *LEARNS, f"env.kwargs.mode={mode}")
    assert (synced["weights_sha256"], synced["unprovable"]) == (plain["weights_sha256"], None)
    own = resumed(project, *habit("Simulator"), *LEARNS, f"env.kwargs.mode={mode}")
    assert "cannot start each row's episode from a seed" in own["unprovable"]
    assert (score(), set(curves("run")["episode/length"].values())) == (6, {6})
    assert "Set env.num_envs=4" in project.refused(
        "train", *habit("Simulator"), f"env.kwargs.mode={mode}", "env.num_envs=8"
    )


class Exclusive(habits.Coin):
    """A second copy waits until the first is closed."""

    lock = threading.Lock()

    def __init__(self):
        self.lock.acquire()

    def close(self):
        self.lock.release()


def test_a_lone_env_whose_second_copy_waits_for_ever_is_soon_found_out(project, monkeypatch):
    monkeypatch.setattr("tidyrl.envs.gym.probe.PAIR_SECONDS", 0.2)
    assert open_task(GymConfig(num_envs=1), factory=Exclusive).probed().traits.only_one


def test_no_second_copy_is_tried_where_that_is_ruled_out(project):
    alive, most = set(), []

    class Robot(habits.Coin):
        def __init__(self):
            alive.add(self)
            most.append(len(alive))

        def close(self):
            alive.discard(self)

    tidyrl.train(Robot, [*TINY, "env.num_envs=1", "env.only_one=true"])
    assert max(most) == 1
