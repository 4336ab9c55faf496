"""What a policy does: a few episodes step by step, as a table and a plot, and its inputs' plot."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tidyrl.evaluation.influence import Influence
from tidyrl.evaluation.logbook import Logbook
from tidyrl.evaluation.pictures import colour_of, plain

STEPS_FILE = "steps.csv"
EPISODES = 3
PLOTTED_POLICIES, PLOTTED_INPUTS, PLOTTED_ACTIONS, RANKED_INPUTS = 3, 3, 4, 10


def step_rows(logbooks: Mapping[str, Logbook]) -> list[dict[str, Any]]:
    """The rows of steps.csv, each with what the policy saw, what it did, and what that earned."""
    return [
        {"policy": name, "episode": episode, "step": time}
        | dict(zip(logbook.columns, map(_plain_number, values.tolist()), strict=True))
        for name, logbook in logbooks.items()
        for episode, steps in sorted(logbook.steps.items())
        for time, values in enumerate(steps)
    ]


def _plain_number(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def plot_steps(path: Path, logbooks: Mapping[str, Logbook], inputs: Sequence[str]) -> None:
    """Plot the first episode, with a column for each policy. `inputs` are those to show first.

    Inputs on which the policies' actions have a bearing come before those that are alike for all.
    """
    shown, columns = dict(islice(logbooks.items(), PLOTTED_POLICIES)), logbooks["policy"].columns
    seen = [name for name in dict.fromkeys([*inputs, *columns]) if name in columns]
    episodes = {
        policy: dict(zip(logbook.columns, np.array(logbook.steps[0]).T, strict=True))
        for policy, logbook in shown.items()
    }

    def is_alike(name: str) -> bool:
        return all(
            np.array_equal(other.get(name, ()), episodes["policy"][name])
            for other in episodes.values()
        )

    seen.sort(key=is_alike)
    rows = [name for name in seen if name.startswith("obs")][:PLOTTED_INPUTS]
    rows += [name for name in columns if name.startswith("action")][:PLOTTED_ACTIONS]
    figure = Figure((3.4 * len(shown) + 2, 1.1 * len(rows) + 1.9), dpi=120, layout="constrained")
    grid = figure.subplots(len(rows) + 1, len(shown), sharex=True, sharey="row", squeeze=False)
    for panels, (policy, steps) in zip(grid.T, episodes.items(), strict=True):
        curves = {name: steps[name] for name in rows} | {"reward so far": steps["reward"].cumsum()}
        for axes, (name, values) in zip(panels, curves.items(), strict=True):
            axes.stairs(values, baseline=None, color=colour_of(policy, logbooks), lw=1.4)
            axes.spines[["top", "right"]].set_visible(False)
            if policy == "policy":
                axes.set_ylabel(plain(name), rotation=0, ha="right", va="center")
        panels[0].set_title(plain(policy))
        panels[-1].set_xlabel("step of the first test episode")
    figure.savefig(path)


def plot_influence(path: Path, influence: Influence) -> None:
    sizes, responses = dict(islice(influence.sizes.items(), RANKED_INPUTS)), influence.responses
    figure = Figure((9, 6 if responses else 3), dpi=120, layout="constrained")
    parts: Any = figure.subfigures(2) if responses else [figure]
    bars = parts[0].subplots()
    bars.barh(list(map(plain, sizes)), list(sizes.values()))
    bars.invert_yaxis()
    bars.set(title="What the actions depend on", xlabel="their change when this input is shuffled")
    panels = parts[1].subplots(1, len(responses), squeeze=False)[0] if responses else []
    for axes, response in zip(panels, responses, strict=True):
        for label, curve in response.curves.items():
            axes.plot(response.values, curve, "o-", markersize=3, label=plain(label))
        axes.set(xlabel=plain(response.input), ylabel=plain(response.quantity))
        if response.quantity.startswith("share"):
            axes.legend(frameon=False, fontsize="small")
    for axes in (bars, *panels):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
