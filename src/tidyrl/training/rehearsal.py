"""Finding out whether a run compiles, by running its algorithm briefly with nothing computed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidyrl.algorithms.algorithm import Algorithm, Setup, algorithm_class
from tidyrl.algorithms.common.collector import Collector
from tidyrl.compiler.function import Compiler
from tidyrl.compiler.graph import UnsupportedError
from tidyrl.config.run_config import RunConfig
from tidyrl.core.record import Record
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.capabilities import logs_of
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import Task
from tidyrl.support.console import silenced
from tidyrl.training.assembly import build_algorithm, build_first_model

# It goes on until every optimiser has taken a step, or for this many iterations.
_ITERATIONS, _EPISODE = 8, 3


class Arithmetic(NamedTuple):
    # Whether its functions are compiled, and why torch does any of the arithmetic, if it does.
    compiles: bool
    refusal: str | None = None


class _StandIn:
    """An Env that shows ones, since a slow or a real one must not be stepped for this."""

    def __init__(self, spec: EnvSpec, rows: int, results: Sequence[str]) -> None:
        self.spec, self.num_envs, self.results = spec, rows, results
        self.left = np.zeros(rows, int)

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        self.left[rows] = _EPISODE
        return self._view()

    def _view(self) -> tuple[Observation, Array]:
        arrays, rows = self.spec.observations.items(), self.num_envs
        seen = {name: np.ones((rows, *array.shape), array.dtype) for name, array in arrays}
        return seen, np.ones((rows, self.spec.action.choices), bool)

    def step(self, action: Action) -> tuple[Step, Record]:
        self.left -= 1
        reward, ends = np.zeros(self.num_envs, np.float32), self.left == 0
        return Step(
            action, *self._view(), reward, ends & False, ends, dict.fromkeys(self.results, reward)
        ), Record()

    def render(self, row: int) -> None:
        return None

    def close(self) -> None:
        pass


def rehearse(config: RunConfig, spec: EnvSpec, bare_spec: EnvSpec, task: Task) -> Arithmetic:
    """Run the algorithm briefly with nothing computed, from near the run's end, after any warming
    up.
    """
    compiler = Compiler("rehearsal")
    with silenced():
        model = build_first_model(config, spec, compiler)
        if config.device != "cpu" or not getattr(config.algorithm, "fast_path", True):
            return Arithmetic(compiles=False)
        requirements = config.train.requirements
        results = [task.score, *(requirement.name for requirement in requirements)]
        env, other = (_StandIn(spec, config.env.num_envs, results) for _ in range(2))
        collector, total = Collector(env), config.train.total_steps
        setup = Setup(
            *(model, collector, config.seed, total, task.score),
            filters=config.env.filters,
            bare_spec=bare_spec,
            requirements=requirements,
            compiler=compiler,
            logs=logs_of(task),
        )
        learner = build_algorithm(config, setup)
        collector.runner.steps = max(total - 1, getattr(config.algorithm, "learning_starts", 0))
        try:
            _run(learner, other)
        except UnsupportedError as error:
            return Arithmetic(False, str(error))
    if not (
        setup.optimisers
        or algorithm_class(config.algorithm_name).learn.__module__.startswith("tidyrl.")
    ):
        return Arithmetic(
            True, compiler.refusal or f"{type(learner).__name__}, which has no setup.optimiser"
        )
    return Arithmetic(True, compiler.refusal)


def _run(learner: Algorithm, env: _StandIn) -> None:
    """Iterate until every optimiser has stepped.

    Any other error is either the stand-in's doing, or will come again in training.
    """
    try:
        next(play_steps(env, learner.policy, 1))
        for _ in range(_ITERATIONS):
            learner.iterate()
            if all(optimiser.has_run for optimiser in learner.setup.optimisers):
                break
    except UnsupportedError:
        raise
    except Exception:
        return
