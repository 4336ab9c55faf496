"""Whatever MLflow does, training goes on, and no password gets out."""

import json
import os
import shutil
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mlflow
import pytest
from helpers import QUICK_EVAL, contents, free_port, read_json, toy, wait_for
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from tidyrl.tracking.store import safe_name

GUESS = toy("Guess")


@contextmanager
def server(answer):
    handler = type("Handler", (BaseHTTPRequestHandler,), {"log_message": lambda *_: None})
    handler.do_GET = handler.do_POST = answer
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{listening.server_port}"
        finally:
            listening.shutdown()


def refuse_login(request):
    """As MLflow's own basic authentication does."""
    request.send_response(401)
    request.send_header("WWW-Authenticate", 'Basic realm="mlflow"')
    request.end_headers()
    request.wfile.write(b"You are not authenticated.")


@pytest.mark.parametrize(
    "uri",
    [
        "http://user:zebrafish@127.0.0.1:{port}",
        "http://user:zebra%2Ffish@127.0.0.1:{port}",
        "http://user:zebra/fish@127.0.0.1:{port}",
        "postgresql+psycopg2://user:zebrafish@127.0.0.1:{port}/runs",
        "unknown://user:zebrafish@127.0.0.1:{port}/runs",
    ],
)
def test_a_password_reaches_no_message_or_file(project, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr("mlflow.store.db.utils.MAX_RETRY_COUNT", 1)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(port=free_port()))
    printed = project.run("train", *GUESS, "out=run", code=2 if "a/f" in uri else 1)
    assert "MLFLOW_TRACKING_URI" in printed
    assert "zebra" not in printed
    assert not any(path.is_file() and b"zebra" in path.read_bytes() for path in Path().rglob("*"))


def test_a_refused_login_says_so(project, monkeypatch):
    with server(refuse_login) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:zebrafish@{address}")
        printed = project.run("train", *GUESS, code=1)
    assert ("refused the login" in printed, "zebrafish" in printed) == (True, False)


def test_a_server_that_never_answers_does_not_hold_training_up(project, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr("tidyrl.tracking.tracker.PATIENCE_SECONDS", 0.5)
    with server(lambda request: over.wait()) as address, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        patch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        try:
            printed = project.run("train", *GUESS, "out=run", code=1)
        finally:
            over.set()
    assert "gave no answer" in printed
    assert read_json("run/summary.json")["steps"] == 512

    summary = project.train(*GUESS)
    assert summary["resumed_from"] == 512
    assert len(project.mlflow.get_metric_history(summary["run_id"], "validation/return")) == 4
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)
    assert project.runs("evaluate")[0].data.tags["mlflow.parentRunId"] == summary["run_id"]


def test_a_run_deleted_in_the_ui_trains_to_its_end(project):
    Path("hold").touch()
    process = project.start("train", *GUESS, "out=run")
    wait_for(Path("held").exists, process)
    project.mlflow.delete_run(project.runs()[0].info.run_id)
    Path("hold").unlink()
    assert "was deleted" in process.communicate()[0]
    assert (process.returncode, read_json("run/summary.json")["steps"]) == (0, 512)


def test_a_run_deleted_while_it_was_stopped_carries_on_as_a_new_one(project):
    project.crash()
    project.mlflow.delete_run(project.runs()[0].info.run_id)
    summary = project.train(*GUESS)
    assert summary["resumed_from"] == 256
    assert len(project.mlflow.get_metric_history(summary["run_id"], "validation/return")) == 4


def test_odd_metric_names_are_all_logged_and_none_are_merged(project):
    names = ["win/", "win", "a?", "a!", "../up", "x" * 250 + "1", "x" * 250 + "2"]
    report = {name: number for number, name in enumerate(names)}
    settings = {"env": {"metrics": names, "kwargs": {"reports": [report]}}}
    Path("params.yaml").write_text(json.dumps(settings))
    project.train(*toy("Reporting"))
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "eval.baselines=false")
    for kind, prefix, figures in (("train", "validation/", 1), ("evaluate", "evaluation/", 3)):
        logged = project.runs(kind)[0].data.metrics
        own = {k: v for k, v in logged.items() if k.startswith(prefix)}
        others = ("return", "length", "episodes")
        values = [v for k, v in own.items() if not k.removeprefix(prefix).startswith(others)]
        assert sorted(values) == sorted(list(range(len(names))) * figures)


@given(st.lists(st.text("a./?é \\\n:", min_size=1, max_size=6), min_size=2, unique=True))
def test_any_name_becomes_one_that_mlflow_takes(names):
    for name in names:
        _validate_metric_name(safe_name(name))
    assert len(set(map(safe_name, names))) == len(names)


def test_a_registry_of_its_own_gets_the_model(received, monkeypatch, tmp_path):
    registry = f"sqlite:///{shutil.copy('mlflow.db', tmp_path / 'registry.db')}"
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry)
    received.run("export", "checkpoint=run", "export.register=guesser")
    version = mlflow.MlflowClient(registry, registry).get_model_version("guesser", "1")
    assert "MLmodel" in os.listdir(version.source)


def test_an_artifact_store_that_lacks_its_package_is_refused_before_training(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    project.mlflow.create_experiment("cloud", artifact_location="s3://bucket/runs")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "cloud")
    assert "needs a package: boto3" in project.refused("train", *GUESS, "out=run")
    assert (contents("run"), project.unfinished_checkpoints()) == ({}, [])
