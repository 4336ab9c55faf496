"""A run from someone else gets no say over this machine."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, contents, forge_config, reseal, toy

import tidyrl

COMMANDS = [
    ("evaluate", "checkpoint=run", *QUICK_EVAL),
    ("export", "checkpoint=run"),
    ("train", "train.resume=run", "train.total_steps=640"),
    ("train", "train.init_from=run", "train.total_steps=64"),
    ("reproduce", "run"),
]


@pytest.mark.parametrize("command", COMMANDS[:3], ids=lambda command: command[0])
def test_trust_and_out_are_never_taken_from_a_checkpoint(received, command):
    forge_config("run", {"trust": True, "out": "chosen_by_the_run"})
    received.run(*command)
    assert not Path("chosen_by_the_run").exists()
    Path("mine.py").write_text(Path("mine.py").read_text() + "# edited\n")
    assert "add trust=true" in received.refused(*command)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_record_cannot_call_what_it_likes(received, command):
    forge_config("run", {"env": {"id": "os:makedirs", "kwargs": {"name": "made"}}})
    assert "The run names os:makedirs in env.id" in received.refused(*command)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"env": {"id": "numpy:save", "kwargs": {"file": "made", "arr": 1}}},
        {"env": {"id": "mine:Path"}},
        {"env": {"wrappers": [{"name": "RecordVideo", "video_folder": "made"}]}},
        {"env": {"wrappers": ["builtins:print"]}},
        {"env": {"filters": ["builtins:print"]}},
        {"model": {"encoder": "pprint:pprint"}},
    ],
    ids=str,
)
def test_nor_can_any_other_key_that_names_code(received, changes):
    forge_config("run", changes)
    assert "If you trust whoever made it" in received.refused(*COMMANDS[0])
    assert not list(Path().glob("made*"))


def test_an_installed_env_class_needs_no_trust(received):
    cartpole = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
    forge_config("run", {"env": {"id": cartpole}})
    reseal("run/best", lambda manifest: manifest["env"].pop("episodes"))
    assert "Over 3 test episodes" in received.run(*COMMANDS[0], "policy=random")


def test_a_record_cannot_read_the_environment(received, monkeypatch):
    monkeypatch.setenv("SECRET", "swordfish")
    forge_config("run", {"env": {"metrics": ["${oc.env:SECRET}"]}})
    assert "swordfish" not in received.run(*COMMANDS[0], "out=eval")
    assert "${oc.env:SECRET}" in Path("eval/metrics.json").read_text()


def test_load_does_not_run_a_module_that_came_with_the_run(project, monkeypatch, tmp_path):
    Path("net.py").write_text("from mine import dropout_encoder\nopen('ran', 'w').close()\n")
    project.train(*toy("Guess", "model.encoder=net:dropout_encoder"))
    del sys.modules["net"]
    assert tidyrl.load("run").act([1.0]) in (0, 1)

    download = shutil.copytree(".", tmp_path / "download", ignore=lambda *_: ["ran"])
    monkeypatch.chdir(download)
    monkeypatch.syspath_prepend(download)
    del sys.modules["net"], sys.modules["mine"]
    with pytest.raises(ValueError, match="trust=True"):
        tidyrl.load("run")
    assert not Path("ran").exists()
    assert tidyrl.load("run", trust=True).act([1.0]) in (0, 1)


def test_a_link_in_a_run_is_neither_followed_nor_uploaded(received, tmp_path):
    secret = tmp_path / "secrets/key"
    secret.parent.mkdir()
    secret.write_text("swordfish")
    Path("run/final/key").symlink_to(secret)
    Path("run/final/source/keys").symlink_to(secret.parent)
    Path("eval/pictures").mkdir(parents=True)
    Path("eval/pictures/key").symlink_to(secret)
    received.run(*COMMANDS[2], "out=child")
    received.run(*COMMANDS[0], "out=eval")
    assert b"swordfish" not in (contents("child") | contents("mlruns")).values()

    shutil.move("run/best/weights.safetensors", tmp_path)
    Path("run/best/weights.safetensors").symlink_to(tmp_path / "weights.safetensors")
    assert "weights.safetensors is missing" in received.refused(*COMMANDS[1])
