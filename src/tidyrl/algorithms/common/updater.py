"""A gradient step for each minibatch, for algorithms that draw their samples one by one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.algorithms.common.compiled_inputs import CompiledInputs
from tidyrl.core.protocols import Policy
from tidyrl.core.step import Array, Observation
from tidyrl.envs.checks import BadValueError
from tidyrl.support.stateful import Stateful


class Updater(Stateful):
    """Takes a gradient step for each minibatch. A compiled twin sets `policy` and `inputs`."""

    # The algorithm's section, and the names of the numbers that each step gives.
    section: ClassVar[str]
    statistics: ClassVar[tuple[str, ...]]

    def __init__(self, model: Any) -> None:
        self.model = model
        self.policy: Policy = model
        self.inputs: CompiledInputs | None = None

    def step(self, batch: Any, lr: float) -> Sequence[Any]:
        raise NotImplementedError

    def fit(self, batches: Iterable[Any], lr: float) -> dict[str, Any]:
        """The normaliser moves first, so that the weights are fitted to what they will meet."""
        rows: list[Any] = []
        for batch in batches:
            if not rows:
                self.update_normaliser(batch.observation)
            rows.append(self.step(batch, lr))
        if not rows:
            return {}
        table = torch.stack(rows).cpu().numpy() if torch.is_tensor(rows[0]) else np.array(rows)
        if not np.isfinite(table).all():
            raise BadValueError(
                f"the loss or its gradient is NaN or infinite. Lower {self.section}.lr, or check "
                "the size of the rewards and of the observations"
            )
        values = dict(zip(self.statistics, table.T, strict=True)) | {"lr": lr}
        return {f"{self.section}/{name}": each for name, each in values.items()}

    def update_normaliser(self, observation: Observation) -> None:
        if self.inputs:
            self.inputs.update(observation)
        elif self.model.inputs.normalisers():
            self.model.inputs.update(self.to_device(observation))

    def to_device(self, arrays: Any) -> Any:
        """An array, an observation or a whole minibatch, as tensors."""
        if isinstance(arrays, dict):
            return {name: self.model.tensor(each) for name, each in arrays.items()}
        if isinstance(arrays, tuple):
            return type(arrays)(*map(self.to_device, arrays))
        return self.model.tensor(arrays)

    def load_state_dict(self, state: Any) -> None:
        super().load_state_dict(state)
        if self.inputs:
            self.inputs.follow_normaliser()


def trainable(*modules: nn.Module) -> list[Tensor]:
    return [each for module in modules for each in module.parameters() if each.requires_grad]


@contextmanager
def training(model: nn.Module) -> Iterator[None]:
    """Dropout and batch norm are on for an update, and off for the acting between two."""
    model.train()
    yield
    model.eval()


def no_memory(mask: Array) -> Array:
    return np.empty((len(mask), 0), np.float32)
