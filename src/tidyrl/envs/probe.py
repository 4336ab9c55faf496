"""Trying an env out with random play, before any run depends on it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from time import perf_counter
from typing import NamedTuple

import numpy as np

from tidyrl.core.protocols import Env
from tidyrl.core.seeding import stream
from tidyrl.core.step import Array
from tidyrl.envs.checks import BadValueError, EnvStoppedError
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import PolicyAgent, Runner

PROBE_STEPS, PROBE_EPISODES = 150, 3
NOT_DETERMINISTIC = "the env does not play the same episode twice from the same seed and actions"
OTHER_EPISODES = (
    "the env has come to play other episodes from the same seeds and actions. A file that it reads "
    "may have changed, or a library"
)


def plays_alike(make: Callable[[], Env]) -> bool:
    """Whether episodes go the same way in a used env as in a new one, as resuming needs."""
    with closing(make()) as used:
        trace(used, first=PROBE_EPISODES)
        seen = trace(used)
    with closing(make()) as new:
        return trace(new) == seen


def trace(env: Env, first: int = 0) -> list[int]:
    return list(tracing(env, first))


def tracing(env: Env, first: int = 0) -> Iterator[int]:
    """A hash of what one row gives at each reset and step of a few episodes."""
    return (hash(tuple(array.tobytes() for array in arrays)) for arrays in _outputs(env, first))


def hash_outputs(env: Env) -> str:
    """Hash 17 bits of each number in a few episodes, so another machine's rounding seldom shows."""
    hashed = hashlib.sha256()
    with np.errstate(over="ignore"):
        for array in (array for arrays in _outputs(env, 0) for array in arrays):
            is_float = array.dtype.kind == "f"
            hashed.update((array.astype("<f4").view("<u4") >> 7 if is_float else array).tobytes())
    return hashed.hexdigest()[:16]


@contextmanager
def leaving_bad_values() -> Iterator[None]:
    """End a probe quietly at a NaN or an empty mask. Training reports those, with their step."""
    try:
        yield
    except EnvStoppedError:
        raise
    except BadValueError:
        pass


def _outputs(env: Env, first: int) -> Iterator[tuple[Array, ...]]:
    """What one row gives at each reset and step, in a few episodes from `first` on."""

    def play(runner: Runner) -> Iterator[tuple[Array, ...]]:
        for episode in range(first, first + PROBE_EPISODES):
            runner.start(np.ones(1, bool), np.array([episode]))
            yield runner.action_mask, *runner.observation.values()
            for step in (transition.step for transition in runner.play(random_agent(env, episode))):
                yield step.reward, step.done, step.action_mask, *step.observation.values()

    with leaving_bad_values():
        yield from islice(play(Runner(env)), PROBE_STEPS)


def random_agent(env: Env, episode: int) -> PolicyAgent:
    return PolicyAgent(RandomPolicy(env.spec.action), 1, stream(0, "probe", episode))


class RandomPlay(NamedTuple):
    rewards: list[float]
    # Of the episodes that ended.
    lengths: list[int]
    returns: list[float]
    # Spent in the env's own steps and resets.
    seconds: float


def play_at_random(env: Env, seconds: float, steps: int, episodes: int) -> RandomPlay:
    """Play at random in one row, until any of the three limits is reached."""
    runner, rewards, lengths, returns = Runner(env), list[float](), list[int](), list[float]()
    deadline = perf_counter() + seconds
    while len(lengths) < episodes and len(rewards) < steps and perf_counter() < deadline:
        runner.clock.lap("waiting")
        runner.start(np.ones(1, bool), np.array([len(lengths)]))
        runner.clock.lap("env")
        for transition in islice(
            runner.play(random_agent(env, len(lengths))), steps - len(rewards)
        ):
            rewards.append(transition.step.reward.item())
            if transition.results:
                lengths.append(transition.results["length"].item())
                returns.append(transition.results["return"].item())
            elif perf_counter() > deadline:
                break
    return RandomPlay(rewards, lengths, returns, runner.clock.seconds["env"])
