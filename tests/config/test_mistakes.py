"""A setting that does nothing gets a warning, and one past a limit a quick refusal."""

import re
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, TINY, set_params, shell, toy

GUESS = ("task=gym", "env.id=mine:Guess")


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        ("model.encoder=parts:NormedEncoder model.hidden=[9]", ["model.hidden"]),
        ("model.encoder=parts:NormedEncoder algo=dqn", []),  # Its preset sets model.hidden.
        ("model.memory_size=8 ppo.sequence_length=4", ["model.memory_size", "ppo.sequence_length"]),
        ("model.memory=gru model.memory_size=8 ppo.sequence_length=4", []),
        ("model.log_std=-1 ppo.critic_warm_up=3", ["model.log_std", "ppo.critic_warm_up"]),
        ("algo=pgpe search.beta=2 search.mean_lr=1", ["search.beta"]),
        (
            "train.upload_buffer=true env.trainer_share=true",
            ["env.trainer_share", "train.upload_buffer"],
        ),
        ("algo=sac env.id=mine:Aim model.encoder=parts:NormedEncoder model.hidden=[9]", []),
    ],
)
def test_a_key_that_has_no_effect_is_named(project, settings, unused):
    printed = project.run("build-env", *GUESS, *settings.split())
    assert sorted(re.findall(r"(\S+) has no effect", printed)) == unused


def test_commands_by_hand_name_it_too(project):
    own = ("model.encoder=parts:NormedEncoder", "model.hidden=[9]", "eval.episodes=5")
    project.train(*toy("Guess"), *own)
    assert "model.hidden has no effect beside model.encoder" in project.printed
    assert "eval.episodes has no effect on training" in project.printed
    printed = project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "eval.worst_replays=2")
    assert "eval.worst_replays has no effect" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "limit"),
    [
        ("env.kwargs.actions=2e8", "the limit is 1,000,000"),
        ("env.kwargs.observations=2e9", "the limit is 1,000,000"),
        ("train.validation_episodes=1e10", "less than or equal to 1000000"),
    ],
)
@pytest.mark.fresh_python
def test_a_size_past_its_limit_is_refused_within_little_memory(project, setting, limit):
    done = subprocess.run(
        [sys.executable, "-m", "tidyrl", "train", "task=gym", "env.id=pitfalls:Vast", setting],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, limit in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("value", ["2025-01-31", "[2025-01-31]", "2025-01-31 08:00:00"])
def test_an_unquoted_date_is_told_to_be_quoted(project, value):
    Path("params.yaml").write_text(f"task: gym\nenv:\n  kwargs:\n    start: {value}\n")
    assert 'env.kwargs.start has a date. Quote it, as in "2025-01-31' in project.refused("train")


def test_a_split_is_not_told_to_move_a_shared_key_into_its_kwargs(project):
    message = project.refused("train", *GUESS, "env.validation.wrappers=[ClipReward]")
    assert message.endswith("env.wrappers holds for all splits.")


@pytest.mark.parametrize("name", ["team@home", "which?", "no#1"])
def test_a_model_is_not_registered_under_a_name_that_cannot_load_it(received, name):
    assert "no name for a model" in received.refused("promote", "run", "--name", name)


@pytest.mark.slow
def test_an_experiment_in_a_copy_uses_a_preset_that_git_does_not_track(project):
    project.run("init", ".", "--env", "mine:Guess")
    set_params(*TINY)
    shell("git rm -q --cached conf/task/gym.yaml && git add mine.py && git commit -qam mine")
    with Path("conf/task/gym.yaml").open("a") as preset:
        preset.write("ppo:\n  lr: 0.0123\n")
    shell("dvc exp run train --temp")
    assert project.runs()[0].data.params["ppo.lr"] == "0.0123"


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("learning_rate=1e-3", "ppo.lr"),
        ("ppo.n_steps=64", "ppo.rollout_steps"),
        ("n_steps=64", "ppo.rollout_steps"),
        ("n_timesteps=1e5", "train.total_steps"),
        ("policy_kwargs.net_arch=[8]", "model.hidden"),
        ("algo=sac ent_coef=0.1", "sac.temperature"),
        ("algo=dqn dqn.batch_size=32", "dqn.minibatch_size"),
    ],
)
def test_a_name_of_stable_baselines_is_answered_with_ours(project, theirs, ours):
    assert f"Here it is {ours}." in project.refused("train", *GUESS, *theirs.split())


@pytest.mark.parametrize(
    "ref", ["checkpoint=model.zip", "checkpoint=model", "train.init_from=model.zip"]
)
def test_and_its_model_with_how_to_evaluate_or_clone_it(project, ref):
    with zipfile.ZipFile("model.zip", "w") as archive:
        for name in ("data", "policy.pth", "_stable_baselines3_version"):
            archive.writestr(name, "")
    command = ("train", *GUESS) if ref.startswith("train") else ("evaluate",)
    assert "policy=my_module:act, or train with train.clone=" in project.refused(*command, ref)


def test_an_env_that_fails_to_draw_says_so(project):
    Path("blank.py").write_text(
        "from mine import Guess\n"
        "class Blank(Guess):\n"
        "    def __init__(self, render_mode=None): super().__init__()\n"
        "    def render(self): raise OSError('no display')\n"
    )
    printed = project.run("evaluate", "task=gym", "env.id=blank:Blank", "policy=random")
    assert "There is no GIF, because the env could not draw. OSError: no display" in printed
