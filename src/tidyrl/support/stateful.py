"""Objects that say which of their attributes a checkpoint must hold."""

import reprlib
from collections.abc import Collection
from operator import length_hint
from typing import Any, ClassVar

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.protocols import State
from tidyrl.support.state import encode_state


class Stateful:
    # Each is a numpy Generator, has a `state_dict` and a `load_state_dict`, or is plain data:
    # numbers, text, arrays and tensors, in any lists and dicts.
    checkpointed: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        return {name: _state_of(getattr(self, name)) for name in self.checkpointed}

    def load_state_dict(self, state: State) -> None:
        for name in self.checkpointed:
            if name not in state:
                raise UserError(
                    f"The checkpoint holds no {type(self).__name__}.{name}. "
                    "Use train.init_from to start from its weights alone."
                )
            part = getattr(self, name)
            if hasattr(part, "load_state_dict"):
                part.load_state_dict(state[name])
            elif isinstance(part, np.random.Generator):
                part.bit_generator.state = state[name]
            else:
                setattr(self, name, _restored(state[name], part))


def _restored(saved: Any, present: Any) -> Any:
    """A saved value, ready for use.

    A tensor goes to the device of the one that it replaces, if it replaces one.
    """
    if hasattr(saved, "detach") and hasattr(present, "detach"):
        if present.requires_grad:  # An optimiser holds this very object.
            present.data.copy_(saved)
            return present
        return saved.to(present.device)
    if isinstance(saved, dict) and isinstance(present, dict):
        return {key: _restored(value, present.get(key)) for key, value in saved.items()}
    if isinstance(saved, list) and isinstance(present, list) and len(saved) == len(present):
        return list(map(_restored, saved, present))
    return saved


def _state_of(part: Any) -> Any:
    if isinstance(part, np.random.Generator):
        return part.bit_generator.state
    return part.state_dict() if hasattr(part, "state_dict") else part


class StateWatch:
    """Notices state that a resume would lose, in an object that relies on `checkpointed`."""

    def __init__(self, owner: Stateful, key: str, saved_apart: Collection[str] = ()) -> None:
        self.owner, self.name = owner, f"{key}: {type(owner).__name__}"
        if isinstance(owner.checkpointed, str):
            raise UserError(f"{self.name}.checkpointed must be a tuple of names.")
        for name in owner.checkpointed:
            if not hasattr(owner, name):
                raise UserError(f"{self.name}.checkpointed lists {name}, which __init__ must set.")
        state = owner.state_dict()
        try:
            encode_state(state)
        except TypeError as error:
            raise UserError(f"{self.name}: {error}. Keep numbers, lists or arrays.") from None
        by_hand = type(owner).state_dict is not Stateful.state_dict
        self.unsaved = [] if by_hand else sorted(vars(owner).keys() - {*state, *saved_apart})
        for name in self.unsaved:
            part = getattr(owner, name)
            if isinstance(part, np.random.Generator) or hasattr(part, "state_dict"):
                raise UserError(f"{self.name}.{name} has state. Add its name to `checkpointed`.")
        self.at_start = self._marks()

    def changed(self) -> list[str]:
        marks = self._marks()
        return [f"{self.name}.{name}" for name in marks if marks[name] != self.at_start[name]]

    def _marks(self) -> dict[str, str]:
        """Marks of the object's state: enough to tell that a number, an array or a collection has
        changed.
        """
        parts = {name: getattr(self.owner, name, None) for name in self.unsaved}
        sizes = {name: length_hint(part) for name, part in parts.items()}
        return {name: f"{sizes[name]} {reprlib.repr(part)}" for name, part in parts.items()}
