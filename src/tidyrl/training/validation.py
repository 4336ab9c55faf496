"""Playing the validation episodes, greedily."""

from collections.abc import Callable, Iterator, Sized
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from itertools import takewhile

from tidyrl.algorithms.common.collector import Collector
from tidyrl.core.protocols import Env, Policy
from tidyrl.core.record import Record
from tidyrl.core.results import episode_record, means_of
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import Task
from tidyrl.envs.trace import Trace
from tidyrl.evaluation.episodes import ROWS, counted, tabulate, warn_of_missing
from tidyrl.support.console import warn
from tidyrl.support.progress import Progress

# Only a validation that takes longer than this shows its progress.
QUIET_SECONDS = 10


class Validator:
    def __init__(
        self,
        borrow_env: Callable[[], AbstractContextManager[Env]],
        episodes: int,
        signals: Sized = (),
    ) -> None:
        """A validation is abandoned as soon as any of `signals` has arrived."""
        self.borrow_env, self.episodes, self.signals = borrow_env, episodes, signals
        self.warn_once, self.trace = cache(warn), Trace()
        # Each is given the means of every validation that is completed.
        self.listeners: list[Callable[[dict[str, float]], None]] = []

    def means(self, policy: Policy) -> dict[str, float] | None:
        """The mean of each episode result, unless it was abandoned."""
        progress = Progress("Validating", self.episodes, "episodes", QUIET_SECONDS, bar=False)
        with self.borrow_env() as env, progress:
            played = counted(play_steps(env, policy, self.episodes, trace=self.trace), progress)
            table = tabulate(takewhile(lambda _: not self.signals, played), self.episodes)
        if self.signals:
            self.trace.clear()
            return None
        warn_of_missing(table, self.warn_once)
        means = means_of(episode_record([table], prefix=""))
        for listener in self.listeners:
            listener(means)
        return means


class LogsValidator(Validator):
    """Validates without a simulator: the learner measures itself on the held-out logs."""

    def __init__(self, measure: Callable[[], dict[str, float]]) -> None:
        self.measure, self.trace, self.listeners = measure, Trace(), []

    def means(self, policy: Policy) -> dict[str, float]:
        return self.measure()


def validation_rows(task: Task, episodes: int) -> int:
    return task.rows(min(episodes, ROWS))


@contextmanager
def beside_training(collector: Collector, make: Callable[[], Env]) -> Iterator[Env]:
    """A new env for one validation, so that no state is left in it from the one before."""
    with closing(make()) as env:
        yield env
    # If an env is not deterministic, nothing shows whether its copies share one simulator.
    if collector.num_envs == 1 and not collector.replays:
        collector.load_state_dict(collector.state_dict())


@contextmanager
def in_place_of_training(collector: Collector, make: Callable[[], Env]) -> Iterator[Env]:
    """Close the training env meanwhile. Its episodes then come back as they do on a resume."""
    state = collector.state_dict()
    collector.runner.env.close()
    with closing(make()) as env:
        yield env
    collector.load_state_dict(state)


class Reopened:
    """An env of which no second copy may be alive.

    After `close`, the next `reset` makes it anew.
    """

    def __init__(self, make: Callable[[], Env]) -> None:
        self.make, self.env, self.is_open = make, make(), True
        self.spec, self.num_envs = self.env.spec, self.env.num_envs

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        if not self.is_open:
            self.env, self.is_open = self.make(), True
        return self.env.reset(rows, episodes)

    def step(self, action: Action) -> tuple[Step, Record]:
        return self.env.step(action)

    def render(self, row: int) -> Array | None:
        return self.env.render(row)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.env.close()
