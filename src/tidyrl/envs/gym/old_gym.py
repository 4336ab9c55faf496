"""Envs that were written for the old `gym` package, which Shimmy adapts.

Both are imported by name, so that having them installed changes no stage's stamp.
"""

import importlib.util
import inspect
import io
import pkgutil
import sys
from contextlib import redirect_stderr
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.envs.registration import EnvSpec

from tidyrl.core.errors import UserError


def adapted(env: Any) -> Any:
    """An env of `gym` as one of Gymnasium. Anything else is returned as it is."""
    if not _is_old(env):
        return env
    if not importlib.util.find_spec("shimmy"):
        raise UserError("env.id: this env is for the old gym package. Run: pip install shimmy")
    shimmy = importlib.import_module("shimmy")

    # Since gym 0.26, reset takes a seed and always gives an info, and step gives five values.
    parameters = inspect.signature(env.unwrapped.reset).parameters
    if "seed" in parameters and "return_info" not in parameters:
        result = shimmy.GymV26CompatibilityV0(env=env)
    else:
        if not hasattr(env, "seed"):
            bare = env.unwrapped
            env.seed = lambda seed: setattr(bare, "np_random", np.random.default_rng(seed))
        result = shimmy.GymV21CompatibilityV0(env=env)
    result.spec = None  # Gymnasium cannot read one of gym's.
    return result


def _is_old(env: Any) -> bool:
    """Whether it is an env of `gym`.

    Some programs put Gymnasium in sys.modules under the old name.
    """
    return isinstance(env, getattr(sys.modules.get("gym"), "Env", ())) and not isinstance(env, Env)


def registration_in_gym(name: str) -> EnvSpec | None:
    """The entry of this name in gym's registry, if it has one, as one of Gymnasium's."""
    if not importlib.util.find_spec("gym"):
        return None
    with redirect_stderr(io.StringIO()):  # It prints a notice.
        gym = importlib.import_module("gym")

    try:
        old = gym.spec(name)
    except gym.error.Error:
        return None

    def make(**kwargs: Any) -> Any:
        """Make the env without gym's wrappers, which would take it for one of gym's
        latest release.
        """
        entry = old.entry_point
        return adapted((entry if callable(entry) else pkgutil.resolve_name(entry))(**kwargs))

    return EnvSpec(name, make, max_episode_steps=old.max_episode_steps, kwargs=dict(old.kwargs))
