"""train: one run, DVC's stage, a sweep, or one of the ranks that torchrun has started.

torch is imported only once the config has been checked, so that a mistake is refused at once.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tidyrl.config.limits import check_standalone, say_overrides
from tidyrl.config.overrides import as_tree
from tidyrl.config.yaml_files import out_of_date, read_params, read_yaml
from tidyrl.core.errors import UserError
from tidyrl.loading.configs import for_training
from tidyrl.support.nested import differences, flatten
from tidyrl.tracking.client_process import client_beside

# Where the ranks meet, if not at torchrun's store.
INIT_METHOD = "TIDYRL_INIT_METHOD"


def train(arguments: Sequence[str], resolved: Path | None, multirun: bool) -> None:
    if _is_launched():
        if multirun:
            raise UserError("torchrun shares one run among its ranks. Leave out --multirun.")
        _train_as_rank(arguments, resolved)
    elif multirun:
        from tidyrl.studies.multirun import sweep

        sweep(arguments)
    else:
        with client_beside() as client:
            _train(as_tree(arguments), resolved, client=client)


def _train(cli_overrides: dict[str, Any], resolved: Path | None, **options: Any) -> None:
    """Train one run. The `options` go to its Job."""
    composed = for_training(cli_overrides)
    if resolved is None:
        check_standalone(composed)
    from tidyrl.training import session
    from tidyrl.training.job import Job

    if resolved is None:
        job = Job.standalone(composed, **options)
    else:
        stamp, overrides = _read_stage_file(resolved)
        job = Job(overrides=overrides, resolved=(resolved, stamp), log_model=False, **options)
    session.train(composed.config, job)


def _read_stage_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The stamp and the overrides in build-env's file, which must be up to date."""
    from tidyrl.loading.stage_files import training_settings

    written = read_yaml(path)
    stamp, own = written.pop("stamp", {}), written.pop("overrides", {})
    if stale := differences(written, training_settings(for_training(own).config)):
        raise UserError(out_of_date(path, ", ".join(stale)))
    say_overrides(overrides := flatten(read_params() | own))
    return stamp, overrides


def _is_launched() -> bool:
    meeting_place = {"MASTER_ADDR", INIT_METHOD} & os.environ.keys()
    return bool(meeting_place) and "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def _train_as_rank(arguments: Sequence[str], resolved: Path | None) -> None:
    """Join the other ranks before anything else, so that they hear of any mistake of this one."""
    from tidyrl.envs.watch import Indices
    from tidyrl.training.distributed import joined
    from tidyrl.training.ranks import train_as_follower

    with joined(os.environ.get(INIT_METHOD, "env://")) as group:
        Indices.first, Indices.stride = group.rank, group.size
        if group.rank:
            train_as_follower(as_tree(arguments), group)
        else:
            _train(as_tree(arguments), resolved, group=group)
