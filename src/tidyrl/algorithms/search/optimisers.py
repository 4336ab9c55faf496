"""Black-box optimisers. Each moves one diagonal Gaussian towards the samples that scored well.

Samples `theta` are [N, P] and their `fitness` is [N], higher being better. All sums and
functions are our own, which round alike on every CPU.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from tidyrl.algorithms.search.config import SearchConfig
from tidyrl.compiler.noise import RowNoise
from tidyrl.compiler.scalars import exp_each, log_each
from tidyrl.core import sums
from tidyrl.core.step import Array
from tidyrl.core.sums import total, weighted

_LARGEST_LOG_RATIO = 20.0

# Adam's, for eppo.
BETAS, EPSILON = (0.9, 0.999), 1e-5


class Gaussian(NamedTuple):
    mean: Array
    std: Array

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw members in mirrored pairs: row i and row i + N/2 lie on opposite sides
        of the mean.
        """
        noise = self.std * RowNoise(rng, count // 2).standard_normal((count // 2, len(self.mean)))
        return self.mean + np.concatenate([noise, -noise])

    def kl_from(self, old: "Gaussian") -> float:
        """KL(self || old)."""
        ratio, shift = (self.std / old.std) ** 2, ((self.mean - old.mean) / old.std) ** 2
        return float(total(ratio + shift - 1 - log_each(ratio)) / 2)


Optimiser: TypeAlias = Callable[[Gaussian, Array, Array, SearchConfig], Gaussian]


def pgpe(old: Gaussian, theta: Array, fitness: Array, config: SearchConfig) -> Gaussian:
    """Parameter-exploring policy gradients, with symmetric sampling (Sehnke et al., 2010).

    For a pair at mean + e and mean - e, with rewards r+ and r-, and a baseline b:

        d mean = e (r+ - r-) / 2
        d std  = ((r+ + r-) / 2 - b) (e^2 - std^2) / std

    The rewards are standardised, which makes b the generation's mean.
    """
    plus, minus = np.split(_standardised(fitness), 2)
    e = theta[: len(plus)] - old.mean
    mean_gradient = weighted((plus - minus) / 2, e) / len(e)
    std_gradient = weighted((plus + minus) / 2, (e**2 - old.std**2) / old.std) / len(e)
    std = (old.std + config.std_lr * std_gradient).clip(old.std / 2, old.std * 2)
    return Gaussian(old.mean + config.mean_lr * mean_gradient, std)


def rwr(old: Gaussian, theta: Array, fitness: Array, config: SearchConfig) -> Gaussian:
    """Reward-weighted regression (Peters and Schaal, 2007): fit samples weighted by exp(beta r)."""
    return _fit(theta, _softmax(config.beta * _standardised(fitness)))


def reps(old: Gaussian, theta: Array, fitness: Array, config: SearchConfig) -> Gaussian:
    """Episodic relative entropy policy search (Peters et al., 2010).

    Maximise E[r] subject to KL(new || old) <= epsilon. The solution weights the samples by
    exp(r / eta). With few samples in many dimensions, the Gaussian fitted to them strays further
    than the weights do, so the step towards it is shortened until it keeps the bound too.
    """
    return _within_bound(old, _fit(theta, reps_weights(fitness, config.kl_bound)), config)


def reps_weights(fitness: Array, bound: float) -> Array:
    """The weight of each member.

    eta minimises the dual g(eta) = eta epsilon + eta log mean exp(r / eta).

    g'(eta) = epsilon - KL(weights || uniform), so that is where the weights just meet the bound.
    """
    rewards = _standardised(fitness)

    def within_bound(inverse_eta: float) -> bool:
        weights = _softmax(inverse_eta * rewards)
        return bool(total(weights * log_each(np.maximum(weights * len(weights), 1e-300))) <= bound)

    return _softmax(_largest(within_bound, 1e4) * rewards)


def eppo(old: Gaussian, theta: Array, fitness: Array, config: SearchConfig) -> Gaussian:
    """PPO's objective (Schulman et al., 2017), with whole weight vectors for actions:

        maximise E[min(ratio A, clip(ratio, 1 - e, 1 + e) A)],  ratio = new(theta) / old(theta)

    It steps in units of the old std, so that one learning rate suits every scale. Adam moves
    each weight by about that rate, whatever their number, and the clip only stops a step that has
    been taken. So the KL divergence would grow with the network, and is bounded as in REPS.
    """
    z, advantage = (theta - old.mean) / old.std, _standardised(fitness)
    step, mean, mean_square = np.zeros((3, 2 * len(old.mean)))
    (beta, beta_square), bias, bias_square = BETAS, 1.0, 1.0
    for _ in range(config.epochs):
        ascent = eppo_gradient(z, advantage, step, config.clip)
        mean += (1 - beta) * (ascent - mean)
        mean_square += (1 - beta_square) * (ascent * ascent - mean_square)
        bias, bias_square = bias * beta, bias_square * beta_square
        size = np.sqrt(mean_square / (1 - bias_square)) + EPSILON
        step += config.eppo_lr * mean / (1 - bias) / size
    shift, log_scale = np.split(step, 2)
    new = Gaussian(old.mean + old.std * shift, old.std * exp_each(log_scale))
    return _within_bound(old, new, config)


def eppo_gradient(z: Array, advantage: Array, step: Array, clip: float) -> Array:
    """The gradient of that objective.

    `step` is the mean's shift and then the log of the std's scale. With u = (z - shift) / scale:

    d log ratio / d shift = u / scale        d log ratio / d log scale = u^2 - 1
    """
    shift, log_scale = np.split(step, 2)
    scale = exp_each(log_scale)
    u = (z - shift) / scale
    log_ratio = total((z**2 - u**2) / 2 - log_scale, axis=1)
    ratio = exp_each(np.minimum(log_ratio, _LARGEST_LOG_RATIO))
    free, clipped = ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage
    grad_log_prob = np.where(
        (free <= clipped) & (log_ratio <= _LARGEST_LOG_RATIO), free / len(z), 0
    )
    return weighted(grad_log_prob, np.hstack([u / scale, u**2 - 1]))


OPTIMISERS: dict[str, Optimiser] = {"pgpe": pgpe, "rwr": rwr, "reps": reps, "eppo": eppo}


def improve(old: Gaussian, theta: Array, fitness: Array, config: SearchConfig) -> Gaussian:
    """Improve the distribution by one generation.

    One whose members all did alike teaches nothing.
    """
    if fitness.min() == fitness.max():
        return old
    new = OPTIMISERS[str(config.method)](old, theta, fitness, config)
    return Gaussian(new.mean, np.maximum(new.std, config.min_std))


def _fit(theta: Array, weights: Array) -> Gaussian:
    """The weighted mean, and the unbiased weighted variance:

        variance = sum w (theta - mean)^2 / Z,  Z = sum w - sum w^2 / sum w

    These weights add up to 1. Where one sample has them all, no spread is left.
    """
    mean, z = weighted(weights, theta), max(1 - total(weights**2), 1e-12)
    return Gaussian(mean, np.sqrt(weighted(weights, (theta - mean) ** 2) / z))


def _within_bound(old: Gaussian, new: Gaussian, config: SearchConfig) -> Gaussian:
    """Go as far from `old` towards `new` as the KL bound allows."""

    def partway(share: float) -> Gaussian:
        std = old.std + share * (new.std - old.std)
        return Gaussian(old.mean + share * (new.mean - old.mean), np.maximum(std, config.min_std))

    return partway(_largest(lambda share: partway(share).kl_from(old) <= config.kl_bound, 1.0))


def _standardised(fitness: Array) -> Array:
    return (fitness - sums.mean(fitness)) / np.sqrt(sums.variance(fitness))


def _softmax(values: Array) -> Array:
    weights = exp_each(values - values.max())
    return weights / total(weights)


def _largest(holds: Callable[[float], bool], high: float) -> float:
    """The largest value up to `high` for which a condition holds, which it does at 0.

    Bisection always ends on the side that holds, which a root finder does not promise.
    """
    low = 0.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
