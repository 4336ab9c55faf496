"""What release f8f5b2a wrote, and what was written against it, keeps working.

Its files are in fixtures/f8f5b2a.tar.xz, which is never to be made again.
"""

import csv
import inspect
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import mlflow
import numpy as np
import pytest
from helpers import QUICK_EVAL, assert_same_figures, read_json, shell

import tidyrl
import tidyrl.runtime
from tidyrl import cli

SIGNS = (
    "task=gym env.id=signs:Signs env.num_envs=4 ppo.rollout_steps=16 ppo.epochs=4 ppo.lr=0.02 "
    "ppo.minibatch_size=32 train.total_steps=512 train.validate_every=128 "
    "train.validation_episodes=4 model.hidden=[8] env.metrics=[is_success]"
)


@pytest.fixture
def enter(stored_by):
    return stored_by("f8f5b2a")


def test_a_train_folder_evaluates_to_the_same_figures_and_exports_the_same_policy(enter):
    project, old = enter("by_hand"), read_json("eval/metrics.json")
    project.run("evaluate", "checkpoint=run", "eval.episodes=20", "out=eval")
    assert_same_figures(read_json("eval/metrics.json"), old)
    before = tidyrl.runtime.load("export/policy.onnx")
    seen = np.random.default_rng(0).normal(
        size=(50, *tidyrl.load("run").model.spec.observations["obs"].shape)
    )
    assert set(before.act(seen)) == {0, 1}
    assert np.array_equal(tidyrl.load("run").act(seen), before.act(seen))
    project.run("export", "checkpoint=run", "export.formats=[onnx,unity]", "out=export")
    assert np.array_equal(tidyrl.runtime.load("export/policy.onnx").act(seen), before.act(seen))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run", "own_parts"])
def test_a_train_folder_is_extended_in_place(enter, name):
    project, old = enter("by_hand"), read_json(f"{name}/summary.json")
    project.run("evaluate", f"checkpoint={name}", *QUICK_EVAL)
    summary = project.train(f"train.resume={name}", "train.total_steps=640", out=name)
    assert (summary["resumed_from"], summary["unprovable"]) == (old["steps"], None)


def test_the_store_gives_its_runs_sweeps_and_models(enter):
    project, run_id = enter("by_hand"), read_json("run/summary.json")["run_id"]
    old = Path("report/runs.csv").read_text()
    project.run("compare", project.runs("sweep")[0].info.run_id, run_id, "--out=report")
    with Path("report/runs.csv").open() as file:
        new = [row.items() for row in csv.DictReader(file)]
    assert all(any(row.items() <= each for each in new) for row in csv.DictReader(old.splitlines()))
    assert tidyrl.load(run_id).weights_sha256 == tidyrl.load("run").weights_sha256
    place = project.mlflow.get_model_version_download_uri("signs", "1")
    model = mlflow.pyfunc.load_model(place)
    assert "discrete_actions" in model.predict(model.input_example)
    assert tidyrl.load("models:/signs/1").weights_sha256 == tidyrl.load("run").weights_sha256
    assert "models:/signs/2" in project.run(
        "export", f"checkpoint={run_id}", "export.register=signs"
    )


@pytest.mark.slow
def test_an_unfinished_run_is_carried_on_by_the_command_that_is_printed(enter):
    project = enter("by_hand")
    Path("crash").touch()
    with suppress(RuntimeError):
        cli.run(["train", *SIGNS.split(), "out=stopped"])
    Path("crash").unlink()
    command = re.search(r"stop this and run: tidyrl (.*)", project.capfd.readouterr().out)[1]
    project.run(*shlex.split(command))
    summary = read_json("stopped/summary.json")
    assert 0 < summary["resumed_from"] < summary["steps"] == 512


@pytest.mark.slow
def test_a_run_reproduces_without_trust(enter):
    project = enter("by_hand")
    code, printed = cli.run(["reproduce", "own_parts"]), project.capfd.readouterr().out
    assert "from the recorded source" in printed
    # On another kind of CPU, or with other libraries, the bytes may differ.
    assert code == 0 or (code == 3 and "the fingerprint differs too" in printed)
    Path("signs.py").write_text(Path("signs.py").read_text() + "# edited\n")
    assert "differs from the code here: signs.py." in project.refused("reproduce", "own_parts")


@pytest.mark.slow
def test_a_project_from_init_runs_unedited(enter):
    project, old = enter("project"), read_json("artifacts/eval/metrics.json")
    project.run(
        "evaluate", "checkpoint=artifacts/train", f"eval.episodes={old['episodes']}", "out=e"
    )
    assert_same_figures(read_json("e/metrics.json"), old)
    small = ("env.max_step=5", "env.held_out_map_count=2", "--episodes=1")
    assert "Over 1 test episode" in project.run("arena", "submission/kaiwu", *small)
    shell("git init -q && git add . && git commit -qm old && dvc repro")
    assert read_json("artifacts/eval/metrics.json").keys() >= {k for k in old if "ci95" not in k}
    assert [run.info.status for run in project.runs()] == ["FINISHED"] * 2


# What a program may import, and the arguments that it may pass.
SURFACE = {
    "tidyrl": {"train": "env_factory overrides", "load": "ref trust"},
    "tidyrl.cli": {"main": "command"},
    "tidyrl.runtime": {"load": "path seed appliers branches", "Decision": ""},
    "tidyrl.envs.filters": {"Filter": "spec num_envs"},
    "tidyrl.envs.batch": {"BatchEnv": ""},
    "tidyrl.envs.gym.wrappers": {"KeepValues": "env indices"},
    "tidyrl.envs.vacuum.simulator": dict.fromkeys(
        ["IDLE", "RUNNING", "FLAT", "COLLISION", "TIME_UP"]
    ),
    "tidyrl.envs.vacuum.features": {},
    "tidyrl.envs.vacuum.reward": {"terms": "games"},
    "tidyrl.models.population": {"Population": "model size"},
    "tidyrl.core.spec": {"EnvSpec": "observations action", "ArraySpec": "shape", "ActionSpec": ""},
    "tidyrl.core.step": {"Action": "discrete continuous", "Array": None, "Observation": None},
    "tidyrl.core.record": {"Record": "samples"},
}


@pytest.mark.parametrize("module", SURFACE)
def test_the_public_surface_imports(module):
    __import__(module)
    for name, arguments in SURFACE[module].items():
        found = getattr(sys.modules[module], name)
        if arguments:
            assert set(arguments.split()) <= inspect.signature(found).parameters.keys()


def test_a_program_written_against_the_release_runs(enter):
    from tidyrl.models.population import Population

    enter("by_hand")
    result = tidyrl.train("signs:Signs", [*SIGNS.split(), "env.filters=[signs:Unchanged]"])
    assert result.summary.keys() >= read_json("run/summary.json").keys()
    assert read_json(result.out / "summary.json")["run_id"] == result.run_id
    policy, player = tidyrl.load("run"), tidyrl.runtime.load("export/policy.onnx")
    seen = np.ones((2, *policy.model.spec.observations["obs"].shape), np.float32)
    policy.reset()
    player.reset()
    assert isinstance(player.decide(seen), tidyrl.runtime.Decision)
    assert ("logits" in player.appliers, player.metadata["tidyrl.run_id"]) == (True, policy.run_id)

    population = Population(policy.model, 3)
    population.resize(2)
    population.set_weights(population.get_weights())
    population.save(Path("population"))
    population.load(Path("population"))
    population.reset(np.ones(2, bool))
    chosen = population.choose({"obs": seen}, np.ones((2, 2), bool))
    assert chosen.discrete[:, 0].tolist() == policy.act(seen).tolist()
    assert population.get_weights().shape == (2, population.weights_size)
    assert population.member(0).memory_size == 0
