import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, ROOT, VACUUM, edit_json, forge_config, read_json, toy

import tidyrl
from tidyrl.reproduction.audit import Audit
from tidyrl.reproduction.segments import segments_of
from tidyrl.runs.run_folder import RunFolder

GUESS = toy("Guess")


def test_the_record_says_what_the_run_was_made_from(project):
    subprocess.run("git init -q && git add mine.py && git commit -qm first", shell=True, check=True)
    Path("helper.py").write_text("import mine\nGuess = mine.Guess\n")
    summary = project.train(*GUESS, "env.id=helper:Guess", "seed=3")
    record = read_json("run/record.json")
    assert (
        record["git"]["commit"]
        == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    )
    assert (record["config"]["seed"], record["portable"]) == (3, True)
    assert record["fingerprint"].keys() == {"libraries", "arithmetic", "draws"}
    assert record["machines"][0]["libraries"].keys() == {"torch", "numpy", "numba", "llvmlite"}
    assert (
        {"torch", "gymnasium", "numpy"}
        <= record["fingerprint"]["libraries"].keys()
        <= record["packages"].keys()
    )
    assert {"helper.py", "mine.py", "tidyrl/algorithms/ppo/ppo.py"} <= record["inputs"][
        "source"
    ].keys()
    assert (
        summary["weights_sha256"]
        == hashlib.sha256(Path("run/final/weights.safetensors").read_bytes()).hexdigest()
    )
    in_mlflow = {each.path for each in project.mlflow.list_artifacts(summary["run_id"], "train")}
    assert {
        "train/record.json",
        "train/source",
        "train/env",
        "train/best",
        "train/final",
    } <= in_mlflow


def test_a_run_is_identical_from_its_folder_alone_after_everything_was_edited(project):
    project.train(*GUESS)
    Path("params.yaml").write_text("seed: 9\nppo: {lr: 0.3}\n")
    Path("mine.py").write_text(Path("mine.py").read_text().replace("PRIZE = 1.0", "PRIZE = -1.0"))
    Path("mlflow.db").unlink()
    assert "differs from the code here: mine.py" in project.refused("reproduce", "run")
    assert "identical: 2 of 2 checkpoints, up to step 256" in project.run(
        "reproduce", "run", "--trust", "--step", "2e2"
    )


def test_an_edit_to_the_library_needs_trust_to_reproduce_but_not_to_evaluate(project, tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "next/src")
    shutil.copytree(ROOT / "conf", tmp_path / "next/conf")
    loss = tmp_path / "next/src/tidyrl/algorithms/ppo/ppo.py"
    loss.write_text(loss.read_text().replace("-self.objective", "self.objective"))
    edited = os.environ | {"PYTHONPATH": str(tmp_path / "next/src")}
    command = [sys.executable, "-m", "tidyrl", "train", *GUESS, "out=run"]
    subprocess.run(command, env=edited, check=True)
    ours = project.train(*GUESS, out="ours")
    assert ours["weights_sha256"] != read_json("run/summary.json")["weights_sha256"]
    assert "tidyrl/algorithms/ppo/ppo.py" in project.refused("reproduce", "run")
    assert "identical" in project.run("reproduce", "run", "--trust")
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)


def test_the_vacuum_reproduces_from_its_recorded_maps(project):
    summary = project.train(*VACUUM)
    assert "identical: 4 of 4" in project.run("reproduce", summary["run_id"])
    shutil.copy("run/env/test.npz", "run/env/train.npz")
    assert "different: env/train.npz does not match" in project.run("reproduce", "run", code=1)


def test_a_tampered_record_is_different_from_the_first_step_that_it_affects(project):
    project.train(*GUESS, "train.keep_last=1", "train.keep_mb=0", "train.checkpoint_every=64")
    edit_json(
        "run/record.json", lambda record: record["checkpoints"][2].update(weights_sha256="0" * 64)
    )
    assert "first checkpoint that differs is at step 192" in project.run("reproduce", "run", code=1)


def test_tampered_weights_are_different(project):
    project.train(*GUESS)
    project.train(*GUESS, "seed=1", out="other")
    shutil.copy("other/final/weights.safetensors", "run/final")
    assert "different: at step 512" in project.run("reproduce", "run", code=1)
    shutil.copytree("other/final", "run/final", dirs_exist_ok=True)
    assert "are not the record's" in project.run("reproduce", "run", code=1)


def test_other_bytes_under_another_fingerprint_are_not_comparable(project):
    project.train(*GUESS)
    edit_json(
        "run/record.json", lambda record: record["fingerprint"]["libraries"].update(torch="2.0.0")
    )
    forge_config("run", {"ppo": {"lr": 0.1}})
    text = project.run("reproduce", "run", code=3)
    for part in (
        "not comparable",
        "recorded validation return",
        "retrained validation return",
        "libraries.torch: recorded 2.0.0",
        "torch==2.0.0",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("relation", "first_step", "lr"), [("resume", 512, 0.0005), ("init_from", 0, 0.001)]
)
def test_a_child_run_records_its_parent_and_reproduces_without_it(
    project, relation, first_step, lr
):
    parent = project.train(*GUESS, out="parent")
    sizes = ["train.total_steps=1024"] + ([] if relation == "resume" else ["ppo.rollout_steps=64"])
    child = project.train(f"train.{relation}=parent", *sizes)
    assert (child["steps"], child["resumed_from"]) == (1024, first_step)
    assert child["run_id"] != parent["run_id"] == read_json("run/record.json")["parent"]["run_id"]
    assert project.mlflow.get_metric_history(child["run_id"], "ppo/lr")[0].value == pytest.approx(
        lr
    )
    # The normaliser's count shows that the child began with its parent's weights.
    inherited = 512 if relation == "resume" else parent["best"]["step"]
    assert (
        tidyrl.load("run/final").model.weights()["inputs.layers.0.normaliser.count"]
        == inherited + 1024 - first_step
    )
    shutil.rmtree("parent")
    assert "identical" in project.run("reproduce", "run")


def test_a_parent_that_does_not_fit_is_refused(project):
    project.train(*GUESS)
    assert "already at step 512" in project.refused("train", "train.resume=run")
    assert "env.num_envs=2: the run that" in project.refused(
        "train", "train.resume=run", "env.num_envs=2"
    )
    assert "do not fit" in project.refused("train", "train.init_from=run", "model.hidden=[3]")


def test_weights_stay_with_the_source_that_they_were_trained_on(project):
    project.train(*GUESS)
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "out=before")
    Path("mine.py").write_text("raise SystemExit('the new code was run')")
    assert "add trust=true" in project.refused("evaluate", "checkpoint=run")
    shutil.move("run/best", "alone")
    project.run("evaluate", "checkpoint=alone", *QUICK_EVAL, "trust=true", "out=after")
    assert read_json("after/metrics.json") == read_json("before/metrics.json")


@pytest.mark.whole
def test_old_runs_open_after_the_project_has_moved(project, monkeypatch):
    import mlflow

    summary = project.train(*GUESS)
    old, new = project.folder, project.folder.with_name("moved")
    shutil.move(old, new)
    monkeypatch.chdir(new)
    monkeypatch.syspath_prepend(new)
    del sys.modules["mine"]
    project.run("evaluate", f"checkpoint={summary['run_id']}", *QUICK_EVAL)
    assert project.mlflow.list_artifacts(summary["run_id"], "train")
    (model,) = project.mlflow.search_logged_models([project.runs()[0].info.experiment_id])
    assert mlflow.pyfunc.load_model(model.artifact_location).metadata.run_id == summary["run_id"]
    assert not old.exists()


def test_a_checkpoint_of_format_1_still_acts_and_trains_on(project):
    fixture = ROOT / "tests/fixtures/format_1"
    policy = tidyrl.load(fixture)
    assert policy.act([[0, 0, 0.2, 1], [0, 0, -0.2, -1]]).tolist() == [1, 0]
    summary = project.train(f"train.resume={fixture}", "train.total_steps=4400")
    assert (summary["resumed_from"], summary["unprovable"]) == (4096, None)


def test_a_run_of_format_2_still_has_its_chain_acts_and_trains_on(project):
    shutil.unpack_archive(ROOT / "tests/fixtures/format_2.tar.xz")
    audit = Audit(run := RunFolder(Path("format_2")), run.run_spec())
    assert [each.last_step for each in segments_of(audit, 4096)] == [1024, 2048, 3072, 4096]
    assert audit.traces(3072, 4096).keys() == {"training-4096", "validation-4096"}
    assert tidyrl.load("format_2").act([[0, 0, 0.2, 1], [0, 0, -0.2, -1]]).tolist() == [1, 0]
    summary = project.train("train.resume=format_2", "train.total_steps=4400")
    assert (summary["resumed_from"], summary["unprovable"]) == (4096, None)
