"""The base of every algorithm, ours and a user's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tidyrl.algorithms.common.collector import Collector
from tidyrl.algorithms.common.compiled_policy import CompiledPolicy, draw_weights
from tidyrl.algorithms.common.lagrangian import Lagrangian
from tidyrl.algorithms.config import can_compile
from tidyrl.core.errors import UserError
from tidyrl.core.group import Group
from tidyrl.core.protocols import Policy, State
from tidyrl.core.record import Record, metrics_of
from tidyrl.core.requirements import Requirement
from tidyrl.core.seeding import stream
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array
from tidyrl.envs.checks import saying_when
from tidyrl.models.actor import Actor
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig
from tidyrl.support.plugins import Named, load_class
from tidyrl.support.stateful import Stateful, StateWatch

# The key of the running episodes in a checkpoint.
_EPISODES = "experience"


@dataclass(frozen=True)
class Setup:
    """What an algorithm is given to work with."""

    model: Any  # what `build_model` made, on its device
    collector: Collector  # steps the training envs
    seed: int = 0
    total_steps: int = 1
    # The episode result that ranks policies.
    score: str = "return"
    # Whether the model has the weights of train.init_from.
    warm_start: bool = False
    # The ranks that share the run.
    group: Group = field(default_factory=Group)
    # env.filters, and the spec of the env behind them.
    filters: Sequence[Named] = ()
    bare_spec: EnvSpec | None = None
    # train.require
    requirements: Sequence[Requirement] = ()

    @cached_property
    def lagrangian(self) -> Lagrangian | None:
        """What a learner needs to train towards the requirements, if there are any."""
        if not self.requirements:
            return None
        return Lagrangian(self.requirements, self.collector.runner, self.total_steps)

    def rng(self, purpose: str) -> np.random.Generator:
        """A random stream of its own for each purpose, from the run's seed."""
        return stream(self.seed, purpose)


class Algorithm(Stateful, ABC):
    """The model and the running episodes are checkpointed for it, as is all in `checkpointed`."""

    @dataclass(frozen=True)
    class _NoSettings:
        pass

    # The dataclass of its settings, and their section: by default its own name in lower case.
    Config: ClassVar[type] = _NoSettings
    section: ClassVar[str] = ""
    # Whether it compares the scores of whole episodes, so that none may be cut short.
    whole_episodes: ClassVar[bool] = False
    # Whether a copy of it on every rank, given the same steps, would do the very same.
    shareable: ClassVar[bool] = False
    hooks: ClassVar[tuple[str, ...]] = (
        *("__init__", "learn", "build_model", "state_dict", "load_state_dict"),
    )

    def __init__(self, config: Any, setup: Setup) -> None:
        self.config, self.setup = config, setup
        self.model, self.collector = setup.model, setup.collector

    @abstractmethod
    def learn(self) -> Mapping[str, float] | None:
        """Collect some steps and improve the model, once. Returns the metrics to log."""

    @classmethod
    def build_model(cls, config: Any, spec: EnvSpec, settings: ModelConfig, seed: int) -> Actor:
        model = ActorCritic(spec, settings, seed)
        if can_compile(settings, spec, "cpu"):
            draw_weights(model, stream(seed, "initial weights"))
        return model

    @classmethod
    def prepare(cls, config: Any) -> None:
        """Load any code that its settings name, so that a mistake shows before the run starts."""

    @property
    def steps(self) -> int:
        """Env steps so far."""
        return self.collector.runner.steps

    @property
    def progress(self) -> float:
        """From 0 at the run's first step to 1 at its last."""
        return min(self.steps / self.setup.total_steps, 1)

    # The rest makes it a Learner.

    @property
    def policy(self) -> Policy:
        return self.model

    @property
    def diverged(self) -> int:
        return self.collector.diverged

    @property
    def seconds(self) -> Mapping[str, float]:
        return self.collector.runner.clock.seconds

    def iterate(self) -> Record:
        clock, before = self.collector.runner.clock, self.steps
        clock.start()
        with saying_when(lambda: f"At step {self.steps}"):
            metrics = self.learn()
        clock.lap("update")
        if self.steps == before or not isinstance(metrics, Mapping | None):
            raise UserError(
                f"algo: {type(self).__name__}.learn must collect some steps, and return a dict of "
                "metrics or None."
            )
        return self.collector.take_record() | metrics_of(metrics or {}, "algo")

    def weights(self) -> dict[str, Array]:
        return self.model.weights()

    def training_state(self) -> State:
        return {_EPISODES: self.collector.state_dict()} | self.state_dict()

    def restore(self, weights: dict[str, Array], state: State) -> None:
        self.model.load_weights(weights)
        self.load_state_dict(state)
        self.collector.load_state_dict(state[_EPISODES])

    def watch(self) -> StateWatch:
        """Call it once the algorithm is built."""
        name = f"algo: {type(self).__name__}"
        if not hasattr(self, "setup"):
            raise UserError(f"{name}.__init__ must call super().__init__(config, setup).")
        if isinstance(self.policy, CompiledPolicy) and not self.model.is_stock():
            raise UserError(f"{name}.__init__ changes the model's layers. Do that in build_model.")
        if _EPISODES in self.checkpointed:
            raise UserError(f"{name}: checkpoints use the name {_EPISODES}. Choose another.")
        return StateWatch(self, "algo", saved_apart=("config", "setup", "model", "collector"))


def ranges_in(state: State) -> dict[str, Array]:
    """What a checkpoint's training has seen. It is empty for an earlier release's, or a clone's."""
    return dict(state.get(_EPISODES, {}).get("ranges", {}))


def algorithm_class(name: str) -> type[Algorithm]:
    return load_class(name, "algo", Algorithm)
