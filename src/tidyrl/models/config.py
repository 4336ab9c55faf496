"""The model's settings."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from tidyrl.core.errors import UserError
from tidyrl.core.keys import setting
from tidyrl.core.spec import EnvSpec
from tidyrl.user_code.plugins import Named, name_and_options


@dataclass(frozen=True)
class ModelConfig:
    # `auto` reads vectors with an MLP and images with a CNN. `mlp` flattens images too.
    # `module:Class` names an encoder of your own, and `{name: module:Class, ...}` gives it options.
    encoder: Named = "auto"
    # A critic of its own has this one instead, if it is set.
    critic_encoder: Named | None = None
    # The widths of the MLP's layers, and what follows each.
    hidden: tuple[int, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    # A recurrent cell after the encoder, and its width.
    memory: Literal["none", "gru", "lstm"] = "none"
    memory_size: int = setting(64, ge=1)
    # The critic has an encoder and memory of its own, reads the actor's, or is left out.
    critic: Literal["separate", "shared", "none"] = "separate"
    # Whether to standardise observations by their running mean and variance.
    normalise: bool = True
    # Whether a separate critic's MLP has LayerNorm and ReLU after each layer, whatever
    # `activation` is.
    critic_norm: bool = False
    # Whether the critic gives standardised values. Their mean and spread follow its targets.
    normalise_values: bool = False
    # Whether each integer amount is its lowest value with a learnt probability.
    hurdle: bool = False
    # The log standard deviation with which continuous actions start.
    log_std: float = 0.0

    def __post_init__(self) -> None:
        if min(self.hidden, default=1) < 1:
            raise UserError("model.hidden: every width must be at least 1.")

    @property
    def encoder_names(self) -> list[str]:
        """The actor's encoder, and then the critic's if it has another."""
        has_own = self.critic == "separate" and self.critic_encoder
        entries = [self.encoder, self.critic_encoder] if has_own else [self.encoder]
        return [name_and_options(entry or "")[0] for entry in entries]

    def unused_keys(self, spec: EnvSpec) -> dict[str, str]:
        """The keys that have no effect on an actor-critic, each with the reason."""
        unused: dict[str, str] = {}
        arrays = spec.observations.values()
        of_mlp = ("model.hidden", "model.activation")
        if self.critic != "separate":
            unused["model.critic_encoder"] = f"with model.critic={self.critic}"
        if self.critic != "separate" or ":" in self.encoder_names[-1]:
            unused["model.critic_norm"] = "unless the critic has an MLP of its own"
        if not spec.action.whole:
            unused["model.hurdle"] = "without integer amounts among the actions"
        if all(":" in name for name in self.encoder_names):
            unused |= dict.fromkeys(of_mlp, f"beside model.encoder={self.encoder_names[0]}")
        elif "mlp" not in self.encoder_names and all(array.kind == "image" for array in arrays):
            unused |= dict.fromkeys(of_mlp, "on images, which a CNN reads")
        if self.memory == "none":
            unused["model.memory_size"] = "without model.memory"
        if not spec.action.low:
            unused["model.log_std"] = "on discrete actions"
        if all(array.kind in ("image", "categorical") or array.precise for array in arrays):
            unused["model.normalise"] = "on these observations"
        return unused

    def memory_needs(self) -> dict[str, int]:
        """Lower bounds in bytes, for each weight's value, its gradient and Adam's two moments."""
        cell = 0 if self.memory == "none" else self.memory_size
        layers = sum(a * b for a, b in pairwise((1, *self.hidden)))
        return {"model.hidden": 16 * layers, "model.memory_size": 16 * 3 * cell**2}
