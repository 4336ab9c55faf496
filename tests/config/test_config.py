import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from tidyrl import builtin
from tidyrl.config.overrides import as_tree
from tidyrl.config.presets import choices
from tidyrl.config.roles import builtin_keys
from tidyrl.config.schema import check, defaults
from tidyrl.core.keys import Role
from tidyrl.loading.configs import for_training
from tidyrl.support.nested import flatten


def composed(*arguments):
    return for_training(as_tree(arguments)).config


def test_the_command_line_beats_params_which_beat_the_preset(project):
    assert composed("task=cartpole").ppo.gamma == 0.98
    Path("conf/task").mkdir(parents=True)
    assert "conf/ has no config.yaml" in project.refused("train")
    Path("conf/config.yaml").write_text((ROOT / "conf/config.yaml").read_text())
    Path("conf/task/mine.yaml").write_text(
        "# @package _global_\ndefaults: [cartpole, _self_]\nppo: {lr: 0.1, gamma: 0.1, clip: 0.1}"
    )
    Path("params.yaml").write_text("task: mine\nppo: {lr: null, gamma: 0.2, clip: 0.2}")
    ppo = composed("ppo.clip=0.3").ppo
    assert (ppo.epochs, ppo.lr, ppo.gamma, ppo.clip) == (20, 0.1, 0.2, 0.3)
    assert composed("task=acrobot").env.id == "Acrobot-v1"


@pytest.mark.parametrize("task", sorted(choices("task")))
def test_every_preset_is_valid(project, task):
    assert composed(f"task={task}").task == task


@pytest.mark.parametrize("number", ["1e7", "10_000_000", "1.0e7", "1E+7", "'1e7'", "10000000"])
def test_numbers_are_accepted_as_people_type_them(project, number):
    assert composed(f"train.total_steps={number}", "ppo.lr=3e-4").train.total_steps == 10**7
    Path("params.yaml").write_text(f"train:\n  total_steps: {number}\nppo:\n  lr: 3e-4\n")
    assert (composed().train.total_steps, composed().ppo.lr) == (10**7, 0.0003)


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.replace("\n", "\r\n"),
        lambda t: "\ufeff" + t,
        lambda t: t.replace("\n", "  \n\n"),
        lambda t: t.replace(" null", ""),
        str.rstrip,
    ],
)
def test_params_read_the_same_however_they_were_saved(project, save):
    text = (ROOT / "params.yaml").read_text().replace("seed: 0", "seed: 7")
    Path("params.yaml").write_bytes(save(text).encode())
    config = composed()
    Path("params.yaml").unlink()
    assert config == composed("seed=7")


def test_kwargs_need_no_plus_and_mean_what_they_mean_to_dvc(project):
    Path("params.yaml").write_text("task: cartpole\nenv:\n  kwargs: {a: off, b: 010, c: null}\n")
    assert composed("env.kwargs.size=3", "+env.kwargs.d.e=x").env.kwargs == {
        "a": "off",
        "b": 10,
        "c": None,
        "size": 3,
        "d": {"e": "x"},
    }


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("ppo.lrr=1", "ppo.lrr: there is no such key. Did you mean ppo.lr?"),
        ("lr=1", "Did you mean ppo.lr?"),
        ("trian.total_steps=1", "Did you mean train.total_steps?"),
        ("env.batery_max=1", "Did you mean env.battery_max?"),
        ("task=cartpol", "Did you mean cartpole?"),
        ("ppo.lr=0,001", "ppo.lr=0,001: a number takes no comma. Write 0.001"),
        ("ppo.lr=-1", "ppo.lr=-1: it must be greater than 0"),
        ("ppo.lr=nan", "ppo.lr=nan: it must be a finite number"),
        ("ppo.lr=fast", "ppo.lr=fast: it must be a valid number"),
        ("ppo.epochs=2.5", "ppo.epochs=2.5: it must be a valid integer"),
        ("ppo.epochs=true", "ppo.epochs=true"),
        ("ppo=3", "ppo is a section"),
        ("env.robot_count=5", "env.robot_count=5: it must be from 1 to 4"),
        ("env.id=CartPole-v1", "env.id does not apply to task=vacuum"),
        ("model.memory=rnn", "'none', 'gru' or 'lstm'"),
        ("model.hidden=[0]", "model.hidden"),
        ("eval.maps=a.txt", "Write eval.maps=[a.txt]"),
        ("model.hidden=(4,4)", "Write model.hidden=[4,4]"),
        ("env.kwargs.a=" + "[" * 999 + "]" * 999, "nested more than 32 deep"),
        ("ppo.rollout_steps=1e10", "GiB of memory"),
        ("model.hidden=[1e6,1e6]", "Lower model.hidden"),
        ("seed=a,b", "Add -m"),
        ("seed", "Write KEY=VALUE"),
        ("task=gym", "env.id is not set"),
        ("train.resume=nowhere", "train.resume: there is no run or checkpoint at nowhere"),
        ("train.best_by=scor", "Did you mean score?"),
        ("--fast", "Unknown argument --fast"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_refused_with_its_key_and_remedy(project, argument, message):
    assert message in project.refused("train", argument)
    assert not project.unfinished_checkpoints()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ppo:\n  lr: 0,001\n", "ppo.lr=0,001: a number takes no comma"),
        ("seed: 1\nseed: 2\n", "params.yaml, line 2"),
        ("ppo:\n\tlr: 1\n", "params.yaml, line 2"),
        ("ppo:\n  lr: ${ppo.gamma}\n", "params.yaml: ppo.lr uses ${...}"),
        ("ppo.lr: 0.1\n", "indented"),
        ("- 1\n", "params.yaml must hold"),
        ("#" * 2**21, "1 MiB limit"),
        ("model:\n  hidden: (4, 4)\n", "Write model.hidden=[4,4]"),
        ("seed: " + "[" * 5000 + "]" * 5000, "nested more than 32 deep"),
        ("seed: &a [*a]", "aliases repeat over 10,000 values"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(7)),
            "aliases repeat over 10,000 values",
        ),
    ],
    ids=range(11),
)
def test_a_bad_params_file_is_refused(project, text, message):
    Path("params.yaml").write_text(text)
    assert message in project.refused("train")


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "ppo.lrr=1"], ["train", "ppo.rollout_steps=1e10"]]
)
def test_help_and_refusals_load_nothing_heavy(tmp_path, arguments):
    script = (
        "import atexit, sys; from tidyrl import cli\n"
        "heavy = {'torch', 'mlflow', 'numba'}\n"
        "atexit.register(lambda: print('loaded', heavy & set(sys.modules)))\n"
        f"cli.run({arguments})"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert "loaded set()" in done.stdout
    assert "Traceback" not in done.stderr


def test_the_docs_list_every_key():
    text = (ROOT / "docs/configuration.md").read_text()
    keys = {}
    for kind in builtin.TASKS:
        keys |= flatten(check(defaults() | {"env": {"kind": kind}}).plain())
    for section in builtin.ALGORITHMS:
        keys |= flatten(check({"algo": section, section: {}}, plugins=["algo"]).plain(section))
    assert [key for key in keys if f"`{key}`" not in text] == []


def test_the_docs_give_each_role_the_keys_that_have_it():
    section = (ROOT / "docs/configuration.md").read_text().split("## Keys with a special role")[1]
    rows = [line for line in section.split("\n## ")[0].splitlines() if line.endswith("` |")]
    roles = (
        Role.NO_EFFECT,
        Role.FIXED_ON_RESUME,
        Role.FREE_ON_RESUME,
        Role.WITH_WEIGHTS,
        Role.PATH,
    )
    listed = [set(re.findall(r"`(.*?)`", row.split("|")[2])) for row in rows]
    assert listed == [builtin_keys(role) for role in roles]


def test_an_edited_preset_takes_effect_in_the_same_process(project):
    shutil.copytree(ROOT / "conf", "conf")
    preset = Path("conf/task/cartpole.yaml")
    assert for_training({"task": "cartpole"}).config.algorithm.epochs == 20
    preset.write_text(preset.read_text().replace("epochs: 20", "epochs: 21"))
    assert for_training({"task": "cartpole"}).config.algorithm.epochs == 21
