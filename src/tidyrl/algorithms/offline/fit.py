"""Holding a dataset's spaces against the env's, so that its numbers mean what the env's do."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces
from minari import MinariDataset
from minari.dataset.minari_storage import is_image_space

from tidyrl.core.step import Array
from tidyrl.envs.filters.actions import HUGE
from tidyrl.envs.gym.spaces import Keys, Leaf, leaves, name_of, pick
from tidyrl.envs.logs.minari import Dataset

# Where a dataset declares no bounds, this many of its episodes show whether it keeps the env's.
EPISODES = 20


def check_fit(section: str, folder: str, env_spaces: Sequence[Any], lossy_images: bool) -> None:
    """Refuse a dataset that does not fit the env's spaces of observations and of actions."""
    source = Dataset(f"{section}.demonstrations", folder)
    dataset = source.minari
    recorded = {"observation": dataset.observation_space, "action": dataset.action_space}
    has_images = any(is_image_space(leaf) for s in recorded.values() for _, leaf in leaves(s, ""))
    if has_images and dataset.storage.jpeg_encoding and not lossy_images:
        raise source.refusal(
            "stores its images as JPEG, so their pixels are not the env's. Record it with "
            f"jpeg_encoding=False, or accept that with {section}.lossy_images=true"
        )
    for (role, space), own_space in zip(recorded.items(), env_spaces, strict=False):
        found = dict(leaves(space, role))
        for keys, ours in leaves(own_space, role):
            theirs = found.get(keys)
            # Reading the dataset names any part that it lacks, or that has another shape.
            if theirs is None or theirs.shape != ours.shape or _is_alike(ours, theirs):
                continue
            with source.reading():
                if _is_only_looser(ours, theirs, dataset, role, keys):
                    continue
            which = f"{role} {name_of(keys)!r}" if keys else role
            raise source.refusal(
                f"does not fit this env: the {which} is {_in_words(ours)} here, and "
                f"{_in_words(theirs)} there. Train with the wrappers that it was recorded with"
            )


def _range(space: Any) -> Array:
    """[2, ...]: the lowest and the highest value of each element."""
    if isinstance(space, spaces.Box):
        ends = np.array([space.low, space.high], float)
        return np.where(abs(ends) >= HUGE, np.copysign(np.inf, ends), ends)
    if isinstance(space, spaces.MultiBinary):
        return np.array([np.zeros(space.shape), np.ones(space.shape)])
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.array([space.start, space.start + counts - 1], float)


def _is_whole(space: Any) -> bool:
    return space.dtype.kind != "f"


def _is_alike(ours: Any, theirs: Any) -> bool:
    if not isinstance(ours, Leaf) or not isinstance(theirs, Leaf):  # No policy reads such a part.
        return True
    same_range = np.allclose(_range(ours), _range(theirs), rtol=1e-6, atol=0)
    return bool(same_range and _is_whole(ours) == _is_whole(theirs))


def _is_only_looser(ours: Any, theirs: Any, dataset: MinariDataset, role: str, keys: Keys) -> bool:
    """Whether the dataset declares no bounds, and yet has values that the env could have."""
    if np.isfinite(_range(theirs)).any():
        return False
    if dataset.storage.metadata.get("description", "").startswith("Recorded by tidyrl"):
        return True  # It leaves the bounds out where it does not know them.
    low, high = _range(ours)
    for episode in islice(dataset.iterate_episodes(), EPISODES):
        values = np.asarray(pick(getattr(episode, f"{role}s"), keys))
        if ((values < low) | (values > high)).any() or (_is_whole(ours) and (values % 1).any()):
            return False
    return True


def _in_words(space: Any) -> str:
    low, high = _range(space)
    kind = "whole numbers" if _is_whole(space) else "numbers"
    if low.min() != low.max() or high.min() != high.max():
        ends = (
            np.array2string(bound.ravel(), threshold=8, max_line_width=999) for bound in (low, high)
        )
        return f"{kind} from {' to '.join(ends)}"
    return f"{kind} from {low.min():g} to {high.max():g}"
