"""An observation's units and offset cost it no signal, in training, evaluation or an export."""

import mlflow
import numpy as np
import pytest
from helpers import SMALL, TINY, read_json

import tidyrl
import tidyrl.runtime

PPO = (*TINY, "ppo.lr=0.02", "ppo.epochs=4", "train.validation_episodes=50")
DQN = (*SMALL["dqn"], "dqn.lr=0.01", "model.normalise=false", "train.validation_episodes=50")


@pytest.mark.parametrize(
    ("zero", "unit", "dtype", "exported", "settings"),
    [
        (1.7e9, 30, "float64", "float64", PPO),
        (1.7e9, 30, "float64", "float64", (*PPO, "ppo.fast_path=false")),
        (1.7e18, 1e9, "int64", "float64", DQN),
        (0, 1e-9, "float64", "float32", PPO),
        (0, 1e-9, "float32", "float32", DQN),
        (0, 1e20, "float32", "float32", PPO),
        (0, 1e60, "float64", "float64", PPO),
    ],
)
def test_it_learns_and_acts_alike_everywhere(project, zero, unit, dtype, exported, settings):
    kwargs = f"env.kwargs={{zero:{zero},unit:{unit},dtype:{dtype}}}"
    summary = project.train("task=gym", "env.id=pitfalls:Gauge", kwargs, *settings)
    assert summary["best"]["objective"] > 0.9
    assert tidyrl.evaluate("run", ["eval.replay=false"]).metrics["return_mean"] > 0.85
    seen = np.array([[zero + unit * level, 0.1] for level in (-0.5, 0.5)], dtype)
    export = tidyrl.export("run")
    player = tidyrl.runtime.load(export.files[0])
    assert player.act(seen).tolist() == tidyrl.load("run").act(seen).tolist() == [0, 1]
    assert player.interface.observations["obs"]["dtype"] == exported
    assert "precise" in read_json("run/best/checkpoint.json")["needs"]


def test_the_served_model_takes_doubles_and_unity_is_refused(project):
    project.train("task=gym", "env.id=pitfalls:Gauge", "env.kwargs={zero:1.7e9,unit:30}", *PPO)
    project.run("export", "checkpoint=run", "export.register=gauge")
    model = mlflow.pyfunc.load_model(project.mlflow.get_model_version_download_uri("gauge", "1"))
    asked = {"obs": np.array([[1.7e9 - 15, 0.1], [1.7e9 + 15, 0.1]])}
    answer = model.predict(asked | {"action_mask": np.ones((2, 2), bool)})
    assert answer["discrete_actions"].ravel().tolist() == [0, 1]
    assert "float32" in project.refused("export", "checkpoint=run", "export.formats=[unity]")


def test_ordinary_doubles_stay_float32_and_hopeless_ones_are_refused(project):
    project.run("build-env", "task=gym", "env.id=pitfalls:Gauge", "env.kwargs.zero=99", "out=built")
    assert read_json("built/env/spec.json")["spec"]["observations"]["obs"]["dtype"] == "float32"
    hopeless = ("task=gym", "env.id=pitfalls:Gauge", "env.kwargs.unit=1e200")
    assert "which is the limit" in project.refused("check", *hopeless)


def test_a_variance_that_grows_past_float32_still_gives_its_scale():
    import torch

    from tidyrl.models.inputs import Normaliser

    normaliser, values = Normaliser(1), torch.tensor([[-1e20], [1e20]])
    normaliser.update(values)
    assert normaliser(values).ravel().tolist() == pytest.approx([-1, 1])
