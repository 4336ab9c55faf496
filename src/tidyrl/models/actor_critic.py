"""The usual model: inputs, an encoder, optional memory, action heads and a value."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tidyrl.core.errors import UserError
from tidyrl.core.seeding import stream
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array
from tidyrl.models.actor import Actor
from tidyrl.models.config import ModelConfig
from tidyrl.models.determinism import seeded_torch
from tidyrl.models.encoders import Shapes, build_encoder, orthogonal
from tidyrl.models.heads import Distribution, Heads
from tidyrl.models.hurdle import HurdleHeads
from tidyrl.models.inputs import Inputs
from tidyrl.models.memory import CELLS
from tidyrl.models.value_scale import ValueScale

# How the names of the weights begin that only the critic has.
CRITIC = ("critic.", "value.", "value_scale.")


class Features(NamedTuple):
    common: Tensor  # [N, width]
    per_action: Tensor | None  # [N, actions, action_width]
    memory: Tensor


class Tower(nn.Module):
    """An encoder, and the memory after it."""

    def __init__(self, shapes: Shapes, config: ModelConfig, for_actor: bool) -> None:
        super().__init__()
        self.encoder = build_encoder(shapes, config, for_actor).eval()
        with torch.no_grad():
            sample = self.encoder({name: torch.zeros(2, *shape) for name, shape in shapes.items()})
        if not isinstance(sample, Tensor) or sample.dim() not in (2, 3):
            raise UserError("model.encoder must return a tensor [N, width] or [N, actions, width].")
        width = sample.shape[-1]
        self.action_width = width if sample.dim() == 3 else 0
        self.cell = (
            CELLS[config.memory](width, config.memory_size) if config.memory in CELLS else None
        )
        self.width = self.cell.width if self.cell else width
        self.memory_size = self.cell.size if self.cell else 0

    def forward(self, inputs: dict[str, Tensor], memory: Tensor, first: Tensor | None) -> Features:
        common, per_action = self.encoder(inputs), None
        if self.action_width:
            common, per_action = common.mean(dim=1), common
        if self.cell:
            common, memory = self.cell(common, memory, first)
        return Features(common, per_action, memory)


class Outputs(NamedTuple):
    distribution: Distribution
    value: Tensor  # [N]
    memory: Tensor  # the actor's, then the critic's
    features: Tensor  # [N, feature_size]: what the action heads read


class ActorCritic(Actor):
    """An actor and a critic.

    As a Policy, it runs the actor alone. `evaluate` runs the critic too, for learning.
    """

    def __init__(self, spec: EnvSpec, config: ModelConfig, seed: int = 0) -> None:
        super().__init__(spec)
        self.config = config
        with seeded_torch(stream(seed, "initial weights")):
            self.inputs = Inputs(spec.observations, config)
            self.actor = Tower(self.inputs.shapes, config, for_actor=True)
            heads = HurdleHeads if config.hurdle and spec.action.whole else Heads
            self.heads = heads(
                spec.action, self.actor.width, self.actor.action_width, config.log_std
            )
            separate = config.critic == "separate"
            self.critic = Tower(self.inputs.shapes, config, for_actor=False) if separate else None
            if config.critic != "none":
                self.value = orthogonal(nn.Linear((self.critic or self.actor).width, 1), gain=1.0)
        is_scaled = config.normalise_values and config.critic != "none"
        self.value_scale = ValueScale() if is_scaled else None
        self.memory_size, self.feature_size = self.actor.memory_size, self.actor.width
        # What `evaluate` carries: the actor's memory, then the critic's.
        self.joint_memory_size = self.memory_size + (self.critic.memory_size if self.critic else 0)
        # Whether `start_from` has left a trained actor beside an untrained critic.
        self.has_new_critic = False
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.heads.log_std.device

    def forward(
        self, observation: dict[str, Tensor], action_mask: Tensor, memory: Tensor
    ) -> tuple[Distribution, Tensor]:
        features = self.actor(self.inputs(observation), memory, None)
        return self.heads(features.common, features.per_action, action_mask), features.memory

    def evaluate(
        self,
        observation: dict[str, Tensor],
        action_mask: Tensor,
        memory: Tensor,
        first: Tensor | None = None,
    ) -> Outputs:
        """Run the actor and the critic.

        With `first` [T, N], the batch is T steps of N sequences, flattened.
        """
        inputs = self.inputs(observation)
        actor = critic = self.actor(inputs, memory[:, : self.memory_size], first)
        if self.critic:
            inputs = inputs | self.critics_inputs(observation)
            critic = self.critic(inputs, memory[:, self.memory_size :], first)
        if self.memory_size:
            memory = torch.cat([actor.memory, critic.memory], 1) if self.critic else actor.memory
        distribution = self.heads(actor.common, actor.per_action, action_mask)
        return Outputs(distribution, self.value(critic.common)[:, 0], memory, actor.common)

    def critics_inputs(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        """What a separate critic reads, beside all that the actor does."""
        return {}

    def start_from(self, weights: dict[str, Array]) -> None:
        """Take over another run's weights.

        It keeps its own critic, unless that has one of the same kind.
        """
        own = {name: array for name, array in self.weights().items() if name.startswith(CRITIC)}
        self.has_new_critic = own.keys() != {name for name in weights if name.startswith(CRITIC)}
        if self.has_new_critic:
            weights = {k: array for k, array in weights.items() if not k.startswith(CRITIC)} | own
        self.load_weights(weights)
