"""IQL's settings."""

from dataclasses import dataclass

from tidyrl.algorithms.offline.config import OfflineConfig
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, setting


@dataclass(frozen=True)
class IQLConfig(OfflineConfig):
    lr: float = setting(1e-3, gt=0)
    gamma: float = setting(0.99, Role.FIXED_ON_RESUME, ge=0, lt=1)
    # V is this expectile of Q over the logged actions. 0.5 is their mean, and near 1 their best.
    expectile: float = setting(0.7, ge=0.5, lt=1)
    # An action's weight is exp(beta x its advantage in standard deviations). 0 is cloning.
    beta: float = setting(2.0, ge=0)
    # The share of the way that the target critics move after each step.
    tau: float = setting(0.02, gt=0, le=1)
    # The widths of the critics' layers.
    hidden: tuple[int, ...] = setting((128, 128), Role.FIXED_ON_RESUME)

    section, title = "iql", "IQL"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= min(self.hidden, default=0) <= max(self.hidden) <= 2**14:
            raise UserError("iql.hidden needs at least one layer, each of 1 to 16,384 units.")
