"""Finding a Gymnasium env's traits. With env.only_one, it makes one copy at a time."""

import atexit
import math
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import zip_longest
from time import perf_counter
from typing import cast

from tidyrl.core.errors import TidyError, UserError
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.gym.generators import generators_used
from tidyrl.envs.gym.kept_state import kept_number, layers
from tidyrl.envs.gym.values import LONG_EPISODE
from tidyrl.envs.gym.vector_env import VectorAdapter
from tidyrl.envs.probe import (
    NOT_DETERMINISTIC,
    PROBE_EPISODES,
    leaving_bad_values,
    play_at_random,
    trace,
    tracing,
)
from tidyrl.envs.task import Task
from tidyrl.envs.traits import EnvTraits
from tidyrl.envs.watch import INDEX_VARIABLE
from tidyrl.support.children import NewChildren, kill

# How long to look for the end of an episode that has no time limit.
PATIENCE_SECONDS = 0.8
PAIR_SECONDS = 5
STARTS_BY_ITSELF = "its VectorEnv cannot start each row's episode from a seed of its own"


def find_traits(task: Task) -> EnvTraits:
    task, began = replace(task, traits=task.traits.of_weights()), perf_counter()
    traits, seen = probe_single(task, look_for_end=True)
    if traits.generators and not replace(task, traits=traits).is_batched:
        own = replace(task.traits, generators=traits.generators)
        again, seen = probe_single(replace(task, traits=own), look_for_end=False)
        traits = replace(again, generators=traits.generators)
    elif traits.generators:
        reason = f"its rows all draw from the global generator of {traits.generators[0]}"
        traits = replace(traits, not_replayable=traits.not_replayable or reason)
    if cast(GymConfig, task.config).only_one:
        return replace(traits, only_one=True)
    if task.config.num_envs == 1:
        return _beside_validation(replace(task, traits=traits), seen, perf_counter() - began)
    return probe_concurrent(replace(task, traits=traits), seen)


def probe_single(task: Task, look_for_end: bool) -> tuple[EnvTraits, list[int] | None]:
    """Probe one copy at a time.

    Returns the traits, and the first episodes' trace if that repeats.
    """
    children = NewChildren()
    with generators_used(), closing(task.make("validation", 1)) as used:
        adapter = next(layer for layer in layers(used) if hasattr(layer, "kind"))
        if look_for_end and not adapter.limit:
            with leaving_bad_values():  # The env warns if the episode gets too long.
                play_at_random(used, PATIENCE_SECONDS, LONG_EPISODE, episodes=1)
        kept = kept_number(used)
        seen = trace(used)
    left_by_first = children.running()
    # Imports are over by now, so whatever this one does, every copy does.
    with (
        closing(NewChildren()) as children,
        generators_used() as generators,
        closing(task.make("validation", 1)) as new,
    ):
        fresh, starts_processes = trace(new), bool(children.running())
    if starts_processes:
        kill(left_by_first)
    elif left_by_first:  # It is one simulator, which later copies use.
        atexit.register(kill, left_by_first)
    reason = _keeps_state(kept) if kept else None
    if not reason and fresh != seen:
        with (
            closing(NewChildren()),
            generators_used(),
            closing(task.make("validation", 1)) as third,
        ):
            reason = _keeps_state(None) if trace(third) == fresh else NOT_DETERMINISTIC
    vector = isinstance(adapter, VectorAdapter)
    traits = replace(
        task.traits,
        generators=tuple(generators),
        starts_processes=starts_processes,
        vector=vector,
        keeps_state=reason not in (None, NOT_DETERMINISTIC),
        not_replayable=reason or (STARTS_BY_ITSELF if vector and not adapter.takes_seeds else None),
    )
    return traits, None if reason == NOT_DETERMINISTIC else fresh


def _keeps_state(where: str | None) -> str:
    return (
        f"the env's state survives reset{f', in {where}' if where else ''}. So a resume is not "
        "exact. For a curriculum use train.phases, and for "
        "running statistics model.normalise"
    )


def _beside_validation(task: Task, seen: list[int] | None, seconds: float) -> EnvTraits:
    """Whether a lone training env can stay alive while another validates.

    A second copy may wait for ever for the first, so it gets little more than `seconds`.
    """
    config = cast(GymConfig, task.config)
    timeout = min(config.timeout or math.inf, PAIR_SECONDS + 3 * seconds)
    task, traits = replace(task, config=replace(config, timeout=timeout)), task.traits
    if not _trouble_in_pairs(replace(task, traits=replace(traits, starts_processes=False)), seen):
        return traits
    apart = replace(traits, shares_state=True)  # A worker is slower, and pays only to keep state.
    if traits.keeps_state and not _trouble_in_pairs(replace(task, traits=apart), seen):
        return apart
    return replace(traits, only_one=True)


def probe_concurrent(task: Task, seen: list[int] | None) -> EnvTraits:
    traits = task.traits
    if not _trouble_in_pairs(replace(task, traits=replace(traits, starts_processes=False)), seen):
        return traits
    apart = replace(traits, shares_state=True)
    if not (trouble := _trouble_in_pairs(replace(task, traits=apart), seen)):
        return apart
    if traits.vector:
        return replace(traits, only_one=True)
    raise UserError(
        f"env.num_envs={task.config.num_envs}: two copies of this env cannot be alive at once, "
        f"even in two processes ({trouble}).\nSet env.num_envs=1. Or give each its own port or "
        f'folder, from int(os.environ["{INDEX_VARIABLE}"]).'
    )


def _trouble_in_pairs(task: Task, seen: list[int] | None) -> str | None:
    """Step two copies in turn, and say what goes wrong. Neither may affect the other."""
    try:
        with closing(NewChildren()), generators_used(), ExitStack() as stack:
            pair = [stack.enter_context(closing(task.make("validation", 1))) for _ in range(2)]
            steps = zip_longest(tracing(pair[0]), tracing(pair[1], first=PROBE_EPISODES))
            together = [ours for ours, _ in steps if ours is not None]
    except Exception as error:
        cause = str(error).removeprefix("An env worker failed: ").splitlines() or [repr(error)]
        return cause[0] if isinstance(error, TidyError | RuntimeError) else repr(error)
    return None if seen in (None, together) else "each changes the other's episodes"
