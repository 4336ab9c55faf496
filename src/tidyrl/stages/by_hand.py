"""Training outside the pipeline. Heavy imports wait until the config has been checked."""

from collections.abc import Callable, Mapping
from typing import Any

from tidyrl.config.compose import Composed
from tidyrl.config.limits import check_trainable
from tidyrl.core.errors import UserError
from tidyrl.support.console import say, warn
from tidyrl.support.nested import as_typed


def train_by_hand(
    composed: Composed, factory: Callable[..., Any] | None = None, **job: Any
) -> dict[str, Any]:
    """Returns the summary. `job` goes to Job."""
    config = composed.config
    check_trainable(config)
    for key in ("checkpoint", "policy"):
        if getattr(config, key):
            raise UserError(
                f"{key} has no effect on training. See train.resume and train.init_from."
            )
    for key in composed.typed:
        if key.startswith(("eval.", "export.", "record.")):
            warn(f"{key} has no effect on training. Give it to the command that it is for.")
    announce(composed.overrides)

    from tidyrl.stages.train import Job, train

    return train(
        config,
        Job(
            factory=factory,
            overrides=composed.typed | composed.overrides,
            typed=composed.typed,
            **job,
        ),
    )


def announce(overrides: Mapping[str, Any]) -> None:
    """Overrides outlive a change of task, so they are always shown."""
    say(f"Overrides in force: {as_typed(overrides) or 'none'}")
