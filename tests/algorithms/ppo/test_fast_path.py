import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CARTPOLE, read_json
from hypothesis import given
from hypothesis import strategies as st

from tidyrl.algorithms.common.compiled_inputs import update_normaliser
from tidyrl.algorithms.common.compiled_policy import draw_weights
from tidyrl.algorithms.common.rollout import Batch
from tidyrl.algorithms.ppo.compiled_gradients import CompiledGradients
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.gradients import TorchGradients
from tidyrl.algorithms.search.members import CompiledMembers, TorchMembers
from tidyrl.core.spec import ActionSpec, ArraySpec, EnvSpec
from tidyrl.kernels.product import multiply
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig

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


def both(spec, model, config, threads=1):
    """The two twins on equal models, whose weights are far from their tame first values."""
    pair = []
    for kind in (TorchGradients, partial(CompiledGradients, threads=threads)):
        rng, network = np.random.default_rng(0), ActorCritic(spec, model)
        pair.append(kind(network, config))
        for parameter in network.parameters():
            parameter.data += torch.tensor(rng.normal(0, 0.1, parameter.shape))
        network.inputs.update(views(spec, 20, rng)[0])
        pair[-1].backend.follow_normaliser()
    return pair


def close(ours, theirs, tolerance=2e-5):
    theirs = np.asarray(theirs)
    scale = max(abs(theirs).max(initial=0), 1)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("spec", SPECS)
@given(MODELS, st.integers(1, 30))
def test_it_acts_as_torch_does(spec, model, count):
    plain, fast = (each.backend for each in both(spec, model, PPOConfig()))
    seen = views(spec, count, np.random.default_rng(count), plain.model.joint_memory_size)
    ours = fast.decide(*seen, np.random.default_rng(1))
    theirs = plain.decide(*plain.model.tensors(*seen), np.random.default_rng(1))
    assert np.array_equal(ours.action.discrete, theirs.action.discrete)
    close(ours.action.continuous, theirs.action.continuous)
    close(ours.log_prob, theirs.log_prob)
    close(ours.memory, theirs.memory)
    close(fast.value(*seen), theirs.value)
    later = np.zeros((1, count), np.float32)
    fast.fill_values(later, {name: each[None] for name, each in seen[0].items()})
    close(later[0] if ours.value is None else ours.value, theirs.value)
    seen = (*seen[:2], seen[2][:, : plain.model.memory_size])
    (ours, our_memory), (theirs, memory) = fast.policy.act(*seen), plain.policy.act(*seen)
    for pair in (*zip(ours, theirs, strict=True), (our_memory, memory)):
        close(*pair)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize(
    ("critic", "memory"), [("none", "lstm"), ("shared", "gru"), ("separate", "none")]
)
def test_a_population_acts_and_normalises_as_torchs_does(spec, critic, memory):
    config = ModelConfig(hidden=(7, 5), critic=critic, memory=memory, memory_size=6)
    rng = np.random.default_rng(0)
    models = [ActorCritic(spec, config) for _ in range(2)]
    plain, fast = TorchMembers(models[0], 12), CompiledMembers(models[1], 12)
    theta = rng.normal(0, 0.5, (12, plain.population.weights_size))
    for count in (9, 1, 30):
        observation = views(spec, count, rng)[0]
        plain.update_normaliser(models[0].inputs, observation)
        update_normaliser(models[1].inputs, observation)
    for name, weights in models[0].weights().items():
        close(models[1].weights()[name], weights, 1e-12)
    seen = views(spec, 12, rng, models[0].memory_size)
    actions = (each.policy(theta).act(*seen)[0] for each in (fast, plain))
    for ours, theirs in zip(*actions, strict=True):
        close(ours, theirs)


@given(MODELS)
def test_first_weights_are_orthogonal_with_torchs_gains(config):
    theirs, ours = (ActorCritic(SPECS[2], config) for _ in range(2))
    draw_weights(ours, np.random.default_rng(0))
    for name, weights in theirs.weights().items():
        if weights.ndim == 2:
            drawn = ours.weights()[name]
            assert not np.array_equal(drawn, weights)
            close(*(np.linalg.svdvals(each) / abs(weights).max() for each in (drawn, weights)))


@pytest.mark.parametrize("spec", SPECS)
@given(MODELS, OBJECTIVES, st.sampled_from([1, 7, 300]), st.sampled_from([1, 2, 3]))
def test_its_gradients_and_steps_are_torchs(spec, model, config, count, threads):
    plain, fast = both(spec, model, config, threads)
    rng = np.random.default_rng(count)
    observation, mask, memory = views(spec, count + 5, rng, plain.model.joint_memory_size)
    action, log_prob, *_ = fast.backend.decide(observation, mask, memory, rng)
    shift, advantage, target = rng.normal(0, 0.3, (3, count + 5)).astype(np.float32)
    rest = (mask, *action, log_prob + shift, advantage, target, memory, rng.random(count + 5) < 0.2)
    tensors = Batch(
        {k: plain.backend.to_device(v) for k, v in observation.items()},
        *map(plain.backend.to_device, rest),
    )

    length = {1: 1, 7: 7, 300: 6}[count] if plain.model.memory_size else 1
    for _ in range(3):
        positions = rng.permutation(count + 5)[:count].reshape(length, -1)
        with fast.fitting(Batch(observation, *rest), 0.2, rng) as gradient:
            statistics = gradient(positions)
        with plain.fitting(tensors, 0.2, rng) as gradient:
            close(statistics, gradient(plain.backend.to_device(positions)), 1e-4)
        expected = torch.cat([each.grad.t().flatten() for each in plain.parameters])
        close(fast.sums.gradients[0] / expected.norm().item(), expected / expected.norm(), 1e-4)
        # Adam magnifies the rounding of tiny gradients, so its step is compared on equal ones.
        fast.sums.gradients[0] = expected
        for each in (plain, fast):
            each.step(0.01)
        for name, weights in plain.model.weights().items():
            close(fast.model.weights()[name], weights, 1e-6)
    for name, arrays in plain.optimiser.state_dict().items():
        for ours, theirs in zip(fast.optimiser.state_dict()[name], arrays, strict=True):
            close(ours, theirs, 1e-6)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 200))
def test_a_product_is_numpys_and_writes_nothing_beyond_its_matrix(rows, inner, columns):
    rng = np.random.default_rng(0)
    left, right = (rng.random(shape, np.float32) for shape in [(rows, inner), (inner, columns)])
    padded = np.ones((rows + 16, columns), np.float32)
    multiply(padded[:rows], left, right, padded[:rows])
    close(padded, np.vstack([left @ right + 1, np.ones((16, columns))]))


@pytest.mark.parametrize(
    "model",
    [{"memory": "gru", "memory_size": 512}, {"encoder": "mine:Net"}, {"hidden": (512,)}],
)
def test_other_models_stay_on_torch(model):
    assert PPOConfig().is_compiled(ModelConfig(), SPECS[0], "cpu")
    assert not PPOConfig().is_compiled(ModelConfig(**model), SPECS[0], "cpu")


@pytest.mark.slow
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
    assert [each["fingerprint"]["arithmetic"] for each in records] == ["numba", "torch", "numba"]


@pytest.mark.slow
def test_the_cache_notices_an_edit_to_an_imported_file(tmp_path):
    Path(tmp_path, "kernel.py").write_text(
        "from tidyrl.support.compiled import compiled\nfrom number import N\n"
        "@compiled\ndef f():\n    return N\nprint(f(), len(f.stats.cache_hits))"
    )
    printed = []
    for number in (1, 1, 22):
        Path(tmp_path, "number.py").write_text(f"N = {number}")
        command = [sys.executable, "-c", "import kernel"]
        printed.append(subprocess.check_output(command, cwd=tmp_path, text=True).strip())
    assert printed == ["1 0", "1 1", "22 0"]
