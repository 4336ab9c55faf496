"""An actor-critic for each group of agents."""

from typing import Any

from torch import Tensor, nn

from tidyrl.core.errors import UserError
from tidyrl.core.seeding import stream
from tidyrl.core.spec import ArraySpec, EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.pettingzoo.layout import STATE, Layout
from tidyrl.envs.pettingzoo.team_policy import TeamPolicy
from tidyrl.models.actor import Actor
from tidyrl.models.actor_critic import ActorCritic, Tower
from tidyrl.models.config import ModelConfig
from tidyrl.models.determinism import seeded_torch
from tidyrl.models.encoders import orthogonal
from tidyrl.models.heads import Distribution
from tidyrl.models.inputs import Inputs


class CentralCritic(ActorCritic):
    """An actor-critic whose critic also reads the env's state. Acting needs no state."""

    def __init__(self, spec: EnvSpec, state: ArraySpec, config: ModelConfig, seed: int) -> None:
        if config.critic != "separate":
            raise UserError("env.central_critic needs model.critic=separate.")
        super().__init__(spec, config, seed)
        with seeded_torch(stream(seed, "central critic")):
            self.state = Inputs({STATE: state}, config)
            self.critic = Tower(self.inputs.shapes | self.state.shapes, config, for_actor=False)
            self.value = orthogonal(nn.Linear(self.critic.width, 1), gain=1.0)
        self.eval()

    def critics_inputs(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.state(observation)


class Team(Actor):
    """The policies of all groups. It plays whole games, and each policy is exported on its own."""

    def __init__(self, spec: EnvSpec, config: ModelConfig, seed: int) -> None:
        super().__init__(spec)
        self.config, self.layout, self.policies = config, Layout(spec), nn.ModuleDict()
        for name, group in self.layout.groups.items():
            own = int(stream(seed, f"policy {name}").integers(2**31))
            if state := spec.observations.get(STATE):
                policy: ActorCritic = CentralCritic(group.spec, state, config, own)
            else:
                policy = ActorCritic(group.spec, config, own)
            self.policies._modules[name] = policy  # A group may be called `values` or `train`.
        self.together = TeamPolicy(self.layout, self.by_policy())
        self.memory_size = self.together.memory_size

    def spec_by_policy(self, spec: EnvSpec) -> dict[str, EnvSpec]:
        return {name: group.spec for name, group in Layout(spec).groups.items()}

    def by_policy(self) -> dict[str, Any]:
        return dict(self.policies._modules)

    def act(
        self, observation: Observation, mask: Array, memory: Array, rng: Any = None
    ) -> tuple[Action, Array]:
        return self.together.act(observation, mask, memory, rng)

    def forward(
        self, observation: dict[str, Tensor], action_mask: Tensor, memory: Tensor
    ) -> tuple[Distribution, Tensor]:
        raise TypeError("A team has no distribution of its own. Call one of its `policies`.")
