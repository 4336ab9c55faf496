"""The roles in a training run."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from tidyrl.core.record import Record
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation, Step

# Nested dicts and lists, whose leaves are arrays or JSON values.
State: TypeAlias = dict[str, Any]


class Env(Protocol):
    """A batch of environments. An episode follows from its number and its actions alone."""

    spec: EnvSpec
    num_envs: int

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        """Start episode `episodes[i]` in each row where `rows[i]`, and leave the others alone.

        Returns the observations and legal-action masks of all rows.
        """

    def step(self, action: Action) -> tuple[Step, Record]:
        """Advance every running row. This never resets.

        A row that has ended, or has not started, stands still: it ignores its action, earns
        nothing and raises no flag. The arrays returned are the caller's to keep.
        """

    def render(self, row: int) -> Array | None:
        """An RGB picture of one row, if the env can draw."""

    def close(self) -> None: ...


class Policy(Protocol):
    @property
    def memory_size(self) -> int:
        """The width of a row of memory, which is zero at the start of an episode."""

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        """Actions and new memory: sampled with `rng`, greedy without."""


class Agent(Protocol):
    """Whoever acts in an env's rows. Unlike a Policy, it keeps its own memory, and may learn."""

    def choose(self, observation: Observation, action_mask: Array, first: Array) -> Action:
        """Choose the actions. `first` marks the rows whose episode begins with this observation."""

    def observe(self, step: Step) -> None:
        """Take the outcome of the last choice."""


class Learner(Protocol):
    """All that the training loop knows of an algorithm."""

    @property
    def steps(self) -> int:
        """Env steps so far."""

    @property
    def diverged(self) -> int:
        """How many episodes were restarted, because the env did not replay them exactly."""

    @property
    def model(self) -> Policy: ...

    @property
    def policy(self) -> Policy:
        """What validation plays: the model, compiled where it can be."""

    @property
    def seconds(self) -> Mapping[str, float]:
        """How the last iteration's time was split between `env`, `acting` and `update`."""

    def iterate(self) -> Record:
        """Gather experience and improve the policy, once."""

    @property
    def refusal(self) -> str | None:
        """The first arithmetic that the compiler has left to torch."""

    def adaptations(self) -> dict[str, str]:
        """What it has chosen for itself in this env, by the key that allows it."""

    def check_traces(self) -> None:
        """Raise if anything compiled has gone stale since the last call."""

    def weights(self) -> dict[str, Array]:
        """The model: all that acting needs."""

    def training_state(self) -> State:
        """All state but the weights that training needs to carry on exactly."""

    def restore(self, weights: dict[str, Array], state: State) -> None: ...


class Tracker(Protocol):
    """Receives a run's metrics and files."""

    def write(self, step: int, values: dict[str, float]) -> None: ...

    def write_file(self, step: int, name: str, data: bytes) -> None: ...
