"""Learning the distribution of some values, given others."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from tidyrl.core.step import Array
from tidyrl.evaluation.offline.experience import Values
from tidyrl.evaluation.offline.regression import MINIBATCH, Ensemble, least_squares

# Each step is drawn about this often, within these numbers of updates.
PASSES, FEWEST_UPDATES, MOST_UPDATES = 60, 500, 6000
_LOG_STD = (-7.0, 2.0)
# The share of a number's variance that a linear fit may leave, for it to be used.
_NEARLY_LINEAR = 0.02


class Prediction(NamedTuple):
    mean: Array
    std: Array
    # For each category, the chance of each of its values.
    chances: list[Array]


class Predictor:
    """A Gaussian for each number, and a softmax for each category."""

    def __init__(
        self,
        inputs: Array,
        targets: Values,
        classes: Sequence[int],
        samples: Sequence[Array],
        rng: np.random.Generator,
        is_known: Values | None = None,
    ) -> None:
        """`samples` are each member's steps. Targets that are not known take no part."""
        self.count = targets.numbers.shape[1]
        ends = accumulate(classes, initial=2 * self.count)
        self.slices = [slice(*pair) for pair in pairwise(ends)]
        self.ensemble = Ensemble(inputs.shape[1], 2 * self.count + sum(classes), rng)
        # For each member, the steps that it has not seen.
        self.unseen = [np.setdiff1d(np.arange(len(inputs)), own) for own in samples]
        known = is_known or [np.ones(target.shape, bool) for target in targets]
        # Networks learn only what a linear fit leaves, so that a sum or a shift stays exact.
        self.linear = _linear_fit(inputs, targets.numbers, known[0])
        rest = (targets.numbers - self._trend(inputs)) * known[0]
        self.unit = np.sqrt((rest**2).mean(axis=0)) + 1e-9
        arrays = (inputs, (rest / self.unit).astype(np.float32), targets.categories, *known)
        updates = min(max(PASSES * len(inputs) // MINIBATCH, FEWEST_UPDATES), MOST_UPDATES)
        self.ensemble.fit(
            self._loss,
            lambda steps: [array.take(steps, axis=0) for array in arrays],
            samples,
            updates,
        )

    def _trend(self, inputs: Array) -> Array:
        return self.linear[0] + inputs @ self.linear[1:]

    def _loss(
        self,
        member: int,
        inputs: Tensor,
        numbers: Tensor,
        categories: Tensor,
        knows_number: Tensor,
        knows_category: Tensor,
    ) -> Tensor:
        """The loss of one member.

        The means are fitted by their squared error, so that no hard step is explained away.
        """
        outputs, terms = self.ensemble.members[member](inputs), []
        if count := self.count:
            error, log_std = numbers - outputs[:, :count], outputs[:, count : 2 * count]
            log_std = log_std.clamp(*_LOG_STD)
            of_spread = log_std + 0.5 * (error.detach() * (-log_std).exp()) ** 2
            terms.append(((error**2 + 0.02 * of_spread) * knows_number).sum(dim=1))
        for place, columns in enumerate(self.slices):
            log_chances = outputs[:, columns].log_softmax(dim=1)
            taken = log_chances.gather(1, categories[:, place : place + 1])[:, 0]
            terms.append(-taken * knows_category[:, place])
        return torch.stack(terms).sum() / len(inputs)

    def __call__(self, member: int, inputs: Array) -> Prediction:
        outputs, count = self.ensemble.outputs(member, inputs), self.count
        std = np.exp(outputs[:, count : 2 * count].clip(*_LOG_STD))
        chances = [softmax(outputs[:, columns], axis=1) for columns in self.slices]
        return Prediction(
            self._trend(inputs) + self.unit * outputs[:, :count], self.unit * std, chances
        )


def _linear_fit(inputs: Array, targets: Array, is_known: Array) -> Array:
    """For each target a column: its constant, and then its weights. A poor fit has only zeros."""
    design = np.column_stack([np.ones(len(inputs)), inputs])
    weights = np.zeros((design.shape[1], targets.shape[1]))
    for column, rows in enumerate(is_known.T):
        fitted = least_squares(design, targets[:, column], rows, ridge=1e-7)
        errors = (targets[:, column] - design @ fitted)[rows]
        if rows.any() and np.mean(errors**2) < _NEARLY_LINEAR:
            weights[:, column] = fitted
    return weights
