"""Naming an operation, and the line of code that called it."""

import os
import sys
import traceback
from functools import cache
from types import CodeType, FrameType
from typing import Any, Literal

Owner = Literal["compiler", "torch", "tidyrl", "other"]


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", str(function))
    return function.__self__.__name__ if name == "__get__" else name


@cache
def owner_of(module: str) -> Owner:
    """Say whose code a module is.

    Python's and numpy's modules count as the compiler's: they hold nothing of the model.
    """
    top = "collections" if module.startswith("namedtuple_") else module.partition(".")[0]
    if module.startswith("tidyrl.compiler") or top in (*sys.stdlib_module_names, "numpy"):
        return "compiler"
    return "torch" if top == "torch" else "tidyrl" if top == "tidyrl" else "other"


def place_of_call() -> str:
    """The innermost line that is neither torch's nor the compiler's."""
    frame = sys._getframe()
    while frame.f_back and _is_ours(frame):
        frame = frame.f_back
    return place_in(frame.f_code, frame.f_lineno)


def place_in(code: CodeType, line: int) -> str:
    return f"{os.path.basename(code.co_filename)}:{line}"


def place_of_error(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [frame for frame in frames if not _is_ours(frame[0])]
    frame, line = (own or frames)[-1]
    return place_in(frame.f_code, line)


def _is_ours(frame: FrameType) -> bool:
    return owner_of(frame.f_globals.get("__name__", "")) in ("compiler", "torch")


def is_called_from(code: CodeType) -> bool:
    return any(frame.f_code is code for frame, _ in traceback.walk_stack(sys._getframe()))


def is_envs() -> bool:
    """Whether the part of tidyrl that has led to this call is one that steps an env."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if owner_of(module := frame.f_globals.get("__name__", "")) == "tidyrl":
            return module.startswith("tidyrl.envs.") and module != "tidyrl.envs.runner"
    return False
