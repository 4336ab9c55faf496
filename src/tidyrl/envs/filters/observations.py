"""The observation filter that tidyrl ships."""

from dataclasses import replace

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.record import Record
from tidyrl.core.spec import ArraySpec, EnvSpec
from tidyrl.core.step import Array, Observation
from tidyrl.envs.filters.base import Filter

FRAMES = 4


class FrameStack(Filter):
    """The policy sees the last few observations, oldest first. An episode's first is repeated."""

    def __init__(self, spec: EnvSpec, num_envs: int, frames: int = FRAMES) -> None:
        super().__init__(spec, num_envs)
        if frames != int(frames) or not 1 <= frames <= 1000:
            raise UserError("env.filters: frame_stack's frames must be a whole number, 1 to 1000.")
        self.frames = int(frames)
        arrays = spec.observations
        self.axes = {name: _stacking_axis(array) for name, array in arrays.items()}
        self.history = {
            name: np.zeros((num_envs, self.frames, *array.shape), array.dtype)
            for name, array in arrays.items()
        }
        self.fresh = np.ones(num_envs, bool)
        self.spec = replace(spec, observations={name: self._describe(name) for name in arrays})

    def _describe(self, name: str) -> ArraySpec:
        array = self.source.observations[name]
        shape = self._stacked(name).shape[1:]
        return replace(
            array, shape=shape, classes=array.classes * self.frames, start=array.start * self.frames
        )

    def reset(self, rows: Array, seeds: Array) -> None:
        self.fresh |= rows

    def observation(self, observation: Observation, rows: Array) -> tuple[Observation, Record]:
        fresh = rows & self.fresh
        for name, history in self.history.items():
            history[rows, :-1] = history[rows, 1:]
            history[rows, -1] = observation[name][rows]
            history[fresh] = observation[name][fresh][:, None]
        self.fresh &= ~rows
        return {name: self._stacked(name) for name in self.history}, Record()

    def _stacked(self, name: str) -> Array:
        history, axis = self.history[name], self.axes[name]
        return history.copy() if axis is None else np.concatenate(history.swapaxes(0, 1), axis)


def frames_axis(stacked: ArraySpec) -> int:
    """The axis of a batch on which the frames of a FrameStack lie, in equal parts."""
    return _stacking_axis(stacked) or 1


def _stacking_axis(array: ArraySpec) -> int | None:
    """The axis of a batch along which frames are joined, or None for a new one after the rows."""
    if array.kind == "per_action" or array.channels_last:
        return -1
    return 1 if array.kind == "image" and len(array.shape) >= 3 else None
