"""What release f92b5ec stored opens whole, and its runs reproduce with no trust.

Its files are in fixtures/f92b5ec.tar.xz, which is never to be made again. It has a finished and
an unfinished run of each algorithm and of a team, with their evaluations and exports, a registry
with a champion, and a project. Its envs use only arithmetic that is the same on every machine.
"""

from pathlib import Path

import numpy as np
import pytest
from against_torch import assert_alike
from helpers import assert_same_figures, read_json, shell

import tidyrl
import tidyrl.runtime
from tidyrl.support.state import load_weights

RUNS = ("ppo", "dqn", "sac", "bc", "pgpe", "rwr", "reps", "eppo", "team")


@pytest.fixture
def enter(stored_by):
    return stored_by("f92b5ec")


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_finished_and_an_unfinished_run_reproduce_and_go_on_to_the_same_weights_but_for_rounding(
    enter, name
):
    project, stopped = enter("by_hand"), read_json("stopped.json")[name]["folder"]
    for run in (name, stopped):
        printed = project.run("reproduce", run)
        assert "from the recorded source" in printed
        assert "\nidentical" in printed
    assert project.train(f"train.resume={stopped}")["unprovable"] is None
    new, old = (load_weights(Path(run, "final")) for run in ("run", name))
    assert new.keys() == old.keys()
    if name != "team":  # Its minibatches are now filled up.
        assert_alike(new, {key: old[key] for key in new}, tolerance=1e-5)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "bc", "pgpe", "team"])
def test_a_run_evaluates_to_the_same_figures_and_acts_as_its_export(enter, name):
    enter("by_hand")
    settings = ["eval.episodes=20", "eval.replay=false", f"out=tested/{name}"]
    old = read_json(f"tested/{name}/metrics.json")
    assert_same_figures(tidyrl.evaluate(name, settings).metrics, old)
    graphs = sorted(Path("exported", name).rglob("policy.onnx"))
    assert len(graphs) == (2 if name == "team" else 1)
    for path in graphs:
        policy = tidyrl.load(name)[path.parent.name if name == "team" else ""]
        seen = np.random.default_rng(0).uniform(-1, 1, (20, 1 if name == "team" else 2))
        np.testing.assert_allclose(tidyrl.runtime.load(path).act(seen), policy.act(seen), atol=1e-5)


@pytest.mark.slow
def test_a_users_algorithm_with_the_name_of_one_of_ours_reproduces(enter):
    project = enter("by_hand")
    assert "\nidentical" in project.run("reproduce", "namesake_run")
    project.train("train.resume=namesake_run", "train.total_steps=640")
    assert (
        read_json("run/record.json")["config"]["dqn"]
        == read_json("namesake_run/record.json")["config"]["dqn"]
    )


def test_the_champion_loads_and_defends_its_alias(enter):
    enter("by_hand")
    assert tidyrl.load("models:/signs@champion").weights_sha256 == tidyrl.load("ppo").weights_sha256
    decision = tidyrl.promote("rwr", "signs", ["eval.episodes=10"], margin=99)
    assert (decision.promoted, decision.model_uri) == (False, "models:/signs/1")


@pytest.mark.slow
def test_a_project_from_init_reproduces_and_runs_unedited(enter):
    project, old = enter("project"), read_json("artifacts/eval/metrics.json")
    assert "\nidentical" in project.run("reproduce", "artifacts/train")
    shell("git init -q && git add . && git commit -qm old && dvc repro")
    new = read_json("artifacts/eval/metrics.json")
    assert new.keys() >= old.keys()
    assert new["return_mean"] == pytest.approx(old["return_mean"], rel=0.2)
