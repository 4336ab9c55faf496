"""Warning of the keys that a user has set to no effect."""

from collections.abc import Collection

from tidyrl.config.limits import hooks_of
from tidyrl.core.spec import EnvSpec
from tidyrl.support.console import warn
from tidyrl.training.config import RunConfig


def warn_of_unused(
    config: RunConfig, user_keys: Collection[str], specs: Collection[EnvSpec]
) -> None:
    """`specs` has each policy's. The keys of a preset are not the user's, and get no warning."""
    first, *others = (_unused_keys(config, spec) for spec in specs)
    for key, reason in first.items():
        if key in user_keys and all(key in each for each in others):
            warn(f"{key} has no effect {reason}.")


def _unused_keys(config: RunConfig, spec: EnvSpec) -> dict[str, str]:
    """Each with the reason."""
    unused = {f"env.{key}": why for key, why in config.env.unused_keys(spec).items()}
    if not config.train.is_warm_start:
        unused |= dict.fromkeys(
            hooks_of(config).for_warm_start, "without train.init_from or train.clone"
        )
    if not hooks_of(config).buffer_needs(1):
        unused["train.upload_buffer"] = "without a replay buffer"
    if ":" in config.algo:  # It may read any of the other keys.
        return unused
    return unused | hooks_of(config).unused_keys(config.env, config.model, spec)
