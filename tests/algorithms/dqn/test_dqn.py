import copy

import numpy as np
import pytest
import torch
from helpers import SMALL, VACUUM, drawn, learner_for, trained_to_the_end
from torch import nn

from tidyrl.evaluation.episodes import play

PATHS = pytest.mark.parametrize("path", ["dqn.fast_path=true", "dqn.fast_path=false"])


def dqn(name, *settings):
    return learner_for("task=gym", f"env.id=toys:{name}", *SMALL["dqn"], *settings)


def shaken(learner, size=70):
    """A minibatch, once the network and its target are unlike each other and the start."""
    learner.iterate()
    rng = np.random.default_rng(0)
    for each in (*learner.model.parameters(), *learner.target.parameters()):
        each.data += torch.tensor(rng.normal(0, 0.3, each.shape))
    return drawn(learner.replay.buffer, size, n=3)


def stepped(learner, *batches):
    for batch in batches:
        learner.optimiser(batch, lr=0.01)
    return learner.take_loss_metrics()


def dense(model):
    return [model.actor.encoder.mlp[0], model.heads.linear, model.value]


@PATHS
@pytest.mark.parametrize("duelling", [False, True])
def test_updates_are_those_of_plain_torch(path, duelling):
    settings = ("dqn.learning_starts=999", "dqn.minibatch_size=70", "dqn.max_grad_norm=0.3")
    learner, _ = dqn("Anything", path, *settings, f"dqn.duelling={duelling}")
    batch = shaken(learner)
    online, target = (
        nn.ModuleList(copy.deepcopy(dense(each))) for each in (learner.model, learner.target)
    )
    arrays = (batch.observation["obs"], batch.next_observation["obs"], batch.next_mask)
    before, after, legal = map(torch.tensor, arrays)

    def q(layers, x):
        hidden = layers[0](x.clamp(-10, 10)).relu()
        a = layers[1](hidden)
        return layers[2](hidden) + a - a.mean(1, keepdim=True) if duelling else a

    adam, rows = torch.optim.Adam(online.parameters(), 0.01, eps=1e-5), torch.arange(70)
    for _ in range(3):
        best = q(online, after).masked_fill(~legal, -torch.inf).argmax(1)
        y = torch.tensor(batch.reward) + torch.tensor(batch.discount) * q(target, after)[rows, best]
        loss = nn.functional.smooth_l1_loss(
            q(online, before)[rows, batch.discrete[:, 0]], y.detach()
        )
        adam.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(online.parameters(), 0.3).item()
        adam.step()
        ours = stepped(learner, batch)
        assert [*ours["dqn/loss"], *ours["dqn/grad_norm"]] == pytest.approx(
            [loss.item(), norm], rel=1e-4
        )
        assert norm > 0.3
    own = nn.ModuleList(dense(learner.model)).state_dict()
    torch.testing.assert_close(own, online.state_dict(), atol=2e-5, rtol=0)


def test_both_paths_agree_on_features_per_action():
    settings = (*VACUUM, *SMALL["dqn"], "dqn.duelling=true", "dqn.learning_starts=999")
    pair = [learner_for(*settings, f"dqn.fast_path={fast}")[0] for fast in (True, False)]
    fast, plain = (stepped(each, *[shaken(each, 8)] * 3) for each in pair)
    np.testing.assert_allclose(fast["dqn/loss"], plain["dqn/loss"], rtol=1e-3)
    np.testing.assert_allclose(fast["dqn/grad_norm"], plain["dqn/grad_norm"], rtol=1e-3)


def values_of(learner):
    inputs = learner.model.inputs({"obs": torch.zeros(1, 1)})
    return learner.q_values(learner.model, inputs)[0].tolist()


LONG = ("train.total_steps=3000", "dqn.gamma=0.9", "dqn.lr=0.1", "dqn.lr_schedule=linear")
LONG += ("dqn.target_every=16", "dqn.minibatch_size=32")


@pytest.mark.parametrize(("truncate", "low", "high"), [(True, 9.7, 10.3), (False, 2, 4.5)])
def test_a_time_limit_is_not_death(truncate, low, high):
    kwargs = f"env.kwargs={{length:5,truncate:{truncate},constant:true}}"
    trained_to_the_end(learner := dqn("Counter", kwargs, *LONG)[0])
    assert low < max(values_of(learner)) < high


def test_no_illegal_action_is_taken_or_counted_on():
    """With it, they would be near 50."""
    trained_to_the_end(learner := dqn("Lure", "env.kwargs.truncate=true", *LONG)[0])
    assert values_of(learner) == pytest.approx([10, 14], abs=0.4)


@pytest.mark.parametrize("setting", ["dqn.duelling=true", "dqn.fast_path=false"])
def test_it_learns_from_observations_near_100(setting):
    settings = ("env.kwargs.centre=100", "dqn.lr=0.02", "dqn.gamma=0.5", "train.total_steps=1500")
    learner, make = dqn("Guess", *settings, "dqn.minibatch_size=32", setting)
    trained_to_the_end(learner)
    assert play(make("test", 8), learner.model, 50)["return"].mean() > 6.3


def test_epsilon_falls_and_the_updates_and_target_copies_follow_the_steps():
    settings = ("dqn.exploration_share=0.5", "dqn.epsilon_end=0.2", "dqn.target_every=100")
    learner, _ = dqn("Guess", *settings)
    epsilons = [learner.iterate()["dqn/epsilon"] for _ in range(6)]
    assert epsilons == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0.2])
    assert (learner.optimiser.state_dict()["steps"][0], learner.target_copies) == (88, 3)
