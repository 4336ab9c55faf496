"""The train command, as one of the processes that torchrun has started."""

import os
from collections.abc import Sequence
from pathlib import Path

# Where the ranks meet, if not at torchrun's store.
INIT_METHOD = "TIDYRL_INIT_METHOD"


def is_launched() -> bool:
    meeting_place = {"MASTER_ADDR", INIT_METHOD} & os.environ.keys()
    return bool(meeting_place) and "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def train_as_rank(arguments: Sequence[str], resolved: Path | None) -> None:
    """It joins first, so that the others hear of any mistake of its own."""
    from tidyrl.cli.train import train
    from tidyrl.config.overrides import as_tree
    from tidyrl.envs.watch import Indices
    from tidyrl.stages.follow import train_as_follower
    from tidyrl.training.distributed import joined

    with joined(os.environ.get(INIT_METHOD, "env://")) as group:
        Indices.first, Indices.stride = group.rank, group.size
        if group.rank:
            train_as_follower(as_tree(arguments), group)
        else:
            train(arguments, resolved, group=group)
