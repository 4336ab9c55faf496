"""Data that no setting names, or that Python is not seen to open, is in the record too."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from helpers import QUICK_EVAL, TINY, read_json, set_params, shell

from tidyrl.config.yaml_files import read_yaml

READER = """
import glob, os, sqlite3, uuid
from contextlib import closing
from pathlib import Path
import pandas as pd
from mine import Guess

def parquet(path):
    return pd.read_parquet(path)["prize"][0]

def query(name, **options):
    with closing(sqlite3.connect(name, **options)) as database:
        return database.execute("SELECT prize FROM t").fetchall()[0][0]

class Env(Guess):
    def __init__(self, place=None):
        super().__init__()
        self.place, self.prize = place, float({when_made})

    def step(self, action):
        seen, reward, *rest = super().step(action)
        if self.training and self.steps_taken == 60:
            {late}
        return seen, self.prize * reward, *rest
"""
ENV = ("task=gym", "env.id=reader:Env", *TINY)


def write_reader(when_made="1", late="pass"):
    Path("reader.py").write_text(READER.format(when_made=when_made, late=late))


def write_prize(name, prize):
    """With a second number that no episode shows, so that only the file's hash can tell."""
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pd.DataFrame({"prize": [1, prize]}).to_parquet(path)
    elif path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS t (prize)")
            database.executemany("INSERT INTO t VALUES (?)", [(1,), (prize,)])
    else:
        path.write_text(f"1\n{prize}")


def stamp(project, *settings):
    project.run("build-env", *ENV, *settings, "out=built")
    return read_yaml(Path("built/config/train.yaml"))["stamp"]


FIRST_LINE = "open({}).readline()"
LOG = "open(f'{place}/{uuid.uuid4()}.txt', 'w').write('1')"
CASES = {
    "compiled code": ("parquet('prizes.parquet')", None, "prizes.parquet"),
    "a name with a gap": ("parquet(f'year{2000 + 25}.parquet')", None, "year2025.parquet"),
    "beside the module": ("parquet(Path(__file__).parent / 'p.parquet')", None, "p.parquet"),
    "a file: URI": ("query('FILE:P.DB?MODE=RO'.lower(), uri=True)", None, "p.db"),
    "a dot-folder": (FIRST_LINE.format("'.CACHE/P.TXT'.lower()"), None, ".cache/p.txt"),
    "a glob": ("parquet(glob.glob(place)[0])", "'days/*.parquet'", "days/1.parquet"),
    "a URL": ("1", "'sqlite:///p.db'", "p.db"),
    "logged to": (f"{LOG} * parquet(place + '/P.PARQUET'.lower())", "d", "d/p.parquet"),
    "logged to alike": (f"{LOG} * int(open(place + '/P.TXT'.lower()).readline())", "d", "d/p.txt"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_edit_changes_the_stamp_and_is_never_scored_as_the_old_data(project, case):
    code, place, file = CASES[case]
    settings = [f"env.kwargs.place={place}"] if place else []
    write_reader(code), write_prize(file, 1)
    before = stamp(project, *settings)
    assert project.train(*ENV, *settings)["unprovable"] is None
    assert "add  data" not in project.printed
    assert stamp(project, *settings) == before
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)
    write_prize(file, 2)
    assert stamp(project, *settings) != before
    assert f"{file} has changed" in project.refused("evaluate", "checkpoint=run")
    assert f"{file} has changed" in project.run("reproduce", "run", code=3)


def test_an_update_that_is_still_in_the_wal_is_an_edit_and_moving_it_in_is_none(project):
    write_reader("query(place)"), write_prize("p.db", 1)
    with closing(sqlite3.connect("p.db", isolation_level=None)) as feed:
        feed.execute("PRAGMA journal_mode=WAL")
        before, file = stamp(project, "env.kwargs.place=p.db"), Path("p.db").stat().st_mtime_ns
        feed.execute("INSERT INTO t VALUES (5)")
        assert Path("p.db").stat().st_mtime_ns == file
        after = stamp(project, "env.kwargs.place=p.db")
    assert not Path("p.db-wal").exists()
    assert before != after == stamp(project, "env.kwargs.place=p.db")


def test_a_change_that_no_file_shows_is_found_by_the_episodes(project, monkeypatch):
    write_reader("os.environ['PRIZE']")
    monkeypatch.setenv("PRIZE", "1")
    before = stamp(project)
    project.train(*ENV)
    monkeypatch.setenv("PRIZE", "2")
    assert stamp(project) != before
    assert "play other episodes" in project.refused("evaluate", "checkpoint=run")
    extend = ("train", "train.resume=run", "train.total_steps=640")
    assert "play other episodes" in project.refused(*extend)
    project.run("evaluate", "checkpoint=run", "eval.env=current", *QUICK_EVAL)
    verdict = project.run("reproduce", "run", code=3)
    assert "The env's output was first to differ" in verdict
    assert "Likely causes" in verdict


LATE = "open('LATE.TXT'.lower()).read()"


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_file_that_is_first_opened_in_training_is_data(project, workers):
    write_reader(late=LATE), write_prize("late.txt", 1)
    assert project.train(*ENV, f"env.workers={workers}")["unprovable"] is None
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)
    write_prize("late.txt", 2)
    assert "late.txt has changed" in project.refused("evaluate", "checkpoint=run")
    assert "late.txt has changed" in project.run("reproduce", "run", code=3)


@pytest.mark.parametrize("prize", [1, 2])
def test_a_stopped_run_goes_on_only_with_the_late_file_that_it_had(project, prize):
    write_reader(late=LATE), write_prize("late.txt", 1)
    project.crash("env.id=reader:Env")
    write_prize("late.txt", prize)
    summary = project.train(*ENV)
    assert (summary["resumed_from"], summary["unprovable"]) == (256 if prize == 1 else 0, None)
    assert len(project.unfinished_checkpoints()) == (0 if prize == 1 else 2)


def test_dvc_trains_again_after_an_edit_to_a_late_file_and_only_then(project):
    project.run("init", ".")
    write_reader(late=LATE), write_prize("late.txt", 1), set_params(*ENV)

    def trains():
        return "Running stage 'train'" in shell("dvc repro train")

    assert [trains(), trains()] == [True, False]
    write_prize("late.txt", 2)
    assert [trains(), trains()] == [True, False]


@pytest.mark.parametrize("log", ["'diary.txt'", "f'logs/{uuid.uuid4()}.txt'"])
def test_a_log_that_is_seldom_written_costs_no_resume_and_no_proof(project, log):
    write_reader(late=f"Path('logs').mkdir(exist_ok=True); open({log}, 'a').write('!')")
    write_prize("logs/table.parquet", 1)
    before = stamp(project)
    project.crash("env.id=reader:Env")
    summary = project.train(*ENV)
    assert (summary["resumed_from"], summary["unprovable"]) == (256, None)
    project.train(*ENV, "seed=1", out="other")
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)
    assert stamp(project) == before


def test_what_compiled_code_writes_and_what_tidyrl_wrote_are_no_data(project):
    log = "sqlite3.connect('log.db').execute(f'CREATE TABLE t{uuid.uuid4().hex} (a)')"
    write_reader(f"bool({log}) + len(['test', 'outputs', 'stop', '~', '/bin'])")
    project.run("evaluate", "task=cartpole", "policy=random", *QUICK_EVAL, "out=test")
    Path("stop").touch(), write_prize("outputs/p.txt", 1), time.sleep(0.02)
    assert stamp(project)["data"] == stamp(project)["data"] == {}


def test_a_file_that_is_left_out_is_no_data(project):
    write_reader(FIRST_LINE.format("'p.txt'")), write_prize("p.txt", 1)
    assert list(stamp(project)["data"]) == ["p.txt"]
    project.train(*ENV, "env.data=['!p.txt']")
    record = read_json("run/record.json")
    assert record["data"] == record["late_data"] == {}
