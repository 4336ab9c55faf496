"""The regressions that estimates rest on: least squares, and ensembles of small networks."""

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
        """Train an ensemble.

        `loss` takes a member's number, and the arrays that `batch_of` gives for some steps.
        """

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


def least_squares(features: Array, targets: Array, counts: Array, ridge: float) -> Array:
    """Fit a ridge regression.

    Each row counts this many times. The first feature is a constant, and has no penalty.
    """
    rows = counts > 0
    weighted = features[rows].T * counts[rows]
    penalty = np.diag([1e-9, *[ridge * max(counts.sum(), 1)] * (features.shape[1] - 1)])
    return np.linalg.solve(weighted @ features[rows] + penalty, weighted @ targets[rows])
