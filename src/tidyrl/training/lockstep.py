"""Keeping the ranks in step. Rank 0 runs the loop, and says each time what all are to do next."""

from collections.abc import Mapping

from tidyrl.core.errors import TidyError
from tidyrl.core.group import Group
from tidyrl.core.protocols import Learner
from tidyrl.envs.trace import Trace
from tidyrl.support.files import sha256
from tidyrl.support.state import encode_arrays

ITERATE, VALIDATE, RESTORE, COMPARE, END = "iterate", "validate", "restore", "compare", "end"


def compare_ranks(group: Group, learner: Learner, traces: Mapping[str, Trace]) -> None:
    """Check that all ranks have the same weights and actions, before a checkpoint is saved."""
    if group.size == 1:
        return
    own = sha256(encode_arrays(learner.weights())), [trace.hash for trace in traces.values()]
    for rank, theirs in enumerate(states := group.gather(own, COMPARE)):
        if theirs != states[0]:
            raise TidyError(
                f"By step {learner.steps:,}, rank {rank} has other weights or actions than rank 0. "
                "Some code of yours depends on the machine, or draws unseeded random numbers."
            )
