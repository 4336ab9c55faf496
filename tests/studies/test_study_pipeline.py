"""docs/studies.md, and proving a sweep or a study."""

import csv
import json
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, ROOT, TINY, set_params, shell, toy

from tidyrl.runs.run_folder import RunFolder
from tidyrl.studies.claims import Claim, Claims
from tidyrl.studies.reproduce import _check_run, check_study
from tidyrl.tracking.results import result_in

PAGE = (ROOT / "docs/studies.md").read_text()


def replace_in(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).chmod(0o644)
    Path(path).write_text(text.replace(old, new))


@contextmanager
def undone(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "kept")
    yield
    shutil.rmtree(folder)
    shutil.move(tmp_path / "kept", folder)


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_study_trains_only_what_is_new_and_is_proved_from_a_clone(project, tmp_path, monkeypatch):
    assert all(line in PAGE for line in ("init my-study --study", "dvc repro", "reproduce ."))
    project.run("init", ".", "--study", "--env=mine:Guess", "--seeds=1")
    set_params(*TINY, "eval.episodes=4")
    Path("conf/experiment/wide.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", PAGE)[1])
    replace_in("dvc.yaml", "[baseline, low_lr]", "[baseline]")
    shell("dvc repro")
    replace_in("dvc.yaml", "[baseline]", "[baseline, wide]")
    assert re.findall(r"Running stage '(.+)'", shell("dvc repro")) == [
        "build-env",
        "train@my_guess-wide-0",
        "evaluate@my_guess-wide-0",
        "report",
    ]
    table = {row["group"]: row for row in rows("artifacts/report/results.csv")}
    test = json.loads(Path("artifacts/tests/my_guess-wide-0/metrics.json").read_text())
    assert (sorted(table), table["wide"]["task"]) == (["baseline", "wide"], "my_guess")
    assert float(table["wide"]["test_mean"]) == test["return_mean"]
    assert [run.info.run_name.split()[0] for run in project.runs()] == ["wide", "baseline"]
    shell(f"git add . && git commit -qm study && git clone -q . {tmp_path}/clone")
    assert "identical: 1 of 2 runs, 1 tests" in project.run("reproduce", ".", "--sample=1")

    with undone("artifacts", tmp_path):
        shutil.rmtree("artifacts/runs/my_guess-wide-0")
        assert "wide-0 is not here" in project.run("reproduce", ".", code=3)
        project.run("compare", ".", "--out=artifacts/report")
        assert "wide-0 is left out of the report" in project.run("reproduce", ".", code=1)
    with undone("artifacts", tmp_path):
        shutil.rmtree("artifacts/runs/my_guess-wide-0")
        shutil.copytree("artifacts/runs/my_guess-baseline-0", "artifacts/runs/my_guess-wide-0")
        assert "holds a run with another experiment" in project.run("reproduce", ".", code=1)
    with undone("artifacts", tmp_path):
        shutil.copytree("artifacts/runs/my_guess-wide-0", "artifacts/runs/my_guess-wide-1")
        assert "wide-1 was trained, and is left out" in project.run("reproduce", ".", code=1)

    monkeypatch.chdir(tmp_path / "clone")
    assert "identical: 2 of 2 runs, 2 tests and the tables" in project.run("reproduce", ".")
    assert shell("git status --porcelain --ignored") == ""
    for name in ("results.csv", "runs.csv", "evidence.json", "table.tex", "report.html"):
        with undone("artifacts", tmp_path):
            replace_in(f"artifacts/report/{name}", "wide", "wise")
            assert "different: " in project.run("reproduce", ".", code=1)


def test_a_sweeps_edited_cell_forged_test_and_dropped_run_are_caught(project, tmp_path):
    project.run("train", "-m", *toy("Guess"), "seed=0,1", "out=sweep")
    project.run("evaluate", "checkpoint=sweep", *QUICK_EVAL)
    Path("mlflow.db").rename("kept.db")
    project.run("compare", "sweep", "--out=report")
    with undone("report", tmp_path):
        replace_in("report/results.csv", f",{rows('report/results.csv')[0]['mean']},", ",99,")
        assert "results.csv, line 2: mean is '99'" in project.run("reproduce", "sweep", code=1)
    with undone("sweep", tmp_path):
        (run,) = Path("sweep").glob("seed=1*")
        shutil.rmtree(run)
        Path(f"sweep/jobs/{run.name}.json").unlink()
        project.run("compare", "sweep", "--out=fewer")
        assert "seed=1 is a job of the sweep" in project.run("reproduce", "sweep", code=1)
    (kept,) = Path("sweep/test_scores").glob("seed=1*")
    test = json.loads(kept.read_text())
    kept.write_text(json.dumps(test | {"metrics": test["metrics"] | {"return_mean": 99}}))
    project.run("compare", "sweep", "--out=report")
    Path("kept.db").rename("mlflow.db")
    text = project.run("reproduce", project.runs("sweep")[0].info.run_id, code=1)
    assert "Run 1 of 2, seed=0: identical" in text
    assert "different: seed=1: its test return is given as 99" in text


def test_a_namesake_does_not_hide_a_forged_run(received):
    true = result_in(RunFolder(Path("run")))
    runs = [
        Claim("seed=0", [replace(true, weights="forged")], "run"),
        Claim("seed=0", [true], "run"),
    ]
    result = check_study(Claims("sweep", runs), False, None, 1)
    assert (result.verdict, result.reason) == ("different", "seed=0: the report has other weights.")


def test_a_curve_that_was_emptied_is_caught(received):
    true = result_in(RunFolder(Path("run")))
    claim = Claim("seed=0", [replace(true, curve=lambda name: [])], "run")
    assert _check_run(claim, False)
    assert (
        "another curve of its return" in _check_run(replace(claim, drawn=["return"]), False).reason
    )


@pytest.mark.parametrize(
    ("seeds", "message"),
    [("[0, 0]", "lists a value twice"), ("${seeds}", "list of plain names"), ("[a]", "seed=a")],
)
def test_a_mistake_in_the_matrix_is_named(project, seeds, message):
    project.run("init", ".", "--study")
    replace_in("dvc.yaml", "[0, 1, 2, 3, 4]", seeds)
    assert message in project.refused("build-env", "--study")
