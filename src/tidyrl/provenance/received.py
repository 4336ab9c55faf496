"""What a stored run may have this machine run, unless the user trusts whoever made it."""

import sys
from collections.abc import Callable, Collection, Iterable

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.core.errors import UserError
from tidyrl.provenance.origin import trained_here
from tidyrl.provenance.trust import source_to_run
from tidyrl.support import source
from tidyrl.support.imports import is_own_module
from tidyrl.support.plugins import Reference, load_named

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
# The one wrapper of Gymnasium's that writes wherever its options say.
WRITES_FILES = "RecordVideo"


def _is_pythons(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def check_received(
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
    """The same for settings that came with no source, and so run the user's code at hand."""
    for reference in named:
        module = reference.name.partition(":")[0]
        if not _is_harmless(reference, source.collect([module], follow_library=False).files):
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
    found, own = source.collect([module]), source.collect([module], follow_library=False).files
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
