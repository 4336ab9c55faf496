"""Reading what earlier releases stored. Nothing else in tidyrl knows of their forms.

Each function is called where such data is read, and leaves today's data as it is. Stored files are
never rewritten, since their hashes vouch for them.
"""

import sqlite3
from collections import UserString
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl import builtin
from tidyrl.core.protocols import State
from tidyrl.core.step import Array
from tidyrl.support.console import warn
from tidyrl.support.nested import WHOLE_NUMBER, with_keys

# The parts that our algorithms have gained. Where a state lacks one, it starts afresh.
_ADDED_PARTS = ("extra_losses", "adaptive_lr", "discount", "held_noise", "reward_scale")


# A checkpoint's training state.


def training_state(state: State, learner: Any) -> State:
    """A stored state in the form in which this learner keeps its own."""
    state, episodes = _algorithm_state(state, learner), state.get("experience")
    if episodes and "started" not in episodes:  # Format 1 counted all rows' episodes together.
        of_each_row = -(-episodes.get("next_episode", 0) // learner.collector.num_envs)
        state["experience"] = episodes | {"started": of_each_row}
    if "learners" in state and "learners" not in learner.checkpointed:  # of several agents
        state["learners"] = {
            name: _algorithm_state(stored, learner.learners[name])
            for name, stored in state["learners"].items()
        }
    return state


def _algorithm_state(state: State, learner: Any) -> State:
    parts, state = learner.checkpointed, dict(state)
    if "updater" in state and "updater" not in parts:  # DQN, SAC and BC kept some one level down.
        state |= state.pop("updater")
        if "critic_optimiser" in parts:
            state["critic_optimiser"] = _in_order(state["critic_optimiser"], learner)
    if "rollouts" in parts and "rollouts" not in state:
        # PPO kept these beside the rest. Format 1 had no noise for each row.
        state["rollouts"] = learner.rollouts.state_dict() | state
    for name in _ADDED_PARTS:
        if name in parts and name not in state:
            state[name] = getattr(learner, name).state_dict()
    return state


def _in_order(moments: Mapping[str, Sequence[Array]], learner: Any) -> dict[str, list[Array]]:
    """SAC's critics' moments in the order of their parameters. The odd-sized ones came last."""
    is_odd = [parameter.numel() % 16 > 0 for parameter in learner.critic_optimiser.parameters]
    places = np.argsort(np.argsort(is_odd, kind="stable"))
    return {name: [arrays[place] for place in places] for name, arrays in moments.items()}


# A run's record and folder.


def env_traits(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The traits in env/spec.json. Format 1 noted none, and read four axes as a vector."""
    as_vectors = [
        name
        for name, array in facts["bare_spec"]["observations"].items()
        if len(array["shape"]) == 4 and array["kind"] == "vector"
    ]
    return dict(facts.get("habits", {}), as_vectors=as_vectors)


def is_added_key(recorded: Any, today: Any) -> bool:
    """Whether a setting differs only because the record's release lacked the key."""
    return recorded is None and today == []


def warn_of_number_keys(stored_config: Mapping[str, Any]) -> None:
    """Warn if a mapping's number keys were stored as text, which cannot be told apart now."""
    stored_keys: list[str] = []
    with_keys(stored_config["env"], stored_keys.append)
    if key := next(filter(WHOLE_NUMBER.fullmatch, stored_keys), None):
        warn(
            f"An earlier release recorded this run, and turned number keys such as {key} into text."
            " If the env takes numbers, give them again, as in env.kwargs.NAME={0:1,1:5}."
        )


def in_ten_digits(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A table's rows as its CSV file used to hold them. A negative str would be escaped."""
    return [
        {k: UserString(f"{v:.10g}") if isinstance(v, float) else v for k, v in row.items()}
        for row in rows
    ]


def unrecorded_configs(files: Collection[str], settings: Mapping[str, Any]) -> dict[str, bytes]:
    """Stand-ins for the `Config` of an algorithm of ours whose name a user's algorithm has taken.

    Release f92b5ec imports that class and never uses it, but did not record it.
    """
    stand_ins = {}
    for section in builtin.ALGORITHMS.keys() & settings.keys():
        module, _, name = builtin.ALGORITHMS[section].config.partition(":")
        if (path := f"{module.replace('.', '/')}.py") not in files:
            stand_ins[path] = f"{name} = None\n".encode()
    return stand_ins


# An MLflow store.


def locally_trained_copies(root: Path, run_id: str) -> list[Path]:
    """The project's own MLflow copies of a run, which vouch for one that has no note of its origin.

    A store that came with the run has the sender's paths in it, and gives none.
    """
    with closing(sqlite3.connect(f"{(root / 'mlflow.db').as_uri()}?mode=ro", uri=True)) as store:
        rows = store.execute("SELECT artifact_uri FROM runs WHERE run_uuid = ?", [run_id])
        folders = [Path(location, "train") for (location,) in rows]
    return [folder for folder in folders if folder.is_relative_to(root / "mlruns")]


def tagged_hashes(hashes: Mapping[str, str]) -> dict[str, str]:
    """A run's hashes from its tags, where all its data stands in for the data of its tests."""
    return {"env_data": hashes["data"], **hashes} if "data" in hashes else dict(hashes)


def evaluation_prefix(metrics: Collection[str]) -> str:
    """The folder of an evaluation's metrics, which was test/."""
    return "evaluation/" if "evaluation/episodes" in metrics else "test/"


def metric_name(metrics: Collection[str], name: str, without_hash: str) -> str:
    """The name under which a metric is stored. One with odd characters used to get no hash."""
    return name if name in metrics else without_hash


# A project's copy of the vacuum's features, from before they had a plan. The scripted baseline
# takes the first of these rules that finds what it needs. They were fitted on validation maps.

_CLEANING = {
    "dirty": 4.4,
    "pocket": 2.2,
    "toward_dirt": 2.6,
    "diagonal": 1.2,
    "straight": 0.5,
    "clean_sides": -1.3,
    "walls": -0.5,
    "visits": -1.5,
    "robot_distance": 0.5,
    "charger": -1.3,
}


def _round_trips(named: Mapping[str, Array]) -> Array:
    """Clean outward, toward a fresh charger, and come back over dirt as the battery runs down."""
    cleaning = sum(weight * named[name] for name, weight in _CLEANING.items())
    cutting_off = named["dirty"] * named["route_waste"]
    outward = 1.2 * named["home_change"] - 1.4 * named["onward_change"] * (named["route_wear"] > 0)
    back = 13 * named["charger"] - 6.5 * named["route_change"]
    return cleaning - 2 * cutting_off + np.where(named["best_route_slack"] < 0.28, back, outward)


def _nearest_dirt(named: Mapping[str, Array]) -> Array:
    """Hug what is already clean, and leave it to the mask to get home. It needs few features."""
    return 4 * named["toward_dirt"] + 2 * named["pocket"] - named["dirty_neighbours"]


OLDER_VACUUM_RULES = (_round_trips, _nearest_dirt)
