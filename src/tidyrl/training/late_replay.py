"""Playing a run's late episodes again in a fresh copy of its env.

The probe sees only random play, before training. Anything that the env has come to depend on since,
such as its own curriculum, a cache or a file, makes these episodes go another way.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from tidyrl.algorithms.common.action_log import ActionLog
from tidyrl.algorithms.common.collector import Collector
from tidyrl.config.run_config import RunConfig
from tidyrl.core.protocols import Env, Policy, State
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.runner import Runner, play_steps
from tidyrl.envs.task import Task, hash_episodes
from tidyrl.envs.trace import Trace, Turns
from tidyrl.support.files import write_atomically
from tidyrl.support.state import encode_arrays
from tidyrl.training.validation import validation_rows

OUTSIDE_THE_RECORD = (
    "a fresh copy of the env does not play the run's late episodes as the run did. It may keep "
    "state over reset, or read a file, a cache or the clock"
)
# No further episode is replayed once they have this many steps, or this share of the run's.
STEPS, SHARE = 1000, 0.01


@dataclass
class LateReplay:
    task: Task
    config: RunConfig
    phases: Sequence[EnvConfig]
    collector: Collector
    # The hash of the first training episodes, from before the run.
    first_episodes: str
    # Closes the run's own envs, which may hold ports that the fresh copy needs.
    close_envs: Callable[[], None]

    def save(self, path: Path) -> None:
        """Keep the latest episodes in a file, since a resume loses the state that shaped them."""
        budget, arrays = max(STEPS, SHARE * self.collector.runner.steps), State()
        for number, episode in enumerate(self.collector.log.finished()):
            arrays |= {f"{number}.{name}": array for name, array in episode.items()}
            if (budget := budget - episode["lengths"][0]) <= 0:
                break
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, encode_arrays(arrays))

    def unprovable_reason(
        self, folder: Path, policy: Policy, validation: Turns | None
    ) -> str | None:
        """Why the run cannot be proved, if the episodes in `folder` or its last validation show it.

        Training cannot go on after this.
        """
        self.close_envs()
        try:
            is_alike = (
                hash_episodes(self.task, "train") == self.first_episodes
                and self._trains_alike(list(_saved_episodes(folder)))
                and (validation is None or self._validates_alike(policy, validation))
            )
        except Exception as error:  # An action may be illegal in an episode that went another way.
            return f"a fresh copy of the env failed on the run's late episodes, with {error!r}"
        return None if is_alike else OUTSIDE_THE_RECORD

    def _trains_alike(self, episodes: Sequence[State]) -> bool:
        if not episodes:
            return True
        task = replace(self.task, config=self.task.config.in_one_process())
        phases = [phase.in_one_process() for phase in self.phases]
        rows = self.config.env.num_envs if task.is_batched else 1  # A batch's size may round.
        with closing(task.make("train", rows, self.config.seed, phases)) as env:
            return all(_replays(env, episode) for episode in episodes)

    def _validates_alike(self, policy: Policy, turns: Turns) -> bool:
        count, trace = self.config.train.validation_episodes, Trace()
        with closing(self.task.make("validation", validation_rows(self.task, count))) as env:
            for _ in islice(play_steps(env, policy, count, trace=trace), STEPS // env.num_envs):
                pass
        # The last turn lacks any reset that would have followed it.
        first = turns.first_difference(trace.take().hashes[:-2])
        return first is None or not first[0]


def _replays(env: Env, episode: State) -> bool:
    """Whether an episode replays alike, in the env's first row."""
    state = {name: array.repeat(env.num_envs, array.ndim // 2) for name, array in episode.items()}
    return not ActionLog(Runner(env)).replay(state, np.arange(env.num_envs) == 0).any()


def _saved_episodes(folder: Path) -> Iterator[State]:
    for path in sorted(folder.glob("*.safetensors")):
        episodes: dict[str, State] = {}
        with suppress(SafetensorError):
            for key, array in load(path.read_bytes()).items():
                number, _, name = key.partition(".")
                episodes.setdefault(number, {})[name] = array
        yield from episodes.values()
