"""tidyrl follows a user's own MLflow settings, and leaves their process as it was."""

import json
import sys
from pathlib import Path

import mlflow
import pytest
from helpers import TINY, free_port, serving, shell, toy

import tidyrl
from tidyrl.tracking.store import Store

PLAYER = """
import json, os, sys
import numpy
before = dict(os.environ), list(sys.meta_path)
import tidyrl.runtime
tidyrl.runtime.load("export/policy.onnx").act(numpy.zeros((1, 1)))
print(json.dumps([dict(os.environ) == before[0], sys.meta_path == before[1]]))
"""
SETTINGS = ("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "MLFLOW_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY")


def test_playing_a_policy_changes_nothing_in_its_process(received, monkeypatch):
    received.run("export", "checkpoint=run", "out=export")
    Path("player.py").write_text(PLAYER)
    unset = " ".join(f"-u {name}" for name in SETTINGS)
    assert json.loads(shell(f"env {unset} python player.py")) == [True, True]


def test_a_users_client_keeps_its_retries_after_a_command(project, monkeypatch):
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES as RETRIES

    tidyrl.train("mine:Guess", TINY)
    assert RETRIES.get() == RETRIES.default > 2


def test_runs_go_to_the_experiment_that_the_user_has_set(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "99")
    assert "MLFLOW_EXPERIMENT_ID=99" in project.refused("train", *toy("Guess"))
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)
    chosen = mlflow.set_experiment("mine").experiment_id
    assert mlflow.get_run(tidyrl.train("mine:Guess", TINY).run_id).info.experiment_id == chosen


def test_the_registry_is_the_one_that_mlflow_would_choose(project, monkeypatch):
    """On Databricks that is not the tracking store. Making a client asks nothing of either."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.setattr(
        mlflow.MlflowClient,
        "get_experiment_by_name",
        lambda client, name: sys.exit(client._registry_uri),
    )
    with pytest.raises(SystemExit, match="databricks-uc"):
        Store()


def test_a_server_that_cannot_store_artifacts_is_found_before_training(project, monkeypatch):
    Path("a file").touch()
    server = ["mlflow", "server", f"--port={(port := free_port())}"]
    server += ["--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=a file/below"]
    with serving(server, port) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        printed = project.run("train", *toy("Guess"), "out=run", code=1)
    assert "its artifact store cannot be written" in printed
    assert not Path("run").exists()
