"""Checking a run segment by segment, and saying what was first to differ."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import contents, edit_json, read_json, toy

from tidyrl.algorithms.ppo import ppo
from tidyrl.provenance import machine
from tidyrl.reproduction.audit import Audit
from tidyrl.reproduction.segments import Segment, SegmentChecker, drawn, joined, segments_of
from tidyrl.runs.run_folder import RunFolder

# An env whose rounding follows the machine, here from the 9th step of its episodes on.
DRIFTING = """
import os
import gymnasium
import numpy as np

class Drifting(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return [0], {}

    def step(self, action):
        self.time += 1
        drift = 1e-5 * (self.time >= 9 and "OTHER_CPU" in os.environ)
        return [self.time + drift], float(action), self.time == 20, False, {}
"""


def segments(*steps):
    return [Segment(None, a, b) for a, b in zip((0, *steps), steps, strict=False)]


def test_each_stretch_is_drawn_as_often_as_a_sample_claims():
    chain = segments(*range(1, 11))
    found = Counter(each for _ in range(5000) for each in set(drawn(chain, 3)))
    assert all(abs(found[each] - 1500) < 200 for each in chain)  # six standard deviations


@pytest.mark.parametrize("jobs", [1, 2, 3, 50])
def test_jobs_cover_the_whole_chain_in_about_equal_shares(jobs):
    shares = joined(segments(*range(10, 301, 10)), jobs)
    assert [each.first_step for each in shares] == [0, *(each.last_step for each in shares[:-1])]
    assert [each.steps for each in shares] == [300 // min(jobs, 30)] * min(jobs, 30)


def test_one_forged_stretch_fails_the_full_check_and_just_the_samples_that_draw_it(project):
    update, calls = ppo.PPO.update, iter(range(99))

    def forged(self, samples, steps, progress, *rest):
        is_forged = self.setup.compiler.mode != "rehearsal" and next(calls) == 3
        return update(self, samples, steps, progress + 0.001 * is_forged, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ppo.PPO, "update", forged)
        project.train(*toy("Guess"), "train.total_steps=384", "train.keep_last=1")
    audit = Audit(run := RunFolder(Path("run").resolve()), run.run_spec())
    outcomes = SegmentChecker(audit, trust=False).check(segments_of(audit, 384), jobs=2)
    assert [bool(each.difference) for each in outcomes] == [False, True, False]
    printed = project.run("reproduce", "run", "--jobs=2", code=1)
    assert "different: the first checkpoint that differs is at step 256" in printed
    assert "The learner was first to differ, at step 256, in its weights" in printed


def test_a_sample_says_what_it_shows_is_logged_and_leaves_the_folder_alone(received):
    before = contents("run")
    printed = received.run("reproduce", "run", "--sample=1")
    for part in ("identical: a sample of 1 of 4 segments", "75% of the steps", "3 times in 4"):
        assert part in printed
    assert contents("run") == before
    (check,) = received.runs("reproduce")
    tags, (first, last) = check.data.tags, check.data.tags["tidyrl.covered"].split("-")
    assert f"Training steps {first} to {last} leads" in printed
    assert (tags["tidyrl.verdict"], check.data.metrics) == ("identical", {"reproduced/steps": 128})
    assert tags["tidyrl.checked_run"] == read_json("run/summary.json")["run_id"]
    assert tags["checker.instruction_set"] == machine.description("cpu")["instruction_set"]


def test_no_store_is_made_inside_the_runs_folder(received, monkeypatch):
    shutil.rmtree("run/final")
    monkeypatch.chdir("run")
    before = contents(".")
    assert "The verdict is not logged" in received.run("reproduce", ".", code=1)
    assert contents(".") == before


def test_an_env_that_rounds_otherwise_is_named_with_its_step(project, monkeypatch):
    Path("drifting.py").write_text(DRIFTING)
    project.train(*toy("Guess"), "env.id=drifting:Drifting")
    edit_json("run/record.json", lambda record: record["machines"][0].update(cpu_vendor="Other"))
    monkeypatch.setenv("OTHER_CPU", "1")
    printed = project.run("reproduce", "run", code=3)
    assert "differs is at step 128, but the env may round differently" in printed
    assert "The env's output was first to differ, at step 36." in printed  # nine steps of four rows
    assert "cpu_vendor: recorded Other" in printed


def test_an_honest_run_whose_callback_keeps_state_aside_is_not_called_different(project):
    Path("aside.py").write_text(
        "from tidyrl.extend import Callback\n"
        "seen = []\n"
        "class Count(Callback):\n"
        "    def on_iteration(self, run):\n"
        "        seen.append(run.step)\n"
        "        run.log_metric('iterations', len(seen))\n"
    )
    project.train(*toy("Guess"), "train.callbacks=[aside:Count]")
    printed = project.run("reproduce", "run", "--jobs=2")
    assert "retraining from the start decides" in printed
    assert "identical: 4 of 4 checkpoints" in printed


@pytest.mark.parametrize(("fast_path", "resumed_from"), [("true", 256), ("false", 0)])
def test_only_a_portable_run_resumes_on_another_cpu_with_more_threads(
    project, monkeypatch, fast_path, resumed_from
):
    path = f"ppo.fast_path={fast_path}"
    whole = project.train(*toy("Guess"), path, out="whole")
    assert ("Proof: yes, on any CPU" in project.printed) == bool(resumed_from)
    project.crash(path)
    monkeypatch.setattr(machine, "_cpu_vendor", lambda: "Other")
    summary = project.train(*toy("Guess"), path, "train.threads=2")
    assert summary["resumed_from"] == resumed_from
    if resumed_from:
        assert summary["weights_sha256"] == whole["weights_sha256"]
        assert len(read_json("run/record.json")["machines"]) == 2
    else:
        assert "train.threads (None -> 2)" in project.printed
