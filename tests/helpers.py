import csv
import ctypes
import hashlib
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

from tidyrl import cli
from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.collector import Collector
from tidyrl.algorithms.common.minibatch import Minibatch
from tidyrl.compiler.function import Compiler
from tidyrl.config.overrides import as_tree
from tidyrl.config.yaml_files import read_yaml, write_yaml
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.task import open_task
from tidyrl.loading.configs import for_training
from tidyrl.native.routine import Routine
from tidyrl.support.nested import flatten, merge
from tidyrl.support.state import load_state, load_weights, save_state
from tidyrl.training.assembly import build_algorithm, build_model

ROOT = Path(__file__).parents[1]

# Eight iterations of 64 steps, with a validated checkpoint after every second one.
TINY = (
    "env.num_envs=4",
    "ppo.rollout_steps=16",
    "ppo.epochs=1",
    "ppo.minibatch_size=32",
    "train.total_steps=512",
    "train.validate_every=128",
    "train.validation_episodes=2",
)
CARTPOLE = ("task=cartpole", *TINY)
ARENA = ("env.max_step=5", "env.held_out_map_count=1", "--episodes=1", "eval.replay=false")
VACUUM = (
    "task=vacuum",
    *TINY,
    "env.max_step=40",
    "env.train_map_count=2",
    "env.held_out_map_count=2",
)
QUICK_EVAL = ("eval.episodes=3", "eval.replay=false", "eval.explain=false")


# The same iterations and checkpoints, for each of the other algorithms.
_LOOP = [each for each in TINY if not each.startswith("ppo.")]
_REPLAY = ("learning_starts=32", "minibatch_size=8", "updates_per_step=0.25", "buffer_size=200")
SMALL = {
    algo: (*_LOOP, f"algo={algo}", "model.hidden=[16]", *(f"{algo}.{each}" for each in settings))
    for algo, settings in {
        "dqn": _REPLAY,
        "sac": _REPLAY,
        "bc": ("demonstrations=demos", "minibatch_size=4"),
        "iql": ("demonstrations=demos", "minibatch_size=4", "hidden=[16]"),
    }.items()
}


def toy(name, *more):
    return ("task=gym", f"env.id=mine:{name}", *TINY, *more)


def toy_env(name, num_envs=2, seed=0, split="train", **settings):
    env_id = f"toys:{name}" if "-v" not in name else name
    return open_task(GymConfig(id=env_id, **settings)).make(split, num_envs, seed)


def learner_of(algorithm, config, model, env, total_steps=1000, phase_starts=()):
    compiler = Compiler("compiled" if getattr(config, "fast_path", True) else "torch", model.device)
    return algorithm(
        config, Setup(model, Collector(env, phase_starts), 0, total_steps, compiler=compiler)
    )


def learner_for(*arguments):
    """The algorithm that this command line would train with, and a maker of its task's envs."""
    config = for_training(as_tree(arguments)).config
    task = open_task(config.env)
    env = task.make("train", config.env.num_envs, config.seed)
    bare = task.make_unfiltered("validation", 1).spec
    known = {"filters": config.env.filters, "bare_spec": bare}
    model, total = build_model(config, env.spec).to(config.device), config.train.total_steps
    compiles = config.device == "cpu" and getattr(config.algorithm, "fast_path", True)
    known["compiler"] = Compiler("compiled" if compiles else "torch", config.device)
    return build_algorithm(
        config, Setup(model, Collector(env), config.seed, total, **known)
    ), task.make


def drawn(buffer, size=300, gamma=0.9, n=1, **options):
    minibatch = Minibatch(buffer, size, np.random.default_rng(1), gamma, **options)
    minibatch.n_steps[0] = n
    Routine(minibatch.drawing).run()
    return minibatch.transitions


def trained_to_the_end(learner):
    while learner.progress < 1:
        record = learner.iterate()
    return record


def hand_over(learner, other, folder):
    """Through the files of a checkpoint."""
    save_state(folder, learner.weights(), learner.training_state())
    other.restore(load_weights(folder), load_state(folder))


def set_params(*arguments):
    write_yaml(Path("params.yaml"), merge(read_yaml(Path("params.yaml")), as_tree(arguments)))


def without_numba(package):
    """As the Kaiwu platform is, which also saves compiling a package's features."""
    path = Path(package, "agent_ppo/tidy/envs/vacuum/features.py")
    path.write_text(path.read_text().replace("from numba import", "from absent import"))


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_same_figures(new, old):
    """Those of an earlier release, which had six decimals and narrower intervals."""
    new, old = flatten(new), {k: v for k, v in flatten(old).items() if "_ci95_" not in k}
    assert {key: new[key] for key in old} == pytest.approx(old, abs=2e-6)


def curves(run):
    """Each metric's values by step, but for the timings."""
    with Path(run, "curves.csv").open() as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if not name.startswith(("step", "speed/", "seconds/"))]
    return {name: {int(r["step"]): float(r[name]) for r in rows if r[name]} for name in names}


def edit_json(path, change):
    document = read_json(path)
    change(document)
    Path(path).write_text(json.dumps(document))


def reseal(checkpoint, change=lambda manifest: None):
    """Make a checkpoint's hashes anew, as someone who has altered it would."""
    path = Path(checkpoint, "checkpoint.json")
    manifest = read_json(path)
    del manifest["manifest_sha256"]
    for name in manifest["files"]:
        manifest["files"][name] = hashlib.sha256(Path(checkpoint, name).read_bytes()).hexdigest()
    change(manifest)
    seal = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
    path.write_text(json.dumps(manifest | {"manifest_sha256": seal}))


def forge_config(run, changes):
    """Change a run's config everywhere, so that the folder does not contradict itself."""

    def change(document):
        document["config"] = merge(document["config"], changes)

    edit_json(f"{run}/record.json", change)
    for manifest in Path(run).rglob("checkpoint.json"):
        reseal(manifest.parent, change)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if ".tidyrl" not in path.parts}


@contextmanager
def without_root():
    """Root may write anywhere, which would make a test of permissions prove nothing."""
    if os.geteuid():
        yield
        return
    libc = ctypes.CDLL(None)
    header, before = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, before) == 0
    dropped = (ctypes.c_uint32 * 6)(0, *before[1:3], 0, *before[4:])  # no effective capability
    no_root_on_exec, get_bits, set_bits = 1, 27, 28
    bits = libc.prctl(get_bits, 0, 0, 0, 0)
    assert libc.prctl(set_bits, bits | no_root_on_exec, 0, 0, 0) == 0
    assert libc.capset(header, dropped) == 0
    try:
        yield
    finally:
        assert libc.capset(header, before) == libc.prctl(set_bits, bits, 0, 0, 0) == 0


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        assert process is None or process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def shell(command, cwd=".", check=True):
    done = subprocess.run(command, shell=True, cwd=cwd, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, port):
    """A server of our own on loopback, stopped with all its children."""

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(answers, process)
        yield f"http://127.0.0.1:{port}"
    finally:
        family = [
            psutil.Process(process.pid),
            *psutil.Process(process.pid).children(recursive=True),
        ]
        for member in family:
            member.kill()
        process.wait()
        wait_for(lambda: not answers())


class Project:
    def __init__(self, folder, capfd):
        self.folder, self.capfd = folder, capfd

    def run(self, *arguments, code=0):
        """Run a command in this process, and return what it printed."""
        self.capfd.readouterr()
        result = cli.run(list(arguments))
        text = "".join(self.capfd.readouterr())
        assert result == code, text
        return text

    def refused(self, *arguments):
        """A user's mistake: exit 2, in a line or two."""
        self.capfd.readouterr()
        result = cli.run(list(arguments))
        text = self.capfd.readouterr().err.strip()
        assert result == 2, text
        assert 1 <= len(text.splitlines()) <= 2, text
        return text

    def train(self, *arguments, out="run"):
        self.printed = self.run("train", *arguments, f"out={out}")
        return read_json(f"{out}/summary.json")

    def crash(self, *arguments):
        """Leave an unfinished run of Guess, with checkpoints at steps 128 and 256."""
        Path("crash").touch()
        with pytest.raises(RuntimeError, match="the motor fell off"):
            self.run("train", *toy("Guess"), *arguments, "out=run")
        Path("crash").unlink()

    def resumes_exactly(self, *arguments):
        """Train Guess into whole/, and with a crash into run/. Returns the second's summary."""
        whole = self.train(*toy("Guess"), *arguments, out="whole")
        self.crash(*arguments)
        resumed = self.train(*toy("Guess"), *arguments)
        assert (resumed["resumed_from"], resumed["unprovable"]) == (256, None)
        assert resumed["weights_sha256"] == whole["weights_sha256"]
        assert curves("run") == curves("whole")
        return resumed

    def start(self, *arguments):
        command = [sys.executable, "-m", "tidyrl", *arguments]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def unfinished_checkpoints(self):
        return sorted(Path(".tidyrl").glob("*/checkpoints/step-" + "[0-9]" * 12))

    @property
    def mlflow(self):
        from tidyrl.tracking.store import Store

        return Store().client

    def runs(self, kind="train"):
        from tidyrl.tracking.store import Store

        return Store().tagged("tidyrl.kind", kind)
