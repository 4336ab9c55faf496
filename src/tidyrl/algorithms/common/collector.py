"""An agent living through one numbered training episode after another."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tidyrl.algorithms.common.action_log import ActionLog
from tidyrl.algorithms.common.ranges import Ranges
from tidyrl.core.protocols import Agent, Env, State
from tidyrl.core.record import Record
from tidyrl.core.results import episode_record
from tidyrl.core.step import Array
from tidyrl.envs.phases import past_last_phase, phase_offset
from tidyrl.envs.runner import Runner, Transition
from tidyrl.envs.trace import Trace
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.copies import copying
from tidyrl.native.counters import is_any
from tidyrl.native.routine import Routine, Stage, When

# Staggered rows fall into this many groups.
GROUPS = 4


class Collector:
    """Steps an env for an agent, and starts the next episode wherever one ends.

    Of N rows, row i plays the episodes i, N + i, 2N + i and so on, whatever the others do.
    """

    def __init__(self, env: Env, phase_starts: Sequence[int] = (), replays: bool = True) -> None:
        """Unless the env `replays`, loading a state restarts the running episodes."""
        self.replays, self.phase_starts = replays, np.array(phase_starts, np.int64)
        self.spec, self.num_envs, self.trace = env.spec, env.num_envs, Trace()
        self.runner = runner = Runner(env, self.trace)
        self.log, now = ActionLog(runner), runner.now
        self.started = np.zeros(env.num_envs, np.int64)  # how many episodes each row has begun
        self.ranges: Ranges | None = None
        # How many episodes had to be restarted, because their replay diverged.
        self.diverged = 0
        self._finished = list[Mapping[str, Array]]()
        numbers = (now.next_episodes, self.started, self.phase_starts, runner.step_count)
        # They start the next episode in the rows `now.starting`.
        self._restarting = [
            Call(_number_episodes, now.starting, *numbers),
            *runner.starting,
            *self.log.beginning,
        ]

    def collect(self, agent: Agent, steps: int) -> None:
        """Take this many steps in every row, with an agent that is written in Python."""
        self._agent = agent
        self.run(self._with_agent, steps)

    @cached_property
    def _with_agent(self) -> Routine:
        runner = self.runner

        def choose() -> None:
            runner.now.choose(self._agent.choose(*runner.driver.view, runner.now.first.copy()))

        return Routine(self.stepping([choose], [lambda: self._agent.observe(runner.driver.step)]))

    def stepping(self, choosing: Sequence[Stage], observing: Sequence[Stage]) -> list[Stage]:
        """One step of all rows, for an agent whose stages work on `runner.now`."""
        runner, log, now = self.runner, self.log, self.runner.now
        ending = [
            *log.finishing,
            *copying(now.starting, now.done),
            *self._restarting,
            runner.clock.lapping("env"),
        ]
        return [
            *(self.ranges.adding(now.observation) if self.ranges else ()),
            *choosing,
            *runner.stepping,
            *observing,
            *log.extending,
            runner.clock.lapping("acting"),
            When(Call(is_any, now.done), ending),
        ]

    def run(self, step: Routine, steps: int) -> None:
        self.begin()
        step.repeat(steps)

    def begin(self) -> None:
        """Start the first episodes. Call it before any stages of `stepping` run."""
        self.runner.clock.lap("update")
        if not self.started[0]:
            self._restart(np.ones(self.num_envs, bool))

    def stagger(self, steps: int) -> None:
        """Drop the first episode of group g's rows, if it has now lasted g times `steps`.

        Episodes of one length would stay in step, and each rollout show only one part of them.
        An env that cannot replay is left alone: it may be unable to restart a single row.
        """
        group = np.arange(self.num_envs) % GROUPS
        is_due = (self.started == 1) & (group > 0) & (self.runner.lengths == group * steps)
        if self.replays and is_due.any():
            self._restart(is_due)

    def play_together(self, agent: Agent) -> Iterator[Transition]:
        """Play the next episode to its end in every row. Nothing is left to replay after that."""
        episodes = self.started + phase_offset(self.phase_starts, self.runner.steps)
        self.started += 1
        self.runner.start(np.ones(self.num_envs, bool), np.full(self.num_envs, episodes.max()))
        Routine(self.log.beginning).run()
        note_step = Routine([*self.log.extending, *self.log.finishing])
        for transition in self.runner.play(agent):
            note_step.run()
            if transition.results:
                self._finished.append(transition.results)
            yield transition

    def take_record(self) -> Record:
        """What the env and its finished episodes have reported since the last call."""
        driver, finished, self._finished = self.runner.driver, self._finished, []
        return driver.take_record() | episode_record(finished + driver.take_results())

    def _restart(self, rows: Array) -> None:
        self.runner.now.starting[:] = rows
        Routine(self._restarting).run()

    def state_dict(self) -> State:
        runner = self.runner
        running = {"episodes": runner.episodes.copy(), "lengths": runner.lengths.copy()}
        return {
            "trail": running | self.log.state_dict(),
            "steps": runner.steps,
            "started": self.started.copy(),
            "diverged": self.diverged,
        } | ({"ranges": self.ranges.state_dict()} if self.ranges else {})

    def load_state_dict(self, state: State) -> None:
        self.diverged = state["diverged"]
        if self.ranges:
            self.ranges.load_state_dict(state.get("ranges", {}))
        self.started[:] = state["started"]
        if not self.started[0]:
            return
        # An extension may drop phases, whose episodes cannot go on.
        dropped = past_last_phase(self.phase_starts, state["trail"]["episodes"])
        with self.trace.paused():  # A replay is no new step.
            diverged = self.log.replay(state["trail"], ~dropped) if self.replays else ~dropped
            self.runner.steps = state["steps"]
            self.diverged += int(diverged.sum())
            if (restarting := diverged | dropped).any():
                self._restart(restarting)


@compiled
def _number_episodes(
    rows: Array, episodes: Array, started: Array, phase_starts: Array, steps: Array
) -> None:
    """Write each row's next episode into `episodes`, and count those of `rows` as started."""
    offset = phase_offset(phase_starts, steps[0])
    for row in range(len(rows)):
        episodes[row] = offset + started[row] * len(rows) + row
        started[row] += rows[row]
