"""A user's own terms of the loss, with whatever parameters they own."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from tidyrl.algorithms.common.optimisers import Optimiser
from tidyrl.algorithms.common.rollout import Batch
from tidyrl.core.errors import UserError
from tidyrl.core.protocols import State
from tidyrl.models.actor_critic import ActorCritic, Outputs
from tidyrl.user_code.plugins import (
    Named,
    by_short_name,
    check_call,
    load_part,
    name_and_options,
    with_options,
)

_KEY = "ppo.extra_losses"
_ARGUMENTS = ("batch", "distribution", "features")


def load_term(entry: Named) -> Callable[[ActorCritic], Any]:
    """What makes the term for a model: a function as it is, or a module that is built for it."""
    name = name_and_options(entry)[0]
    found = load_part(name, _KEY)
    if not isinstance(found, type):
        function = with_options(found, _KEY, entry, *_ARGUMENTS)
        return lambda model: function
    if not issubclass(found, nn.Module) or found.forward is nn.Module.forward:
        raise UserError(f"{_KEY}: {name} must be a function, or a torch.nn.Module with a forward.")
    check_call(found.forward, _KEY, f"{name}.forward", ["self", *_ARGUMENTS], {})
    build = with_options(found, _KEY, entry, "model")
    return lambda model: build(model).to(model.device)


class ExtraLosses:
    def __init__(
        self,
        entries: Iterable[Named],
        model: ActorCritic,
        make_optimiser: Callable[[list[Any]], Optimiser],
    ) -> None:
        self.terms = {
            name: load_term(entry)(model) for name, entry in by_short_name(entries).items()
        }
        self.modules = {k: term for k, term in self.terms.items() if isinstance(term, nn.Module)}
        shared = set(model.parameters())  # A term may keep a part of the model.
        owned = {
            name: [
                parameter
                for parameter in module.parameters()
                if parameter.requires_grad and parameter not in shared
            ]
            for name, module in self.modules.items()
        }
        # One each, so that an extension can add a term or drop one.
        self.optimisers = {
            name: make_optimiser(parameters) for name, parameters in owned.items() if parameters
        }

    def __call__(self, batch: Batch, outputs: Outputs) -> dict[str, Tensor]:
        values = {}
        for name, term in self.terms.items():
            value = term(batch, outputs.distribution, outputs.features)
            if not isinstance(value, Tensor) or value.numel() != 1:
                given = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
                raise UserError(
                    f"{_KEY}: {name} gave {given}. It must give a tensor of one number."
                )
            values[f"loss/{name}"] = value.reshape(())
        return values

    def state_dict(self) -> State:
        state: State = {
            name: {"module": module.state_dict()} for name, module in self.modules.items()
        }
        for name, optimiser in self.optimisers.items():
            state[name]["optimiser"] = optimiser.state_dict()
        return state

    def load_state_dict(self, state: State) -> None:
        for name in self.modules.keys() & state.keys():
            self.modules[name].load_state_dict(state[name]["module"])
            if name in self.optimisers:
                self.optimisers[name].load_state_dict(state[name]["optimiser"])
