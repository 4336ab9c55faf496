"""Holding a compiled function, and its gradients, to torch."""

import numpy as np
import torch

from tidyrl.compiler.function import Compiler
from tidyrl.compiler.trees import map_tree


def compiled(function, *arguments):
    compiler = Compiler()
    result = compiler.function(function)(*arguments)
    assert compiler.refusal is None, compiler.refusal
    return result


def in_torch(function, *arguments):
    return Compiler("torch").function(function)(*arguments)


def arrays_in(tree):
    map_tree((found := []).append, tree)
    return found


def assert_alike(ours, theirs, tolerance=2e-5):
    ours, theirs = arrays_in(ours), arrays_in(theirs)
    assert len(ours) == len(theirs) > 0
    for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), number
        scale = np.abs(b[np.isfinite(b)].astype(float)).max(initial=1)
        np.testing.assert_allclose(a, b, 0, tolerance * scale, err_msg=f"result {number}")


def with_gradients(function, parameters=()):
    """It also gives the gradient of a weighted sum of its results, for all that has one."""

    def both(*arguments):
        with torch.enable_grad():
            own = [a.clone().requires_grad_() if a.is_floating_point() else a for a in arguments]
            results = arrays_in(function(*own))
            wanted = [each for each in (*own, *parameters) if each.requires_grad]
            terms = [
                (each.flatten() * (torch.arange(each.numel()) % 7 - 2.5)).sum()
                for each in results
                if each.requires_grad
            ]
            terms += [0 * each.sum() for each in wanted]
            return results, torch.autograd.grad(sum(terms), wanted, materialize_grads=True)

    return both


def assert_as_in_torch(function, *arguments, parameters=(), tolerance=2e-5):
    both = with_gradients(function, list(parameters))
    assert_alike(compiled(both, *arguments), in_torch(both, *arguments), tolerance)
