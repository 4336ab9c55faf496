"""PPO and a population, compiled, against the same code in torch."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from against_torch import assert_alike
from helpers import CARTPOLE, read_json
from hypothesis import given, settings
from hypothesis import strategies as st

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.acting import CompiledPolicy
from tidyrl.algorithms.common.collector import Collector
from tidyrl.algorithms.common.rollout import Batch
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.compiler.function import Compiler
from tidyrl.compiler.trees import map_tree
from tidyrl.core.spec import ActionSpec, ArraySpec, EnvSpec
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig
from tidyrl.models.population import Population

VECTOR = {"obs": ArraySpec((5,))}
CATEGORIES = ArraySpec((2,), "int64", "categorical", (3, 2), (-1, 0))
SPECS = [
    EnvSpec(VECTOR, ActionSpec((2,))),
    EnvSpec(VECTOR, ActionSpec(low=(-1, -1, -1), high=(1, 1, 1))),
    EnvSpec({"z": ArraySpec((2, 3)), "a": CATEGORIES}, ActionSpec((3, 19), low=(0,), high=(1,))),
    EnvSpec({"moves": ArraySpec((8, 3), kind="per_action"), **VECTOR}, ActionSpec((8,))),
]
MODELS = st.builds(
    ModelConfig,
    encoder=st.sampled_from(["auto", "auto", "mlp"]),
    hidden=st.lists(st.integers(2, 40), max_size=3).map(tuple),
    activation=st.sampled_from(["tanh", "relu"]),
    normalise=st.booleans(),
    memory=st.sampled_from(["none", "gru", "lstm"]),
    memory_size=st.integers(2, 20),
    critic=st.sampled_from(["separate", "shared"]),
)
OBJECTIVES = st.builds(
    PPOConfig,
    minibatch_size=st.just(300),
    entropy_coef=st.sampled_from([0, 0.1]),
    max_grad_norm=st.sampled_from([0.01, 100]),
    normalise_advantages=st.booleans(),
)


def views(spec, count, rng, memory_size=0):
    observation = {
        name: rng.integers(array.start, np.add(array.start, array.classes), (count, array.size))
        if array.classes
        else rng.normal(1, 2, (count, *array.shape)).astype(np.float32)
        for name, array in spec.observations.items()
    }
    mask = rng.random((count, spec.action.choices)) < 0.7
    mask[:, [columns.start for columns in spec.action.slices]] = True
    return observation, mask, rng.normal(0, 0.5, (count, memory_size)).astype(np.float32)


def both(spec, model, config):
    """On equal models, whose weights are far from their tame first values."""
    pair = []
    for mode in ("compiled", "torch"):
        rng, network = np.random.default_rng(0), ActorCritic(spec, model)
        collector = Collector(SimpleNamespace(spec=spec, num_envs=1))
        pair.append(PPO(config, Setup(network, collector, compiler=Compiler(mode))))
        for parameter in network.parameters():
            parameter.data += torch.tensor(rng.normal(0, 0.1, parameter.shape))
        pair[-1].setup.update_normaliser(views(spec, 20, rng)[0])
    return pair


@pytest.mark.parametrize("spec", SPECS)
@settings(max_examples=4)
@given(MODELS, OBJECTIVES, st.sampled_from([1, 7, 300]), st.booleans())
def test_it_acts_and_learns_as_in_torch(spec, model, config, count, ignores):
    results = []
    for ppo in both(spec, model, config):
        rng, size = np.random.default_rng(count), count + 5
        observation, mask, memory = seen = views(spec, size, rng, ppo.model.joint_memory_size)
        action, log_prob, *_ = decision = ppo.rollouts.sampler.decide(*seen, rng)
        greedy = ppo.policy.act(observation, mask, memory[:, : ppo.model.memory_size])
        shift, advantage, target = rng.normal(0, 0.3, (3, size)).astype(np.float32)
        first, ignored = rng.random((2, size)) < 0.2
        rest = (mask, *action, log_prob + shift, advantage, target, memory, first)
        samples = map_tree(torch.as_tensor, (observation, *rest, *([ignored] if ignores else [])))
        length = {1: 1, 7: 7, 300: 6}[count] if ppo.model.memory_size else 1
        positions = torch.tensor(rng.permutation(size)[:count].reshape(length, -1))
        ppo.optimiser(Batch(*samples), positions, 0.2, lr=0.01)
        gradients = [10 * each for each in ppo.optimiser.state_dict()["mean"]]
        results.append([decision, greedy, ppo.take_loss_metrics(), gradients])
        assert ppo.refusal is None
    assert_alike(*results, tolerance=1e-4)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize(("critic", "memory"), [("none", "lstm"), ("separate", "none")])
def test_a_population_acts_as_in_torch(spec, critic, memory):
    config = ModelConfig(hidden=(7, 5), critic=critic, memory=memory, memory_size=6)
    rng, model, compiler = np.random.default_rng(0), ActorCritic(spec, config), Compiler()
    population = Population(model, 12, by_columns=True)
    policy = CompiledPolicy(compiler, population.forward, spec.action, model.memory_size)
    for _ in range(2):
        population.set_weights(rng.normal(0, 0.5, (12, population.weights_size)))
        seen = views(spec, 12, rng, model.memory_size)
        assert_alike(policy.act(*seen), population.act(*seen))
    assert (compiler.refusal, policy.choose.traces) == (None, 1)


def test_the_path_is_in_the_fingerprint_and_a_run_can_go_on_along_the_other(project):
    seconds = project.train(*CARTPOLE, "train.threads=2", out="fast")["seconds"]
    assert (
        0.5 < sum(seconds[name] for name in ("env", "acting", "update")) / seconds["learning"] <= 1
    )
    assert "seconds/update" in project.runs()[0].data.metrics
    assert "identical" in project.run("reproduce", "fast")
    project.train("train.resume=fast", "train.total_steps=640", "ppo.fast_path=false", out="plain")
    project.train("train.resume=plain", "train.total_steps=768", "ppo.fast_path=true", out="again")
    records = [read_json(f"{name}/record.json") for name in ("fast", "plain", "again")]
    assert [each["fingerprint"]["arithmetic"] for each in records] == [
        "compiled",
        "torch",
        "compiled",
    ]


@pytest.mark.slow
def test_the_cache_notices_an_edit_to_an_imported_file(tmp_path):
    Path(tmp_path, "kernel.py").write_text(
        "from tidyrl.native.compiled import compiled\nfrom number import N\n"
        "@compiled\ndef f():\n    return N\nprint(f(), len(f.stats.cache_hits))"
    )
    printed = []
    for number in (1, 1, 22):
        Path(tmp_path, "number.py").write_text(f"N = {number}")
        command = [sys.executable, "-c", "import kernel"]
        printed.append(subprocess.check_output(command, cwd=tmp_path, text=True).strip())
    assert printed == ["1 0", "1 1", "22 0"]
