"""A run's identity is as narrow as the truth, and no narrower."""

import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest
from helpers import ROOT, TINY, VACUUM, read_json, shell, toy

from tidyrl.config.yaml_files import read_yaml
from tidyrl.user_code.source import module_of

UNUSED = (
    *("cli/", "api.py", "tracking/", "exporters/", "kaiwu/", "evaluation/report", "stages/train"),
    *("studies/", "envs/vacuum/", "envs/atari", "algorithms/search/search"),
)


def test_training_is_stamped_only_with_what_it_uses(project):
    project.train(*toy("Guess"))
    record = read_json("run/record.json")
    ours = [name.removeprefix("tidyrl/") for name in record["inputs"]["source"]]
    assert {"algorithms/ppo/ppo.py", "training/loop.py", "mine.py"} <= set(ours)
    assert [name for name in ours if name.startswith(UNUSED)] == []
    assert not sys.stdlib_module_names & set(read_json("run/env/spec.json")["packages"])
    libraries = set(record["fingerprint"]["libraries"])
    assert {"torch", "numpy", "gymnasium"} <= libraries
    assert not libraries & {"mlflow", "onnx", "matplotlib", "dvc", "hydra-core", "rich", "scipy"}


@pytest.mark.slowest
def test_an_edit_or_an_upgrade_restamps_only_the_stages_that_it_reaches(project, monkeypatch):
    site = project.folder.parent / "site-packages"
    shutil.copytree(ROOT / "src/tidyrl", site / "tidyrl", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copytree(ROOT / "conf", "conf")
    monkeypatch.setenv("PYTHONPATH", str(site))

    def stamps():
        shell(f"python {ROOT}/pipelines/build_env.py {' '.join(toy('Guess'))} out=built")
        return {path.stem: read_yaml(path)["stamp"] for path in Path("built/config").iterdir()}

    def restamped_by(*edited, upgraded=()):
        before = stamps()
        for name in edited:
            with (site / "tidyrl" / name).open("a") as file:
                file.write("# edited\n")
        for name in upgraded:
            shutil.copytree(
                metadata.distribution(name)._path, info := site / f"{name}-99.dist-info"
            )
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 99\n")
        return {stage for stage, stamp in stamps().items() if stamp != before[stage]}

    unused = ("studies/multirun.py", "algorithms/search/optimisers.py", "envs/vacuum/simulator.py")
    assert restamped_by(*unused, "studies/study.py", upgraded=["dvc"]) == set()
    assert restamped_by("exporters/parity.py", upgraded=["onnx"]) == {"export"}
    assert restamped_by("algorithms/ppo/ppo.py") == {"train"}
    assert "train" in restamped_by(upgraded=["gymnasium"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(VACUUM, marks=pytest.mark.slowest),
        ("task=cartpole", "algo=pgpe", "train.total_steps=300", *TINY[:1], *TINY[-1:]),
    ],
    ids=["vacuum", "search"],
)
def test_retraining_runs_no_file_that_the_record_lacks(project, monkeypatch, settings):
    project.train(*settings)
    monkeypatch.setenv("PYTHONVERBOSE", "1")
    printed = project.run("reproduce", "run")
    assert "identical" in printed
    ran = set(re.findall(r"^import '(tidyrl[\w.]*)'", printed, re.M))
    assert "tidyrl.training.loop" in ran
    assert ran <= set(map(module_of, read_json("run/record.json")["inputs"]["source"]))
