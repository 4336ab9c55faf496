"""The settings that decide what a run learns, and those of the training loop."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal

from tidyrl import builtin
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, nested, setting
from tidyrl.core.requirements import Requirement, requirements_of
from tidyrl.envs.config import EnvConfig
from tidyrl.models.config import ModelConfig
from tidyrl.support.nested import from_json, to_json
from tidyrl.user_code.plugins import Named


@dataclass(frozen=True)
class Phase:
    # Training episodes that begin from this env step on have these env settings.
    step: int = field(metadata={"ge": 0})
    env: dict[str, Any]


@dataclass(frozen=True)
class TrainConfig:
    # Env steps to train for, rounded up to a whole iteration.
    total_steps: int = setting(100_000, ge=1, lt=10**12)
    # Env steps between validations; by default a tenth of the run. Each is also a checkpoint.
    validate_every: int | None = setting(None, ge=1)
    # Env steps between further checkpoints.
    checkpoint_every: int | None = setting(None, ge=1)
    # How many of the latest checkpoints keep their files, beside the best one.
    keep_last: int = setting(3, Role.NO_EFFECT, ge=1)
    # The disk budget in MB for earlier states, from which `reproduce` can retrain single segments.
    keep_mb: float = setting(64.0, Role.NO_EFFECT, ge=0, le=10**9)
    # Whether MLflow's copy of the run includes its replay buffer.
    upload_buffer: bool = setting(False, Role.NO_EFFECT)
    # Greedy episodes in each validation.
    validation_episodes: int = setting(16, ge=1, le=1_000_000)
    # The episode result that picks the best checkpoint; by default the task's score.
    # With a leading minus, as in -length, lower is better.
    best_by: str | None = None
    # Bounds on the means of episode results, as in "min_service>=0.95". Training aims at them, and
    # a checkpoint that meets them beats any that does not.
    require: tuple[str, ...] = setting((), Role.FIXED_ON_RESUME)
    # Stop once validation reaches this value of `best_by`.
    stop_at: float | None = None
    # Stop after this many validations without a new best.
    patience: int | None = setting(None, ge=1)
    # Whether to end by playing a few episodes, and saying why the score is poor, if it is.
    diagnose: bool = setting(True, Role.NO_EFFECT)
    # Changes to the env's settings over the run.
    phases: tuple[Phase, ...] = ()
    # What to call after each iteration and validation, each as `module:Class`.
    callbacks: tuple[Named, ...] = ()
    # By default the kernels take as many threads as prove quickest. torch takes one, since there
    # the count changes the bytes, and is in the fingerprint.
    threads: int | None = setting(None, ge=1, le=1024)
    # Under torchrun: the seconds for which a rank may keep the others waiting.
    rank_timeout: float = setting(900.0, Role.NO_EFFECT, ge=5)
    # A run to extend to a larger total_steps, from its final checkpoint.
    resume: str | None = setting(None, Role.PATH)
    # A run whose best weights this one starts from.
    init_from: str | None = setting(None, Role.PATH)
    # A rule whose clone it starts from: `module:function`, or one of the task's baselines.
    clone: str | None = None

    def __post_init__(self) -> None:
        requirements_of(self.require)
        if self.clone and self.init_from:
            raise UserError("train.clone and train.init_from are both set. Choose one.")

    @property
    def requirements(self) -> list[Requirement]:
        return requirements_of(self.require)

    @property
    def is_warm_start(self) -> bool:
        return bool(self.init_from or self.clone)

    @property
    def torch_threads(self) -> int:
        return self.threads or 1


@dataclass(frozen=True)
class RunConfig:
    """All that decides what a run learns. Checking adds the algorithm's own section."""

    # A preset in conf/task or conf/algo, or `module:Class`.
    task: str = setting(builtin.DEFAULT_TASK, Role.FIXED_ON_RESUME)
    algo: str = setting(builtin.DEFAULT_ALGO, Role.FIXED_ON_RESUME)
    # A file in conf/experiment, which is laid over those and names the method.
    experiment: str | None = None
    # Every random stream of a run is spawned from this.
    seed: int = setting(0, Role.FIXED_ON_RESUME, ge=0)
    device: Literal["cpu", "cuda"] = "cpu"

    env: EnvConfig = nested(EnvConfig, Role.FIXED_ON_RESUME)
    model: ModelConfig = nested(ModelConfig, Role.FIXED_ON_RESUME)
    train: TrainConfig = field(default_factory=TrainConfig)

    # The name of that section, and the algorithm as `module:Class`.
    section: ClassVar[str] = ""
    algorithm_name: ClassVar[str] = ""

    @property
    def algorithm(self) -> Any:
        """The algorithm's own settings."""
        return getattr(self, self.section)

    def plain(self, *keys: str) -> dict[str, Any]:
        """The named keys, or all, as JSON values, but for keys that are not text."""
        values = from_json(to_json(asdict(self)))
        return {key: values[key] for key in keys or values}

    def recorded(self) -> dict[str, Any]:
        """What a run's record holds of it."""
        names = ["task", "algo", "experiment"] if self.experiment else ["task", "algo"]
        values = self.plain(*names, "seed", "device", "env", "model", self.section, "train")
        if not self.train.require:
            del values["train"]["require"]
        return values
