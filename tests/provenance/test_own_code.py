"""The record holds the code that really ran, or the run says that it cannot be proved."""

import importlib
from pathlib import Path

import pytest
from helpers import TINY, read_json

import tidyrl

ENV = """
import importlib, importlib.util, sys
from mine import Guess
{top}
class Env(Guess):
    def __init__(self, rule="rules"):
        super().__init__()
        self.prize = {prize}

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward * self.prize, *rest
"""


def train(project, prize, *arguments, top="", rules="rules.py"):
    Path(rules).parent.mkdir(exist_ok=True)
    Path(rules).write_text("PRIZE = 2\n")
    Path("game.py").write_text(ENV.format(top=top, prize=prize))
    importlib.invalidate_caches()
    return project.train("task=gym", "env.id=game:Env", *TINY, *arguments)


@pytest.mark.parametrize(
    ("prize", "arguments"),
    [
        ("importlib.import_module('rules').PRIZE", ()),
        ("importlib.import_module('RULES'.lower()).PRIZE", ()),
        ("importlib.import_module(rule).PRIZE", ("env.kwargs.rule=rules",)),
        ("__import__(rule.split(':')[0]).PRIZE", ("env.kwargs.rule=rules:PRIZE",)),
    ],
)
def test_a_module_that_is_imported_by_name_is_recorded(project, prize, arguments):
    assert train(project, prize, *arguments)["unprovable"] is None
    assert Path("run/source/rules.py").read_text() == "PRIZE = 2\n"
    Path("rules.py").write_text("PRIZE = 3\n")
    assert "differs from the code here: rules.py" in project.refused("evaluate", "checkpoint=run")


def test_a_module_on_a_path_that_the_env_adds_is_recorded_and_reproduced(project):
    top = "sys.path.insert(0, 'lib'); import rules"
    assert train(project, "rules.PRIZE", top=top, rules="lib/rules.py")["unprovable"] is None
    assert "rules.py" in read_json("run/record.json")["inputs"]["source"]
    Path("lib/rules.py").write_text("PRIZE = -5\n")
    assert "identical" in project.run("reproduce", "run", "--trust")


def test_a_file_that_is_run_without_an_import_is_doubted_before_training(project, capfd):
    Path("crash").touch()
    with pytest.raises(RuntimeError, match="the motor fell off"):
        train(project, "runpy.run_path('rules.py')['PRIZE']", top="import runpy")
    assert "cannot be proved: game.py runs other code through run_path" in capfd.readouterr().err


def test_a_module_edited_after_its_import_cannot_be_proved_until_it_is_reloaded(project, capfd):
    import mine

    Path("mine.py").write_text(Path("mine.py").read_text().replace("PRIZE = 1.0", "PRIZE = -1.00"))
    stale = tidyrl.train(mine.Guess, TINY).summary
    assert "mine.py was saved after this process imported it" in capfd.readouterr().err
    assert stale["unprovable"]
    fresh = tidyrl.train(importlib.reload(mine).Guess, TINY).summary
    assert fresh["unprovable"] is None
    assert fresh["best"]["objective"] <= 0 < stale["best"]["objective"]
