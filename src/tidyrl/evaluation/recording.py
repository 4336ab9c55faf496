"""Writing down episodes in the env's own terms, as a Minari dataset."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import minari
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import DATASET_ID_RE
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces

from tidyrl.core.errors import UserError
from tidyrl.core.protocols import Env
from tidyrl.core.record import Record
from tidyrl.core.seeding import episode_seed
from tidyrl.core.spec import ActionSpec, ArraySpec, EnvSpec
from tidyrl.core.step import RESTARTING, Action, Array, Observation, Step
from tidyrl.envs.gym.spaces import MASK_KEY, leaves, name_of, nest
from tidyrl.envs.runner import Transition


class Episode(NamedTuple):
    """One episode so far. It has one more view than it has steps."""

    episode: int
    views: list[tuple[Array, ...]]  # the mask, then each observation
    steps: list[tuple[Any, ...]]  # discrete, continuous, reward, terminated and truncated


class TapedEnv:
    """An Env that keeps each episode of a bare one. Filters go around it."""

    def __init__(self, env: Env) -> None:
        self.env, self.spec, self.num_envs = env, env.spec, env.num_envs
        self.render, self.close = env.render, env.close
        self.running: dict[int, Episode] = {}  # by row
        self.finished: dict[int, Episode] = {}  # by episode
        self.results: list[dict[str, Array]] = []

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        observation, mask = self.env.reset(rows, episodes)
        for row in np.flatnonzero(rows).tolist():
            self.running[row] = Episode(
                int(episodes[row]), [self._view(observation, mask, row)], []
            )
        return observation, mask

    def step(self, action: Action) -> tuple[Step, Record]:
        step, record = self.env.step(action)
        outcome, done = (*action, step.reward, step.terminated, step.truncated), step.done
        for row, take in list(self.running.items()):
            if RESTARTING in step.info and step.info[RESTARTING][row]:
                take.views.clear()
            else:
                take.steps.append(tuple(array[row].copy() for array in outcome))
            take.views.append(self._view(step.observation, step.action_mask, row))
            if done[row]:
                self.finished[take.episode] = self.running.pop(row)
        return step, record

    def _view(self, observation: Observation, mask: Array, row: int) -> tuple[Array, ...]:
        return mask[row].copy(), *(observation[name][row].copy() for name in self.spec.observations)

    def in_order(self, played: Iterable[Transition]) -> Iterator[Episode]:
        """Yield the episodes by number, each as soon as `played` has finished it."""
        number = 0
        for transition in played:
            if transition.results:
                self.results.append(transition.results)
            while number in self.finished:
                yield self.finished.pop(number)
                number += 1


def dataset_id(out: Path) -> str:
    """A dataset's id.

    In Minari's own folder, a dataset's id is its path. Minari lists none if one is malformed.
    """
    home = Path(
        os.path.expanduser(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"))
    ).resolve()
    place = out.resolve()
    if not place.is_relative_to(home):
        name = re.sub(r"[^-\w]", "_", place.name) or "dataset"
        return name if re.search(r".-v\d+$", name) else f"{name}-v0"
    name = place.relative_to(home).as_posix()
    parts = DATASET_ID_RE.fullmatch(name)
    if not (parts and parts["version"]) or "data" in name.split("/"):
        raise UserError(
            f"out={out}: in Minari's folder a dataset goes by NAMESPACE/NAME-vN, of letters, "
            "digits, - and _. Name it as in mine/demos-v0."
        )
    return name


def list_namespace(name: str) -> None:
    """Write the file by which Minari knows a namespace."""
    namespace = name.rpartition("/")[0]
    if namespace and namespace not in list_local_namespaces():
        create_namespace(namespace)


def write_dataset(
    folder: Path,
    takes: Iterable[Episode],
    spec: EnvSpec,
    own_spaces: Sequence[Any],
    seed: int,
    name: str,
    player: str,
    registration: str | None = None,
) -> int:
    """Write a Minari dataset with the id `name`, and return its number of steps.

    Images lose nothing.
    """
    observed, taken = _spaces(spec, own_spaces)
    made_by = Registration.from_json(registration) if registration else None
    storage = MinariStorage.new(
        folder.absolute() / "data", observed, taken, made_by, jpeg_encoding=False
    )
    for take in takes:
        masks, *arrays = map(np.array, zip(*take.views, strict=True))
        discrete, continuous, reward, ended, cut = map(np.array, zip(*take.steps, strict=True))
        parts = zip(spec.action.parts, spec.action.to_parts(discrete, continuous), strict=True)
        episode = EpisodeBuffer(
            seed=episode_seed("train", seed, take.episode),
            observations=_nested(observed, dict(zip(spec.observations, arrays, strict=True))),
            actions=_nested(taken, {part.name or "obs": values for part, values in parts}),
            rewards=reward,
            terminations=ended,
            truncations=cut,
            infos={MASK_KEY: masks.astype(np.int8)} if spec.action.branches else {},
        )
        storage.update_episodes([episode])
        storage.update_episode_metadata([{"rewards_sum": reward.sum()}], [take.episode])
    about = {
        "dataset_id": name,
        "minari_version": minari.__version__,
        "algorithm_name": player,
        "description": f"Recorded by tidyrl, on the training episodes of seed {seed}.",
    }
    storage.update_metadata(about)
    return int(storage.total_steps)


def _nested(space: Any, arrays: dict[str, Array]) -> Any:
    found = leaves(space, "")
    return nest(space, (arrays[name_of(k) or "obs"].astype(leaf.dtype) for k, leaf in found))


def _spaces(spec: EnvSpec, own: Sequence[Any]) -> list[Any]:
    """The spaces of observations and of actions: the env's own, if they hold just what
    is recorded.
    """
    observed = {name: _observation_space(array) for name, array in spec.observations.items()}
    made = [observed, dict(_action_spaces(spec.action))]
    chosen = [
        observed["obs"] if list(observed) == ["obs"] else spaces.Dict(observed) for observed in made
    ]
    for index, space in enumerate(own):
        if {name_of(keys) or "obs" for keys, _ in leaves(space, "")} == made[index].keys():
            chosen[index] = space
    return chosen


def _observation_space(array: ArraySpec) -> spaces.Space[Any]:
    if array.kind == "categorical":
        return _choices(array.shape, array.classes, array.start)
    if array.dtype == "uint8":
        return spaces.Box(0, array.brightest, array.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape, np.dtype(array.dtype).type)


def _action_spaces(spec: ActionSpec) -> Iterator[tuple[str, spaces.Space[Any]]]:
    firsts, lasts = np.zeros((1, len(spec.branches)), int), np.array([spec.branches], int) - 1
    lows, highs = (
        spec.to_parts(firsts, np.array([spec.low])),
        spec.to_parts(lasts, np.array([spec.high])),
    )
    for part, (low,), (high,) in zip(spec.parts, lows, highs, strict=True):
        if part.continuous:
            yield part.name or "obs", spaces.Box(low, high, part.shape, low.dtype)
        else:
            yield part.name or "obs", _choices(part.shape, high - low + 1, low)


def _choices(shape: tuple[int, ...], counts: Any, starts: Any) -> spaces.Space[Any]:
    counts, starts = np.reshape(counts, shape), np.reshape(starts, shape)
    if shape:
        return spaces.MultiDiscrete(counts, start=starts)
    return spaces.Discrete(int(counts), start=int(starts))
