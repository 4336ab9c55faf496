"""What a stored run may have this machine run, unless the user trusts whoever made it."""

import sqlite3
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tidyrl.config.references import WRITES_FILES
from tidyrl.core.errors import UserError
from tidyrl.provenance.trust import source_to_run
from tidyrl.runs import migrations
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.files import digest, sha256
from tidyrl.support.project import HIDDEN, project_root
from tidyrl.user_code import source
from tidyrl.user_code.imports import is_own_module
from tidyrl.user_code.plugins import Reference, load_named

# What each key may name, beside the user's own code: a class derived from one of these.
_BASES = {
    "env.id": ("gymnasium:Env", "tidyrl.envs.batch:BatchEnv"),
    "env.wrappers": ("gymnasium:Wrapper",),
    "env.filters": ("tidyrl.envs.filters:Filter",),
    **dict.fromkeys(("model.encoder", "model.critic_encoder"), ("torch.nn:Module",)),
    "train.callbacks": ("tidyrl.training.callbacks:Callback",),
    "algo": ("tidyrl.algorithms.algorithm:Algorithm",),
    **dict.fromkeys(("task", "env.kind"), ("tidyrl.envs.task:Task",)),
}


def _is_pythons(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def check_allowlist(
    checkpoint: Checkpoint,
    named: Iterable[Reference],
    users_own: Callable[[], Collection[Reference]] = tuple,
    option: str = "trust=true",
) -> None:
    """Refuse the checkpoint's changed source, and each of these references that could do harm."""
    source_to_run(checkpoint.source, checkpoint.places, False, option)
    for reference in named:
        harmless = _is_harmless(reference, checkpoint.source)
        if not (harmless or trained_here(checkpoint) or reference in users_own()):
            raise _refusal(reference, option)


def check_named(named: Collection[Reference], option: str) -> None:
    """Check settings that came with no source, and so run the user's code at hand, against the
    allowlist.
    """
    for reference in named:
        module = reference.name.partition(":")[0]
        if not _is_harmless(reference, source.collect([module], with_library=False).files):
            raise _refusal(reference, option)


def _refusal(reference: Reference, option: str) -> UserError:
    return UserError(
        f"The run names {reference.name} in {reference.key}. That is no env, part of "
        "tidyrl or recorded code of yours.\n"
        f"If you trust whoever made it, add {option} to run it."
    )


def _is_harmless(reference: Reference, recorded: Collection[str]) -> bool:
    module, _, attribute = reference.name.partition(":")
    if _is_pythons(module) or "__main__" in module or ":" in attribute:
        return False
    if reference.name.endswith(WRITES_FILES):
        return False
    found, own = source.collect([module]), source.collect([module], with_library=False).files
    if not (found.files or found.packages or found.binaries):  # It is mere text, or a mistake.
        return True
    # A package's __init__.py runs too.
    if any(f"{module}.".startswith(f"{source.module_of(p)}.") for p in own.keys() - set(recorded)):
        return False
    if not attribute:
        return True
    target = getattr(load_named(module, reference.key), attribute, None)
    if not callable(target):  # It is the id of a registered env, or a mistake that is named later.
        return True
    if own and is_own_module(sys.modules.get(getattr(target, "__module__", None) or "")):
        return True
    bases = tuple(load_named(name, reference.key) for name in _BASES.get(reference.key, ()))
    return isinstance(target, type) and issubclass(target, bases)


def note_trained_here(run_spec: RunSpec) -> None:
    note = _note(run_spec.config, _bound(run_spec))
    note.parent.mkdir(parents=True, exist_ok=True)
    note.touch()


def trained_here(checkpoint: Checkpoint) -> bool:
    """Whether this project has trained a run with the very same settings and modules."""
    config = checkpoint.manifest["config"]
    source = {path: sha256(text) for path, text in checkpoint.whole_source.items()}
    if _note(config, source).exists():
        return True
    with suppress(sqlite3.Error, UserError):
        for folder in migrations.locally_trained_copies(project_root(), checkpoint.run_id):
            run_spec = RunFolder(folder).run_spec()
            return (run_spec.config, _bound(run_spec)) == (config, source)
    return False


def _bound(run_spec: RunSpec) -> dict[str, str | None]:
    return {path: run_spec.inputs.get("source", {}).get(path) for path in run_spec.bound_source}


def _note(config: Mapping[str, Any], source: Mapping[str, str | None]) -> Path:
    """The file that marks a run as trained here.

    Its name holds the folder's inode, so that it stays true of a moved project but no copy.
    """
    root = project_root()
    return root / HIDDEN / "trained" / digest([root.stat().st_ino, config, source])
