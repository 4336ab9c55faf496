"""Loading a team's feature and reward modules, and explaining what is wrong with one."""

import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import numba
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from tidyrl.core.errors import UserError
from tidyrl.user_code.plugins import load_named

REQUIRED = {
    "env.features": ("MOVE_FEATURES", "STATE_FEATURES", "MEMORY", "observe"),
    "env.reward": ("WEIGHTS", "terms"),
}
_NOT_A_REASON = ("Failed in ", "During:", "File ")


def load_module(name: str, key: str, compiled: bool) -> ModuleType:
    module: ModuleType = load_named(name, key)
    if not compiled:
        module = _uncompiled_copy(module)
    for attribute in REQUIRED[key]:
        if not hasattr(module, attribute):
            raise UserError(
                f"{key}: {name} defines no {attribute}. docs/workbench.md lists what must be."
            )
    return module


def _uncompiled_copy(module: ModuleType) -> ModuleType:
    spec = module.__spec__
    assert spec is not None
    assert spec.loader is not None
    copy, before = importlib.util.module_from_spec(spec), numba.config.DISABLE_JIT
    numba.config.DISABLE_JIT = True
    try:
        spec.loader.exec_module(copy)
    finally:
        numba.config.DISABLE_JIT = before
    return copy


@contextmanager
def compile_errors(module: ModuleType) -> Iterator[None]:
    """Turn numba's error into a short message.

    numba's own report runs to pages. Its first reason and first place are the ones at fault.
    """
    try:
        yield
    except (NumbaError, UnsupportedBytecodeError) as error:
        text = re.sub(r"\x1b\[\d*m", "", str(error))
        lines = (line.strip() for line in text.splitlines())
        reason = next(line for line in lines if line and not line.startswith(_NOT_A_REASON))
        file = f"{module.__name__.rpartition('.')[2]}.py"
        place = re.search(rf'{re.escape(file)}(?:", line | \()(\d+)', text)
        raise UserError(
            f"{file}{f', line {place[1]}' if place else ''}: numba cannot compile this: "
            f"{reason[:200]}\nFix it, or set env.compile=false to run it as plain Python."
        ) from None
