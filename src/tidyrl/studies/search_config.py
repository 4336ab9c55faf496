"""A search's settings, which Hydra keeps under `hydra.sweeper`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from pydantic import TypeAdapter, ValidationError

from tidyrl.core.errors import UserError
from tidyrl.core.keys import setting
from tidyrl.support.console import warn

_SAMPLERS: dict[str, dict[str, Any]] = {
    # After only ten trials TPE goes by the one best, and gives a whole round its lucky choices.
    "tpe": {"_target_": "optuna.samplers.TPESampler", "n_startup_trials": 20},
    "random": {"_target_": "optuna.samplers.RandomSampler"},
    "grid": {"_target_": "optuna.samplers.BruteForceSampler"},
}


@dataclass(frozen=True)
class SearchConfig:
    # By dotted key: what to search, in Hydra's grammar for sweeps.
    params: dict[str, Any] | None = None
    # The settings to try in all. Raise it, and the same search carries on.
    n_trials: int = setting(20, ge=1, le=1000)
    # Trials run in rounds of ten, or of this many if that is more.
    n_jobs: int = setting(2, ge=1)
    # At each of these shares of a run, all but the best third of the trials are stopped.
    rungs: tuple[float, ...] = (0.3, 0.6)
    # The best trials that are trained again beside the untuned settings, and on how many seeds.
    finalists: int = setting(3, ge=1, le=100)
    final_seeds: int = setting(5, ge=1, le=100)
    # Optuna's own. By default the study is kept in optuna.db, in the search's folder.
    sampler: dict[str, Any] = field(default_factory=dict)
    storage: str | None = None
    study_name: str | None = None
    # train.best_by decides this.
    direction: str | None = None

    def __post_init__(self) -> None:
        if list(self.rungs) != sorted({share for share in self.rungs if 0 < share < 1}):
            raise ValueError("hydra.sweeper.rungs takes rising shares of a run, as in [0.3,0.6].")


def register_search() -> None:
    """Register the search as `hydra/sweeper=optuna`, in place of any plug-in's settings of that
    name.
    """
    Plugins.instance()
    store = ConfigStore.instance()
    defaults = {"defaults": ["_self_", {"sampler": "tpe"}], **asdict(SearchConfig())}
    store.store("optuna", defaults, group="hydra/sweeper")
    for name, sampler in _SAMPLERS.items():
        store.store(name, sampler | {"seed": 0}, group="hydra/sweeper/sampler")


def search_config(values: Mapping[str, Any]) -> SearchConfig:
    for key in sorted(values.keys() - {known.name for known in fields(SearchConfig)}):
        warn(f"hydra.sweeper.{key} has no effect.")
    try:
        return TypeAdapter(SearchConfig).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise UserError(str(first["ctx"]["error"])) from None
        remedy = first["msg"].replace("Input should", "it must")
        raise UserError(f"hydra.sweeper.{first['loc'][0]}={first['input']}: {remedy}.") from None
