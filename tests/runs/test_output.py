"""tidyrl replaces only what it wrote itself, and in one step."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, contents, read_json, toy, wait_for, without_root

GUESS = toy("Guess")
COMMANDS = {
    "train": ("train", *GUESS),
    "build-env": ("build-env", *GUESS),
    "evaluate": ("evaluate", "checkpoint=run", *QUICK_EVAL),
    "export": ("export", "checkpoint=run"),
}


def write(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize("folder", ["env/bin", "source", "checkpoints", "parent", "best"])
def test_a_second_run_keeps_what_the_user_has_put_in_its_folders(received, folder):
    write(f"run/{folder}/notes.txt")
    before = contents("run")
    assert f"already has {folder}/notes.txt" in received.refused("train", *GUESS, "out=run")
    assert contents("run") == before


def test_a_run_can_share_the_working_folder(project):
    write("notes.txt")
    project.train(*GUESS, "train.keep_last=4", out=".")
    second = project.train(*GUESS, "train.total_steps=256", out=".")
    assert (second["steps"], len(list(Path("checkpoints").iterdir()))) == (256, 2)
    write("validation.csv", "step,objective,my own column")
    assert "already has validation.csv" in project.refused("train", *GUESS, "out=.")
    assert Path("notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("train", ["record.json", "env/bin/python"]),
        ("train", ["validation.csv"]),
        ("train", ["summary.json"]),
        ("build-env", ["env/bin/python"]),
        ("build-env", ["config/train.yaml"]),
        ("evaluate", ["metrics.json"]),
        ("evaluate", ["pictures/scores.png"]),
        ("export", ["policy.onnx"]),
    ],
)
@pytest.mark.whole
def test_a_users_file_of_the_same_name_is_never_replaced(received, command, names):
    for name in names:
        write(f"shared/{name}", "{}")
    before = contents("shared")
    assert "which this command did not write" in received.refused(*COMMANDS[command], "out=shared")
    assert contents("shared") == before


def test_what_came_from_earlier_weights_goes_with_them(project):
    project.train(*GUESS)
    for command in ("evaluate", "export"):
        project.run(*COMMANDS[command], "out=run")
    write("run/pictures/mine.png")
    project.train(*GUESS, "seed=1")
    assert not {"policy.onnx", "metrics.json", "episodes.csv"} & set(os.listdir("run"))
    assert os.listdir("run/pictures") == ["mine.png"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moves", [0, 1, 30, 150])
def test_a_run_that_replaces_its_parent_survives_a_kill_while_publishing(
    received, monkeypatch, moves
):
    parent, command = read_json("run/summary.json"), ("train.resume=run", "train.total_steps=640")
    left, home = [moves], Path("run").resolve()

    def dying(change):
        def changed(*arguments, **options):
            target = Path(arguments[-1]).resolve()
            if target.is_relative_to(home) and ".tidyrl" not in target.parts:
                left[0] -= 1
            if left[0] < 0:
                raise Killed
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, dying(getattr(os, name)))
        with pytest.raises(Killed):
            received.train(*command)
    assert received.train(*command)["steps"] == 640
    assert read_json("run/record.json")["parent"]["weights_sha256"] == parent["weights_sha256"]
    assert [run.info.status for run in received.runs()] == ["FINISHED"]


def test_two_commands_cannot_write_to_one_folder(received):
    Path("hold").touch()
    process = received.start("train", *GUESS, "seed=5", "out=both")
    wait_for(Path("held").exists, process)
    try:
        assert "is writing to both" in received.refused(*COMMANDS["evaluate"], "out=both")
        assert "is writing to both" in received.refused("train", *toy("Counter"), "out=both")
    finally:
        Path("hold").unlink()
        process.communicate()
    assert (process.returncode, read_json("both/record.json")["config"]["seed"]) == (0, 5)


def writing_to(out, command, project):
    if command == "compare":
        return ("compare", project.train(*GUESS)["run_id"], f"--out={out}")
    return ("init", out) if command == "init" else (*COMMANDS[command], f"out={out}")


@pytest.mark.parametrize("command", [*COMMANDS, "init", "compare"])
def test_a_read_only_folder_is_a_short_error(received, command):
    arguments = writing_to("locked", command, received)
    Path("locked").mkdir(0o555)
    with without_root():
        assert subprocess.run(["mkdir", "locked/probe"], capture_output=True).returncode
        assert "Permission denied" in received.refused(*arguments)


@pytest.mark.parametrize("command", [*COMMANDS, "init", "compare"])
@pytest.mark.whole
def test_a_full_disk_is_a_short_error_and_keeps_the_earlier_files(received, command):
    arguments = writing_to("kept", command, received)
    if command != "init":
        received.run(*arguments)
    before, limits = contents("kept"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        printed = received.run(*arguments, code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Make room, then run the same command" in printed
    assert contents("kept") == before


def test_a_tilde_is_the_home_folder(received, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    received.run("train", *GUESS, "out='~/quoted'")
    received.run("export", "checkpoint=~/quoted", "out=~/export")
    Path("params.yaml").write_text("out: ~/from_params\n")
    received.run("train", *GUESS)
    assert (tmp_path / "from_params/summary.json").exists()
    assert (tmp_path / "export/policy.onnx").exists()
    assert not Path("~").exists()


def test_outputs_that_dvc_has_made_read_only_can_be_built_on_and_replaced(received):
    """Its hardlink and symlink caches do that."""
    with without_root():
        received.run(*COMMANDS["build-env"], "out=built")
        for path in [*contents("run"), *contents("built")]:
            path.chmod(0o444)
        with pytest.raises(PermissionError):
            write("run/summary.json")
        for _ in range(2):
            received.train(*GUESS, "train.init_from=run", "env_dir=built/env", out="child")
        shutil.copytree("child", "copy")
        assert received.train(*GUESS, "seed=3")["run_id"]
