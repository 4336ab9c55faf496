import csv
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import QUICK_EVAL, contents, toy, wait_for
from playwright.sync_api import sync_playwright

import tidyrl

GUESS = toy("Guess")
MARKUP = "<img src=x onerror=\"document.title='hacked'\"> $x_{$ [/b]"
# Whether any figure in the report's tables runs over more than one line.
BREAKS_A_NUMBER = """[...document.querySelectorAll('td')].some(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return /^[-\\d]/.test(cell.innerText) && range.getBoundingClientRect().height > 30;
})"""


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def children(project):
    (parent,) = project.runs("sweep")
    runs = [
        run
        for run in project.runs()
        if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    ]
    assert len({run.info.run_name for run in runs}) == len(runs)
    return parent.info.run_id, {run.info.run_name: run for run in runs}


def test_a_sweep_is_trained_evaluated_and_compared(project):
    project.run("train", "-m", *GUESS, "ppo.lr=1e-9,0.02", "seed=0,1,2")
    sweep, jobs = children(project)
    assert sorted(jobs) == sorted(
        f"ppo.lr={lr} seed={seed}" for lr in ("1e-09", "0.02") for seed in range(3)
    )
    alone = project.train(*GUESS, "ppo.lr=0.02", "seed=1")
    assert jobs["ppo.lr=0.02 seed=1"].data.tags["tidyrl.weights_sha256"] == alone["weights_sha256"]

    project.run("evaluate", f"checkpoint={sweep}", *QUICK_EVAL)
    assert len(project.runs("evaluate")) == 6
    project.mlflow.update_run(jobs["ppo.lr=0.02 seed=0"].info.run_id, name=MARKUP)
    assert "ppo.lr=0.02" in project.run("compare", sweep, alone["run_id"], "--out", "report")
    best, worst = csv.DictReader(Path("report/results.csv").read_text().splitlines())
    assert (best["group"], best["seeds"], best["test_seeds"]) == ("ppo.lr=0.02", "3", "3")
    assert float(best["min"]) <= float(best["mean"]) <= float(best["max"])
    assert (best["task"], best["ppo.lr"], best["failed"]) == ("mine:Guess", "0.02", "0")
    assert "compare/report.html" in [
        a.path for a in project.mlflow.list_artifacts(sweep, "compare")
    ]
    assert float(best["p_beats_best_other"]) == pytest.approx(
        1 - float(worst["p_beats_best_other"])
    )
    runs = list(csv.DictReader(Path("report/runs.csv").read_text().splitlines()))
    leaders = [float(run["validation"]) for run in runs[:3] if run["group"] == best["group"]]
    assert (len(runs), len(leaders), leaders) == (6, 3, sorted(leaders, reverse=True))
    assert len(Path("report/curves.csv").read_text().splitlines()) == 1 + 6 * 4
    assert Path("report/figure.pdf").read_bytes().startswith(b"%PDF")
    assert "Too few seeds" in project.run("compare", "run")
    assert "Did you mean ppo.lr?" in project.refused("compare", sweep, "--by", "ppo.lrr")
    assert "Did you mean return?" in project.refused("compare", sweep, "--metric", "retrun")

    if not (browser := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("the rest needs chromium on PATH, or CHROMIUM set")
    with sync_playwright() as playwright:
        page, requested = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(Path("report/report.html").resolve().as_uri())
        assert page.title() == "Comparison by validation return"
        assert MARKUP in page.inner_text("#runs")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
        assert [url for url in requested if not url.startswith("data:")] == [page.url]
        page.set_viewport_size({"width": 390, "height": 800})
        assert not page.evaluate(BREAKS_A_NUMBER)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_sweeps_folder_has_its_failures_and_its_tests_and_no_ranking_across_problems(project):
    fixed = [each for each in GUESS if "env.id" not in each]
    command = ("train", "-m", *fixed, "env.id=mine:Guess,mine:Counter,mine:Stuck", "out=sweep")
    printed = project.run(*command, code=1)
    assert printed.count("Best on validation of mine:") == 2
    project.run("evaluate", "checkpoint=sweep", "eval.episodes=4", "eval.replay=false", "out=e")
    jobs = {path.parent.name for path in Path("sweep").glob("*/record.json")}
    assert {path.parent.name for path in Path("e").glob("*/metrics.json")} == jobs
    project.run("evaluate", "checkpoint=sweep", "eval.episodes=1", "eval.replay=false")
    by_id = tidyrl.compare(project.runs("sweep")[0].info.run_id)
    Path("mlflow.db").unlink()
    by_folder = tidyrl.compare("sweep")
    assert (by_folder.groups, by_folder.best_run) == (by_id.groups, None)
    assert [(row["task"], row["failed"], "test_mean" in row) for row in by_folder.groups] == [
        ("mine:Counter", 0, True),
        ("mine:Guess", 0, True),
        ("mine:Stuck", 1, False),
    ]
    shutil.rmtree(next(Path("sweep").glob("*Counter*")))
    assert "on mine:Counter is missing: its folder is gone" in project.run("compare", "sweep")


def test_a_failed_job_is_listed_and_a_rerun_resumes_it_and_skips_the_rest(project):
    # Only the longer job gets far enough to crash.
    command = (
        "train",
        "-m",
        *[each for each in GUESS if "total_steps" not in each],
        "train.total_steps=512,256",
    )
    Path("crash").touch()
    assert "train.total_steps=512: RuntimeError: the motor fell off" in project.run(
        *command, code=1
    )
    Path("crash").unlink()
    text = project.run(*command)
    assert ("Resuming" in text, "Skipping train.total_steps=256" in text) == (True, True)
    assert [run.info.status for run in children(project)[1].values()] == ["FINISHED"] * 2
    Path("mine.py").write_text(Path("mine.py").read_text() + "# edited\n")
    assert "Skipping" not in project.run(*command)


def test_a_mistake_that_all_jobs_share_is_refused_at_once(project):
    assert "Did you mean ppo.lr?" in project.refused("train", "-m", "ppo.lrr=1,2")
    assert "takes no comma" in project.refused("train", "-m", "ppo.lr=0,001")


def test_parallel_jobs_share_a_new_store(project):
    Path("mlflow.db").unlink()
    process = project.start(
        "train", "-m", *GUESS, "hydra/launcher=joblib", "env.kwargs.size=1,2", "seed=0,1"
    )
    assert "4 of 4 jobs finished" in process.communicate()[0]
    assert [run.info.status for run in children(project)[1].values()] == ["FINISHED"] * 4


def test_jobs_that_race_to_create_the_store_meet_in_one_experiment(project):
    Path("mlflow.db").unlink()
    script = (
        "import multiprocessing as m; from tidyrl.tracking.store import Store\n"
        "def job(): Store().create('job', {'tidyrl.kind': 'train'})\n"
        "for _ in range(8): m.get_context('fork').Process(target=job).start()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(project.runs()) == 8


@pytest.mark.fresh_python
def test_a_job_that_submitit_preempts_checkpoints_requeues_and_ends_the_same(project):
    Path("hold").touch()
    process = project.start("train", "-m", *GUESS, "hydra/launcher=submitit_local")
    wait_for(Path("held").exists, process)
    (job,) = [
        each
        for each in psutil.Process(process.pid).children(recursive=True)
        if "submitit.core._submit" in each.cmdline() and not each.children()
    ]
    job.send_signal(signal.SIGUSR2)
    Path("hold").unlink()
    assert "1 of 1 jobs finished" in process.communicate()[0]
    (summary,) = Path("outputs").glob("sweep_*/job*/summary.json")
    assert '"resumed_from": 320' in summary.read_text()
    assert (
        children(project)[1]["job"].data.tags["tidyrl.weights_sha256"]
        == project.train(*GUESS)["weights_sha256"]
    )


def test_a_sweep_whose_folder_was_deleted_gets_its_files_back(project):
    command = ("train", "-m", *GUESS, "seed=0,1", "out=sweep")
    project.run(*command)
    before = {
        path: text for path, text in contents("sweep").items() if "/seed=" in str(path.parent)
    }
    shutil.rmtree("sweep")
    assert project.run(*command).count("Skipping") == 2
    assert before.items() <= contents("sweep").items()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.fresh_python
def test_the_workers_of_a_killed_sweep_stop(project, stop):
    endless = [each for each in GUESS if not each.startswith(("train.total", "train.validate"))]
    endless += ["train.total_steps=1e9", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    process = project.start("train", "-m", *endless, "seed=0,1,2")
    wait_for(lambda: len(project.runs()) == 2, process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    try:
        wait_for(lambda: not any(map(is_alive, family)), seconds=60)
    finally:
        for member in filter(is_alive, family):
            member.kill()
    assert [run.info.status for run in project.runs()] == ["KILLED"] * 2
    assert len(project.unfinished_checkpoints()) == 2
