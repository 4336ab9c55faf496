"""The reward for a policy that is free to give up."""

from tidyrl.envs.vacuum.masked_reward import terms

__all__ = ["WEIGHTS", "terms"]

# A failure costs far more than a fair policy wastes within the discount's horizon.
WEIGHTS = {"wasted_step": -1.0, "flat": -100.0, "collision": -100.0}
