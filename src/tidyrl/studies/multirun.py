"""`tidyrl train -m`: a grid or a search, whose jobs Hydra's launcher runs."""

import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hydra.core.override_parser.types import Override

from tidyrl.config.overrides import parse
from tidyrl.config.presets import SPACE, check_choice
from tidyrl.core.errors import UserError
from tidyrl.studies.grid import any_valid_config, grid_jobs, run_grid
from tidyrl.studies.launcher import Launcher
from tidyrl.studies.search_config import search_config
from tidyrl.studies.sweep import Sweep
from tidyrl.support.console import say
from tidyrl.support.files import digest

# Where the jobs run, and how many of them there are, does not make it another sweep.
_SAME_SWEEP = re.compile(r"\+*hydra[./](launcher|sweeper\.(n_trials|finalists|final_seeds))")


def sweep(arguments: Sequence[str]) -> None:
    cli_overrides = [parse(argument, sweeping=True) for argument in arguments]
    key = digest(sorted(line for line in arguments if not _SAME_SWEEP.match(line)))[:12]
    out = next(
        (override.value() for override in cli_overrides if override.key_or_group == "out"), None
    )
    folder = Path(os.path.expanduser(str(out or f"outputs/sweep_{key}")))
    launcher = Launcher(for_hydra(cli_overrides), folder)
    overrides = for_jobs(cli_overrides, launcher)
    varied = ", ".join(
        override.key_or_group for override in overrides if override.is_sweep_override()
    )

    @contextmanager
    def started(kind: str, threads: int) -> Iterator[Sweep]:
        from tidyrl.tracking.store import Store
        from tidyrl.tracking.sweeps import sweep_run

        name = f"{kind} over {varied}" if varied else kind
        with sweep_run(key, name, arguments, folder) as run_id:
            say(f"Sweep {run_id}, in {folder}\nTo see it: {Store().url_of(run_id)}")
            yield Sweep(run_id, folder, launcher, threads)

    if launcher.is_search:
        if not importlib.util.find_spec("optuna"):
            raise UserError("A search needs Optuna. Install tidyrl with the optuna extra.")
        from tidyrl.studies.search import run_search
        from tidyrl.studies.search_plan import plan_search

        plan = plan_search(overrides, search_config(launcher.sweeper))
        with started("search", plan.config.train.torch_threads) as search:
            run_search(search, plan)
    else:
        jobs = grid_jobs(overrides)
        with started("sweep", any_valid_config(jobs).train.torch_threads) as grid:
            run_grid(grid, jobs)


def for_hydra(cli_overrides: Sequence[Override]) -> list[str]:
    spaces = [str(override.value()) for override in cli_overrides if override.key_or_group == SPACE]
    for name in spaces:
        check_choice(SPACE, name)
    own = [str(override.input_line) for override in cli_overrides if override.is_hydra_override()]
    return [*(f"+{SPACE}={name}" for name in spaces), *own]


def for_jobs(cli_overrides: Sequence[Override], launcher: Launcher) -> list[Override]:
    """The jobs' overrides: those of a space's file, and then the command line's, which replace
    them.
    """
    in_file = [
        parse(f"{key}={'null' if value is None else value}", sweeping=True)
        for key, value in (launcher.sweeper.get("params") or {}).items()
    ]
    by_key = {override.key_or_group: override for override in [*in_file, *cli_overrides]}
    return [
        override
        for key, override in by_key.items()
        if key not in ("out", SPACE) and not override.is_hydra_override()
    ]
