"""A stand-in for the platform's training job: `python -m tidyrl.kaiwu.job FOLDER EPISODES UPDATES`.

The package's workflow plays here. `reset`, `predict` and `load_model` run in an actor's process,
and `learn` and `save_model` in a learner's. The folder is left as a download would be, with the
trained weights in ckpt/. This runs the folder's code, and needs a system that can fork.
"""

import json
import logging
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.core.seeding import stream
from tidyrl.envs.vacuum.generator import generate_split
from tidyrl.envs.vacuum.kaiwu_env import KaiwuEnv
from tidyrl.kaiwu import stand_ins
from tidyrl.kaiwu.manifest import TRAINED, Manifest, read_manifest

PUBLIC_MAPS = 10
_LOGGER = logging.getLogger("agent")
_own: dict[str, Any] = {}  # The agent of an actor's or a learner's process.


class StoppedError(BaseException):
    """The platform ends a job from outside."""


class _Env(KaiwuEnv):
    limit: int

    def reset(self, usr_conf: Mapping[str, Any]) -> dict[str, Any]:
        if self.episodes == self.limit:
            raise StoppedError
        return super().reset(usr_conf)


def _start(manifest: Manifest, role: str) -> None:
    stand_ins.CONFIG.svr_name = role
    _own["agent"] = stand_ins.build_agent(manifest.agent, _LOGGER)


def _call(name: str, *args: Any) -> Any:
    return getattr(_own["agent"], name)(*args)


def _learn(rows: np.ndarray) -> None:
    _call("learn", stand_ins.from_rows(rows))


def _process(manifest: Manifest, role: str) -> ProcessPoolExecutor:
    process = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start, (manifest, role))
    process.submit(int).result()
    return process


class Job:
    """The `framework_handler` of the agent that plays. Each episode is followed by `updates`."""

    def __init__(self, manifest: Manifest, pool: str, updates: int) -> None:
        self.settings, self.pool, self.updates = manifest.settings, pool, updates
        self.actor, self.learner = _process(manifest, "actor"), _process(manifest, "learner")
        self.buffer: list[np.ndarray] = []
        self.steps, self.rng = 0, stream(0, "replay")
        if preload := manifest.preload:
            self.learner.submit(_call, "load_model", preload.folder, preload.id).result()
        self._save(pool)

    def __call__(self, name: str, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if name == "learn":
            raise RuntimeError("Only the learner learns. A workflow calls send_sample_data.")
        if name == "send_sample_data":
            return self._train(*args)
        if name == "save_model":
            return self.keep()
        args = (self.pool, str(self.steps)) if name == "load_model" else args
        return self.actor.submit(_call, name, *args).result()

    def _train(self, rows: np.ndarray) -> None:
        capacity = self.settings["replay_buffer_capacity"]
        self.buffer = [*self.buffer, *rows][-capacity:]
        if len(self.buffer) >= capacity * self.settings["preload_ratio"]:
            for _ in range(self.updates):
                drawn = self.rng.integers(len(self.buffer), size=self.settings["train_batch_size"])
                self.learner.submit(_learn, np.stack([self.buffer[n] for n in drawn])).result()
                self.steps += 1
            self._save(self.pool)

    def _save(self, folder: str) -> None:
        self.learner.submit(_call, "save_model", folder, str(self.steps)).result()

    def keep(self) -> None:
        """Save a model, if it has been trained.

        The platform keeps no model that it has not trained.
        """
        if self.steps:
            os.makedirs("ckpt", exist_ok=True)
            self._save("ckpt")
            files = [f"ckpt/model.ckpt-{self.steps}.pkl"]
            record = {"algorithm": self.settings["algo"], "model_file_path": files}
            Path(TRAINED).write_text(json.dumps(record), encoding="utf-8")


def main(folder: Path, episodes: int, updates: int) -> None:
    manifest = read_manifest(folder)
    env = _Env(dict(enumerate(generate_split("train", PUBLIC_MAPS), start=1)))
    env.limit = episodes
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    warnings.simplefilter("error", stand_ins.PlatformWarning)
    stand_ins.install(manifest.settings, "train")
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    # The simulator needs numba, but the platform has none for the package.
    numba, sys.modules["numba"] = sys.modules["numba"], None  # type: ignore[assignment]
    workflow, _ = stand_ins.locate(manifest.workflow), stand_ins.locate(manifest.agent)
    sys.modules["numba"] = numba
    with tempfile.TemporaryDirectory(prefix="tidyrl-job-") as pool:
        job = Job(manifest, pool, updates)
        with job.actor, job.learner:
            agent = stand_ins.build_agent(manifest.agent, _LOGGER, job)
            with suppress(StoppedError):
                workflow([env], [agent], _LOGGER, None)
            job.keep()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
