import json
import shutil
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import torch
import toys
from helpers import QUICK_EVAL, SMALL, TINY, contents, curves, learner_for, read_json, toy
from minari.data_collector import EpisodeBuffer

import tidyrl
from tidyrl.support.state import load_weights

GUESS, AIM = (("task=gym", f"env.id=mine:{name}") for name in ("Guess", "Aim"))
RULE = (*GUESS, "policy=mine:perfect_guess", "record.episodes=20")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def test_minari_opens_a_recording_whose_episodes_the_env_plays_again(project, monkeypatch):
    project.run("record", "task=cartpole", "policy=random", "record.episodes=40", "out=pole-v3")
    monkeypatch.setenv("MINARI_DATASETS_PATH", ".")
    dataset, env = minari.load_dataset("pole-v3"), gymnasium.make("CartPole-v1")
    assert (dataset.spec.version, dataset.total_episodes) == (3, 40)
    assert (dataset.observation_space, dataset.action_space) == (
        env.observation_space,
        env.action_space,
    )
    for episode, about in zip(
        dataset, dataset.storage.get_episode_metadata(range(40)), strict=True
    ):
        assert about["seed"] % 4 == 0  # a training episode
        first, steps = env.reset(seed=about["seed"])[0], list(map(env.step, episode.actions))
        np.testing.assert_equal(episode.observations, [first, *(each[0] for each in steps)])
        assert episode.terminations.tolist() == [each[2] for each in steps]

    before = contents("pole-v3")
    shutil.rmtree("pole-v3/.tidyrl")  # as after `dvc pull`
    project.run("record", "task=cartpole", "policy=random", "record.episodes=40", "out=pole-v3")
    assert contents("pole-v3") == before


@pytest.mark.parametrize(
    ("observation", "action", "filters"),
    [
        ("nested", "mixed", "[rescale]"),
        ("image_last", "multi_discrete", "[frame_stack]"),
        ("tuple", "discrete", "[{name:subset,actions:[4,3,2]},frame_stack]"),
        ("multi_binary", "tuple", "[]"),
    ],
)
def test_a_clone_meets_what_the_recorded_policy_met(project, observation, action, filters):
    """So the policy that was recorded agrees with every step, through any filters."""
    env = ("task=gym", "env.id=mine:Anything", f"env.filters={filters}")
    env += (f"env.kwargs={{observation:{observation},action:{action}}}",)
    project.train(*env, *TINY, "train.total_steps=64", "model.hidden=[16]", "ppo.lr=0.01")
    project.run("record", "checkpoint=run", "record.episodes=6", "out=demos")
    learner, _ = learner_for(*env, *SMALL["bc"], "bc.held_out=0.5", "bc.fast_path=false")
    assert learner.on_held_out()["bc/held_out_agreement"].mean() < 0.9
    learner.model.start_from(load_weights(Path("run/best")))
    figures = learner.on_held_out()
    assert figures["bc/held_out_agreement"].all()
    assert figures["bc/held_out_error"].max(initial=0) < 1e-5


def test_both_paths_step_as_plain_torch_does(project):
    env = ("task=gym", "env.id=mine:Anything", "env.kwargs.action=mixed", "model.normalise=false")
    project.run("record", *env, "policy=random", "record.episodes=9", "out=demos")
    for fast in (True, False):
        learner, _ = learner_for(*env, *SMALL["bc"], f"bc.fast_path={fast}", "bc.minibatch_size=70")
        model, batch = learner.model, learner.data.minibatch(70, np.random.default_rng(0))
        own = [*model.actor.parameters(), *model.heads.linear.parameters()]
        w1, b1, w2, b2 = plain = [each.detach().clone().requires_grad_() for each in own]
        adam = torch.optim.Adam(plain, 0.01, eps=1e-5)
        x, mask, chosen, values = map(torch.tensor, (batch.observation["obs"], *batch[1:]))
        for _ in range(3):
            logits, mean = ((x @ w1.T + b1).tanh() @ w2.T + b2).split(3, dim=1)
            loss = torch.nn.functional.cross_entropy(logits.masked_fill(~mask, -1e9), chosen[:, 0])
            loss -= torch.distributions.Normal(mean, np.exp(-0.6)).log_prob(values).sum(1).mean()
            adam.zero_grad()
            loss.backward()
            adam.step()
            learner.optimiser(batch, lr=0.01)
            assert learner.take_loss_metrics()["bc/loss"].item() == pytest.approx(loss.item(), 1e-5)
        torch.testing.assert_close(own, plain, atol=1e-5, rtol=0)
        assert model.heads.log_std.tolist() == pytest.approx([-0.6, -0.6])


def anyones(name, data_format="hdf5", episodes=12, spoil=lambda seen, actions: None):
    """A dataset of Guess that Minari itself has written."""
    env, rng, buffers = toys.Guess(), np.random.default_rng(0), []
    for _ in range(episodes):
        seen, flags = rng.normal(size=(8, 1)).astype("f4"), np.arange(7) == 6
        spoil(seen, actions := (seen[:-1, 0] > 0).astype(int))
        buffers.append(EpisodeBuffer(None, None, None, seen, actions, np.ones(7), flags, flags, {}))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers(name, buffers, data_format=data_format, **spaces)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_anyones_dataset_is_learnt_by_its_id(project, monkeypatch, data_format):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(project.folder / "my sets"))
    anyones("lab/guess-v0", data_format)
    settings = ("bc.demonstrations=lab/guess-v0", "bc.lr=0.1", "bc.held_out=0.25")
    summary = project.train(*GUESS, *SMALL["bc"], *settings)
    assert summary["best"]["validation"]["return"] >= 6
    loss = curves("run")["bc/held_out_loss"]
    assert loss[512] < loss[64]
    assert list(read_json("run/record.json")["data"]) == [f"{project.folder}/my sets/lab/guess-v0"]


def test_held_out_episodes_are_never_drawn(project):
    project.run("record", *RULE, "out=demos")
    data = learner_for(*GUESS, *SMALL["bc"], "bc.held_out=0.2")[0].data
    drawn = set(data.minibatch(5000, np.random.default_rng(0)).observation["obs"].flat)
    held_out = set(data.take(data.held_out).observation["obs"].flat)
    assert (len(drawn), len(held_out), drawn & held_out) == (16 * 7, 4 * 7, set())


def test_the_dataset_is_in_the_record_and_only_training_needs_it(project):
    project.run("record", *RULE, "out=demos")
    project.train(*GUESS, *SMALL["bc"])
    project.run("record", *RULE, "seed=1", "out=demos")
    assert "demos/data/main_data.hdf5 has changed" in project.run("reproduce", "run", code=3)
    assert "has changed" in project.refused("train", "train.resume=run", "train.total_steps=999")
    shutil.rmtree("demos")
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)


def test_a_bad_dataset_is_refused_with_its_fault(project, monkeypatch):
    def refusal(name, *settings, env=GUESS):
        return project.refused("train", *env, *SMALL["bc"], f"bc.demonstrations={name}", *settings)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(project.folder))
    anyones("nan-v0", spoil=lambda seen, _: seen.put(3, np.nan))
    anyones("seven-v0", spoil=lambda _, actions: actions.put(2, 7))
    anyones("one-v0", episodes=1)
    assert "no Minari dataset at no such" in refusal("no such")
    assert "observation 'obs' that this env cannot have, in episode 0 at step 3" in refusal(
        "nan-v0"
    )
    assert "action that this env cannot have, in episode 0 at step 2" in refusal("seven-v0")
    assert "too few episodes, 1," in refusal("one-v0")
    assert "shape (2,) here, and (1,) there" in refusal("one-v0", "env.kwargs.size=2")
    assert "action has the shape (1,) here, and () there" in refusal("one-v0", env=AIM)
    assert "give it a method inverse" in refusal("one-v0", "env.filters=[mine:Mirrored]")
    about = read_json(path := Path("one-v0/data/metadata.json"))
    path.write_text(json.dumps(about | {"total_steps": 10**15}))
    assert "GiB of memory" in refusal("one-v0")
    path.write_text(json.dumps({k: v for k, v in about.items() if k != "action_space"}))
    assert "lacks its spaces" in refusal("one-v0")
    Path("nan-v0/data/main_data.hdf5").write_bytes(b"cut short")
    assert "nan-v0 cannot be read" in refusal("nan-v0")


def test_a_step_that_the_policy_could_not_take_is_left_out_with_a_warning(project):
    project.run("record", *RULE, "out=demos")
    project.train(*GUESS, *SMALL["bc"], "env.filters=[{name:subset,actions:[1]}]")
    assert "of the 140 demonstrated steps are left out" in project.printed


@pytest.mark.parametrize("critic", ["separate", "shared"])
def test_ppo_leaves_the_clone_alone_until_its_critic_has_learnt(project, critic):
    tidyrl.record(None, [*AIM, "policy=mine:perfect_aim", "out=demos"])
    project.train(*AIM, *SMALL["bc"], out="clone")
    settings = ("train.init_from=clone", "ppo.critic_warm_up=2", f"model.critic={critic}")
    project.train(*toy("Aim"), *settings, "train.checkpoint_every=64", "train.keep_last=9")
    weights = list(
        map(load_weights, [Path("clone/best"), *sorted(Path("run/checkpoints").iterdir())])
    )
    heads = np.array([each["heads.linear.weight"] for each in weights])
    assert (np.diff(heads, axis=0) != 0).any(axis=(1, 2)).tolist() == [False] * 2 + [True] * 6
    counts = [each["inputs.layers.0.normaliser.count"] for each in weights]
    assert counts[0] == counts[2] < counts[3]
    assert (weights[1]["value.weight"] != weights[2]["value.weight"]).any()
