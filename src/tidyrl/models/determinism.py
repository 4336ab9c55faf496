"""Keeping torch's global state out of the results."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from tidyrl.core.errors import UserError


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Lend torch's global generator a seed, for layers that know no other (dropout, for one)."""
    on_gpu = torch.cuda.is_initialized()
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if on_gpu else []):
        seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def torch_settings(device: str, threads: int) -> Iterator[None]:
    """Fix the thread count, which decides the order of sums, and ask for repeatable kernels."""
    strict = torch.are_deterministic_algorithms_enabled()
    if device == "cuda":
        if not torch.cuda.is_available():
            raise UserError("device=cuda, but torch finds no CUDA device here. Use device=cpu.")
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        if device == "cuda":
            torch.use_deterministic_algorithms(strict)
