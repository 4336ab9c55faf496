"""A run is said to be proved or identical only where that holds, and no honest one is different."""

import importlib
from pathlib import Path

import pytest
from helpers import SMALL, TINY, curves, read_json, shell, toy

import tidyrl

PROMOTION = (
    *("task=gym", "env.id=pitfalls:Promotion", *TINY, "ppo.lr=0.03", "ppo.epochs=8"),
    *("ppo.gamma=0", "train.total_steps=1536", "train.validation_episodes=1"),
)
OUTSIDE = "Proof: no: a fresh copy of the env does not play the run's late episodes"


@pytest.mark.parametrize("where", ["only_in=train", "only_in=validation", "shared=true"])
def test_state_that_only_good_play_brings_out_is_found_by_the_end(project, where):
    project.train(*PROMOTION, f"env.kwargs.{where}")
    assert OUTSIDE in project.printed


def test_the_same_env_is_proved_while_it_has_not_changed(project):
    project.train(*PROMOTION, "env.kwargs.only_in=test")
    assert "Proof: yes" in project.printed


def test_such_state_is_found_although_a_resume_has_lost_it(project):
    """Every row is between two episodes at each checkpoint, so the resume has nothing to replay."""
    Path("stopper.py").write_text(
        "import os\nfrom tidyrl.extend import Callback\n"
        "class Stop(Callback):\n"
        "    def on_iteration(self, run):\n"
        "        assert run.step < 1472 or os.environ.get('GO_ON')\n"
    )
    command = (*PROMOTION, "env.kwargs.only_in=train", "train.callbacks=[stopper:Stop]")
    with pytest.raises(AssertionError):
        project.train(*command)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GO_ON", "1")
        assert project.train(*command)["resumed_from"] == 1408
    assert OUTSIDE in project.printed


def test_one_env_keeps_its_own_state_through_validations(project):
    diary = ("task=gym", "env.id=pitfalls:Diary", "env.metrics=[page]")
    project.train(*diary, *SMALL["dqn"], "env.num_envs=1")
    assert max(curves("run")["episode/page"].values()) > 110  # of 512 / 4
    assert set(curves("run")["validation/page"].values()) == {0.5}


def test_a_plugin_that_draws_without_a_seed_is_not_called_different(project):
    Path("jitter.py").write_text("import random\ndef factor(progress): return random.random()\n")
    project.train(*toy("Guess"), "ppo.lr_schedule=jitter:factor", "train.total_steps=128")
    assert "no two retrainings agree" in project.run("reproduce", "run", code=3)


JITTED = """
from numba import njit
from helper import prize
from mine import Guess

@njit(cache=True)
def pay(right):
    return prize() * right

class Env(Guess):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, pay(1.0), *rest
"""


def cache_a_stale_helper():
    Path("game.py").write_text(JITTED)
    helper = "from numba import njit\n@njit(cache=True)\ndef prize(): return {}\n"
    Path("helper.py").write_text(helper.format(1))
    shell("python -c 'import game; game.pay(1.0)'")
    Path("helper.py").write_text(helper.format(20))
    importlib.invalidate_caches()
    assert shell("python -c 'import game; print(game.pay(1.0))'").strip() == "1.0"


def test_a_cached_function_runs_its_helper_as_that_is_now(project):
    cache_a_stale_helper()
    summary = project.train("task=gym", "env.id=game:Env", *TINY, "env.workers=1")
    assert summary["best"]["validation"]["return"] == 140
    assert set(curves("run")["episode/return"].values()) == {140}
    assert tidyrl.reproduce("run")


def test_so_it_does_if_it_was_called_before_tidyrl(project):
    cache_a_stale_helper()
    Path("script.py").write_text(
        f"import game, tidyrl\ngame.pay(1.0)\ntidyrl.train(game.Env, {[*TINY, 'out=run']})\n"
    )
    shell("python script.py")
    assert read_json("run/summary.json")["best"]["validation"]["return"] == 140


FORKING = """
import multiprocessing, sys, tidyrl

def train(out):
    try:
        tidyrl.train("mine:Guess", [*sys.argv[1:], f"out={out}"])
    except tidyrl.UserError as error:
        print("refused:", error)

train("parent")
child = multiprocessing.get_context("fork").Process(target=train, args=["child"])
child.start()
child.join()
"""


def test_a_fork_after_training_trains_rightly_or_names_spawn(project):
    Path("script.py").write_text(FORKING)
    settings = " ".join(f"'{each}'" for each in SMALL["dqn"])
    printed = shell(f"python script.py {settings}")
    if "refused:" in printed:
        assert 'get_context("spawn")' in printed
        assert not project.unfinished_checkpoints()
    else:  # numba has threads here that survive a fork.
        parent, child = (read_json(f"{name}/summary.json") for name in ("parent", "child"))
        assert parent["weights_sha256"] == child["weights_sha256"]


DAMAGE = """
from pathlib import Path
from tidyrl.extend import Callback

class Damage(Callback):
    def on_iteration(self, run):
        for path in Path(".tidyrl").glob("*/chain/pieces/*") if run.step == 320 else ():
            path.write_bytes(path.read_bytes()[:-1] + b"?")
        assert run.step < 448 or not Path("stop").exists()
"""


@pytest.mark.parametrize("stops", [False, True])
def test_a_piece_that_is_damaged_during_training_is_written_again(project, stops):
    Path("damage.py").write_text(DAMAGE)
    command = (*toy("Guess")[:2], *SMALL["dqn"], "dqn.buffer_size=900")
    command += ("train.callbacks=[damage:Damage]",)
    if stops:
        Path("stop").touch()
        with pytest.raises(AssertionError):
            project.train(*command)
        Path("stop").unlink()
    assert project.train(*command)["resumed_from"] == (384 if stops else 0)
    project.train("train.resume=run", "train.total_steps=576", out="more")
    assert tidyrl.reproduce("run", step=128)
