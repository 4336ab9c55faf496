"""Networks of one shape, each fitted to its own bootstrap sample of the episodes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.algorithms.common.gradient_step import GradientStep
from tidyrl.algorithms.common.optimisers import Adam
from tidyrl.compiler.eager import first_weights
from tidyrl.compiler.function import Compiler
from tidyrl.core.step import Array
from tidyrl.models.encoders import mlp, orthogonal

MEMBERS, WIDTH, MINIBATCH, LR = 4, 96, 256, 2e-3


class Ensemble:
    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        self.compiler, self.rng = Compiler(), rng
        with first_weights(self.compiler, rng):
            self.members = nn.ModuleList(
                mlp([inputs, WIDTH, WIDTH], "relu", norm=True).append(
                    orthogonal(nn.Linear(WIDTH, outputs), gain=0.01)
                )
                for _ in range(MEMBERS)
            )

    def fit(
        self,
        loss: Callable[..., Tensor],
        batch_of: Callable[[Array], Any],
        samples: Sequence[Array],
        updates: int,
        after_each: Callable[[], object] = lambda: None,
    ) -> None:
        """`loss` takes a member's number, and the arrays that `batch_of` gives for some steps."""

        def total(*batches: Any) -> Tensor:
            return torch.stack([loss(n, *batch) for n, batch in enumerate(batches)]).sum()

        step = GradientStep(self.compiler, self.members, [Adam(self.members)], total)
        with self.compiler.undisturbed():
            for done in range(updates):
                drawn = (own[self.rng.integers(len(own), size=MINIBATCH)] for own in samples)
                step(*map(batch_of, drawn), lr=LR * (1 - done / updates))
                after_each()

    @torch.no_grad()
    def outputs(self, member: int, inputs: Array) -> Array:
        result: Array = self.members[member](torch.from_numpy(inputs)).numpy()
        return result
