"""Running a sweep's jobs with Hydra's launcher: in turn, side by side, or on a cluster."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from tidyrl.config.layers import composing, search_path
from tidyrl.config.overrides import parse
from tidyrl.core.errors import UserError
from tidyrl.studies.search_config import register_search
from tidyrl.support.cores import cores_at_hand
from tidyrl.support.signals import stop_with_parent

T = TypeVar("T")
_REQUEUES = 100


class Launcher:
    def __init__(self, arguments: Sequence[str], folder: Path) -> None:
        """`arguments` are those that configure Hydra, and `folder` is the sweep's."""
        register_search()
        logs = parse(f"out={folder / '.hydra'}").get_value_element_as_str()
        quiet = ["hydra/job_logging=none", "hydra.output_subdir=null", f"hydra.sweep.dir={logs}"]
        self._arguments = [*quiet, search_path(), *arguments]
        try:
            with composing():
                self._choices = (settings := self._compose([]).hydra).runtime.choices
                self.sweeper = cast(
                    dict[str, Any], OmegaConf.to_container(settings.sweeper, resolve=True)
                )
        except UserError as error:
            needs_extra = "hydra/launcher/submitit" in str(error)
            raise UserError("Slurm needs the slurm extra.") if needs_extra else error from None
        if self._choices["hydra/sweeper"] not in ("basic", "optuna"):
            raise UserError("hydra/sweeper: use basic for a grid, or optuna for a search.")

    @property
    def is_search(self) -> bool:
        return bool(self._choices["hydra/sweeper"] == "optuna")

    def run(self, jobs: Mapping[str, Callable[[], T]], threads: int) -> list[T]:
        """Run the jobs, which are by a name for Hydra's log. Each takes this many threads."""
        calls, pid, kind = list(jobs.values()), os.getpid(), self._choices["hydra/launcher"]

        def tidyrl(_: DictConfig) -> T:
            if kind == "joblib" and os.getpid() != pid:
                stop_with_parent(pid)
            return calls[HydraConfig.get().job.num]()

        with composing():
            config = self._compose(self._defaults(threads))
            callbacks = Callbacks(config)
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=HydraContext(GlobalHydra.instance().config_loader(), callbacks),
                task_function=tidyrl,
                config=config,
            )
            shared = list(config.hydra.overrides.task)
            callbacks.on_multirun_start(config=config, config_name="config")
            returns = launcher.launch([[*shared, f"++job='{name}'"] for name in jobs], 0)
            callbacks.on_multirun_end(config=config, config_name="config")
        return [job.return_value for job in returns]

    def _compose(self, defaults: Sequence[str]) -> DictConfig:
        overrides = [*defaults, *self._arguments, "hydra.mode=MULTIRUN"]
        return hydra.compose("config", overrides, return_hydra_config=True)

    def _defaults(self, threads: int) -> list[str]:
        """Default settings for a launcher that the command line chose.

        One that a file chose has its own.
        """
        by_choice = {
            "hydra/launcher=joblib": f"hydra.launcher.n_jobs={max(cores_at_hand() // threads, 1)}",
            "hydra/launcher=submitit_slurm": f"hydra.launcher.max_num_timeout={_REQUEUES}",
        }
        return [default for choice, default in by_choice.items() if choice in self._arguments]
