"""Reading a Minari dataset's episodes, as the env itself would have given and taken them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from minari import MinariDataset
from minari.dataset.minari_storage import MinariStorage

from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.gym.spaces import MASK_KEY, leaves, name_of, pick


class Episode(NamedTuple):
    """[T, ...]: what was seen before each action."""

    observation: Observation
    action_mask: Array
    action: Action


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Minari, h5py and pyarrow each have their own.
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise refusal(name, f"cannot be read ({cause})") from None


def refusal(name: str, what: str) -> UserError:
    return UserError(f"bc.demonstrations: {name} {what}.")


def open_minari(name: str) -> MinariDataset:
    folder = Path(os.path.expanduser(name))
    folder = folder / "data" if (folder / "data/metadata.json").is_file() else folder
    with reading(name):
        # Without its spaces, Minari would make whatever env the dataset names.
        if {"observation_space", "action_space"} - MinariStorage.read_raw_metadata(folder).keys():
            raise ValueError("its metadata.json lacks its spaces")
        return MinariDataset(folder.absolute())


class Dataset:
    def __init__(self, name: str, spec: EnvSpec) -> None:
        self.name, self.spec, self.minari = name, spec, open_minari(name)
        self.steps, self.count = int(self.minari.total_steps), int(self.minari.total_episodes)
        shapes = {name: array.shape for name, array in spec.observations.items()}
        self.observed = self._find("observation", self.minari.observation_space, shapes)
        shapes = {part.name or "obs": part.shape for part in spec.action.parts}
        self.taken = self._find("action", self.minari.action_space, shapes)

    def refusal(self, what: str) -> UserError:
        return refusal(self.name, what)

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

    def __iter__(self) -> Iterator[Episode]:
        with reading(self.name):
            for each in self.minari.iterate_episodes():
                if len(each):
                    yield self._checked(each.id, self._episode(each))

    def _episode(self, data: Any) -> Episode:
        spec, length = self.spec.action, len(data)
        self._check_lengths(data)
        observation = {
            name: np.asarray(pick(data.observations, self.observed[name])[:length], array.dtype)
            for name, array in self.spec.observations.items()
        }
        values: list[list[Array]] = [[np.empty((length, 0))], [np.empty((length, 0))]]
        for part, keys in zip(spec.parts, self.taken.values(), strict=True):
            values[part.continuous].append(np.reshape(pick(data.actions, keys), (length, -1)))
        discrete, continuous = map(np.hstack, values)
        action = Action(discrete - np.array(spec.start), continuous.astype(np.float32))

        mask = np.ones((length, spec.choices), bool)
        for place in (data.observations, data.infos):
            if isinstance(place, Mapping) and MASK_KEY in place and spec.branches:
                mask = np.reshape(place[MASK_KEY][:length], mask.shape) != 0
        return Episode(observation, mask, action)

    def _check_lengths(self, data: Any) -> None:
        """With one observation too few, each action would be paired with the view after it."""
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
            "action": np.hstack([_is_choice(discrete, 0, branches), np.isfinite(continuous)]),
        }
        for name, array in self.spec.observations.items():
            values = episode.observation[name].reshape(len(discrete), -1)
            fits[f"observation {name!r}"] = (
                _is_choice(values, array.start, array.classes)
                if array.classes
                else np.isfinite(values)
            )
        for what, fit in fits.items():
            if not fit.all():
                step = fit.all(axis=1).argmin()
                raise self.refusal(
                    f"has an {what} that this env cannot have, in episode {number} at step {step}"
                )
        return episode._replace(action=Action(discrete.astype(np.int64), continuous))


def _is_choice(values: Array, start: Any, count: Any) -> Array:
    return (values >= start) & (values < np.add(start, count)) & (values == values.round())
