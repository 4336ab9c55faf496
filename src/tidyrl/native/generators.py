"""Drawing from a numpy Generator in compiled code, just as its own methods would."""

import ctypes
from functools import lru_cache

import numpy as np

from tidyrl.native.calls import call_c
from tidyrl.native.compiled import compiled

_LOW_BITS = 0xFFFFFFFF


@lru_cache
def addresses_of(rng: np.random.Generator) -> tuple[int, ...]:
    """The addresses of a generator's state, and of its functions for 64 and 32 bits.

    Keep `rng` alive.
    """
    interface = rng.bit_generator.ctypes
    pointers = (interface.state, interface.next_uint64, interface.next_uint32)
    return tuple(ctypes.cast(pointer, ctypes.c_void_p).value or 0 for pointer in pointers)


@compiled
def uniform(rng: tuple[int, ...]) -> float:
    """`rng.random()`"""
    return float(np.uint64(call_c(rng[1], (rng[0],))) >> np.uint64(11)) / 2**53


@compiled
def below(rng: tuple[int, ...], end: int) -> int:
    """`rng.integers(end)`, for an end below 2**32, by the method of Lemire (2019)."""
    while end > 1:
        product = np.uint64(call_c(rng[2], (rng[0],)) & _LOW_BITS) * np.uint64(end)
        rest = np.int64(product & np.uint64(_LOW_BITS))
        if rest >= end or rest >= 2**32 % end:
            return np.int64(product >> np.uint64(32))  # type: ignore[return-value]
    return 0
