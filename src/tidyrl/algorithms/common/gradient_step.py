"""A loss, its gradient and an optimiser's step, as one compiled function."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.algorithms.common.optimisers import Optimiser
from tidyrl.compiler.function import Compiler
from tidyrl.compiler.in_place import InPlace
from tidyrl.core.errors import UserError
from tidyrl.core.protocols import State
from tidyrl.core.step import Array
from tidyrl.native.copies import Tape
from tidyrl.native.routine import Stage

# It gives one number, or that and the metrics to log.
Loss: TypeAlias = Callable[..., Tensor | tuple[Tensor, Mapping[str, Tensor]]]
Metrics: TypeAlias = dict[str, Tensor]
# The loss's name among its metrics. It is checked, and not logged.
TOTAL = ""


class GradientStep:
    """One optimiser step on a loss.

    Call it with the loss's arguments and a learning rate. Dropout is on for the while.
    """

    def __init__(
        self,
        compiler: Compiler,
        model: nn.Module,
        optimisers: Sequence[Optimiser],
        loss: Loss,
        max_grad_norm: float | None = None,
    ) -> None:
        self.model, self.optimisers, self.loss, self.max_grad_norm = (
            model,
            optimisers,
            loss,
            max_grad_norm,
        )
        self.parameters = [
            parameter for optimiser in optimisers for parameter in optimiser.parameters
        ]
        self.name = getattr(loss, "__name__", "loss").replace("<lambda>", "loss")
        self._step, self._measure, self._apply = (
            compiler.function(method, loss)
            for method in (self._whole, self._first_half, self._second_half)
        )
        self._kept: list[Tensor] = []
        # The names of its metrics, and their values for each call since they were last taken.
        self._rows: list[tuple[tuple[str, ...], Any]] = []
        self.has_run, self._in_place = False, list[_InPlaceStep]()

    def __call__(self, *arguments: Any, lr: float) -> None:
        self._rows.append(self._step.on_device(float(lr), *arguments))
        self.has_run = True

    def for_each(self, samples: Any, minibatches: Sequence[Tensor], *more: Any, lr: float) -> None:
        """A step on `loss(samples, positions, *more)` for the positions of each minibatch."""
        self._rows += self._step.for_each((float(lr), samples), minibatches, *more)
        self.has_run = True

    def in_place(self, *arguments: Any, lr: Array) -> InPlace:
        """The step as a stage, which takes whatever these arrays then hold."""
        self._in_place.append(stage := _InPlaceStep(self, (lr, *arguments)))
        return stage

    def measure(self, *arguments: Any) -> dict[str, Any]:
        """Compute a step's metrics and gradients without taking it. `apply` takes it."""
        self._kept = self._kept or [torch.zeros_like(parameter) for parameter in self.parameters]
        self._rows.append(self._measure.on_device(*arguments))
        self.has_run = True
        return dict(zip(*self._rows[-1], strict=True))

    def apply(self, lr: float) -> None:
        self._apply.on_device(float(lr))

    def _whole(self, lr: float, *arguments: Any) -> Any:
        gradients, row = self._clipped(*arguments)
        self._descend(gradients, lr)
        return row

    def _first_half(self, *arguments: Any) -> Any:
        gradients, row = self._clipped(*arguments)
        for kept, gradient in zip(self._kept, gradients, strict=True):
            kept.copy_(gradient)
        return row

    def _second_half(self, lr: float) -> None:
        self._descend(self._kept, lr)

    def gradients(self, *arguments: Any) -> tuple[list[Tensor], Metrics]:
        self.model.train()
        try:
            with torch.enable_grad():
                result = self.loss(*arguments)
                loss, metrics = (
                    result if isinstance(result, tuple) else (result, {self.name: result})
                )
                if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
                    raise UserError(
                        f"algo: {self.name} must give one number, which depends on the weights."
                    )
                trained = [parameter for parameter in self.parameters if parameter.requires_grad]
                found = iter(torch.autograd.grad(loss, trained, materialize_grads=True))
        finally:
            self.model.eval()
        gradients = [
            next(found) if p.requires_grad else torch.zeros_like(p) for p in self.parameters
        ]
        return [gradient.contiguous() for gradient in gradients], {**metrics, TOTAL: loss}

    def _clipped(self, *arguments: Any) -> tuple[list[Tensor], Any]:
        gradients, metrics = self.gradients(*arguments)
        if self.max_grad_norm is not None:
            metrics["grad_norm"] = norm = torch.stack(
                [gradient.norm() for gradient in gradients]
            ).norm()
            factor = (self.max_grad_norm / (norm + 1e-6)).clamp(max=1)
            gradients = [gradient * factor for gradient in gradients]
        row = [torch.as_tensor(metric).float().mean() for metric in metrics.values()]
        return gradients, (tuple(metrics), torch.stack(row))

    def _descend(self, gradients: Sequence[Tensor], lr: float) -> None:
        remaining = iter(gradients)
        for optimiser in self.optimisers:
            optimiser.step(list(islice(remaining, len(optimiser.parameters))), lr)

    def take_metrics(self) -> dict[str, Array]:
        """Take each metric's values since the last call. Only now do they leave the device."""
        for stage in self._in_place:
            stage.hand_over()
        rows, self._rows = self._rows, []
        metrics: dict[str, Array] = {}
        for names in dict.fromkeys(names for names, _ in rows):
            values = [row for own, row in rows if own == names]
            table = (
                torch.stack(values).cpu().numpy()
                if isinstance(values[0], Tensor)
                else np.vstack(values)
            )
            for name, column in zip(names, table.T, strict=True):
                metrics[name] = np.append(metrics[name], column) if name in metrics else column
        return metrics

    def state_dict(self) -> State:
        """The first optimiser's state. Any others are checkpointed by whoever brought them."""
        return self.optimisers[0].state_dict()

    def load_state_dict(self, state: State) -> None:
        self.optimisers[0].load_state_dict(state)


class _InPlaceStep(InPlace):
    """A gradient step as a stage, whose metrics go on a tape."""

    def __init__(self, step: GradientStep, arguments: tuple[Any, ...]) -> None:
        super().__init__(step._step, arguments)
        self.step = step
        self.names: tuple[str, ...] = ()
        self.tape: Tape | None = None

    def keeping(self, results: Any) -> list[Stage]:
        self.hand_over()
        self.names, row = results
        self.tape = Tape({"metrics": row[None]}, np.ones(1, bool))
        return self.tape.appending

    def call(self) -> None:
        lr, *arguments = self.with_floats()
        self.step(*arguments, lr=lr)

    def hand_over(self) -> None:
        for block in self.tape.take() if self.tape else ():
            self.step._rows.append((self.names, block["metrics"]))


def first_not_finite(metrics: Mapping[str, Array]) -> str | None:
    """Name the one loss term that was NaN or infinite, or else the whole loss, if any was."""
    if (
        not metrics
        or (is_finite := np.isfinite(metrics[TOTAL] + metrics.get("grad_norm", 0))).all()
    ):
        return None
    first = {name: values[is_finite.argmin() % len(values)] for name, values in metrics.items()}
    bad = [name for name, value in first.items() if "/" in name and not np.isfinite(value)]
    others = [value for name, value in first.items() if name not in (*bad, TOTAL, "grad_norm")]
    return bad[0] if bad and np.isfinite(others).all() else "the loss or its gradient"
