"""How an env's answers get into StepArrays, and back out as the values that Python code takes."""

from tidyrl.core.protocols import Env
from tidyrl.core.record import Record
from tidyrl.core.step import LIFE_LOST, RESTARTING, Action, Array, Observation, Step
from tidyrl.envs.in_place import EnvStages, StepArrays, stages_of
from tidyrl.envs.trace import Trace
from tidyrl.native.copies import Tape
from tidyrl.native.routine import Stage

Results = dict[str, Array]


class PythonDriver:
    """Calls an Env's methods. `totals` are the return and the length of each row's episode."""

    view: tuple[Observation, Array]
    step: Step

    def __init__(self, env: Env, now: StepArrays, totals: Results, trace: Trace | None) -> None:
        self.env, self.now, self.totals, self.trace = env, now, totals, trace
        self.resetting: list[Stage] = [self._reset]
        self.stepping: list[Stage] = [self._step]
        # These keep the results of the episodes that have just ended, and add them to the trace.
        self.reporting: list[Stage] = [self._report]
        self._results, self._record = list[Results](), Record()

    def _reset(self) -> None:
        self._show(*self.env.reset(self.now.starting.copy(), self.now.next_episodes.copy()))

    def _step(self) -> None:
        now, (discrete, continuous) = self.now, self.now.action
        self.step, record = step, _ = self.env.step(Action(discrete.copy(), continuous.copy()))
        self._show(step.observation, step.action_mask)
        now.reward[:] = step.reward
        now.terminated[:], now.truncated[:] = step.terminated, step.truncated
        if LIFE_LOST in step.info:
            now.life_lost[:] = step.info[LIFE_LOST]
        if RESTARTING in step.info:
            now.restarting[:] = step.info[RESTARTING]
        if record.totals:
            self._record |= record

    def _show(self, observation: Observation, action_mask: Array) -> None:
        self.view = observation, action_mask
        for name, array in self.now.observation.items():
            array[...] = observation[name]
        self.now.action_mask[...] = action_mask

    def _report(self) -> None:
        columns, done = self.totals | self.step.info, self.now.done
        names = (name for name in columns if name not in (LIFE_LOST, RESTARTING))
        self._results.append({name: columns[name][done] for name in names})
        if self.trace:
            self.trace.add(self._results[-1].values())

    def take_results(self) -> list[Results]:
        results, self._results = self._results, []
        return results

    def take_record(self) -> Record:
        record, self._record = self._record, Record()
        return record


class NativeDriver:
    """Drives an env that works in place. Values for Python are copied only on demand."""

    def __init__(
        self, stages: EnvStages, now: StepArrays, totals: Results, trace: Trace | None
    ) -> None:
        self.resetting, self.stepping, self.info = stages
        self.now, columns = now, totals | self.info
        self._tape = Tape(columns, now.done)
        self.reporting = [*self._tape.appending]
        if trace:
            self.reporting += trace.adding(columns.values(), now.done)

    @property
    def view(self) -> tuple[Observation, Array]:
        return _copies(self.now.observation), self.now.action_mask.copy()

    @property
    def step(self) -> Step:
        now = self.now
        action = Action(*(array.copy() for array in now.action))
        outcome = (array.copy() for array in (now.reward, now.terminated, now.truncated))
        return Step(action, *self.view, *outcome, _copies(self.info))  # type: ignore[call-arg, arg-type]

    def take_results(self) -> list[Results]:
        return self._tape.take()

    def take_record(self) -> Record:
        return Record()


def driver_for(
    env: Env, now: StepArrays, totals: Results, trace: Trace | None
) -> PythonDriver | NativeDriver:
    if stages := stages_of(env, now):
        return NativeDriver(stages, now, totals, trace)
    return PythonDriver(env, now, totals, trace)


def _copies(arrays: dict[str, Array]) -> dict[str, Array]:
    return {name: array.copy() for name, array in arrays.items()}
