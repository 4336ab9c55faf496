"""The base of every algorithm, ours and a user's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from tidyrl.algorithms.common.acting import CompiledPolicy
from tidyrl.algorithms.common.collector import Collector
from tidyrl.algorithms.common.gradient_step import TOTAL, GradientStep, Loss, first_not_finite
from tidyrl.algorithms.common.lagrangian import Lagrangian
from tidyrl.algorithms.common.optimisers import Adam, Optimiser
from tidyrl.compiler.eager import Leaks
from tidyrl.compiler.function import Compiler, Function
from tidyrl.core.errors import UserError
from tidyrl.core.group import Group
from tidyrl.core.protocols import Policy, State
from tidyrl.core.record import Record, metrics_of
from tidyrl.core.requirements import Requirement
from tidyrl.core.seeding import stream
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array
from tidyrl.envs.checks import BadValueError, saying_when
from tidyrl.envs.logs.episodes import Logs
from tidyrl.models.actor import Actor
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig
from tidyrl.models.determinism import seeded_torch
from tidyrl.models.inputs import Inputs, update_each
from tidyrl.support.stateful import Stateful, StateWatch
from tidyrl.user_code.plugins import Named, load_class

# The key of the running episodes in a checkpoint.
EPISODES = "experience"


@dataclass(frozen=True)
class Setup:
    """What an algorithm is given to work with."""

    model: Any  # what `build_model` made, on its device
    collector: Collector  # steps the training envs
    seed: int = 0
    total_steps: int = 1
    # The episode result that ranks policies.
    score: str = "return"
    # Whether the model has the weights of train.init_from or train.clone.
    warm_start: bool = False
    # The ranks that share the run.
    group: Group = field(default_factory=Group)
    # env.filters, and the spec of the env behind them.
    filters: Sequence[Named] = ()
    bare_spec: EnvSpec | None = None
    # train.require
    requirements: Sequence[Requirement] = ()
    compiler: Compiler = field(default_factory=Compiler)
    # Those of a task that has no simulator.
    logs: Logs | None = None
    # All that `optimiser` has made. Their metrics are logged after each iteration.
    optimisers: list[GradientStep] = field(default_factory=list)

    def compile(self, function: Callable[..., Any]) -> Function:
        """Compile a torch function into one that takes arrays or tensors, and gives arrays."""
        return self.compiler.function(function)

    def optimiser(
        self,
        trained: nn.Module | Iterable[Tensor] | Optimiser | list[Optimiser],
        loss: Loss,
        max_grad_norm: float | None = None,
    ) -> GradientStep:
        """Make a gradient step on `loss`. A module or some parameters are trained by Adam."""
        parts: list[Any] = (
            [trained] if isinstance(trained, nn.Module | Optimiser) else list(trained)
        )
        if not all(isinstance(part, Optimiser) for part in parts):
            parts = [Adam(trained if isinstance(trained, nn.Module) else parts)]
        return self.adopt(GradientStep(self.compiler, self.model, parts, loss, max_grad_norm))

    def adopt(self, step: GradientStep) -> GradientStep:
        self.optimisers.append(step)
        return step

    @cached_property
    def update_normaliser(self) -> Function:
        """Pools a batch of observations into the running statistics of `model.inputs`."""
        inputs = [module for module in self.model.modules() if isinstance(module, Inputs)]
        return self.compile(partial(update_each, inputs))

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
    """The base class of a learning method.

    The model and the running episodes are checkpointed for it, as is all in `checkpointed`.
    """

    @dataclass(frozen=True)
    class _NoSettings:
        pass

    # The dataclass of its settings, and their section: by default its own name in lower case.
    Config: ClassVar[type] = _NoSettings
    section: ClassVar[str] = ""
    # The file in conf/algo whose settings it starts from.
    preset: ClassVar[str] = ""
    # Whether it compares the scores of whole episodes, so that none may be cut short.
    whole_episodes: ClassVar[bool] = False
    # Whether a copy of it on every rank, given the same steps, would do the very same.
    shareable: ClassVar[bool] = False
    hooks: ClassVar[tuple[str, ...]] = (
        *("__init__", "learn", "build_model", "make_optimiser", "state_dict", "load_state_dict"),
    )

    def __init__(self, config: Any, setup: Setup) -> None:
        self.config, self.setup = config, setup
        self.model, self.collector = setup.model, setup.collector
        self._policy, self._layers = self.make_policy(), repr(self.model)

    @abstractmethod
    def learn(self) -> Mapping[str, float] | None:
        """Collect some steps and improve the model, once. Returns the metrics to log."""

    @classmethod
    def build_model(cls, config: Any, spec: EnvSpec, settings: ModelConfig, seed: int) -> Actor:
        return ActorCritic(spec, settings, seed)

    def make_optimiser(self, parameters: Iterable[Tensor]) -> Optimiser:
        return Adam(parameters)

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
        return self._policy

    def make_policy(self) -> Policy:
        """The policy for validation. An Actor with an `act` of its own is played as it is."""
        model = self.model
        if type(model).act is not Actor.act:
            return model
        return CompiledPolicy(self.setup.compiler, model, model.spec.action, model.memory_size)

    @property
    def diverged(self) -> int:
        return self.collector.diverged

    @property
    def seconds(self) -> Mapping[str, float]:
        return self.collector.runner.clock.seconds

    def iterate(self) -> Record:
        clock, before = self.collector.runner.clock, self.steps
        clock.start()
        with saying_when(lambda: f"At step {self.steps}"), self._watching():
            metrics = self.learn()
            of_losses = self.take_loss_metrics()
        clock.lap("update")
        if self.steps == before or not isinstance(metrics, Mapping | None):
            raise UserError(
                f"algo: {type(self).__name__}.learn must collect some steps, and return a dict of "
                "metrics or None."
            )
        return self.collector.take_record() | metrics_of(of_losses | dict(metrics or {}), "algo")

    def _watching(self) -> AbstractContextManager[Any]:
        """Watch a user's `learn` for arithmetic in torch, and for changes to what a trace has
        frozen.
        """
        compiler = self.setup.compiler
        if type(self).__module__.startswith("tidyrl."):
            return compiler.undisturbed()
        return nullcontext() if compiler.refusal or compiler.mode == "torch" else Leaks(compiler)

    def in_section(self, name: str) -> str:
        """A metric's name, in the algorithm's folder if it has none."""
        return name if "/" in name else f"{self.section or type(self).__name__.lower()}/{name}"

    def take_loss_metrics(self, blame: Callable[[], str] = str) -> dict[str, Array]:
        """Take the metrics of all optimisers. `blame` says more of a loss that is not finite."""
        metrics: dict[str, Array] = {}
        for step in self.setup.optimisers:
            own = step.take_metrics()
            if name := first_not_finite(own):
                key = self.in_section("lr").replace("/", ".")
                raise BadValueError(
                    f"{name} is NaN or infinite{blame()}. Lower {key}, or check the size of the "
                    "rewards and of the observations"
                )
            metrics |= {self.in_section(name): own[name] for name in own if name != TOTAL}
        return metrics

    @property
    def refusal(self) -> str | None:
        return self.setup.compiler.refusal

    def adaptations(self) -> dict[str, str]:
        return {}

    def validate_on_logs(self) -> dict[str, float]:
        """Measure the model on held-out logs, where a task has no simulator to play in."""
        raise NotImplementedError

    def check_traces(self) -> None:
        self.setup.compiler.check()

    def weights(self) -> dict[str, Array]:
        return self.model.weights()

    def training_state(self) -> State:
        return {EPISODES: self.collector.state_dict()} | self.state_dict()

    def restore(self, weights: dict[str, Array], state: State) -> None:
        self.model.load_weights(weights)
        self.load_state_dict(state)
        self.collector.load_state_dict(state[EPISODES])

    def watch(self) -> StateWatch:
        """Check the built algorithm, and return a watch on any state that a resume would lose."""
        name = f"algo: {type(self).__name__}"
        if not hasattr(self, "setup"):
            raise UserError(f"{name}.__init__ must call super().__init__(config, setup).")
        if repr(self.model) != self._layers:
            raise UserError(f"{name}.__init__ changes the model's layers. Do that in build_model.")
        if EPISODES in self.checkpointed:
            raise UserError(f"{name}: checkpoints use the name {EPISODES}. Choose another.")
        return StateWatch(
            self, "algo", saved_apart=("config", "setup", "model", "collector", "_policy")
        )


def ranges_in(state: State) -> dict[str, Array]:
    """The range of each observation in a checkpoint's training, if it has kept one."""
    return dict(state.get(EPISODES, {}).get("ranges", {}))


def algorithm_class(name: str) -> type[Algorithm]:
    return load_class(name, "algo", Algorithm)


def seeded_model(name: str, config: Any, spec: EnvSpec, settings: ModelConfig, seed: int) -> Actor:
    """Build the model of the algorithm `name`, whose own section is `config`."""
    algorithm = algorithm_class(name)
    with seeded_torch(stream(seed, "initial weights")):
        model = algorithm.build_model(config, spec, settings, seed)
    if not isinstance(model, Actor):
        raise UserError(f"algo: {name}.build_model must return an Actor.")
    return model.eval()
