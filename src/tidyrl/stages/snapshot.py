"""Recording what a run starts from, before its first step."""

import os
import uuid
from collections.abc import Callable, Collection, Mapping
from inspect import getattr_static
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tidyrl import builtin
from tidyrl.checkpoints.checkpoint import Checkpoint, acting_settings, habits_in
from tidyrl.checkpoints.run_folder import PREVIEW, SPEC, DataSet, Provenance, RunFolder, data_of
from tidyrl.config.limits import hooks_of
from tidyrl.config.references import modules_named_in, references
from tidyrl.config.run import phase_envs
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.probe import OTHER_EPISODES
from tidyrl.envs.task import open_task
from tidyrl.provenance import machine
from tidyrl.provenance.data import (
    check_declared,
    describe_data,
    described,
    explain_changes,
)
from tidyrl.provenance.data_names import names_in_code
from tidyrl.provenance.file_use import FileUse
from tidyrl.provenance.own_code import doubt_about, find_own_code, unrecorded
from tidyrl.stages.build_env import build_env
from tidyrl.support import source
from tidyrl.support.console import say
from tidyrl.support.files import (
    hash_file,
    hash_folder,
    read_json,
    relative_path,
    sha256,
    write_files,
)
from tidyrl.support.nested import to_json
from tidyrl.support.project import out_folder
from tidyrl.training.callbacks import load_callbacks
from tidyrl.training.config import RunConfig

IN_MEMORY = "its env was a Python object that no module defines"
_SPEC = Path(SPEC).name


def describe_run(
    config: Config,
    folder: Path,
    parent: Checkpoint | None,
    factory: Callable[..., Any] | None = None,
) -> tuple[Provenance, dict[str, bytes]]:
    """Write `folder`/env, and return the run's record without its machine, and its source."""
    from tidyrl.training.rehearsal import rehearse

    check_declared(config.env)
    if parent and config.train.resume and (changes := explain_changes(data_of(parent))):
        raise UserError(
            f"train.resume: since that run, {changes[0]}. Use train.init_from to start from its "
            f"weights.\n{changes[1]}"
        )
    (env, use), settings = build_env(config, folder, parent, factory), config.recorded()
    if parent and config.train.resume and _plays_otherwise(env, parent):
        raise UserError(
            f"train.resume: since that run, {OTHER_EPISODES}. Use train.init_from to start from "
            "its weights."
        )
    own_model, habits = _load_plugins(config), habits_in(env).of_weights()
    task = open_task(config.env, folder / "env", factory, habits=habits)
    hooks_of(config).check_data(task.spaces)
    if config.train.clone:
        task.rule(config.train.clone, "train.clone")
    spec, bare_spec = (
        TypeAdapter(EnvSpec).validate_python(env[key]) for key in ("spec", "bare_spec")
    )
    compiles, refusal = rehearse(config, spec, bare_spec, task)
    portable = compiles and not refusal
    acting = acting_settings(settings, own_model)
    playing = find_own_code(modules_named_in(acting), acting)
    named = modules_named_in(settings)
    own = find_own_code(named, settings)
    use.opened.add_imports_of(map(source.module_of, own.files))
    modules = [*_always_run(config), *named, *map(source.module_of, own.files)]
    code = source.collect(modules, lazy=False).files

    parts = [each.module for each in references(settings) if each.key.count(".") < 2]  # no options
    bound = set(own.files)
    for key in config.env.fixed_with_weights:
        bound |= source.read_module(getattr(config.env, key)).keys() & code.keys()
    packages = own.packages | set(env["packages"])
    libraries = machine.versions(packages if portable else packages | machine.NUMERIC)
    record = Provenance(
        config=to_json(settings),
        fingerprint={"libraries": libraries, "arithmetic": "compiled" if compiles else "torch"},
        inputs={
            "source": {path: sha256(text) for path, text in code.items()},
            "env": hash_folder(folder / "env"),
            "parent": {name: hash_file(parent.folder / name) for name in parent.files}
            if parent
            else {},
        },
        bound_source=sorted(bound),
        places={path: relative_path(place) for path, place in own.places.items()},
        training_only=sorted(own.files.keys() - playing.files.keys()),
        own_model=own_model,
        data=_data(config, use, names_in_code(playing.files, playing.places)),
        portable=portable,
        in_torch=refusal,
        unprovable=env["habits"]["not_replayable"] or doubt_about(own, parts),
    )
    # The preview is for people, and may be drawn differently from one call to the next.
    record.inputs["env"].pop(Path(PREVIEW).name, None)
    return record, code


def policy_specs(config: RunConfig, folder: Path) -> list[EnvSpec]:
    """What each policy meets, in the run that `describe_run` has written to `folder`."""
    spec = TypeAdapter(EnvSpec).validate_python(read_json(folder / SPEC)["spec"])
    return list(open_task(config.env, folder / "env").by_policy(spec).values())


def _plays_otherwise(facts: Mapping[str, Any], parent: Checkpoint) -> bool:
    then = parent.manifest["env"].get("episodes")
    return bool(then) and then != facts.get("episodes")


def _data(config: Config, use: FileUse, in_code: Collection[str]) -> dict[str, DataSet]:
    out = out_folder(config.out, config.task)
    data = describe_data([config.env, *phase_envs(config)], use, in_code, out)
    if data and not open_task(config.env).makes_splits_apart():
        say(
            "Validation and test get the same data as training. "
            "To hold some out, set env.validation.kwargs and env.test.kwargs."
        )
    return data | {name: described(name) for name in hooks_of(config).data()}


def _always_run(config: RunConfig) -> list[str]:
    """Retraining runs all of training, and nothing else."""
    task = builtin.TASKS[kind].name if (kind := config.env.kind) in builtin.TASKS else kind
    return [
        "tidyrl.stages.retrain",
        *([builtin.CLONING] if config.train.clone else []),
        *(name.partition(":")[0] for name in (task, config.algorithm_name)),
    ]


def _load_plugins(config: RunConfig) -> bool:
    """That shows their mistakes, and what they import. Returns whether one builds the model."""
    from tidyrl.algorithms.algorithm import Algorithm, algorithm_class

    load_callbacks(config.train.callbacks)
    algorithm = algorithm_class(config.algorithm_name)
    algorithm.prepare(config.algorithm)
    return getattr_static(algorithm, "build_model") is not getattr_static(Algorithm, "build_model")


def write_snapshot(
    config: Config,
    snapshot: RunFolder,
    parent: Checkpoint | None,
    factory: Callable[..., Any] | None,
    ranks: int = 1,
) -> None:
    record, code = describe_run(config, snapshot.path, parent, factory)
    if config.env_dir:
        _check_env_dir(Path(os.path.expanduser(config.env_dir)), snapshot.path / "env")
    write_files(snapshot.path / "source", code)
    record.fingerprint |= machine.fingerprint(
        config.device, config.train.torch_threads, record.portable
    )
    if ranks > 1 and not record.portable:
        record.fingerprint["ranks"] = ranks
    record.git, record.token = machine.git_state(), uuid.uuid4().hex
    if parent:
        parent.copy_to(snapshot.path / "parent")
        record.parent = {
            "relation": "resume" if config.train.resume else "init_from",
            "run_id": parent.run_id,
            "step": parent.step,
            "weights_sha256": parent.weights_sha256,
        }
    # Where nothing can tell what ran, no later run may continue this one.
    if stale := unrecorded(code):
        record.unprovable, record.fingerprint["unsaved_code"] = stale, record.token
    for each in references(record.settings):
        if each.module == "__main__":
            record.unprovable = (
                f"{each.key} names what a script or a notebook defines, not a module"
            )
            record.fingerprint["factory"] = record.token
    if factory:
        record.unprovable, record.fingerprint["factory"] = IN_MEMORY, record.token
    snapshot.write_record(record)


def _check_env_dir(given: Path, built: Path) -> None:
    if not (given / _SPEC).exists():
        raise UserError(f"env_dir={given} has no {_SPEC}. Run build-env, or leave it out.")
    theirs, ours = read_json(given / _SPEC), read_json(built / _SPEC)
    differing = [_SPEC for key in ("spec", "bare_spec") if theirs.get(key) != ours[key]]
    found = hash_folder(given)
    for name, hash_ in hash_folder(built).items():
        if name not in (_SPEC, "preview.png") and found.get(name) != hash_:
            differing.append(name)
    if differing:
        raise UserError(
            f"env_dir={given}: its {differing[0]} is not what these env.* settings give. "
            "Run build-env with the same ones, or leave it out."
        )
