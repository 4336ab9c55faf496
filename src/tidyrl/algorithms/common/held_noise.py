"""Noise that stays the same for several steps, so that an untrained policy goes somewhere.

Each draw is held for n steps, with a chance in proportion to 1 / n^1.5 (after Dabney et al., 2021).
Every single action is still distributed as the policy says. Once the policy learns, holding would
only make it shrink its spread, so it is for the start of a run, and while no reward is found.
Where rewards come without it, it does harm: it topples a robot, and credits a choice with what
its repeats earned.
"""

from typing import Any

import numpy as np

from tidyrl.algorithms.algorithm import Setup
from tidyrl.compiler.noise import RowNoise
from tidyrl.core.protocols import State
from tidyrl.core.step import Array
from tidyrl.models.heads import draw_noise, room_for_noise
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.generators import addresses_of, uniform
from tidyrl.native.routine import Routine, Stage, When

FIRST_STEPS = 10_000
# How far each episode moves the share of those that have found nothing.
_WEIGHT = 0.03
# Rewards are scarce while fewer than this share of steps earn a positive one.
_SCARCE = 0.001

_TALLY = np.dtype(
    [
        ("last_step", np.int64),  # at which holding was due
        ("rewarded_steps", np.int64),
        ("episodes", np.int64),
        ("first_return", np.float64),
        ("share_unrewarded", np.float64),
    ]
)


class HeldNoise:
    """Exploration noise that is held over several steps.

    Before each step, `drawing` fills `draws` from the noise. After it comes `noting`.
    """

    def __init__(self, setup: Setup, noise: RowNoise, longest: int) -> None:
        """A draw is held for at most `longest` steps. With 1, none is held."""
        self.rng, self.longest = setup.rng("held noise"), longest
        spec, rows = setup.collector.spec.action, setup.collector.num_envs
        runner, steps = setup.collector.runner, np.arange(1, longest + 1)
        self.draws = room_for_noise(spec, rows)
        self.held = draw_noise(RowNoise(self.rng, rows), spec, rows)
        # The steps for which each row keeps its draws after this one.
        self.left, self.tally = np.zeros(rows, np.int64), np.zeros(1, _TALLY)
        self._terms = (self.tally, runner.step_count, 0 if setup.warm_start else FIRST_STEPS)
        self.drawing, self.noting = noise.drawing(*self.draws), list[Stage]()
        if longest > 1:
            chances = (addresses_of(self.rng), np.cumsum(1 / (steps * np.sqrt(steps))))
            holding = [
                *(
                    Call(_keep, *pair, self.left)
                    for pair in zip(self.held, self.draws, strict=True)
                ),
                Call(_count_down, self.left, *chances, self.tally, runner.step_count),
            ]
            self.drawing.append(When(Call(_is_due, *self._terms), holding))
            now = runner.now
            self.noting.append(Call(_note, self.tally, now.reward, now.done, runner.returns))
        self.draw = Routine(self.drawing).run

    @property
    def is_due(self) -> bool:
        return self.longest > 1 and _is_due(*self._terms)

    def adaptations(self, key: str) -> dict[str, str]:
        last_step = self.tally["last_step"].item()
        return {key: f"noise was held until step {last_step:,}"} if last_step else {}

    def state_dict(self) -> State:
        state: dict[str, Any] = {name: self.tally[name].item() for name in _TALLY.names or ()}
        held = [array.copy() for array in self.held]
        return state | {"rng": self.rng.bit_generator.state, "held": held, "left": self.left.copy()}

    def load_state_dict(self, state: State) -> None:
        self.rng.bit_generator.state, self.left[:] = state["rng"], state["left"]
        for own, saved in zip(self.held, state["held"], strict=True):
            own[...] = saved
        for name in _TALLY.names or ():
            self.tally[name] = state[name]


@compiled
def _is_due(tally: Array, steps: Array, first_steps: int) -> bool:
    """Whether to hold now: rewards are scarce, and it is early or most episodes find nothing."""
    if tally[0].rewarded_steps > _SCARCE * steps[0]:
        return False
    return steps[0] < first_steps or tally[0].share_unrewarded > 0.5


@compiled
def _note(tallies: Array, reward: Array, done: Array, returns: Array) -> None:
    """Count the episodes that have found a reward.

    An episode has found nothing if it returns just what the first one did.
    """
    tally = tallies[0]
    for row in range(len(reward)):
        tally.rewarded_steps += reward[row] > 0
        if done[row]:
            if not tally.episodes:
                tally.first_return = returns[row]
            tally.episodes += 1
            found_nothing = 1.0 if returns[row] == tally.first_return else 0.0
            weight = max(_WEIGHT, 1 / tally.episodes)
            tally.share_unrewarded += weight * (found_nothing - tally.share_unrewarded)


@compiled
def _keep(held: Array, draws: Array, left: Array) -> None:
    """Hold or renew each row's draws.

    A row with steps left takes its held draws. Any other holds its new ones.
    """
    for row in range(len(left)):
        for i in range(draws.shape[1]):
            draws[row, i] = held[row, i] = held[row, i] if left[row] else draws[row, i]


@compiled
def _count_down(
    left: Array, rng: tuple[int, ...], cumulative: Array, tally: Array, steps: Array
) -> None:
    tally[0].last_step = steps[0] + len(left)
    for row in range(len(left)):
        chance, further = uniform(rng) * cumulative[-1], 0
        while cumulative[further] < chance:
            further += 1
        left[row] = left[row] - 1 if left[row] else further
