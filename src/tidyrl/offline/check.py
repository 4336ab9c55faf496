"""check: describe the logs, and how much their actions vary in like states."""

from collections.abc import Iterator

import numpy as np

from tidyrl.config.schema import Config
from tidyrl.core.seeding import stream
from tidyrl.core.step import Array
from tidyrl.envs.capabilities import logs_of
from tidyrl.envs.in_words import actions_in_words, observation_in_words
from tidyrl.envs.logs.episodes import Logs
from tidyrl.envs.task import open_task
from tidyrl.evaluation.offline.behaviour import Behaviour
from tidyrl.evaluation.offline.experience import Experience
from tidyrl.evaluation.statistics import FEWEST_FOR_INTERVAL
from tidyrl.support.console import readable, show

SHOWN = 8
# Below these, the state all but fixes an amount or a choice.
LITTLE_SPREAD, FEW_SURPRISES = 0.1, 0.03


def check(config: Config) -> None:
    logs = logs_of(open_task(config.env))
    assert logs
    show(
        {
            "Logs": list(_episodes(logs)),
            "Splits": [
                f"{split}: {len(episodes):,} episodes, {logs.lengths[episodes].sum():,} steps"
                for split, episodes in logs.splits.items()
            ],
            "Observations": list(_observations(logs)),
            "Actions": list(_actions(logs)),
            "Variation": list(_variation(logs)),
        }
    )


def _episodes(logs: Logs) -> Iterator[str]:
    lengths, returns = logs.lengths, logs.returns(logs.splits["train"])
    if logs.is_series:
        yield f"one series, cut into {len(lengths):,} episodes of {lengths[0]:,} steps"
    else:
        yield (
            f"{len(lengths):,} episodes of {lengths.min():,} to {lengths.max():,} steps, of which "
            f"{(~logs.terminated).sum():,} were cut short"
        )
    yield f"returns in training {_range(returns)}, with a mean of {readable(returns.mean())}"


def _range(values: Array) -> str:
    return f"from {readable(float(values.min()))} to {readable(float(values.max()))}"


def _listed(values: tuple[object, ...]) -> str:
    return ", ".join(map(repr, values[:SHOWN])) + (", …" if len(values) > SHOWN else "")


def _observations(logs: Logs) -> Iterator[str]:
    if not (columns := logs.spec.columns):
        for name, array in logs.spec.observations.items():
            yield f"{name}: {observation_in_words(array)}"
        return
    numbers = iter(logs.observation.get("obs", np.zeros(0)).T)
    for column in columns.observation:
        kind = f"one of {_listed(column.values)}" if column.values else _range(next(numbers))
        yield f"{column.name}: {kind}"


def _actions(logs: Logs) -> Iterator[str]:
    if not (columns := logs.spec.columns):
        yield from actions_in_words(logs.spec.action)
        return
    amounts = iter(logs.action.continuous.T)
    for column, part in zip(columns.action, logs.spec.action.parts, strict=True):
        if column.values:
            yield f"{column.name}: a choice among {_listed(column.values)}"
        else:
            kind = "an amount" if part.dtype.startswith("float") else "a whole amount"
            yield f"{column.name}: {kind} {_range(next(amounts))}"


def _variation(logs: Logs) -> Iterator[str]:
    if logs.has_images or len(logs.splits["train"]) < FEWEST_FOR_INTERVAL:
        yield "not measured, for images or for so few episodes"
        return
    behaviour = Behaviour(Experience(logs, logs.splits["train"]), stream(0, "behaviour"))
    spreads, surprises = behaviour.variation()
    names, is_amount = np.array(logs.action_names()), logs.spec.action.is_continuous
    for name, share in zip(names[is_amount], spreads, strict=True):
        yield f"{name}: {min(share, 1):.0%} of its spread remains in like states"
    for name, share in zip(names[~is_amount], surprises, strict=True):
        yield f"{name}: in {share:.0%} of steps, it is not the usual choice in such a state"
    if (spreads < LITTLE_SPREAD).all() and (surprises < FEW_SURPRISES).all():
        yield "The state all but fixes the action. These logs can be cloned, but not improved on."
