"""What DQN, SAC, IQL and cloning must do as PPO does, and what their replay buffer adds to that."""

import random
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK_EVAL, SMALL, curves, hand_over, learner_for, read_json, wait_for
from ranks import finish, folder_of, start

import tidyrl
import tidyrl.runtime
from tidyrl.config.overrides import as_tree
from tidyrl.config.presets import template
from tidyrl.envs.checks import BadValueError
from tidyrl.loading.configs import for_training
from tidyrl.models.determinism import seeded_torch
from tidyrl.support.state import chunks_named

EACH = pytest.mark.parametrize("algo", SMALL)
NEAR_100 = ("task=gym", "env.kwargs.centre=100")
DQN = (*NEAR_100, "env.id=mine:Guess", *SMALL["dqn"])


def command(project, algo, *settings):
    env = (*NEAR_100, "env.id=mine:Aim" if algo == "sac" else "env.id=mine:Guess", *settings)
    if algo in ("bc", "iql"):
        own = [each for each in env if each.startswith(("task", "env."))]
        project.run("record", *own, "policy=random", "record.episodes=9", "out=demos")
    return (*SMALL[algo], *env)


def iterate(learner):
    """As the training loop does."""
    with seeded_torch(np.random.default_rng(learner.steps)):
        return dict(learner.iterate())


def story(run):
    return read_json(f"{run}/record.json")["checkpoints"], curves(run)


@EACH
@pytest.mark.parametrize(
    "settings",
    [
        "env.filters=[sticky,frame_stack]",
        "model.encoder=parts:NormedEncoder",
        pytest.param(
            "device=cuda",
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
        ),
    ],
)
def test_two_halves_give_the_weights_of_the_whole(project, algo, settings):
    arguments = command(project, algo, settings, "train.total_steps=1024")
    whole, half, rest = (learner_for(*arguments)[0] for _ in range(3))
    for learner in [whole, half] * 9:  # The ring has gone round by then.
        iterate(learner)
    hand_over(half, rest, Path("saved"))
    records = [iterate(learner) for learner in (whole, rest) * 2]
    assert records[-1] == records[-2]
    np.testing.assert_equal(whole.weights(), rest.weights())
    assert any((half.weights()[name] != each).any() for name, each in rest.weights().items())


@EACH
def test_a_minibatch_of_one_is_finite_and_a_loss_that_is_not_names_the_step(project, algo):
    learner, _ = learner_for(*command(project, algo), f"{algo}.minibatch_size=1")
    assert np.isfinite(list(learner.iterate().values())).all()
    for each in learner.model.parameters():
        each.data += np.inf
    with pytest.raises(BadValueError, match=rf"At step \d+, .*{algo}\.lr"):
        learner.iterate()


@EACH
@pytest.mark.whole
def test_a_run_is_tracked_proved_evaluated_exported_promoted_and_extended(project, algo):
    summary = project.train(*command(project, algo))
    assert "on any CPU" in project.printed
    run = project.mlflow.get_run(summary["run_id"])
    assert {key.partition(".")[0] for key in run.data.params} & {"ppo", *SMALL} == {algo}
    assert f"{algo}/lr" in run.data.metrics
    verdict = tidyrl.reproduce("run", sample=1)
    assert verdict
    assert "1 of 4 segments" in verdict.reason
    assert "does not vouch" not in str(verdict)

    first, second = (tidyrl.evaluate("run", QUICK_EVAL).metrics for _ in range(2))
    assert first == second
    seen, policy = np.linspace(97, 103, 9, dtype="f4")[:, None], tidyrl.load("run")
    exported = tidyrl.runtime.load(tidyrl.export("run").files[0])
    np.testing.assert_allclose(exported.act(seen), policy.act(seen), atol=1e-4)
    assert tidyrl.promote("run", "model", ["eval.episodes=30", "eval.baselines=false"])
    assert tidyrl.load("models:/model@champion").weights_sha256 == policy.weights_sha256

    more = project.train("train.resume=run", "train.total_steps=640", out="more")
    assert more["resumed_from"] == 512
    project.train(*command(project, algo), "train.init_from=run", "train.total_steps=64", out="on")
    assert len(tidyrl.compare(["run", "more"]).groups) == 2


def crash(project):
    Path("crash").touch()
    with pytest.raises(RuntimeError, match="the motor fell off"):
        project.run("train", *DQN, "out=run")
    Path("crash").unlink()


def test_a_damaged_piece_costs_only_the_checkpoints_that_name_it(project):
    project.train(*DQN, out="whole")
    crash(project)
    earlier, latest = project.unfinished_checkpoints()
    name = (set(chunks_named(latest)) - set(chunks_named(earlier))).pop()
    (latest.parents[1] / f"chain/pieces/{name}.safetensors").write_bytes(b"rot")
    assert project.train(*DQN)["resumed_from"] == 128
    assert "Falling back" in project.printed
    assert story("run") == story("whole")
    assert all(path.read_bytes() != b"rot" for path in Path("run/chain/pieces").iterdir())


def test_the_buffer_stays_with_the_runs_folder_unless_it_is_asked_for(project):
    def uploaded(summary):
        return project.mlflow.list_artifacts(summary["run_id"], "train/chain/pieces")

    longer = ("train.total_steps=2048", "train.keep_mb=0", "train.keep_last=1")
    summary = project.train(*DQN, *longer)
    named = {name for each in Path("run/checkpoints").iterdir() for name in chunks_named(each)}
    assert {path.stem for path in Path("run").rglob("pieces/*")} == named
    assert uploaded(summary) == []
    assert tidyrl.reproduce(summary["run_id"])
    extend = ("train.total_steps=2112", "train.upload_buffer=true")
    refusal = project.refused("train", f"train.resume={summary['run_id']}", *extend)
    assert "apart from its replay buffer" in refusal
    assert "has 200" in project.refused("train", "train.resume=run", *extend, "dqn.buffer_size=9")

    more = project.train("train.resume=run", *extend)  # in its parent's place
    assert uploaded(more)
    assert tidyrl.reproduce(more["run_id"])
    next(Path("run/chain/pieces").iterdir()).write_bytes(b"forged")
    assert "does not match its hash" in project.run("reproduce", "run", code=1)


@EACH
def test_kills_at_random_moments_change_nothing(project, algo):
    every = ("train.total_steps=6400", "train.checkpoint_every=64", "train.validate_every=3200")
    arguments, rng = (*command(project, algo), *every), random.Random(0)
    project.train(*arguments, out="whole")
    for _ in range(3):
        before = project.unfinished_checkpoints()
        process = project.start("train", *arguments, "out=run")
        wait_for(lambda: project.unfinished_checkpoints() != before, process)  # noqa: B023
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.communicate()
    assert project.train(*arguments)["resumed_from"] > 0
    assert story("run") == story("whole")


@EACH
def test_two_ranks_and_a_sweep_train_the_same_run(project, algo):
    arguments = command(project, algo)
    extension = ("train.resume=run", "train.total_steps=768")
    project.train(*arguments)
    project.train(*extension, out="alone")
    if algo in ("bc", "iql"):
        shutil.copytree("demos", folder_of(1) / "demos")
    finish(start(2, [*extension, "out=shared"]))
    assert story("shared") == story("alone")
    project.run("train", "-m", *arguments, f"{algo}.minibatch_size=4,8", "out=sweep")
    jobs = [story(each.parent) for each in Path("sweep").glob("*/record.json")]
    assert sorted(job == story("run") for job in jobs) == [False, True]


@pytest.mark.parametrize(
    ("settings", "causes"),
    [
        (
            "algo=dqn task=pendulum",
            ["has continuous actions", "would do: ppo, pgpe, sac, bc, iql."],
        ),
        (
            "algo=sac task=cartpole",
            ["continuous actions only", "would do: ppo, pgpe, dqn, bc, iql."],
        ),
        ("algo=dqn task=cartpole_novel", ["frame_stack", "would do: ppo, pgpe."]),
        ("algo=dqn task=gym env.id=mine:Anything env.kwargs.action=multi_discrete", ["3 choices"]),
        ("algo=sac task=gym env.id=mine:Boundless", ["{name:clip"]),
        ("algo=dqn task=cartpole dqn.buffer_size=1e12", ["Lower dqn.buffer_size"]),
        ("algo=dqn task=atari dqn.buffer_size=1e9", ["Lower dqn.buffer_size"]),
        ("algo=dqn task=cartpole model.critic=none dqn.duelling=true", ["Use shared"]),
        ("algo=sac task=pendulum sac.lr_schedule=cosin", ["sac.lr_schedule", "cosine"]),
        ("algo=bc task=cartpole", ["bc.demonstrations is not set"]),
    ],
)
def test_a_pair_that_makes_no_sense_is_refused(project, settings, causes):
    refusal = project.refused("train", *settings.split())
    assert [cause for cause in causes if cause not in refusal] == []


def test_presets_follow_the_task_and_may_be_built_on_or_have_namesakes(project):
    def config(*arguments):
        return for_training(as_tree(arguments)).config

    for path in (template() / "conf/algo").glob("*/*.yaml"):
        assert config(f"algo={path.parent.name}", f"task={path.stem}").section == path.parent.name
    Path("conf/algo").mkdir(parents=True)
    shutil.copy(template() / "conf/config.yaml", "conf")
    Path("conf/algo/own.yaml").write_text("# @package _global_\ndefaults: [dqn, _self_]\nseed: 7")
    own, general = config("algo=own", "task=cartpole"), config("algo=dqn", "task=gym")
    assert (own.seed, own.dqn.rollout_steps, general.dqn.rollout_steps) == (7, 256, 4)

    Path("older.py").write_text("from parts import Bandit\nclass DQN(Bandit): pass")
    assert vars(config("algo=older:DQN", "task=cartpole", "dqn.lr=2").dqn) == {"lr": 2}
