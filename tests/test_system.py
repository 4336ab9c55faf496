"""What depends on the operating system. These run on Linux, macOS and Windows, and under Wine."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import QUICK_EVAL, TINY, VACUUM, read_json, toy, wait_for

import tidyrl
import tidyrl.runtime
from tidyrl.core.version import VERSION
from tidyrl.studies.sweep import SweepJob
from tidyrl.support.children import is_alive
from tidyrl.support.files import write_atomically

pytestmark = [pytest.mark.slow, pytest.mark.fresh_python]
GUESS = toy("Guess")


def tidyrl_command(*arguments, **variables):
    """In a process of its own, whose output goes to a pipe."""
    command = [sys.executable, "-m", "tidyrl", *arguments]
    done = subprocess.run(command, capture_output=True, env=os.environ | variables)
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


def killed_while_held(project, *arguments):
    """Returns the processes that it had started."""
    Path("hold").touch()
    process = project.start("train", *arguments)
    wait_for(Path("held").exists, process, seconds=600)
    trainer = psutil.Process(process.pid)
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:  # A launcher comes first.
        (trainer,) = trainer.children()
    children = trainer.children(recursive=True)
    trainer.kill()
    process.wait()
    wait_for(lambda: not any(map(is_alive, children)), seconds=30)
    Path("hold").unlink()
    return children


def test_a_killed_run_with_workers_carries_on_to_the_same_weights_and_is_proved(project):
    whole = project.train(*GUESS, out="whole")
    assert len(killed_while_held(project, *GUESS, "env.workers=2", "out=run")) >= 2
    resumed = project.train(*GUESS, "env.workers=2")
    assert (resumed["resumed_from"], resumed["weights_sha256"]) == (256, whole["weights_sha256"])
    assert "identical" in project.run("reproduce", "run")


def test_what_an_env_starts_ends_with_a_killed_trainer(project):
    env = ("task=gym", "env.id=habits:HasReferee", *TINY, "env.num_envs=1")
    children = killed_while_held(project, *env)
    referees = {int(path.name.partition("-")[2]) for path in Path().glob("referee-*")}
    assert referees & {child.pid for child in children}


def test_an_env_that_hangs_stops_the_run(project):
    stalls = ("task=gym", "env.id=habits:Stalls", "env.kwargs.how=hang", "env.workers=0", *TINY)
    code, printed = tidyrl_command("train", *stalls, "env.timeout=2")
    assert code == 1
    assert "env row 2 gave no answer in 2 s" in printed


def test_a_sweep_runs_side_by_side_with_any_text_in_a_narrow_console(project):
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    varied = ("model.hidden=[8],[8,8]", "out='sweep 测试'")
    code, printed = tidyrl_command(
        "train", "-m", *GUESS, *launcher, *varied, PYTHONIOENCODING="cp1252"
    )
    assert code == 0, printed
    assert len(tidyrl.compare(["sweep 测试"]).groups) == 2
    assert SweepJob('aux.id=a:b*"<c>"?|.', ()).slug.startswith("aux_id=a_b_c_._")


def test_a_run_on_another_drive_is_evaluated_exported_and_promoted(project):
    """Under Wine and on GitHub's Windows, the checkout is not on the drive of temporary files."""
    outputs = Path(__file__).parents[1] / "outputs"
    outputs.mkdir(exist_ok=True)
    plain = ("env.compile=false", "env.max_step=8", "train.total_steps=128")
    with tempfile.TemporaryDirectory(dir=outputs) as far:
        project.train(*VACUUM, *plain, out=(run := f"{far}/run"))
        project.run("evaluate", f"checkpoint={run}", "eval.episodes=2", "out=test")
        assert Path("test/pictures/replay.gif").exists()
        project.run("compare", run)
        project.run("export", f"checkpoint={run}", "export.formats=[onnx,unity]", "out=export")
        assert "Promoted" in project.run(
            "promote", run, "--name=m", "eval.episodes=10", "eval.baselines=false"
        )
    assert tidyrl.load("models:/m@champion").run_id == project.runs()[0].info.run_id


def test_a_copy_of_a_project_uses_its_own_artifacts_and_its_export_acts(project, monkeypatch):
    run_id = project.train(*GUESS)["run_id"]
    new = shutil.copytree(project.folder, project.folder.with_name("moved"))
    shutil.rmtree("mlruns")
    monkeypatch.chdir(new)
    project.run("evaluate", f"checkpoint={run_id}", *QUICK_EVAL, "out=test")
    assert read_json("test/metrics.json")["episodes"] == 3
    assert not (project.folder / "mlruns").exists()
    seen = np.linspace(-2, 2, 9, dtype="f4")[:, None]
    exported = tidyrl.runtime.load(tidyrl.export("run").files[0])
    assert exported.act(seen).tolist() == tidyrl.load("run").act(seen).tolist()


def test_a_file_that_a_reader_holds_for_a_moment_is_replaced(tmp_path):
    (path := tmp_path / "curves.csv").write_bytes(b"old")
    threading.Timer(0.3, path.open("rb").close).start()
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_refused_command_leaves_no_folder_and_the_version_is_printed(project):
    project.refused("evaluate", "checkpoint=nowhere", "out=new/folder")
    project.refused("train", *toy("Absent"), "out=new/folder")
    assert not Path("new").exists()
    assert tidyrl_command("--version")[1].strip() == f"tidyrl {VERSION}"
