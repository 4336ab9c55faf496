"""Reading a Minari dataset's episodes, as the env itself would have given and taken them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from minari import MinariDataset
from minari.dataset.minari_storage import MinariStorage

from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array
from tidyrl.envs.filters.actions import HUGE
from tidyrl.envs.gym.spaces import (
    MASK_KEY,
    describe_actions,
    describe_observations,
    leaves,
    name_of,
    pick,
)
from tidyrl.envs.logs.episodes import Episode, Logs, check_memory


def read_minari(key: str, folder: str, spec: EnvSpec | None = None) -> Logs:
    """Read a Minari dataset as logs.

    Without an env's `spec`, that and any missing bounds follow from it.
    """
    dataset = Dataset(key, folder)
    if spec:
        return dataset.read(spec)
    spaces = dataset.minari.observation_space, dataset.minari.action_space
    action = describe_actions(spaces[1])
    logs = dataset.read(spec := EnvSpec(describe_observations(spaces[0])[1], action))
    taken, low, high = logs.action.continuous, np.array(action.low), np.array(action.high)
    action = replace(
        action,
        low=tuple(np.where(low > -HUGE, low, taken.min(axis=0)).tolist()),
        high=tuple(np.where(high < HUGE, high, taken.max(axis=0)).tolist()),
    )
    return replace(logs, spec=replace(spec, action=action))


class Dataset:
    def __init__(self, key: str, folder: str) -> None:
        self.name, path = f"{key}: {folder}", Path(os.path.expanduser(folder))
        path = path / "data" if (path / "data/metadata.json").is_file() else path
        with self.reading():
            # Without its spaces, Minari would make whatever env the dataset names.
            if {"observation_space", "action_space"} - MinariStorage.read_raw_metadata(path).keys():
                raise ValueError("its metadata.json lacks its spaces")
            self.minari = MinariDataset(path.absolute())

    def refusal(self, what: str) -> UserError:
        return UserError(f"{self.name} {what}.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # Minari, h5py and pyarrow each have their own.
            cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
            raise self.refusal(f"cannot be read ({cause})") from None

    def read(self, spec: EnvSpec) -> Logs:
        self.spec = spec
        shapes = {name: array.shape for name, array in spec.observations.items()}
        self.observed = self._find("observation", self.minari.observation_space, shapes)
        shapes = {part.name or "obs": part.shape for part in spec.action.parts}
        self.taken = self._find("action", self.minari.action_space, shapes)
        # The episodes are in memory twice while they are joined.
        check_memory(self.name, 2 * int(self.minari.total_steps), spec)
        return Logs.of_episodes(self.name, spec, self._episodes())

    def _find(self, role: str, space: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
        """The way to each array that the env has. The dataset may have more."""
        found = {name_of(keys) or "obs": (keys, leaf.shape) for keys, leaf in leaves(space, role)}
        for name, shape in shapes.items():
            if (theirs := found.get(name, ((), "none"))[1]) != shape:
                which = role if name == "obs" else f"{role} {name!r}"
                raise self.refusal(
                    f"does not fit this env: the {which} has the shape {shape} here, and {theirs} "
                    "there. Train with the task and the env.* that it was recorded with"
                )
        return {name: found[name][0] for name in shapes}

    def _episodes(self) -> Iterator[Episode]:
        steps = 0
        with self.reading():
            for data in self.minari.iterate_episodes():
                if (steps := steps + len(data)) > self.minari.total_steps:
                    raise self.refusal("has more steps than its metadata.json says")
                if len(data):
                    yield self._checked(data.id, self._episode(data))

    def _episode(self, data: Any) -> Episode:
        """Convert one episode.

        Its last row repeats the last action. After a real end it repeats the view too.
        """
        spec, length = self.spec.action, len(data)
        self._check_lengths(data)
        terminated, repeating = (
            bool(data.terminations[-1]),
            np.arange(length + 1).clip(max=length - 1),
        )
        shown = repeating if terminated else slice(None)
        observation = {
            name: np.asarray(pick(data.observations, self.observed[name]), array.dtype)[shown]
            for name, array in self.spec.observations.items()
        }
        values: list[list[Array]] = [[np.empty((length, 0))], [np.empty((length, 0))]]
        for part, keys in zip(spec.parts, self.taken.values(), strict=True):
            values[part.continuous].append(np.reshape(pick(data.actions, keys), (length, -1)))
        discrete, continuous = (np.hstack(parts)[repeating] for parts in values)
        action = Action(discrete - np.array(spec.start), continuous.astype(np.float32))

        mask = np.ones((length + 1, spec.choices), bool)
        for place in (data.observations, data.infos):
            if isinstance(place, Mapping) and MASK_KEY in place and spec.branches:
                given = np.reshape(place[MASK_KEY], (-1, spec.choices))[: length + 1] != 0
                mask[: len(given)] = given
        return Episode(observation, mask, action, np.asarray(data.rewards, float), terminated)

    def _check_lengths(self, data: Any) -> None:
        """Refuse an episode that lacks its last observation.

        With one observation too few, each action would be paired with the view after it.
        """
        seen = {len(pick(data.observations, keys)) for keys in self.observed.values()}
        taken = {len(pick(data.actions, keys)) for keys in self.taken.values()}
        if (seen, taken) != ({len(data) + 1}, {len(data)}):
            raise self.refusal(
                f"has {min(seen)} observations, {min(taken)} actions and {len(data)} rewards in "
                f"episode {data.id}. Minari's episodes have one more observation than actions, "
                "from the reset"
            )

    def _checked(self, number: int, episode: Episode) -> Episode:
        (discrete, continuous), branches = episode.action, self.spec.action.branches
        fits = {
            "an action": np.hstack([_is_choice(discrete, 0, branches), np.isfinite(continuous)]),
            "a reward": np.isfinite(episode.reward)[:, None],
        }
        for name, array in self.spec.observations.items():
            values = episode.observation[name].reshape(len(discrete), -1)
            fits[f"an observation {name!r}"] = (
                _is_choice(values, array.start, array.classes)
                if array.classes
                else np.isfinite(values)
            )
        for what, fit in fits.items():
            if not fit.all():
                step = fit.all(axis=1).argmin()
                raise self.refusal(
                    f"has {what} that this env cannot have, in episode {number} at step {step}"
                )
        return episode._replace(action=Action(discrete.astype(np.int64), continuous))


def _is_choice(values: Array, start: Any, count: Any) -> Array:
    return (values >= start) & (values < np.add(start, count)) & (values == values.round())
