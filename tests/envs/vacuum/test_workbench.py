import csv
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, VACUUM, read_json, set_params

from tidyrl.config.yaml_files import read_yaml
from tidyrl.envs.vacuum.generator import generate_split
from tidyrl.envs.vacuum.maps import format_map

GUIDE = (ROOT / "docs/workbench.md").read_text()
PLAIN = ("env.compile=false", "env.max_step=10", "train.total_steps=128", "eval.episodes=2")


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))
    sys.modules.pop(Path(path).stem, None)


def test_the_guides_phases_begin_before_its_run_ends(tmp_path):
    (tmp_path / "shown.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.S)[1])
    preset = read_yaml(ROOT / "conf/task/vacuum.yaml")["train"]
    train = preset | read_yaml(tmp_path / "shown.yaml")["train"]
    assert train["phases"][-1]["step"] < train["total_steps"]


def test_the_tutorial(project, monkeypatch):
    names = {}
    for language, text in re.findall(r"```(sh|python)\n(.*?)```", GUIDE, re.S):
        if language == "python":
            reward = Path("vacuum_reward.py").read_text()
            edit("vacuum_reward.py", reward[reward.index("WEIGHTS = ") :], text)
            continue
        for program, *words in map(shlex.split, text.splitlines()):
            if program == "cd":
                Path("mlflow.db").rename(Path(*words, "mlflow.db"))
                monkeypatch.chdir(*words)
                set_params(*VACUUM, *PLAIN, "eval.worst_replays=1")
                continue
            project.run(*(re.sub(r"[A-Z]+_ID", lambda match: names[match[0]], w) for w in words))
            if "-m" in words:
                names["SWEEP_ID"] = project.runs()[0].data.tags["mlflow.parentRunId"]
            if "compare" in words:
                with Path("report/runs.csv").open() as file:
                    names["RUN_ID"] = next(csv.DictReader(file))["run_id"]
    assert len([run for run in project.runs() if "reward/charge" in run.data.metrics]) == 6
    assert read_json("submission/kaiwu/agent_ppo/settings.json")["run_id"] == names["RUN_ID"]


def test_an_edit_retrains_and_reaches_the_export_but_not_an_earlier_checkpoint(project):
    def stamp():
        project.run("build-env", "out=built")
        return read_yaml(Path("built/config/train.yaml"))["stamp"]["code"]

    def exported(run, *more):
        project.run("export", f"checkpoint={run}", "export.formats=[kaiwu]", "out=.", *more)
        return Path("kaiwu/agent_ppo/tidy/envs/vacuum/features.py").read_text()

    project.run("init", ".")
    set_params(*VACUUM, *PLAIN)
    edit("vacuum_features.py", "POCKET_LIMIT = 24", "POCKET_LIMIT = 25")
    project.train(out="yesterday")
    stamps, original = [stamp()], Path("vacuum_features.py").read_text()
    edit("vacuum_reward.py", '"flat": -10.0', '"flat": -9.0')
    stamps.append(stamp())
    edit("vacuum_features.py", '    "battery",\n', '    "score",\n    "battery",\n')
    edit("vacuum_features.py", "_scaled(battery, 200),", "sight.score / 9, _scaled(battery, 200),")
    assert len({*stamps, stamp()}) == 3

    project.train(out="today")
    assert exported("today") == Path("vacuum_features.py").read_text() != original
    assert "trust=true" in project.refused("export", "checkpoint=yesterday")
    assert exported("yesterday", "trust=true") == original
    assert "identical" in project.run("reproduce", "today")


UNCOMPILABLE = """
import fractions
import numpy as np
from numba import njit

MOVE_FEATURES = STATE_FEATURES = ("third",)
MEMORY = np.dtype([("unused", int)])

@njit
def third(battery):
    {}

@njit
def observe(sights, memories, rows, moves, state, mask):
    state[0, 0] = third(sights[0].battery)
"""


@pytest.mark.parametrize(
    "line",
    ["return float(fractions.Fraction(int(battery), 3))", "import math; return math.sqrt(battery)"],
)
def test_code_that_numba_cannot_compile_is_named_by_its_line_and_runs_uncompiled(project, line):
    Path("thirds.py").write_text(UNCOMPILABLE.format(line))
    message = project.refused("train", *VACUUM, "env.features=thirds")
    assert "thirds.py, line 11: numba cannot" in message
    assert "env.compile=false" in message
    project.train(*VACUUM, "env.features=thirds", "env.compile=false")


def test_own_maps_are_trained_on_and_recorded(project):
    layouts = generate_split("test", 5)[3:]
    Path("maps").mkdir()
    for name, layout in zip(("flat", "office"), layouts, strict=True):
        Path(f"maps/{name}.txt").write_text("\ufeff" + format_map(layout), newline="\r\n")
    Path("params.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.S)[1])
    project.train(*VACUUM)
    assert "ends before the phase at step 2,000,000" in project.printed
    assert np.array_equal(np.load("run/env/train.npz")["maps"], layouts)
    Path("maps/flat.txt").unlink()
    assert "identical" in project.run("reproduce", "run")
    assert "maps/flat.txt: cannot read" in project.refused("train", *VACUUM)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("env.battery_max=[300,200]", "env.battery_max=[300, 200]: it must be from 100 to 999"),
        ("env.robot_count=5", "env.robot_count=5: it must be from 1 to 4"),
        ("env.max_step=[1,2,3]", "env.max_step=[1, 2, 3]: it must be a whole number, or a range"),
        ("train.phases=[{env:{max_step:5}}]", "train.phases: write a list of phases"),
        ("train.phases=[{step:9,env:{num_envs:5}}]", "phase 1: env.num_envs cannot change"),
        ("train.phases=[{step:9,env:{max_step:0}}]", "phase 1: env.max_step=0"),
        ("train.phases=[{step:9,env:{}},{step:9,env:{}}]", "phase 2: its step must be later"),
        ("train.phases=[{step:9,env:{reward_weights:{flta:1}}}]", "Did you mean flat?"),
        ("env.reward=mine", "env.reward: mine defines no WEIGHTS"),
    ],
)
def test_mistakes_are_named(project, setting, message):
    assert message in project.refused("train", *VACUUM, setting)


def test_the_worst_episodes_are_replayed_and_lost_points_add_up(project):
    settings = ("env.max_step=30", "env.held_out_map_count=2", "eval.baselines=false")
    printed = project.run("evaluate", "policy=random", *settings, "eval.episodes=40", "out=eval")
    with Path("eval/episodes.csv").open() as file:
        rows = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]
    for row in rows:
        assert row["score"] + sum(v for k, v in row.items() if k.startswith("lost_")) == 30
    worst = sorted((row["score"], int(row["episode"])) for row in rows)[:3]
    assert sorted(path.stem for path in Path("eval/pictures").glob("worst_*")) == [
        f"worst_{rank}_episode_{episode}" for rank, (_, episode) in enumerate(worst, start=1)
    ]
    assert "Points lost per episode: flat 0.0" in printed


def test_a_checkpoint_with_the_first_releases_features_needs_no_trust(project):
    fixture = ROOT / "tests/fixtures/format_1_vacuum"
    quick = ("env.compile=false", "eval.episodes=2", "eval.replay=false")
    project.run("evaluate", f"checkpoint={fixture}", *quick, "out=eval")
    recorded = read_json(fixture / "history.json")["checkpoints"][-1]
    metrics = read_json("eval/metrics.json")
    assert (metrics["score_mean"], metrics["random"]["score_mean"]) == (50, 28.5)
    assert "scripted" in metrics
    hard = ("env.charger_count=1", "env.battery_max=100", "env.max_step=150", "eval.episodes=4")
    project.run("evaluate", f"checkpoint={fixture}", *quick, *hard, "eval.baselines=false", "out=e")
    metrics = read_json("e/metrics.json")
    wasted = metrics["length_mean"] - metrics["score_mean"]
    assert (-metrics["return_mean"] - wasted) / metrics["failure_rate"] == pytest.approx(100)
    more = project.train(f"train.resume={fixture}", "train.total_steps=640")
    assert (more["resumed_from"], more["unprovable"]) == (recorded["step"], None)
