"""A run's identity is as narrow as the truth, and no narrower."""

import ast
import io
import re
import shutil
import sys
import tokenize
from importlib import metadata
from pathlib import Path

import pytest
from helpers import ROOT, TINY, VACUUM, edit_json, read_json, shell, toy

from tidyrl.config.yaml_files import read_yaml
from tidyrl.core.errors import UserError
from tidyrl.provenance.trust import source_to_run
from tidyrl.user_code.source import module_of, without_comments

UNUSED = (
    *("cli.py", "commands/", "api.py", "tracking/", "exporters/", "kaiwu/", "evaluation/report"),
    *("training/session", "loading/", "release/", "reproduction/", "config/mistakes"),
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


def test_an_edit_or_an_upgrade_restamps_only_the_stages_that_it_reaches(project, monkeypatch):
    site = project.folder.parent / "site-packages"
    shutil.copytree(ROOT / "src/tidyrl", site / "tidyrl", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copytree(ROOT / "conf", "conf")
    monkeypatch.setenv("PYTHONPATH", str(site))

    def stamps():
        shell(f"python {ROOT}/pipelines/build_env.py {' '.join(toy('Guess'))} out=built")
        return {path.stem: read_yaml(path)["stamp"] for path in Path("built/config").iterdir()}

    seen = [stamps()]

    def restamped_by(*edited, upgraded=(), line="EDITED = 1"):
        for name in edited:
            with (site / "tidyrl" / name).open("a") as file:
                file.write(f"{line}\n")
        for name in upgraded:
            shutil.copytree(
                metadata.distribution(name)._path, info := site / f"{name}-99.dist-info"
            )
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 99\n")
        seen.append(stamps())
        return {stage for stage, stamp in seen[-1].items() if stamp != seen[-2][stage]}

    unused = ("studies/multirun.py", "algorithms/search/optimisers.py", "envs/vacuum/simulator.py")
    display = ("support/progress.py", "support/console.py")
    assert restamped_by(*unused, *display, "studies/study.py", upgraded=["dvc", "gym"]) == set()
    assert restamped_by("algorithms/ppo/ppo.py", "core/spec.py", line="# a comment") == set()
    assert restamped_by("exporters/parity.py", upgraded=["onnx"]) == {"export"}
    assert restamped_by("algorithms/ppo/ppo.py") == {"train"}
    assert "train" in restamped_by(upgraded=["gymnasium"])


@pytest.mark.parametrize(
    "settings",
    [
        (*VACUUM, "train.clone=scripted"),
        ("task=cartpole", "algo=pgpe", "train.total_steps=300", *TINY[:1], *TINY[-1:]),
    ],
    ids=["vacuum", "search"],
)
@pytest.mark.fresh_python
def test_retraining_runs_no_file_that_the_record_lacks(project, monkeypatch, settings):
    project.train(*settings)
    monkeypatch.setenv("PYTHONVERBOSE", "1")
    printed = project.run("reproduce", "run")
    assert "identical" in printed
    ran = set(re.findall(r"^import '(tidyrl[\w.]*)'", printed, re.M))
    assert "tidyrl.training.loop" in ran
    assert ran <= set(map(module_of, read_json("run/record.json")["inputs"]["source"]))


def code_tokens(text):
    """By Python's own tokenizer, without comments and docstrings."""
    bodies = (getattr(node, "body", None) for node in ast.walk(ast.parse(text)))
    firsts = [body[0] for body in bodies if body and isinstance(body, list)]
    is_text = [n for n in firsts if isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant)]
    docstrings = {node.lineno for node in is_text if isinstance(node.value.value, str)}
    return [token.string for token in tokens_of(text) if token.start[0] not in docstrings]


def tokens_of(text):
    tokens = tokenize.tokenize(io.BytesIO(text).readline)
    return [token for token in tokens if token.string.strip() and token.type != tokenize.COMMENT]


def test_only_comments_and_docstrings_are_left_out_of_each_file_of_the_library():
    for path in (ROOT / "src/tidyrl").rglob("*.py"):
        text = path.read_bytes()
        kept = [token.string for token in tokens_of(without_comments(text))]
        expected = code_tokens(text)
        # A string of several lines loses its blank ones.
        assert "".join(kept).split() == "".join(expected).split(), path


def test_a_comment_in_the_library_needs_no_trust_unless_its_recorded_copy_must_run():
    loop, ppo = "tidyrl/training/loop.py", "tidyrl/algorithms/ppo/ppo.py"
    recorded = {path: (ROOT / "src" / path).read_bytes() + b"# older\n" for path in (loop, ppo)}
    assert source_to_run(recorded, {}, False, "--trust") == {}
    recorded[ppo] += b"OLDER = 1\n"
    with pytest.raises(UserError, match=f"{loop}, {ppo}"):
        source_to_run(recorded, {}, False, "--trust")


def test_a_record_is_not_rewritten_while_its_run_is_unfinished(project):
    project.crash()
    (path,) = Path(".tidyrl").glob("*/record.json")
    assert (read_json(path)["run_id"], read_json(path)["machines"]) == ("", [])
    (run_id,) = (
        e["run_id"] for e in read_json(path.with_name("events.json"))["events"] if "run_id" in e
    )
    project.train(*toy("Guess"))
    finished = read_json("run/record.json")
    assert (finished["run_id"], len(finished["machines"])) == (run_id, 1)


def test_forged_hashes_of_the_librarys_code_are_noticed(received):
    edit_json("run/record.json", lambda record: record["code"].popitem())
    assert "is not that of its source" in received.run("reproduce", "run", code=1)
