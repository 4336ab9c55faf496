"""Another objective: tidyrl train task=cartpole algo=penalised:Penalised ppo.clip=0.3"""

from torch import Tensor

from tidyrl.extend import PPO


class Penalised(PPO):
    """A parabola in place of the clip, whose top is where the clip would begin.

    So a probability that has moved too far is pulled back, where PPO only lets go of it.
    """

    def objective(self, ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
        return ratio * advantage - advantage.abs() / (2 * clip) * (ratio - 1).square()
