"""The train command: by hand, or as DVC's stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tidyrl.config.compose import for_training
from tidyrl.config.overrides import as_tree
from tidyrl.config.yaml_files import out_of_date, read_params, read_yaml
from tidyrl.core.errors import UserError
from tidyrl.stages.by_hand import announce, train_by_hand
from tidyrl.support.nested import differences, flatten


def train(arguments: Sequence[str], resolved: Path | None, **job: Any) -> None:
    """`job` goes to Job."""
    typed = as_tree(arguments)
    if resolved is None:
        train_by_hand(for_training(typed), **job)
        return
    from tidyrl.stages.resolved import training_settings
    from tidyrl.stages.train import Job, train

    written, config = read_yaml(resolved), for_training(typed).config
    stamp, own = written.pop("stamp", {}), written.pop("overrides", {})
    current = training_settings(for_training(own).config)
    if stale := differences(written, current):
        raise UserError(out_of_date(resolved, ", ".join(stale)))
    announce(overrides := flatten(read_params() | own))
    train(config, Job(overrides=overrides, resolved=(resolved, stamp), log_model=False, **job))
