import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, TINY, VACUUM, read_json, set_params, shell, toy, wait_for, without_root

from tidyrl.config.yaml_files import read_yaml
from tidyrl.support.files import copy_files


def stages_run(command="dvc repro", cwd="."):
    return re.findall(r"Running stage '(.+)'", shell(command, cwd))


@pytest.mark.fresh_python
def test_the_pipeline_from_a_wheel_to_a_reviewers_clone(project, wheel, monkeypatch, tmp_path):
    site = tmp_path / "site-packages"
    shell(f"python -m pip install --no-deps --no-index --target {site} {wheel}")
    for compiled in (ROOT / "src").rglob("*.nb[ic]"):  # That saves minutes, and changes no byte.
        copy_files(ROOT / "src", site, [compiled.relative_to(ROOT / "src")])
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert str(site) in shell("python -c 'import tidyrl; print(tidyrl.__file__)'")
    shell("tidyrl init .")
    assert not Path("src").exists()
    set_params(*VACUUM, "eval.episodes=3", "env.compile=false", "env.max_step=10")
    assert stages_run() == ["build-env", "train", "evaluate", "export"]
    assert Path("artifacts/export/policy.onnx").exists()
    assert len(project.runs()[0].outputs.model_outputs) == 1
    assert "score_mean" in shell("dvc metrics show")
    assert "Warning" not in shell("dvc plots show").title()
    assert "Validation" in Path("dvc_plots/index.html").read_text()
    shell("git add . && git commit -qm baseline && git checkout -qb more")

    set_params("eval.episodes=5")
    assert stages_run() == ["build-env", "evaluate"]
    shell(f"dvc remote add -d shared {tmp_path}/remote && dvc push && git commit -qam more")
    clone = tmp_path / "clone"
    shell(f"git clone -q -c core.autocrlf=true . {clone} && git -C {clone} branch main origin/main")
    assert (
        json.loads(shell("dvc params diff main --json", clone))["artifacts/config/evaluate.yaml"][
            "eval.episodes"
        ]["old"]
        == 3
    )
    assert (
        json.loads(shell("dvc metrics diff main --json", clone))["artifacts/eval/metrics.json"][
            "episodes"
        ]["new"]
        == 5
    )

    # The check that docs/pipeline.md gives to CI.
    fresh = re.search(r"^dvc repro .*git diff .*$", (ROOT / "docs/pipeline.md").read_text(), re.M)[
        0
    ]
    assert subprocess.run(fresh, shell=True, cwd=clone).returncode == 0
    shell("dvc pull", clone)
    assert stages_run(cwd=clone) == ["build-env"]
    (clone / "conf/task/vacuum.yaml").write_text(
        re.sub(r"\blr: .*", "lr: 5e-3", Path("conf/task/vacuum.yaml").read_text())
    )
    assert subprocess.run(fresh, shell=True, cwd=clone).returncode != 0
    assert read_yaml(clone / "artifacts/config/train.yaml")["ppo"]["lr"] == 0.005

    shutil.rmtree("mlruns")
    monkeypatch.chdir(clone)
    project.run("evaluate", "checkpoint=artifacts/train", "out=again")
    assert read_json("again/metrics.json") == read_json("artifacts/eval/metrics.json")
    project.run("export", "checkpoint=artifacts/train")
    assert "identical" in project.run("reproduce", "artifacts/train")


def test_every_way_of_changing_a_run_reaches_it(project):
    project.run("init", ".")
    set_params("task=gym", "env.id=mine:Guess", *TINY, "env.kwargs.size=1", "ppo.lr=0.01")
    shell("git add . && git commit -qm mine")

    def latest(name):
        return project.runs()[0].data.params[name]

    # Killed with all its processes, the stage resumes.
    Path("hold").touch()
    process = subprocess.Popen(["dvc", "repro", "train"], start_new_session=True)
    wait_for(Path("held").exists, process)
    shell(f"kill -KILL -{process.pid}")
    process.wait()
    Path("hold").unlink()
    assert "Resuming" in shell("dvc repro train")
    assert (len(project.runs()), latest("ppo.lr")) == (1, "0.01")

    # An edit while the stage runs: the run keeps what it started with.
    Path("hold").touch()
    Path("held").unlink()
    set_params("env.kwargs.size=2")
    process = subprocess.Popen(["dvc", "repro", "train"])
    wait_for(Path("held").exists, process)
    Path("mine.py").write_text(Path("mine.py").read_text() + "# edited\n")
    Path("hold").unlink()
    assert (process.wait(), latest("env.kwargs.size")) == (0, "2")
    assert "# edited" not in Path("artifacts/train/source/mine.py").read_text()
    assert "out of date (stamp.code" in shell("dvc repro -sf train", check=False)
    assert stages_run("dvc repro train") == ["build-env", "train"]

    # An experiment runs in a copy of the project, yet its lock and its state are the project's.
    shell("git add . && git commit -qm more")
    trial = "dvc exp run train --temp -n trial -S ppo.lr=3e-4"
    Path("hold").touch()
    Path("held").unlink()
    process = subprocess.Popen(trial.split(), start_new_session=True)
    wait_for(Path("held").exists, process)
    assert "Another trainer" in shell(trial.replace("trial", "twin"), check=False)
    shell(f"kill -KILL -{process.pid}")
    process.wait()
    Path("hold").unlink()
    assert "Resuming" in shell(trial)
    assert (latest("ppo.lr"), project.runs()[0].data.tags["dvc.experiment"]) == ("0.0003", "trial")


@pytest.mark.fresh_python
def test_a_read_only_install_trains_with_no_home_folder(project, wheel, tmp_path):
    locked = tmp_path / "locked"
    shell(f"python -m pip install --no-deps --no-index --target {locked}/site-packages {wheel}")
    shell(f"chmod -R a-w {locked}")
    bare = f"env -u XDG_CACHE_HOME HOME={locked}/home PYTHONPATH={locked}/site-packages python"
    small = " ".join(toy("Guess", "ppo.fast_path=false", "train.diagnose=false"))
    with without_root():
        shell(f"{bare} -m tidyrl train {small} out=run")
        shell(f"{bare} -c 'import tidyrl.envs.vacuum.task, tidyrl.envs.vacuum.features'")
    assert list(Path(".tidyrl/cache").rglob("*.nbc"))
    assert not list(locked.rglob("*.nbc"))
