import copy

import numpy as np
import pytest
import torch
import toys
from gymnasium.spaces import Box
from helpers import SMALL, drawn, learner_for, trained_to_the_end
from torch import nn
from torch.distributions import Normal, TanhTransform

from tidyrl.envs.filters.chain import Chain
from tidyrl.evaluation.episodes import play
from tidyrl.exporters.parity import check_parity
from tidyrl.exporters.policy_onnx import build_policy
from tidyrl.exporters.unity import build_unity
from tidyrl.native.routine import Routine


def sac(name, *settings):
    return learner_for(
        "task=gym", f"env.id=toys:{name}", *SMALL["sac"], "algo=plain_sac", *settings
    )


def plain(*modules):
    return nn.Sequential(*copy.deepcopy(modules))


def networks(model, targets):
    critics = (
        nn.ModuleList(plain(c.mlp, c.head) for c in each) for each in (model.critics, targets)
    )
    return nn.ModuleList([plain(model.actor.encoder.mlp, model.head), *critics])


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(("activation", "is_clipped"), [("relu", True), ("tanh", False)])
def test_updates_are_those_of_plain_torch(fast, activation, is_clipped):
    learner, _ = sac(
        *("Anything", "env.kwargs.action=box", "env.filters=[]", f"sac.fast_path={fast}"),
        *("sac.learning_starts=999", "sac.minibatch_size=70", "sac.tau=0.1", "sac.temperature=0.5"),
        *(f"model.activation={activation}", "model.hidden=[130,80]", "sac.lr=0.001"),
        f"sac.clipped_double_q={is_clipped}",
    )
    learner.iterate()
    model, rng = learner.model, np.random.default_rng(0)
    for each in (*model.head.parameters(), *learner.targets.parameters()):
        each.data += torch.tensor(rng.normal(0, 0.05, each.shape))
    model.head.bias.data[-1] = 2  # About half are past the limit of log_std.
    learner.replay.batch = batch = drawn(learner.replay.buffer, 70, n=2)
    update = Routine(learner._updating())
    actor, critics, targets = reference = networks(model, learner.targets)
    before, after = (
        torch.tensor(each["obs"]) for each in (batch.observation, batch.next_observation)
    )
    taken = (torch.tensor(batch.continuous) - torch.tensor([0, 5])) / torch.tensor([2, 5])
    log_alpha = torch.tensor(0.5).log().requires_grad_()
    groups = (critics.parameters(), actor.parameters(), [log_alpha])
    adams = [torch.optim.Adam(each, 0.001, eps=1e-5) for each in groups]

    def policy(x, z):
        mean, log_std = actor(x).chunk(2, dim=1)
        gaussian = Normal(mean, log_std.clamp(-20, 2).exp())
        u = mean + gaussian.scale * z
        return u.tanh(), (gaussian.log_prob(u) - TanhTransform().log_abs_det_jacobian(u, None)).sum(
            1
        )

    def q(pair, x, a):
        return torch.cat([each(torch.cat([x, a], 1)) for each in pair], 1)

    def counted(values):
        return values.amin(1) if is_clipped else values.mean(1)

    def descend(adam, loss):
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.item()

    for _ in range(3):
        noise = copy.deepcopy(learner.noise).standard_normal((2, 70, 2), np.float32)
        z, alpha = torch.tensor(noise), log_alpha.exp().item()
        a, log_prob = policy(after, z[0])
        value = counted(q(targets, after, a)) - alpha * log_prob
        y = (torch.tensor(batch.reward) + torch.tensor(batch.discount) * value).detach()
        losses = [
            descend(adams[0], 0.5 * (q(critics, before, taken) - y[:, None]).pow(2).mean(0).sum())
        ]
        a, log_prob = policy(before, z[1])
        losses.append(descend(adams[1], (alpha * log_prob - counted(q(critics, before, a))).mean()))
        descend(adams[2], -(log_alpha * (log_prob.detach() - 2)).mean())
        for target, own in zip(targets.parameters(), critics.parameters(), strict=True):
            target.data = 0.9 * target.data + 0.1 * own.data
        expected = [*losses, -log_prob.mean().item(), alpha]
        update.run()
        ours, names = (
            learner.take_loss_metrics(),
            ("critic_loss", "policy_loss", "entropy", "temperature"),
        )
        assert [ours[f"sac/{name}"].item() for name in names] == pytest.approx(expected, rel=2e-4)
    ours = networks(model, learner.targets).state_dict()
    torch.testing.assert_close(ours, reference.state_dict(), atol=2e-5, rtol=0)
    assert model.log_temperature.item() == pytest.approx(log_alpha.item(), abs=1e-6)


@pytest.mark.parametrize(("truncate", "low", "high"), [(True, 9.6, 10.4), (False, 2, 4.5)])
def test_a_time_limit_is_not_death(truncate, low, high):
    learner, _ = sac(
        *("Reach", f"env.kwargs={{length:5,truncate:{truncate},constant:true}}", "sac.gamma=0.9"),
        *("sac.temperature=1e-6", "sac.tau=0.3", "sac.lr=0.05", "sac.lr_schedule=linear"),
        *("train.total_steps=3000", "sac.minibatch_size=32"),
    )
    assert low < -trained_to_the_end(learner)["sac/policy_loss"] < high


def test_it_learns_and_the_entropy_settles_at_its_target():
    settings = ("sac.lr=0.02", "sac.minibatch_size=64", "sac.updates_per_step=1")
    learner, make = sac("Aim", *settings, "train.total_steps=1500", "sac.target_entropy=-1.5")
    assert trained_to_the_end(learner)["sac/entropy"] == pytest.approx(-1.5, abs=0.3)
    fast, slow = (
        play(make("test", 8), each, 50)["return"] for each in (learner.policy, learner.model)
    )
    assert fast.mean() > -0.5
    np.testing.assert_allclose(fast, slow, atol=1e-4)


@pytest.mark.parametrize(("observation", "action"), [("vector", "box"), ("nested", "whole")])
def test_both_graphs_squash_as_the_policy_does_and_hold_no_critic(observation, action):
    learner, make = sac("Anything", f"env.kwargs={{observation:{observation},action:{action}}}")
    learner.iterate()
    learner.model.head.weight.data *= 100
    bare = make.__self__.make_unfiltered("test", 4)
    for build in (build_policy, build_unity):
        graph = build(learner.model, Chain(["rescale"], bare.spec, 1), {})
        check_parity(graph, learner.model, bare, ["rescale"])
        assert b"critics" not in graph


def modern(name, *settings):
    return learner_for("task=gym", f"env.id={name}", *SMALL["sac"], *settings)[0]


def test_the_policy_steps_once_for_several_steps_of_the_critics():
    learner = modern("toys:Aim", "sac.learning_starts=0", "sac.policy_every=4")
    record = learner.learn() | learner.take_loss_metrics()
    assert (len(record["sac/critic_loss"]), len(record["sac/policy_loss"])) == (16, 4)


@pytest.mark.parametrize(("setting", "target"), [("null", -1), ("0.3", 0.3)])
def test_the_target_entropy_goes_by_the_actions_size_unless_it_is_set(setting, target):
    pair = ("toys:Anything", "env.kwargs.action=box")
    assert modern(*pair, f"sac.target_entropy={setting}").target_entropy == target


@pytest.mark.parametrize(
    ("truncate", "given", "n"), [(True, "null", 1), (False, "null", 3), (False, 2, 2)]
)
def test_a_targets_rewards_go_by_whether_episodes_terminate_unless_set(truncate, given, n):
    env = ("toys:Reach", f"env.kwargs={{length:9,truncate:{truncate},constant:true}}")
    learner, resumed = (modern(*env, f"sac.n_steps={given}", "sac.gamma=1") for _ in range(2))
    learner.iterate()
    learner.iterate()
    assert learner.replay.batch.reward.max() == n
    assert ("sac.n_steps" in learner.adaptations()) == (given == "null")
    resumed.load_state_dict(learner.state_dict())
    assert resumed.adaptations() == learner.adaptations()


@pytest.mark.parametrize(
    ("values", "given", "is_clipped"), [(4, "null", False), (5, "null", True), (5, "false", False)]
)
def test_the_lowest_critic_counts_for_an_action_of_many_values(
    monkeypatch, values, given, is_clipped
):
    monkeypatch.setitem(toys.ACTIONS, "box", Box(-1, 1, (values,)))
    learner = modern("toys:Anything", "env.kwargs.action=box", f"sac.clipped_double_q={given}")
    critics = [lambda *_: torch.tensor(1.0), lambda *_: torch.tensor(3.0)]
    assert learner.q_of(critics, {}, None) == (1 if is_clipped else 2)
    assert ("sac.clipped_double_q" in learner.adaptations()) == (given == "null")


def test_scaled_rewards_train_the_same_policy_in_any_units():
    def weights(factor, scale):
        filters = f"env.wrappers=[{{name:'toys:Multiplied',factor:{factor}}}]"
        learner = modern("toys:Aim", filters, f"sac.scale_rewards={scale}")
        trained_to_the_end(learner)
        return learner.weights()["head.weight"].tolist()

    assert weights(1, True) == weights(1024, True) != weights(1024, False)


def test_the_group_lasso_drops_the_inputs_that_tell_nothing():
    def share_of_noise(weight):
        quick = ("sac.updates_per_step=2", "sac.minibatch_size=32", "sac.lr=0.02")
        learner = modern("ailing:Noisy", *quick, f"sac.group_lasso={weight}")
        trained_to_the_end(learner)
        norms = learner.model.critics[0].input_norms().detach()
        return norms[1:].mean() / norms[0]

    assert share_of_noise(0.03) < 0.05 < 0.3 < share_of_noise(0)


def test_the_first_random_actions_are_held_too():
    def share_repeated(longest):
        learner = modern(
            "toys:Aim", "env.num_envs=1", f"sac.noise_repeat={longest}", "sac.learning_starts=999"
        )
        while learner.steps < 500:
            learner.iterate()
        actions = learner.replay.buffer.continuous[:, 0]
        actions = actions[actions != 0]  # An episode's first slot has none.
        return (actions[1:] == actions[:-1]).mean()

    assert share_repeated(1) == 0 < 0.5 < share_repeated(64)
