"""Finding out from random play what an env's observations, metrics and rewards are like."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from typing import cast

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.protocols import Env
from tidyrl.core.results import IS_FLAG, WRAPPED_RETURN
from tidyrl.core.step import Array
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.gym.spaces import EVERY_VECTOR
from tidyrl.envs.probe import PROBE_STEPS, leaving_bad_values, random_agent
from tidyrl.envs.runner import Runner, Transition
from tidyrl.envs.task import Task
from tidyrl.envs.traits import EnvTraits

# It goes on beyond PROBE_STEPS only while a metric or the env's own reward has shown nothing.
MOST_STEPS = 1000
# An observation's range is tiny below the first, as the normaliser's epsilon is a deviation of
# 1e-4. It is narrow below the second times its size, where float32 has about 100 values left.
TINY, NARROW = 2e-4, 1e-5
# Below this times its size, a range is only the rounding of a constant.
ROUNDING = 1e-13
HUGE = 1e9
# Beyond these and their inverses: what float32 holds with room to spare, and float64 can square.
MOST_IN_FLOAT32, MOST_IN_FLOAT64 = 1e30, 1e150


def survey(task: Task, vectors_in: Callable[..., dict[tuple[str, ...], Array]]) -> EnvTraits:
    """The task's traits, with what random play shows of its observations, metrics and rewards."""
    exact = replace(task, traits=replace(task.traits, precise={EVERY_VECTOR: "float64"}))
    vectors, flags, numbers = defaultdict(list), set[str](), set[str]()
    rewards, metrics = _OwnRewards(), cast(GymConfig, task.config).metrics
    with closing(exact.make_unfiltered("validation", 1)) as env, leaving_bad_values():
        for time, transition in enumerate(islice(_random_play(env), MOST_STEPS), start=1):
            if time <= PROBE_STEPS:
                for names, values in vectors_in(env.spec, transition.observation).items():
                    vectors[names].append(values.reshape(len(values), -1))
            info = transition.step.info
            open_names = {name for name in metrics if name + IS_FLAG in info}
            flags |= {name for name in open_names if info[name + IS_FLAG][0]}
            numbers |= {name for name in open_names if not np.isnan(info[name][0])}
            rewards.add(transition)
            is_unknown = open_names - numbers or (WRAPPED_RETURN in info and not rewards.vary)
            if time >= PROBE_STEPS and not is_unknown:
                break
    precise = task.traits.precise
    if precise is None:
        dtypes = {names: _precise_dtype(names, np.vstack(rows)) for names, rows in vectors.items()}
        precise = {name: dtype for names, dtype in dtypes.items() if dtype for name in names}
    return replace(
        task.traits,
        precise=precise,
        flags=tuple(sorted(flags)),
        has_wrapped_return=bool(rewards.firsts),
        only_wrappers_reward=rewards.are_wrapped and not rewards.vary,
    )


def _random_play(env: Env) -> Iterator[Transition]:
    runner = Runner(env)
    for episode in count():
        runner.start(np.ones(1, bool), np.array([episode]))
        yield from runner.play(random_agent(env, episode))


class _OwnRewards:
    """Whether the env's own rewards or returns vary, and whether its wrappers change them."""

    def __init__(self) -> None:
        self.vary = self.are_wrapped = False
        self.so_far = 0.0
        self.firsts: dict[str, float] = {}

    def add(self, transition: Transition) -> None:
        if WRAPPED_RETURN not in (info := transition.step.info):
            return
        own = info["return"].item()
        self.are_wrapped |= own != info[WRAPPED_RETURN].item()
        self._note("reward", own - self.so_far)
        self.so_far = own
        if transition.results:
            self._note("return", own)
            self.so_far = 0.0

    def _note(self, what: str, value: float) -> None:
        self.vary |= not np.isclose(self.firsts.setdefault(what, value), value, 1e-9, 0)


def _precise_dtype(names: Sequence[str], samples: Array) -> str | None:
    """The dtype in which to keep these [N, size], unless the usual way keeps their signal."""
    size, spread = abs(samples).max(axis=0), np.ptp(samples, axis=0)
    size, spread = size[varies := spread > ROUNDING * size], spread[varies]
    if ((size > MOST_IN_FLOAT64) | (spread < 1 / MOST_IN_FLOAT64)).any():
        raise UserError(
            f"env.id: observation {names[0]!r} has values above {MOST_IN_FLOAT64:g}, or that vary "
            f"by less than {1 / MOST_IN_FLOAT64:g}, which is the limit. Rescale it."
        )
    if (abs(samples) > MOST_IN_FLOAT32).any() or (spread < 1 / MOST_IN_FLOAT32).any():
        return "float64"
    is_rounded = (samples.astype(np.float32) != samples).any(axis=0)[varies]
    if (is_rounded & (spread < NARROW * size)).any():
        return "float64"
    return "float32" if ((spread < TINY) | (size > HUGE)).any() else None
