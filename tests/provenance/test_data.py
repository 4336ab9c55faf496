import os
import re
import shutil
import time
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, curves, read_json, shell, toy
from hypothesis import given
from hypothesis import strategies as st

import tidyrl
from tidyrl.config.yaml_files import read_yaml
from tidyrl.provenance import data_hashes
from tidyrl.provenance.data_hashes import hash_data
from tidyrl.runs.run_folder import RunFolder
from tidyrl.support.files import sha256

MARKET = (*toy("Market"), "env.kwargs.prize=prize.txt")


@pytest.fixture
def market(project):
    Path("prize.txt").write_text("1")
    return project


def recorded_data(project, *settings):
    project.printed = project.run("build-env", *settings, "out=built")
    return read_yaml(Path("built/config/train.yaml"))["stamp"]["data"]


@pytest.mark.slow
def test_data_is_hashed_and_never_copied_and_an_edit_is_named(market):
    Path("tables").mkdir()
    for name in "abc":
        Path("tables", name).write_text(name)
    summary = market.train(*MARKET, "env.data=[tables]")
    assert "Validation and test get the same data as training" in market.printed
    assert read_json("run/record.json")["data"]["prize.txt"]["sha256"] == sha256(b"1")
    assert not list(Path("run").rglob("prize.txt"))
    inputs = market.mlflow.get_run(summary["run_id"]).inputs.dataset_inputs
    assert {each.dataset.name for each in inputs} == {"prize.txt", "tables"}

    Path("tables/a").write_text("A")
    Path("tables/b").rename("tables/d")
    changes = "tables/a has changed, tables/b is missing, tables/d is new"
    assert changes in market.refused("evaluate", "checkpoint=run")
    assert f"not comparable: {changes}" in market.run("reproduce", "run", code=3)
    extending = ("train", "train.resume=run", "train.total_steps=640")
    assert "Use train.init_from" in market.refused(*extending)
    shutil.copytree("run/best", "alone")
    assert "tables has changed" in market.refused("evaluate", "checkpoint=alone")
    Path("prize.txt").unlink()
    assert "prize.txt is missing" in market.refused("export", "checkpoint=run")


@pytest.mark.slow
def test_an_edit_never_resumes_old_state_and_makes_another_problem(market):
    first = market.train(*MARKET, out="first")
    Path("crash").touch()
    with pytest.raises(RuntimeError):
        market.train(*MARKET)
    Path("crash").unlink()
    Path("prize.txt").write_text("2")
    second = market.train(*MARKET)
    assert second["resumed_from"] == 0
    assert "differs in prize.txt" in market.printed
    assert "train.resume" not in market.printed
    for refs in (["first", "run"], [first["run_id"], second["run_id"]]):
        assert ["env_data=" in row["task"] for row in tidyrl.compare(refs).groups] == [True] * 2
    assert "identical" in market.run("reproduce", "run")


@pytest.mark.slow
def test_an_edit_during_training_is_not_passed_over(market):
    Path("editor.py").write_text(
        "from tidyrl.extend import Callback\n"
        "class Edit(Callback):\n"
        "    def on_iteration(self, run): open('prize.txt', 'w').write('2')\n"
    )
    summary = market.train(*MARKET, "train.callbacks=[editor:Edit]")
    assert summary["unprovable"] == "prize.txt has changed since it began"


@pytest.mark.slow
@pytest.mark.parametrize("keep", ["dvc add -q prize.txt", "true"])
def test_the_command_that_is_given_brings_back_the_recorded_data(market, keep):
    shell(f"git init -q && dvc init -q && echo 5 > prize.txt && {keep}")
    shell("git add 'prize.*' && git commit -qm before")
    commit = "git add -u && git commit -qm data"
    shell(f"echo 1 > prize.txt && {keep}")
    market.train(*MARKET)  # The run's own commit has other data.
    shell(f"{commit} && echo 22 > prize.txt && {keep} && {commit}")
    for _ in range(2):
        shell(re.search("`(.*?)`", market.refused("evaluate", "checkpoint=run"))[1])
        assert Path("prize.txt").read_text() == "1\n"
        Path("prize.txt").unlink()


def test_what_counts_as_data(market):
    for name in ("test.txt", "later.txt", "skipped.txt", "in_list.txt"):
        Path(name).write_text("3")
    Path("built").mkdir()
    words = (
        "env.kwargs={dot:.,slash:/,empty:'',word:train,out:built,no:skipped.txt,x:[in_list.txt]}"
    )
    data = recorded_data(
        market,
        *(*toy("Market"), words, "env.kwargs.prize=./prize.txt", "env.data=['!skipped.txt']"),
        "env.test.kwargs.prize=test.txt",
        "train.phases=[{step:64,env:{kwargs:{prize:later.txt}}}]",
    )
    assert data.keys() == {"prize.txt", "test.txt", "later.txt", "in_list.txt"}
    assert "Warning" not in market.printed


def test_a_file_that_the_env_writes_is_no_data(project):
    Path("writer.py").write_text(
        "from mine import Guess\n"
        "def make(logs):\n"
        "    open(f'{logs}/log.txt', 'a').write('made')\n"
        "    return Guess()\n"
    )
    Path("logs").mkdir()
    assert recorded_data(project, "task=gym", "env.id=writer:make", "env.kwargs.logs=logs") == {}
    assert "Warning" not in project.printed


@pytest.mark.parametrize(
    "code",
    [
        "from mine import Market as make",
        "import numpy, mine\nnumpy.loadtxt('prize.txt')\nmake = mine.Guess",
        "import pandas, mine\ndef make():\n  pandas.read_csv('prize.txt')\n  return mine.Guess()",
    ],
    ids=["when made", "at import", "through pandas"],
)
def test_a_file_that_is_seen_to_be_read_is_data_with_no_line_to_add(market, code):
    Path("reader.py").write_text(code)
    assert list(recorded_data(market, "task=gym", "env.id=reader:make")) == ["prize.txt"]
    assert "Warning" not in market.printed


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("env.data=[nowhere.csv]", "env.data: there is no file or folder nowhere.csv"),
        ("env.data=[.]", "holds the whole project"),
        ("env.test.kwargs.sise=2", "env.test.kwargs.sise: mine:Guess takes no such argument"),
        ("env.test.kwargs.size=2", "The test env: it changes the observations"),
        ("env.test.size=2", "Write env.test.kwargs.size"),
    ],
)
def test_a_mistake_is_named_before_training(project, setting, cause):
    assert cause in project.refused("train", *toy("Guess"), setting)


def test_each_split_has_its_own_arguments(project):
    own = ("env.kwargs.length=2", "env.validation.kwargs.length=3", "env.test.kwargs.length=5")
    project.train(*toy("Counter"), *own)
    assert set(curves("run")["episode/length"].values()) == {2}
    assert set(curves("run")["validation/length"].values()) == {3}
    printed = project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "env.kwargs.length=9", "out=e")
    assert read_json("e/metrics.json")["length_mean"] == 5
    assert "env.test.kwargs.length replaces the env.kwargs.length given" in printed


def test_a_file_is_read_once_until_it_is_touched(project, monkeypatch):
    read, hash_file = [], data_hashes.hash_file
    monkeypatch.setattr(data_hashes, "hash_file", lambda path: read.append(path) or hash_file(path))
    monkeypatch.setattr(data_hashes, "_SETTLED_NS", 2 * 10**7)
    Path("big").write_text("old")
    time.sleep(0.05)
    assert (hash_data("big"), len(read)) == (hash_data("big"), 1)
    before = os.stat("big")
    Path("big").write_text("new")
    os.utime("big", ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` leaves it
    assert hash_data("big").sha256 == sha256(b"new")


def test_a_folders_hash_follows_from_its_names_and_contents_alone(project):
    folders = st.dictionaries(st.sampled_from(["a", "b", "c/a", "c/é b"]), st.binary(max_size=2))

    @given(folders, folders)
    def check(x, y):
        for name, files in (("x", x), ("y", y)):
            shutil.rmtree(name, ignore_errors=True)
            Path(name, "c").mkdir(parents=True)
            for file, data in files.items():
                Path(name, file).write_bytes(data)
        Path("x/a.dvc").touch()
        Path("x/c/loop").symlink_to("..")
        assert (hash_data("x").sha256 == hash_data("y").sha256) == (x == y)

    check()


def test_too_many_files_are_refused(project, monkeypatch):
    monkeypatch.setattr(data_hashes, "MOST_FILES", 1)
    with pytest.raises(tidyrl.UserError, match="which is the limit"):
        hash_data(".")


def test_a_file_that_only_training_reads_is_recorded_and_is_no_part_of_the_problem(project):
    Path("advice.txt").write_text("1")
    Path("bonus.txt").write_text("2")
    Path("paid.py").write_text("from mine import Guess\nBONUS = open('bonus' + '.txt').read()\n")
    Path("adviser.py").write_text(
        "import paid\nADVICE = int(open('advice.txt').read())\ndef rule(seen): return ADVICE\n"
    )
    __import__("adviser")  # The env's module is then first imported by the rule's.
    env = (*toy("Guess"), "env.id=paid:Guess")
    project.train(*env, "train.clone=adviser:rule", out="cloned")
    project.train(*env, out="plain")
    data = read_json("cloned/record.json")["data"]
    assert {name: data[name]["training_only"] for name in data} == {
        "advice.txt": True,
        "bonus.txt": False,
    }
    assert len({row["task"] for row in tidyrl.compare(["cloned", "plain"]).groups}) == 1

    project.train(*toy("Guess"), "train.clone=adviser:rule", "env.data=['!bonus.txt']")
    assert "get the same data" not in project.printed
    Path("advice.txt").write_text("0")
    assert "period of data" not in project.run("evaluate", "checkpoint=run", *QUICK_EVAL)
    assert "advice.txt" in project.run("reproduce", "run", code=3)


LAZY_ADVISER = """
from functools import cache
from pathlib import Path

import paid

@cache
def advice():
    Path("both.txt").read_text()
    return int(Path("advice.txt").read_text())

def rule(seen):
    paid.fees()
    return advice()

@cache
def weight():
    return float(Path("weight.txt").read_text())

def loss(batch, distribution, features):
    return weight() * features.mean()
"""
LAZY_ENV = """
from functools import cache
from pathlib import Path

from mine import Guess

@cache
def fees():
    return Path("fees" + ".txt").read_text()

class Paid(Guess):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 300:
            Path("both" + ".txt").read_text()
        return super().step(action)
"""


def test_a_file_that_the_learning_opens_later_counts_as_the_envs_only_if_its_code_reads_it(project):
    for name in ("advice", "both", "fees", "weight"):
        Path(f"{name}.txt").write_text("1")
    Path("paid.py").write_text(LAZY_ENV)
    Path("adviser.py").write_text(LAZY_ADVISER)
    env = (*toy("Guess"), "env.id=paid:Paid", "train.total_steps=1536")
    project.train(*env, "train.clone=adviser:rule", "ppo.extra_losses=[adviser:loss]")
    data = RunFolder(Path("run")).run_spec().all_data
    assert {name: data[name].training_only for name in data} == {
        "advice.txt": True,
        "weight.txt": True,
        "both.txt": False,
        "fees.txt": False,
    }
    Path("advice.txt").unlink()
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)
    assert "advice.txt" in project.run("reproduce", "run", code=3)


KEEPS_ITS_FEE = """
import gymnasium
from mine import Guess
from shop import fees
import town.market.stall

class Paid(Guess):
    def step(self, action):
        fees.fee()
        town.market.stall.RENT
        return super().step(action)

gymnasium.register("Paid-v0", Paid)
"""


def test_each_job_of_a_sweep_records_a_file_that_a_module_reads_once_and_keeps(project):
    Path("fee.txt").write_text("1")
    Path("shop").mkdir()
    Path("shop/fees.py").write_text(
        "from functools import cache\n@cache\ndef fee(): return open('fe' + 'e.txt').read()\n"
    )
    Path("town/market").mkdir(parents=True)  # A folder with no __init__.py, in one that has one.
    Path("town/__init__.py").touch()
    Path("town/market/stall.py").write_text("RENT = 1")
    Path("paid.py").write_text(KEEPS_ITS_FEE)
    env = (*toy("Guess"), "env.id=paid:Paid-v0")
    printed = project.run("train", "-m", *env, "seed=0,1", "out=sweep")
    records = [read_json(path) for path in Path("sweep").glob("*/record.json")]
    assert [list(record["data"]) for record in records] == [["fee.txt"]] * 2
    assert [record["unprovable"] for record in records] == [None, None]
    assert "Overriding" not in printed
