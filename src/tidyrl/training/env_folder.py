"""Checking a run's env, and writing its spec and splits. The same config gives the same bytes."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image
from pydantic import TypeAdapter

from tidyrl.config.checking import phase_envs
from tidyrl.config.limits import check_fit, check_memory
from tidyrl.config.references import modules_named_in
from tidyrl.config.run_config import RunConfig
from tidyrl.core.errors import UserError
from tidyrl.core.results import WRAPPED_RETURN, metric_of
from tidyrl.core.seeding import SPLITS, Split
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.checks import saying_when
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.filters.chain import Chain
from tidyrl.envs.task import Task, hash_episodes, open_task
from tidyrl.envs.traits import EnvTraits
from tidyrl.provenance.file_use import FileUse
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_folder import PREVIEW, SPEC
from tidyrl.support.files import digest, read_json, sha256, write_json
from tidyrl.support.nested import to_json
from tidyrl.support.project import make_hidden_folder, project_root
from tidyrl.user_code import source


def build_env(
    config: RunConfig,
    folder: Path,
    parent: Checkpoint | None = None,
    factory: Callable[..., Any] | None = None,
) -> tuple[dict[str, Any], FileUse]:
    """Write `folder`/env. Returns what its spec.json holds, and the files that the env has used."""
    traits, use = parent.traits.of_weights() if parent else EnvTraits(), FileUse()
    with use.watching():
        task = open_task(config.env, None, factory, traits=traits)
        task = _as_first_probed(task.probed(), config) if task.needs_probing else task
        with saying_when(lambda: "In trying the env out"):
            with closing(task.make_unfiltered("validation", 1)) as env:
                bare_spec = env.spec
            spec = Chain(config.env.filters, bare_spec, 1).spec
            _check_score(config, task)
            check_fit(config, spec)
            check_memory(config, spec)
            _check_variants(config, task, bare_spec)
    episodes = {}
    if task.needs_probing:
        with use.watching(), saying_when(lambda: "In trying the env out"):
            episodes = {split: hash_episodes(task, split) for split in SPLITS}

    (folder / "env").mkdir(parents=True, exist_ok=True)
    if (preview := task.write_splits(folder / "env")) is not None:
        Image.fromarray(preview.astype("uint8")).save(folder / PREVIEW)
    if not task.needs_probing:  # Its splits are quicker to read than to make again.
        task = replace(task, folder=folder / "env").probed()
    facts = {
        "spec": asdict(spec),
        "bare_spec": asdict(bare_spec),
        "deterministic": not task.traits.not_replayable,
        "habits": asdict(task.traits),
        "packages": sorted(task.packages()),
    }
    if episodes and not task.traits.not_replayable:
        facts["episodes"] = episodes
    write_json(folder / SPEC, facts)
    return facts, use


def _as_first_probed(task: Task, config: RunConfig) -> Task:
    """Keep what random play first showed of an env that plays differently each time.

    Otherwise chance would give each command another identity for the same run.
    """
    if not task.traits.not_replayable or task.factory:
        return task
    settings = config.plain("task", "env")
    code = source.collect(modules_named_in(settings), with_library=False).files
    parent = config.train.resume or config.train.init_from
    key = digest([to_json(settings), parent, {path: sha256(text) for path, text in code.items()}])
    memo = make_hidden_folder(project_root()) / "surveys" / key
    memo.parent.mkdir(exist_ok=True)
    with FileLock(memo.parent / "lock"):
        if not memo.exists():
            write_json(memo, asdict(task.traits))
    first = TypeAdapter(EnvTraits).validate_python(read_json(memo))
    surveyed = ("precise", "flags", "only_wrappers_reward")
    return replace(task, traits=replace(task.traits, **{k: getattr(first, k) for k in surveyed}))


def _check_score(config: RunConfig, task: Task) -> None:
    is_wanted = metric_of(config.train.best_by or "") == WRAPPED_RETURN
    if is_wanted and not task.traits.has_wrapped_return:
        raise UserError(f"train.best_by: this env has no wrapper that gives a {WRAPPED_RETURN}.")


def _check_variants(config: RunConfig, task: Task, spec: EnvSpec) -> None:
    """Make the env of every split and phase, so that a mistake shows before training."""
    if config.train.phases and task.traits.vector and task.traits.not_replayable:
        raise UserError("train.phases needs a VectorEnv that starts single rows from their seeds.")
    variants: dict[str, tuple[EnvConfig, Split]] = {}
    if apart := task.makes_splits_apart():
        variants["The training env, beside validation's"] = (config.env, "train")
        variants["The test env"] = (config.env, "test")
    for number, settings in enumerate(phase_envs(config), start=1):
        variants[f"train.phases, phase {number}"] = (settings, "train" if apart else "validation")
    for name, (settings, split) in variants.items():
        try:
            with closing(
                replace(task, config=settings.in_one_process()).make_unfiltered(split, 1)
            ) as env:
                env.reset(np.ones(1, bool), np.zeros(1, np.int64))
                if env.spec != spec:
                    raise UserError("it changes the observations or the actions. They must stay.")
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
