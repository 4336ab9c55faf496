"""Which inputs a policy's actions depend on, and how.

An input's influence is how much the actions change when its values are shuffled among real
decisions. Its response is the mean action when all of them are given one value after another.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tidyrl.core.spec import ActionSpec, EnvSpec, input_name
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.filters.actions import Sticky
from tidyrl.envs.filters.chain import SHIPPED, Chain
from tidyrl.evaluation.logbook import WIDEST, Decisions, action_names, action_values, element_names
from tidyrl.models.actor import Actor
from tidyrl.user_code.plugins import Named, name_and_options

RESPONSES, GRID = 3, 12
# A choice among more than this many is drawn by its mean, as an amount would be.
FEW_CHOICES = 6


class Input(NamedTuple):
    name: str
    observation: str
    # Of its flat array. A wide observation is one input.
    columns: slice


class Response(NamedTuple):
    input: str
    values: Array
    # What the curves are, and each curve by its label.
    quantity: str
    curves: dict[str, Array]


class Influence(NamedTuple):
    # By input, the largest first: the share of choices that change, or for an amount its mean
    # change in standard deviations.
    sizes: dict[str, float]
    responses: list[Response]


def influence_of(
    model: Actor, given: Decisions, bare: EnvSpec, filters: Sequence[Named]
) -> Influence:
    spec, to_env = _in_env_terms(model, bare, filters, len(given.memory))

    def act(observation: Observation) -> Array:
        return action_values(spec, to_env(model.act(observation, *given[1:])[0]))

    usual = act(given.observation)
    is_choice = ~spec.is_continuous
    spread = np.where(usual.std(axis=0) > 0, usual.std(axis=0), 1)
    order, changes = np.random.default_rng(0).permutation(len(usual)), {}
    for feature in _inputs(given.observation):
        values = _values(given.observation, feature)
        if (values != values[0]).any():
            actions = act(_with(given.observation, feature, values[order]))
            change = np.where(is_choice, actions != usual, abs(actions - usual) / spread)
            changes[feature.name] = feature, change.mean(axis=0)
    ranked = sorted(changes.values(), key=lambda pair: -pair[1].mean())

    responses: list[Response] = []
    for feature, change in ranked:
        values, column = _values(given.observation, feature), int(change.argmax())
        if values.shape[1] == 1 and change.any() and len(responses) < RESPONSES:
            grid = np.unique(np.quantile(values, np.linspace(0.02, 0.98, GRID), method="nearest"))
            taken = np.array([act(_with(given.observation, feature, x))[:, column] for x in grid])
            quantity, curves = _curves(taken, action_names(spec)[column], is_choice[column])
            responses.append(Response(feature.name, grid, quantity, curves))
    return Influence({feature.name: float(change.mean()) for feature, change in ranked}, responses)


def _in_env_terms(
    model: Actor, bare: EnvSpec, filters: Sequence[Named], rows: int
) -> tuple[ActionSpec, Callable[[Action], Action]]:
    """Give actions in the env's own terms, where that is possible.

    A user's filter may need real episodes, so behind one the actions stay the policy's.
    """
    if any(name_and_options(entry)[0] not in SHIPPED for entry in filters):
        return model.spec.action, lambda action: action
    chain = Chain(filters, bare, rows)
    chain.filters = [filter_ for filter_ in chain.filters if not isinstance(filter_, Sticky)]
    return bare.action, lambda action: chain.to_env(action, np.ones(rows, bool))[0]


def _inputs(observation: Observation) -> Iterator[Input]:
    for name, array in observation.items():
        if array[0].size > WIDEST:
            yield Input(input_name(name), name, slice(None))
            continue
        for column, element in enumerate(element_names(input_name(name), array.shape[1:])):
            yield Input(element, name, slice(column, column + 1))


def _values(observation: Observation, of: Input) -> Array:
    array = observation[of.observation]
    return array.reshape(len(array), -1)[:, of.columns]


def _with(observation: Observation, of: Input, values: Array) -> Observation:
    changed = observation | {of.observation: observation[of.observation].copy()}
    _values(changed, of)[:] = values
    return changed


def _curves(taken: Array, action: str, is_choice: bool) -> tuple[str, dict[str, Array]]:
    """How an action follows an input. `taken` is [values of the input, decisions]."""
    if is_choice and len(choices := np.unique(taken)) <= FEW_CHOICES:
        shares = {f"{action} = {choice:g}": (taken == choice).mean(axis=1) for choice in choices}
        return "share of decisions", shares
    return f"mean {action}", {action: taken.mean(axis=1)}
