"""Many policies of one architecture, as the rows of a matrix. Member i acts on env row i."""

import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from tidyrl.compiler.trace import vmap
from tidyrl.core.errors import UserError
from tidyrl.core.step import Action, Array, Observation
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.heads import Distribution
from tidyrl.support.state import load_state, load_weights, save_state


class Population:
    """Many policies at once.

    They share the `model`'s architecture and normaliser, and start as copies of it.
    """

    def __init__(self, model: ActorCritic, size: int, by_columns: bool = False) -> None:
        """`by_columns` lays the members of each weight side by side, as compiled code prefers."""
        self.model, self.memory_size = model, model.memory_size
        self.shapes = {name: value.shape for name, value in actor_parameters(model).items()}
        self._weights = model.tensor(weights_of(model)).repeat(size, 1)
        if by_columns:
            self._weights = self._weights.T.contiguous().T
        # For `choose`. `act` takes and returns memory, as any Policy does.
        self.memory = np.zeros((size, self.memory_size), np.float32)

    def __len__(self) -> int:
        return len(self._weights)

    @property
    def weights_size(self) -> int:
        """P: the number of weights in one member."""
        return self._weights.shape[1]

    def get_weights(self) -> Array:
        """A copy of the [N, P] matrix."""
        return self._weights.cpu().numpy().copy()

    def set_weights(self, weights: Array) -> None:
        if weights.shape != self._weights.shape:
            raise UserError(f"The weights are {weights.shape}, not {tuple(self._weights.shape)}.")
        self._weights.copy_(self.model.tensor(np.array(weights, np.float32)))

    def member(self, index: int) -> ActorCritic:
        """One member, as a plain policy of its own."""
        model = copy.deepcopy(self.model)
        set_weights_of(model, self._weights[index].cpu().numpy())
        return model

    def resize(self, size: int) -> None:
        """Drop the last members, or add copies of the first ones in turn, with blank memory."""
        if size < 1:
            raise UserError("A population needs at least one member.")
        origins, before = np.arange(size) % len(self), len(self)
        self._weights, self.memory = self._weights[origins], self.memory[origins]
        self.memory[before:] = 0

    def reset(self, members: Array) -> None:
        """Blank the memory of some members, given by a mask or by index."""
        self.memory[members] = 0

    def choose(
        self, observation: Observation, mask: Array, rng: np.random.Generator | None = None
    ) -> Action:
        action, self.memory = self.act(observation, mask, self.memory, rng)
        return action

    @torch.no_grad()
    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        if len(mask) != len(self):
            raise UserError(f"{len(self)} members cannot act on {len(mask)} env rows.")
        distribution, new_memory = self.forward(*self.model.tensors(observation, mask, memory))
        return distribution.action(rng), new_memory.cpu().numpy().copy()

    def forward(
        self, observation: dict[str, Tensor], mask: Tensor, memory: Tensor
    ) -> tuple[Distribution, Tensor]:
        columns = self._weights.split([shape.numel() for shape in self.shapes.values()], dim=1)
        parameters = {
            name: part.view(len(self), *shape)
            for (name, shape), part in zip(self.shapes.items(), columns, strict=True)
        }
        *parts, memory = vmap(self._one_member, parameters, observation, mask, memory)
        return self.model.heads.distribution(self.model.spec.action, *parts), memory

    def _one_member(
        self,
        parameters: dict[str, Tensor],
        observation: dict[str, Tensor],
        mask: Tensor,
        memory: Tensor,
    ) -> tuple[Tensor, ...]:
        batch = (
            {name: array[None] for name, array in observation.items()},
            mask[None],
            memory[None],
        )
        distribution, memory = functional_call(self.model, parameters, batch)
        _, log_probs, mean, log_std, lowest_logit = distribution
        of_hurdle = () if lowest_logit is None else (lowest_logit[0],)
        return log_probs[0], mean[0], log_std, *of_hurdle, memory[0]

    def save(self, folder: Path) -> None:
        save_state(
            folder, self.model.weights(), {"members": self.get_weights(), "memory": self.memory}
        )

    def load(self, folder: Path) -> None:
        state = load_state(folder)
        self.model.load_weights(load_weights(folder))
        self.resize(len(state["members"]))
        self.set_weights(state["members"])
        self.memory = state["memory"]


def weights_of(model: ActorCritic) -> Array:
    """The weights that decide a model's actions, as one vector."""
    return (
        torch.cat([parameter.detach().flatten() for parameter in actor_parameters(model).values()])
        .cpu()
        .numpy()
    )


@torch.no_grad()
def set_weights_of(model: ActorCritic, vector: Array) -> None:
    parameters = list(actor_parameters(model).values())
    parts = torch.tensor(vector).split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.copy_(part.view_as(parameter))


def actor_parameters(model: ActorCritic) -> dict[str, Tensor]:
    return {k: v for k, v in model.named_parameters() if k.startswith(("actor.", "heads."))}
