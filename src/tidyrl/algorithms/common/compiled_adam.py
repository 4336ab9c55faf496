"""The twin of adam.py, on the very memory of its moments, for a gradient that comes in parts."""

import math

import numba
import numpy as np

from tidyrl.algorithms.common.adam import BETAS, EPSILON, Adam
from tidyrl.algorithms.common.compiled_policy import join_memory
from tidyrl.core.step import Array
from tidyrl.kernels.descent import descend, parts_of
from tidyrl.kernels.product import empty
from tidyrl.support.compiled import use_threads
from tidyrl.support.cores import ThreadChooser


class CompiledAdam:
    def __init__(self, adam: Adam, weights: Array, minibatch_size: int) -> None:
        """`weights` holds its parameters, as `join_memory` gives them."""
        self.weights, self.moments = weights, [join_memory(each) for each in adam.state.values()]
        # A row for each part, which that part must blank. Each begins on a line of the cache.
        self.gradients = empty(parts_of(minibatch_size), -(-len(weights) // 16) * 16)
        # It runs once now, so that compiling it does not count as time spent learning.
        one = np.zeros((4, 1), np.float32)
        descend(one[0], one[:1], one[1], one[2], one[3], 0.0, 1.0, BETAS, EPSILON)

    def step(self, lr: float, max_norm: float = math.inf) -> float:
        """Returns the length of the gradient, before it was cut to `max_norm`."""
        mean, mean_square, steps = self.moments
        rates = (float(lr), float(max_norm), BETAS, EPSILON)
        return descend(self.weights, self.gradients, mean, mean_square, steps, *rates)


class PartThreads(ThreadChooser):
    """Runs each update, as a `with` block, on as many threads as have proved quickest."""

    def __init__(self, minibatch_size: int) -> None:
        super().__init__(min(parts_of(minibatch_size), numba.config.NUMBA_NUM_THREADS))
        use_threads(1)

    def __enter__(self) -> None:
        use_threads(self.choose())

    def __exit__(self, *_: object) -> None:
        self.done(1)
