import shutil
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
from helpers import QUICK_EVAL, TINY, curves, read_json

import tidyrl

SETTINGS = dict(each.split("=") for each in TINY)


def test_each_command_returns_what_it_wrote(project):
    runs = [tidyrl.train("mine:Guess", [*TINY, f"ppo.lr={lr}", "seed=1"]) for lr in (1e-9, 0.03)]
    comparison = tidyrl.compare(runs)
    assert (comparison.best_run, len(comparison.groups)) == (runs[1].run_id, 2)
    assert (comparison.out / "report.html").exists()
    evaluation = tidyrl.evaluate(runs[1], QUICK_EVAL)
    assert evaluation.metrics == read_json(evaluation.out / "metrics.json")
    assert evaluation.episodes["return"].mean() == pytest.approx(evaluation.metrics["return_mean"])
    export = tidyrl.export(runs[1], {"out": Path("deployed")})
    assert export.files == [Path("deployed/policy.onnx")]
    assert mlflow.models.get_model_info(export.model_uri).run_id == runs[1].run_id


@pytest.mark.parametrize("command", ["evaluate", "export", "compare", "reproduce", "load"])
def test_a_mistake_is_raised_and_does_not_exit(project, command):
    with pytest.raises(tidyrl.UserError, match="nowhere"):
        getattr(tidyrl, command)("nowhere")


def test_a_verdict_is_returned(received):
    Path("run/env/spec.json").write_text("{}")
    result = tidyrl.reproduce("run")
    assert (bool(result), result.verdict) == (False, "different")


def test_a_function_or_a_class_stands_for_its_name(project):
    import parts

    own = {"ppo.lr_schedule": parts.halves, "train.callbacks": [{"name": parts.Diary, "every": 3}]}
    result = tidyrl.train("mine:Guess", SETTINGS | own)
    assert result.summary["unprovable"] is None
    assert curves(result.out)["diary/iterations"][512] == 24
    with pytest.raises(tidyrl.UserError, match="has no name that a record could hold"):
        tidyrl.train("mine:Guess", SETTINGS | {"ppo.lr_schedule": lambda progress: 1})


def test_a_saved_policy_loads_without_its_run(project):
    result = tidyrl.train("mine:Guess", [*TINY, "ppo.lr=0.03", "env.filters=[mine:Doubled]"])
    shutil.rmtree(result.out)
    result.policy.save("kept")
    seen = np.array([[-2.0], [2.0]])
    assert tidyrl.load("kept").act(seen).tolist() == [0, 1]
    assert tidyrl.load("kept").run_id == result.run_id

    with torch.no_grad():
        result.policy.model.heads.linear.weight.neg_()
    result.policy.save("kept")
    assert tidyrl.load("kept").act(seen).tolist() == [1, 0]
    assert tidyrl.load("kept").run_id != result.run_id


def test_a_run_nests_under_the_active_one_which_stays_active(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder.parent}/theirs.db")
    shutil.copy("mlflow.db", "../theirs.db")
    experiment = mlflow.create_experiment("theirs", (project.folder / "files").as_uri())
    with mlflow.start_run(experiment_id=experiment) as parent:
        result = tidyrl.train("mine:Guess", TINY)
        assert mlflow.active_run().info.run_id == parent.info.run_id
    child = mlflow.get_run(result.run_id)
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert (child.info.experiment_id, child.info.status) == (experiment, "FINISHED")
