"""A change to one part of our algorithms keeps their speed, their proof and their presets."""

import shutil
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, ROOT, SMALL, curves, read_json, toy

import tidyrl
from tidyrl.config.overrides import as_tree
from tidyrl.loading.configs import for_training

ANYWHERE = "Proof: yes, on any CPU"
LOOP = ("train.total_steps=256", "train.validation_episodes=2")
AIM = ("task=gym", "env.id=mine:Aim", *SMALL["sac"], *LOOP)
RAW_VALUES = ("ppo.scale_rewards=false", "model.normalise_values=false")


@pytest.fixture(autouse=True)
def methods(project):
    shutil.copy(ROOT / "tests/methods.py", ".")


def train(project, *arguments):
    return project.run("train", *arguments, "out=run")


@pytest.mark.parametrize(
    ("task", "ours"), [("pendulum", "PPO"), ("cartpole", "DQN"), ("pendulum", "SAC")]
)
def test_a_subclass_keeps_its_parents_presets(task, ours):
    parent, child = (
        for_training(as_tree([f"task={task}", f"algo={name}"])).config.recorded()
        for name in (ours.lower(), f"methods:Generous{ours}")
    )
    assert child == parent | {"algo": f"methods:Generous{ours}"}


@pytest.mark.parametrize(
    ("name", "settings", "metric"),
    [
        ("PPO", (*toy("Guess"), *RAW_VALUES), "ppo/value_loss"),
        ("DQN", ("task=gym", "env.id=mine:Guess", *SMALL["dqn"], *LOOP), "dqn/loss"),
        ("SAC", AIM, "sac/critic_loss"),
    ],
)
def test_a_bonus_reaches_the_learner_and_not_the_score(project, name, settings, metric):
    assert ANYWHERE in train(project, *settings, f"algo=methods:Generous{name}")
    assert min(curves("run")[metric].values()) > 50
    assert max(curves("run")["episode/return"].values()) < 10


def test_sac_takes_any_number_of_critics_of_ones_own(project):
    own = ("gated.critics=3", "gated.learning_starts=64", "gated.minibatch_size=8")
    assert ANYWHERE in train(project, "task=pendulum", "algo=methods:GatedSAC", *LOOP, *own)
    assert read_json("run/record.json")["config"]["gated"]["lr"] == 1e-3
    assert [type(each).__name__ for each in tidyrl.load("run").model.critics] == ["Gated"] * 3


def test_the_actor_and_the_critic_have_encoders_with_options(project):
    encoders = ("model.encoder={name:methods:Plain,width:5}", "model.critic_encoder=mlp")
    assert ANYWHERE in train(project, *toy("Guess"), *encoders, "model.hidden=[7]")
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)
    model = tidyrl.load("run").model
    assert (model.actor.width, model.critic.width) == (5, 7)
    wrong = "model.critic_encoder={name:methods:Plain,wdth:5}"
    assert "model.critic_encoder: methods:Plain must take" in project.refused(
        "train", *toy("Guess"), wrong
    )


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ((*toy("Guess"), "model.encoder=methods:Fourier"), "fft_fft at methods.py:44, so this run"),
        ((*toy("Guess"), "algo=methods:Leaky"), "tanh_ at methods.py:65, outside any compiled"),
        (
            (*AIM, "algo=methods:Counting", "sac.rollout_steps=1", "sac.policy_every=1"),
            "step_count changes from one call to the next, so this run",
        ),
        (
            (
                *toy("Guess"),
                "model.encoder=methods:FourierLater",
                "train.callbacks=[methods:Shrink]",
            ),
            "fft_fft at methods.py:50, so that part",
        ),
    ],
    ids=["operation", "outside", "every call", "later"],
)
def test_what_goes_to_torch_is_named_once_and_the_promise_follows(project, settings, line):
    printed = train(project, *settings)
    assert (printed.count(line), printed.count("Cannot compile")) == (1, 1), printed
    assert "Proof: yes, on this kind of hardware" in printed
    assert not read_json("run/record.json")["portable"]
    assert project.runs()[0].data.tags["tidyrl.portable"] == "false"
    if "that part" in line:
        assert "identical" in project.run("reproduce", "run")


@pytest.mark.parametrize(
    "own",
    [
        ("algo=methods:Annealed",),
        ("model.encoder=methods:Plain", "train.callbacks=[methods:Shrink]"),
    ],
)
def test_python_state_that_changes_between_iterations_is_followed(project, own):
    assert ANYWHERE in train(project, *toy("Guess"), *own, "ppo.lr=0.03")
    project.train(*toy("Guess"), *own, "ppo.lr=0.03", "ppo.fast_path=false", out="plain")
    for name in ("ppo/policy_loss", "ppo/entropy", "ppo/grad_norm"):
        assert curves("run")[name] == pytest.approx(curves("plain")[name], abs=1e-4)


def test_a_stale_trace_stops_the_run_before_its_checkpoint(project):
    own = ("model.encoder=methods:Hidden", "train.callbacks=[methods:Shrink]", "out=run")
    printed = project.run("train", *toy("Guess"), *own, code=2)
    assert "has since changed, near methods.py:55" in printed
    assert not list(Path().glob("**/checkpoints/*/*.safetensors"))
