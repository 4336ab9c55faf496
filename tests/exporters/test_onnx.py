import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import requests
import torch
import toys
from helpers import free_port, serving, toy, toy_env

import tidyrl
from tidyrl.core.errors import UserError
from tidyrl.envs.filters.chain import Chain
from tidyrl.exporters.parity import ParityError, check_parity
from tidyrl.exporters.policy_onnx import build_policy
from tidyrl.exporters.unity import build_unity, to_sensors
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig
from tidyrl.runtime import Player

OBSERVATIONS = [name for name in toys.OBSERVATIONS if name != "text"]
ACTIONS = [name for name in toys.ACTIONS if name != "sequence"]
MEMORIES = ["none", "gru", "lstm"]
# Each action with each memory, and each observation about twice.
CASES = [
    (o, *case)
    for o, case in zip(itertools.cycle(OBSERVATIONS), itertools.product(ACTIONS, MEMORIES))
]


def anything(observation="vector", action="discrete", rows=4, mask="info"):
    return toy_env(
        "Anything", rows, kwargs={"observation": observation, "action": action, "mask": mask}
    )


def opinionated(env, memory="none", filters=()):
    """A model whose normaliser has been fitted, and whose actions depend on what it sees."""
    chain, rows = Chain(filters, env.spec, env.num_envs), np.ones(env.num_envs, bool)
    model = ActorCritic(chain.spec, ModelConfig(hidden=(8,), memory=memory, memory_size=5))
    seen, mask, _ = chain.to_policy(*env.reset(rows, np.arange(len(rows))), rows)
    model.inputs.update(model.tensors(seen, mask, mask)[0])
    model.heads.linear.weight.data *= 200
    return model, chain


@pytest.mark.parametrize(("observation", "action", "memory"), CASES)
def test_both_graphs_act_as_the_policy_at_any_batch_size(observation, action, memory):
    env = anything(observation, action, rows=33)
    model, chain = opinionated(env, memory)
    policy, unity, spec = (
        Player(build_policy(model, chain, {})),
        Player(build_unity(model, chain, {})),
        env.spec.action,
    )
    for size in (1, 2, 33):
        remembered = np.zeros((size, model.memory_size), np.float32)
        policy.reset()
        unity.reset()
        for episode in range(3):
            seen, mask = env.reset(np.ones(33, bool), 33 * episode + np.arange(33))
            seen, mask = {name: array[:size] for name, array in seen.items()}, mask[:size]
            expected, remembered = model.act(seen, mask, remembered)
            acted = policy.act(seen, mask)
            parts = list(acted.values()) if isinstance(acted, dict) else [acted]
            for ours, theirs in zip(spec.to_parts(*expected), parts, strict=True):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                np.testing.assert_allclose(theirs, ours, atol=1e-4)
            decision = unity.decide(to_sensors(env.spec, seen), mask)
            if spec.branches:
                assert np.array_equal(decision.discrete, expected.discrete)
            if spec.low and action != "whole":
                low, high = np.array(spec.low), np.array(spec.high)
                np.testing.assert_allclose(
                    low + (decision.continuous + 1) / 2 * (high - low),
                    expected.continuous,
                    atol=1e-4,
                )


@pytest.mark.parametrize(
    ("observation", "action", "filters"),
    [
        ("nested", "discrete", ({"name": "subset", "actions": [4, 2]}, "frame_stack", "sticky")),
        (
            "grey",
            "box",
            ({"name": "clip", "high": 1}, "rescale", {"name": "frame_stack", "frames": 2}),
        ),
    ],
)
def test_filters_are_carried_and_the_check_can_fail(observation, action, filters):
    env = anything(observation, action)
    model, chain = opinionated(env, "gru", filters)
    graph = build_policy(model, chain, {})
    check_parity(graph, model, env, filters)
    with pytest.raises(UserError, match="cannot carry the filter frame_stack"):
        build_unity(model, chain, {})
    model.heads.linear.weight.data *= -1
    with pytest.raises(ParityError, match="actions differ"):
        check_parity(graph, model, env, filters)


def test_the_graph_clips_to_the_envs_bounds():
    env = toy_env("Aim")
    model, chain = opinionated(env)
    model.heads.linear.weight.data *= 0
    model.heads.linear.bias.data += 12
    session = onnxruntime.InferenceSession(build_policy(model, chain, {}))
    assert session.run(["continuous_actions"], {"obs": np.zeros((1, 1), np.float32)})[
        0
    ].tolist() == [[10]]


def test_unity_onnx_meets_the_ml_agents_contract():
    env = anything("nested", "mixed")
    model, chain = opinionated(env, "lstm")
    data = build_unity(model, chain, {})
    session, graph = onnxruntime.InferenceSession(data), onnx.load_from_string(data)
    assert {each.name: each.shape[1:] for each in session.get_inputs()} == {
        "obs_0": [2],
        "obs_1": [1],
        "obs_2": [1, 8, 8],
        "action_masks": [3],
        "recurrent_in": [1, 10],
    }
    assert {each.type for each in session.get_inputs()} == {"tensor(float)"}
    assert graph.opset_import[0].version <= 15
    assert not {node.op_type for node in graph.graph.node} & {"LSTM", "GRU", "If", "Loop"}

    def run(rows, mask):
        feeds = {
            each.name: np.zeros((rows, *each.shape[1:]), np.float32)
            for each in session.get_inputs()
        }
        feeds["action_masks"][:] = mask
        return dict(
            zip(
                [each.name for each in session.get_outputs()], session.run(None, feeds), strict=True
            )
        )

    outputs = run(1, 0)
    assert all(np.isfinite(tensor).all() for tensor in outputs.values())
    constants = {
        "version_number": [3],
        "memory_size": [10],
        "continuous_action_output_shape": [2],
        "discrete_action_output_shape": [[3]],
    }
    assert {name: outputs.pop(name).tolist() for name in constants} == constants
    assert {name: (tensor.shape, tensor.dtype.name) for name, tensor in outputs.items()} == {
        **dict.fromkeys(
            ["continuous_actions", "deterministic_continuous_actions"], ((1, 2), "float32")
        ),
        **dict.fromkeys(["discrete_actions", "deterministic_discrete_actions"], ((1, 1), "int64")),
        "recurrent_out": ((1, 1, 10), "float32"),
    }
    many = run(20_000, [1, 0, 1])
    zeros = {name: torch.zeros(1, *array.shape) for name, array in env.spec.observations.items()}
    expected = model(zeros, torch.tensor([[True, False, True]]), torch.zeros(1, 10))[
        0
    ].log_probs.exp()
    assert np.bincount(many["discrete_actions"][:, 0]) / 20_000 == pytest.approx(
        expected[0].tolist(), abs=0.02
    )
    assert (
        abs(many["continuous_actions"]).max()
        <= 1
        < 10 * many["continuous_actions"].std(axis=0).max()
    )


def test_an_export_names_its_run_warns_of_wrappers_and_refuses_a_users_filter(project):
    summary = project.train(*toy("Guess", "env.wrappers=[FlattenObservation]"))
    assert "not part of the export" in project.run(
        "export", "checkpoint=run", "export.formats=[onnx,unity]", "out=shipped"
    )
    for name in ("policy.onnx", "unity.onnx"):
        metadata = tidyrl.runtime.load(f"shipped/{name}", wrappers_applied=True).metadata
        assert (metadata["tidyrl.run_id"], metadata["tidyrl.weights_sha256"]) == (
            summary["run_id"],
            summary["best"]["weights_sha256"],
        )
    assert (
        len(
            project.mlflow.list_artifacts(
                summary["run_id"], f"export/step-{summary['best']['step']}"
            )
        )
        == 2
    )
    assert len(project.mlflow.get_run(summary["run_id"]).outputs.model_outputs) == 1
    assert "kaiwu is for the vacuum" in project.refused(
        "export", "checkpoint=run", "export.formats=[kaiwu]"
    )

    project.train(*toy("Guess", "env.filters=['mine:Doubled']"))
    assert "mine:Doubled cannot be carried" in project.refused(
        "export", "checkpoint=run", "out=refused"
    )
    assert not Path("refused").exists()


def test_a_registered_model_is_served_with_the_same_actions(project, monkeypatch):
    project.train(
        *toy(
            "Anything",
            "env.kwargs={observation:nested,action:mixed}",
            "model.memory=gru",
            "ppo.lr=0.05",
        )
    )
    assert "models:/mover/1" in project.run(
        "export", "checkpoint=run", "export.register=mover", "out=shipped"
    )
    seen, mask = anything("nested", "mixed").reset(np.ones(4, bool), np.arange(4))
    inputs = {f"obs.{name}": array.tolist() for name, array in seen.items()}
    inputs |= {"action_mask": mask.tolist(), "memory_in": np.zeros((4, 64)).tolist()}
    player, port = tidyrl.runtime.load("shipped/policy.onnx"), free_port()
    with serving(
        [
            "mlflow",
            "models",
            "serve",
            "-m",
            "models:/mover/1",
            "--env-manager=local",
            f"--port={port}",
        ],
        port,
    ) as uri:
        for _ in range(2):
            answer = requests.post(
                f"{uri}/invocations", json={"inputs": inputs}, timeout=60
            ).json()["predictions"]
            expected = player.act(seen, mask)
            assert np.ravel(answer["discrete_actions"]).tolist() == expected["fire"].tolist()
            np.testing.assert_allclose(answer["continuous_actions"], expected["aim"], atol=1e-6)
            inputs["memory_in"] = answer["memory_out"]


@pytest.mark.skipif(sys.platform == "win32", reason="a link there needs a privilege")
def test_the_runtime_works_with_only_numpy_and_onnxruntime_installed(tmp_path, wheel):
    env = anything()
    graph = build_policy(*opinionated(env), {})
    (tmp_path / "policy.onnx").write_bytes(graph)
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--no-index",
            "--target",
            tmp_path,
            wheel,
        ],
        check=True,
    )
    for package in (np, onnxruntime):
        for folder in Path(package.__file__).parents[1].glob(f"{package.__name__}*"):
            (tmp_path / folder.name).symlink_to(folder)
    script = "import tidyrl.runtime as r\n"
    script += "print(r.load('policy.onnx').act([[1, 2, 3], [-3, 0, -1]]).tolist())"
    printed = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=tmp_path)
    assert json.loads(printed) == Player(graph).act([[1, 2, 3], [-3, 0, -1]]).tolist()


@pytest.mark.parametrize("size", [100, 10_000])
def test_large_values_that_tie_but_for_rounding_are_exported(size):
    """As DQN's do, where both actions are as good."""
    env = toy_env("CartPole-v1", 4)
    model, chain = opinionated(env, "none", ())
    weight = model.heads.linear.weight.data
    weight[0] = size * weight[0].abs() / weight[0].abs().sum()
    weight[1] = weight[0] * (
        1 + 1e-7 * torch.randn(weight.shape[1], generator=torch.manual_seed(0))
    )
    model.heads.linear.bias.data[:] = size
    check_parity(build_policy(model, chain, {}), model, env, ())
