"""build-env: check the env, and write its spec and splits. The same config gives the same bytes."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.checkpoints.run_folder import PREVIEW, SPEC
from tidyrl.config.limits import check_fit, check_memory
from tidyrl.config.run import phase_envs
from tidyrl.core.errors import UserError
from tidyrl.core.seeding import Split
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.checks import saying_when
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.filters.chain import Chain
from tidyrl.envs.habits import Habits
from tidyrl.envs.task import Task, open_task
from tidyrl.support.files import write_json
from tidyrl.training.config import RunConfig


def build_env(
    config: RunConfig,
    folder: Path,
    parent: Checkpoint | None = None,
    factory: Callable[..., Any] | None = None,
) -> dict[str, Any]:
    """Write `folder`/env, and return what its spec.json holds."""
    habits = Habits(as_vectors=parent.habits.as_vectors if parent else ())
    task = open_task(config.env, None, factory, habits=habits)
    task = task.probed() if task.may_have_habits else task
    with saying_when(lambda: "In trying the env out"):
        with closing(task.bare("validation", 1)) as env:
            bare_spec = env.spec
        spec = Chain(config.env.filters, bare_spec, 1).spec
        check_fit(config, spec)
        check_memory(config, spec)
        _check_variants(config, task, bare_spec)

    (folder / "env").mkdir(parents=True, exist_ok=True)
    if (preview := task.write_splits(folder / "env")) is not None:
        Image.fromarray(preview.astype("uint8")).save(folder / PREVIEW)
    if not task.may_have_habits:  # Its splits are quicker to read than to make again.
        task = replace(task, folder=folder / "env").probed()
    facts = {
        "spec": asdict(spec),
        "bare_spec": asdict(bare_spec),
        "deterministic": not task.habits.not_replayable,
        "habits": asdict(task.habits),
        "packages": sorted(task.packages()),
    }
    write_json(folder / SPEC, facts)
    return facts


def _check_variants(config: RunConfig, task: Task, spec: EnvSpec) -> None:
    """Every split and phase: better now than hours into the run."""
    if config.train.phases and task.habits.vector and task.habits.not_replayable:
        raise UserError("train.phases needs a VectorEnv that starts single rows from their seeds.")
    variants: dict[str, tuple[EnvConfig, Split]] = {}
    if apart := task.makes_splits_apart():
        variants["The training env, beside validation's"] = (config.env, "train")
        variants["The test env"] = (config.env, "test")
    for number, settings in enumerate(phase_envs(config), start=1):
        variants[f"train.phases, phase {number}"] = (settings, "train" if apart else "validation")
    for name, (settings, split) in variants.items():
        try:
            with closing(replace(task, config=settings.in_one_process()).bare(split, 1)) as env:
                env.reset(np.ones(1, bool), np.zeros(1, np.int64))
                if env.spec != spec:
                    raise UserError("it changes the observations or the actions. They must stay.")
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
