"""A generation's members, and the policy at their mean: in torch, or compiled."""

import numpy as np

from tidyrl.algorithms.common.compiled_inputs import update_normaliser
from tidyrl.algorithms.common.compiled_policy import CompiledPolicy
from tidyrl.core.protocols import Policy
from tidyrl.core.step import Array, Observation
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.inputs import Inputs
from tidyrl.models.population import Population, actor_parameters


class TorchMembers:
    def __init__(self, model: ActorCritic, size: int) -> None:
        self.model, self.population = model, Population(model, size)

    def centre(self) -> Policy:
        return self.model

    def policy(self, theta: Array) -> Policy:
        """Row i is played with the weights theta[i]."""
        self.population.set_weights(theta)
        return self.population

    def update_normaliser(self, inputs: Inputs, observation: Observation) -> None:
        inputs.update({name: self.model.tensor(each) for name, each in observation.items()})


class CompiledMembers:
    """The twin of TorchMembers."""

    def __init__(self, model: ActorCritic, size: int) -> None:
        self.compiled = CompiledPolicy(model)
        # The kernels' vector begins with the same parameters as theta, but each is transposed.
        parts, start = [], 0
        for each in actor_parameters(model).values():
            parts.append(start + np.arange(each.numel()).reshape(each.shape).T.ravel())
            start += each.numel()
        self.order = np.concatenate(parts)

    def centre(self) -> Policy:
        return self._with(self.compiled.network.weights[None])

    def policy(self, theta: Array) -> Policy:
        return self._with(np.ascontiguousarray(theta[:, self.order], np.float32))

    def update_normaliser(self, inputs: Inputs, observation: Observation) -> None:
        update_normaliser(inputs, observation)

    def _with(self, members: Array) -> Policy:
        self.compiled.members = members
        self.compiled.inputs.follow_normaliser()
        return self.compiled
