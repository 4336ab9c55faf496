"""`tidyrl train` leaves MLflow to a process of its own."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest
from helpers import read_json, toy, wait_for

pytestmark = pytest.mark.fresh_python

GUESS = toy("Guess")
OWN_STORE = """
import atexit, multiprocessing, os, sys
from mine import Guess

multiprocessing.set_start_method("spawn")
os.environ["MLFLOW_EXPERIMENT_NAME"] = "mine"
atexit.register(lambda: print("MLflow was imported:", "mlflow" in sys.modules))
"""


def held(project):
    """A trainer in the middle of its run, and the process that talks to MLflow for it."""
    Path("hold").touch()
    trainer = project.start("train", *GUESS, "out=run")
    wait_for(Path("held").exists, trainer)
    children = psutil.Process(trainer.pid).children()
    return trainer, next(each for each in children if "client_process" in each.cmdline()[-1])


def test_the_trainer_never_imports_mlflow_and_its_run_is_whole(project):
    Path("particular.py").write_text(OWN_STORE)
    trainer = project.start("train", *GUESS, "env.id=particular:Guess", "out=run")
    assert "MLflow was imported: False" in trainer.communicate()[0]
    run = project.mlflow.get_run(read_json("run/summary.json")["run_id"])
    assert project.mlflow.get_experiment(run.info.experiment_id).name == "mine"
    assert (run.info.status, len(run.outputs.model_outputs)) == ("FINISHED", 1)
    assert "mlflow" in read_json("run/record.json")["packages"]


def test_it_outlasts_a_stop_signal_and_not_the_trainer(project):
    trainer, client = held(project)
    client.terminate()
    time.sleep(0.2)
    assert client.status() != psutil.STATUS_ZOMBIE
    os.kill(trainer.pid, signal.SIGKILL)
    trainer.communicate(timeout=30)  # The pipe stays open for as long as either lives.


def test_if_it_dies_the_run_is_kept_and_the_same_command_logs_it(project):
    trainer, client = held(project)
    client.kill()
    Path("hold").unlink()
    assert "MLflow failed: its process exited" in trainer.communicate()[0]
    assert (trainer.returncode, read_json("run/summary.json")["steps"]) == (1, 512)
    run_id = project.train(*GUESS)["run_id"]
    assert len(project.mlflow.get_metric_history(run_id, "validation/return")) == 4
