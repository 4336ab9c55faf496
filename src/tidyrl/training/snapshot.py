"""Recording what a run starts from, before its first step."""

import os
import uuid
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from inspect import getattr_static
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tidyrl import builtin
from tidyrl.config.checking import phase_envs
from tidyrl.config.limits import algorithm_config
from tidyrl.config.references import modules_named_in, references
from tidyrl.config.run_config import RunConfig
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.capabilities import spaces_of, specs_by_policy
from tidyrl.envs.probe import OTHER_EPISODES
from tidyrl.envs.task import Task, load_rule, open_task
from tidyrl.provenance import machine
from tidyrl.provenance.data import (
    check_declared,
    describe_data,
    described,
    explain_changes,
)
from tidyrl.provenance.data_names import names_in_code
from tidyrl.provenance.file_use import OPENED_LOG, FileUse
from tidyrl.provenance.identity import library_hashes
from tidyrl.provenance.own_code import find_own_code, unprovable_reason, unrecorded
from tidyrl.runs.checkpoint import Checkpoint, acting_settings, traits_in
from tidyrl.runs.run_folder import PREVIEW, SPEC, RunFolder, data_of
from tidyrl.runs.run_spec import DataSet, RunSpec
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
from tidyrl.training.env_folder import build_env
from tidyrl.user_code import source
from tidyrl.user_code.opened import logging_opens

IN_MEMORY = "its env was a Python object that no module defines"
_SPEC = Path(SPEC).name


def describe_run(
    config: Config,
    folder: Path,
    parent: Checkpoint | None,
    factory: Callable[..., Any] | None = None,
    opened_log: Path | None = None,
) -> tuple[RunSpec, dict[str, bytes]]:
    """Write `folder`/env, and return the run's record without its machine, and its source.

    `opened_log` gets the files that plug-ins open in the rehearsal, and may never open again.
    """
    from tidyrl.training.rehearsal import rehearse

    # Try the env out.
    check_declared(config.env)
    resumed = parent if config.train.resume else None
    if resumed and (changes := explain_changes(data_of(resumed))):
        raise _cannot_resume(*changes)
    env, use = build_env(config, folder, parent, factory)
    if resumed and _plays_otherwise(env, resumed):
        raise _cannot_resume(OTHER_EPISODES)

    # Load the plug-ins, and see whether they compile.
    own_model, traits = _load_plugins(config), traits_in(env).of_weights()
    task = open_task(config.env, folder / "env", factory, traits=traits)
    algorithm_config(config).check_data(partial(spaces_of, task))
    library = _library_modules(config, task)
    spec = TypeAdapter(EnvSpec).validate_python(env["spec"])
    bare_spec = TypeAdapter(EnvSpec).validate_python(env["bare_spec"])
    with logging_opens(opened_log) if opened_log else nullcontext():
        compiles, refusal = rehearse(config, spec, bare_spec, task)
    portable = compiles and not refusal

    # Find all the code that it runs.
    settings = config.recorded()
    acting, named = acting_settings(settings, own_model), modules_named_in(settings)
    playing, own = find_own_code(modules_named_in(acting), acting), find_own_code(named, settings)
    code = source.collect([*library, *named, *map(source.module_of, own.files)], lazy=False).files
    bound = set(own.files)
    for module in config.env.modules_of_weights().values():
        bound |= source.read_module(module).keys() & code.keys()
    packages = own.packages | set(env["packages"])
    libraries = machine.versions(packages if portable else packages | machine.NUMERIC)
    # A deeper key is one of a plug-in's options.
    plugins = [found.module for found in references(settings) if found.key.count(".") < 2]

    run_spec = RunSpec(
        config=to_json(settings),
        fingerprint={"libraries": libraries, "arithmetic": "compiled" if compiles else "torch"},
        inputs=_input_hashes(code, folder, parent),
        bound_source=sorted(bound),
        code=library_hashes(code),
        places={path: relative_path(place) for path, place in own.places.items()},
        training_only=sorted(own.files.keys() - playing.files.keys()),
        own_model=own_model,
        data=_data(config, use, playing, own),
        portable=portable,
        in_torch=refusal,
        parent=_parent_in_brief(parent, bool(resumed)) if parent else None,
        unprovable=env["habits"]["not_replayable"] or unprovable_reason(own, plugins),
    )
    return run_spec, code


def policy_specs(config: RunConfig, folder: Path) -> list[EnvSpec]:
    """The spec that each policy meets, in the run that `describe_run` has written to `folder`."""
    spec = TypeAdapter(EnvSpec).validate_python(read_json(folder / SPEC)["spec"])
    return list(specs_by_policy(open_task(config.env, folder / "env"), spec).values())


def _cannot_resume(change: str, remedy: str = "") -> UserError:
    advice = "Use train.init_from to start from its weights."
    return UserError(f"train.resume: since that run, {change}. {advice}\n{remedy}".strip())


def _input_hashes(
    code: Mapping[str, bytes], folder: Path, parent: Checkpoint | None
) -> dict[str, dict[str, str]]:
    env = hash_folder(folder / "env")
    # The preview is for people, and may be drawn differently from one call to the next.
    env.pop(Path(PREVIEW).name, None)
    of_parent = {name: hash_file(parent.folder / name) for name in parent.files} if parent else {}
    of_source = {path: sha256(text) for path, text in code.items()}
    return {"source": of_source, "env": env, "parent": of_parent}


def _parent_in_brief(parent: Checkpoint, is_resumed: bool) -> dict[str, Any]:
    return {
        "relation": "resume" if is_resumed else "init_from",
        "run_id": parent.run_id,
        "step": parent.step,
        "weights_sha256": parent.weights_sha256,
    }


def _plays_otherwise(facts: Mapping[str, Any], parent: Checkpoint) -> bool:
    then = parent.manifest["env"].get("episodes")
    return bool(then) and then != facts.get("episodes")


def _data(
    config: Config, use: FileUse, playing: source.Source, own: source.Source
) -> dict[str, DataSet]:
    """The data of the env and the policy, and then what only the learning reads."""
    envs, out = [config.env, *phase_envs(config)], out_folder(config.out, config.task)
    in_code = names_in_code(playing.files, playing.places)
    use.opened.add_imports_of(map(source.module_of, playing.files))
    data = describe_data(envs, use, in_code, out)
    if data and not open_task(config.env).makes_splits_apart():
        say(
            "Validation and test get the same data as training. "
            "To hold some out, set env.validation.kwargs and env.test.kwargs."
        )
    whole = dict(data)
    if learning_modules := own.files.keys() - playing.files.keys():
        use.opened.add_imports_of(map(source.module_of, sorted(learning_modules)))
        whole = describe_data(envs, use, in_code, out)
    whole |= {name: described(name) for name in algorithm_config(config).data()}
    return {
        name: replace(data_set, training_only=name not in data) for name, data_set in whole.items()
    }


def _library_modules(config: RunConfig, task: Task) -> list[str]:
    """The modules that retraining starts from. It runs all of training, and nothing else."""
    kind = config.env.kind
    plugins = [builtin.TASKS[kind].name if kind in builtin.TASKS else kind, config.algorithm_name]
    modules = ["tidyrl.stages.retrain", *(name.partition(":")[0] for name in plugins)]
    if config.train.clone:
        rule = load_rule(task, config.train.clone, "train.clone")
        modules.append(builtin.CLONING)
        if (home := getattr(rule, "__module__", None) or "").startswith("tidyrl."):
            modules.append(home)  # A task imports its baselines only when they are asked for.
    return modules


def _load_plugins(config: RunConfig) -> bool:
    """Load the plug-ins, which shows their mistakes and imports.

    Returns whether one builds the model.
    """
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
    """Write the folder of a run that has yet to take a step: its inputs and its record."""
    run_spec, code = describe_run(
        config, snapshot.path, parent, factory, snapshot.path / OPENED_LOG
    )
    if config.env_dir:
        _check_env_dir(Path(os.path.expanduser(config.env_dir)), snapshot.path / "env")
    write_files(snapshot.path / "source", code)
    if parent:
        parent.copy_to(snapshot.path / "parent")

    token, threads = uuid.uuid4().hex, config.train.torch_threads
    fingerprint = run_spec.fingerprint | machine.fingerprint(
        config.device, threads, run_spec.portable
    )
    if ranks > 1 and not run_spec.portable:
        fingerprint["ranks"] = ranks
    # Where nothing can tell what ran, the token keeps any later run from continuing this one.
    if unsaved := unrecorded(code):
        fingerprint["unsaved_code"] = token
    if in_memory := IN_MEMORY if factory else _defined_in_script(run_spec):
        fingerprint["factory"] = token
    unprovable = in_memory or unsaved or run_spec.unprovable
    snapshot.write_run_spec(
        replace(
            run_spec,
            fingerprint=fingerprint,
            git=machine.git_state(),
            token=token,
            unprovable=unprovable,
        )
    )


def _defined_in_script(run_spec: RunSpec) -> str | None:
    keys = [found.key for found in references(run_spec.settings) if found.module == "__main__"]
    return f"{keys[-1]} names what a script or a notebook defines, not a module" if keys else None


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
