"""Drawing an episode's frames, without a window."""

import os
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from tidyrl.core.protocols import Policy
from tidyrl.core.seeding import Split
from tidyrl.core.step import Array
from tidyrl.envs.runner import PolicyAgent, Runner
from tidyrl.envs.task import Task

# Packages that abort the process if they have failed to draw and are asked again.
_ONE_TRY = {
    "mujoco": "MuJoCo found no OpenGL. Without a display, install OSMesa and set MUJOCO_GL=osmesa."
}
_cannot_draw: set[str] = set()


def episode_frames(
    task: Task,
    split: Split,
    policy: Policy | None,
    episode: int = 0,
    on_failure: Callable[[str], object] = lambda reason: None,
) -> Generator[Array, None, None]:
    """Pictures of one episode. An env that cannot draw gives none."""
    if _cannot_draw and (failed := _cannot_draw & task.packages()):
        on_failure(_ONE_TRY[failed.pop()])
        return
    with ExitStack() as stack:
        try:
            with warnings.catch_warnings(action="ignore"), _no_window():
                env = stack.enter_context(closing(task.filtered(task.drawable(split), split, 0)))
                (runner := Runner(env)).start(np.ones(1, bool), np.array([episode]))
                first = env.render(0)
        except Exception as error:  # No render mode, no pygame, no OpenGL: there are many ways.
            if (package := type(error).__module__) in _ONE_TRY:
                _cannot_draw.add(package)
                on_failure(_ONE_TRY[package])
            elif not _is_never_drawn(error):
                on_failure(f"{type(error).__name__}: {error}".splitlines()[0])
            return
        if first is None:
            return
        yield first
        for _ in runner.play(PolicyAgent(policy, 1)) if policy else ():
            if (frame := env.render(0)) is not None:
                yield frame


def _is_never_drawn(error: Exception) -> bool:
    """Whether the env takes no `render_mode`, or has no `render`."""
    return isinstance(error, TypeError | NotImplementedError) or "render_mode" in str(error)


@contextmanager
def _no_window() -> Iterator[None]:
    """Give pygame dummy drivers.

    It looks for a screen and a sound card even to draw to an array.
    """
    unset = {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]
