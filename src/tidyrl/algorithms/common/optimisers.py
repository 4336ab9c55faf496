"""How gradients move the weights. torch.optim's own classes spend seconds importing a compiler."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from tidyrl.core.errors import UserError
from tidyrl.core.protocols import State


class Optimiser(ABC):
    """The base class of an optimiser.

    `step` is plain torch, which changes the parameters and the `state` in place.
    """

    def __init__(self, trained: nn.Module | Iterable[Tensor]) -> None:
        parameters = trained.parameters() if isinstance(trained, nn.Module) else trained
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.state: dict[str, list[Tensor]] = {}

    def zeros(self) -> list[Tensor]:
        return [torch.zeros_like(parameter) for parameter in self.parameters]

    @abstractmethod
    def step(self, gradients: Sequence[Tensor], lr: float) -> None: ...

    def state_dict(self) -> State:
        return {
            name: [t.cpu().numpy().copy() for t in tensors] for name, tensors in self.state.items()
        }

    def load_state_dict(self, state: State) -> None:
        for name, tensors in self.state.items():
            if [tensor.shape for tensor in tensors] != [
                array.shape for array in state.get(name, ())
            ]:
                raise UserError(
                    "The checkpoint's optimiser is of another kind, or has other parameters. "
                    "Use train.init_from to start from its weights alone."
                )
            for tensor, array in zip(tensors, state[name], strict=True):
                tensor.copy_(torch.from_numpy(array))


class AdamW(Optimiser):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        trained: nn.Module | Iterable[Tensor],
        weight_decay: float = 0.01,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-5,
    ) -> None:
        super().__init__(trained)
        self.weight_decay, self.betas, self.eps = weight_decay, betas, eps
        steps = [parameter.new_zeros((), dtype=torch.float32) for parameter in self.parameters]
        self.state = {"mean": self.zeros(), "mean_square": self.zeros(), "steps": steps}

    def step(self, gradients: Sequence[Tensor], lr: float) -> None:
        if not self.parameters:
            return
        mean, mean_square, steps = self.state.values()
        torch._foreach_add_(steps, 1)
        torch._fused_adamw_(
            *(self.parameters, list(gradients), mean, mean_square, [], steps),
            lr=lr,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=self.weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )


class Adam(AdamW):
    def __init__(
        self,
        trained: nn.Module | Iterable[Tensor],
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-5,
    ) -> None:
        super().__init__(trained, 0.0, betas, eps)


class Muon(Optimiser):
    """Orthogonalised momentum for hidden layers (Jordan et al., 2024), and AdamW for all else.

    A step is scaled to the usual size of AdamW's (Liu et al., 2025), so one rate serves both.
    """

    # A matrix with fewer rows or columns is taken for the first layer or a head.
    NARROWEST = 16

    def __init__(
        self,
        trained: nn.Module | Iterable[Tensor],
        weight_decay: float = 0.0,
        momentum: float = 0.95,
    ) -> None:
        super().__init__(trained)
        self.weight_decay, self.momentum = weight_decay, momentum
        matrices = [p for p in self.parameters if p.ndim == 2 and min(p.shape) >= self.NARROWEST]
        self.others = AdamW((p for p in self.parameters if p not in set(matrices)), weight_decay)
        self.parameters = matrices + self.others.parameters
        self.state = {
            "momentum": [torch.zeros_like(matrix) for matrix in matrices],
            **self.others.state,
        }

    def step(self, gradients: Sequence[Tensor], lr: float) -> None:
        momenta = self.state["momentum"]
        for matrix, gradient, momentum in zip(self.parameters, gradients, momenta, strict=False):
            momentum.lerp_(gradient, 1 - self.momentum)
            direction = orthogonalised(gradient.lerp(momentum, self.momentum))
            size = 0.2 * math.sqrt(max(matrix.shape))
            matrix.mul_(1 - lr * self.weight_decay).sub_(lr * size * direction)
        self.others.step(gradients[len(momenta) :], lr)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring each singular value near 1."""
    if len(matrix) > len(matrix.T):
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.7750 * gram) @ matrix
    return matrix


def polyak_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Move a target network this share of the way to its source. Buffers are copied."""
    for kept, own in zip(target.parameters(), source.parameters(), strict=True):
        kept.lerp_(own, tau)
    for buffer, latest in zip(target.buffers(), source.buffers(), strict=True):
        buffer.copy_(latest)
