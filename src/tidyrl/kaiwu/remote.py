"""An agent folder, played in a process of its own."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.core.errors import TidyError, UserError
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.vacuum.env import VacuumEnv
from tidyrl.envs.vacuum.kaiwu_env import env_obs_of
from tidyrl.envs.vacuum.sight import MOVES
from tidyrl.kaiwu.manifest import read_manifest

# Importing torch, or compiling on the first step, takes longer than thinking does.
START_SECONDS = 120


class RemoteAgent:
    """A Policy for an env of one row. It is told what the protocol tells, and nothing more."""

    memory_size = 0

    def __init__(
        self,
        folder: Path,
        env: VacuumEnv,
        timeout: float,
        bare: bool = False,
        python: str = sys.executable,
    ) -> None:
        self.manifest = read_manifest(folder)
        self.env, self.timeout, self.bare = env, timeout, bare
        self.episode, self.seconds, self.steps = -1, 0.0, 0
        self.reply: dict[str, Any] = {}
        # numba's, so that the folder stays as it is.
        self.cache = tempfile.TemporaryDirectory(prefix="tidyrl-arena-")
        self.process = subprocess.Popen(
            [
                python,
                "-BP",
                str(Path(__file__).with_name("host.py")),
                str(folder),
                json.dumps(self.manifest._asdict(), default=str),
                *(["--bare"] if bare else []),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OMP_NUM_THREADS": "1", "NUMBA_CACHE_DIR": self.cache.name, **os.environ},
        )
        self.lines: queue.Queue[bytes] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()
        if problem := self._receive("while starting", max(START_SECONDS, timeout))["problem"]:
            self.close()
            raise UserError(f"{folder}: {problem}. Add the weights that its code was trained with.")

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        game, maps = self.env.games[0], len(self.env.maps)
        self.episode += int(game.sight.step == 0)
        request = {
            "env_obs": env_obs_of(game, self.episode % maps + 1, maps),
            "detailed": self.bare,
        }
        assert self.process.stdin
        with suppress(OSError):  # `_receive` reports the death.
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
        when = f"at step {game.sight.step} of episode {self.episode}"
        self.reply = self._receive(
            when, self.timeout if self.steps else max(START_SECONDS, self.timeout)
        )
        if self.reply["action"] not in range(len(MOVES)):
            raise TidyError(
                f"The agent returned {self.reply['action']} {when}. Actions are 0 to 7."
            )
        self.seconds += self.reply["seconds"] if self.steps else 0
        self.steps += 1
        return Action.choice(np.array([self.reply["action"]])), memory

    @property
    def milliseconds_per_step(self) -> float:
        """The mean thinking time, less the first step, which may compile."""
        return 1000 * self.seconds / max(self.steps - 1, 1)

    def _listen(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(b"")

    def _receive(self, when: str, seconds: float) -> dict[str, Any]:
        try:
            line = self.lines.get(timeout=seconds)
        except queue.Empty:
            self.close()
            raise TidyError(f"The agent hung {when}: no answer in {seconds:g} s.") from None
        if not line:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)  # for its traceback
            self.close()
            raise TidyError(f"The agent crashed {when}, with exit code {self.process.returncode}.")
        return json.loads(line)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.cache.cleanup()
