"""Tables of logs whose right answers are known."""

import numpy as np
import pandas as pd

COLUMNS = "env.columns={observation:[size,sky],action:[gear],reward:pay,episode:trip,time:day}"
STEPS = 4
BEST = {"rain": "coat", "sun": "hat"}


def outings(episodes=200, noise=1.0):
    """The right gear pays 1. Random gear earns STEPS / 3 an episode, and the best policy STEPS."""
    rng, rows = np.random.default_rng(0), STEPS * episodes
    sky = rng.choice(list(BEST), rows)
    right = np.array([BEST[each] for each in sky])
    gear = np.where(rng.random(rows) < noise, rng.choice(["boots", "coat", "hat"], rows), "boots")
    return pd.DataFrame(
        {
            "trip": np.repeat([f"t{n}" for n in range(episodes)], STEPS),
            "day": np.tile(np.arange(STEPS), episodes),
            "size": rng.normal(1e3, 10, rows).round(2),
            "sky": sky,
            "gear": gear,
            "pay": (gear == right) + 0.5 * rng.standard_normal(rows).round(2),
        }
    )
