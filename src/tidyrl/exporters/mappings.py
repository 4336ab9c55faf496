"""Sorting a policy's filters into those that a graph holds and those that the runtime applies."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tidyrl.core.errors import UserError
from tidyrl.envs.filters.actions import Clip, NamedPresses, Rescale, Sticky, Subset
from tidyrl.envs.filters.base import Filter
from tidyrl.envs.filters.chain import Chain
from tidyrl.envs.filters.observations import FrameStack
from tidyrl.models.heads import ILLEGAL


class Mappings:
    """The fixed mappings between the policy's actions and the env's, over tensors."""

    def __init__(self, chain: Chain) -> None:
        self.env = chain.source.action
        # For each of the policy's choices, its column in the env's mask.
        self.kept = np.arange(self.env.choices)
        self.continuous_filters: list[Rescale | Clip] = []
        self.for_runtime: list[dict[str, Any]] = []
        for filter_ in chain.filters:
            if type(filter_) is Subset:
                self.kept = self.kept[filter_.kept]
            elif type(filter_) is Rescale or type(filter_) is Clip:
                self.continuous_filters.insert(0, filter_)
            elif type(filter_) is FrameStack:
                self.for_runtime.append(
                    {"name": "frame_stack", "frames": filter_.frames, "axes": filter_.axes}
                )
            elif type(filter_) is Sticky:
                self.for_runtime.append({"name": "sticky", "probability": filter_.probability})
            elif type(filter_) not in (Filter, NamedPresses):
                kind = type(filter_)
                raise UserError(
                    f"env.filters: {kind.__module__}:{kind.__name__} cannot be carried "
                    "into an export. Use the shipped filters, or act through tidyrl.load."
                )
        self.usable = np.isin(np.arange(self.env.choices), self.kept)
        self.is_subset = not np.array_equal(self.kept, np.arange(self.env.choices))

    def mask(self, mask: Tensor) -> Tensor:
        return mask[:, torch.from_numpy(self.kept)] if self.is_subset else mask

    def discrete(self, choices: Tensor) -> Tensor:
        """The env's choices, counted from 0."""
        return torch.from_numpy(self.kept)[choices] if self.is_subset else choices

    def log_probs(self, log_probs: Tensor) -> Tensor:
        if not self.is_subset:
            return log_probs
        origin = np.zeros(self.env.choices, np.int64)
        origin[self.kept] = np.arange(len(self.kept))
        spread = log_probs[:, torch.from_numpy(origin)]
        return torch.where(torch.from_numpy(self.usable), spread, ILLEGAL)

    def continuous(self, values: Tensor) -> Tensor:
        """The values in the env's units, within its bounds, and whole where it takes
        whole numbers.
        """
        for filter_ in self.continuous_filters:
            if isinstance(filter_, Rescale):
                values = values * torch.from_numpy(filter_.scale) + torch.from_numpy(filter_.shift)
            else:
                values = _clip(values, filter_.low, filter_.high)
        values = _clip(values, self.env.low, self.env.high)
        parts = [part for part in self.env.parts if part.continuous]
        whole = np.concatenate([np.full(p.shape, "float" not in p.dtype).ravel() for p in parts])
        return (
            torch.where(torch.from_numpy(whole), values.round(), values) if whole.any() else values
        )


def _clip(values: Tensor, low: Any, high: Any) -> Tensor:
    return torch.minimum(torch.maximum(values, values.new_tensor(low)), values.new_tensor(high))
