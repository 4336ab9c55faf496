"""A stand-in for a CUDA device. Its tensors lie on the CPU, and obey a GPU's rules.

It shows mistakes of placement. It shows nothing of a GPU's kernels, rounding or speed.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch._C._functorch import get_unwrapped, is_batchedtensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
# These take tensors of both devices. Indexing does so only where the indexed tensor is on the GPU.
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to", "backward"}
INDEXING = {"__getitem__", "__setitem__"}
SHAPE_ONLY = {"view_as", "expand_as", "reshape_as"}


def storage_of(tensor):
    while is_batchedtensor(tensor):  # within vmap
        tensor = get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_gpu(tensor):
    return getattr(storage_of(tensor), "on_gpu", False)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def placed(tensor, on_gpu):
    if is_on_gpu(tensor) != on_gpu:
        tensor = tensor.clone()
        storage_of(tensor).on_gpu = on_gpu
    return tensor


class StandInGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            on_gpu = is_on_gpu(args[0])
            answers = {"device": GPU if on_gpu else CPU, "is_cuda": on_gpu, "is_cpu": not on_gpu}
            return answers[function.__self__.__name__]
        if name in ("cpu", "cuda"):
            return placed(args[0], name == "cuda")
        if name in ("to", "type_as"):
            return self.moved(args[0], args[1:], kwargs)
        if name in ("numpy", "__array__") and is_on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if name in MAY_MIX:
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            on_gpu = torch.device(kwargs["device"]).type == "cuda"
            is_leaf = kwargs.pop("requires_grad", False)
            made = placed(function(*args, **kwargs | {"device": CPU}), on_gpu)
            return made.requires_grad_() if is_leaf else made

        given = tensors_in(args[:1] if name in SHAPE_ONLY else (args, kwargs))
        if not any(map(is_on_gpu, given)):
            return function(*args, **kwargs)
        self.check(name, given)
        self.operations += 1
        result = function(*args, **kwargs)
        for tensor in tensors_in(result):
            storage_of(tensor).on_gpu = True
        return result

    def moved(self, tensor, args, kwargs):
        if like := tensors_in(args):
            return placed(tensor.to(like[0].dtype), is_on_gpu(like[0]))
        copy = kwargs.pop("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        on_gpu = device.type == "cuda" if device else is_on_gpu(tensor)
        return placed(tensor.to(dtype=dtype, copy=copy), on_gpu)

    def check(self, name, given):
        """A lone number on the CPU may join in, unless it is changed or stacked."""
        if name in INDEXING and is_on_gpu(given[0]):
            return
        on_cpu = [tensor for tensor in given if not is_on_gpu(tensor)]
        is_changed = name in INDEXING or (name.endswith("_") and not name.endswith("__"))
        if (
            any(tensor.ndim for tensor in on_cpu)
            or (is_changed and not is_on_gpu(given[0]))
            or (name in ("stack", "cat") and on_cpu)
        ):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device.")


@contextmanager
def stand_in_gpu():
    with (
        patch("torch.cuda.is_available", lambda: True),
        patch("torch.cuda.get_device_name", lambda: "a stand-in"),
        StandInGPU() as device,
    ):
        yield device
