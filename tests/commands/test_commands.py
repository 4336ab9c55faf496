import csv
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import CARTPOLE, ROOT, TINY, VACUUM, read_json, toy
from PIL import Image

import tidyrl
from tidyrl.envs.vacuum.generator import generate_split
from tidyrl.envs.vacuum.maps import format_map

LEARNS = ("ppo.lr=0.02", "ppo.epochs=8")


def test_training_logs_params_curves_and_a_model_that_loads(project):
    import mlflow

    summary = project.train(*VACUUM, "ppo.lr=2e-3")
    assert re.search(r"steps/s  \d:\d\d:\d\d left  score", project.printed)
    assert all(
        part in project.printed for part in ("Best on validation", "Files: run", "mlflow ui")
    )
    run = project.mlflow.get_run(summary["run_id"])
    assert (run.data.params["ppo.lr"], run.data.params["env.battery_max"]) == ("0.002", "200")
    assert len(project.mlflow.get_metric_history(run.info.run_id, "validation/score")) == 4
    explained = (ROOT / "docs/tracking.md").read_text()
    assert [
        name
        for name in run.data.metrics
        if f"`{name}`" not in explained and f"`{name.split('/')[0]}/NAME`" not in explained
    ] == []

    model = mlflow.pyfunc.load_model(
        project.mlflow.get_logged_model(run.outputs.model_outputs[0].model_id).artifact_location
    )
    example = model.input_example
    assert set(example) == {"obs.moves", "obs.state", "action_mask"}
    expected = tidyrl.load("run").act(
        {"moves": example["obs.moves"], "state": example["obs.state"]}, example["action_mask"]
    )
    assert model.predict(example)["discrete_actions"][:, 0] == expected


def test_a_terminal_gets_a_progress_bar(project):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["tidyrl", "train", *CARTPOLE], stdout=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    while b"mlflow ui" not in shown:
        shown += os.read(ours, 4096)
    assert process.wait() == 0
    assert b"100%" in shown
    assert b"steps/s" in shown
    assert b"step 64 of" not in shown


def test_evaluation_reports_on_a_users_maps_beside_the_baselines(project):
    summary = project.train(*VACUUM)
    Path("=flat.txt").write_text(format_map(generate_split("test", 1)[0]))
    project.run(
        "evaluate",
        "checkpoint=run",
        "eval.maps=['=flat.txt']",
        "eval.episodes=8",
        "env.max_step=60",
        "out=eval",
    )
    metrics, rows = (
        read_json("eval/metrics.json"),
        list(csv.DictReader(Path("eval/episodes.csv").read_text().splitlines())),
    )
    scores = [float(row["score"]) for row in rows]
    assert (metrics["score_mean"], metrics["score_median"]) == pytest.approx(
        (np.mean(scores), np.median(scores))
    )
    assert metrics["score_ci95_low"] < metrics["score_mean"] < metrics["score_ci95_high"]
    assert metrics["failure_rate"] == pytest.approx(
        metrics["flat_rate"] + metrics["collision_rate"]
    )
    assert metrics["scripted"]["score_mean"] > metrics["random"]["score_mean"] > 0
    assert (len(rows), rows[0]["map"], rows[0]["length"]) == (8, "'=flat.txt", "60")
    with Image.open("eval/pictures/replay.gif") as replay:
        assert replay.n_frames > 30
    (child,) = project.runs("evaluate")
    assert (child.data.tags["mlflow.parentRunId"], child.data.metrics["evaluation/score_mean"]) == (
        summary["run_id"],
        metrics["score_mean"],
    )
    assert "ppo.lr has no effect" in project.refused("evaluate", "checkpoint=run", "ppo.lr=1")
    assert "missing.txt: cannot read" in project.refused(
        "evaluate", "checkpoint=run", "eval.maps=[missing.txt]"
    )


def test_the_normaliser_is_saved_and_evaluation_can_shift_the_env_or_swap_the_policy(project):
    project.train(*toy("Guess", *LEARNS, "env.kwargs.centre=100"))

    def mean(*arguments):
        project.run("evaluate", "eval.episodes=20", "out=eval", *arguments)
        return read_json("eval/metrics.json")["return_mean"]

    assert mean("checkpoint=run") > 6.3
    assert not Path("eval/pictures/replay.gif").exists()
    assert mean("checkpoint=run", "env.num_envs=1") == mean("checkpoint=run")
    assert mean("checkpoint=run", "env.kwargs.centre=0") < 4.5
    assert mean("checkpoint=run", "policy=random") < 4.5
    assert mean("task=gym", "env.id=mine:Guess", "policy=mine:perfect_guess") == 7
    assert "was trained on" in project.refused("evaluate", "checkpoint=run", "env.kwargs.size=2")


def test_info_metrics_pick_the_best_checkpoint_and_stop_early(project):
    success = toy(
        "Guess",
        *LEARNS,
        "env.metrics=[is_success]",
        "train.best_by=is_success",
        "train.total_steps=1e4",
    )
    summary = project.train(*success, "train.stop_at=1")
    assert summary["best"]["objective"] == summary["best"]["validation"]["is_success"] == 1
    assert summary["steps"] < 1000
    assert "episode/is_success" in project.mlflow.get_run(summary["run_id"]).data.metrics
    assert "identical" in project.run("reproduce", "run")
    assert (
        project.train(*toy("Counter", "train.patience=2", "train.total_steps=1e4"))["steps"]
        == 3 * 128
    )


def test_constant_returns_do_not_break_model_logging(project):
    summary = project.train(*toy("Counter", "env.kwargs.length=1", "ppo.gamma=0"))
    run = project.mlflow.get_run(summary["run_id"])
    assert (run.info.status, len(run.outputs.model_outputs)) == ("FINISHED", 1)


def test_an_encoder_that_cannot_be_exported_still_trains(project):
    project.train(*toy("Guess", "model.encoder=mine:exotic_encoder"))
    assert "The run has no ONNX model" in project.printed
    assert "model.encoder cannot be exported" in project.refused("export", "checkpoint=run")


def test_the_example_env_learns_with_the_gym_defaults(project):
    shutil.copy(ROOT / "examples/masked_maze.py", ".")
    summary = project.train(
        "task=gym",
        "env.id=masked_maze:Maze-v0",
        "env.kwargs.size=3",
        "env.metrics=[is_success]",
        "train.total_steps=12000",
    )
    assert summary["best"]["validation"]["is_success"] == 1


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("env.id=CartPol-v1", "Did you mean CartPole-v1?"),
        ("env.id=nothing:Env-v0", "there is no module nothing"),
        ("env.kwargs.colour=1", "env.kwargs.colour"),
        ("env.wrappers=[TimeLimt]", "Did you mean TimeLimit?"),
        ("out=mine.py", "is a file"),
    ],
)
def test_mistakes_about_the_env_are_refused(project, argument, message):
    assert message in project.refused("train", *CARTPOLE, argument)


def test_python_trains_a_factory_that_no_module_defines(project):
    class Local(gymnasium.Wrapper):
        pass

    overrides = dict(each.split("=") for each in TINY) | {
        "env.workers": 2,
        "env.filters": ["mine:Doubled"],
    }
    result = tidyrl.train(lambda: Local(gymnasium.make("CartPole-v1")), overrides)
    observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
    assert result.policy.act(observation) in (0, 1)
    batch = np.random.default_rng(0).normal(size=(20, 4))
    assert np.array_equal(tidyrl.load(result.run_id).act(batch), result.policy.act(batch))
    assert "not comparable" in project.run("reproduce", str(result.out), code=3)


def test_python_records_an_importable_factory_by_name(project):
    import mine

    result = tidyrl.train(mine.Guess, [*TINY, *LEARNS])
    assert result.policy.act([[2.0], [-2.0]]).tolist() == [1, 0]
    assert (
        result.summary["weights_sha256"] == project.train(*toy("Guess", *LEARNS))["weights_sha256"]
    )


@pytest.mark.slow
def test_learning_and_the_simulator_need_only_torch_numpy_and_numba():
    blocked = [
        "mlflow",
        "hydra",
        "omegaconf",
        "gymnasium",
        "pydantic",
        "safetensors",
        "scipy",
        "PIL",
        "matplotlib",
    ]
    modules = "tidyrl.algorithms.ppo.ppo, tidyrl.envs.vacuum.env, tidyrl.envs.vacuum.generator"
    assert (
        subprocess.run(
            [
                sys.executable,
                "-c",
                f"import sys; sys.modules.update(dict.fromkeys({blocked})); import {modules}",
            ]
        ).returncode
        == 0
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_an_absent_device_is_a_clear_error(project):
    assert "no CUDA device" in project.refused("train", *CARTPOLE, "device=cuda")
