"""The gradient steps of one PPO update."""

from typing import Any

import numpy as np

from tidyrl.algorithms.common.rollout import Batch, minibatches
from tidyrl.algorithms.ppo.gradients import STATISTICS, TorchGradients
from tidyrl.envs.checks import BadValueError

_KL = STATISTICS.index("approx_kl")


def update(
    gradients: TorchGradients,
    samples: Batch,
    lr: float,
    clip: float,
    rng: np.random.Generator,
    steps: int,
) -> dict[str, Any]:
    """The samples are `steps` consecutive steps of several rows.

    Nothing moves between the host and the device for a minibatch, but the KL stop's number.
    """
    config, backend = gradients.config, gradients.backend
    shape = (steps, len(samples.target) // steps)
    length = min(config.sequence_length, steps) if gradients.model.memory_size else 1
    batches = minibatches(
        shape, length, config.minibatch_size, config.epochs, rng, backend.to_device
    )

    statistics = []
    with gradients.fitting(samples, clip, rng) as gradient:
        for positions in batches:
            statistics.append(gradient(positions))
            if config.target_kl is not None and statistics[-1][_KL] > 1.5 * config.target_kl:
                break
            gradients.step(lr)

    table = backend.to_host(statistics)
    values = dict(zip(gradients.statistics, table.T, strict=True))
    if not np.isfinite(table).all():
        first = table[np.isfinite(table).all(axis=1).argmin()]
        _, extra = np.split(first, [len(STATISTICS)])
        if np.isfinite(first[_KL]) and not np.isfinite(extra).all():
            name = gradients.statistics[len(STATISTICS) + np.isfinite(extra).argmin()]
            raise BadValueError(f"{name} is NaN or infinite")
        size = backend.to_host([abs(samples.log_prob) + abs(samples.advantage)])
        raise BadValueError(
            "the loss or its gradient is NaN or infinite, most of all in env row "
            f"{size.argmax() % shape[1]}. Lower ppo.lr, or check the size of the rewards"
        )
    return values | {"ppo/minibatches": len(table), "ppo/lr": lr, "ppo/clip": clip}
