import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import VACUUM, edit_json, free_port, read_json, reseal, serving, toy, wait_for

GUESS = toy("Guess")


def assert_one_whole_run(project, summary):
    (run,) = [run for run in project.runs() if run.info.run_id != project.reference["run_id"]]
    assert (run.info.run_id, run.info.status) == (summary["run_id"], "FINISHED")
    assert summary["weights_sha256"] == project.reference["weights_sha256"]
    for name in (key for key in run.data.metrics if not key.startswith(("speed/", "seconds/"))):
        ours, theirs = (
            sorted(
                (m.step, m.value) for m in project.mlflow.get_metric_history(each["run_id"], name)
            )
            for each in (summary, project.reference)
        )
        assert ours == theirs


def test_an_exception_marks_the_run_failed_and_the_same_command_carries_on(project):
    project.crash()
    (run,) = project.runs()
    assert (run.info.status, run.data.tags["tidyrl.stopped_by"]) == (
        "FAILED",
        "RuntimeError: the motor fell off",
    )
    project.reference = project.train(*GUESS, out="unbroken")
    summary = project.train(*GUESS)
    assert (summary["resumed_from"], "Resuming" in project.printed) == (256, True)
    assert_one_whole_run(project, summary)
    again = project.train(*GUESS)
    assert again["resumed_from"] == 0
    assert again["run_id"] != summary["run_id"]


def test_kills_at_random_moments_change_nothing(project):
    command = (
        *VACUUM,
        "train.total_steps=6400",
        "train.checkpoint_every=64",
        "train.validate_every=3200",
    )
    project.reference, rng = project.train(*command, out="unbroken"), random.Random(0)
    for _ in range(2):
        before, process = (
            project.unfinished_checkpoints(),
            project.start("train", *command, "out=run"),
        )
        wait_for(lambda: project.unfinished_checkpoints() != before, process)  # noqa: B023
        time.sleep(rng.uniform(0, 0.2))  # Most of this run's time is spent writing checkpoints.
        process.kill()
        process.communicate()
    summary = project.train(*command)
    assert summary["resumed_from"] > 0
    assert_one_whole_run(project, summary)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_first_and_a_second_trainer_is_refused(project, stop):
    Path("hold").touch()
    process = project.start("train", *GUESS, "out=run")
    wait_for(Path("held").exists, process)
    assert "Another trainer" in project.refused("train", *GUESS, "out=run")
    process.send_signal(stop)
    Path("hold").unlink()
    assert f"{stop.name} stopped the run at step 320" in process.communicate()[0]
    assert (process.returncode, project.runs()[0].info.status) == (128 + stop, "KILLED")
    summary = project.train(*GUESS)
    project.reference = project.train(*GUESS, out="unbroken")
    assert summary["resumed_from"] == 320
    assert_one_whole_run(project, summary)
    if stop == signal.SIGINT:
        assert "identical: 5 of 5" in project.run("reproduce", "run")


def test_changed_params_or_code_start_afresh_and_keep_the_old_state(project):
    project.crash()
    assert project.train(*GUESS, "ppo.lr=0.5")["resumed_from"] == 0
    assert "differs in ppo.lr (0.001 -> 0.5)" in project.printed
    source = Path("mine.py").read_text()
    Path("mine.py").write_text(source + "# edited\n")
    assert project.train(*GUESS)["resumed_from"] == 0
    assert "differs in source/mine.py" in project.printed
    Path("mine.py").write_text(source)
    assert project.train(*GUESS, "env.workers=2")["resumed_from"] == 256


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.safetensors", lambda data: data[:-9]),
        ("state.safetensors", lambda data: data[:-1] + b"\x7f"),
        ("checkpoint.json", lambda data: data.replace(b"256", b"257")),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(project, name, damage):
    project.crash()
    path = project.unfinished_checkpoints()[-1] / name
    path.write_bytes(damage(path.read_bytes()))
    assert f"{name} is missing or does not match its hash" in project.refused(
        "evaluate", f"checkpoint={path.parent}"
    )
    summary = project.train(*GUESS)
    assert (summary["resumed_from"], "Falling back" in project.printed) == (128, True)
    project.reference = project.train(*GUESS, out="unbroken")
    assert_one_whole_run(project, summary)


@pytest.mark.parametrize(
    ("fault", "what"), [("nan_observation", "observation 'obs'"), ("nan_reward", "the reward")]
)
def test_a_nan_stops_training_and_keeps_the_last_good_checkpoint(project, fault, what):
    Path(fault).touch()
    assert f"At step 284, {what} is NaN in env row 0." in project.run("train", *GUESS, code=1)
    assert project.unfinished_checkpoints()[-1].name.endswith("256")


def test_a_worker_that_dies_is_reported(project):
    Path("die").touch()
    assert "died with exit code 7" in project.run("train", *GUESS, "env.workers=2", code=1)


def test_an_env_that_is_not_deterministic_trains_on_and_says_so(project):
    project.crash("env.id=mine:Unseeded")
    summary = project.train(*GUESS, "env.id=mine:Unseeded")
    assert (summary["resumed_from"], summary["steps"]) == (256, 512)
    assert "This run cannot be proved" in project.printed
    assert "not comparable" in project.run("reproduce", "run", code=3)


@pytest.mark.fresh_python
def test_a_disk_that_takes_no_more_costs_no_checkpoint(project):
    wide = "model.hidden=[700,700]"
    project.crash(wide)
    kept = project.unfinished_checkpoints()
    # The kernel refuses any file over 3 MB, which only the next checkpoint needs.
    done = subprocess.run(
        [sys.executable, "-m", "tidyrl", "train", *GUESS, wide, "out=run"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3 * 10**6, 3 * 10**6)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "Make room, then run the same command" in done.stderr
    assert sorted(kept[0].parent.iterdir()) == kept
    assert project.train(*GUESS, wide)["resumed_from"] == 256


def test_a_tracking_server_that_goes_away_costs_nothing(project, monkeypatch, tmp_path):
    port = free_port()
    shutil.copy("mlflow.db", tmp_path / "server.db")
    server = ["mlflow", "server", f"--port={port}"]
    server += [f"--backend-store-uri=sqlite:///{tmp_path}/server.db"]
    server += [f"--artifacts-destination={tmp_path}/kept"]
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    Path("hold").touch()
    with serving(server, port) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        process = project.start("train", *GUESS, "out=run")
        wait_for(Path("held").exists, process)
    Path("hold").unlink()
    assert "MLflow failed" in process.communicate()[0]
    assert (process.returncode, read_json("run/summary.json")["steps"]) == (1, 512)
    with serving(server, port):
        summary = project.train(*GUESS)
        project.reference = project.train(*GUESS, out="unbroken")
        assert summary["resumed_from"] == 512
        assert_one_whole_run(project, summary)
        shutil.rmtree("run")
        project.run("export", f"checkpoint={summary['run_id']}", "out=fetched")
    assert Path("fetched/policy.onnx").exists()


def test_keep_last_bounds_the_files_but_not_the_hashes(project):
    summary = project.train(*GUESS, "train.checkpoint_every=64", "train.keep_last=2")
    kept = {int(path.name[5:]) for path in Path("run/checkpoints").iterdir()}
    assert kept == {summary["best"]["step"], 448, 512}
    assert (
        len({entry["weights_sha256"] for entry in read_json("run/record.json")["checkpoints"]}) == 8
    )


def test_a_newer_format_is_refused(project):
    project.train(*GUESS)
    edit_json("run/best/checkpoint.json", lambda manifest: manifest.update(format=3))
    refusal = project.refused("evaluate", "checkpoint=run")
    assert "has format 3, and this tidyrl reads formats up to 2" in refusal
    reseal("run/final", lambda manifest: manifest.update(needs=["pieces", "time_travel"]))
    assert "needs ['time_travel']" in project.refused("evaluate", "checkpoint=run/final")


def test_a_damaged_best_checkpoint_costs_neither_the_later_ones_nor_the_result(project):
    falling = ("ppo.lr=0.02", "ppo.epochs=8", "train.best_by=-return", "train.validate_every=64")
    falling += ("train.validation_episodes=16", "seed=2")
    project.reference = project.train(*GUESS, *falling, out="unbroken")
    project.crash(*falling)
    step = project.reference["best"]["step"]
    (best,) = [each for each in project.unfinished_checkpoints()[:-1] if int(each.name[5:]) == step]
    (best / "weights.safetensors").write_bytes(b"")
    summary = project.train(*GUESS, *falling)
    assert (summary["resumed_from"], summary["unprovable"]) == (256, None)
    assert summary["best"] == project.reference["best"]
    assert_one_whole_run(project, summary)


@pytest.mark.fresh_python
def test_slurms_signal_to_every_process_ends_in_a_checkpoint(project):
    Path("hold").touch()
    process = project.start("train", *GUESS, "env.workers=2", "out=run")
    wait_for(Path("held").exists, process)
    trainer = psutil.Process(process.pid)
    for member in (trainer, *trainer.children()):
        if "resource_tracker" not in " ".join(member.cmdline()):
            member.send_signal(signal.SIGUSR2)
    Path("hold").unlink()
    assert "SIGUSR2 stopped the run at step 320" in process.communicate()[0]


def test_a_signal_does_not_wait_for_a_validation(project):
    slow = toy("SlowToValidate")
    Path("dawdle").touch()
    process = project.start("train", *slow, "out=run")
    try:
        wait_for(Path("held").exists, process)
        process.terminate()
        assert "SIGTERM stopped the run at step 128" in process.communicate(timeout=60)[0]
    finally:
        process.kill()
    Path("dawdle").unlink()
    summary, project.reference = project.train(*slow), project.train(*slow, out="unbroken")
    assert summary["resumed_from"] == 128
    assert_one_whole_run(project, summary)
    records = (read_json(f"{name}/record.json")["checkpoints"] for name in ("run", "unbroken"))
    assert next(records) == next(records)
