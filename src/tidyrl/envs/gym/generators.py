"""Global generators of its own for an env that draws from numpy's, Python's or torch's."""

import importlib
import random
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tidyrl.core.seeding import stream
from tidyrl.envs.gym.making import Single


class _Global(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seeded: Callable[[int], Any]
    draw: Callable[[], float]


def _globals(with_torch: bool) -> dict[str, _Global]:
    """The global generators, by name.

    numpy's is swapped as an object, which is far quicker than copying its state.
    """
    found = {
        "numpy": _Global(
            np.random.get_bit_generator,  # type: ignore[attr-defined]
            np.random.set_bit_generator,  # type: ignore[attr-defined]
            np.random.MT19937,
            np.random.random,
        ),
        "random": _Global(
            random.getstate,
            random.setstate,
            lambda seed: random.Random(seed).getstate(),
            random.random,
        ),
    }
    if with_torch:
        torch = importlib.import_module("torch")
        found["torch"] = _Global(
            torch.get_rng_state,
            torch.set_rng_state,
            lambda seed: torch.Generator().manual_seed(seed).get_state(),
            lambda: torch.rand((), dtype=torch.float64).item(),
        )
    return found


@contextmanager
def generators_used() -> Iterator[list[str]]:
    """Find the global generators that this block draws from or seeds, and put their states back."""
    kinds, used = _globals("torch" in sys.modules), list[str]()
    before, expected = {name: generator.get() for name, generator in kinds.items()}, {}
    for name, generator in kinds.items():
        generator.set(generator.seeded(2**40))  # No episode has such a seed.
        expected[name] = generator.draw()
        generator.set(generator.seeded(2**40))
    try:
        yield used
        used += [name for name, generator in kinds.items() if generator.draw() != expected[name]]
    finally:
        for name, generator in kinds.items():
            generator.set(before[name])


class OwnGenerators(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives an env its own global generators while its code runs. Each episode's seed sets them."""

    def __init__(self, make: Callable[[], Single], used: Collection[str]) -> None:
        self.kinds = list(_globals("torch" in used).values())
        self._seed(0)  # so that every copy is made alike
        super().__init__(self._call(make))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._seed(seed or 0)
        return self._call(self.env.reset, seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return self._call(self.env.step, action)

    def render(self) -> Any:
        """Draw the env, without changing its episode."""
        outer = [generator.get() for generator in self.kinds]
        for generator in self.kinds:
            generator.set(generator.seeded(0))
        try:
            return self.env.render()
        finally:
            for generator, state in zip(self.kinds, outer, strict=True):
                generator.set(state)

    def _seed(self, seed: int) -> None:
        seeds = stream(seed, "global generators").integers(2**32, size=3).tolist()
        self.states = [
            generator.seeded(own) for generator, own in zip(self.kinds, seeds, strict=False)
        ]

    def _call(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        outer = [generator.get() for generator in self.kinds]
        for generator, state in zip(self.kinds, self.states, strict=True):
            generator.set(state)
        try:
            return method(*arguments, **named)
        finally:
            self.states = [generator.get() for generator in self.kinds]
            for generator, state in zip(self.kinds, outer, strict=True):
                generator.set(state)
