"""What "identical" vouches for."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import edit_json, forge_config, read_json, reseal, toy
from safetensors.numpy import load_file, save_file


def edit_column(path, column):
    header, *rows = (line.split(",") for line in Path(path).read_text().splitlines())
    rows[-1][header.index(column)] = "99"
    Path(path).write_text("".join(",".join(row) + "\n" for row in (header, *rows)))


def swap_best():
    shutil.rmtree("run/best")
    shutil.copytree("other/best", "run/best")
    Path("run/summary.json").unlink()


ALTERATIONS = {
    "best in summary.json": lambda: edit_json(
        "run/summary.json", lambda summary: summary["best"]["validation"].update({"return": 99})
    ),
    "steps in summary.json": lambda: edit_json("run/summary.json", lambda s: s.update(steps=1)),
    "test_score in summary.json": lambda: edit_json(
        "run/summary.json", lambda summary: summary.update(test_score=99)
    ),
    "order of their steps": lambda: edit_json(
        "run/record.json",
        lambda r: r["checkpoints"].insert(0, r["checkpoints"][0] | {"objective": -9}),
    ),
    "curves.csv": lambda: edit_column("run/curves.csv", "episode/return"),
    "validation.csv": lambda: edit_column("run/validation.csv", "return"),
    "plots/training.csv": lambda: edit_column("run/plots/training.csv", "episode/return"),
    "weights in best": swap_best,
    "config in best": lambda: reseal("run/best", lambda m: m["config"]["ppo"].update(lr=0.5)),
    "config in": lambda: edit_json("run/record.json", lambda r: r["config"]["ppo"].update(lr=0.5)),
}


@pytest.mark.parametrize("what", ALTERATIONS)
def test_a_folder_that_contradicts_itself_is_different(received, what):
    ALTERATIONS[what]()
    verdict = received.run("reproduce", "run", code=1)
    assert verdict.startswith("different")
    assert what in verdict


@pytest.mark.parametrize("name", ["step-000000000512", "step-000000000999", "mine"])
def test_another_runs_checkpoint_does_not_pass_for_this_ones(received, name):
    shutil.rmtree(f"run/checkpoints/{name}", ignore_errors=True)
    shutil.copytree("other/final", f"run/checkpoints/{name}")
    assert f"checkpoints/{name}" in received.run("reproduce", f"run/checkpoints/{name}", code=1)


def test_an_optimisers_state_with_new_hashes_is_different(received):
    for checkpoint in ("run/final", "run/checkpoints/step-000000000512"):
        arrays = load_file(path := f"{checkpoint}/state.safetensors")
        save_file(arrays | {"12": arrays["12"] + 1}, path)
        reseal(checkpoint)
    assert "the state in checkpoints/step-" in received.run("reproduce", "run", code=1)


def test_curves_that_were_changed_everywhere_are_different(received):
    def change(history):
        for row in history["curves"]:
            row["episode/return"] = 99.0

    for place in ("checkpoints", "chain", "plots"):
        shutil.rmtree(f"run/{place}")
    for history in Path("run").rglob("history.json"):
        edit_json(history, change)
        reseal(history.parent)
    header, *rows = (line.split(",") for line in Path("run/curves.csv").read_text().splitlines())
    for row in rows:
        row[header.index("episode/return")] = "99"
    Path("run/curves.csv").write_text("".join(",".join(row) + "\n" for row in (header, *rows)))
    assert "is not what training gives" in received.run("reproduce", "run", code=1)


def test_timings_and_line_ends_may_differ_and_all_that_was_not_checked_is_listed(received):
    edit_column("run/curves.csv", "speed/steps_per_s")
    edit_json("run/summary.json", lambda summary: summary.update(steps_per_s=1e9))
    table = Path("run/validation.csv")
    table.write_bytes(b"\xef\xbb\xbf" + table.read_bytes().replace(b"\n", b"\r\n"))
    Path("run/metrics.json").write_text('{"return_mean": 99}')
    verdict, _, unchecked = received.run("reproduce", "run", "--step=128").partition("Not checked:")
    assert "identical: 1 of 1" in verdict
    for part in ("timings", "everything after step 128", "metrics.json"):
        assert part in unchecked


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_run_is_not_comparable_on_a_cpu(received):
    forge_config("run", {"device": "cuda"})
    assert "not comparable: it needs a GPU" in received.run("reproduce", "run", code=3)


def test_an_env_folder_must_be_the_one_that_the_config_gives(project):
    project.run("build-env", *toy("Guess", "env.kwargs.size=2"), "out=built")
    assert "env_dir=built/env" in project.refused("train", *toy("Guess"), "env_dir=built/env")
    project.train(*toy("Guess", "env.kwargs.size=2"), "env_dir=built/env")
    assert read_json("run/env/spec.json") == read_json("built/env/spec.json")
