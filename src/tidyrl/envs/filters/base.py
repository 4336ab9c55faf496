"""The filter that changes nothing, from which all others derive."""

from typing import TYPE_CHECKING

from tidyrl.core.errors import UserError
from tidyrl.core.record import Record
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation

if TYPE_CHECKING:
    from tidyrl.native.routine import Stage


class Filter:
    """A step between the env and the policy.

    Override what you need, and never change an array in place.

    A filter's state must follow from its row's current episode alone, because a run resumes by
    replaying that episode.
    """

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        self.source = spec  # on the env's side
        self.spec = spec  # on the policy's side: replace it if the filter changes shapes

    def reset(self, rows: Array, seeds: Array) -> None:
        """Start new episodes where `rows` is set, with `seeds[row]` for any randomness."""

    def action(self, action: Action, rows: Array) -> tuple[Action, Record]:
        """Convert the policy's action to the env's. Only `rows` are running."""
        return action, Record()

    def in_place(self, action: Action) -> "list[Stage] | None":
        """Stages that do all of its work by changing these arrays, or None if it needs Python."""
        return None

    def inverse(self, action: Action) -> Action:
        """The policy's action that would give the env this one, for learning from demonstrations.

        A choice that the policy cannot make is -1.
        """
        if type(self).action is not Filter.action:
            raise UserError(
                f"env.filters: {type(self).__name__} changes actions. To learn from "
                "demonstrations, give it a method inverse(action) that changes them back."
            )
        return action

    def observation(self, observation: Observation, rows: Array) -> tuple[Observation, Record]:
        """Convert the env's observation to the policy's. Only `rows` have a new one."""
        return observation, Record()

    def mask(self, mask: Array) -> Array:
        """Convert the env's legal actions to the policy's."""
        return mask
