"""A head for integer amounts, which can put weight on exactly their lowest value.

With a fee for each order, the best policy orders nothing or a lot, and never a little. A Gaussian
cannot say that. A hurdle model first chooses whether the amount is its lowest, and then how much.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from tidyrl.core.spec import ActionSpec
from tidyrl.models.encoders import orthogonal
from tidyrl.models.heads import Distribution, Heads

# The logit of a value that is no integer. Its chance is below float32's resolution.
NEVER = -60.0


class Hurdle(Distribution):
    lowest_logit: Any

    def log_density(self, continuous: Tensor) -> Tensor:
        is_lowest = (continuous == self._lowest) & (self.lowest_logit > NEVER)
        otherwise = logsigmoid(-self.lowest_logit) + super().log_density(continuous)
        return torch.where(is_lowest, logsigmoid(self.lowest_logit), otherwise)

    def entropy(self) -> Tensor:
        """The entropy of the choice, and all of the Gaussian's, which must explore once it is
        chosen.
        """
        logit = self.lowest_logit
        of_choice = -logit.sigmoid() * logsigmoid(logit) - (-logit).sigmoid() * logsigmoid(-logit)
        return super().entropy() + of_choice.sum(dim=1).mean()

    def draw(self, gumbel: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        discrete, values = super().draw(gumbel, normal)
        for_lowest, against = gumbel[:, self.spec.choices :].chunk(2, dim=1)
        return discrete, torch.where(self.lowest_logit + for_lowest > against, self._lowest, values)

    def clip(self, values: Tensor) -> Tensor:
        return torch.where(self.lowest_logit > 0, self._lowest, super().clip(values))

    @property
    def _lowest(self) -> Tensor:
        return self.mean.new_tensor(self.spec.low)


class HurdleHeads(Heads):
    distribution = Hurdle
    is_whole: Tensor

    def __init__(self, spec: ActionSpec, width: int, action_width: int, log_std: float) -> None:
        super().__init__(spec, width, action_width, log_std)
        self.lowest = orthogonal(nn.Linear(width, len(spec.low)), gain=0.01)
        self.register_buffer("is_whole", torch.tensor(spec.whole), persistent=False)

    def forward(self, features: Tensor, per_action: Tensor | None, mask: Tensor) -> Distribution:
        logit = torch.where(self.is_whole, self.lowest(features).clamp(min=NEVER / 2), NEVER)
        return Hurdle(*super().forward(features, per_action, mask)._replace(lowest_logit=logit))
